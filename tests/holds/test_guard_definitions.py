"""A guard does not trust a function or a view that has been replaced since it was declared."""

import psycopg
import pytest
from database import in_background

SHIFT = "CREATE OR REPLACE FUNCTION shift() RETURNS int LANGUAGE sql AS 'SELECT {}'"
VIEW = "CREATE OR REPLACE VIEW shifts AS SELECT {} AS n"
ORDERS = f"""
    {SHIFT.format(0)}; {VIEW.format(0)};
    CREATE TABLE orders AS SELECT n AS id, n AS who, '' AS note,
        now() - interval '2 years' * (n > 5)::int AS at FROM generate_series(1, 9) AS n"""


def refused():
    return pytest.raises(psycopg.errors.RestrictViolation, match="on hold")


def guarded(db, subject="who + shift()"):
    db.execute(ORDERS)
    db.select("set_subject", "orders", "user", subject)
    db.select("guard", "orders")
    return db.hold("user", 1)


@pytest.mark.parametrize("form", ["db", "managed_db"])
def test_a_replaced_subject_keeps_every_row_while_its_kind_is_held(request, form):
    db = request.getfixturevalue(form)
    hold, app = guarded(db), db.plain_session(db.user)
    app.execute(SHIFT.format(0))
    app.execute("DELETE FROM orders WHERE id = 9")
    app.execute(SHIFT.format(100))
    for _ in range(2):
        for statement in ("DELETE FROM orders", "UPDATE orders SET who = 0", "TRUNCATE orders"):
            with refused():
                app.execute(statement)
        app.execute("UPDATE orders SET note = 'paid'")
        db.call("maintain")
    assert any("shift() was replaced" in row.problem for row in db.select("doctor"))
    app.release(hold)
    app.execute("DELETE FROM orders WHERE id = 8")
    app.hold("user", 101)
    db.select("set_subject", "orders", "user", "who + shift()", approval="CHG-1")
    assert app.execute("DELETE FROM orders WHERE id > 1").rowcount == 6
    with refused():
        app.execute("DELETE FROM orders")


def test_a_replaced_filter_keeps_the_young_rows_until_the_old_view_is_back(db):
    db.execute(ORDERS)
    only_if = "id = 1 + (SELECT n FROM shifts)"
    db.select("set_minimum", "tax", "orders", clock="at", keep="1 year", only_if=only_if)
    db.select("guard", "orders")
    db.execute(VIEW.format(100))
    for statement in ("DELETE FROM orders WHERE id = 1", "UPDATE orders SET id = 0 WHERE id = 1"):
        with refused():
            db.execute(statement)
    db.execute("DELETE FROM orders WHERE id = 9")
    db.execute(VIEW.format(0))
    assert db.execute("DELETE FROM orders WHERE id > 1").rowcount == 7


def test_a_replacement_during_the_check_or_after_the_snapshot_frees_no_row(db):
    guarded(db, "who + shift() + (SELECT n FROM shifts)")
    app, migration = db.session(), db.session()
    app.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    migration.execute(SHIFT.format(100))
    with pytest.raises(psycopg.errors.SerializationFailure):
        app.execute("DELETE FROM orders WHERE id = 1")
    app.execute(f"ROLLBACK; {SHIFT.format(0)}; DELETE FROM orders WHERE id = 9")
    migration.execute(f"BEGIN; {VIEW.format(100)}")
    deleting = in_background(app.execute, "DELETE FROM orders WHERE id = 1")
    db.wait_until_blocked(app)
    migration.execute("COMMIT")
    with refused():
        deleting.result()
