"""A table that leaves its parent frees no row that had to stay by what is declared there."""

import pytest
from outcomes import refused
from running import count

NOTES = """
    CREATE TABLE users AS SELECT 1 AS id;
    CREATE TABLE posts (id int PRIMARY KEY, at timestamptz DEFAULT '2020-01-01');
    CREATE TABLE notes (post int REFERENCES posts ON DELETE CASCADE, writer int, reader int,
        at timestamptz DEFAULT now()) PARTITION BY LIST (post);
    CREATE TABLE early PARTITION OF notes FOR VALUES IN (1, 2);
    INSERT INTO posts VALUES (1), (2); INSERT INTO notes VALUES (1, 1), (2, 2);
    SELECT retention.set_delete_policy('post', 'posts', clock => 'at', keep => '1 day')"""
HOLD = "retention.place_hold('user', '1', 'a', 'b')"
REASONS = {
    "subject": f"set_subject('notes', 'user', 'writer'), {HOLD}",
    "two subjects": "set_subject('notes', 'user', 'writer'),"
    f" retention.set_subject('early', 'user', 'reader'), {HOLD}",
    "link": "set_link('users', 'notes', 'delete', match => 'c.writer = p.id'),"
    f" retention.set_subject('users', 'user', 'id'), {HOLD}",
    "table": "place_table_hold('notes', 'a', 'b')",
    "minimum": "set_minimum('tax', 'notes', clock => 'at', keep => '7 years', children => false)",
}


@pytest.mark.parametrize("reason", REASONS)
def test_no_cascade_takes_held_rows_from_a_detached_partition(db, reason):
    db.execute(f"{NOTES}; SELECT retention.{REASONS[reason]}")
    db.execute("ALTER TABLE notes DETACH PARTITION early CONCURRENTLY")
    with refused("public.early was detached from public.notes"):
        db.purge()
    assert count(db, "early") == 2
    keeps_all = reason in ("table", "minimum")
    if keeps_all:
        db.execute("ALTER TABLE notes ATTACH PARTITION early DEFAULT")
    else:
        db.select("set_subject", "early", "user", "writer")
    db.purge()
    assert count(db, "early") == (2 if keeps_all else 1)


def test_a_partition_that_was_given_its_parents_subject_leaves_freely(db):
    db.execute(f"{NOTES}; SELECT retention.{REASONS['subject']}")
    db.select("set_subject", "early", "user", "writer")
    db.execute("ALTER TABLE notes DETACH PARTITION early")
    db.purge()
    assert db.column("SELECT writer FROM early") == [1]


PARENTS = {
    "partition": (
        "PARTITION BY LIST (id); CREATE TABLE early PARTITION OF orders FOR VALUES IN (1, 2)",
        "ALTER TABLE orders DETACH PARTITION early",
    ),
    "heir": ("; CREATE TABLE early () INHERITS (orders)", "ALTER TABLE early NO INHERIT orders"),
}


@pytest.mark.parametrize("shape", PARENTS)
def test_the_children_of_a_link_stay_when_their_parents_are_detached(db, shape):
    structure, detach = PARENTS[shape]
    link = {"action": "delete", "match": "c.order_id = p.id"}
    db.execute(f"""
        CREATE TABLE orders (id int, user_id int) {structure};
        CREATE TABLE lines (order_id int, at timestamptz DEFAULT '2020-01-01');
        INSERT INTO early VALUES (1, 1), (2, 2); INSERT INTO lines VALUES (1);
        SELECT retention.set_subject('orders', 'user', 'user_id'), {HOLD};
        SELECT retention.set_delete_policy('line', 'lines', clock => 'at', keep => '1 day')""")
    db.select("set_link", "orders", "lines", **link)
    db.execute("ALTER TABLE early ADD CHECK (id > 0) NO INHERIT")
    db.purge()
    db.execute(f"{detach}; INSERT INTO lines VALUES (2)")
    with refused("public.early was detached from the parent of a link to public.lines"):
        db.purge()
    db.select("set_subject", "early", "user", "user_id")
    db.select("set_link", "early", "lines", **link)
    db.purge()
    assert db.column("SELECT order_id FROM lines") == [1]


def test_a_links_parent_that_is_detached_and_dropped_stops_nothing(db):
    db.execute(f"""
        CREATE TABLE orders (id int, user_id int) {PARENTS["partition"][0]};
        CREATE TABLE lines AS SELECT 5 AS order_id, timestamptz '2020-01-01' AS at;
        SELECT retention.set_subject('orders', 'user', 'user_id'), {HOLD};
        SELECT retention.set_link('orders', 'lines', 'delete', match => 'c.order_id = p.id');
        SELECT retention.set_delete_policy('line', 'lines', clock => 'at', keep => '1 day')""")
    db.execute("ALTER TABLE orders DETACH PARTITION early; DROP TABLE early")
    db.purge()
    assert count(db, "lines") == 0
