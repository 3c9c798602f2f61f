"""A pinned partition gives its disk back, and no snapshot misses a row that stays."""

import subprocess
import threading

import forms
import psycopg
import pytest
from database import Database, in_background
from outcomes import purge_as_planned
from partitioned import DELETED, add_month, add_notes, make_lines, month, rotate_lines, users_left
from running import operator

ROWS, HELD = 2000, 20
OLD = "lines_ago3"


def fill(db, age):
    db.execute(
        f"INSERT INTO lines (user_id, at, body) SELECT n % 100, {age}, repeat('x', 400)"
        f" FROM generate_series(1, {ROWS}) AS n"
    )


def pin(db):
    make_lines(db)
    add_month(db, -3)
    fill(db, month(-3))
    rotate_lines(db)
    db.hold("user", 1)
    return db


@pytest.fixture
def pinned(db):
    return pin(db)


def oid(db):
    return db.value(f"SELECT '{OLD}'::regclass::oid")


def is_small(db):
    return db.value(f"SELECT pg_total_relation_size('{OLD}') < 200000")


def copies(db):
    return db.value("SELECT count(*) FROM pg_class WHERE relname ~ '^pg_retention_copy'")


def dump(db, *options):
    text = subprocess.check_output([db.cluster.bindir / "pg_dump", *options, db.dsn], text=True)
    return [line for line in text.splitlines() if not line.startswith("\\")]


def old_snapshot(db):
    """A session whose snapshot is taken, and which has not touched the table."""
    reader = db.session()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    return reader


def purge_up_to_the_swap(db):
    """Start a purge, and return it once it has committed its copy and waits for the test."""
    db.execute("""
        CREATE FUNCTION wait_for_test() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS
            'BEGIN PERFORM pg_advisory_lock(7); PERFORM pg_advisory_unlock(7); RETURN NULL; END';
        CREATE FUNCTION has_copy() RETURNS boolean LANGUAGE sql AS
            'SELECT count(*) > 0 AND txid_current_if_assigned() IS NULL FROM retention._copies()';
        CREATE TRIGGER wait_for_test BEFORE UPDATE ON retention._run
            FOR EACH STATEMENT WHEN (has_copy()) EXECUTE FUNCTION wait_for_test()
    """)
    db.execute("SELECT pg_advisory_lock(7)")
    purger = db.session()
    purging = in_background(purger.purge)
    db.wait_until_blocked(purger)
    assert copies(db) > 0
    return purger, purging


def go_on(db, purging):
    db.execute("SELECT pg_advisory_unlock(7)")
    purging.result()


def test_a_pinned_partition_is_replaced_by_its_held_rows(pinned):
    db, before = pinned, oid(pinned)
    held = db.rows("SELECT * FROM lines WHERE user_id = 1 ORDER BY id")
    assert purge_as_planned(db) == {DELETED: ROWS - HELD}
    assert db.rows("TABLE lines ORDER BY id") == held
    assert (oid(db) != before, is_small(db), copies(db)) == (True, True, 0)
    by_subject = db.rows("SELECT DISTINCT partition, affected FROM retention.audit")
    assert by_subject == [(f"public.{OLD}", HELD)]
    assert db.select("verify_audit") == []
    assert db.rows("SELECT state, held FROM retention.status") == [("ok", HELD)]


def test_the_definition_and_the_guard_carry_over(pinned):
    db = pinned
    db.execute(f"""
        CREATE ROLE shrink_owner ROLE CURRENT_USER; CREATE ROLE shrink_reader;
        GRANT CREATE ON SCHEMA public TO shrink_owner;
        CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users SELECT generate_series(0, 99);
        ALTER TABLE lines ADD FOREIGN KEY (user_id) REFERENCES users, ADD CHECK (id > 0),
            ADD twice bigint GENERATED ALWAYS AS (id * 2) STORED, ADD "a ""b"" %s" int DEFAULT 4;
        CREATE INDEX ON lines (user_id);
        CREATE UNIQUE INDEX "own index" ON {OLD} (id) WITH (fillfactor = 70) WHERE id > 5;
        ALTER TABLE {OLD} ADD CONSTRAINT own_key PRIMARY KEY (id) WITH (fillfactor = 80),
            OWNER TO shrink_owner, ENABLE ROW LEVEL SECURITY, SET (fillfactor = 90),
            ALTER body SET STATISTICS 7, ALTER id SET (n_distinct = -1);
        ALTER TABLE {OLD} REPLICA IDENTITY USING INDEX own_key, CLUSTER ON own_key;
        GRANT SELECT (id), INSERT ON {OLD} TO shrink_reader;
        CREATE POLICY mine ON {OLD} USING (EXISTS (SELECT FROM users u WHERE u.id = user_id));
        COMMENT ON TABLE {OLD} IS 'it''s old'; COMMENT ON COLUMN {OLD}.id IS 'a';
        COMMENT ON INDEX "own index" IS 'b'; COMMENT ON CONSTRAINT own_key ON {OLD} IS 'c';
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC
    """)
    db.select("guard", "lines")
    before, definition = oid(db), dump(db, "-s", "-t", OLD)
    db.purge()
    assert oid(db) != before
    assert dump(db, "-s", "-t", OLD) == definition
    with pytest.raises(psycopg.errors.RestrictViolation):
        db.execute(f"DELETE FROM {OLD}")


def test_an_author_who_is_no_superuser_shrinks_a_tenant_under_its_keys(db):
    author = operator(db)
    author.execute(f"""
        CREATE TABLE users (id int PRIMARY KEY) PARTITION BY HASH (id);
        CREATE TABLE all_users PARTITION OF users FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO users SELECT generate_series(0, 99);
        CREATE TABLE lines (id int GENERATED ALWAYS AS IDENTITY, tenant int DEFAULT 1,
            user_id int REFERENCES users, at timestamptz, body text) PARTITION BY LIST (tenant);
        CREATE TABLE t1 PARTITION OF lines FOR VALUES IN (1) PARTITION BY RANGE (at);
        CREATE TABLE t1_default PARTITION OF t1 DEFAULT;
        CREATE TABLE {OLD} PARTITION OF t1 FOR VALUES FROM ({month(-3)}) TO ({month(-2)})
    """)
    fill(author, month(-3))
    rotate_lines(author)
    db.hold("user", 1)
    before = oid(db)
    author.purge()
    assert (oid(db) != before, users_left(db)) == (True, [1] * HELD)
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        db.execute("DELETE FROM users WHERE id = 1")


def test_rows_stay_for_a_held_owner_and_for_a_minimum(db):
    make_lines(db)
    add_month(db, -3)
    fill(db, month(-3))
    db.execute("""
        CREATE TABLE users (id int PRIMARY KEY, firm int);
        INSERT INTO users SELECT n, n FROM generate_series(0, 99) AS n;
        ALTER TABLE lines ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE
    """)
    db.select("set_subject", "users", "firm", "firm")
    rotate_lines(db)
    db.hold("firm", 2)
    db.select("set_minimum", "tax", "lines", clock="at", keep="9 years", only_if="user_id = 3")
    before = oid(db)
    assert purge_as_planned(db) == {DELETED: ROWS - 2 * HELD}
    assert users_left(db) == [2] * HELD + [3] * HELD
    assert oid(db) != before


@pytest.mark.parametrize(
    "obstacle",
    [
        "CREATE PUBLICATION p FOR TABLE lines; ALTER TABLE lines_ago3 REPLICA IDENTITY FULL",
        "CREATE VIEW v AS TABLE lines_ago3; ALTER TABLE lines DROP CONSTRAINT lines_id_at_key",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';"
        " CREATE TRIGGER f BEFORE INSERT ON lines_ago3 FOR EACH ROW EXECUTE FUNCTION f()",
        None,
    ],
    ids=["published", "view", "trigger", "key"],
)
def test_a_partition_that_cannot_be_replaced_is_rewritten(pinned, obstacle):
    db = pinned
    db.execute(obstacle) if obstacle else add_notes(db, "", "user_id = 1")
    before, definition = oid(db), dump(db, "-s", "-t", OLD)
    assert purge_as_planned(db) == {DELETED: ROWS - HELD}
    assert (oid(db), is_small(db), copies(db)) == (before, True, 0)
    assert dump(db, "-s", "-t", OLD) == definition


def test_an_old_snapshot_misses_no_row_and_the_disk_comes_back_after_it(pinned):
    db, reader = pinned, old_snapshot(pinned)
    db.purge()
    assert (users_left(db), copies(db)) == ([1] * HELD, 0)
    assert len(users_left(reader)) == ROWS
    reader.execute("COMMIT")
    db.purge()
    assert (is_small(db), db.audited()) == (True, {DELETED: ROWS - HELD})
    assert db.value("SELECT count(*) FROM retention.audit WHERE action <> 'delete'") == 0


@pytest.mark.parametrize(
    ("change", "query", "expected"),
    [
        ("UPDATE lines SET body = 'new' WHERE id = 1", "count(*) FILTER (WHERE body = 'new')", 1),
        ("DELETE FROM lines WHERE id = 1", "count(*)", HELD - 1),
        ("UPDATE lines SET user_id = 1 WHERE id = 2", "count(*)", HELD + 1),
        ("SELECT retention.place_hold('user', '2', 'case', 'legal')", "count(*)", 2 * HELD),
        ("ALTER TABLE lines DROP body, ADD body text DEFAULT 'new'", "max(body)", "new"),
    ],
    ids=["updated", "deleted", "passed_to_held_subject", "hold_placed", "column_replaced"],
)
def test_a_change_after_the_copy_is_not_lost(pinned, change, query, expected):
    db = pinned
    _, purging = purge_up_to_the_swap(db)
    db.execute(change)
    go_on(db, purging)
    assert (db.value(f"SELECT {query} FROM lines"), copies(db)) == (expected, 0)


def test_a_copied_row_whose_block_is_gone_does_not_come_back(pinned):
    db = pinned
    _, purging = purge_up_to_the_swap(db)
    # As a vacuum leaves it after a delete. A real one would be held back by the waiting purge.
    copy = db.value("SELECT name FROM retention._copies()")
    db.execute(f"INSERT INTO {copy} SELECT 9999, 1, {month(-3)}, '', '(9999,1)', '3'")
    go_on(db, purging)
    assert (users_left(db), copies(db)) == ([1] * HELD, 0)


def test_a_partition_of_many_ranges_is_counted_exactly(db):
    """It is large enough for parallel workers, and for ranges that grow."""
    make_lines(db)
    add_month(db, -3, suffix="WITH (fillfactor = 10)")
    add_month(db, -4, suffix="WITH (fillfactor = 10)")
    for offset, users in ((-3, "nullif(n % 7, 0)"), (-4, "10 + n % 2")):
        db.execute(
            f"INSERT INTO lines (user_id, at, body) SELECT {users}, {month(offset)},"
            " repeat('x', 700) FROM generate_series(1, 2100) AS n"
        )
    rotate_lines(db)
    db.hold("user", 1)
    db.execute("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    before = oid(db)
    db.purge()
    assert (oid(db) != before, users_left(db)) == (True, [1] * 300)
    assert dict(db.rows("SELECT subject_id, affected FROM retention.audit")) == {
        **dict.fromkeys((None, *"23456"), 300),
        **dict.fromkeys(("10", "11"), 1050),
    }


def test_no_hold_waits_while_the_copy_is_built(pinned):
    db, before = pinned, oid(pinned)
    db.execute(f"""
        CREATE FUNCTION slow(bigint) RETURNS bigint LANGUAGE plpgsql IMMUTABLE SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(8); RETURN $1; END';
        CREATE INDEX ON {OLD} (slow(id))
    """)
    db.execute("SELECT pg_advisory_lock(8)")
    purger = db.session()
    purging = in_background(purger.purge)
    db.wait_until_blocked(purger)
    db.hold("user", 500)
    db.execute("SELECT pg_advisory_unlock(8)")
    purging.result()
    assert (oid(db) != before, users_left(db)) == (True, [1] * HELD)


def test_more_than_a_small_copy_may_stay_of_a_much_larger_partition(pinned):
    db, before = pinned, oid(pinned)
    db.execute(
        "CREATE OR REPLACE FUNCTION retention._small_copy_bytes() RETURNS bigint"
        " LANGUAGE sql RETURN 1"
    )
    db.purge()
    assert (oid(db) != before, users_left(db)) == (True, [1] * HELD)


def test_no_role_reads_a_copy_that_was_left_and_an_erasure_drops_it(db):
    author = operator(db)
    author.execute(
        "CREATE TABLE lines (user_id int, at timestamptz, body text) PARTITION BY RANGE (at)"
    )
    add_month(author, -3)
    fill(author, month(-3))
    rotate_lines(author)
    hold = db.hold("user", 1)
    purger, purging = purge_up_to_the_swap(db)
    db.execute(f"SELECT pg_terminate_backend({purger.pid})")
    assert purging.exception()
    db.execute("SELECT pg_advisory_unlock(7)")
    copy = db.value("SELECT name FROM retention._copies()")
    assert len(users_left(db.superuser, copy)) == HELD
    # The managed form leaves it to its owner, who may have to dump it.
    assert users_left(author, copy) == [1] * HELD * forms.is_managed()
    db.release(hold)
    author.select("set_erasure_rule", "lines", "user", "delete")
    db.select("request_erasure", "user", "1", reason="DSR-1", actor="privacy")
    db.wait_until(f"NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {purger.pid})")
    db.call("erase", confirm=True, actor="dba", policy_ref="v1")
    assert (db.value("SELECT state FROM retention.erasures"), copies(db)) == ("done", 0)


def test_a_table_that_is_named_like_a_copy_is_left_alone(pinned):
    db = pinned
    db.execute(f"CREATE TABLE pg_retention_copy_{oid(db)}_0 AS TABLE lines")
    db.purge()
    assert (users_left(db), copies(db)) == ([1] * HELD, 1)


def test_writers_and_readers_go_on_beside_a_shrink(pinned):
    db, before, stop = pinned, oid(pinned), threading.Event()

    def work(session):
        written = 0
        while not stop.wait(0.002):
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            session.execute("INSERT INTO lines (user_id, at) VALUES (500, now())")
            assert session.value("SELECT count(*) FROM lines WHERE user_id = 1") == HELD
            session.execute("COMMIT")
            written += 1
        return written

    working = in_background(work, db.session())
    try:
        db.purge()
    finally:
        stop.set()
    written = working.result()
    assert users_left(db) == [1] * HELD + [500] * written
    assert oid(db) != before


@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
def test_an_interrupted_shrink_leaves_its_copy_to_no_dump_and_to_no_tick(pinned, ending):
    db = pinned
    purger, purging = purge_up_to_the_swap(db)
    db.execute(f"SELECT {ending}({purger.pid})")
    with pytest.raises(psycopg.OperationalError):
        go_on(db, purging)
    # Only an extension can keep a table out of a dump.
    assert any("public.pg_retention_copy" in line for line in dump(db)) == forms.is_managed()
    db.select("pause", reason="test")
    db.call("maintain")
    assert (len(users_left(db)), copies(db), db.audited()) == (ROWS, 0, {})


def test_a_crash_before_the_swap_loses_nothing(own_db):
    _, purging = purge_up_to_the_swap(pin(own_db))
    own_db.cluster.crash_and_recover()
    assert purging.exception()
    db = Database(own_db.cluster, "postgres")
    assert purge_as_planned(db) == {DELETED: ROWS - HELD}
    assert (is_small(db), copies(db)) == (True, 0)
    db.close()


def test_a_snapshot_on_a_standby_misses_no_held_row(own_db):
    db, before = pin(own_db), oid(own_db)
    with db.cluster.standby({"max_standby_streaming_delay": "-1"}) as standby:
        watcher = Database(standby, "postgres")
        reader = old_snapshot(watcher)
        db.purge()
        assert oid(db) != before
        watcher.wait_until(f"'{OLD}'::regclass::oid <> {before}")
        assert users_left(reader).count(1) == HELD
        watcher.close()


@pytest.mark.parametrize("ends", ["now() - interval '1 day'", "now() + interval '1 day'"])
def test_the_first_partition_of_an_exact_policy_gives_its_disk_back(db, ends):
    make_lines(db)
    db.execute(f"CREATE TABLE {OLD} PARTITION OF lines FOR VALUES FROM (MINVALUE) TO ({ends})")
    fill(db, "now() - interval '1 day' * CASE WHEN n % 100 = 7 THEN 2 ELSE 99 END")
    rotate_lines(db, exact=True)
    assert purge_as_planned(db) == {DELETED: ROWS - HELD}
    assert (users_left(db), is_small(db)) == ([7] * HELD, True)
