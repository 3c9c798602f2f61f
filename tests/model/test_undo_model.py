"""On random schemas, a purge followed by a restore gives back the same database.

UNDO_MODEL_CASES sets the number of cases, and MODEL_SEED chooses other ones.
"""

import os
import random
from collections import Counter

import psycopg
import pytest
from archived import age_archives
from cases import draw_case
from scripts import SCHEMA, set_up

CASES = int(os.environ.get("UNDO_MODEL_CASES", 4))
SEED = int(os.environ.get("MODEL_SEED", 0))


def is_restorable(case):
    """Inheritance is refused, and a row that stays is found again by its primary key."""
    return all(table.keyed and table.shape != "inherited" for table in case.tables.values())


def restorable_case(number):
    chance = random.Random(f"{SEED}/{number}")
    while not is_restorable(case := draw_case(chance)):
        pass
    return case


def state(db):
    return db.rows(f"SELECT n, columns FROM {SCHEMA}.all_rows ORDER BY n")


def archived_rows(db):
    tables = db.column("SELECT archive FROM retention.archives")
    return sum(db.value(f"SELECT count(*) FROM {table}") for table in tables)


def covered(db, kind, who):
    with db.connection.transaction(force_rollback=True):
        rows = db.select("hold_coverage", db.hold(kind, who))
    assert not [row.note for row in rows if "not counted" in (row.note or "")]
    # A former partition is counted with its archive table too.
    members = db.column("SELECT inhrelid::regclass::text FROM pg_inherits")
    return sum(row.covered or 0 for row in rows if row.target not in members)


@pytest.mark.parametrize("number", range(CASES))
def test_a_purge_and_a_restore_change_nothing(db, number):
    case = restorable_case(number)
    script = ";\n".join(set_up(case))
    print(script)
    db.execute(script)
    for name in db.column("SELECT name FROM retention.policies"):
        db.select("set_archive", name, keep="7 days")
    before = state(db)
    subjects = [(kind, 1) for kind in db.column("SELECT DISTINCT kind FROM retention.subjects")]
    reach = [covered(db, *subject) for subject in subjects]
    db.purge(batch_size=case.batch_size)
    removed = sum(db.audited().values())
    assert archived_rows(db) == removed
    if not {"clear", "set_null"} & {action for _, _, action in db.audited()}:
        # More, where a subject or a key of one partition comes to apply to a whole archive.
        assert all(
            covered(db, *subject) >= rows for subject, rows in zip(subjects, reach, strict=True)
        )

    with db.connection.transaction():
        age_archives(db)
        assert all(row.affected is not None for row in db.plan()), "their expiry can be planned"
        raise psycopg.Rollback
    db.select("pause", reason="restoring")
    foreseen = Counter({row.target: row.affected for row in db.select("plan_restore", run_id=1)})
    db.notices.clear()
    db.call("restore", confirm=True, run_id=1, actor="dba", policy_ref="v1")
    assert state(db) == before, db.notices
    for change in db.value("SELECT retention.last_run()")["changes"]:
        foreseen[change["target"]] -= change["affected"]
    assert not any(foreseen.values())
    assert archived_rows(db) == 0
    assert sum(db.audited().values()) == 2 * removed
