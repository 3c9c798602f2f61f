"""Where PostgreSQL compares, computes or moves more than a statement says."""

import psycopg
import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused
from partitioned import exists, make_lines, rotate_lines


def make_family(db, parent_type, child_type, parents, child):
    db.execute(f"""CREATE TABLE parents (id {parent_type} PRIMARY KEY, at timestamptz);
        CREATE TABLE children (id {child_type} REFERENCES parents ON DELETE CASCADE, who int);
        INSERT INTO parents VALUES {parents};
        INSERT INTO children VALUES ({child}, 7)""")
    db.select("set_subject", "children", "user", "who")
    db.select("set_delete_policy", "parents", "parents", clock="at", keep="30 days")


@pytest.mark.parametrize(
    ("parent_type", "child_type", "parent", "child"),
    [("char(4)", "text", "'ab'", "'ab '"), ("real", "numeric", "0.1", "0.1")],
)
def test_a_key_between_two_types_finds_the_held_child(db, parent_type, child_type, parent, child):
    make_family(db, parent_type, child_type, f"({parent}, {ago(40)})", child)
    hold = db.hold("user", 7)
    db.purge()
    assert ids(db, "children", "who") == [7]
    db.release(hold)
    assert purge_as_planned(db)["parents", "public.children", "cascade"] == 1


def test_a_key_between_two_types_leaves_the_child_of_a_similar_parent(db):
    make_family(db, "varchar", "char(4)", f"('ab ', {ago(40)}), ('ab', now())", "'ab'")
    purge_as_planned(db)
    assert (ids(db, "parents"), ids(db, "children", "who")) == (["ab"], [7])


def test_a_key_that_cascades_in_any_case_finds_the_held_child(db):
    db.execute("""CREATE COLLATION any_case
        (provider = icu, locale = 'und-u-ks-level2', deterministic = false)""")
    # From 18 on, a key needs such a collation on both sides.
    collation, other = ("any_case", "b") if db.is_18 else ('"C"', "A")
    parents = f"('a', {ago(40)}), ('{other}', now())"
    make_family(db, f"text COLLATE {collation}", "text COLLATE any_case", parents, "'A'")
    db.hold("user", 7)
    db.purge()
    assert ids(db, "children", "who") == [7]


@pytest.fixture
def events(db):
    """The subject is a generated column, and a virtual one where PostgreSQL has those."""
    db.execute(f"""CREATE TABLE events (at timestamptz DEFAULT {ago(40)}, body jsonb,
            who int GENERATED ALWAYS AS ((body ->> 'who')::int) {"" if db.is_18 else "STORED"});
        INSERT INTO events (body) VALUES ('{{"who": 1}}'), ('{{"who": 2}}')""")
    db.select("set_subject", "events", "user", "who")
    db.hold("user", 1)
    return db


def clear(db, table, **arguments):
    db.select("set_clear_policy", "clear", table, clock="at", keep="30 days", **arguments)


def test_the_source_of_a_generated_subject_is_cleared_as_the_subject_would_be(events):
    with refused("says whom the row belongs to", hint="anonymize"):
        clear(events, "events", columns=["body"])
    clear(events, "events", columns=["body"], anonymize=True)
    purge_as_planned(events)
    assert ids(events, "events", "who") == [1, None]
    assert events.column("SELECT subject_id FROM retention.audit") == ["2"]


def test_a_guard_sees_a_generated_subject(events):
    events.select("guard", "events")
    with refused("on hold"):
        events.execute("DELETE FROM events WHERE who = 1")
    events.execute("DELETE FROM events WHERE who = 2")
    assert ids(events, "events", "who") == [1]


def test_the_source_of_a_referenced_generated_column_cannot_be_cleared(db):
    db.execute("""CREATE TABLE users (at timestamptz, email text,
            login text GENERATED ALWAYS AS (lower(email)) STORED UNIQUE);
        CREATE TABLE posts (login text REFERENCES users (login) ON UPDATE CASCADE)""")
    with refused("is referenced by other rows"):
        clear(db, "users", columns=["email"])


def test_a_row_is_not_cleared_out_of_a_referenced_partition(db):
    # Moving it would delete it from that partition, and the key would cascade.
    db.execute("""CREATE TABLE users (id int, at timestamptz, land text) PARTITION BY LIST (land);
        CREATE TABLE danes PARTITION OF users (PRIMARY KEY (id)) FOR VALUES IN ('dk');
        CREATE TABLE others PARTITION OF users DEFAULT;
        CREATE TABLE posts (author int REFERENCES danes ON DELETE CASCADE);
        INSERT INTO users VALUES (1, NULL, 'dk');
        INSERT INTO posts VALUES (1)""")
    with refused("is referenced by other rows"):
        clear(db, "users", columns=["land"])
    db.execute("UPDATE users SET land = NULL")
    assert ids(db, "posts", "author") == []


def begin_detaching(db, partition):
    reader = db.session()
    reader.execute("BEGIN; SELECT FROM lines")
    db.execute("SET lock_timeout = '100ms'")
    with pytest.raises(psycopg.errors.LockNotAvailable):
        db.execute(f"ALTER TABLE lines DETACH PARTITION {partition} CONCURRENTLY")
    db.execute("RESET lock_timeout")
    reader.execute("COMMIT")
    assert db.value("SELECT count(*) FROM pg_inherits WHERE inhdetachpending") == 1


@pytest.mark.parametrize("rotates", [False, True])
def test_a_half_detached_partition_stays_and_stops_nothing_else(db, rotates):
    make_lines(db, months=(-4, -3))
    if rotates:
        rotate_lines(db)
    else:
        db.select("set_delete_policy", "line", "lines", clock="at", keep="14 days")
    begin_detaching(db, "lines_ago4")
    assert sum(purge_as_planned(db).values()) == 3
    assert ids(db, "lines_ago4", "user_id") == [1, 2, 2]
    assert exists(db, "lines_ago3") != rotates


def test_a_policy_on_a_half_detached_partition_says_how_to_go_on(db):
    make_lines(db, months=(-4,))
    db.select("set_delete_policy", "line", "lines_ago4", clock="at", keep="14 days")
    begin_detaching(db, "lines_ago4")
    assert "is being detached" in own_row(db, "line").note
