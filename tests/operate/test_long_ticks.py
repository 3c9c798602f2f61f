"""A long tick is several calls, so that autovacuum learns of its dead rows."""

from command import run
from database import in_background
from running import NEW, OLD, count, expiring, let_pass


def test_one_maintain_of_the_command_shows_its_dead_rows_while_it_goes_on(db, monkeypatch):
    monkeypatch.setattr("pg_retention.run.SECONDS_A_CALL", 0.05)
    expiring(db)
    let_pass(db, "3 days")
    db.select("configure", max_rows_per_second=2)
    tick = in_background(run, db, "maintain", status=3)
    db.wait_until("n_dead_tup > 0 FROM pg_stat_user_tables WHERE relname = 'events'")
    db.wait_until("count(*) > 1 FROM retention.runs")
    db.select("pause")
    assert "Work is left" in tick.result().out
    assert NEW < count(db) < OLD + NEW


def test_the_first_tick_of_a_job_that_comes_every_minute_is_short(db):
    expiring(db)
    let_pass(db, "3 days")
    db.execute(
        "INSERT INTO retention._history (object, change, after)"
        """ VALUES ('schedule', 'scheduled', '{"cron": "* * * * *"}')"""
    )
    assert db.value("SELECT retention._tick_duration()") == "30 minutes"
    db.execute("SET application_name = 'pg_cron'")
    assert db.value("SELECT retention._tick_duration()") == "55 seconds"
