"""Guards as names, types and authors change: unheld rows still go, and held rows still stay."""

import subprocess
from contextlib import contextmanager

import forms
import psycopg
import pytest
from database import Database, in_background
from running import try_to_purge

SHOP = """
    CREATE TABLE users (id int PRIMARY KEY, mail text);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE);
    CREATE TABLE notes (id int, order_id int);
    INSERT INTO users SELECT n, 'U' || n FROM generate_series(1, 9) AS n;
    INSERT INTO orders SELECT n, n FROM generate_series(1, 9) AS n;
    INSERT INTO notes SELECT n, n FROM generate_series(1, 9) AS n"""
DECLARATIONS = """
    SELECT retention.set_subject('users', 'user', 'id');
    SELECT retention.set_subject('users', 'mail', 'lower(mail)');
    SELECT retention.set_link('orders', 'notes', 'delete', match => 'c.order_id = p.id');
    SELECT retention.set_minimum('tax', 'orders', 'to_timestamp(id + 1e9)', '1 day',
        only_if => 'id > 0');
    SELECT retention.guard('notes');
    SELECT retention.place_hold('user', '1', 'case', 'legal');
    SELECT retention.place_hold('mail', 'u2', 'case', 'legal')"""
RENAMES = """
    CREATE SCHEMA crm;
    ALTER TABLE users SET SCHEMA crm;
    ALTER TABLE crm.users RENAME id TO "User's id";
    ALTER TABLE crm.users RENAME mail TO address;
    ALTER TABLE orders RENAME TO purchases;
    ALTER TABLE notes RENAME order_id TO purchase_id"""


def refused():
    return pytest.raises(psycopg.errors.RestrictViolation, match="on hold")


def assert_tells_rows_apart(db, free=9):
    for held in (1, 2):
        with refused():
            db.execute(f"DELETE FROM notes WHERE id = {held}")
    assert db.execute(f"DELETE FROM notes WHERE id = {free}").rowcount == 1


@contextmanager
def without_the_planner(db):
    """Any call of Python fails, until the block's changes are rolled back."""
    with db.connection.transaction(force_rollback=True):
        db.execute("ALTER FUNCTION retention._python RENAME TO _no_python")
        yield


@contextmanager
def restored(db):
    bindir = db.cluster.bindir
    dump = subprocess.run([bindir / "pg_dump", db.dsn], capture_output=True, check=True).stdout
    with Database.created(db.cluster, f"{db.name}_copy", "template0") as copy:
        restore = [bindir / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", copy.dsn]
        subprocess.run(restore, input=dump, capture_output=True, check=True)
        yield copy


@pytest.fixture
def shop(db):
    db.execute(f"{SHOP}; {DECLARATIONS}")
    return db


def test_the_applications_statements_do_not_call_the_planner(shop):
    shop.execute(RENAMES)
    shop.execute("INSERT INTO notes SELECT n, n FROM generate_series(100, 400) AS n")
    shop.select("set_subject", "notes", "note", "id")
    with without_the_planner(shop):
        shop.hold("note", 3)
        for statement in ("DELETE FROM notes WHERE id = 3", "DELETE FROM notes", "TRUNCATE notes"):
            with refused(), shop.connection.transaction():
                shop.execute(statement)
        shop.execute("DELETE FROM notes WHERE id = 4; DELETE FROM notes WHERE id >= 100")


def test_renames_before_and_after_a_restore_are_followed(shop):
    shop.execute(RENAMES)
    if forms.is_managed():
        # No event trigger has told the dump of the new names.
        with restored(shop) as copy, refused():
            copy.execute("DELETE FROM notes WHERE id = 1")
        shop.call("maintain")
    with restored(shop) as copy:
        if forms.is_managed():
            # With no event trigger, it takes a statement to find the columns of the copy.
            assert_tells_rows_apart(copy, 6)
        copy.execute("ALTER TABLE crm.users RENAME address TO email")
        assert_tells_rows_apart(copy, 9)
        copy.execute("ALTER TABLE purchases RENAME TO sales")
        assert_tells_rows_apart(copy, 8)
        copy.session().select("resume")
        assert_tells_rows_apart(copy, 7)


def test_an_old_snapshot_does_not_plan_with_old_names(shop):
    app = shop.session()
    app.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    shop.execute("ALTER TABLE users RENAME TO people")
    with refused() if forms.is_managed() else pytest.raises(psycopg.errors.SerializationFailure):
        app.execute("DELETE FROM notes WHERE id = 1")


def test_a_check_that_waits_for_a_swap_of_tables_is_repeated(shop):
    app, migration = shop.session(), shop.session()
    migration.execute("BEGIN; ALTER TABLE users RENAME TO people; CREATE TABLE users (LIKE people)")
    deleting = in_background(app.execute, "DELETE FROM notes WHERE id = 2")
    shop.wait_until_blocked(app)
    migration.execute("COMMIT")
    with refused():
        deleting.result()


def test_a_check_that_is_missing_is_planned_again(shop):
    # A dump of 0.1.0 has none.
    shop.execute("TRUNCATE retention._guard_check, retention._guard_change")
    assert_tells_rows_apart(shop)
    with without_the_planner(shop):
        shop.execute("DELETE FROM notes WHERE id = 8")


@pytest.fixture
def authored(db):
    """The shop belongs to one role, and another has declared everything."""
    db.execute(f"""
        CREATE ROLE owner_{db.name} LOGIN; CREATE ROLE author_{db.name} LOGIN;
        GRANT CREATE ON SCHEMA public TO owner_{db.name};
        SELECT retention.grant_access('author_{db.name}', 'operator')""")
    db.session(f"owner_{db.name}").execute(
        f"{SHOP}; GRANT ALL ON ALL TABLES IN SCHEMA public TO author_{db.name}"
    )
    db.session(f"author_{db.name}").execute(DECLARATIONS)
    return db


LEAVES = "REASSIGN OWNED BY {author} TO postgres; DROP OWNED BY {author}; DROP ROLE {author}"
DEPARTURES = {
    "renamed": "ALTER ROLE {author} RENAME TO {author}_2",
    "dropped": "DROP OWNED BY {author}; DROP ROLE {author}",
    "succeeded": LEAVES,
    "reassigned": "REASSIGN OWNED BY {author} TO postgres",
    "no operator": "SELECT retention.revoke_access('{author}', 'operator')",
    "no reader": "REVOKE ALL ON ALL TABLES IN SCHEMA public FROM {author}",
}


@pytest.mark.parametrize("departure", DEPARTURES)
def test_a_guard_outlasts_its_author(authored, departure):
    authored.superuser.execute(DEPARTURES[departure].format(author=f"author_{authored.name}"))
    app = authored.session(f"owner_{authored.name}")
    assert_tells_rows_apart(app)
    app.execute("SET default_transaction_isolation = 'repeatable read'")
    assert_tells_rows_apart(app, 8)
    superusers = """SELECT FROM retention._guard_check AS c, pg_proc AS p, pg_roles AS r
        WHERE c.rel = 'notes'::regclass AND p.oid = to_regproc(c.routine)
            AND r.oid = p.proowner AND r.rolsuper"""
    assert authored.rows(superusers) == []


def tick_if_managed(db):
    """There the application's connection cannot make a function that runs as an author."""
    if forms.is_managed():
        db.call("maintain")


def test_an_authors_function_runs_only_as_its_author(authored):
    author, app = f"author_{authored.name}", authored.session(f"owner_{authored.name}")
    authored.execute("""
        CREATE FUNCTION writer(id int) RETURNS int LANGUAGE plpgsql STABLE AS $$ BEGIN
            RAISE NOTICE 'as %', current_user; RETURN id; END $$""")
    authored.session(author).select("set_subject", "notes", "writer", "writer(id)")
    hold = authored.hold("writer", 3)
    authored.execute(f"ALTER ROLE {author} RENAME TO {author}_2")
    tick_if_managed(authored)
    app.execute("DELETE FROM notes WHERE id = 4")
    authored.superuser.execute(LEAVES.format(author=f"{author}_2"))
    # Any row could now be the writer's.
    with refused():
        app.execute("DELETE FROM notes WHERE id = 5")
    assert any("guard cannot check" in row.problem for row in authored.select("doctor"))
    authored.release(hold)
    tick_if_managed(authored)
    assert_tells_rows_apart(app)
    notices = authored.notices + app.notices
    assert {notice for notice in notices if notice[:3] == "as "} == {f"as {author}_2"}


def test_a_partition_with_held_rows_cannot_be_detached_concurrently_or_dropped(db):
    db.execute("""
        CREATE TABLE lines (who int) PARTITION BY LIST (who);
        CREATE TABLE line PARTITION OF lines FOR VALUES IN (1);
        CREATE TABLE line_2 PARTITION OF lines FOR VALUES IN (2);
        INSERT INTO lines VALUES (1), (2);
        SELECT retention.set_subject('lines', 'user', 'who'), retention.guard('lines')""")
    db.hold("user", 1)
    with refused():
        db.execute("ALTER TABLE lines DETACH PARTITION public.line CONCURRENTLY")
    with refused():
        db.execute("DROP TABLE line")
    db.execute("ALTER TABLE lines DETACH PARTITION line_2 CONCURRENTLY")
    assert db.column("SELECT who FROM lines") == [1]


def test_the_only_guarded_table_cannot_be_dropped(db):
    db.execute("""
        CREATE TABLE cases AS SELECT 1 AS who;
        SELECT retention.set_subject('cases', 'user', 'who'), retention.guard('cases')""")
    db.hold("user", 1)
    for statement in ("DROP TABLE cases", "DROP SCHEMA public CASCADE"):
        with refused():
            db.execute(statement)


def test_a_table_with_held_rows_does_not_go_with_its_extension(db):
    db.execute("""
        CREATE EXTENSION tcn; CREATE TABLE cases AS SELECT 1 AS who;
        ALTER EXTENSION tcn ADD TABLE cases;
        SELECT retention.set_subject('cases', 'user', 'who'), retention.guard('cases')""")
    db.hold("user", 1)
    with refused():
        db.execute("DROP EXTENSION tcn")
    db.execute("ALTER EXTENSION tcn DROP TABLE cases; DROP EXTENSION tcn")


def test_no_cascade_drops_the_column_by_which_a_hold_finds_rows(db):
    db.execute("""
        CREATE EXTENSION citext; CREATE DOMAIN code AS int; CREATE DOMAIN unused AS int;
        CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN $1 * 2;
        CREATE TABLE cases (mail citext, who code, n int, other unused,
            even int GENERATED ALWAYS AS (twice(n)) STORED);
        INSERT INTO cases VALUES ('2', 2, 1);
        SELECT retention.set_subject('cases', c, c), retention.place_hold(c, '2', 'case', 'legal')
        FROM unnest('{mail, who, even}'::text[]) AS c;
        SELECT retention.guard('cases')""")
    for dropped in ("EXTENSION citext", "DOMAIN code", "FUNCTION twice"):
        with refused():
            db.execute(f"DROP {dropped} CASCADE")
    db.execute("DROP DOMAIN unused CASCADE")


def migrate(db, language, statement):
    """Run a statement by itself, or in a function whose call does not show it."""
    if language:
        body = statement if language == "sql" else f"BEGIN {statement}; END"
        db.execute(f"CREATE OR REPLACE FUNCTION m() RETURNS void LANGUAGE {language} AS $${body}$$")
    db.execute("SELECT m()" if language else statement)


def test_no_function_and_no_dropped_index_takes_held_rows_from_a_guard(db):
    db.execute("""
        CREATE TABLE orders (id int, user_id int); CREATE UNIQUE INDEX number ON orders (id);
        CREATE TABLE notes (order_id int NOT NULL CONSTRAINT its_order REFERENCES orders (id));
        INSERT INTO orders VALUES (1, 1); INSERT INTO notes VALUES (1);
        CREATE INDEX other ON notes (order_id);
        SELECT retention.set_subject('orders', 'user', 'user_id'), retention.guard('notes')""")
    db.hold("user", 1)
    db.execute("DROP INDEX CONCURRENTLY other -- without cascade")
    for language, statement in (
        ("sql", "DROP TABLE notes"),
        ("sql", "ALTER TABLE notes DROP CONSTRAINT its_order"),
        (None, "DROP INDEX number CASCADE"),
    ):
        with pytest.raises(psycopg.errors.RestrictViolation):
            migrate(db, language, statement)


@pytest.mark.parametrize("language", [None, "sql", "plpgsql"])
def test_a_dump_that_follows_a_rename_at_once_keeps_the_tables_hold(db, language):
    db.execute("""
        CREATE TABLE orders (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE notes (order_id int REFERENCES orders ON DELETE CASCADE);
        INSERT INTO orders VALUES (1, '2020-01-01'); INSERT INTO notes VALUES (1);
        SELECT retention.set_delete_policy('orders', 'orders', clock => 'at', keep => '1 day');
        SELECT retention.place_table_hold('notes', 'case', 'legal')""")
    migrate(db, language, "ALTER TABLE notes RENAME TO remarks")
    with restored(db) as copy:
        copy.select("resume")
        try_to_purge(copy)
        assert copy.column("TABLE remarks") == [1]
