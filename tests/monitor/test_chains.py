"""A live row keeps the expired rows behind it, and for ever if the chain goes on growing."""

import pytest
from running import states


def readings(db, count):
    """One every 20 days, each of which refers to the one before."""
    db.execute(f"""
        CREATE TABLE readings (id int PRIMARY KEY, at timestamptz, prev int REFERENCES readings);
        INSERT INTO readings SELECT n, now() - ({count} - n) * interval '20 days', nullif(n - 1, 0)
        FROM generate_series(1, {count}) AS n""")
    db.select("set_delete_policy", "readings", "readings", clock="at", keep="30 days")


def chain_findings(db):
    return [row for row in db.select("doctor") if "refer to each other" in row.problem]


def test_a_chain_that_outlives_twice_its_period_is_a_stall(db):
    readings(db, 9)
    db.purge()
    assert states(db) == {"readings": "behind"}
    (found,) = chain_findings(db)
    assert found.severity == "error"
    db.execute(found.fix.replace(");", ", approval => 'CHG-1');"))
    db.purge()
    assert db.column("SELECT id FROM readings ORDER BY id") == [8, 9]
    assert states(db) == {"readings": "ok"}


@pytest.mark.parametrize("reason", ["short", "minimum"])
def test_a_chain_that_may_yet_end_or_has_to_stay_is_none(db, reason):
    readings(db, 4 if reason == "short" else 9)
    if reason == "minimum":
        db.select("set_minimum", "tax", "readings", clock="at", keep="7 years")
    db.purge()
    assert (states(db), chain_findings(db)) == ({"readings": "ok"}, [])


def orders_and_payments(db, tables):
    """Order 1 and its payment refer to each other, through the `tables` between them."""
    names = ["orders", *tables, "payments"]
    for name in names:
        db.execute(f"""
            CREATE TABLE {name} (id int PRIMARY KEY, at timestamptz DEFAULT '2020-01-01', up int);
            INSERT INTO {name} (id, up) VALUES (1, 1), (2, 2)""")
        db.select("set_delete_policy", name, name, clock="at", keep="30 days")
    db.execute("UPDATE orders SET up = NULL WHERE id = 2")
    for parent, child in zip(["payments", *names[:-1]], names, strict=True):
        db.execute(f"ALTER TABLE {child} ADD FOREIGN KEY (up) REFERENCES {parent}")


@pytest.mark.parametrize("between", [[], ["invoices", "charges"]])
def test_a_ring_across_tables_is_a_stall(db, between):
    orders_and_payments(db, between)
    db.purge()
    assert db.column("SELECT id FROM orders") == [1]
    assert set(states(db).values()) == {"behind"}
    db.execute(chain_findings(db)[0].fix.replace(");", ", approval => 'CHG-1');"))
    db.purge()
    assert (db.column("SELECT id FROM orders"), set(states(db).values())) == ([], {"ok"})


def test_tables_that_refer_to_each_other_are_no_stall_while_their_rows_form_no_ring(db):
    orders_and_payments(db, [])
    db.execute("UPDATE orders SET up = NULL; UPDATE payments SET at = now()")
    db.purge()
    assert db.column("SELECT id FROM orders ORDER BY id") == [1, 2]
    assert (set(states(db).values()), chain_findings(db)) == ({"ok"}, [])


def test_a_ring_among_the_surplus_versions_of_two_keys_is_a_stall(db):
    db.execute("""
        CREATE TABLE pages (id int PRIMARY KEY, page int NOT NULL, twin int REFERENCES pages);
        INSERT INTO pages SELECT n, n / 10, CASE WHEN n % 10 < 8 THEN (n + 10) % 20 END
        FROM generate_series(0, 19) AS n""")
    db.select("set_delete_policy", "pages", "pages", keep_newest=2, per="page", order_by="id")
    db.purge(batch_size=3)
    assert (states(db), len(chain_findings(db))) == ({"pages": "behind"}, 1)
    db.purge()
    assert (db.value("SELECT count(*) FROM pages"), states(db)) == (4, {"pages": "ok"})


@pytest.mark.parametrize(("takes_along", "state"), [("orders", "behind"), ("payments", "ok")])
def test_a_ring_through_a_cascade_is_a_stall_unless_one_policy_takes_it_all(db, takes_along, state):
    """Each table refers to the one before. The payment has not expired yet."""
    to_payment = "ON DELETE CASCADE" if takes_along == "payments" else ""
    db.execute(f"""
        CREATE TABLE orders (id int PRIMARY KEY, at timestamptz, payment int);
        CREATE TABLE invoices (id int PRIMARY KEY, o int REFERENCES orders ON DELETE CASCADE);
        CREATE TABLE payments (id int PRIMARY KEY, at timestamptz, i int REFERENCES invoices);
        INSERT INTO orders VALUES (1, '2020-01-01', 1); INSERT INTO invoices VALUES (1, 1);
        INSERT INTO payments VALUES (1, now(), 1);
        ALTER TABLE orders ADD FOREIGN KEY (payment) REFERENCES payments {to_payment}""")
    for name in ("orders", "payments"):
        db.select("set_delete_policy", name, name, clock="at", keep="30 days")
    db.purge()
    assert (db.column("SELECT id FROM orders"), states(db)["orders"]) == ([1], state)
