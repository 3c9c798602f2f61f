"""Under a guard, no UPDATE and no dropped key takes a covered row out of what covers it."""

import psycopg
import pytest
from database import in_background

SHOP = """
    CREATE TABLE users (id int PRIMARY KEY, mail text);
    CREATE TABLE products (id int PRIMARY KEY);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL CONSTRAINT buyer REFERENCES users,
        product_id int NOT NULL CONSTRAINT product REFERENCES products,
        info jsonb, part int DEFAULT 0);
    CREATE TABLE lines (id int, order_id int NOT NULL CONSTRAINT its_order REFERENCES orders,
        part int) PARTITION BY LIST (part);
    CREATE TABLE lines_1 PARTITION OF lines FOR VALUES IN (1);
    CREATE TABLE lines_2 PARTITION OF lines FOR VALUES IN (2);
    CREATE TABLE notes (order_id int);
    CREATE TABLE bills (id int, issued_at timestamptz, state text);
    INSERT INTO users SELECT generate_series(1, 400);
    INSERT INTO products VALUES (1), (2);
    INSERT INTO orders SELECT n, n, 1, jsonb_build_object('agent', n)
        FROM generate_series(1, 400) AS n;
    INSERT INTO lines SELECT n, n, 1 FROM generate_series(1, 9) AS n;
    INSERT INTO bills VALUES (1, now(), 'final'), (2, NULL, 'final'), (3, '2001-01-01', 'final');
    SELECT retention.set_subject('users', 'user', 'id');
    SELECT retention.set_subject('orders', 'agent', $$info ->> 'agent'$$);
    SELECT retention.set_link('orders', 'notes', 'delete', match => 'c.order_id = p.part');
    SELECT retention.set_minimum('tax', 'bills', 'issued_at', '7 years',
        only_if => $$state = 'final'$$);
    SELECT retention.guard('orders'), retention.guard('lines'), retention.guard('bills');
    SELECT retention.place_hold('user', '1', 'case', 'legal'),
        retention.place_hold('agent', '2', 'case', 'legal')"""
FREEING = [
    "UPDATE orders SET user_id = 5 WHERE id = 1",
    "UPDATE orders SET user_id = user_id % 400 + 1",
    "UPDATE orders SET user_id = 6 - user_id WHERE id IN (1, 5)",
    "UPDATE orders SET info = '{}' WHERE id = 2",
    "UPDATE orders SET part = 7 WHERE id = 1",
    "UPDATE lines SET order_id = 5 WHERE id = 1",
    "UPDATE lines SET order_id = 5, part = 2 WHERE id = 2",
    "UPDATE lines_1 SET order_id = 5 WHERE id = 1",
    "INSERT INTO orders VALUES (1, 5, 1) ON CONFLICT (id) DO UPDATE SET user_id = 5",
    "MERGE INTO orders USING (SELECT) AS s ON id = 1 WHEN MATCHED THEN UPDATE SET user_id = 5",
    "UPDATE bills SET issued_at = issued_at - interval '1 day' WHERE id = 1",
    "UPDATE bills SET state = 'void' WHERE id = 1",
    "UPDATE bills SET issued_at = '2001-01-01' WHERE id = 2",
]
HARMLESS = [
    "UPDATE orders SET user_id = user_id, product_id = 2",
    "UPDATE orders SET user_id = 9 WHERE id > 1",
    "UPDATE orders SET user_id = 1 WHERE id = 7",
    """UPDATE orders SET info = info || '{"seen": true}' WHERE id = 2""",
    "UPDATE lines SET part = 2",
    "UPDATE lines SET order_id = 1 WHERE id = 5",
    "UPDATE bills SET issued_at = now() + interval '1 day'",
    "UPDATE bills SET state = 'void' WHERE id = 3",
]


def refused():
    return pytest.raises(psycopg.errors.RestrictViolation, match="on hold")


@pytest.fixture
def shop(db):
    db.execute(SHOP)
    return db


def test_only_an_update_that_frees_a_covered_row_is_refused(shop):
    for level in ("READ COMMITTED", "REPEATABLE READ"):
        shop.execute(f"SET default_transaction_isolation = '{level}'")
        for statement in FREEING:
            with refused():
                shop.execute(statement)
                pytest.fail(statement)
        for statement in HARMLESS:
            with shop.connection.transaction(force_rollback=True):
                assert shop.execute(statement).rowcount > 0
    shop.select("place_table_hold", "lines_1", "case", "legal")
    with refused():
        shop.execute("UPDATE lines SET part = 2 WHERE id = 5")


def test_a_hold_waits_for_an_update_that_moves_a_row_and_for_no_other(shop):
    mover, other, legal = shop.session(), shop.session(), shop.session()
    other.execute("BEGIN; UPDATE orders SET product_id = 2 WHERE id = 4")
    mover.execute("BEGIN; UPDATE orders SET user_id = 5 WHERE id = 3")
    placing = in_background(legal.hold, "user", 3)
    shop.wait_until_blocked(legal)
    mover.execute("ROLLBACK")
    assert placing.result(timeout=30)


def test_columns_that_the_guard_reads_can_still_be_migrated(shop):
    shop.execute("""
        ALTER TABLE orders ALTER user_id TYPE bigint, DROP product_id;
        ALTER TABLE orders RENAME user_id TO buyer_id""")
    with refused():
        shop.execute("UPDATE orders SET buyer_id = 5 WHERE id = 1")
    shop.execute("UPDATE orders SET buyer_id = 5 WHERE id = 3")


def test_a_key_that_covered_rows_rely_on_stays(shop):
    for statement in (
        "ALTER TABLE lines DROP CONSTRAINT its_order",
        "ALTER TABLE lines ALTER order_id DROP NOT NULL",
        "ALTER TABLE orders DROP user_id",
        "DROP TABLE users CASCADE",
    ):
        with refused():
            shop.execute(statement)
            pytest.fail(statement)
    shop.execute("""
        ALTER TABLE lines DROP CONSTRAINT its_order;
        ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders""")
    # The column is a subject by its key, whether or not it is required.
    shop.execute("ALTER TABLE orders ALTER user_id DROP NOT NULL, DROP CONSTRAINT product")
    shop.select("set_subject", "orders", "user", "user_id")
    shop.execute("ALTER TABLE orders DROP CONSTRAINT buyer")
    with refused():
        shop.execute("DELETE FROM lines WHERE id = 1")


def test_a_subject_that_is_declared_later_reaches_an_optional_key(db):
    db.execute("""
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE visits (user_id int REFERENCES users);
        INSERT INTO users VALUES (1);
        INSERT INTO visits VALUES (1);
        SELECT retention.guard('visits')""")
    db.select("set_subject", "users", "user", "id")
    db.hold("user", 1)
    with refused():
        db.execute("DELETE FROM visits")
