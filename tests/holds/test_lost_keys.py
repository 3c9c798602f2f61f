"""A migration that drops a foreign key frees none of the rows that had to stay through it."""

import psycopg
import pytest
from outcomes import refused
from planners import has_started_python
from running import count, restored, role, try_to_purge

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


KEY = "CONSTRAINT its_order FOREIGN KEY (order_id) REFERENCES orders (id)"
ADD = f"ALTER TABLE lines ADD {KEY}"
OPTIONAL = "ALTER TABLE lines ALTER order_id DROP NOT NULL"
CALL = "CREATE FUNCTION pg_temp.m() RETURNS void LANGUAGE {} AS $${}$$; ; SELECT pg_temp.m()"
# What the schema is before the hold, how the key then comes to matter, and how it is lost.
COMES_AND_GOES = {
    "added": (DROP, ADD, DROP),
    "with its table": (
        "DROP TABLE lines",
        f"CREATE TABLE lines (order_id int NOT NULL, at timestamptz DEFAULT '2020-01-01', {KEY});"
        " INSERT INTO lines VALUES (1), (2)",
        "ALTER TABLE lines DROP order_id",
    ),
    "required": (OPTIONAL, "ALTER TABLE lines ALTER order_id SET NOT NULL", OPTIONAL),
    "required by a constraint": (
        OPTIONAL,
        "ALTER TABLE lines ALTER order_id SET NOT NULL",
        # It has a name since PostgreSQL 18.
        f"ALTER TABLE lines DROP CONSTRAINT IF EXISTS lines_order_id_not_null; ; {OPTIONAL}",
    ),
    "required by a domain": (
        f"CREATE DOMAIN ref AS int; {OPTIONAL}, ALTER order_id TYPE ref",
        "ALTER DOMAIN ref SET NOT NULL",
        "ALTER DOMAIN ref DROP NOT NULL",
    ),
    "attached": (
        "ALTER TABLE orders DROP CONSTRAINT buyer;"
        " CREATE TABLE sales (id int NOT NULL, user_id int) PARTITION BY RANGE (id);"
        " SELECT retention.set_subject('sales', 'user', 'user_id')",
        "ALTER TABLE sales ATTACH PARTITION orders DEFAULT",
        DROP,
    ),
    "above": (
        "ALTER TABLE orders DROP CONSTRAINT buyer",
        "ALTER TABLE orders ADD FOREIGN KEY (user_id) REFERENCES users",
        DROP,
    ),
    "parent dropped": (DROP, ADD, "DROP TABLE orders CASCADE"),
    "parent's key dropped": (DROP, ADD, "ALTER TABLE orders DROP CONSTRAINT orders_pkey CASCADE"),
    "index dropped": (
        f"{DROP}; ALTER TABLE orders DROP CONSTRAINT orders_pkey;"
        " CREATE UNIQUE INDEX number ON orders (id)",
        ADD,
        "DROP INDEX number CASCADE",
    ),
    "name cut short": (DROP, ADD.replace("its_", "k" * 70), DROP.replace("its_", "k" * 70)),
    "in SQL": (DROP, ADD, CALL.format("sql", DROP)),
    "in dynamic SQL": (
        DROP,
        ADD,
        CALL.format("plpgsql", f"BEGIN EXECUTE reverse('{DROP[::-1]}'); END"),
    ),
    "in a script from pg_dump": (
        DROP,
        ADD,
        f"SET check_function_bodies = off; SET row_security = off; {DROP}",
    ),
    "under an old snapshot": (DROP, ADD, f"BEGIN ISOLATION LEVEL SERIALIZABLE; {DROP}; COMMIT"),
}


@pytest.mark.parametrize("case", COMES_AND_GOES)
def test_a_key_that_comes_and_goes_between_two_ticks_is_remembered(db, case):
    before, coming, going = COMES_AND_GOES[case]
    schema, _, policy = SHOP.rpartition(";")
    db.execute(f"{schema}; {before}")
    db.hold("user", 1)
    app = db.plain_session()
    app.execute(coming)
    assert not has_started_python(app)
    db.execute(policy)
    for statement in going.split("; ;"):
        app.execute(statement)
    assert not has_started_python(app)
    assert_stopped(db)


def test_a_key_is_remembered_for_an_owner_with_no_access_and_a_hold_that_never_saw_it(shop):
    owner = role(shop)
    shop.execute(f"{DROP}; ALTER TABLE lines OWNER TO {owner.role}")
    shop.execute(f"GRANT REFERENCES ON orders TO {owner.role}")
    with owner.connection.transaction():
        owner.execute(ADD)
        shop.hold("user", 1)
    owner.execute(DROP)
    assert_stopped(shop)


def test_a_hold_remembers_the_key_that_an_open_migration_is_dropping(shop):
    app = shop.plain_session()
    with app.connection.transaction():
        app.execute(DROP)
        shop.hold("user", 1)
    assert_stopped(shop)


def test_a_key_below_a_lost_one_is_still_remembered(shop):
    shop.hold("user", 1)
    shop.execute("ALTER TABLE orders DROP CONSTRAINT buyer")
    assert_stopped(shop)
    shop.execute(DROP)
    assert_stopped(shop)


def test_a_key_below_a_renamed_table_is_still_remembered(shop):
    shop.select("place_table_hold", "orders", "case", "legal")
    shop.execute("ALTER TABLE orders RENAME TO sales")
    try_to_purge(shop)
    shop.execute(DROP)
    assert_stopped(shop)


def test_a_lost_key_follows_its_table_through_a_rename_and_a_restore(shop):
    shop.hold("user", 1)
    shop.execute("ALTER TABLE orders DROP CONSTRAINT buyer; ALTER TABLE orders RENAME TO sales")
    with restored(shop, shop.cluster) as copy:
        copy.select("resume")
        assert_stopped(copy)


def test_a_copy_that_takes_a_tables_name_needs_its_keys(shop):
    shop.hold("user", 1)
    shop.execute("ALTER TABLE lines RENAME TO old_lines; CREATE TABLE lines AS TABLE old_lines")
    with refused("was dropped or made optional"):
        shop.purge()
    shop.execute("DROP TABLE old_lines")
    with refused("was dropped or made optional"):
        shop.select("set_delete_policy", "line", "lines", clock="at", keep="1 day", approval="A")
    shop.execute(f"ALTER TABLE lines ALTER order_id SET NOT NULL, ADD {KEY}")
    shop.select("set_delete_policy", "line", "lines", clock="at", keep="1 day", approval="A")
    shop.purge()
    assert shop.column("SELECT order_id FROM lines") == [1]


def test_no_comment_hides_a_dropped_index_or_trips_a_concurrent_drop(shop):
    shop.execute(f"""{DROP}; ALTER TABLE orders DROP CONSTRAINT orders_pkey;
        CREATE UNIQUE INDEX number ON orders (id); CREATE INDEX other ON lines (at)""")
    shop.select("set_delete_policy", "line", "lines", clock="at", keep="1 day")
    shop.hold("user", 1)
    shop.execute(ADD)
    shop.execute("-- no CASCADE\nDROP INDEX /* not at once */ CONCURRENTLY other")
    shop.execute("-- DROP INDEX CONCURRENTLY cannot do this\nDROP INDEX number CASCADE")
    assert_stopped(shop)


def test_a_key_that_is_dropped_in_the_same_query_as_our_update_is_remembered(shop):
    shop.execute(DROP)
    shop.hold("user", 1)
    shop.execute(ADD)
    shop.execute(f"ALTER EXTENSION pg_retention UPDATE; {DROP}")
    assert_stopped(shop)


def test_migrations_that_overlap_wait_for_nothing_of_ours_and_each_rename_is_noted(shop):
    shop.execute("CREATE TABLE a (); CREATE TABLE b ()")
    for table in ("a", "b", "users"):
        shop.select("place_table_hold", table, "case", "legal")
    first, second = shop.plain_session(), shop.plain_session()
    second.execute("SET lock_timeout = '5s'")
    with first.connection.transaction():
        first.execute(f"ALTER TABLE a RENAME TO c; {DROP}; LOCK users")
        second.execute("ALTER TABLE b RENAME TO d; ALTER TABLE d ADD user_id int")
        second.execute("ALTER TABLE d DROP user_id")
    assert sorted(shop.column("SELECT name FROM retention._renamed")) == ["public.c", "public.d"]


def test_a_key_that_a_link_makes_an_owner_is_remembered_without_event_triggers(managed_db):
    managed_db.execute(f"{SHOP}; {OPTIONAL}")
    managed_db.hold("user", 1)
    managed_db.select("set_link", "orders", "lines", "delete")
    managed_db.execute(DROP)
    managed_db.select("drop_link", "orders", "lines", approval="CHG-1")
    assert_stopped(managed_db)


def test_a_guarded_statement_remembers_a_new_key_without_event_triggers(managed_db):
    managed_db.execute(f"{SHOP}; {DROP}; SELECT retention.guard('lines')")
    app = managed_db.plain_session(managed_db.user)
    app.hold("user", 1)
    app.execute(f"{ADD}; INSERT INTO lines VALUES (2)")
    app.execute("UPDATE lines SET at = at")
    app.execute(DROP)
    with refused("was dropped or made optional"):
        managed_db.purge()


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
