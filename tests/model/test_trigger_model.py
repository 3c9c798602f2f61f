"""Random tables that triggers tie together, against a reference that follows them row by row."""

import os
import random
from collections import Counter

import pytest

SEEDS = range(int(os.environ.get("TRIGGER_MODEL_CASES", "10")))
ROWS, USERS = 12, 14
FIRINGS = {
    "before": "TRIGGER {name} BEFORE {event} ON {table} FOR EACH ROW",
    "after": "TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW",
    "deferred": "CONSTRAINT TRIGGER {name} AFTER {event} ON {table} INITIALLY DEFERRED"
    " FOR EACH ROW",
    "statement": "TRIGGER {name} AFTER {event} ON {table} REFERENCING OLD TABLE AS gone",
}


class Case:
    """A tree of tables. Each row is deleted or blanked with a row of the table above."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        tables = range(chance.randint(2, 5))
        self.above = {n: chance.randrange(n) for n in tables[1:]}
        self.verb = {0: chance.choice(["delete", "delete", "blank"])}
        self.verb |= {n: chance.choice(["delete", "delete", "blank"]) for n in tables[1:]}
        # A key cascades only from tables that the policy itself deletes from.
        self.by_key = {0}
        for n, above in self.above.items():
            if above in self.by_key and self.verb[above] == self.verb[n] == "delete":
                self.by_key |= {n} if chance.random() < 0.3 else set()
        self.rows = {
            (n, id_): (chance.randrange(ROWS), chance.randrange(USERS))
            for n in tables
            for id_ in range(ROWS)
        }
        self.expired = [id_ for id_ in range(ROWS) if chance.random() < 0.8]
        self.held_user = chance.randrange(USERS)

    def script(self):
        for n, verb in self.verb.items():
            key = f"REFERENCES t{self.above[n]} ON DELETE CASCADE" if n and n in self.by_key else ""
            is_split = n and n not in self.by_key and self.chance.random() < 0.3
            yield (
                f"CREATE TABLE t{n} (id int PRIMARY KEY, above int {key}, user_id int,"
                f" at timestamptz DEFAULT now(), body text DEFAULT 'x')"
                + " PARTITION BY HASH (id)"
                * is_split
            )
            for part in range(2 * is_split):
                bounds = f"FOR VALUES WITH (MODULUS 2, REMAINDER {part})"
                yield f"CREATE TABLE t{n}_{part} PARTITION OF t{n} {bounds}"
            values = ", ".join(str((id_, *self.rows[n, id_])) for id_ in range(ROWS))
            yield f"INSERT INTO t{n} VALUES {values}"
            yield f"SELECT retention.set_subject('t{n}', 'user', 'user_id')"
            if n == 0:
                yield f"UPDATE t0 SET at = '2001-01-01' WHERE id = ANY (ARRAY{self.expired}::int[])"
            elif n not in self.by_key:
                yield from self._trigger(n, verb)
        rule = "'p', 't0', clock => 'at', keep => '1 day'"
        if self.verb[0] == "delete":
            yield f"SELECT retention.set_delete_policy({rule})"
        else:
            yield f"SELECT retention.set_clear_policy({rule}, columns => '{{body}}')"

    def _trigger(self, n, verb):
        firing, above = self.chance.choice(list(FIRINGS)), self.above[n]
        change = f"DELETE FROM t{n}" if verb == "delete" else f"UPDATE t{n} SET body = NULL"
        ids = "SELECT id FROM gone" if firing == "statement" else "OLD.id"
        yield (
            f"CREATE FUNCTION f{n}() RETURNS trigger LANGUAGE plpgsql AS"
            f" 'BEGIN {change} WHERE above IN ({ids}); RETURN coalesce(NEW, OLD); END'"
        )
        event = "DELETE" if self.verb[above] == "delete" else "UPDATE"
        head = FIRINGS[firing].format(name=f"g{n}", event=event, table=f"t{above}")
        yield f"CREATE {head} EXECUTE FUNCTION f{n}()"

    def reach(self, row):
        yield row
        for (n, id_), (above, _) in self.rows.items():
            if n and (self.above[n], above) == row:
                yield from self.reach((n, id_))

    def changed(self):
        """A row that a key's hold covers has a held row above it, and so in the same reach."""
        reaches = (list(self.reach((0, id_))) for id_ in self.expired)
        return [r for r in reaches if all(self.rows[row][1] != self.held_user for row in r)]

    def action(self, n):
        if n == 0:
            return "delete" if self.verb[0] == "delete" else "clear"
        return "cascade" if n in self.by_key else "trigger"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_purge_changes_all_that_reaches_no_held_row_and_nothing_else(db, seed):
    case = Case(seed)
    db.execute("; ".join(case.script()))
    db.hold("user", case.held_user)
    db.purge(batch_size=case.chance.choice([None, 3, 20]))
    changed = [row for reach in case.changed() for row in reach]
    everything = " UNION ALL ".join(f"SELECT {n}, id, body FROM t{n}" for n in case.verb)
    assert {(n, id_): body for n, id_, body in db.execute(everything)} == {
        row: None if row in changed else "x"
        for row in case.rows
        if row not in changed or case.verb[row[0]] == "blank"
    }
    assert db.audited() == Counter(("p", f"public.t{n}", case.action(n)) for n, _ in changed)
    held = db.value("SELECT held FROM retention.status")
    assert held == len(case.expired) - len(case.changed())
