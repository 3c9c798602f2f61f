"""Logical replication FOR ALL TABLES, which takes in the extension's own tables."""

import subprocess
from contextlib import contextmanager

import psycopg
import pytest
from database import Database
from running import NEW, OLD, always_due, count, create_table, declare, expiring, states
from servers import Cluster

LOGICAL = {
    "fsync": "off",
    "wal_level": "logical",
    "max_worker_processes": "16",
    "max_replication_slots": "30",
    "max_logical_replication_workers": "10",
    "max_sync_workers_per_subscription": "8",
    "wal_retrieve_retry_interval": "20ms",
    "wal_writer_delay": "10ms",
}
HELD = OLD // 10
ERRORS = "(SELECT sum(apply_error_count + sync_error_count) > 0 FROM pg_stat_subscription_stats)"
UNSYNCED = "SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')"


@pytest.fixture(scope="module")
def servers():
    with Cluster(settings=LOGICAL) as first, Cluster(settings=LOGICAL) as second:
        yield first, second


@pytest.fixture
def publisher(servers):
    with Database.created(servers[0], "shop") as database:
        database.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        yield database


@pytest.fixture
def subscriber(servers, publisher):
    with Database.created(servers[1], "shop") as database:
        yield database


def install(db):
    db.execute("CREATE EXTENSION pg_retention CASCADE")


def copy_into(subscriber, publisher, *options):
    bindir = publisher.cluster.bindir
    dump = subprocess.check_output([bindir / "pg_dump", "-Fc", *options, publisher.dsn])
    restore = [bindir / "pg_restore", "--exit-on-error", "--no-publications", "-d", subscriber.dsn]
    subprocess.run(restore, input=dump, check=True)


@contextmanager
def subscribed(subscriber, publisher):
    source = psycopg.sql.quote(publisher.dsn)
    subscriber.execute(f"CREATE SUBSCRIPTION feed CONNECTION {source} PUBLICATION everything")
    try:
        catch_up(subscriber, publisher)
        yield
    finally:
        subscriber.execute("DROP SUBSCRIPTION feed")


def catch_up(subscriber, publisher):
    subscriber.wait_until(f"{ERRORS} OR NOT EXISTS ({UNSYNCED})")
    mark = publisher.value("UPDATE events SET at = now() WHERE id = %s RETURNING at", OLD + NEW)
    subscriber.wait_until(f"{ERRORS} OR EXISTS (SELECT FROM events WHERE at = %s)", mark)
    assert not subscriber.value(f"SELECT {ERRORS}"), subscriber.cluster.log.read_text()[-2000:]


def contents(db):
    """Every row of every table that holds state, whichever tables those are."""
    tables = db.column(
        "SELECT oid::regclass::text FROM pg_class"
        " WHERE relkind = 'r' AND oid IN (SELECT retention._dumped_relations())"
        # Each database notes for itself which of its own OIDs the guards' names stand for.
        " AND relname NOT IN ('_guard_name', '_guard_role', '_guard_check')"
    )
    return {table: sorted(db.column(f"SELECT t::text FROM {table} AS t")) for table in tables}


def test_everything_can_be_stopped_and_changed_under_a_publication(db):
    db.superuser.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    expiring(db, "events", "bodies")
    db.select("guard", "events")
    for _ in range(2):
        db.select("pause", reason="incident")
    db.select("resume")
    for action in ("protect", "delete"):
        db.select("set_link", "events", "bodies", action, match="c.id = p.id", approval="CHG-1")
    db.select("drop_policy", "bodies", approval="CHG-1")
    db.purge()
    assert count(db) == count(db, "bodies") == NEW


def test_a_subscriber_follows_paused_and_takes_over_with_the_holds(publisher, subscriber):
    install(publisher)
    expiring(publisher, "events", "later")
    publisher.hold("user", 1)
    publisher.select("guard", "later")
    copy_into(subscriber, publisher, "--schema-only")
    with subscribed(subscriber, publisher):
        publisher.release(publisher.hold("user", 2))
        publisher.hold("user", 3)
        publisher.purge(policies=["events"])
        always_due(publisher)
        publisher.select("pause", reason="cutover")
        publisher.select("resume")
        catch_up(subscriber, publisher)
        assert contents(subscriber) == contents(publisher)
        assert count(subscriber) == NEW + 2 * HELD
        assert set(states(subscriber).values()) == {"paused"}
        for refused in (
            subscriber.purge,
            lambda: subscriber.call("maintain"),
            lambda: subscriber.select("resume"),
            lambda: subscriber.hold("user", 4),
        ):
            with pytest.raises(psycopg.Error, match='subscription "feed"'):
                refused()
        assert contents(subscriber) == contents(publisher)

    assert set(states(subscriber).values()) == {"paused"}
    assert subscriber.hold("user", 4) == 4
    subscriber.select("resume")
    subscriber.select("set_subject", "later", "ticket", "id")
    subscriber.purge()
    assert count(subscriber, "later") == NEW + 3 * HELD
    with pytest.raises(psycopg.Error, match="hold"):
        subscriber.execute("DELETE FROM later WHERE user_id = 3")


def test_an_existing_subscriber_needs_what_the_warning_says_and_keeps_its_own_holds(
    publisher, subscriber
):
    create_table(publisher)
    copy_into(subscriber, publisher, "--schema-only")
    with subscribed(subscriber, publisher):
        install(publisher)
        assert "publication everything takes in the tables of pg_retention" in publisher.notices
        install(subscriber)
        for each, held in ((publisher, 1), (subscriber, 2)):
            each.select("configure", actor="system:retention", policy_ref=f"v{held}")
            declare(each)
            each.call("maintain")
            each.select("pause", reason="setting up")
            each.hold("user", held)
        subscriber.execute("ALTER SUBSCRIPTION feed REFRESH PUBLICATION")
        catch_up(subscriber, publisher)
        holds = subscriber.rows("SELECT hold_id, subject_id FROM retention.holds ORDER BY 1")
        assert holds == [(-1, "2"), (1, "1")]

        subscriber.execute("ALTER SUBSCRIPTION feed DISABLE")
        subscriber.select("resume")
        subscriber.purge()
        assert count(subscriber) == NEW + 2 * HELD
        subscriber.execute("ALTER SUBSCRIPTION feed ENABLE")
        assert states(subscriber) == {"events": "paused"}


def test_a_subscriber_that_stopped_for_want_of_the_extension_goes_on_once_it_has_it(
    publisher, subscriber
):
    create_table(publisher)
    copy_into(subscriber, publisher, "--schema-only")
    with subscribed(subscriber, publisher):
        install(publisher)
        declare(publisher)
        publisher.hold("user", 1)
        publisher.purge()
        subscriber.wait_until(ERRORS)
        install(subscriber)
        subscriber.execute("ALTER SUBSCRIPTION feed REFRESH PUBLICATION")
        subscriber.wait_until("count(*) = %s FROM events", NEW + HELD)
        subscriber.wait_until(f"NOT EXISTS ({UNSYNCED})")
        assert contents(subscriber) == contents(publisher)


def test_a_subscriber_that_was_loaded_from_a_dump_gets_each_row_once(publisher, subscriber):
    install(publisher)
    expiring(publisher, "events", "bodies")
    publisher.select("set_link", "events", "bodies", "protect", match="c.id = p.id")
    hold = publisher.hold("user", 1)
    publisher.purge()
    copy_into(subscriber, publisher, "--exclude-table-data=public.*")
    publisher.release(hold)
    with subscribed(subscriber, publisher):
        assert contents(subscriber) == contents(publisher)
