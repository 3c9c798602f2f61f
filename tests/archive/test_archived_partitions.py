"""An expired partition moves to the archive without a copy, and its rows can return."""

import psycopg
import pytest
from archived import age_archives, contents, ids, restored
from outcomes import refused


def logs(db, line="text"):
    db.execute(f"""
        CREATE DOMAIN short AS text;
        CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
        CREATE TABLE jobs (id int PRIMARY KEY, user_id int REFERENCES users);
        INSERT INTO jobs VALUES (1, 1), (2, 2);
        CREATE TABLE logs (
            id serial, job int NOT NULL REFERENCES jobs, at timestamptz, line {line}, gone int,
            twice int GENERATED ALWAYS AS (id * 2) STORED, PRIMARY KEY (id, at)
        ) PARTITION BY RANGE (at);
        CREATE TABLE logs_old PARTITION OF logs FOR VALUES FROM ('2001-01-01') TO ('2001-02-01');
        GRANT SELECT ON logs_old TO PUBLIC;
        INSERT INTO logs (job, at, line) VALUES (1, '2001-01-05', 'a'), (2, '2001-01-06', 'b');
        SELECT retention.set_subject('users', 'user', 'id');
        SELECT retention.set_partition_policy('logs', 'logs', keep => '1 year', premake => 1);
        SELECT retention.set_archive('logs', keep => '7 days');
        ALTER TABLE logs DROP gone""")


@pytest.mark.parametrize(("line", "action"), [("text", "drop_partition"), ("short", "delete")])
def test_a_partition_goes_to_the_archive_and_returns(db, line, action):
    logs(db, line)
    db.select("guard", "logs")
    before, file = contents(db, "logs"), db.value("SELECT pg_relation_filenode('logs_old')")
    planned = db.planned()
    db.purge()
    assert planned == db.audited() == {("logs", "public.logs", action): 2}
    assert (ids(db, "archive.logs"), db.value("SELECT to_regclass('logs_old')")) == ([1, 2], None)
    if action == "drop_partition":
        assert db.value("SELECT pg_relation_filenode('archive.logs_old')") == file
        assert not db.value("SELECT has_table_privilege('public', 'archive.logs_old', 'SELECT')")
    assert restored(db, run_id=1) == {"public.logs": 2}
    assert contents(db, "logs") == before
    assert (ids(db, "logs_old"), ids(db, "archive.logs")) == ([1, 2], [])
    assert db.value("SELECT to_regclass('archive.logs_old')") is None


def test_holds_erasure_and_expiry_reach_a_moved_partition(db):
    logs(db)
    db.purge()
    db.execute("ALTER TABLE logs RENAME line TO said; ALTER TABLE logs ALTER job TYPE bigint")
    age_archives(db)
    hold = db.hold("user", 2)
    db.purge()
    assert db.rows("SELECT id, said FROM archive.logs") == [(2, "b")]
    db.select("set_erasure_rule", "users", "user", "delete")
    db.select("set_erasure_rule", "jobs", "user", "delete")
    db.select("set_erasure_rule", "logs", "user", "delete")
    db.select("request_erasure", "user", "2", reason="DSR-1", actor="privacy")
    db.call("erase", confirm=True, actor="dba", policy_ref="v1")
    assert db.value("SELECT state FROM retention.erasures") == "blocked"
    db.release(hold)
    db.call("erase", confirm=True, actor="dba", policy_ref="v1")
    assert (db.value("SELECT state FROM retention.erasures"), ids(db, "archive.logs")) == (
        "done",
        [],
    )
    db.purge()
    assert db.value("SELECT to_regclass('archive.logs_old')") is None


def test_a_pinned_partition_is_not_shrunk_past_its_archive(db):
    logs(db)
    db.execute(
        "INSERT INTO logs (job, at, line) SELECT 1, '2001-01-07', repeat('x', 500)"
        " FROM generate_series(1, 2000)"
    )
    db.hold("user", 2)
    db.purge()
    assert (ids(db, "logs"), len(ids(db, "archive.logs"))) == ([2], 2001)


def test_a_partition_that_returns_is_guarded_at_once(managed_db):
    logs(managed_db)
    managed_db.select("guard", "logs")
    managed_db.purge()
    restored(managed_db, run_id=1)
    managed_db.hold("user", 1)
    with refused("hold"):
        managed_db.plain_session(managed_db.user).execute("TRUNCATE logs_old")


def test_releasing_archived_types_gives_up_on_a_locked_archive(db):
    db.execute("CREATE TYPE letter AS ENUM ('a', 'b')")
    logs(db, "letter")
    db.purge()
    db.execute("ALTER TABLE logs DROP line; SET statement_timeout = '10s'")
    db.select("configure", lock_timeout="50ms")
    reader = db.plain_session()
    with reader.connection.transaction(), pytest.raises(psycopg.errors.LockNotAvailable):
        reader.execute("LOCK archive.logs IN ACCESS SHARE MODE")
        db.select("release_archived_types")
