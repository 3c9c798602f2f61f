"""Hypertables on the real TimescaleDB. docs/guides/timescaledb.md has the command."""

from contextlib import contextmanager

import forms
from servers import Cluster

# The server listens on a Unix socket only, sends no telemetry and runs no job by itself.
SETTINGS = {
    "fsync": "off",
    "shared_preload_libraries": "timescaledb",
    "timescaledb.telemetry_level": "off",
    "timescaledb.max_background_workers": "0",
}
# How to compress a chunk that a key refers to, which cannot be truncated.
BY_DELETING = "SET LOCAL timescaledb.compress_truncate_behaviour = truncate_disabled"
# Makes a hypertable of a table with the column `id`, and keeps the keys that refer to it.
DIVIDE = """
CREATE FUNCTION divide(target regclass, width int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    key record;
    keys text := '';
BEGIN
    FOR key IN
        SELECT *, pg_get_constraintdef(oid) AS text FROM pg_constraint WHERE confrelid = target
    LOOP
        EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', key.conrelid::regclass, key.conname);
        keys := keys || format('ALTER TABLE %s ADD %s;', key.conrelid::regclass, key.text);
    END LOOP;
    PERFORM create_hypertable(target, by_range('id', width), migrate_data => true);
    EXECUTE keys;
END $$
"""
# Ten users with ten readings on each of three old days and today, and a chunk for each day.
READINGS = """
CREATE TABLE readings (id int, at timestamptz NOT NULL, user_id int, body text DEFAULT 'secret');
SELECT create_hypertable('readings', by_range('at', interval '1 day'));
INSERT INTO readings
SELECT day * 100 + n,
    CASE day WHEN 3 THEN now() ELSE '2020-01-01 12:00Z'::timestamptz + day * interval '1 day' END,
    n % 10
FROM generate_series(0, 3) AS day, generate_series(1, 100) AS n;
"""
USERS = """
CREATE TABLE users (id int PRIMARY KEY, left_at timestamptz);
INSERT INTO users SELECT n, CASE WHEN n < 3 THEN date '2020-06-01' END
FROM generate_series(0, 9) AS n;
SELECT retention.set_subject('users', 'user', 'id');
"""


def readings(db, *, subject=True):
    db.execute(READINGS)
    if subject:
        db.select("set_subject", "readings", "user", "user_id")


def compress(db, table="readings", segment_by="user_id"):
    db.execute(
        f"ALTER TABLE {table} SET (timescaledb.compress,"
        f" timescaledb.compress_segmentby = '{segment_by}');"
        f"SELECT compress_chunk(c) FROM show_chunks('{table}') AS c"
    )


def list_at_most(db, count):
    """With 0, a small hypertable is read in the way of one that has hundreds of chunks."""
    db.execute(
        "CREATE OR REPLACE FUNCTION retention._most_listed_chunks() RETURNS integer"
        f" LANGUAGE sql STABLE AS 'SELECT {count}'"
    )


def chunks(db, table="readings"):
    """Whether each chunk is compressed, oldest first."""
    return db.column(
        "SELECT is_compressed FROM timescaledb_information.chunks WHERE hypertable_name = %s"
        " ORDER BY range_start, range_start_integer",
        table,
    )


def by_user(db, table="readings", where="true"):
    return dict(db.rows(f"SELECT user_id, count(*) FROM {table} WHERE {where} GROUP BY 1"))


def audit_by_user(db):
    return dict(
        db.rows(
            "SELECT subject_id::int, sum(affected) FROM retention.audit"
            " WHERE target = 'public.readings' AND affected > 0 GROUP BY 1"
        )
    )


def everyone(rows, but=()):
    return {user: rows for user in range(10) if user not in but}


@contextmanager
def server(**settings):
    """A cluster whose new databases have TimescaleDB, and pg_retention in the chosen form."""
    with Cluster(settings=SETTINGS | settings) as cluster:
        with forms.superuser_of(cluster, "template1") as superuser:
            superuser.execute("CREATE EXTENSION timescaledb")
        forms.install(cluster, "template1")
        yield cluster
