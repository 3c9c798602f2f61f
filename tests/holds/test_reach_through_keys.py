"""How far a hold reaches where keys are NO ACTION, as Django and Rails declare them."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused

OLD = f"at timestamptz DEFAULT {ago(40)}"


def expire(db, table):
    db.select("set_delete_policy", table, table, clock="at", keep="30 days")


def subjects(db):
    return {(s.target, s.id): s.declared for s in db.rows("SELECT * FROM retention.subjects")}


@pytest.fixture
def shop(db):
    """Order n is customer n's, and was approved by the next. Line n is of order n."""
    db.execute(f"""
        CREATE TABLE customers (id bigint PRIMARY KEY);
        CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers,
            approver int REFERENCES customers, {OLD});
        CREATE TABLE lines (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders, {OLD});
        INSERT INTO customers SELECT generate_series(1, 5);
        INSERT INTO orders SELECT n, n, n + 1 FROM generate_series(1, 4) AS n;
        INSERT INTO lines SELECT n, n FROM generate_series(1, 4) AS n""")
    db.select("set_subject", "customers", "customer", "id")
    return db


def test_one_subject_covers_every_key_to_it_and_all_that_those_rows_own(shop):
    expire(shop, "orders")
    expire(shop, "lines")
    hold = shop.hold("customer", 3)
    covered = {row.target: row.covered for row in shop.select("hold_coverage", hold)}
    assert covered == {"public.customers": 1, "public.orders": 2, "public.lines": 2}
    purge_as_planned(shop)
    assert ids(shop, "orders") == ids(shop, "lines") == [2, 3]


def test_the_subjects_that_follow_keys_are_listed_and_come_with_a_migration(shop):
    shop.execute("""CREATE TABLE profiles (customer bigint PRIMARY KEY REFERENCES customers);
        CREATE TABLE photos (profile bigint REFERENCES profiles)""")
    assert subjects(shop) == {
        ("public.customers", "id"): True,
        ("public.orders", "customer"): False,
        ("public.orders", "approver"): False,
        ("public.profiles", "customer"): False,
        ("public.photos", "profile"): False,
    }


def test_they_stay_out_of_the_audit_if_their_subject_does(db):
    db.execute(f"""CREATE TABLE people (email text PRIMARY KEY);
        CREATE TABLE mails (email text REFERENCES people, {OLD});
        INSERT INTO people VALUES ('a@example.com'); INSERT INTO mails TABLE people""")
    db.select("set_subject", "people", "person", "email", audit=False)
    expire(db, "mails")
    db.purge()
    assert db.rows("SELECT subject_id, affected FROM retention.audit") == [(None, 1)]


def test_a_key_to_the_subject_needs_no_look_at_the_owner(db):
    db.execute(f"""CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE visits (user_id int NOT NULL REFERENCES users, {OLD})""")
    db.select("set_subject", "users", "user", "id")
    expire(db, "visits")
    statements = db.value("SELECT retention.explain_policy('visits')")
    assert "public.users" not in statements
    assert "FOR UPDATE" not in statements


def test_an_owner_is_looked_at_when_a_hold_can_name_it_in_another_way(db):
    db.execute(f"""CREATE TABLE users (id int PRIMARY KEY, team int);
        CREATE TABLE visits (id int NOT NULL REFERENCES users, {OLD});
        INSERT INTO users VALUES (1, 7), (2, 8), (3, 9);
        INSERT INTO visits SELECT id FROM users""")
    db.select("set_subject", "users", "user", "id")
    db.select("set_subject", "users", "team", "team")
    expire(db, "visits")
    db.hold("user", 1)
    db.hold("team", 8)
    purge_as_planned(db)
    assert ids(db, "visits") == [1, 2]


def test_a_nullable_key_to_another_column_passes_nothing_on(shop):
    shop.execute("ALTER TABLE lines ALTER order_id DROP NOT NULL")
    expire(shop, "lines")
    hold = shop.hold("customer", 3)
    assert f'hold {hold} does not reach policy "lines"' in shop.notices
    purge_as_planned(shop)
    assert ids(shop, "lines") == []


def test_a_list_of_holds_warns_once_and_a_hold_that_reaches_everything_never(shop):
    expire(shop, "lines")
    shop.hold("customer", 1)
    assert not [notice for notice in shop.notices if "does not reach" in notice]
    shop.execute(f"CREATE TABLE clicks ({OLD})")
    expire(shop, "clicks")
    shop.execute(
        "SELECT retention.place_hold('customer', n::text, 'r', 'a') FROM generate_series(1, 5) AS n"
    )
    assert len([notice for notice in shop.notices if "does not reach" in notice]) == 1


def test_a_link_stops_holds_on_one_key_and_needs_an_approval(shop):
    link = {"foreign_key": "orders_approver_fkey", "holds": False}
    with refused("needs an approval"):
        shop.select("set_link", "customers", "orders", "protect", **link)
    shop.select("set_link", "customers", "orders", "protect", approval="CHG-1", **link)
    assert ("public.orders", "approver") not in subjects(shop)
    expire(shop, "lines")
    shop.hold("customer", 3)
    purge_as_planned(shop)
    assert ids(shop, "lines") == [3]


def test_a_link_stops_ownership_too(shop):
    shop.select("set_link", "orders", "lines", "protect", holds=False, approval="CHG-1")
    expire(shop, "lines")
    shop.hold("customer", 3)
    assert own_row(shop, "lines").held == 0


@pytest.mark.parametrize(("parent", "child"), [("customers", "orders"), ("orders", "lines")])
def test_a_link_cannot_take_rows_out_of_an_active_hold(shop, parent, child):
    shop.hold("customer", 3)
    with refused("active holds reach"):
        shop.select("set_link", parent, child, "protect", holds=False, approval="CHG-1")


@pytest.mark.parametrize("change", ["RENAME id TO number", "RENAME TO clients"])
def test_a_rename_of_the_subject_frees_no_row_that_refers_to_it(shop, change):
    shop.execute("DROP TABLE lines")
    expire(shop, "orders")
    shop.hold("customer", 3)
    shop.execute(f"ALTER TABLE customers {change}")
    if "number" in change:
        with refused('column "id" of table public.customers, its subject "customer", is gone'):
            shop.purge()
        shop.select("set_subject", "customers", "customer", "number")
    shop.purge()
    assert ids(shop, "orders") == [2, 3]


def test_a_partition_is_not_dropped_with_a_row_that_a_held_row_owns(shop):
    shop.execute("""CREATE TABLE scans (order_id int NOT NULL REFERENCES orders, at date)
            PARTITION BY RANGE (at);
        CREATE TABLE scans_old PARTITION OF scans FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
        INSERT INTO scans SELECT id, '2020-01-05' FROM orders""")
    shop.select("set_partition_policy", "scans", "scans", keep="1 year", time_zone="UTC")
    shop.hold("customer", 1)
    purge_as_planned(shop)
    assert ids(shop, "scans", "order_id") == [1]
