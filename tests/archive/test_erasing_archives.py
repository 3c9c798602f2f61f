"""An erasure reaches archived rows by the rules of their sources, and is never archived itself."""

import pytest
from archived import SHOP, erase, ids


@pytest.fixture
def shop(db):
    db.execute(SHOP)
    db.purge()
    db.select("set_erasure_rule", "users", "user", "delete")
    return db


def test_archived_rows_go_with_their_children_as_planned(shop):
    shop.select("set_erasure_rule", "orders", "user", "delete")
    planned = {r.target: r.affected for r in shop.select("plan_erasure", "user", "2") if r.affected}
    assert (planned["archive.orders"], planned["archive.items"]) == (2, 4)
    assert erase(shop, "2") == ("done", None)
    assert (ids(shop, "orders"), ids(shop, "archive.orders")) == ([6], [2, 4])
    assert shop.column("SELECT DISTINCT order_id FROM archive.items ORDER BY 1") == [2, 4]
    assert shop.column("SELECT order_id FROM archive.tickets") == [None]


def test_it_is_not_done_while_only_an_archive_has_rows(shop):
    shop.execute("DELETE FROM orders")
    state, problem = erase(shop)
    assert state == "incomplete" and "archive.orders" in problem


def test_a_hold_keeps_archived_rows_from_an_erasure(shop):
    shop.execute("DELETE FROM orders")
    shop.select("set_erasure_rule", "orders", "user", "delete")
    shop.select("place_table_hold", "items", reason="case", actor="legal")
    assert erase(shop).state == "blocked"
    assert len(ids(shop, "archive.items")) == 8


def test_a_child_archived_under_a_live_parent_is_found_through_it(db):
    db.execute("""
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE posts (id int PRIMARY KEY,
            user_id int NOT NULL REFERENCES users ON DELETE CASCADE);
        CREATE TABLE drafts (id int, post_id int NOT NULL REFERENCES posts, at timestamptz);
        CREATE TABLE views (id int, post_id int REFERENCES posts ON DELETE CASCADE, at timestamptz);
        INSERT INTO users VALUES (1), (2); INSERT INTO posts VALUES (1, 1), (2, 2);
        INSERT INTO drafts VALUES (1, 1, '2001-01-01'), (2, 2, '2001-01-01');
        INSERT INTO views TABLE drafts""")
    db.select("set_subject", "users", "user", "id")
    for table in ("drafts", "views"):
        db.select("set_delete_policy", table, table, clock="at", keep="1 year")
        db.select("set_archive", table)
    db.purge()
    db.select("set_erasure_rule", "users", "user", "delete")
    assert erase(db).state == "incomplete"
    db.select("set_erasure_rule", "drafts", "user", "delete")
    assert erase(db) == ("done", None)
    assert ids(db, "archive.drafts") == ids(db, "archive.views") == ids(db, "posts") == [2]


def test_a_clear_rule_also_clears_generated_and_dropped_columns(db):
    db.execute("""
        CREATE TABLE notes (
            id int, who int, at timestamptz, body text, phone text,
            upper text GENERATED ALWAYS AS (upper(body)) STORED);
        INSERT INTO notes VALUES (1, 1, '2001-01-01', 'a', '555'),
            (2, 2, '2001-01-01', 'b', '556')""")
    db.select("set_subject", "notes", "user", "who")
    db.select("set_delete_policy", "p", "notes", clock="at", keep="1 year")
    db.select("set_archive", "p")
    db.purge()
    db.execute("ALTER TABLE notes DROP phone")
    db.select("set_erasure_rule", "notes", "user", "clear", columns=["who"], set_to={"body": "'x'"})
    assert erase(db) == ("done", None)
    assert db.rows("SELECT who, body, phone, upper FROM archive.notes ORDER BY id") == [
        (None, "x", None, None),
        (2, "b", "556", "B"),
    ]


def test_it_is_not_done_while_an_archive_has_lost_its_source(shop):
    shop.select("set_erasure_rule", "orders", "user", "delete")
    shop.execute("DROP TABLE items")
    state, problem = erase(shop)
    assert state == "incomplete" and "archive.items" in problem


def test_it_is_not_done_while_archived_ids_have_an_earlier_type(db):
    db.execute("CREATE TABLE notes AS SELECT 'ann' AS who, timestamptz '2001-01-01' AS at")
    db.select("set_subject", "notes", "user", "who")
    db.select("set_delete_policy", "p", "notes", clock="at", keep="1 year")
    db.select("set_archive", "p")
    db.purge()
    db.execute("ALTER TABLE notes ALTER who TYPE int USING 1")
    db.select("set_erasure_rule", "notes", "user", "delete")
    assert erase(db).state == "incomplete"
    db.execute("UPDATE archive.notes SET who = 1; ALTER TABLE archive.notes DROP who_old")
    assert erase(db) == ("done", None)
    assert db.rows("TABLE archive.notes") == []
