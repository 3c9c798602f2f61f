"""On random schemas, a purge followed by a restore gives back the same database.

UNDO_MODEL_CASES sets the number of cases, and MODEL_SEED chooses other ones.
"""

import os
import random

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


@pytest.mark.parametrize("number", range(CASES))
def test_a_purge_and_a_restore_change_nothing(db, number):
    case = restorable_case(number)
    script = ";\n".join(set_up(case))
    print(script)
    db.execute(script)
    for name, kind in db.rows("SELECT name, type FROM retention.policies"):
        if kind == "partition":
            db.select("drop_policy", name, approval="test")
        else:
            db.select("set_archive", name, keep="7 days")
    before = state(db)
    db.purge(batch_size=case.batch_size)
    removed = sum(db.audited().values())
    assert archived_rows(db) == removed

    with db.connection.transaction():
        age_archives(db)
        assert all(row.affected is not None for row in db.plan()), "their expiry can be planned"
        raise psycopg.Rollback
    db.select("pause", reason="restoring")
    db.notices.clear()
    db.call("restore", dry_run=True, run_id=1)
    foreseen = [line.replace("would restore", "restored") for line in db.notices]
    db.notices.clear()
    db.call("restore", confirm=True, run_id=1, actor="dba", policy_ref="v1")
    assert state(db) == before, db.notices
    assert db.notices == foreseen
    assert archived_rows(db) == 0
    assert sum(db.audited().values()) == 2 * removed
