"""A replaced function or view stops the policies that rely on it, until that is approved."""

import psycopg
import pytest
from command import run
from database import in_background
from outcomes import refused
from running import NEW, OLD, count, create_table, restored, states

SCHEMA = """
    CREATE FUNCTION limit_of() RETURNS int LANGUAGE sql AS 'SELECT 10';
    CREATE VIEW inner_limit AS SELECT limit_of() AS n;
    CREATE VIEW outer_limit AS SELECT n FROM inner_limit;
    CREATE FUNCTION by_string(int) RETURNS bool LANGUAGE plpgsql
        AS 'BEGIN RETURN $1 <= (SELECT n FROM outer_limit); END';
    CREATE FUNCTION by_tree(int, int DEFAULT 0) RETURNS bool RETURN $1 <= limit_of() + $2;
    CREATE OPERATOR <<< (FUNCTION = by_tree, LEFTARG = int, RIGHTARG = int)"""
WIDEN = "CREATE OR REPLACE FUNCTION limit_of() RETURNS int LANGUAGE sql AS 'SELECT 50'"


@pytest.fixture
def db(db):
    create_table(db)
    db.execute(SCHEMA)
    return db


def declare(db, only_if=None, **more):
    db.select(
        "set_delete_policy", "events", "events", clock="at", keep="1 day", only_if=only_if, **more
    )


def assert_stopped(db, words="function public.limit_of()"):
    before = count(db)
    (status,) = db.rows("SELECT * FROM retention.status")
    assert (status.state, words in status.problem) == ("broken", True), status
    with refused("was replaced"):
        db.purge()
    assert count(db) == before


@pytest.mark.parametrize(
    "only_if", ["id <= (SELECT n FROM outer_limit)", "by_string(id)", "id <<< 0"]
)
def test_a_replaced_function_widens_no_purge_until_it_is_approved(db, only_if):
    declare(db, only_if)
    db.execute(WIDEN)
    assert_stopped(db)
    with refused("needs an approval"):
        declare(db, only_if)
    declare(db, only_if, approval="CHG-1")
    db.purge()
    assert count(db) == OLD + NEW - 50


def test_a_replaced_view_or_default_stops_it_and_the_old_one_starts_it_again(db):
    declare(db, "by_string(id) AND by_tree(id)")
    db.execute("CREATE OR REPLACE VIEW inner_limit AS SELECT limit_of() + 1 AS n")
    assert_stopped(db, "view public.inner_limit")
    db.execute("CREATE  OR  REPLACE  VIEW  inner_limit AS  select public.limit_of() n")
    assert states(db) == {"events": "failing"}
    db.purge()
    db.execute(
        "CREATE OR REPLACE FUNCTION by_tree(int, int DEFAULT 9) RETURNS bool"
        " RETURN $1 <= limit_of() + $2"
    )
    assert_stopped(db, "function public.by_tree(integer, integer)")


KEEPERS = {
    "subject": ("set_subject", ("events", "user", "user_id + limit_of()"), {}),
    "minimum": (
        "set_minimum",
        ("tax", "events"),
        {"clock": "at", "keep": "1 year", "only_if": "id > limit_of()"},
    ),
    "link": ("set_link", ("events", "bills", "protect", "c.id + limit_of() = p.id"), {}),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_replaced_function_frees_no_row_until_it_is_approved(db, keeper):
    function, leading, named = KEEPERS[keeper]
    db.execute("CREATE TABLE bills AS SELECT 1 AS id")
    db.select(function, *leading, **named)
    declare(db)
    if keeper == "subject":
        db.hold("user", 11)
    db.execute(WIDEN)
    assert_stopped(db)
    with refused("needs an approval"):
        db.select(function, *leading, **named)
    db.select(function, *leading, **named, approval="CHG-1")
    db.purge()
    assert count(db) < OLD + NEW


def test_two_minimums_are_approved_in_turn(db):
    arguments = {"clock": "at", "keep": "1 year", "only_if": "id > 90 + limit_of()"}
    for name in "ab":
        db.select("set_minimum", name, "events", **arguments)
    db.execute(WIDEN)
    for name in "ab":
        db.select("set_minimum", name, "events", **arguments, approval="CHG-1")
    declare(db)
    db.purge()
    assert count(db) == NEW


def test_a_function_that_is_replaced_while_a_batch_waits_takes_nothing(db):
    declare(db, "id <= limit_of()")
    db.select("configure", lock_timeout="1 minute")
    migration, purger = db.session(), db.session()
    with migration.connection.transaction():
        migration.execute(f"LOCK events IN SHARE MODE; {WIDEN}")
        purge = in_background(purger.purge)
        db.wait_until_blocked(purger)
    assert isinstance(purge.exception(), psycopg.Error)
    assert count(db) == OLD + NEW


def test_a_function_that_is_replaced_while_a_partition_is_counted_drops_nothing(db):
    db.execute("""
        CREATE TABLE lines (n int, at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE old PARTITION OF lines FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
        INSERT INTO lines VALUES (1, '2020-01-05');
        CREATE FUNCTION whose(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
            LOCK events IN ACCESS SHARE MODE; RETURN $1 + limit_of(); END $$
            SET lock_timeout = 0""")
    db.select("set_subject", "lines", "user", "whose(n)")
    db.select("set_partition_policy", "lines", "lines", keep="30 days")
    db.hold("user", 11)
    migration, purger = db.session(), db.session()
    with migration.connection.transaction():
        migration.execute(f"LOCK events; {WIDEN}")
        purge = in_background(purger.purge)
        db.wait_until_blocked(purger)
    assert isinstance(purge.exception(), psycopg.Error)
    assert count(db, "lines") == 1


def test_a_policy_file_approves_a_replaced_subject_once(db, tmp_path):
    text = '[[subject]]\ntarget = "events"\nkind = "user"\nid = "user_id + limit_of()"\n'
    (tmp_path / "file").write_text(text)
    run(db, "apply", tmp_path / "file", "--confirm")
    db.execute(WIDEN)
    preview = run(db, "apply", tmp_path / "file", "--confirm", status=1).out
    assert "limit_of() has been replaced; needs approval" in preview
    run(db, "apply", tmp_path / "file", "--confirm", "--approval", "CHG-1")
    run(db, "apply", tmp_path / "file", "--check")


# A dump moves the casts of these lists, and joins the two ANDs.
REPRINTED = """
    CREATE TABLE kinds (id int, name varchar(9), since timestamptz, weight float8);
    CREATE VIEW gone AS SELECT k.id, 'x' FROM kinds AS k
        WHERE id BETWEEN 1 AND 9 AND name IN ('a', 'b') AND since < '2020-01-01' AND weight < 0.1;
    CREATE FUNCTION is_gone(int, varchar) RETURNS bool SET search_path = public, pg_temp
        BEGIN ATOMIC SELECT $2 IN ('a', 'b') OR EXISTS (SELECT 1 FROM gone WHERE id = $1); END"""


def test_no_rename_dump_or_extension_update_stops_a_policy(db, cluster):
    db.execute(f"{REPRINTED}; CREATE EXTENSION citext VERSION '1.4'")
    only_if = "is_gone(id, 'a') AND by_string(id) AND id::text::citext <> 'x'"
    declare(db, only_if)
    db.execute("ALTER EXTENSION citext UPDATE; ALTER TABLE kinds RENAME weight TO mass")
    db.execute("SET timezone = 'Asia/Tokyo'; SET extra_float_digits = -3")
    db.purge()
    with restored(db, cluster) as copy:
        copy.select("resume")
        changes = copy.value("SELECT count(*) FROM retention.policy_history")
        declare(copy, only_if)
        assert copy.value("SELECT count(*) FROM retention.policy_history") == changes
        copy.purge()
        assert states(copy) == {"events": "ok"}
    db.execute("CREATE OR REPLACE VIEW gone AS SELECT k.id, 'x' FROM kinds AS k")
    with restored(db, cluster) as copy:
        copy.select("resume")
        assert_stopped(copy, "view public.gone")


def test_a_view_reads_the_same_as_15_and_as_16_print_it(db):
    portable = "SELECT retention._portable_text(%s)"
    on_15 = (
        """ SELECT k.id,\n 'a.b'::text AS "?column?"\n FROM public.kinds k WHERE (k.id > 1.5);"""
    )
    on_16 = """ SELECT id,\n 'a.b'::text AS text\n FROM public.kinds k WHERE (id > 1.5);"""
    assert db.value(portable, on_15) == db.value(portable, on_16)
    for old, new in (("a.b", "c.b"), ("1.5", "2.5"), (">", "<")):
        assert db.value(portable, on_16.replace(old, new)) != db.value(portable, on_16)
