"""Expired rows that stay, though purges succeed. Each shows in status, and has a fix in doctor."""

from contextlib import suppress

import forms
import psycopg
import pytest
from database import in_background
from running import NEW, OLD, count, expiring, operator, states


def purge(db):
    """A purge may fail for rows that it could not take."""
    with suppress(psycopg.DatabaseError):
        db.purge()


def stall(db, words, policy="events"):
    """Assert that status and doctor both give this cause, and return doctor's fix."""
    (status,) = db.rows("SELECT * FROM retention.status WHERE policy = %s", policy)
    assert (status.state, words in status.problem) == ("behind", True), status
    (found,) = [row for row in db.select("doctor") if words in row.problem]
    assert found.severity == "error"
    return found.fix


def author_in(db):
    """In the managed form, the owner must be a member of every author."""
    session = operator(db)
    if forms.is_managed():
        db.execute(f"GRANT {session.role} TO postgres")
    return session


def run(db, fix):
    for statement in fix.split("\n"):
        db.execute(statement)


CHILDREN = {
    "no policy": ("NOT NULL REFERENCES events", None, "delete"),
    "optional key": ("REFERENCES events", None, "set_null"),
    "only_if": (
        "REFERENCES events ON DELETE CASCADE",
        {"clock": "at", "keep": "1 day", "only_if": "revoked"},
        "delete",
    ),
    "only_if, no action": (
        "NOT NULL REFERENCES events",
        {"clock": "at", "keep": "1 day", "only_if": "revoked"},
        "delete",
    ),
    "newest": (
        "REFERENCES events ON DELETE CASCADE",
        {"keep_newest": 1, "per": "event_id", "order_by": "at"},
        "delete",
    ),
}


def with_children(db, key, policy):
    expiring(db)
    db.execute(
        f"CREATE TABLE tokens (event_id int {key}, revoked bool, at timestamptz);"
        "INSERT INTO tokens SELECT id, false, at FROM events WHERE id % 10 = 1"
    )
    if policy:
        db.select("set_delete_policy", "tokens", "tokens", **policy)


@pytest.mark.parametrize(("key", "policy", "action"), CHILDREN.values(), ids=CHILDREN)
def test_children_that_never_let_go(db, key, policy, action):
    with_children(db, key, policy)
    db.purge()
    fix = stall(db, "never go")
    assert f"'{action}'" in fix
    with pytest.raises(psycopg.Error, match="approval"):
        db.execute(fix)
    db.execute(fix.replace(");", ", approval => 'CHG-1');"))
    db.purge()
    assert (count(db), states(db)["events"]) == (NEW, "ok")


@pytest.mark.parametrize("key", ["REFERENCES events", "REFERENCES events ON DELETE CASCADE"])
def test_children_that_will_expire_are_no_stall(db, key):
    with_children(db, key, {"clock": "at", "keep": "1 year", "only_if": "NOT revoked"})
    db.purge()
    assert (count(db), states(db)["events"]) == (NEW + 10, "ok")


def test_held_rows_are_no_stall_whatever_else_keeps_them(db):
    with_children(db, "REFERENCES events", None)
    db.hold("user", 1)
    db.purge()
    assert db.rows("SELECT state, held, no_clock FROM retention.status") == [("ok", 10, 0)]


def test_a_child_that_keeps_rows_of_a_large_table_or_of_a_partition(db):
    db.execute("""
        CREATE TABLE events (id int PRIMARY KEY, at timestamptz) WITH (fillfactor = 10);
        INSERT INTO events SELECT i, now() - (i = 7)::int * interval '1 year'
            FROM generate_series(1, 9000) AS i;
        CREATE INDEX ON events (at);
        CREATE TABLE lines (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at);
        CREATE TABLE old PARTITION OF lines FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
        INSERT INTO lines VALUES ('2020-01-05');
        CREATE TABLE bills (event_id int REFERENCES events, at timestamptz REFERENCES lines);
        INSERT INTO bills VALUES (7, '2020-01-05')""")
    db.select("set_delete_policy", "events", "events", clock="at", keep="30 days")
    db.select("set_partition_policy", "line", "lines", keep="30 days")
    db.purge()
    assert stall(db, 'never go by policy "events"')
    assert stall(db, 'never go by policy "line"', "line")


def test_one_kept_row_in_a_large_table_with_no_index_until_a_purge_has_taken_it(db):
    db.execute("""
        CREATE TABLE events (id int PRIMARY KEY, at timestamptz) WITH (fillfactor = 10);
        INSERT INTO events SELECT i, now() FROM generate_series(1, 25000) AS i;
        CREATE TABLE bills (event_id int REFERENCES events)""")
    db.select("set_delete_policy", "events", "events", clock="at", keep="30 days")
    # Any of these is likely to be outside both samples.
    for row in (7, 9000, 20000):
        db.execute(f"UPDATE events SET at = '2020-01-01' WHERE id = {row}")
        db.execute(f"INSERT INTO bills VALUES ({row})")
        db.purge()
        assert stall(db, "never go")
        db.execute("DELETE FROM bills")
        assert states(db) == {"events": "behind"}
        db.purge()
        assert states(db) == {"events": "ok"}


def test_a_kept_row_shows_when_it_becomes_late_and_not_before(db):
    with_children(db, "REFERENCES events", None)
    db.execute("UPDATE events SET at = now() - interval '30 days 30 hours'")
    db.purge()
    db.execute("DELETE FROM tokens")
    assert states(db) == {"events": "ok"}
    db.execute("UPDATE retention._found_stall SET late_at = late_at - interval '12 hours'")
    assert states(db) == {"events": "behind"}


@pytest.mark.parametrize("key", ["REFERENCES events", "REFERENCES events ON DELETE CASCADE"])
def test_children_with_no_clock(db, key):
    with_children(db, key, {"clock": "at", "keep": "1 day"})
    db.execute("UPDATE tokens SET at = NULL WHERE event_id = 1")
    db.purge()
    assert stall(db, "have no clock")


def test_children_whose_other_owner_never_goes_either(db):
    with_children(db, "REFERENCES events", None)
    db.execute("""
        CREATE TABLE teams (id int PRIMARY KEY, closed_at timestamptz);
        CREATE TABLE users (id int PRIMARY KEY, team_id int REFERENCES teams ON DELETE CASCADE);
        INSERT INTO teams VALUES (1, now()); INSERT INTO users VALUES (1, 1);
        ALTER TABLE tokens ADD user_id int DEFAULT 1 REFERENCES users ON DELETE CASCADE""")
    db.select("set_delete_policy", "teams", "teams", clock="closed_at", keep="1 year")
    db.purge()
    assert states(db)["events"] == "ok"
    db.execute("UPDATE teams SET closed_at = NULL")
    db.purge()
    assert stall(db, 'never go by policy "events"')


@pytest.mark.parametrize("only_if", ["is_set(revoked)", "revoked OR false"])
def test_children_whose_filter_has_another_author_or_calls_a_function(db, only_if):
    first, second = author_in(db), author_in(db)
    if forms.is_managed():
        # There, only an operator who is a member of every author has the planner.
        db.execute(f"GRANT {first.role} TO {second.role}")
    with_children(first, "REFERENCES events", None)
    first.execute(
        f"GRANT ALL ON tokens TO {second.role};"
        "CREATE FUNCTION is_set(bool) RETURNS bool RETURN $1;"
        "UPDATE tokens SET revoked = true"
    )
    author = first if "is_set" in only_if else second
    author.select("set_delete_policy", "t", "tokens", clock="at", keep="1 year", only_if=only_if)
    db.purge()
    assert states(db)["events"] == "ok"
    db.execute("UPDATE tokens SET revoked = false WHERE event_id = 11")
    db.purge()
    assert stall(db, "fail its only_if")


@pytest.mark.parametrize(
    ("column", "clock", "good", "bad"),
    [
        ("ms bigint", {"clock": "ms", "clock_unit": "ms"}, "1700000000000", "1700000000"),
        ("s bigint", {"clock": "s", "clock_unit": "s"}, "1700000000", "1700000000000"),
        (
            "id uuid",
            {"clock": "id", "clock_unit": "uuidv7"},
            "'018cd6f0-0000-7000-8000-000000000000'",
            "'018cd6f0-0000-c000-8000-000000000000'",
        ),
    ],
)
def test_a_clock_that_cannot_be_read_in_most_rows(db, column, clock, good, bad):
    db.execute(f"CREATE TABLE events ({column}); INSERT INTO events VALUES ({good}), ({good})")
    db.select("set_delete_policy", "events", "events", keep="50 years", **clock)
    db.execute(f"INSERT INTO events VALUES ({bad})")
    db.purge()
    assert states(db) == {"events": "ok"}
    db.execute(f"INSERT INTO events VALUES ({bad}), ({bad})")
    assert len(db.rows(stall(db, "cannot be read"))) == 3


@pytest.mark.parametrize(
    ("column", "unit", "unset"), [("timestamptz", None, "NULL"), ("bigint", "s", "0")]
)
def test_a_mark_of_deletion_that_most_rows_lack_is_no_stall(db, column, unit, unset):
    db.execute(f"CREATE TABLE events (deleted_at {column}); INSERT INTO events VALUES ({unset})")
    db.select("set_delete_policy", "p", "events", clock="deleted_at", clock_unit=unit, keep="1d")
    db.purge()
    assert db.rows("SELECT state, no_clock FROM retention.status") == [("ok", 1)]


@pytest.mark.parametrize("condition", ["", "WHEN (OLD.id > 0 OR OLD.id < 0)"])
def test_a_trigger_that_vetoes_deletes(db, condition):
    expiring(db)
    db.execute(
        "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
        f"CREATE TRIGGER veto BEFORE DELETE ON events FOR EACH ROW {condition}"
        " EXECUTE FUNCTION veto()"
    )
    purge(db)
    run(db, stall(db, f"could not remove {OLD} rows"))
    db.execute("DELETE FROM events")
    assert count(db) == OLD + NEW
    db.purge()
    assert (count(db), states(db)) == (NEW, {"events": "ok"})


def test_rows_that_a_finished_purge_left_and_not_those_that_came_or_were_freed_since(db):
    expiring(db)
    hold = db.hold("user", 1)
    db.purge(keep={"events": "30 days"})
    db.execute("UPDATE events SET at = '2020-01-01' WHERE id = 110")
    assert states(db) == {"events": "ok"}
    db.release(hold)
    assert states(db) == {"events": "ok"}
    db.execute("UPDATE retention._hold SET released_at = released_at - interval '1 hour'")
    db.execute("UPDATE retention._run SET terms = terms || '{\"keep\": {}}'")
    assert "left rows" in db.value("SELECT problem FROM retention.status WHERE state = 'behind'")
    (found,) = [row for row in db.select("doctor") if "overdue" in row.problem]
    db.execute(found.fix)
    assert states(db) == {"events": "ok"}


def test_a_half_detached_partition(db):
    db.execute("CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at)")
    for name, month in zip("abc", (1, 2, 3), strict=True):
        db.execute(
            f"CREATE TABLE {name} PARTITION OF events"
            f" FOR VALUES FROM ('2020-{month}-01') TO ('2020-{month + 1}-01');"
            f"INSERT INTO events VALUES ('2020-{month}-05')"
        )
    db.select("set_partition_policy", "events", "events", keep="30 days")
    reader, migration = db.session(), db.session()
    with reader.connection.transaction():
        reader.execute("TABLE events")
        detach = in_background(
            migration.execute, "ALTER TABLE events DETACH PARTITION b CONCURRENTLY"
        )
        db.wait_until_blocked(migration)
        db.execute("SELECT pg_cancel_backend(%s)", migration.pid)
        assert detach.exception()
    db.purge()
    assert db.column("SELECT relname FROM pg_class WHERE relname IN ('a', 'b', 'c')") == ["b"]
    fix = stall(db, "half detached")
    assert fix == "ALTER TABLE public.events DETACH PARTITION public.b FINALIZE;"
    db.execute(fix)
    assert states(db) == {"events": "ok"}


def test_a_policy_on_one_partition_does_not_cover_its_table(db):
    db.execute("""
        CREATE TABLE events (tenant int, at timestamptz) PARTITION BY LIST (tenant);
        CREATE TABLE one PARTITION OF events FOR VALUES IN (1) PARTITION BY RANGE (at);
        CREATE TABLE two PARTITION OF events FOR VALUES IN (2) PARTITION BY RANGE (at)""")
    db.select("set_partition_policy", "one", "one", keep="30 days")
    coverage = "SELECT covered, uncovered FROM retention.inventory"
    assert db.rows(coverage) == [(False, ["public.two"])]
    db.execute(stall(db, "no policy covers public.two", policy="one"))
    assert db.rows(coverage) == [(True, None)]
    assert "behind" not in states(db).values()


def test_a_row_policy_on_one_partition_leaves_the_others_a_warning(db):
    db.execute("""
        CREATE TABLE jobs (done bool, at timestamptz) PARTITION BY LIST (done);
        CREATE TABLE finished PARTITION OF jobs FOR VALUES IN (true);
        CREATE TABLE running PARTITION OF jobs FOR VALUES IN (false)""")
    db.select("set_delete_policy", "finished", "finished", clock="at", keep="30 days")
    db.purge()
    (found,) = [row for row in db.select("doctor") if "no policy covers" in row.problem]
    assert (found.severity, found.target) == ("warning", "public.running")
    assert states(db) == {"finished": "ok"}


def test_a_partition_without_an_end(db):
    db.execute("""
        CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE rest PARTITION OF events FOR VALUES FROM ('2020-01-01') TO (MAXVALUE);
        INSERT INTO events VALUES (now())""")
    db.select("set_partition_policy", "events", "events", keep="30 days")
    db.purge()
    assert states(db) == {"events": "ok"}
    db.execute("INSERT INTO events VALUES ('2020-01-05')")
    db.execute(stall(db, "no upper bound"))
    db.purge()
    assert (count(db), set(states(db).values())) == (1, {"ok"})


@pytest.mark.parametrize("kind", ["delete", "clear"])
def test_large_objects_that_outlive_their_rows(db, kind):
    db.execute("""
        CREATE TABLE events (at timestamptz, body oid);
        INSERT INTO events VALUES ('2020-01-01', lo_from_bytea(0, 'secret'));
        CREATE TABLE changes AS SELECT now() AS at, 'events'::regclass::oid AS changed_table""")
    cleared = {"columns": ["body"]} if kind == "clear" else {}
    db.select(f"set_{kind}_policy", "events", "events", clock="at", keep="1 day", **cleared)
    db.select("set_delete_policy", "changes", "changes", clock="at", keep="1 day")
    assert states(db)["changes"] == "waiting"
    run(db, stall(db, "of public.events stay readable"))
    db.purge()
    assert (count(db, "pg_largeobject_metadata"), states(db)["events"]) == (0, "ok")


def test_one_broken_policy_among_many_hides_nothing_of_the_others(db):
    expiring(db, "a", "b", "c")
    db.execute("ALTER TABLE b DROP COLUMN at")
    rows = db.rows("SELECT state, overdue_by IS NULL FROM retention.status")
    assert rows == [("waiting", False), ("broken", True), ("waiting", False)]


def test_a_row_whose_trigger_would_take_a_held_row_is_no_stall(db):
    expiring(db)
    db.execute("""
        CREATE TABLE files AS SELECT 7 AS event_id, 99 AS user_id;
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN DELETE FROM public.files WHERE event_id = OLD.id; RETURN OLD; END';
        CREATE TRIGGER tidy AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION tidy()""")
    db.select("set_subject", "files", "user", "user_id")
    db.hold("user", 99)
    db.purge()
    assert db.rows("SELECT state, held FROM retention.status") == [("ok", 1)]


@pytest.mark.parametrize("table", ["alone", "parent", "child"])
def test_a_lost_right_shows_before_any_purge(db, table):
    author = author_in(db)
    expiring(author, "alone", "parent")
    author.execute("CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE)")
    db.execute(f"REVOKE DELETE, UPDATE ON {table} FROM {author.role}")
    broken = [name for name, state in states(db).items() if state == "broken"]
    assert broken == [table.replace("child", "parent")]
