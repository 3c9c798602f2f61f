"""Erasing many subjects, beside a transaction for each."""

import time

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


def _verify(db, step, every=1):
    left = " + ".join(
        f"(SELECT count(*) FROM {table} WHERE {column} % {step * every} = 0)"
        for table, column in [("users", "id"), *((child, "user_id") for child in _CHILDREN)]
    )
    assert db.value(f"SELECT {left}") == 0


def _timed(statement, step, every=1):
    """The time of the work alone, scaled up if only every so many subjects were erased."""

    def work(db):
        began = time.perf_counter()
        db.execute(statement)
        seconds = time.perf_counter() - began
        _verify(db, step, every)
        return {"erasing": seconds * every}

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
        works = {
            OURS: _timed("CALL retention.erase(confirm => true)", step),
            _LOOP: _timed(_loop(step * every), step, every),
            "four statements": _timed(_statements(step), step),
        }
        return Workload(
            name,
            title,
            tuple(Contender(who, start, work, "blind") for who, work in works.items()),
            (
                Ratio(f"{_LOOP}/erasing", f"{OURS}/erasing", goal),
                Ratio(f"{OURS}/erasing", "four statements/erasing"),
            ),
        )

    return [
        workload("erase", "Erase 5,000 subjects from four tables of 3M rows", True, 1.3),
        workload("erase_unindexed", "The same, where one subject column has no index", False, 50),
    ]
