"""A pg_cron job keeps the host and the port that it was made with."""

from contextlib import closing

import pytest
from database import Database
from running import NEW, OLD, always_due, count, expiring, restored, states
from test_schedule import run_jobs

pytestmark = pytest.mark.pg_cron


@pytest.fixture(params=["postgres", "app"])
def scheduled(own_db, request):
    """A scheduled database, which is pg_cron's own or another."""
    own_db.execute("CREATE EXTENSION pg_cron")
    if request.param == "app":
        own_db.execute("CREATE DATABASE app")
    with closing(Database(own_db.cluster, request.param)) as db:
        db.execute("CREATE EXTENSION IF NOT EXISTS pg_retention CASCADE")
        expiring(db)
        db.select("schedule", "@reboot")
        yield db


def job_findings(db):
    return [row for row in db.select("doctor") if "pg_cron job" in row.problem]


def test_the_job_of_a_copy_never_purges_the_original(own_db, scheduled):
    with own_db.cluster.standby() as cluster:
        cluster.promote()
        always_due(scheduled)

        def assert_refused():
            with closing(Database(cluster, "postgres")) as cron:
                cron.execute("DELETE FROM cron.job_run_details")
                _, details = run_jobs(cron)
            assert "pg_cron of another server" in details.return_message
            assert count(scheduled) == OLD + NEW

        assert_refused()
        scheduled.select("unschedule")
        assert_refused()

        with closing(Database(cluster, scheduled.name)) as copy:
            copy.select("resume")
            assert states(copy) == {"events": "behind"}
            (found,) = job_findings(copy)
            copy.execute(found.fix)
            assert (job_findings(copy), states(copy)) == ([], {"events": "waiting"})
            always_due(copy)
            with closing(Database(cluster, "postgres")) as cron:
                cron.execute("DELETE FROM cron.job_run_details")
                _, details = run_jobs(cron)
            assert (details.status, count(copy.session())) == ("succeeded", NEW)
    assert count(scheduled) == OLD + NEW


def test_a_restore_without_its_job_is_behind_until_it_is_scheduled_or_unscheduled(own_db):
    own_db.execute("CREATE EXTENSION pg_cron")
    with Database.created(own_db.cluster, "app") as db:
        db.execute("CREATE EXTENSION pg_retention CASCADE")
        expiring(db)
        db.select("schedule", "0 0 29 2 *")
        db.call("maintain")
        for mend in ("fix", "unschedule"):
            with restored(db, db.cluster) as copy:
                copy.select("resume")
                assert states(copy) == {"events": "behind"}
                (found,) = job_findings(copy)
                copy.execute(found.fix if mend == "fix" else "SELECT retention.unschedule()")
                assert (job_findings(copy), states(copy)) == ([], {"events": "waiting"})
    own_db.execute("UPDATE cron.job SET database = 'postgres', nodeport = 1 WHERE database = 'app'")
    expiring(own_db)
    assert states(own_db) == {"events": "behind"}
    own_db.select("schedule", "0 0 29 2 *")
    assert states(own_db) == {"events": "waiting"}
