"""A purge takes nothing from a held row through a subject's function or a trigger's DDL."""

import pytest
from outcomes import refused
from running import count

ORDERS = """
    CREATE TABLE orders (id int PRIMARY KEY, user_id int, at timestamptz DEFAULT '2020-01-01');
    INSERT INTO orders VALUES (1, 1), (2, 2);
    SELECT retention.set_delete_policy('order', 'orders', clock => 'at', keep => '1 day')"""
BODIES = {
    "quoted": "LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT user_id FROM orders WHERE id = $1); END'",
    "parsed": "RETURN (SELECT user_id FROM orders WHERE id = $1)",
}


@pytest.mark.parametrize("body", BODIES)
def test_no_policy_empties_the_table_that_a_subjects_function_reads(db, body):
    db.execute(f"""
        {ORDERS}; CREATE TABLE lines AS SELECT id AS order_id FROM orders;
        CREATE FUNCTION buyer(int) RETURNS int STABLE {BODIES[body]};
        SELECT retention.set_subject('lines', 'user', 'buyer(order_id)')""")
    db.hold("user", 1)
    with refused("finds rows of public.lines through public.orders"):
        db.purge()
    db.execute("ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders ON DELETE CASCADE")
    db.purge()
    assert db.column("SELECT id FROM orders") == db.column("TABLE lines") == [1]


@pytest.mark.parametrize("change", ["DROP body", "DETACH PARTITION notes_1"])
def test_a_trigger_drops_no_column_and_detaches_no_partition_of_held_rows(db, change):
    db.execute(f"""
        {ORDERS}; CREATE TABLE notes (writer int, body text) PARTITION BY LIST (writer);
        CREATE TABLE notes_1 PARTITION OF notes FOR VALUES IN (1);
        INSERT INTO notes VALUES (1, 'evidence');
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN ALTER TABLE notes {change}; RETURN NULL; END';
        CREATE TRIGGER tidy AFTER DELETE ON orders FOR EACH ROW WHEN (old.id = 1)
            EXECUTE FUNCTION tidy();
        SELECT retention.set_subject('notes', 'user', 'writer')""")
    db.hold("user", 1)
    db.purge()
    assert db.column("SELECT body FROM notes") == ["evidence"]
    assert count(db, "orders") == 1


@pytest.mark.parametrize("volatility", ["STABLE", "VOLATILE"])
def test_a_guard_keeps_a_row_whose_subjects_function_reads_the_deleted_parent(db, volatility):
    db.execute(f"""
        {ORDERS}; CREATE TABLE lines (order_id int REFERENCES orders ON DELETE CASCADE);
        INSERT INTO lines SELECT id FROM orders;
        CREATE FUNCTION buyer(int) RETURNS int {volatility} {BODIES["quoted"]};
        SELECT retention.set_subject('lines', 'user', 'buyer(order_id)');
        SELECT retention.guard('lines')""")
    hold = db.hold("user", 1)
    with refused("hold"):
        db.execute("DELETE FROM orders WHERE id = 1")
    db.execute("DELETE FROM lines WHERE order_id = 2; DELETE FROM orders WHERE id = 2")
    db.release(hold)
    db.execute("DELETE FROM orders")
    assert count(db, "lines") == 0
