from contextlib import closing

import forms
import psycopg
import pytest
from database import Database, in_background
from running import NEW, OLD, always_due, count, expiring, last_run, states, try_to_purge


def window(db, opens, closes):
    """From that many hours ahead, to that many."""
    return db.value(
        "SELECT string_agg(to_char(here + h * interval '1h', 'HH24:MI'), '-') || ' Asia/Kolkata'"
        " FROM unnest(%s::int[]) AS h, timezone('Asia/Kolkata', now()) AS here",
        [opens, closes],
    )


def write_wal(db):
    db.execute("CREATE TABLE filler AS SELECT generate_series(1, 50000)")


def waiting_purge(db, cause):
    purge = in_background(db.session().purge)
    db.wait_until("EXISTS (SELECT FROM retention.runs WHERE waiting_for ~ %s)", cause)
    assert count(db) == OLD + NEW
    return purge


def test_purges_run_only_inside_the_window(db):
    expiring(db)
    always_due(db)
    db.select("configure", purge_window=window(db, 1, 23))
    db.call("maintain")
    assert db.rows("SELECT * FROM retention.runs") == []
    db.purge()
    assert (count(db), last_run(db).outcome) == (OLD + NEW, "stopped")
    assert "outside purge_window" in last_run(db).stop_reason
    db.select("configure", purge_window=window(db, -1, 1))
    db.call("maintain")
    assert count(db) == NEW


def test_a_window_may_span_midnight_and_follows_daylight_saving(db):
    db.select("configure", purge_window="22:00-4:00 Europe/Berlin")
    moments = {
        "2026-01-15 20:59Z": False,
        "2026-01-15 21:00Z": True,
        "2026-01-16 02:59Z": True,
        "2026-01-16 03:00Z": False,
        "2026-07-15 20:00Z": True,
        "2026-07-16 02:00Z": False,
    }
    assert {m: db.value("SELECT retention._window_is_open(%s)", m) for m in moments} == moments


def test_a_rate_limit_leaves_work_for_later(db):
    expiring(db)
    db.select("configure", max_rows_per_second=4)
    db.purge(max_duration="500 ms")
    assert OLD + NEW - 10 <= count(db) < OLD + NEW
    assert last_run(db).outcome == "stopped"
    assert "max_duration" in last_run(db).stop_reason


def test_a_purge_waits_while_archiving_is_behind(own_db):
    db = own_db
    db.cluster.configure({"archive_mode": "on", "archive_command": ""})
    db.cluster.restart()
    with closing(db.session()) as db:
        expiring(db)
        db.select("configure", max_archive_lag="1 MB")
        db.superuser.execute("SELECT pg_switch_wal()")
        purge = waiting_purge(db, "archiving")
        db.cluster.configure({"archive_command": "true"})
        db.superuser.execute("SELECT pg_reload_conf()")
        db.superuser.execute("SELECT pg_switch_wal()")
        purge.result()
        assert count(db) == NEW


@pytest.fixture
def standby(own_db):
    expiring(own_db)
    always_due(own_db)
    with (
        own_db.cluster.standby({"cluster_name": "reports"}) as cluster,
        closing(Database(cluster, "postgres")) as standby,
    ):
        own_db.wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE replay_lsn IS NOT NULL)")
        yield standby


def test_a_purge_waits_for_a_standby_whose_replay_is_paused(own_db, standby):
    own_db.select("configure", max_replica_lag="1 MB")
    standby.superuser.execute("SELECT pg_wal_replay_pause()")
    write_wal(own_db)
    purge = waiting_purge(own_db, 'replica "reports"')
    standby.superuser.execute("SELECT pg_wal_replay_resume()")
    purge.result()
    assert (count(own_db), last_run(own_db).outcome) == (NEW, "done")


def test_a_replica_that_is_behind_on_purpose_can_be_ignored(own_db, standby):
    own_db.select("configure", max_replica_lag="1 MB")
    standby.superuser.execute("SELECT pg_wal_replay_pause()")
    write_wal(own_db)
    own_db.purge(max_duration="200 ms")
    assert count(own_db) == OLD + NEW
    assert 'replica "reports"' in last_run(own_db).stop_reason
    own_db.select("configure", ignored_replicas=["reports"])
    own_db.purge()
    assert count(own_db) == NEW


def test_a_standby_plans_does_nothing_and_is_paused_once_promoted(own_db, standby):
    if forms.is_managed():
        with pytest.raises(psycopg.Error, match="cannot reach on a standby"):
            standby.plan()
    else:
        assert standby.planned() == own_db.planned() != {}
        assert states(standby) == states(own_db)
    standby.call("maintain")
    assert "standby" in standby.notices[-1]
    standby.cluster.promote()
    with pytest.raises(psycopg.Error, match="new address" if forms.is_managed() else "failed over"):
        standby.call("maintain")
    try_to_purge(standby)
    assert (count(standby), states(standby)) == (OLD + NEW, {"events": "paused"})
    standby.select("resume")
    standby.purge()
    assert count(standby) == NEW


def test_a_standby_calls_nothing_broken_or_interrupted_that_it_cannot_see(own_db, standby):
    own_db.execute("CREATE UNLOGGED TABLE cache (at timestamptz)")
    own_db.select("set_delete_policy", "cache", "cache", clock="at", keep="1 day")
    own_db.purge()
    own_db.execute("UPDATE retention._run SET outcome = NULL, finished_at = NULL")
    standby.wait_until("EXISTS (SELECT FROM retention.runs WHERE outcome = 'unknown')")
    assert "broken" not in states(standby).values()
    assert [row for row in standby.select("doctor") if row.severity == "error"] == []
    assert [row.note[:11] for row in standby.plan(policies=["cache"])] == ["not counted"]
