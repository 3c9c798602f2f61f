"""A migration that drops a foreign key frees none of the rows that had to stay through it."""

import psycopg
import pytest
from outcomes import refused
from running import count, restored

SHOP = """
    CREATE TABLE users (id int PRIMARY KEY);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int CONSTRAINT buyer REFERENCES users);
    CREATE TABLE lines (order_id int NOT NULL CONSTRAINT its_order REFERENCES orders,
        at timestamptz DEFAULT '2020-01-01');
    INSERT INTO users VALUES (1), (2); INSERT INTO orders VALUES (1, 1), (2, 2);
    INSERT INTO lines VALUES (1), (2);
    SELECT retention.set_subject('users', 'user', 'id');
    SELECT retention.set_delete_policy('line', 'lines', clock => 'at', keep => '1 day')"""
DROP = "ALTER TABLE lines DROP CONSTRAINT its_order"


@pytest.fixture
def shop(db):
    db.execute(SHOP)
    return db


def assert_stopped(db):
    with refused("was dropped or made optional"):
        db.purge()
    assert count(db, "lines") == 2
    (status,) = db.rows("SELECT * FROM retention.status")
    assert status.state in ("broken", "failing") and "was dropped" in status.problem


MENDS = {
    DROP: "ALTER TABLE lines RENAME order_id TO o; ALTER TABLE lines ADD FOREIGN KEY (o)"
    " REFERENCES orders",
    "ALTER TABLE lines ALTER order_id DROP NOT NULL": "SELECT retention.set_link('orders', 'lines',"
    " 'delete', match => 'c.order_id = p.id')",
    "ALTER TABLE orders DROP CONSTRAINT buyer": "SELECT retention.set_subject('orders', 'user',"
    " 'user_id')",
}


@pytest.mark.parametrize("migration", MENDS, ids=["dropped", "optional", "above"])
def test_a_lost_key_stops_the_policy_until_something_takes_its_place(shop, migration):
    shop.hold("user", 1)
    shop.execute(migration)
    assert_stopped(shop)
    shop.execute(MENDS[migration])
    shop.purge()
    assert [row[0] for row in shop.rows("TABLE lines")] == [1]


def test_a_key_that_no_hold_needs_any_more_stops_nothing(shop):
    shop.execute("CREATE TABLE shops (id int PRIMARY KEY)")
    shop.execute("ALTER TABLE lines ADD shop int CONSTRAINT its_shop REFERENCES shops")
    hold = shop.hold("user", 1)
    shop.execute("ALTER TABLE lines DROP CONSTRAINT its_shop")
    assert shop.planned() == {("line", "public.lines", "delete"): 1}
    shop.execute(DROP)
    shop.release(hold)
    shop.purge()
    assert count(shop, "lines") == count(shop, "retention._covering_key") == 0


def test_a_minimums_lost_key_outlasts_a_restore_and_is_forgotten_only_with_an_approval(shop):
    shop.select("set_minimum", "tax", "orders", clock="to_timestamp(id + 1e9)", keep="100 years")
    shop.execute(DROP)
    with restored(shop, shop.cluster) as copy:
        copy.select("resume")
        assert_stopped(copy)
        with refused("needs an approval"):
            copy.select("forget_key", "lines", "its_order")
        with refused("has lost no foreign key"):
            copy.select("forget_key", "lines", "other", approval="CHG-1")
        (fix,) = [row.fix for row in copy.select("doctor") if "forget_key" in (row.fix or "")]
        copy.execute(fix)
        copy.purge()
        assert count(copy, "lines") == 0


def test_a_key_that_came_after_the_hold_is_remembered_at_the_next_tick(shop):
    shop.execute(DROP)
    shop.select("place_table_hold", "orders", "case", "legal")
    shop.execute(
        "ALTER TABLE lines ADD CONSTRAINT its_order FOREIGN KEY (order_id) REFERENCES orders"
    )
    shop.call("maintain")
    shop.execute(DROP)
    assert_stopped(shop)


def test_a_guard_that_could_not_refuse_the_drop_keeps_the_rows(managed_db):
    managed_db.execute(f"{SHOP}; SELECT retention.guard('lines')")
    app = managed_db.plain_session(managed_db.user)
    app.hold("user", 1)
    app.execute(DROP)
    for _ in range(2):
        for statement in ("DELETE FROM lines", "UPDATE lines SET order_id = 9"):
            with pytest.raises(psycopg.errors.RestrictViolation):
                app.execute(statement)
        managed_db.call("maintain")
    app.select("forget_key", "lines", "its_order", approval="CHG-1")
    managed_db.call("maintain")
    assert app.execute("DELETE FROM lines").rowcount == 2
