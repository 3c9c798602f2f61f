"""The server's clock jumps, or time really passes."""

from datetime import timedelta

import psycopg
import pytest
from database import Database
from faked_clock import faked_cluster
from running import NEW, OLD, count, expiring, states

FIVE_YEARS = timedelta(days=5 * 365)


@pytest.fixture(scope="module")
def server():
    with faked_cluster() as cluster:
        yield cluster


@pytest.fixture
def db(server):
    server.set_clock(timedelta(0))
    with Database.created(server, "timed") as database:
        expiring(database)
        yield database


def tick(db, **later):
    db.cluster.advance(**later)
    db.call("maintain")


def expire_one(db):
    db.execute("INSERT INTO events SELECT -count(*), 0, now() - interval '30 days' FROM events")


@pytest.mark.parametrize("has_ticked", [True, False])
def test_a_tick_under_a_fast_clock_pauses_and_changes_nothing(db, has_ticked):
    db.execute("CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at)")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    db.select("configure", audit_keep="1 year", approval="CHG-1")
    db.purge()
    if has_ticked:
        tick(db, hours=1)
    kept = ("events", "pg_inherits", "retention._audit", "retention._size_sample")
    before = [count(db, table) for table in kept]
    db.cluster.set_clock(FIVE_YEARS)
    for _ in range(2):
        db.select("set_enabled", False)
        db.select("set_enabled", True)
        with pytest.raises(psycopg.Error, match="paused: the server's clock may be wrong"):
            tick(db, days=1)
    assert [count(db, table) for table in kept] == before
    assert set(states(db).values()) == {"behind"}

    db.cluster.set_clock(timedelta(hours=2))
    expire_one(db)
    tick(db, hours=24)
    assert (count(db), states(db)["events"]) == (NEW + 1, "paused")
    db.select("resume")
    tick(db, hours=25)
    assert (count(db), states(db)["events"]) == (NEW, "ok")


def test_a_purge_by_hand_and_a_trim_refuse_a_fast_clock(db):
    db.execute("CREATE TABLE versions AS SELECT i, now() AS at FROM generate_series(1, 5) AS i")
    db.select(
        "set_delete_policy", "v", "versions", keep_newest=1, order_by="i", clock="at", keep="1 year"
    )
    db.cluster.set_clock(FIVE_YEARS)
    with pytest.raises(psycopg.Error, match="clock may be wrong"):
        db.purge()
    assert db.value("SELECT retention.trim_versions('v')") == 0
    assert (count(db), count(db, "versions")) == (OLD + NEW, 5)
    db.select("resume")
    db.purge()
    assert (count(db), count(db, "versions")) == (0, 1)


def test_a_yearly_purge_by_hand_and_a_monthly_tick_are_no_jump(db):
    db.cluster.advance(days=366)
    db.purge()
    for _ in range(2):
        expire_one(db)
        tick(db, days=31)
        assert count(db) == 0
    db.cluster.advance(days=40)
    with pytest.raises(psycopg.Error, match="clock may be wrong"):
        db.purge()


def test_times_from_a_fast_clock_postpone_nothing_and_prove_nothing(db):
    tick(db, hours=25)
    db.select("configure", max_rows_per_second=1000, maintain_duration="5 seconds")
    hold = db.hold("user", 0)
    db.cluster.set_clock(FIVE_YEARS)
    db.select("resume")
    db.select("configure", audit_keep="1 day", approval="CHG-1")
    db.select("set_delete_policy", "events", "events", clock="at", keep="29d", approval="CHG-2")
    tick(db, hours=25)
    db.release(hold)
    early = "SELECT count(*) FROM retention._audit WHERE purged_at < now() - interval '1 day'"

    db.cluster.set_clock(timedelta(days=3))
    expire_one(db)
    (status,) = db.rows("SELECT * FROM retention.status")
    assert (status.state, status.last_success, status.last_tick) == ("behind", None, None)
    tick(db, minutes=1)
    assert (db.value("SELECT count(*) FROM events WHERE at < now() - interval '29d'")) == 0
    assert states(db) == {"events": "ok"}
    tick(db, days=2)
    assert db.value(early + " AND action <> 'expire_audit'") == 0


DEPLOYMENTS = {
    "switch": ["set_enabled(false)", "set_enabled(true)"],
    "pause": ["pause()", "resume()"],
    "pause one": ["pause(policies => '{events}')", "resume('{events}')"],
    "declare": [
        "set_delete_policy('events', 'events', clock => 'at', keep => '30 days',"
        " max_keep => (400 - HOUR) || ' days')"
    ],
}


@pytest.mark.parametrize("calls", DEPLOYMENTS.values(), ids=DEPLOYMENTS)
def test_purges_run_under_a_deployment_every_twenty_hours(db, calls):
    for hour in range(4, 6 * 24, 4):
        tick(db, hours=4, minutes=1)
        for call in calls if hour % 20 == 0 else ():
            db.execute(f"SELECT retention.{call.replace('HOUR', str(hour))}")
    assert (count(db), count(db, "retention.runs")) == (NEW, 5)


def test_a_purge_is_put_off_only_once_however_long_the_pauses(db):
    for left in (OLD + NEW, NEW):
        db.select("set_enabled", False)
        tick(db, days=3)
        db.select("set_enabled", True)
        assert states(db) == {"events": "behind"}
        tick(db, hours=20)
        assert count(db) == left


@pytest.mark.parametrize("is_dropped_first", [False, True])
def test_declarations_that_keep_a_purge_waiting_do_not_hide_it(db, is_dropped_first):
    for days in (29, 28):
        tick(db, hours=20)
        if is_dropped_first:
            db.select("drop_policy", "events")
        db.select(
            "set_delete_policy", "events", "events", clock="at", keep=f"{days}d", approval="A"
        )
    assert (count(db), states(db)) == (OLD + NEW, {"events": "behind"})


def test_a_long_pause_is_not_healthy_even_with_nothing_to_remove(db):
    db.purge()
    db.select("pause", reason="audit")
    tick(db, hours=35)
    assert states(db) == {"events": "paused"}
    tick(db, hours=2)
    assert states(db) == {"events": "behind"}
    (found,) = [row for row in db.select("doctor") if "paused: audit" in row.problem]
    assert (found.severity, found.fix) == ("error", "SELECT retention.resume();")


def test_a_purge_ends_within_the_minute_only_where_ticks_come_that_often(db):
    tick(db, hours=25)
    tick(db, hours=23, minutes=59, seconds=30)
    tick(db, minutes=1)
    allowed = "SELECT round(extract(epoch FROM deadline - started_at)) FROM retention._run"
    assert db.column(allowed + " ORDER BY run_id") == [1800, 55]
