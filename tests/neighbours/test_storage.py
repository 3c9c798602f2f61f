"""Tables whose rows are stored elsewhere, as far as plain PostgreSQL can make them."""

import psycopg
import pytest
from database import in_background
from partitioned import make_lines, rotate_lines
from refusals import assert_stopped, refused
from running import NEW, OLD, count, create_table, declare, expiring

OTHER = 'uses the table access method "other"'


@pytest.fixture(autouse=True)
def another_access_method(db):
    db.superuser.execute("CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler")


def test_another_access_method_is_refused_at_declaration(db):
    create_table(db)
    db.execute("ALTER TABLE events SET ACCESS METHOD other")
    with refused(f"public.events {OTHER}"):
        declare(db)
    with refused(f"public.events {OTHER}"):
        db.select("set_clear_policy", "c", "events", clock="at", keep="1 day", columns=["user_id"])


@pytest.mark.parametrize("changed", ["events", "child", "owner", "linked"])
def test_a_policy_stops_when_its_table_or_a_relative_changes_its_access_method(db, changed):
    expiring(db)
    db.execute("""
        CREATE TABLE owner AS SELECT DISTINCT user_id, 1 AS team FROM events;
        ALTER TABLE owner ADD PRIMARY KEY (user_id);
        ALTER TABLE events ADD FOREIGN KEY (user_id) REFERENCES owner ON DELETE CASCADE;
        CREATE TABLE child (id int REFERENCES events ON DELETE CASCADE);
        CREATE TABLE linked (id int)
    """)
    db.select("set_link", "events", "linked", "protect", match="c.id = p.id")
    # An owner matters once a hold has to be looked for in it.
    db.select("set_subject", "owner", "team", "team")
    db.hold("team", 2)
    db.execute(f"ALTER TABLE {changed} SET ACCESS METHOD other")
    assert_stopped(db, "events", f"public.{changed} {OTHER}", "events")
    db.execute(f"ALTER TABLE {changed} SET ACCESS METHOD heap")
    db.purge()
    assert count(db) == NEW


def test_a_change_between_two_batches_stops_the_second(db):
    expiring(db)
    db.select("configure", lock_timeout="1 minute")
    purger, writer, migration = db.session(), db.session(), db.session()
    with writer.connection.transaction():
        writer.execute("SELECT FROM events WHERE id = 1 FOR UPDATE")
        purge = in_background(purger.purge, batch_size=10)
        db.wait_until_blocked(purger)
        change = in_background(migration.execute, "ALTER TABLE events SET ACCESS METHOD other")
        db.wait_until_blocked(migration)
    change.result()
    assert isinstance(purge.exception(), psycopg.Error)
    assert count(db) == OLD + NEW - 10


def test_a_partition_with_another_access_method_is_not_dropped(db):
    make_lines(db, [-20])
    rotate_lines(db)
    db.execute("ALTER TABLE lines_ago20 SET ACCESS METHOD other")
    assert_stopped(db, "line", f"public.lines_ago20 {OTHER}", "lines")


def test_a_foreign_partition_of_a_protecting_child_stops_the_parents_policy(db):
    db.add_foreign_server()
    expiring(db)
    db.execute("CREATE TABLE refunds (id int) PARTITION BY LIST (id)")
    db.select("set_link", "events", "refunds", "protect", match="c.id = p.id")
    db.execute("""
        CREATE FOREIGN TABLE remote PARTITION OF refunds DEFAULT SERVER nowhere
    """)
    assert_stopped(db, "events", "public.remote is a foreign table", "events")


def test_an_unrelated_table_stops_nothing(db):
    expiring(db)
    db.execute("CREATE TABLE unrelated (id int) USING other")
    db.purge()
    assert count(db) == NEW
