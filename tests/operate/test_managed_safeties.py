"""The managed form from a connection with no planner, and where a service withholds a privilege."""

from contextlib import closing
from types import SimpleNamespace

import forms
import psycopg
import pytest
from database import Database, in_background
from running import NEW, OLD, count, expiring, last_run

import pg_retention
from pg_retention.managed.marking import address_of


@pytest.fixture
def db(managed_db):
    expiring(managed_db)
    managed_db.select("configure", actor="tick", policy_ref="v1")
    return managed_db


def test_holds_pauses_requests_and_the_audit_need_no_planner(db):
    db.execute(
        "CREATE TABLE people (id int); SELECT retention.set_subject('people', 'person', 'id')"
    )
    db.select("guard", "people")
    db.purge()
    plain = db.plain_session(db.user)
    plain.release(plain.hold("person", 1))
    plain.release(plain.select("place_table_hold", "people", "case", "legal")[0][0])
    assert plain.column("SELECT active FROM retention.holds") == [False, False]
    ((request,),) = plain.select("request_erasure", "person", "1", "DSR-1", "me", grace="7 days")
    plain.select("cancel_erasure", request, "withdrawn", "me")
    assert plain.column("SELECT state FROM retention.erasures") == ["cancelled"]
    assert sum(plain.audited().values()) == OLD
    assert plain.select("audit_of", "person", "1") == []
    with pytest.raises(psycopg.errors.UndefinedObject):
        plain.select("pause", "incident", ["misspelt"])
    plain.select("pause", "incident")
    assert plain.column("SELECT state FROM retention.status") == ["paused"]


def test_a_database_pauses_when_it_is_reached_at_a_new_address(db, tmp_path_factory):
    other_way = tmp_path_factory.mktemp("way") / "in"
    other_way.symlink_to(db.cluster.root)
    with pg_retention.connect(db.dsn, host=str(other_way), autocommit=True) as branch:
        with pytest.raises(psycopg.Error, match="new address"):
            branch.execute("CALL retention.maintain()")
        with pytest.raises(psycopg.Error, match="new address"):
            db.purge()
        assert count(db) == OLD + NEW
        branch.execute("SELECT retention.resume()")
        branch.execute("CALL retention.maintain()")
    db.purge()
    assert count(db) == NEW


def test_what_follows_the_role_in_a_poolers_user_name_is_part_of_the_address(db):
    def address(dialled_as):
        pgconn = db.connection.pgconn
        same = {name: getattr(pgconn, name) for name in ("host", "port", "db", "parameter_status")}
        return address_of(SimpleNamespace(pgconn=SimpleNamespace(user=dialled_as.encode(), **same)))

    assert address(db.user) == address("another_role") == address_of(db.connection)
    assert address(f"{db.user}.main") != address(f"{db.user}.branch")


def test_a_partition_that_we_make_is_guarded_before_the_next_tick(db):
    db.execute("CREATE TABLE lines (at timestamptz, user_id int) PARTITION BY RANGE (at)")
    db.select("set_subject", "lines", "user", "user_id")
    db.select("guard", "lines")
    db.hold("user", 1)
    db.select("set_partition_policy", "line", "lines", keep="1 year")
    app = db.plain_session(db.user)
    partition = app.value("INSERT INTO lines VALUES (now(), 1) RETURNING tableoid::regclass::text")
    with pytest.raises(psycopg.errors.RestrictViolation):
        app.execute(f"TRUNCATE {partition}")


def test_a_failover_is_noticed_where_the_wal_functions_fail(db):
    timeline = db.value("SELECT retention._timeline()")
    db.superuser.execute("REVOKE ALL ON FUNCTION pg_current_wal_insert_lsn FROM PUBLIC")
    assert db.value("SELECT retention._timeline()") == timeline
    db.purge()
    assert count(db) == NEW
    db.execute("UPDATE retention._home SET timeline = '00000000'")
    with pytest.raises(psycopg.Error, match="failed over"):
        db.purge()


def test_a_purge_stops_where_it_cannot_see_a_replicas_lag(db):
    # A replication connection is listed as a replica, with no position for those who may not see.
    provider = db.cluster.dsn(db.name, forms.superuser_name(db.cluster))
    with psycopg.connect(provider, replication="database", application_name="far", autocommit=True):
        db.superuser.execute(f"REVOKE pg_monitor FROM {db.user}")
        try:
            db.purge()
            assert count(db) == OLD + NEW
            assert "grant it pg_monitor" in last_run(db).stop_reason
            findings = str(db.select("doctor"))
            assert "grant it pg_monitor" in findings and "cron" not in findings
            db.select("configure", ignored_replicas=["far"])
            db.purge()
            assert count(db) == NEW
        finally:
            db.superuser.execute(f"GRANT pg_monitor TO {db.user}")


def test_a_run_that_the_owner_may_not_see_is_alive_until_it_dies(db):
    role = f"operator_{db.name}"
    db.superuser.execute(f"CREATE ROLE {role} LOGIN IN ROLE {db.user}")
    db.superuser.execute(f"REVOKE pg_monitor FROM {db.user}")
    try:
        with closing(Database(db.cluster, db.name, role)) as operator:
            with db.connection.transaction():
                db.execute("SELECT pg_advisory_xact_lock(1919251557, 0)")
                purging = in_background(operator.purge)
                db.wait_until_blocked(operator)
                assert db.column("SELECT outcome FROM retention.runs") == ["running"]
                db.superuser.execute("SELECT pg_cancel_backend(%s)", operator.pid)
                assert purging.exception()
            db.wait_until("outcome <> 'running' FROM retention.runs")
    finally:
        db.superuser.execute(f"GRANT pg_monitor TO {db.user}")
