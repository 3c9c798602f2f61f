"""audit_of on random schemas, against a walk over the rows in Python."""

import os
import random
from collections import Counter
from typing import NamedTuple

CASES = int(os.environ.get("AUDIT_MODEL_CASES", "8"))
TABLES, ROWS = range(4), range(1, 7)
SUBJECTS = [("user", "id"), ("user", "a"), ("user", "b"), ("org", "b"), ("user", "label")]
ACTIONS = {
    "owning": "ON DELETE CASCADE",
    "not_owning": "ON DELETE CASCADE",
    "unset": "ON DELETE SET NULL",
    "required": "",
}


class Key(NamedTuple):
    child: int
    column: str
    parent: int
    action: str


def random_keys(chance):
    keys = []
    for child in TABLES:
        for number in range(chance.randint(1, 2)):
            action = chance.choice(["owning", *ACTIONS])
            # Nothing deletes from the last table, so a required key to it protects no expired row.
            parent = TABLES[-1] if action == "required" else chance.choice(TABLES)
            if child != TABLES[-1] and chance.random() < 0.6 and action != "required":
                parent = chance.randint(0, max(child - 1, 0))
            if child != TABLES[-1] or parent == child:
                keys.append(Key(child, f"k{number}", parent, action))
    return keys


def create(db, schema, chance, keys):
    def value(is_required=False):
        return chance.choice([*ROWS] if is_required else [*ROWS, "NULL", "NULL"])

    statements = [f"CREATE SCHEMA {schema}; SET search_path = {schema}"]
    for table in TABLES:
        own = [key for key in keys if key.child == table]
        columns = "".join(f", {k.column} int{' NOT NULL' * (k.action == 'required')}" for k in own)
        statements.append(
            f"CREATE TABLE t{table} (id int PRIMARY KEY, at timestamptz,"
            f" a int, b int, label text{columns})"
        )
        for id in ROWS:
            at = chance.choice(["'2020-01-01'", "now()"])
            values = [id, at, value(), value(), value()]
            values += [value(key.action == "required") for key in own]
            statements.append(f"INSERT INTO t{table} VALUES ({', '.join(map(str, values))})")
    for child, column, parent, action in keys:
        statements.append(
            f"ALTER TABLE t{child} ADD CONSTRAINT {column} FOREIGN KEY ({column})"
            f" REFERENCES t{parent} {ACTIONS[action]}"
        )
    db.execute("; ".join(statements))
    for child, column, parent, action in keys:
        if action == "not_owning":
            db.select(
                "set_link",
                f"t{parent}",
                f"t{child}",
                "delete",
                foreign_key=column,
                holds=False,
                approval="ok",
            )


def state(db):
    return {(t, r.id): r._asdict() for t in TABLES for r in db.rows(f"SELECT * FROM t{t}")}


def subjects_of(origin, rows, gone, keys, subjects):
    found, queue = set(), [origin]
    for table, id in queue:
        row = rows[table, id]
        found |= {(kind, row[column]) for kind, column in subjects[table]}
        for key in (key for key in keys if key.child == table and row[key.column]):
            parent = key.parent, row[key.column]
            if key.action != "not_owning":
                for kind in (kind for kind, column in subjects[key.parent] if column == "id"):
                    only_refers = key.action == "unset" and (kind, "id") in subjects[table]
                    if (table, id) == origin or not only_refers:
                        found.add((kind, parent[1]))
            took_it = key.action == "not_owning" and parent in gone
            if (took_it or key.action in ("owning", "required")) and parent not in queue:
                queue.append(parent)
    return {(kind, int(id)) for kind, id in found if id is not None}


def check(db, seed):
    chance, schema = random.Random(seed), f"case_{seed}"
    keys = random_keys(chance)
    create(db, schema, chance, keys)
    subjects = {t: chance.sample(SUBJECTS, chance.choice([0, 0, 1, 1, 2])) for t in TABLES}
    for table in TABLES:
        for kind, column in subjects[table]:
            db.select("set_subject", f"t{table}", f"{kind}_{seed}", column)
    if chance.random() < 0.25:
        db.select(
            "set_clear_policy",
            schema,
            "t0",
            clock="at",
            keep="1 year",
            columns=["a", "label"],
            anonymize=True,
        )
    else:
        db.select("set_delete_policy", schema, "t0", clock="at", keep="1 year")
    before = state(db)
    db.purge(policies=[schema], batch_size=1000)
    after = state(db)
    changed = [row for row in before if before[row] != after.get(row)]
    expected = Counter(
        (f"{schema}.t{row[0]}", *subject)
        for row in changed
        for subject in subjects_of(row, before, before.keys() - after.keys(), keys, subjects)
    )
    found = Counter()
    for kind in {kind for declared in subjects.values() for kind, _ in declared}:
        for row in db.rows(
            "SELECT a.*, n FROM generate_series(1, %s) AS n, retention.audit_of(%s, n::text) AS a",
            *(len(ROWS), f"{kind}_{seed}"),
        ):
            found[row.target, kind, row.n] += row.affected
    assert found == expected, (seed, keys, subjects)
    total = "SELECT coalesce(sum(affected), 0) FROM retention.audit WHERE policy = %s"
    assert db.value(total, schema) == len(changed), seed
    return len(expected)


def test_audit_of_finds_each_row_once_under_each_of_its_subjects(db):
    assert sum(check(db, seed) for seed in range(CASES)) > CASES
    assert db.select("verify_audit") == []
