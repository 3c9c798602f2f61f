"""On real pg_cron. Its jobs run once a minute at most, so these use "@reboot" and a restart."""

from contextlib import closing

import psycopg
import pytest
from database import Database
from running import NEW, OLD, always_due, count, expiring, let_pass, operator, role
from servers import Cluster


@pytest.fixture
def cron(own_db):
    own_db.execute("CREATE EXTENSION pg_cron")
    return own_db


def jobs(cron):
    return cron.rows("SELECT schedule, database, username FROM cron.job")


def run_jobs(cron):
    """Return a new session, and how the one job ended."""
    cron.cluster.restart()
    cron = cron.session()
    ended = "FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')"
    cron.wait_until(f"EXISTS (SELECT {ended})")
    (details,) = cron.rows(f"SELECT status, return_message {ended}")
    return cron, details


@pytest.mark.pg_cron
@pytest.mark.parametrize("background_workers", ["off", "on"])
def test_a_job_fails_for_one_broken_policy_and_does_the_others(cron, background_workers):
    cron.cluster.configure({"cron.use_background_workers": background_workers})
    session = operator(cron)
    expiring(session, "a", "broken", "c")
    always_due(session)
    session.select("schedule", "@reboot")
    session.execute("DROP TABLE broken")
    cron, details = run_jobs(cron)
    assert details.status == "failed"
    assert "broken" in details.return_message
    assert count(cron, "a") == count(cron, "c") == NEW
    assert set(cron.column("SELECT db_user FROM retention.audit")) == {session.role}
    version = cron.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'")
    is_warned = any("background workers" in row.problem for row in cron.select("doctor"))
    assert is_warned == (background_workers == "on" and version.startswith("1.4"))


@pytest.mark.pg_cron
def test_an_operator_schedules_where_pg_cron_lives_in_another_database(cron):
    name = "App's \\ db"
    cron.execute(f'CREATE DATABASE "{name}"')
    with closing(Database(cron.cluster, name)) as app:
        app.execute("CREATE EXTENSION pg_retention CASCADE")
        session = operator(app)
        expiring(session)
        always_due(session)
        session.select("schedule", "@reboot")
        assert jobs(cron) == [("@reboot", name, session.role)]
        assert not app.column("SELECT 1 FROM pg_extension WHERE extname = 'dblink'")
        cron, details = run_jobs(cron)
        session = app.session(session.role)
        assert (details.status, count(session)) == ("succeeded", NEW)
        assert session.value("SELECT retention.unschedule()")
        assert jobs(cron) == []


@pytest.mark.pg_cron
def test_a_job_that_sets_something_first_is_refused_with_the_reason(cron):
    expiring(cron)
    command = "SET work_mem = '8MB'; CALL retention.purge(confirm => true)"
    cron.execute("SELECT cron.schedule('@reboot', %s)", command)
    cron, details = run_jobs(cron)
    assert (details.status, count(cron)) == ("failed", OLD + NEW)
    assert "transaction" in details.return_message


@pytest.mark.pg_cron
def test_a_database_has_one_job_and_only_a_change_restarts_the_interval(cron):
    expiring(cron, "events", "later")
    yearly, other = "0 0 29 2 *", operator(cron).role
    let_pass(cron, "25 hours")
    job = cron.select("schedule", yearly)
    cron.call("maintain")
    assert count(cron) == OLD + NEW
    let_pass(cron, "25 hours")
    assert cron.select("schedule", yearly) == job
    cron.call("maintain")
    assert count(cron) == NEW
    cron.select("schedule", "@reboot", run_as=other)
    with pytest.raises(psycopg.Error, match="invalid schedule"):
        cron.select("schedule", "nightly")
    assert jobs(cron) == [("@reboot", "postgres", other)]
    assert [cron.value("SELECT retention.unschedule()") for _ in range(2)] == [True, False]


def test_a_job_runs_only_as_the_caller_or_as_an_operator_that_a_superuser_names(db):
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="another role"):
        operator(db).select("schedule", run_as="postgres")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="grant_access"):
        db.select("schedule", run_as=role(db, "auditor").role)


@pytest.mark.pg_cron
def test_scheduling_names_the_database_that_lacks_pg_cron(db):
    with pytest.raises(psycopg.Error, match='not created in database "postgres"'):
        db.select("schedule")


def test_scheduling_without_pg_cron_points_at_the_loop():
    # A setting that was left behind does not mean that the library is loaded.
    settings = {"shared_preload_libraries": "", "cron.database_name": "postgres"}
    with (
        Cluster(settings=settings) as cluster,
        closing(Database(cluster, "postgres")) as db,
    ):
        db.execute("CREATE EXTENSION pg_retention CASCADE")
        with pytest.raises(psycopg.Error, match="maintain --loop"):
            db.select("schedule")
