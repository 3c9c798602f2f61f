"""The receipt for one subject, and the export of her rows."""

import json
import stat

import psycopg
import pytest
from command import run
from erasing import RULES, SHOP, erase, request, rule
from running import role

PAYOUTS = """
CREATE TABLE payouts (payee bigint, approver bigint, note text);
INSERT INTO payouts VALUES (2, 777, 'shared'), (2, 2, 'own'), (777, 777, 'theirs');
SELECT retention.set_subject('payouts', 'user', 'payee');
SELECT retention.set_subject('payouts', 'user', 'approver');
"""


def receipt(db, id=2, kind="user"):
    return db.value("SELECT retention.receipt(%s, %s)", kind, str(id))


def lines(found, part, key):
    return {
        (table["target"].removeprefix("public."), line[key]): line["affected"]
        for table in found["tables"]
        for line in table[part]
    }


def partly_erased(db):
    """User 2, less her newer order, and her payouts, one of which is held for user 777."""
    db.execute(SHOP + RULES + PAYOUTS)
    for column in ("payee", "approver"):
        rule(db, "payouts", "keep", id=column, reason="accounting")
    db.select("set_minimum", "tax", "orders", clock="at", keep="7 years")
    db.select("place_hold", "user", "777", reason="fraud by another", actor="legal")
    db.release(db.select("place_hold", "user", "002", reason="her own case", actor="legal")[0][0])
    request(db, 2, reason="DSR-<b>")
    request(db, 3, reason="someone else's request")
    erase(db)


def test_a_receipt_says_what_went_and_what_stays_and_why(db):
    partly_erased(db)
    found = receipt(db, " 02")
    went = lines(found, "went", "action")
    assert [went[line] for line in (("orders", "delete"), ("items", "cascade"))] == [1, 1]
    assert (went["sessions", "delete"], went["comments", "clear"]) == (2, 1)
    assert lines(found, "stays", "why") == {
        ("orders", "minimum"): 1,
        ("items", "minimum"): 1,
        ("payouts", "hold"): 1,
        ("payouts", "rule"): 1,
        ("users", "needed"): 1,
    }
    (order,) = (t["stays"][0] for t in found["tables"] if t["target"] == "public.orders")
    ends = db.value("SELECT (at + '7 years')::date::text FROM orders WHERE id = 21")
    assert (order["detail"], order["until"][:7]) == ("tax", ends[:7])
    assert [(r["state"], r["reason"]) for r in found["requests"]] == [("blocked", "DSR-<b>")]
    (hold,) = found["holds"]
    assert hold["reason"] == "her own case"
    assert hold["placed_at"] < hold["released_at"]


def test_a_receipt_has_nothing_of_anyone_else(db):
    partly_erased(db)
    db.select("place_table_hold", "orders", reason="fraud by another", actor="legal")
    found = receipt(db)
    assert [hold["target"] for hold in found["holds"]] == [None, "public.orders"]
    assert lines(found, "stays", "why")["items", "hold"] == 1
    for secret in ('"777"', "another", "else", "example.com"):
        assert secret not in json.dumps(found)


def test_without_a_request_every_row_is_counted_once(db):
    db.execute(f"{SHOP} CREATE TABLE old_sessions () INHERITS (sessions)")
    db.execute("INSERT INTO old_sessions VALUES (2), (3)")
    db.select("set_subject", "old_sessions", "user", "user_id")
    counts = {"users": 2, "sessions": 2, "old_sessions": 1, "orders": 2, "items": 2, "comments": 1}
    expected = {(table, "not_requested"): count for table, count in counts.items()}
    assert lines(receipt(db), "stays", "why") == expected
    assert receipt(db, 99)["tables"] == []


def test_a_subject_that_is_kept_out_of_the_audit_still_gets_a_receipt(db):
    db.execute(
        "CREATE TABLE mails AS SELECT unnest('{a@x.org,a@x.org,b@x.org,c@x.org}'::text[]) AS who"
    )
    db.select("set_subject", "mails", "email", "who", audit=False)
    rule(db, "mails", "delete", kind="email")
    for addresses in (["a@x.org"], ["b@x.org", "c@x.org"]):
        for address in addresses:
            request(db, address, "email")
        erase(db)
    alone, together = receipt(db, "a@x.org", "email"), receipt(db, "b@x.org", "email")
    assert [r["state"] for r in alone["requests"] + together["requests"]] == ["done", "done"]
    assert (lines(alone, "went", "action"), together["tables"]) == ({("mails", "delete"): 2}, [])
    assert "kept out of the audit" in together["notes"][0]


def test_a_row_that_was_archived_is_not_said_to_be_gone(db):
    db.execute(SHOP)
    db.select("set_delete_policy", "p", "orders", clock="at", keep="7 years")
    db.purge()
    db.select("set_archive", "p", schema="archive")
    db.purge(keep={"p": "1 year"}, approval="CHG-1")
    found = receipt(db)
    (orders,) = (table for table in found["tables"] if table["target"] == "public.orders")
    assert [(line["archived"], line["affected"]) for line in orders["went"]] == [
        (False, 1),
        (True, 1),
    ]
    assert lines(found, "stays", "why")["archive.items", "not_requested"] == 1
    assert "moved to an archive" in run(db, "receipt", "user", 2).out


def test_the_eraser_level_reads_a_receipt_and_bad_input_is_refused(db):
    partly_erased(db)
    eraser = role(db, "eraser")
    assert receipt(eraser)["tables"] == receipt(db)["tables"]
    for kind, id, message in (("usr", 2, "kind"), ("user", "x", "cannot be"), ("user", "", "id")):
        with pytest.raises(psycopg.Error, match=message):
            receipt(eraser, id, kind)


def test_the_command_prints_a_receipt_and_writes_a_page(db, tmp_path):
    partly_erased(db)
    text = run(db, "receipt", "user", 2).out
    assert "within a minimum period: tax" in text
    assert "her own case" in text
    assert run(db, "receipt", "user", 2, "--json").json["tables"] == receipt(db)["tables"]
    file = tmp_path / "receipt.html"
    run(db, "receipt", "user", 2, "--html", file)
    page = file.read_text()
    assert "DSR-&lt;b&gt;" in page
    assert "kept by rule: accounting" in page
    assert not any(secret in page for secret in ("her own case", "another", "777<", "<script"))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_an_export_has_every_row_that_a_hold_would_cover(db, tmp_path):
    db.execute(f"{SHOP} {PAYOUTS} UPDATE users SET invited_by = NULL")
    db.hold("user", 3)
    db.select("set_minimum", "tax", "orders", clock="at", keep="7 years")
    folder = tmp_path / "access"
    manifest = run(db, "export", folder, "--kind", "user", "--subject", "02", "--json").json
    covered = {r.target: r.covered for r in db.select("hold_coverage", db.hold("user", 2))}
    assert {file["target"]: file["rows"] for file in manifest["files"]} == {
        target: count for target, count in covered.items() if count
    }
    (items,) = folder.glob("*public.items.jsonl")
    assert sorted(json.loads(row)["order_id"] for row in items.read_text().splitlines()) == [21, 22]


def test_an_export_has_nothing_that_belongs_to_someone_whom_she_invited(db):
    db.execute(SHOP)
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    rows = db.select("export_subject", "user", "2")
    assert {row.data["user_id"] for row in rows if row.target == "public.sessions"} == {2}


def test_an_export_reads_with_the_rights_of_its_caller(db, tmp_path):
    db.execute(SHOP)
    words = "export", tmp_path / "access", "--kind", "user"
    assert "permission denied" in run(role(db, "operator"), *words, "--subject", 2, status=1).err
    assert "go together" in run(db, *words, status=1).err
    assert "cannot be the id" in run(db, *words, "--subject", "x", status=1).err
    assert list(tmp_path.iterdir()) == []
