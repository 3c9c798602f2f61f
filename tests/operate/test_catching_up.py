"""A pg_cron job that comes rarely purges in short calls too, a minute apart."""

import pytest
from running import NEW, count, expiring, let_pass

YEARLY, MINUTELY = "0 0 1 1 *", "* * * * *"


@pytest.mark.pg_cron
def test_a_rare_job_comes_every_minute_until_its_purge_or_its_time_is_over(own_db):
    # The real job cannot connect, and with no record of runs a session can stand in for it.
    own_db.cluster.configure({"cron.host": str(own_db.cluster.data), "cron.log_run": "off"})
    own_db.cluster.restart()
    db, job = own_db.session(), own_db.session()
    db.execute("CREATE EXTENSION pg_cron")
    expiring(db)
    db.select("schedule", YEARLY)
    db.select("configure", max_rows_per_second=1)
    let_pass(db, "3 days")
    job.rename("pg_cron")
    assert job.value("SELECT retention._tick_duration()") == "55 seconds"

    def tick(**named):
        job.call("maintain", **named)
        assert db.value("SELECT retention.is_scheduled(%s)", YEARLY)
        return db.value("SELECT schedule FROM cron.job")

    assert [tick(max_duration="1 ms") for _ in range(2)] == [MINUTELY, MINUTELY]
    db.execute("UPDATE retention._scheduler SET catching_up_since = now() - interval '31 minutes'")
    assert [tick(max_duration="1 ms") for _ in range(2)] == [YEARLY, MINUTELY]
    db.select("configure", reset=["max_rows_per_second"])
    assert (tick(), count(db)) == (YEARLY, NEW)
