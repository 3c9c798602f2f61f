"""Conversions beside a working application, and ones that are cut short."""

import signal
import threading
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest
from command import finished, run, started
from converting import (
    BY_AT,
    WIDER,
    begin,
    convert,
    count,
    is_partitioned,
    make_events,
    schema_of,
    step_until,
)
from database import Database, in_background

STEPS = ("Build an index", "Add a check", "Read the table", "Swap", "Create the coming")
HAS_CHECK = "SELECT EXISTS (SELECT FROM pg_constraint WHERE conname = 'pg_retention_convert')"


def with_holds(db):
    make_events(db, key="PRIMARY KEY (id)")
    db.execute("""
        CREATE TABLE users AS SELECT generate_series(0, 9) AS id, 0 AS events;
        ALTER TABLE users ADD PRIMARY KEY (id);
        ALTER TABLE events ADD FOREIGN KEY (user_id) REFERENCES users, ALTER id DROP DEFAULT;
        DROP SEQUENCE events_id_seq;
        ALTER TABLE events ALTER id ADD GENERATED ALWAYS AS IDENTITY (START 101);
        CREATE VIEW recent AS SELECT * FROM events
    """)
    db.select("set_subject", "events", "user", "user_id")
    db.hold("user", 1)


@contextmanager
def writers(db, *, may_lose_connection=False):
    """Yield the ids of the rows that were committed. Any error of a writer fails the test."""
    written, stop = [], threading.Event()

    def write(table):
        while not stop.is_set():
            lost = (psycopg.OperationalError,) if may_lose_connection else ()
            with suppress(*lost), closing(Database(db.cluster, db.name)) as writer:
                while not stop.wait(0.002):
                    with writer.connection.transaction():
                        writer.execute("UPDATE users SET events = events + 1 WHERE id = 5")
                        row = writer.value(
                            f"INSERT INTO {table} (user_id) VALUES (%s) RETURNING id", 5
                        )
                    written.append(row)
            stop.wait(0.01)

    running = [in_background(write, table) for table in ("events", "recent")]
    try:
        yield written
    finally:
        stop.set()
        for writer in running:
            writer.result()


def assert_nothing_is_lost(db, written):
    ids = db.column("SELECT id FROM events")
    assert len(ids) == len(set(ids))
    assert set(ids) >= {*range(1, 101), *written} and written
    db.purge()
    assert count(db, "events WHERE id <= 100") == 30 + 7


def test_no_writer_fails_and_an_old_snapshot_sees_every_row(db):
    with_holds(db)
    db.select("guard", "events")
    reader, snapshot = db.session(), db.session()
    reader.execute("BEGIN; SELECT count(*) FROM events")

    with (
        writers(db) as written,
        started(db, "convert", "events", *BY_AT, *WIDER, "--confirm") as task,
    ):
        assert f"process {reader.pid} to end" in next(
            line for line in task.stderr if "Waiting" in line
        )
        db.wait_until("count(*) > %s FROM events", count(db) + 20)
        snapshot.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class")
        reader.execute("COMMIT")
        assert finished(task).status == 0
        db.wait_until("count(*) > %s FROM events", count(db) + 20)

    assert count(snapshot, "events WHERE id <= 100") == 100
    snapshot.execute("COMMIT")
    assert count(db) == 100 + len(written)
    assert_nothing_is_lost(db, written)


@pytest.mark.parametrize("fault", ["pg_cancel_backend", "pg_terminate_backend", "crash"])
def test_a_fault_in_every_step_loses_nothing_and_a_rerun_finishes(request, fault):
    db = request.getfixturevalue("own_db" if fault == "crash" else "db")
    with_holds(db)
    # Each DDL statement of these kinds stops the first time that it has run, with its locks held.
    db.execute("CREATE TABLE stops (pattern text)")
    db.superuser.execute("""
        CREATE FUNCTION stop() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS $$ BEGIN
            IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name = 'public')
                AND TG_TAG || ' ' || (SELECT count(*) FROM pg_constraint
                    WHERE conname = 'pg_retention_convert'
                    AND convalidated) IN (TABLE public.stops) THEN
                PERFORM pg_advisory_xact_lock(7);
            END IF;
        END $$;
        CREATE EVENT TRIGGER stop ON ddl_command_end EXECUTE FUNCTION stop()
    """)
    stops = ("CREATE INDEX 0", "ALTER TABLE 0", "ALTER TABLE 1", "CREATE VIEW 0", "CREATE TABLE 0")
    request = {"widen_keys": ["events_pkey"]}

    with writers(db, may_lose_connection=fault == "crash") as written:
        for stop in stops:
            with closing(Database(db.cluster, db.name)) as admin:
                converter = admin.session()
                admin.execute("TRUNCATE stops; SELECT pg_advisory_lock(7)")
                admin.execute("INSERT INTO stops VALUES (%s)", stop)
                begin(converter, **request)
                if stop == "CREATE TABLE 0":
                    admin.execute("TRUNCATE stops")
                    step_until(converter, "Swap")
                    admin.execute("INSERT INTO stops VALUES (%s)", stop)
                stepping = in_background(step_until, converter, "Analyze")
                admin.wait_until("%s = ANY (pg_blocking_pids(%s))", admin.pid, converter.pid)
                if fault == "crash":
                    db.cluster.crash_and_recover()
                else:
                    admin.execute(f"SELECT {fault}(%s)", converter.pid)
                assert isinstance(stepping.exception(), psycopg.OperationalError)
        db = db.session()
        db.superuser.execute("DROP EVENT TRIGGER stop")
        convert(db, *WIDER)
        db.wait_until("count(*) > %s FROM events", count(db) + 5)

    assert count(db, "retention.audit WHERE action = 'convert'") == 1
    assert count(db, "pg_class WHERE relname LIKE 'pg_retention_convert%'") == 0
    assert_nothing_is_lost(db, written)


def test_it_can_be_abandoned_after_any_step_before_the_swap(db):
    with_holds(db)
    before = schema_of(db)
    for last in STEPS[:3]:
        begin(db, widen_keys=["events_pkey"])
        step_until(db, last)
        assert any("conversion" in finding.problem for finding in db.select("doctor"))
        run(db, "convert", "events", "--abandon")
        assert schema_of(db) == before
        assert db.select("_examine_conversions") == []
    begin(db, widen_keys=["events_pkey"])
    step_until(db, "Swap")
    assert "run the conversion again" in run(db, "convert", "events", "--abandon", status=1).err


def test_a_conversion_that_stopped_or_gave_up_rejects_no_row(db):
    with_holds(db)
    blocker = db.session()
    blocker.execute("BEGIN; SELECT FROM users")

    assert "unfinished" in convert(db, *WIDER, "--max-wait", "1 second", status=3).err
    with started(db, "convert", "events", *BY_AT, *WIDER, "--confirm") as task:
        next(line for line in task.stderr if "Waiting" in line)
        task.send_signal(signal.SIGTERM)
        assert finished(task).status == 3

    assert db.value(HAS_CHECK)
    db.execute("INSERT INTO events (at) VALUES ('infinity')")


@pytest.mark.parametrize("after", [None, "Add a check", "Read the table"])
def test_a_row_beyond_the_bound_moves_the_bound_and_no_writer_fails(db, after):
    make_events(db)
    db.execute("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    begin(db)
    if after:
        step_until(db, after)
    db.execute(
        "GRANT INSERT ON events TO pg_monitor; SET ROLE pg_monitor;"
        " INSERT INTO events (id, at) VALUES (0, now() + '3 months'); RESET ROLE"
    )

    step_until(db, "Analyze")

    assert count(db, "events_p_first") == 101
    assert count(db, "events WHERE at > now() + '2 months'") == 1
    assert count(db, "pg_proc WHERE proname ~ '^pg_retention_convert'") == 0


def test_a_row_with_no_time_that_comes_just_before_the_swap_stops_the_conversion(db):
    make_events(db, key="UNIQUE (id, at)")
    db.execute("ALTER TABLE events ALTER at DROP NOT NULL")
    begin(db)
    step_until(db, "Read the table")
    holder, converter = db.session(), db.session()
    holder.execute("BEGIN; SELECT retention._close_gate()")

    swapping = in_background(step_until, converter, "Analyze")
    db.wait_until_blocked(converter)
    holder.execute("INSERT INTO events (at) VALUES (NULL); COMMIT")

    assert '"at" is NULL' in str(swapping.exception())
    assert (is_partitioned(db), count(db)) == (False, 101)
    db.execute("UPDATE events SET at = now() WHERE at IS NULL")
    convert(db)


def test_the_swap_reads_no_row(db):
    make_events(db, key="PRIMARY KEY (id, at), UNIQUE (id)")
    begin(db, widen_keys=["events_id_key"])
    step_until(db, "Read the table")
    read = "SELECT pg_stat_get_xact_tuples_returned(%s::oid)"
    table = db.value("SELECT 'events'::regclass::oid")
    with db.connection.transaction():
        before = db.value(read, table)
        step_until(db, "Swap")
        assert db.value(read, table) == before


def test_the_swap_waits_for_a_hold_that_is_being_placed(db):
    make_events(db)
    begin(db)
    step_until(db, "Read the table")
    holder, converter = db.session(), db.session()
    holder.execute("BEGIN")
    holder.select("place_table_hold", "events", reason="case", actor="legal")

    swapping = in_background(step_until, converter, "Analyze")
    db.wait_until_blocked(converter)
    holder.execute("COMMIT")
    swapping.result()

    assert db.value("SELECT target_oid = 'events'::regclass FROM retention._hold")


def test_a_view_that_is_created_while_the_swap_waits_is_carried_over(db):
    make_events(db)
    begin(db)
    step_until(db, "Read the table")
    holder, converter = db.session(), db.session()
    holder.execute("BEGIN; SELECT retention._close_gate()")

    swapping = in_background(step_until, converter, "Analyze")
    db.wait_until_blocked(converter)
    holder.execute("CREATE VIEW late AS TABLE events; COMMIT")
    swapping.result()

    db.execute("INSERT INTO events (at) VALUES (now() + '3 months')")
    assert count(db, "late") == 101
