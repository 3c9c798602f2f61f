import psycopg
import pytest


@pytest.fixture
def shop(db):
    db.execute("""
        CREATE TABLE orders (id int PRIMARY KEY, buyer int, seller int, at timestamptz);
        CREATE TABLE items (id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE CASCADE,
                            part_of int REFERENCES items ON DELETE CASCADE);
        CREATE TABLE reviews (order_id int CONSTRAINT about REFERENCES orders ON DELETE SET NULL);
        CREATE TABLE clicks (at timestamptz);
        INSERT INTO orders VALUES (1, 7, 7), (2, 8, 7), (3, 8, 8);
        INSERT INTO items VALUES (1, 1, NULL), (2, 1, 1), (3, NULL, 2), (4, 3, NULL);
        SELECT retention.set_subject('orders', 'user', 'buyer');
        SELECT retention.set_subject('orders', 'user', 'seller');
        SELECT retention.set_delete_policy('order', 'orders', clock => 'at', keep => '1 year');
        SELECT retention.set_delete_policy('click', 'clicks', clock => 'at', keep => '1 day')""")
    return db


def counts(db, hold):
    return {r.target: r.covered for r in db.select("hold_coverage", hold) if not r.note}


def test_each_row_is_counted_once_and_for_this_hold_alone(shop):
    shop.hold("user", 8)
    assert counts(shop, shop.hold("user", 7)) == {"public.orders": 2, "public.items": 3}
    assert counts(shop, shop.hold("user", 9)) == {"public.orders": 0, "public.items": 0}


def test_the_policies_and_keys_that_it_does_not_reach_are_listed(shop):
    key, policy = (row for row in shop.select("hold_coverage", shop.hold("user", 7)) if row.note)
    assert (key.target, 'foreign key "about"' in key.note) == ("public.reviews", True)
    assert (policy.target, policy.policy) == ("public.clicks", "click")


def test_a_table_hold_covers_the_table_and_what_it_owns(shop):
    hold = shop.select("place_table_hold", "orders", reason="case", actor="legal")[0][0]
    assert counts(shop, hold) == {"public.orders": 3, "public.items": 4}


def test_a_table_that_cannot_be_counted_does_not_pass_for_empty(shop):
    hold = shop.hold("user", 7)
    shop.execute("ALTER TABLE orders RENAME buyer TO customer")
    notes = [row.note for row in shop.select("hold_coverage", hold) if not row.policy]
    assert [note[:12] for note in notes] == ["not counted:"] * 2


def test_a_holder_needs_no_right_on_the_tables(shop):
    role = f"legal_{shop.name}"
    shop.execute(f"CREATE ROLE {role} LOGIN")
    shop.select("grant_access", role, "holder")
    assert counts(shop.session(role), shop.hold("user", 7))["public.orders"] == 2


def test_a_released_hold_says_that_it_covers_nothing(shop):
    shop.release(shop.hold("user", 7))
    (row,) = shop.select("hold_coverage", 1)
    assert (row.covered, row.note) == (0, "the hold was released, and covers nothing")


def test_an_unknown_hold_is_refused(shop):
    with pytest.raises(psycopg.errors.UndefinedObject, match="does not exist"):
        shop.select("hold_coverage", 1)
