"""Requests from their making to their end, and after it."""

import subprocess

import psycopg
import pytest
from database import Database
from erasing import RULES, SHOP, cancel, erase, problem, request, rule, states

ADDRESS = "2@example.com"


@pytest.fixture
def shop(db):
    db.execute(SHOP + RULES + "SELECT retention.configure(actor => 'cron', policy_ref => 'v1')")
    return db


def dump(db):
    command = [db.cluster.bindir / "pg_dump", db.dsn]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def users(db):
    return db.column("SELECT id FROM users ORDER BY id")


def test_maintain_waits_for_the_grace_and_a_cancel_ends_it(shop):
    first, second = request(shop, 1, grace="7 days"), request(shop, 2, grace="7 days")
    assert request(shop, "+01") == first
    shop.call("maintain")
    with pytest.raises(psycopg.Error, match="in its grace"):
        erase(shop, requests=[first])
    assert users(shop) == [1, 2, 3]
    cancel(shop, second)
    shop.execute("UPDATE retention._erasure SET starts_at = now()")
    shop.select("pause", "incident")
    shop.call("maintain")
    shop.call("erase", dry_run=True)
    assert "erase user: would delete 2 rows in public.orders; by user_id" in shop.notices
    assert users(shop) == [1, 2, 3]
    shop.select("resume")
    shop.call("maintain")
    assert (users(shop), states(shop)) == ([2, 3], ["done", "cancelled"])
    with pytest.raises(psycopg.Error, match="already done"):
        cancel(shop, first)


def test_a_late_request_fails_status_unless_it_is_blocked_or_done(shop):
    def late():
        return shop.rows("SELECT policy, state FROM retention.status")

    request(shop, 3)
    assert late() == []
    shop.hold("user", 1)
    request(shop, 1, requested_at="2020-01-01")
    assert late() == [("erasures", "behind")]
    erase(shop)
    assert (states(shop), late()) == (["done", "blocked"], [])


def test_rows_that_turn_up_reopen_a_request_for_thirty_days(shop):
    shop.execute("CREATE TABLE logins (who int)")
    shop.select("set_subject", "logins", "user", "who")
    rule(shop, "logins", "delete")
    old, _ = request(shop, 1), request(shop, 2)
    erase(shop)
    shop.execute(f"""
        INSERT INTO logins VALUES (1), (2), (3);
        UPDATE retention._erasure SET checked_at = checked_at - interval '1 day',
            finished_at = now() - interval '1 day' * CASE request_id WHEN {old} THEN 31 ELSE 29 END
    """)
    shop.call("maintain")
    assert shop.column("SELECT who FROM logins ORDER BY 1") == [1, 3]
    assert shop.rows(
        "SELECT state, reopened_at IS NOT NULL FROM retention.erasures ORDER BY request_id"
    ) == [("done", False), ("done", True)]


def test_an_unaudited_id_survives_nowhere_and_is_still_found(db):
    db.execute(f"""
        CREATE TABLE mails (address text);
        INSERT INTO mails VALUES ('{ADDRESS}'), (upper('{ADDRESS}'));
        SELECT retention.set_subject('mails', 'email', 'address', audit => false)""")
    rule(db, "mails", "delete", "email")
    cancel(db, request(db, ADDRESS, "email"))
    request(db, ADDRESS, "email")
    erase(db, batch_size=1)
    assert states(db) == ["cancelled", "done"]
    logs = "".join(log.read_text() for log in db.cluster.root.rglob("pg_retention-*.jsonl"))
    assert ADDRESS not in dump(db) + logs + "".join(db.notices)
    assert db.value("SELECT count(*) FROM retention._gathered") == 0
    assert db.value("SELECT count(*) FROM retention._erasures_of('email', %s)", ADDRESS) == 2

    db.execute("INSERT INTO mails VALUES (%s)", ADDRESS)
    digest = db.value("SELECT DISTINCT id_digest FROM retention.erasures")
    assert db.select("find_subjects", "email", ["nobody"], [digest]) == [(digest, ADDRESS)]
    erase(db)
    assert db.column("SELECT address FROM mails") == [ADDRESS.upper()]
    assert db.column("SELECT subject_id FROM retention.erasures") == [None, None]


def test_a_restore_reminds_of_later_requests_and_they_can_be_replayed(shop):
    backup = dump(shop)
    request(shop, 2)
    erase(shop)
    (made,) = shop.rows("SELECT * FROM retention.erasures")
    with Database.created(shop.cluster, f"{shop.name}_restored", "template0") as restored:
        psql = [shop.cluster.bindir / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored.dsn]
        subprocess.run(psql, input=backup, capture_output=True, text=True, check=True)
        # The managed form's planner is lent only to a connection that finds it installed.
        restored = restored.session()
        restored.select("resume")
        assert any("requests have been replayed" in notice for notice in restored.notices)
        request(restored, made.subject_id, requested_at=made.requested_at)
        erase(restored)
        assert users(restored) == [1, 3]
        assert restored.rows("SELECT state, due_at, id_digest FROM retention.erasures") == [
            ("done", made.due_at, made.id_digest)
        ]


def test_a_rule_does_not_widen_to_a_later_subject_and_notices_a_lost_one(shop):
    shop.execute("ALTER TABLE orders ADD approver bigint REFERENCES users")
    shop.execute("UPDATE orders SET approver = 2 WHERE id = 11")
    request(shop, 2)
    erase(shop)
    assert shop.value("SELECT approver FROM orders WHERE id = 11") == 2
    assert "public.orders has rows and no rule (by approver)" in problem(shop)
    shop.execute("ALTER TABLE comments RENAME TO remarks")
    with pytest.raises(psycopg.Error, match=r"public\.comments was dropped or renamed"):
        erase(shop)
    assert states(shop) == ["incomplete"]
    assert [f for f in shop.select("doctor") if f.severity == "error"]
    rule(shop, "remarks", "clear", columns=["author_id", "body"])
    rule(shop, "orders", "clear", columns=["approver"], id="approver")
    erase(shop)
    assert states(shop) == ["done"]


def test_mistakes_are_refused_with_their_cause(shop):
    shop.execute("CREATE TABLE plans (id int)")
    rule(shop, "users", "clear", columns=["invited_by"], id="invited_by")
    changes = shop.value("SELECT count(*) FROM retention.policy_history")
    refusals = {
        "set_erasure_rule('users', 'user', 'delete')": "several subjects",
        "set_erasure_rule('users', 'user', 'delete', id => 'email')": "has no subject",
        "set_erasure_rule('plans', 'user', 'delete')": "no subject of kind",
        "set_erasure_rule('orders', 'user', 'shred')": "no erasure action",
        "set_erasure_rule('orders', 'user', 'keep')": "needs a reason",
        "set_erasure_rule('orders', 'user', 'clear')": "clears nothing",
        "set_erasure_rule('orders', 'user', 'delete', '{at}')": "takes no columns",
        "set_erasure_rule('sessions', 'user', 'clear', '{user_id}')": "is NOT NULL",
        "drop_erasure_rule('users', 'user')": "several erasure rules",
        "drop_erasure_rule('items', 'user')": "has no erasure rule",
        "request_erasure('org', '1', 'r', 'a')": "no table has a subject",
        "request_erasure('user', '1', 'r')": "actor is missing",
        "request_erasure('user', '1', 'r', 'a', grace => '40 days')": "after the request is due",
        "request_erasure('user', '1', 'r', 'a', requested_at => 'tomorrow')": "out of range",
        "request_erasures('user', '{1, x}', 'r', 'a')": "cannot be the id",
        "plan_erasure('user', NULL)": "id is missing",
        "cancel_erasure(9, 'r', 'a')": "does not exist",
    }
    for call, message in refusals.items():
        with pytest.raises(psycopg.Error, match=message):
            shop.execute(f"SELECT retention.{call}")
    shop.execute(RULES)
    assert shop.value("SELECT count(*) FROM retention.policy_history") == changes
    assert states(shop) == []
    assert [place for place, _ in shop.select("unfit_ids", "user", ["1", "x", " "])] == [2, 3]
    assert not shop.select("unfit_ids", "user", ["\ufeff1\u00a0"])
