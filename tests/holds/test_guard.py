"""guard(): anyone's DELETE or TRUNCATE of held rows fails. See also pgtap/guards.sql."""

import subprocess
from contextlib import contextmanager

import psycopg
import pytest
from database import Database, in_background

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]


@contextmanager
def refused():
    with pytest.raises(psycopg.errors.RestrictViolation, match="on hold"):
        yield


def as_our_own(db, statement, may_write):
    """Run it as a batch would, but without the batch's own check of what triggers did."""
    context = {"role": "postgres", "search_path": "pg_catalog, pg_temp", "may_write": may_write}
    db.select("_execute", 0, context, statement, returns_rows=False)


@pytest.fixture
def shop(db):
    db.execute("""
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE orders (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE,
                             at timestamptz DEFAULT '2020-01-01');
        CREATE TABLE notes (order_id int REFERENCES orders ON DELETE CASCADE, "Writer" text);
        CREATE TABLE reviews (order_id int REFERENCES orders ON DELETE SET NULL,
                              critic int, stars int);
        INSERT INTO users VALUES (1), (2), (3);
        INSERT INTO orders VALUES (10, 1), (20, 2), (30, 3);
        INSERT INTO notes VALUES (10, NULL), (20, 'ann'), (30, 'bob');
        INSERT INTO reviews VALUES (20, 8), (30, 9);
        SELECT retention.set_subject('users', 'user', 'id');
        SELECT retention.set_subject('notes', 'writer', 'upper("Writer")');
        SELECT retention.set_subject('reviews', 'critic', 'critic');
        SELECT retention.guard('orders')""")
    return db


@pytest.fixture
def app(shop):
    """A role with every right on the tables, and none on the extension."""
    role = f"app_{shop.name}"
    shop.execute(f"CREATE ROLE {role} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    return shop.session(role)


@pytest.mark.parametrize("level", LEVELS)
def test_held_rows_cannot_be_deleted_by_any_route_and_others_can(shop, app, level):
    app.execute(f"SET default_transaction_isolation = '{level}'")
    hold = shop.hold("user", 1)
    for statement in (
        "DELETE FROM orders",
        "DELETE FROM notes WHERE order_id = 10",
        "DELETE FROM users WHERE id = 1",
        "MERGE INTO orders USING (SELECT) AS s ON id = 10 WHEN MATCHED THEN DELETE",
        "TRUNCATE notes",
        "TRUNCATE users CASCADE",
    ):
        with refused():
            app.execute(statement)
    app.execute("DELETE FROM users WHERE id = 2; DELETE FROM orders WHERE id = 30")
    assert shop.column("SELECT order_id FROM notes") == [10]
    shop.release(hold)
    app.execute("TRUNCATE users CASCADE")


def test_the_other_guarded_tables_are_named(shop):
    assert "also guarding public.users, public.notes, public.reviews" in shop.notices[-1]
    assert shop.rows("SELECT target, complete FROM retention.guards") == [("public.orders", True)]


def test_a_delete_waits_for_a_hold_that_is_being_placed(shop, app):
    legal = shop.session()
    with legal.connection.transaction():
        legal.hold("user", 1)
        deleting = in_background(app.execute, "DELETE FROM orders")
        shop.wait_until_blocked(app)
    with refused():
        deleting.result()


@pytest.mark.parametrize("level", LEVELS[1:])
def test_an_old_snapshot_cannot_miss_a_hold_or_a_new_owner(shop, app, level):
    for rival in (
        lambda: shop.hold("user", 1),
        lambda: shop.execute("UPDATE orders SET user_id = 1"),
    ):
        app.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT FROM notes")
        rival()
        with pytest.raises(psycopg.errors.SerializationFailure):
            app.execute("DELETE FROM notes WHERE order_id = 20")
        app.execute("ROLLBACK")


def test_a_purge_is_not_checked_again_but_what_its_triggers_do_is(shop):
    shop.select("set_delete_policy", "order", "orders", clock="at", keep="1 year")
    shop.hold("user", 1)
    shop.execute("""
        CREATE FUNCTION sweep() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN DELETE FROM public.notes; RETURN NULL; END';
        CREATE TRIGGER sweep AFTER DELETE ON orders FOR EACH ROW EXECUTE FUNCTION sweep()""")
    with pytest.raises(psycopg.errors.RestrictViolation):
        as_our_own(shop, "DELETE FROM public.orders WHERE id = 20", may_write=False)
    shop.purge()
    assert shop.value("SELECT count(*) FROM notes") == 3
    # Any check would now fail, since it cannot be planned.
    shop.execute("""
        DROP TRIGGER sweep ON orders;
        TRUNCATE retention._guard_check;
        ALTER FUNCTION retention._plan_check RENAME TO _no_check""")
    shop.purge()
    assert shop.column("SELECT id FROM orders") == [10]
    assert shop.value("SELECT count(*) FROM retention._own_statement") == 0


def test_a_trim_does_not_open_the_guard_for_the_rest_of_its_transaction(shop):
    shop.select("set_delete_policy", "newest", "orders", keep_newest=1, order_by="id")
    shop.hold("user", 1)
    with refused(), shop.connection.transaction():
        assert shop.value("SELECT retention.trim_versions('newest')") == 1
        shop.execute("DELETE FROM orders")


def test_doctor_mends_a_guard_that_was_switched_off(shop):
    shop.hold("user", 1)
    shop.execute("ALTER TABLE users DISABLE TRIGGER USER")
    (finding,) = (row for row in shop.select("doctor") if "guard" in row.problem)
    shop.execute(finding.fix)
    with refused():
        shop.execute("DELETE FROM users")


def test_guarding_again_changes_nothing_and_unguard_leaves_what_others_need(shop):
    history = "SELECT count(*) FROM retention.policy_history WHERE object = 'guard'"
    shop.select("guard", "orders")
    assert shop.value(history) == 1
    shop.select("guard", "notes")
    shop.select("unguard", "orders")
    shop.hold("user", 1)
    with refused():
        shop.execute("DELETE FROM orders")
    with pytest.raises(psycopg.errors.UndefinedObject):
        shop.select("unguard", "orders")
    shop.select("unguard", "notes")
    assert shop.value("SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'pg_retention%'") == 0


def test_an_operator_needs_the_trigger_privilege(shop):
    role = f"operator_{shop.name}"
    shop.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    shop.select("grant_access", role, "operator")
    operator = shop.session(role)
    for function in ("guard", "unguard"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="triggers"):
            operator.select(function, "orders")
    shop.execute(f"GRANT TRIGGER ON ALL TABLES IN SCHEMA public TO {role}")
    operator.select("unguard", "orders")
    operator.select("guard", "orders")
    shop.hold("user", 1)
    with refused():
        shop.execute("DELETE FROM notes")
    shop.execute(f"REVOKE SELECT ON users FROM {role}")
    with refused():
        shop.execute("DELETE FROM notes")
    shop.execute("DELETE FROM notes WHERE order_id = 20")


def test_it_works_in_a_restored_database_before_anyone_resumes(shop):
    shop.hold("user", 1)
    bindir = shop.cluster.bindir
    dump = subprocess.run([bindir / "pg_dump", shop.dsn], capture_output=True, check=True).stdout
    with Database.created(shop.cluster, f"{shop.name}_copy", "template0") as copy:
        restore = [bindir / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", copy.dsn]
        subprocess.run(restore, input=dump, capture_output=True, check=True)
        with refused():
            copy.execute("DELETE FROM orders")
        copy.execute("DELETE FROM orders WHERE id = 20")
        assert copy.session().column("SELECT complete FROM retention.guards") == [True]


def test_rotation_moves_held_rows_and_drops_free_partitions_under_a_guard(db):
    db.execute("""
        CREATE TABLE logs (user_id int, at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE rest PARTITION OF logs DEFAULT;
        CREATE TABLE free PARTITION OF logs FOR VALUES FROM ('2020-01-01Z') TO ('2020-02-01Z');
        CREATE TABLE pinned PARTITION OF logs FOR VALUES FROM ('2020-02-01Z') TO ('2020-03-01Z');
        INSERT INTO logs VALUES (1, now()), (2, '2020-01-09'), (1, '2020-02-09'), (2, '2020-02-09');
        SELECT retention.set_subject('logs', 'user', 'user_id'), retention.guard('logs')""")
    db.hold("user", 1)
    db.select("set_partition_policy", "log", "logs", keep="14 days")
    db.purge()
    assert db.column("SELECT user_id FROM logs") == [1, 1]
    assert db.rows("SELECT to_regclass('free'), count(*) FROM rest") == [(None, 0)]
    current = db.value("SELECT tableoid::regclass::text FROM logs ORDER BY at DESC LIMIT 1")
    with refused():
        db.execute(f"DELETE FROM {current}")


def test_a_function_in_a_policy_cannot_delete_past_a_guard(db):
    db.execute("""
        CREATE TABLE cases AS SELECT 1 AS user_id;
        CREATE TABLE jobs AS SELECT now() - interval '9 days' AS at;
        CREATE FUNCTION tidy() RETURNS boolean LANGUAGE sql
            AS 'DELETE FROM public.cases; SELECT true';
        SELECT retention.set_subject('cases', 'user', 'user_id'), retention.guard('cases')""")
    db.hold("user", 1)
    db.select("set_delete_policy", "job", "jobs", clock="at", keep="1 day", only_if="tidy()")
    with pytest.raises(psycopg.errors.RestrictViolation):
        as_our_own(db, "SELECT public.tidy()", may_write=True)
    db.purge()
    assert db.value("SELECT count(*) FROM cases") == 1
