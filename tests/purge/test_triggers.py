"""What the triggers and functions that a purge sets off may do, and what is recorded of it."""

import pytest
from outcomes import ago, ids, refused
from partitioned import make_lines, rotate_lines

TIDY = "DELETE FROM public.notes WHERE order_id = OLD.id"
ORDERS, NOTES = ("o", "public.orders", "delete"), ("o", "public.notes", "trigger")


def trigger(body, when="AFTER DELETE ON orders FOR EACH ROW", name="tidy", kind=""):
    return f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN {body}; RETURN coalesce(NEW, OLD); END$$;
        CREATE {kind} TRIGGER {name} {when} EXECUTE FUNCTION {name}();"""


def child(action):
    return f"""CREATE TABLE parts (id int, order_id int REFERENCES orders ON DELETE {action});
        INSERT INTO parts SELECT id, id FROM orders;"""


@pytest.fixture
def shop(db):
    db.execute(f"""CREATE TABLE orders (id int PRIMARY KEY, at timestamptz, body text);
        CREATE TABLE notes (order_id int, user_id int, body text);
        INSERT INTO orders SELECT i, {ago(40)}, 'x' FROM generate_series(1, 10) AS i;
        INSERT INTO notes SELECT id, id, 'x' FROM orders""")
    db.select("set_subject", "notes", "user", "user_id")
    db.hold("user", 3)
    return db


def expire(db, **more):
    db.select("set_delete_policy", "o", "orders", clock="at", keep="30 days", **more)


def intact_notes(db):
    return db.column("SELECT order_id FROM notes WHERE body IS NOT NULL ORDER BY 1")


KINDS = {
    "after_row": trigger(TIDY),
    "before_row": trigger(TIDY, "BEFORE DELETE ON orders FOR EACH ROW"),
    "statement": trigger(
        "DELETE FROM notes WHERE order_id IN (SELECT id FROM gone)",
        "AFTER DELETE ON orders REFERENCING OLD TABLE AS gone",
    ),
    "deferred": trigger(
        TIDY, "AFTER DELETE ON orders INITIALLY DEFERRED FOR EACH ROW", kind="CONSTRAINT"
    ),
    "overwrite": trigger("UPDATE notes SET body = NULL WHERE order_id = OLD.id"),
    "locked_first": trigger(
        "PERFORM FROM notes WHERE order_id = OLD.id FOR SHARE;"
        f" BEGIN {TIDY}; EXCEPTION WHEN no_data_found THEN NULL; END"
    ),
    "cascaded_child": child("CASCADE") + trigger(TIDY, "AFTER DELETE ON parts FOR EACH ROW"),
    "set_null": child("SET NULL") + trigger(TIDY, "AFTER UPDATE ON parts FOR EACH ROW"),
    "two_deep": "CREATE TABLE relay (id int);"
    + trigger("INSERT INTO relay VALUES (OLD.id)")
    + trigger(TIDY.replace("OLD", "NEW"), "AFTER INSERT ON relay FOR EACH ROW", "relay"),
    "guarded": "SELECT retention.guard('notes');" + trigger(TIDY),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_trigger_takes_no_held_row(shop, kind):
    shop.execute(KINDS[kind])
    expire(shop)
    shop.purge()
    assert ids(shop, "orders") == intact_notes(shop) == [3]
    audited = shop.audited()
    assert (audited[ORDERS], audited[NOTES]) == (9, 9)
    assert [key for key in audited if key[2] == "trigger"] == [NOTES]
    assert shop.rows("SELECT state, held FROM retention.status") == [("ok", 1)]
    assert [row.state for row in shop.select("why", "orders", "id = 3")] == ["held"]


def test_a_trigger_of_a_clear_takes_no_held_row(shop):
    shop.execute(trigger(TIDY, "AFTER UPDATE ON orders FOR EACH ROW"))
    shop.select("set_clear_policy", "o", "orders", clock="at", keep="1 day", columns=["body"])
    shop.purge()
    assert shop.column("SELECT id FROM orders WHERE body IS NOT NULL") == intact_notes(shop) == [3]
    assert shop.audited() == {("o", "public.orders", "clear"): 9, NOTES: 9}


@pytest.mark.parametrize("kind", ["after_row", "deferred", "guarded"])
@pytest.mark.parametrize("is_trim", [False, True])
def test_a_trigger_on_a_surplus_version_takes_no_held_row(shop, kind, is_trim):
    shop.execute(KINDS[kind])
    shop.select("set_delete_policy", "o", "orders", keep_newest=1, order_by="id")
    if is_trim:
        assert shop.select("trim_versions", "o")[0][0] == 8
    else:
        shop.purge()
    assert ids(shop, "orders") == intact_notes(shop) == [3, 10]
    assert shop.audited() == {ORDERS: 8, NOTES: 8}


def test_a_trigger_takes_no_held_row_of_its_own_table(shop):
    shop.execute("INSERT INTO orders SELECT -i, now() FROM generate_series(1, 10) AS i")
    shop.execute(trigger("DELETE FROM orders WHERE id = -OLD.id"))
    shop.select("set_subject", "orders", "user", "id")
    shop.hold("user", -5)
    expire(shop)
    shop.purge()
    assert ids(shop, "orders") == [-5, -3, 3, 5]
    assert shop.audited() == {ORDERS: 8, ("o", "public.orders", "trigger"): 8}


def test_a_function_in_an_expression_takes_no_held_row(shop):
    shop.execute("""CREATE FUNCTION tidy(int) RETURNS int LANGUAGE sql
        AS 'DELETE FROM public.notes WHERE order_id = $1; SELECT 0'""")
    shop.execute("ALTER TABLE orders ADD cleared timestamptz")
    shop.select(
        "set_clear_policy",
        "o",
        "orders",
        clock="at",
        keep="1 day",
        set_to={"body": "tidy(t.id)::text"},
        stamp="cleared",
    )
    shop.purge()
    assert shop.column("SELECT id FROM orders WHERE body = 'x'") == intact_notes(shop) == [3]
    assert shop.audited()[NOTES] == 9


def test_a_trigger_in_an_expired_partition_takes_no_held_row(db):
    make_lines(db, months=(-4,))
    db.execute(
        "CREATE TABLE notes (author int, user_id int); INSERT INTO notes VALUES (1, 7), (2, 8)"
    )
    body = "DELETE FROM public.notes WHERE author = OLD.user_id"
    db.execute(trigger(body, "AFTER DELETE ON lines FOR EACH ROW"))
    db.select("set_subject", "notes", "user", "user_id")
    db.hold("user", 7)
    rotate_lines(db)
    db.purge()
    assert ids(db, "lines", "user_id") == ids(db, "notes", "author") == [1]
    assert db.audited()["line", "public.notes", "trigger"] == 1


def test_a_trigger_empties_a_table_only_if_no_row_is_held(shop):
    shop.execute(trigger("TRUNCATE notes", "AFTER DELETE ON orders"))
    expire(shop)
    shop.purge()
    assert (len(ids(shop, "orders")), len(intact_notes(shop)), shop.audited()) == (10, 10, {})
    assert shop.value("SELECT held FROM retention.status") == 10
    shop.release(1)
    shop.purge()
    assert shop.audited() == {ORDERS: 10, NOTES: 10}


def test_a_trigger_may_add_rows_of_a_held_subject(shop):
    shop.execute(trigger(f"INSERT INTO notes VALUES (0, 3); {TIDY} AND user_id <> 3"))
    expire(shop)
    shop.purge()
    assert shop.audited() == {ORDERS: 10, NOTES: 9}


def test_a_row_that_two_keys_unset_is_not_taken_for_the_work_of_a_trigger(shop):
    shop.execute("""CREATE TABLE pairs (a int REFERENCES orders ON DELETE SET NULL,
            b int REFERENCES orders ON DELETE SET NULL); INSERT INTO pairs VALUES (1, 2)""")
    shop.execute(trigger("NULL"))
    expire(shop)
    shop.purge()
    assert shop.audited() == {ORDERS: 10, ("o", "public.pairs", "set_null"): 1}


def test_without_statistics_only_a_table_with_triggers_is_refused(shop):
    shop.execute(f"""{KINDS["after_row"]} CREATE TABLE plain AS TABLE orders;
        SET track_counts = off""")
    expire(shop)
    shop.select("set_delete_policy", "plain", "plain", clock="at", keep="30 days")
    with refused("track_counts is off"):
        shop.purge()
    assert (len(intact_notes(shop)), ids(shop, "plain")) == (10, [])
