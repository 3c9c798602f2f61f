"""The application's connection has no planner in the managed form, and starts none in the other."""

import forms
import psycopg
import pytest
from planners import has_started_python
from test_guard_changes import DECLARATIONS, RENAMES, SHOP, assert_tells_rows_apart, restored

LOGS = """
    CREATE TABLE logs (who int, part int) PARTITION BY LIST (part);
    CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
    SELECT retention.set_subject('logs', 'user', 'who'), retention.guard('logs')"""


def refused():
    return pytest.raises(psycopg.errors.RestrictViolation, match="on hold")


@pytest.fixture
def shop(db):
    db.execute(f"{SHOP}; {DECLARATIONS}")
    assert has_started_python(db) != forms.is_managed()
    return db


def test_a_guard_needs_no_python_after_a_crash_or_a_restore(shop):
    # A crash empties unlogged tables.
    shop.execute("TRUNCATE retention._guard_change")
    with restored(shop) as copy:
        for db in (shop, copy):
            app = db.plain_session()
            assert_tells_rows_apart(app)
            with refused():
                app.execute("UPDATE notes SET order_id = 5 WHERE id = 1")
            app.execute("UPDATE notes SET order_id = 5 WHERE id = 6")
            assert not has_started_python(app)


@pytest.fixture
def managed_shop(managed_db):
    managed_db.execute(f"{SHOP}; {DECLARATIONS}; {LOGS}")
    return managed_db


def test_renames_are_followed_with_no_event_trigger(managed_shop):
    app = managed_shop.plain_session(managed_shop.user)
    app.execute(RENAMES)
    assert_tells_rows_apart(app)
    app.execute("ALTER TABLE purchases RENAME id TO number; ALTER TABLE purchases RENAME TO sales")
    assert_tells_rows_apart(app, 8)
    for statement in ("TRUNCATE notes", "UPDATE notes SET purchase_id = 7"):
        with refused():
            app.execute(statement)
    app.execute("UPDATE notes SET purchase_id = 7 WHERE id = 6")


def test_a_change_that_cannot_be_followed_refuses_only_while_a_row_could_be_held(managed_shop):
    app = managed_shop.plain_session(managed_shop.user)
    app.execute("INSERT INTO logs VALUES (1, 1), (2, 1), (3, 1)")
    app.execute("ALTER TABLE logs ALTER who TYPE text")
    with refused():
        app.execute("DELETE FROM logs WHERE who = '2'")
    app.execute("UPDATE logs SET part = 1")
    app.release(1)
    app.execute("DELETE FROM logs WHERE who = '2'")
    app.hold("user", 1)
    managed_shop.call("maintain")
    app.execute("DELETE FROM logs WHERE who = '3'")
    with refused():
        app.execute("DELETE FROM logs")


def test_a_new_partition_and_a_hold_on_it_bind_before_the_next_tick(managed_shop):
    app = managed_shop.plain_session(managed_shop.user)
    app.execute("""
        CREATE TABLE logs_2 PARTITION OF logs FOR VALUES IN (2);
        INSERT INTO logs SELECT who, part
            FROM generate_series(1, 5) AS who, generate_series(1, 2) AS part""")
    for statement in ("DELETE FROM logs_2", "UPDATE logs_2 SET who = 9", "DELETE FROM logs"):
        with refused():
            app.execute(statement)
    app.execute("DELETE FROM logs_2 WHERE who = 2")
    ((hold,),) = app.select("place_table_hold", "logs_2", "case", "legal")
    for who in (3, 4):
        with refused():
            app.execute(f"DELETE FROM logs WHERE who = {who}")
        app.execute(f"DELETE FROM logs WHERE who = {who} AND part = 1")
        managed_shop.call("maintain")
    app.release(hold)
    app.execute("DELETE FROM logs WHERE who > 1")
    with refused():
        app.execute("TRUNCATE logs_2")


def test_a_new_key_keeps_only_the_rows_that_use_it(managed_shop):
    app = managed_shop.plain_session(managed_shop.user)
    app.execute("""
        ALTER TABLE notes ADD writer int REFERENCES users;
        UPDATE notes SET writer = 1 WHERE id = 5""")
    assert_tells_rows_apart(app)
    for statement in ("DELETE FROM notes WHERE id = 5", "UPDATE notes SET writer = NULL"):
        with refused():
            app.execute(statement)


def test_a_subject_whose_column_went_unnoticed_could_be_anyones(managed_shop):
    app = managed_shop.plain_session(managed_shop.user)
    app.execute("INSERT INTO logs VALUES (1, 1), (2, 1); ALTER TABLE logs ADD person int")
    app.execute("UPDATE logs SET person = who; ALTER TABLE logs DROP who")
    for _ in range(2):
        with refused():
            app.execute("DELETE FROM logs WHERE person = 1")
        managed_shop.call("maintain")
    managed_shop.select("set_subject", "logs", "user", "person")
    assert app.execute("DELETE FROM logs WHERE person = 2").rowcount == 1


def test_a_hold_of_a_kind_that_was_not_held_before_binds_at_once(managed_db):
    managed_db.execute(f"{SHOP}; {DECLARATIONS.partition('SELECT retention.place_hold')[0]}")
    app = managed_db.plain_session(managed_db.user)
    app.execute("DELETE FROM notes WHERE id = 8")
    app.hold("user", 1)
    app.hold("mail", "u2")
    assert_tells_rows_apart(app)
