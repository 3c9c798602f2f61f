"""Dropping the extension cannot discard a first hold that it has not seen."""

import psycopg
import pytest
from database import in_background


@pytest.fixture
def legal(db):
    db.execute("CREATE TABLE cases (who int); SELECT retention.set_subject('cases', 'user', 'who')")
    return db.session()


def test_an_old_snapshot_does_not_miss_the_first_hold(db, legal):
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    legal.hold("user", 1)
    with pytest.raises(psycopg.errors.ObjectInUse, match="newer than this transaction"):
        db.execute("DROP EXTENSION pg_retention")


def test_a_drop_that_does_not_name_our_schema_does_not_miss_it_either(db, legal):
    legal.execute("BEGIN")
    legal.hold("user", 1)
    db.execute("CREATE SCHEMA scratch; DROP SCHEMA scratch")
    dropping = in_background(
        db.execute, "DO $$ BEGIN EXECUTE 'DROP SCHEMA ret' || 'ention CASCADE'; END $$"
    )
    legal.wait_until_blocked(db)
    legal.execute("COMMIT")
    with pytest.raises(psycopg.errors.ObjectInUse, match="being placed"):
        dropping.result()
