"""Who waits for whom between holds, pauses and the application's guarded deletes."""

import psycopg
import pytest
from database import in_background

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
# A hold waits on this lock of an open deleter, for which nobody else queues.
STANDS_ASIDE = "(%s, 1919251570) IN (SELECT pid, classid FROM pg_locks WHERE NOT granted)"


def refused():
    return pytest.raises(psycopg.errors.RestrictViolation, match="on hold")


@pytest.fixture
def shop(db):
    db.execute("""
        CREATE TABLE orders AS SELECT n AS id, n AS user_id, timestamptz '2020-01-01' AS at
            FROM generate_series(1, 9) AS n;
        CREATE TABLE carts AS TABLE orders;
        SELECT retention.set_subject(t, 'user', 'user_id'), retention.guard(t)
        FROM unnest('{orders, carts}'::regclass[]) AS t""")
    return db


def application(db):
    """A session in which a wait without a bound is a failure."""
    session = db.session()
    session.execute("SET statement_timeout = '10s'")
    return session


def waiting_hold(db, subject):
    """A hold that waits for a transaction which has deleted from a guarded table."""
    deleter, legal = application(db), db.session()
    deleter.execute("BEGIN; DELETE FROM orders WHERE id = 9")
    placing = in_background(legal.hold, "user", subject)
    db.wait_until_blocked(legal)
    return deleter, legal, placing


def test_a_waiting_hold_stalls_no_other_delete_and_waits_for_the_open_one(shop):
    deleter, legal, placing = waiting_hold(shop, 1)
    other = application(shop)
    other.execute("SET lock_timeout = '1ms'")
    other.execute("DELETE FROM carts WHERE id = 2; DELETE FROM orders WHERE id = 2")
    with refused():
        other.execute("DELETE FROM carts WHERE id = 1")
    shop.wait_until(STANDS_ASIDE, legal.pid)
    assert not placing.done()
    deleter.execute("COMMIT")
    assert placing.result()


def test_a_pause_does_not_wait_behind_a_hold(shop):
    deleter, _, placing = waiting_hold(shop, 1)
    application(shop).select("pause", "incident")
    deleter.execute("COMMIT")
    assert placing.result()


def test_no_batch_starts_while_a_hold_waits(shop):
    shop.select("set_delete_policy", "cart", "carts", clock="at", keep="1 day")
    deleter, _, placing = waiting_hold(shop, 1)
    purger = shop.session()
    purging = in_background(purger.purge)
    shop.wait_until_blocked(purger)
    deleter.execute("COMMIT")
    assert placing.result()
    purging.result()
    assert shop.column("SELECT id FROM carts") == [1]


@pytest.mark.parametrize("level", LEVELS)
def test_a_hold_that_stays_open_stops_only_its_own_rows(shop, level):
    legal, app = shop.session(), application(shop)
    app.execute(f"SET default_transaction_isolation = '{level}'")
    legal.execute("BEGIN; SET CONSTRAINTS ALL IMMEDIATE")
    legal.hold("user", "001")
    legal.select("configure", actor="somebody")
    legal.select("pause")
    legal.execute("SET CONSTRAINTS ALL IMMEDIATE")
    app.execute("DELETE FROM orders WHERE id = 2")
    with refused():
        app.execute("DELETE FROM orders WHERE id = 1")
    legal.execute("ROLLBACK")
    app.execute("DELETE FROM orders WHERE id = 1")


def test_a_hold_does_not_commit_before_a_delete_that_missed_it(shop):
    legal, app = shop.session(), application(shop)
    legal.execute("BEGIN")
    legal.select("place_table_hold", "orders", reason="case", actor="legal")
    app.execute("BEGIN; DELETE FROM orders WHERE id = 1")
    committing = in_background(legal.execute, "COMMIT")
    shop.wait_until_blocked(legal)
    app.execute("ROLLBACK")
    committing.result()
    with refused():
        app.execute("DELETE FROM orders WHERE id = 1")


def test_a_deadlock_with_a_waiting_hold_is_detected(shop):
    legal, app = shop.session(), application(shop)
    app.execute("BEGIN; DELETE FROM orders WHERE id = 9")
    legal.execute("SET deadlock_timeout = '1min'; BEGIN; UPDATE carts SET at = now()")
    legal.hold("user", 1)
    committing = in_background(legal.execute, "COMMIT")
    shop.wait_until(STANDS_ASIDE, legal.pid)
    with pytest.raises(psycopg.errors.DeadlockDetected):
        app.execute("SET LOCAL deadlock_timeout = '10ms'; UPDATE carts SET at = now()")
    committing.result()


def test_a_check_that_a_migration_planned_before_a_hold_is_not_used(shop):
    deleter, legal = application(shop), shop.session()
    deleter.execute("BEGIN; DELETE FROM carts WHERE id = 9")
    placing = in_background(legal.select, "place_table_hold", "orders", "case", "legal")
    shop.wait_until(STANDS_ASIDE, legal.pid)
    # Its check is the newest, and knows nothing of the hold.
    application(shop).execute("ALTER TABLE orders ADD note text")
    deleter.execute("COMMIT")
    placing.result()
    with refused():
        shop.execute("DELETE FROM orders WHERE id = 2")


def test_deletes_that_keep_overlapping_do_not_starve_a_hold(shop):
    first, legal, placing = waiting_hold(shop, 1)
    second = application(shop)
    second.execute("BEGIN; DELETE FROM orders WHERE id = 8")
    first.execute("COMMIT")
    assert placing.result(timeout=30)
    # It saw the first hold before that committed, but not this one.
    placing = in_background(legal.hold, "user", 8)
    shop.wait_until_blocked(legal)
    second.execute("ROLLBACK")
    assert placing.result()


LATE = {
    "many rows": ("DELETE FROM carts WHERE id > {}", 1000, 100),
    "an update": ("UPDATE carts SET user_id = 0 WHERE id > {}", 1000, 100),
}


@pytest.mark.parametrize("statement, free, held", LATE.values(), ids=LATE)
def test_a_statement_that_comes_while_a_hold_waits_neither_delays_nor_escapes_it(
    shop, statement, free, held
):
    shop.execute("INSERT INTO carts SELECT n, n FROM generate_series(101, 1400) AS n")
    first, legal, placing = waiting_hold(shop, 400)
    shop.wait_until(STANDS_ASIDE, legal.pid)
    harmless, harmful = application(shop), application(shop)
    harmless.execute(f"BEGIN; {statement.format(free)}")
    harmful.execute(
        f"BEGIN; {statement.format(held)} AND id <= {free}; SET CONSTRAINTS ALL IMMEDIATE"
    )
    first.execute("COMMIT")
    assert placing.result(timeout=30)
    harmless.execute("COMMIT")
    with refused():
        harmful.execute("COMMIT")
    assert shop.value("SELECT count(*) FROM carts WHERE user_id > 100") == 900


def test_open_deletes_that_came_later_keep_no_declaration_waiting(shop):
    first, legal = application(shop), shop.session()
    first.execute("BEGIN; DELETE FROM orders WHERE id = 9")
    placing = in_background(
        legal.execute,
        "SELECT retention.place_table_hold('orders', 'case', 'legal'),"
        " retention.set_minimum('tax', 'carts', 'at', '100 years')",
    )
    shop.wait_until(STANDS_ASIDE, legal.pid)
    application(shop).execute("DELETE FROM carts WHERE id = 1")
    held, unknown = application(shop), application(shop)
    held.execute("BEGIN; DELETE FROM orders WHERE id = 2")
    unknown.execute("BEGIN; DELETE FROM carts WHERE id = 2")
    first.execute("COMMIT")
    placing.result(timeout=30)
    with refused():
        held.execute("COMMIT")
    # It did not keep the column that the minimum reads.
    with pytest.raises(psycopg.errors.SerializationFailure):
        unknown.execute("COMMIT")


def test_a_declaration_that_has_locked_a_table_does_not_wait_for_long(shop):
    deleter = application(shop)
    shop.execute("CREATE TABLE notes (order_id int)")
    deleter.execute("BEGIN; DELETE FROM carts WHERE id = 9")
    with pytest.raises(psycopg.errors.LockNotAvailable):
        application(shop).select("set_link", "orders", "notes", "delete", "c.order_id = p.id")


def test_a_prepared_hold_keeps_no_statement_waiting_for_ever(own_db):
    own_db.cluster.configure({"max_prepared_transactions": "1"})
    own_db.cluster.restart()
    db = own_db.session()
    db.execute("""
        CREATE TABLE orders AS SELECT n AS user_id FROM generate_series(1, 900) AS n;
        SELECT retention.set_subject('orders', 'user', 'user_id'), retention.guard('orders')""")
    db.execute("BEGIN")
    db.hold("user", 1)
    db.execute("PREPARE TRANSACTION 'hold'")
    app = application(db)
    app.execute("DELETE FROM orders WHERE user_id = 2")
    with pytest.raises(psycopg.errors.LockNotAvailable, match="prepared transaction"):
        app.execute("DELETE FROM orders WHERE user_id > 2")
    db.execute("COMMIT PREPARED 'hold'")
    app.execute("DELETE FROM orders WHERE user_id > 2")
