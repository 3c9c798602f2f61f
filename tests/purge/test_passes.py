"""One purge takes all that can go, says what stayed, and goes on where a limited one stopped."""

import pytest
from outcomes import ago, ids
from partitioned import make_lines, rotate_lines
from retention_planner.purge.cursor import Cursor


def expire(db, *tables, **more):
    for table in tables:
        db.select("set_delete_policy", table, table, clock="at", keep="30 days", **more)


def stayed(db):
    return db.rows("SELECT held, protected, no_clock FROM retention.status ORDER BY policy")


def laps(db):
    return Cursor.of(db.value("SELECT progress FROM retention._policy_state")).laps


def test_tables_that_protect_each_other_are_emptied_by_one_purge(db):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, at timestamptz DEFAULT {ago(40)}, b int);
        CREATE TABLE b (id int PRIMARY KEY, at timestamptz DEFAULT {ago(40)}, a int REFERENCES a);
        INSERT INTO a (id, b) VALUES (1, NULL), (2, 1), (3, 2);
        INSERT INTO b (id, a) VALUES (1, 1), (2, 2), (3, 3);
        ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b""")
    expire(db, "a", "b")
    db.purge()
    assert ids(db, "a") == ids(db, "b") == []
    assert db.column("SELECT state FROM retention.status") == ["ok", "ok"]


def test_a_policy_goes_again_when_another_changes_what_it_reads(db):
    db.execute(f"""CREATE TABLE a AS SELECT 1 AS id, {ago(40)} AS at; CREATE TABLE b AS TABLE a""")
    expire(db, "a", only_if="NOT EXISTS (SELECT FROM b WHERE b.id = t.id)")
    expire(db, "b")
    db.purge()
    assert ids(db, "a") == []


@pytest.mark.parametrize("order", ["i", "-i", "hashint4(i) % 1000"])
def test_a_long_chain_goes_in_a_few_laps(db, order):
    db.execute(f"""CREATE TABLE s (id int PRIMARY KEY, at timestamptz, prev int REFERENCES s);
        CREATE INDEX ON s (prev); CREATE INDEX ON s (at);
        INSERT INTO s SELECT i, {ago(40)} + ({order}) * interval '1s', nullif(i - 1, 0)
        FROM generate_series(1, 1000) AS i ORDER BY 2""")
    expire(db, "s")
    db.purge(batch_size=100)
    assert ids(db, "s") == []
    assert laps(db) <= 3


@pytest.mark.parametrize("fresh_rows", [0, 70_000])
def test_status_has_the_rows_that_stayed(db, fresh_rows):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, at timestamptz); CREATE INDEX ON a (at);
        INSERT INTO a SELECT i, CASE WHEN i > 3 THEN {ago(40)} END FROM generate_series(1, 20) AS i;
        INSERT INTO a SELECT -i, now() FROM generate_series(1, {fresh_rows}) AS i;
        CREATE TABLE pins (id int REFERENCES a); INSERT INTO pins VALUES (4), (5), (6); ANALYZE""")
    db.select("set_subject", "a", "user", "id")
    db.hold("user", 4)
    expire(db, "a")
    assert stayed(db) == [(None, None, None)]
    db.purge()
    assert stayed(db) == [(1, 2, 3)]


def test_slices_of_one_plan_repeat_nothing(db):
    make_lines(db, months=(-5, -4, -3))
    db.execute(f"CREATE TABLE a AS SELECT i AS id, {ago(40)} AS at FROM generate_series(1, 2) AS i")
    rotate_lines(db)
    db.hold("user", 1)
    expire(db, "a")
    planned, plan_id = db.planned(), db.plan()[0].plan_id
    for _ in range(40):
        db.purge(plan_id=plan_id, batch_size=1, max_duration="1 ms")
        if db.value("SELECT retention.last_run() ->> 'outcome'") == "done":
            break
        assert db.value("SELECT retention.last_run() ->> 'stop_reason'") == "max_duration"
    assert db.value("SELECT retention.last_run() ->> 'outcome'") == "done"
    assert db.audited() == planned
    assert db.value("SELECT count(DISTINCT progress -> 'lap_began') FROM retention._stage") == 2
    assert stayed(db) == [(0, 0, 0), (3, 0, 0)]


def make_threads(db):
    db.execute(f"""CREATE TABLE threads (id int PRIMARY KEY, at timestamptz DEFAULT {ago(40)});
        CREATE TABLE posts (thread int REFERENCES threads ON DELETE CASCADE, quoted int);
        INSERT INTO threads (id) VALUES (1), (2), (3);
        INSERT INTO posts VALUES (2, 1), (3, 2);
        CREATE VIEW quotes AS SELECT quoted FROM posts""")


@pytest.mark.parametrize(
    "own_posts",
    [
        "posts p WHERE p.thread = t.id AND p.quoted < 0",
        "posts p WHERE p.quoted < 0 AND t.id = p.thread",
    ],
)
def test_a_policy_that_reads_only_a_rows_own_children_takes_one_lap(db, own_posts):
    make_threads(db)
    expire(db, "threads", only_if=f"NOT EXISTS (SELECT FROM {own_posts})")
    db.purge()
    assert (ids(db, "threads"), laps(db)) == ([], 1)


@pytest.mark.parametrize(
    "quoting",
    [
        "posts p WHERE p.thread = t.id + 1",
        "posts p WHERE p.quoted = t.id",
        "posts p WHERE p.thread = t.id AND p.quoted < 0 OR p.quoted = t.id",
        "posts p WHERE (p.thread = t.id) IS FALSE AND p.quoted = t.id",
        "posts p WHERE p.thread = t.id AND false UNION SELECT FROM posts q WHERE q.quoted = t.id",
        "posts p WHERE p.thread = t.id AND false UNION SELECT FROM quotes q WHERE q.quoted = t.id",
        "posts p JOIN (SELECT t.id) o ON p.quoted = o.id"
        " WHERE p::text <> 'FROM public.posts p WHERE (p.thread = t.id)'",
    ],
    ids=["offset", "other column", "or", "negated", "second scan", "view", "in a string"],
)
def test_a_policy_that_reads_the_children_of_other_rows_goes_on_until_none_is_freed(db, quoting):
    make_threads(db)
    expire(db, "threads", only_if=f"NOT EXISTS (SELECT FROM {quoting})")
    db.purge()
    assert ids(db, "threads") == []


@pytest.mark.parametrize("has_children", [False, True])
def test_status_has_the_rows_that_stayed_where_no_other_row_can_keep_one(db, has_children):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, at timestamptz);
        INSERT INTO a SELECT i, CASE WHEN i > 3 THEN {ago(40)} END FROM generate_series(1, 20) AS i;
        INSERT INTO a VALUES (21, now())""")
    if has_children:
        db.execute("""CREATE TABLE b (a int REFERENCES a ON DELETE CASCADE);
            INSERT INTO b SELECT id FROM a""")
    db.select("set_subject", "a", "user", "id")
    for held in (1, 4, 5, 21):
        db.hold("user", held)
    expire(db, "a")
    db.purge()
    assert stayed(db) == [(2, 0, 3)]
