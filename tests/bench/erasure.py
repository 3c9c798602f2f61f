"""Erasing many subjects, beside a transaction for each."""

import time
from dataclasses import replace

from .model import OURS, Contender, Ratio, Start, Workload, scaled
from .tables import FREEZE

_CHILDREN = ("events", "messages", "orders")
# The loop reads the unindexed table once for each subject, so only every so many is timed.
_SAMPLED = 100
_LOOP = "a transaction for each subject"


def _start(users, step, is_indexed):
    """Each user has ten rows in each of three tables, spread all over them."""
    data = [
        "CREATE TABLE users (id bigint PRIMARY KEY, email text)",
        f"INSERT INTO users SELECT n, md5(n::text) FROM generate_series(0, {users - 1}) n",
    ]
    for table in _CHILDREN:
        data += [
            f"CREATE TABLE {table} (id bigint PRIMARY KEY, user_id bigint, payload text)",
            f"INSERT INTO {table} SELECT n, n * 7919::bigint % {users}, md5(n::text)"
            f" FROM generate_series(1, {10 * users}) n",
        ]
        if is_indexed or table != "events":
            data.append(f"CREATE INDEX ON {table} (user_id)")
    subjects = {"users": "id", **dict.fromkeys(_CHILDREN, "user_id")}
    return Start(
        (*data, FREEZE),
        (
            *(f"SELECT retention.set_subject('{t}', 'user', '{c}')" for t, c in subjects.items()),
            *(f"SELECT retention.set_erasure_rule('{t}', 'user', 'delete')" for t in subjects),
            "SELECT retention.request_erasures('user', array_agg(id::text), 'bench', 'bench')"
            f" FROM users WHERE id % {step} = 0",
        ),
    )


def _erased(start, step):
    """The same start, with a check that nothing is left of every so many users."""
    left = " + ".join(
        f"(SELECT count(*) FROM {table} WHERE {column} % {step} = 0)"
        for table, column in [("users", "id"), *((child, "user_id") for child in _CHILDREN)]
    )
    return replace(start, check=f"SELECT {left} = 0")


def _scaled_up(statement, every):
    def work(db):
        began = time.perf_counter()
        db.execute(statement)
        return {"all subjects": (time.perf_counter() - began) * every}

    return work


def _loop(step):
    deletes = "".join(f"DELETE FROM {table} WHERE user_id = who;" for table in _CHILDREN)
    return f"""DO $$ DECLARE who bigint; BEGIN
        FOREACH who IN ARRAY ARRAY(SELECT id FROM users WHERE id % {step} = 0) LOOP
            {deletes} DELETE FROM users WHERE id = who; COMMIT;
        END LOOP; END $$"""


def _statements(step):
    ids = f"ARRAY(SELECT id FROM users WHERE id % {step} = 0)"
    deletes = [f"DELETE FROM {name} WHERE user_id IN (SELECT unnest({ids}))" for name in _CHILDREN]
    return ";".join([*deletes, f"DELETE FROM users WHERE id % {step} = 0"])


def workloads(scale):
    users, step = scaled(100_000, scale), 20

    def workload(name, title, is_indexed, goal):
        start, every = _start(users, step, is_indexed), 1 if is_indexed else _SAMPLED
        whole, sampled = _erased(start, step), _erased(start, step * every)
        return Workload(
            name,
            title,
            (
                Contender(OURS, whole, "CALL retention.erase(confirm => true)", "blind"),
                Contender(_LOOP, sampled, _scaled_up(_loop(step * every), every), "blind"),
                Contender("four statements", whole, _statements(step), "blind"),
            ),
            (Ratio(f"{_LOOP}/all subjects", OURS, goal), Ratio(OURS, "four statements")),
        )

    return [
        workload("erase", "Erase 5,000 subjects from four tables of 3M rows", True, 1.3),
        workload("erase_unindexed", "The same, where one subject column has no index", False, 50),
    ]
