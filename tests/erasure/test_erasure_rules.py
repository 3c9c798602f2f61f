"""What an erasure takes, what it leaves, and what it then says of the request."""

import psycopg
import pytest
from erasing import RULES, SHOP, erase, erase_as_planned, problem, request, rule, states


@pytest.fixture
def shop(db):
    db.execute(SHOP + RULES)
    return db


def test_a_subject_is_erased_as_planned_and_nobody_else(shop):
    assert erase_as_planned(shop, 2) == {
        ("public.comments", "clear"): 1,
        ("public.orders", "delete"): 2,
        ("public.items", "cascade"): 2,
        ("public.sessions", "delete"): 2,
        ("public.users", "clear"): 1,
        ("public.users", "delete"): 1,
    }
    assert shop.rows("SELECT * FROM users ORDER BY id") == [
        (1, "1@example.com", None),
        (3, "3@example.com", None),
    ]
    assert shop.rows("SELECT * FROM comments WHERE id = 2") == [(2, None, None)]
    assert shop.value("SELECT count(*) FROM items") == 4
    assert states(shop) == ["done"]
    assert shop.value("SELECT retention.last_run() ->> 'outcome'") == "done"


def test_a_hold_blocks_its_subject_alone_until_it_is_released(shop):
    hold = shop.hold("user", 1)
    assert [p.held for p in shop.select("plan_erasure", "user", "1") if "orders" in p.target] == [2]
    erase_as_planned(shop, 1, 3, batch_size=1)
    assert states(shop) == ["blocked", "done"]
    assert "a hold keeps rows of" in shop.value("SELECT max(problem) FROM retention.erasures")
    assert shop.column("SELECT id FROM users ORDER BY id") == [1, 2]
    shop.release(hold)
    shop.select("configure", actor="cron", policy_ref="v1")
    shop.call("maintain")
    assert states(shop) == ["done", "done"]


def test_a_minimum_keeps_its_rows_and_their_owner_and_the_rest_goes_now(shop):
    shop.select("set_minimum", "tax", "orders", clock="at", keep="7 years")
    erase_as_planned(shop, 2)
    assert states(shop) == ["blocked"]
    assert problem(shop) == (
        "a minimum keeps rows of public.orders; rows of public.users wait for those that are kept"
    )
    (line,) = [p for p in shop.select("plan_erasure", "user", "2") if p.target == "public.orders"]
    assert (line.protected, line.note) == (1, 'by user_id; protected by minimum "tax"')
    assert shop.column("SELECT id FROM orders WHERE user_id = 2") == [21]
    assert shop.value("SELECT count(*) FROM sessions WHERE user_id = 2") == 0
    shop.execute("UPDATE orders SET at = at - interval '3 years'")
    erase(shop)
    assert states(shop) == ["done"]


def test_a_table_with_no_rule_is_left_and_named(shop):
    shop.execute("CREATE TABLE notes (who int); INSERT INTO notes VALUES (2)")
    shop.select("set_subject", "notes", "user", "who")
    lines = shop.select("plan_erasure", "user", "2")
    assert ("public.notes", "none", 0, 0, 1) in [line[:5] for line in lines]
    erase_as_planned(shop, 2)
    assert states(shop) == ["incomplete"]
    assert problem(shop) == "public.notes has rows and no rule (by who)"
    (finding,) = [f for f in shop.select("doctor") if "no erasure rule" in f.problem]
    shop.execute(finding.fix.splitlines()[1].removeprefix("-- "))
    erase(shop)
    assert states(shop) == ["done"]


@pytest.mark.parametrize("on_delete", ["CASCADE", "SET NULL"])
def test_no_key_takes_or_changes_a_row_that_a_rule_keeps(shop, on_delete):
    shop.execute(
        f"CREATE TABLE payouts (user_id bigint REFERENCES users ON DELETE {on_delete});"
        " INSERT INTO payouts VALUES (2)"
    )
    rule(shop, "payouts", "keep", reason="accounting")
    erase_as_planned(shop, 2)
    assert shop.column("SELECT user_id FROM payouts") == [2]
    assert states(shop) == ["incomplete"]
    rule(shop, "users", "clear", columns=["email"], id="id")
    erase(shop)
    assert states(shop) == ["done"]


def test_no_trigger_takes_a_row_that_a_rule_keeps(shop):
    shop.execute("""
        CREATE TABLE payouts (who bigint); INSERT INTO payouts VALUES (2);
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN DELETE FROM payouts WHERE who = OLD.id; RETURN NULL; END';
        CREATE TRIGGER tidy AFTER DELETE ON users FOR EACH ROW EXECUTE FUNCTION tidy();
        SELECT retention.set_subject('payouts', 'user', 'who')""")
    rule(shop, "payouts", "keep", reason="accounting")
    request(shop, 2)
    erase(shop)
    assert shop.column("SELECT who FROM payouts") == [2]
    assert states(shop) == ["blocked"]


def test_a_cascade_waits_for_a_row_that_is_still_to_be_cleared(shop):
    shop.execute("ALTER TABLE comments ADD CHECK (body IS NOT NULL)")
    request(shop, 2)
    with pytest.raises(psycopg.Error, match="check violation"):
        erase(shop)
    assert shop.value("SELECT count(*) FROM comments") == 3
    assert states(shop) == ["incomplete"]


def test_an_owner_keeps_its_id_until_the_rows_found_through_it_are_done(shop):
    rule(shop, "orders", "clear", columns=["user_id"])
    rule(shop, "items", "clear", columns=["note"])
    shop.execute("ALTER TABLE items ADD at timestamptz; UPDATE items SET at = '2000-01-01'")
    shop.execute("UPDATE items SET at = now() WHERE order_id = 21")
    shop.select("set_minimum", "recent", "items", clock="at", keep="1 year")
    erase_as_planned(shop, 2)
    assert shop.column("SELECT id FROM orders WHERE user_id = 2") == [21]
    assert states(shop) == ["blocked"]
    shop.select("drop_minimum", "recent", approval="CHG-1")
    erase_as_planned(shop, 2)
    assert shop.column("SELECT order_id FROM items WHERE note IS NULL ORDER BY 1") == [21, 22]
    assert states(shop) == ["done"]


def test_a_row_that_a_subject_looks_up_goes_last(shop):
    shop.execute("""
        CREATE TABLE mails (address text, at timestamptz);
        INSERT INTO mails VALUES ('2@example.com', now()), ('3@example.com', '2000-01-01');
        SELECT retention.set_subject(
            'mails', 'user', '(SELECT u.id FROM users AS u WHERE u.email = t.address)');
        SELECT retention.set_minimum('recent', 'mails', 'at', '1 year')""")
    rule(shop, "mails", "delete")
    erase_as_planned(shop, 2, 3)
    assert shop.column("SELECT id FROM users ORDER BY id") == [1, 2]
    assert states(shop) == ["blocked", "done"]


def test_rows_that_refer_to_each_other_go_together(shop):
    shop.execute("""
        ALTER TABLE users ADD last_order int REFERENCES orders;
        UPDATE users SET last_order = 10 * id + 1""")
    erase_as_planned(shop, 2)
    assert states(shop) == ["done"]
    assert shop.column("SELECT DISTINCT user_id FROM orders ORDER BY 1") == [1, 3]


def test_a_cycle_takes_no_row_of_another_subject(shop):
    shop.execute("""
        ALTER TABLE users ADD last_order int REFERENCES orders;
        UPDATE users SET last_order = 21;
        ALTER TABLE orders ADD packer bigint REFERENCES users;
        UPDATE orders SET packer = 3 WHERE id = 11;
        UPDATE users SET last_order = NULL WHERE id = 3""")
    erase_as_planned(shop, 2, 3)
    assert states(shop) == ["incomplete", "incomplete"]
    assert shop.column("SELECT id FROM users ORDER BY id") == [1, 2, 3]
    assert shop.column("SELECT id FROM orders ORDER BY id") == [11, 12, 21]


def test_it_passes_through_partitions_and_keyless_links_and_waits_for_no_policy(shop):
    shop.execute("""
        CREATE TABLE events (ref text, at timestamptz) PARTITION BY LIST (ref);
        CREATE TABLE events_a PARTITION OF events FOR VALUES IN ('11', '21');
        CREATE TABLE events_b PARTITION OF events DEFAULT;
        INSERT INTO events SELECT id, now() FROM orders;
        SELECT retention.set_link('orders', 'events', 'delete', match => 'c.ref = p.id::text');
        ALTER TABLE items ADD at timestamptz DEFAULT now();
        SELECT retention.set_delete_policy('items', 'items', clock => 'at', keep => '1 year')""")
    assert erase_as_planned(shop, 2)["public.events", "cascade"] == 2
    assert states(shop) == ["done"]


def test_a_rule_reaches_every_level_of_a_tree_that_has_no_subject(shop):
    shop.execute("""
        CREATE TABLE replies (
            id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE CASCADE,
            parent int REFERENCES replies ON DELETE CASCADE, body text);
        INSERT INTO replies VALUES (1, 21, NULL, 'a'), (2, NULL, 1, 'b'), (3, NULL, 2, 'c'),
            (4, 11, NULL, 'd')""")
    rule(shop, "orders", "clear", columns=["user_id"])
    rule(shop, "replies", "clear", set_to={"body": "'erased'"})
    erase_as_planned(shop, 2)
    assert shop.column("SELECT body FROM replies ORDER BY id") == ["erased"] * 3 + ["d"]
    assert states(shop) == ["done"]


def test_a_large_subject_is_batched_and_resumed_past_rows_that_stay(shop):
    shop.execute("""
        INSERT INTO sessions SELECT 2 FROM generate_series(1, 300);
        INSERT INTO orders SELECT n, 2 FROM generate_series(100, 159) AS n;
        CREATE TABLE disputes (order_id int REFERENCES orders);
        INSERT INTO disputes SELECT n FROM generate_series(100, 149) AS n""")
    request(shop, 2)
    erase(shop, batch_size=40, max_duration="1 millisecond")
    assert states(shop) == ["waiting"]
    erase(shop, batch_size=40)
    assert shop.value("SELECT max(affected) FROM retention._audit") <= 40
    assert shop.value("SELECT count(*) FROM sessions WHERE user_id = 2") == 0
    assert shop.value("SELECT count(*) FROM orders WHERE user_id = 2") == 50
    assert states(shop) == ["incomplete"]


@pytest.mark.parametrize("is_indexed", [True, False])
def test_a_large_table_is_not_read_whole_for_each_request(db, is_indexed):
    db.execute("""
        CREATE TABLE events (user_id int, pad text) WITH (fillfactor = 10);
        INSERT INTO events SELECT n % 9000, repeat('x', 150) FROM generate_series(1, 18000) AS n""")
    db.execute("CREATE INDEX ON events (user_id); ANALYZE" if is_indexed else "ANALYZE")
    db.select("set_subject", "events", "user", "user_id")
    rule(db, "events", "delete")
    db.select("request_erasures", "user", list(map(str, range(20))), reason="r", actor="a")

    def rows_scanned():
        db.execute("SELECT pg_stat_force_next_flush()")
        return db.value("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'events'")

    fixes = [f.fix for f in db.select("doctor") if "each erasure reads" in f.problem]
    assert fixes == ["CREATE INDEX CONCURRENTLY ON public.events (user_id);"] * (not is_indexed)
    before = rows_scanned()
    erase(db)
    assert set(states(db)) == {"done"}
    assert rows_scanned() - before <= (0 if is_indexed else 4 * 18000)
    assert db.value("SELECT count(*) FROM events") == 18000 - 40


def test_many_subjects_are_walked_in_parts_and_none_is_missed(db):
    db.execute("""
        CREATE TABLE events (user_id int);
        INSERT INTO events SELECT n % 600 FROM generate_series(1, 1800) AS n;
        INSERT INTO events SELECT 250 FROM generate_series(1, 700);
        SELECT retention.set_subject('events', 'user', 'user_id')""")
    rule(db, "events", "delete")
    db.select("request_erasures", "user", list(map(str, range(500))), reason="r", actor="a")
    erase(db, batch_size=400)
    assert set(states(db)) == {"done"}
    assert db.rows("SELECT min(user_id), count(*) FROM events") == [(500, 300)]
