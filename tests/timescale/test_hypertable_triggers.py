"""Holds bind the triggers that a purge fires, also where those reach a hypertable."""

from contextlib import suppress

import psycopg
import pytest
from hypertables import by_user, compress, everyone, readings

pytestmark = pytest.mark.timescaledb


def jobs_that(db, statement):
    db.execute(f"""
        CREATE TABLE jobs (id int, at timestamptz DEFAULT '2020-01-01');
        INSERT INTO jobs VALUES (1), (2);
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            {statement}; RETURN NULL;
        END $$;
        CREATE TRIGGER tidy AFTER DELETE ON jobs FOR EACH ROW EXECUTE FUNCTION tidy();
        SELECT retention.set_delete_policy('p', 'jobs', clock => 'at', keep => '1 year')
    """)
    db.hold("user", 1)


@pytest.mark.parametrize(("reach", "rows"), [("true", 40), ("id <= 100", 10)], ids=["all", "one"])
def test_a_trigger_cannot_take_a_held_row_from_a_compressed_chunk(db, reach, rows):
    readings(db)
    compress(db)
    jobs_that(db, f"DELETE FROM public.readings WHERE user_id = old.id AND {reach}")
    db.purge()
    assert db.column("SELECT id FROM jobs") == [1]
    assert by_user(db) == {u: n for u, n in (everyone(40) | {2: 40 - rows}).items() if n}
    assert db.audited()["p", "public.readings", "trigger"] == rows


@pytest.mark.parametrize(
    "statement",
    ["TRUNCATE public.readings", "PERFORM public.drop_chunks('public.readings', now())"],
    ids=["truncate", "drop_chunks"],
)
def test_a_trigger_cannot_take_whole_chunks_with_held_rows(db, store, statement):
    readings(db)
    store()
    jobs_that(db, statement)
    with suppress(psycopg.DatabaseError):
        db.purge()
    assert by_user(db) == everyone(40)
    assert db.column("SELECT id FROM jobs ORDER BY id") == [1, 2]
