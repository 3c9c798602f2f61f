"""A purge against holds, writers and TimescaleDB's own work on the same chunks."""

import psycopg
import pytest
from database import in_background
from hypertables import BY_DELETING, audit_by_user, by_user, chunks, compress, everyone, readings

pytestmark = pytest.mark.timescaledb
OLD = "at < '2021-01-01'"
FIRST = "(SELECT min(c::oid)::regclass FROM show_chunks('readings') AS c)"
every_policy = pytest.mark.parametrize("policy", ["set_partition_policy", "set_delete_policy"])


def declare(db, policy):
    db.select(policy, "p", "readings", clock="at", keep="1 year")
    db.select("configure", lock_timeout="30 seconds")


def purge_across(db, change):
    """Purge while `change` is open, and commit that once the purge waits for it or has ended."""
    rival, purger = db.session(), db.session()
    rival.execute(f"BEGIN; {change}")
    purge = in_background(purger.purge)
    while not purge.done() and not db.value("SELECT pg_blocking_pids(%s)", purger.pid):
        pass
    rival.execute("COMMIT")
    purge.result()
    # What was deferred is not lost.
    db.purge()


@every_policy
@pytest.mark.parametrize(
    ("change", "kept", "gone"),
    [
        ("SELECT retention.place_hold('user', '2', 'case', 'legal')", {2: 30}, {2: 0}),
        ("INSERT INTO readings VALUES (999, '2020-01-01 13:00Z', 1)", {1: 31}, {}),
        ("INSERT INTO readings VALUES (999, '2020-01-01 13:00Z', 2)", {}, {2: 31}),
        ("UPDATE readings SET user_id = 1 WHERE id = 2", {1: 31}, {2: 29}),
        ("DELETE FROM readings WHERE user_id = 2", {}, {2: 0}),
    ],
    ids=["hold", "held_row_added", "free_row_added", "subject_changed", "rows_deleted"],
)
def test_a_purge_sees_a_change_that_commits_under_it(db, store, policy, change, kept, gone):
    readings(db)
    store()
    declare(db, policy)
    db.hold("user", 1)
    purge_across(db, change)
    assert by_user(db, where=OLD) == {1: 30} | kept
    assert audit_by_user(db) == {u: n for u, n in (everyone(30, but=[1]) | gone).items() if n}


@every_policy
def test_a_chunk_is_not_dropped_under_a_new_held_row(db, store, policy):
    readings(db)
    store()
    declare(db, policy)
    db.hold("user", 77)
    purge_across(db, "INSERT INTO readings VALUES (999, '2020-01-01 13:00Z', 77)")
    assert by_user(db, where=OLD) == {77: 1}
    assert audit_by_user(db) == everyone(30)


def test_a_chunk_is_not_dropped_under_a_new_child(db):
    readings(db)
    db.execute("""
        ALTER TABLE readings ADD PRIMARY KEY (id, at);
        CREATE TABLE notes (id int, at timestamptz, FOREIGN KEY (id, at) REFERENCES readings)
    """)
    declare(db, "set_partition_policy")
    purge_across(db, "INSERT INTO notes VALUES (1, '2020-01-01 12:00Z')")
    assert db.column(f"SELECT id FROM readings WHERE {OLD}") == [1]


JOBS = {
    "compress": (f"SELECT decompress_chunk({FIRST})", f"SELECT compress_chunk({FIRST})"),
    "compress_by_deleting": (
        f"SELECT decompress_chunk({FIRST})",
        f"{BY_DELETING}; SELECT compress_chunk({FIRST})",
    ),
    "decompress": ("", f"SELECT decompress_chunk({FIRST})"),
    "recompress": (
        "UPDATE readings SET body = 'late' WHERE user_id < 3",
        f"SELECT compress_chunk({FIRST})",
    ),
}


@every_policy
@pytest.mark.parametrize("held", [1, 77])
@pytest.mark.parametrize("job", JOBS)
def test_a_chunk_changes_its_form_under_a_purge(db, policy, job, held):
    before, change = JOBS[job]
    readings(db)
    compress(db)
    db.execute(before)
    declare(db, policy)
    db.hold("user", held)
    purge_across(db, change)
    assert by_user(db, where=OLD) == ({1: 30} if held == 1 else {})
    assert audit_by_user(db) == everyone(30, but=[held])


@every_policy
def test_a_job_compresses_a_chunk_between_two_batches(db, policy):
    readings(db)
    compress(db)
    declare(db, policy)
    db.hold("user", 1)
    while not db.audited():
        db.purge(max_duration="1 millisecond", batch_size=7)
    assert not all(chunks(db))
    job = db.value("SELECT add_compression_policy('readings', interval '1 year')")
    db.execute(f"CALL run_job({job})")
    assert all(chunks(db))
    db.purge()
    assert by_user(db, where=OLD) == {1: 30}
    assert audit_by_user(db) == everyone(30, but=[1])
    assert all(chunks(db))


@every_policy
def test_chunks_that_somebody_else_drops_are_not_audited(db, store, policy):
    readings(db)
    store()
    declare(db, policy)
    purge_across(db, "SELECT drop_chunks('readings', timestamptz '2020-01-03 00:00Z')")
    assert audit_by_user(db) == everyone(10)


def test_a_listed_chunk_that_is_merged_with_a_live_one_loses_only_expired_rows(db):
    db.execute("""
        CREATE TABLE readings (at timestamptz NOT NULL, user_id int);
        SELECT create_hypertable('readings', by_range('at', interval '1 day'));
        INSERT INTO readings SELECT now() - n * interval '1 day', n FROM generate_series(0, 3) AS n;
        SELECT retention.set_subject('readings', 'user', 'user_id');
        SELECT retention.set_partition_policy('p', 'readings', keep => '2 days')
    """)
    db.select("configure", lock_timeout="30 seconds")
    merge = """DO $$ DECLARE listed regclass[] := ARRAY(SELECT show_chunks('readings'));
        BEGIN CALL merge_chunks(listed); END $$"""
    rival, purger = db.session(), db.session()
    rival.execute(
        "BEGIN; DO $$ BEGIN EXECUTE 'LOCK ' || (SELECT tableoid::regclass FROM readings"
        " WHERE user_id = 3) || ' IN ROW EXCLUSIVE MODE'; END $$"
    )
    purge = in_background(purger.purge)
    db.wait_until_blocked(purger)
    rival.execute(f"{merge}; COMMIT")
    purge.result()
    assert len(chunks(db)) == 1
    assert {0, 1} <= set(by_user(db))
    assert set(audit_by_user(db)) == {0, 1, 2, 3} - set(by_user(db))


@pytest.mark.parametrize("job", JOBS)
def test_an_export_fails_if_a_chunk_changes_after_its_snapshot(db, job):
    before, change = JOBS[job]
    readings(db)
    compress(db)
    db.execute(before)
    declare(db, "set_delete_policy")
    exporter = db.session()
    exporter.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute(change)
    with pytest.raises(psycopg.Error, match=r"Export again|40001"):
        exporter.select("export")
