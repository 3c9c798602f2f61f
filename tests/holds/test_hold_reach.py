"""Schemas, and changes to them, in which a hold could lose its way to a row."""

from contextlib import contextmanager

import psycopg
import pytest
from database import Database
from outcomes import ago, ids, purge_as_planned, refused

OLD = ago(365)
SESSIONS = f"""
CREATE TABLE sessions (id int PRIMARY KEY, user_id int, note text, at timestamptz);
CREATE TABLE events (id int, session_id int, at timestamptz);
INSERT INTO sessions VALUES (1, 42, 'x', {OLD}), (2, 7, 'x', {OLD});
INSERT INTO events VALUES (1, 1, {OLD}), (2, 2, {OLD});
SELECT retention.set_subject(
    'events', 'user', '(SELECT x.user_id FROM sessions AS x WHERE x.id = t.session_id)');
"""


def expire(db, table, kind="delete", **more):
    db.select(f"set_{kind}_policy", table, table, clock="at", keep="30 days", **more)


def hold_table(db, table):
    db.select("place_table_hold", table, reason="case", actor="legal")


def hold_lines_through_a_link(db):
    db.execute(f"""
        CREATE TABLE accounts (id int PRIMARY KEY);
        CREATE TABLE orders (id int PRIMARY KEY, account int REFERENCES accounts);
        CREATE TABLE lines (id int REFERENCES orders ON DELETE CASCADE, at timestamptz);
        INSERT INTO accounts VALUES (1); INSERT INTO orders VALUES (1, 1);
        INSERT INTO lines VALUES (1, {OLD});
        SELECT retention.set_subject('accounts', 'user', 'id');
        SELECT retention.set_link('accounts', 'orders', 'delete')""")
    expire(db, "lines")
    db.hold("user", 1)


def test_a_hold_passes_down_through_a_link_and_then_a_key(db):
    hold_lines_through_a_link(db)
    db.execute(f"""
        CREATE TABLE notes (id int, line int NOT NULL, at timestamptz);
        INSERT INTO notes VALUES (1, 1, {OLD}), (2, 2, {OLD});
        SELECT retention.set_link('lines', 'notes', 'delete', 'c.line = p.id', approval => 'A')""")
    expire(db, "notes")
    db.purge()
    assert (ids(db, "lines"), ids(db, "notes")) == ([1], [1])


def test_a_stale_link_far_above_a_table_stops_its_policy(db):
    hold_lines_through_a_link(db)
    db.execute("ALTER TABLE accounts RENAME TO customers")
    with refused("public.accounts was dropped or renamed"):
        db.purge()
    assert ids(db, "lines") == [1]


def test_a_key_of_a_half_detached_partition_stops_its_parents_policy(db):
    key = "(FOREIGN KEY (id) REFERENCES users ON DELETE CASCADE)"
    db.execute(f"""
        CREATE TABLE users (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE lines (id int, who int, shard int) PARTITION BY LIST (shard);
        CREATE TABLE lines_1 PARTITION OF lines {key} FOR VALUES IN (1);
        CREATE TABLE lines_2 PARTITION OF lines {key} FOR VALUES IN (2);
        INSERT INTO users VALUES (1, {OLD}); INSERT INTO lines VALUES (1, 42, 1);
        SELECT retention.set_subject('lines', 'user', 'who')""")
    expire(db, "users")
    reader, detacher = db.session(), db.session()
    reader.execute("BEGIN; SELECT FROM lines")
    detacher.execute("SET lock_timeout = '50ms'")
    with pytest.raises(psycopg.errors.LockNotAvailable):
        detacher.execute("ALTER TABLE lines DETACH PARTITION lines_1 CONCURRENTLY")
    reader.execute("COMMIT")
    db.hold("user", 42)
    with refused("public.lines_1 is being detached"):
        db.purge()
    assert ids(db, "lines_1") == [1]


@pytest.mark.parametrize(
    "policy", [{}, {"kind": "clear", "columns": ["user_id"], "anonymize": True}]
)
def test_a_policy_may_not_take_what_a_subjects_subquery_reads(db, policy):
    db.execute(SESSIONS)
    with refused("finds rows of public.events through public.sessions", hint="set_subject"):
        expire(db, "sessions", **policy)
    db.select("set_subject", "sessions", "user", "user_id")
    expire(db, "sessions", **policy)
    expire(db, "events")
    db.hold("user", 42)
    db.purge()
    db.purge()
    assert 1 in ids(db, "events")


def test_a_policy_stops_once_a_hold_relies_on_a_subquery_declared_after_it(db):
    db.execute(SESSIONS.partition("SELECT retention")[0])
    expire(db, "sessions")
    db.execute("SELECT retention" + SESSIONS.partition("SELECT retention")[2])
    db.hold("user", 42)
    with refused("finds rows of public.events through public.sessions"):
        db.purge()
    assert ids(db, "sessions") == [1, 2]


def test_a_subjects_subquery_allows_what_leaves_its_answer_alone(db):
    db.execute(f"{SESSIONS} ALTER TABLE events ADD FOREIGN KEY (session_id) REFERENCES sessions")
    db.select("set_link", "sessions", "events", "delete")
    db.select("set_clear_policy", "note", "sessions", clock="at", keep="9 days", columns=["note"])
    expire(db, "sessions")
    db.hold("user", 42)
    purge_as_planned(db)
    assert ids(db, "events") == [1]


@pytest.mark.parametrize(
    ("subquery", "purged"),
    [
        ("SELECT x.who FROM logins AS x WHERE x.id = t.session_id", "sessions"),
        ("SELECT x.session_id FROM events AS x WHERE x.id = t.id - 1", "events"),
    ],
)
def test_a_subquery_is_seen_through_a_view_and_on_its_own_table(db, subquery, purged):
    db.execute(SESSIONS.partition("SELECT retention")[0])
    db.execute("CREATE VIEW logins AS SELECT id, user_id AS who FROM sessions")
    db.select("set_subject", "events", "user", f"({subquery})")
    with refused(f"finds rows of public.events through public.{purged}"):
        expire(db, purged)


@pytest.mark.parametrize(
    ("table", "subquery"),
    [
        ("accounts", "SELECT min(o.user_id) FROM orders o WHERE o.account_id = t.id"),
        (
            "lines",
            "SELECT a.user_id FROM orders o JOIN accounts a ON a.id = o.account_id"
            " WHERE o.id = t.order_id",
        ),
    ],
)
def test_a_subquery_may_follow_keys_up_or_down(db, table, subquery):
    db.execute(f"""
        CREATE TABLE accounts (id int PRIMARY KEY, user_id int, at timestamptz DEFAULT {OLD});
        CREATE TABLE orders (
            id int PRIMARY KEY, user_id int, account_id int REFERENCES accounts ON DELETE CASCADE);
        CREATE TABLE lines (order_id int REFERENCES orders ON DELETE CASCADE);
        INSERT INTO accounts VALUES (1, 42), (2, 7);
        INSERT INTO orders VALUES (1, 42, 1), (2, 7, 2); INSERT INTO lines VALUES (1), (2)""")
    db.select("set_subject", table, "user", f"({subquery})")
    expire(db, "accounts")
    db.hold("user", 42)
    purge_as_planned(db)
    assert ids(db, "lines", "order_id") == [1]


def test_a_subject_cannot_be_read_from_the_whole_row(db):
    db.execute("CREATE TABLE events (who text)")
    with refused("whole row", hint="Name the columns"):
        db.select("set_subject", "events", "user", "to_jsonb(t) ->> 'who'")


@contextmanager
def resumed_copy(db):
    db.close()
    with Database.created(db.cluster, f"{db.name}_copy", template=db.name) as copy:
        copy.select("resume")
        yield copy


@pytest.mark.parametrize("successor", ["", "CREATE TABLE cases (id int)"])
def test_a_copy_keeps_the_hold_on_a_table_that_was_renamed(db, successor):
    db.execute(f"CREATE TABLE cases AS SELECT 1 AS id, {OLD} AS at")
    hold_table(db, "cases")
    db.execute(f"ALTER TABLE cases RENAME TO archive; {successor}")
    expire(db, "archive")
    with resumed_copy(db) as copy:
        copy.purge()
        assert ids(copy, "archive") == [1]


def test_a_copy_keeps_a_policy_stopped_while_a_childs_subject_is_stale(db):
    db.execute(f"""
        CREATE TABLE orders (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE lines (id int REFERENCES orders ON DELETE CASCADE, who int);
        INSERT INTO orders VALUES (1, {OLD}); INSERT INTO lines VALUES (1, 42);
        SELECT retention.set_subject('lines', 'user', 'who')""")
    expire(db, "orders")
    db.hold("user", 42)
    db.execute("ALTER TABLE lines RENAME TO items")
    db.call("maintain")
    with resumed_copy(db) as copy:
        with refused("public.lines was dropped or renamed"):
            copy.purge()
        assert ids(copy, "items") == [1]


def test_a_copy_keeps_a_policy_stopped_while_a_link_is_stale(db):
    hold_lines_through_a_link(db)
    db.execute("ALTER TABLE orders RENAME TO purchases")
    db.call("maintain")
    with resumed_copy(db) as copy:
        with refused("public.orders was dropped or renamed"):
            copy.purge()
        assert ids(copy, "lines") == [1]


def test_a_rename_that_was_undone_stops_nothing_in_a_copy(db):
    hold_lines_through_a_link(db)
    db.execute("ALTER TABLE orders RENAME TO purchases")
    db.call("maintain")
    db.execute("ALTER TABLE purchases RENAME TO orders")
    with resumed_copy(db) as copy:
        assert [row.held for row in copy.plan()] == [1]


def test_rows_stay_in_a_held_default_partition_that_was_renamed(db):
    db.execute("""
        CREATE TABLE lines (id int, at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE rest PARTITION OF lines DEFAULT; INSERT INTO lines VALUES (1, now())""")
    hold_table(db, "rest")
    db.execute("ALTER TABLE rest RENAME TO lines_default")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    assert ids(db, "lines_default") == [1]


def test_a_child_of_two_periods_stays_while_either_is_held(db):
    db.execute(f"""
        CREATE TABLE plans (id int4range, valid daterange, who int, at timestamptz);
        CREATE TABLE uses (id int4range, valid daterange);
        INSERT INTO plans VALUES
            ('[1,2)', '[2019-01-01,2020-01-01)', 1, {OLD}), ('[1,2)', '[2020-01-01,)', 2, now());
        INSERT INTO uses VALUES ('[1,2)', '[2019-06-01,2020-06-01)');
        SELECT retention.set_subject('plans', 'user', 'who')""")
    if db.is_18:
        db.execute("""
            ALTER TABLE plans ADD PRIMARY KEY (id, valid WITHOUT OVERLAPS);
            ALTER TABLE uses ADD FOREIGN KEY (id, PERIOD valid) REFERENCES plans""")
    match = None if db.is_18 else "c.id = p.id AND c.valid && p.valid"
    db.select("set_link", "plans", "uses", "delete", match=match)
    expire(db, "plans")
    db.hold("user", 2)
    assert purge_as_planned(db) == {}
    assert len(ids(db, "uses")) == 1


@pytest.mark.parametrize("bounds", ["DEFAULT", "FOR VALUES FROM (MINVALUE) TO (now())"])
def test_a_hold_through_one_partitions_own_key_also_reaches_the_next(db, bounds):
    db.execute(f"""
        CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
        CREATE TABLE lines (id int, at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE first PARTITION OF lines
            (FOREIGN KEY (id) REFERENCES users ON DELETE CASCADE) {bounds};
        INSERT INTO lines VALUES (1, now() - interval '1 microsecond');
        SELECT retention.set_subject('users', 'user', 'id')""")
    db.hold("user", 1)
    db.select("set_partition_policy", "line", "lines", keep="1 day")
    db.execute("INSERT INTO lines VALUES (1, now() + interval '40 days')")
    assert db.planned(as_of=db.value("SELECT now() + interval '1 year'")) == {}
