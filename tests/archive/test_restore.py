"""A restore puts rows back exactly, and overwrites nothing."""

import forms
import psycopg
import pytest
from archived import SHOP, age_archives, contents, ids, restore, restored
from command import run


def test_a_restore_undoes_a_purge(db):
    db.execute(SHOP)
    before = contents(db)
    db.purge(batch_size=3)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="not paused"):
        db.call("restore", confirm=True, run_id=1, actor="dba", policy_ref="v1")
    lines = ["8 rows in public.items", "4 rows in public.orders", "1 row in public.tickets"]
    assert restore(db, run_id=1, dry_run=True) == [f"would restore {line}" for line in lines]
    assert restored(db, run_id=1) == {"public.items": 8, "public.orders": 4, "public.tickets": 1}
    assert contents(db) == before
    assert ids(db, "archive.orders") == ids(db, "archive.items") == ids(db, "archive.tickets") == []
    assert db.audited()["orders", "public.items", "restore"] == 8
    assert "restore" in {row.action for row in db.select("audit_of", "user", "1")}


def test_a_restore_is_a_run_that_stops_in_time_and_goes_on_in_the_next(db):
    db.execute(SHOP)
    before = contents(db)
    db.purge(batch_size=3)
    restore(db, run_id=1, max_duration="1 ms")
    stopped = db.value("SELECT retention.last_run()")
    assert (stopped["outcome"], stopped["stop_reason"]) == ("stopped", "max_duration")
    assert 0 < len(ids(db, "archive.orders")) < 4
    db.select("configure", max_rows_per_second=1)
    restore(db, run_id=1, max_duration="200 ms")
    assert db.value("SELECT retention.last_run()")["outcome"] == "stopped"
    assert ids(db, "archive.orders")
    now = db.value("SELECT (now() AT TIME ZONE 'UTC' + '2 hours')::time")
    shut = f"{now:%H}:00-{now:%H}:01 UTC"
    db.select("configure", reset=["max_rows_per_second"], purge_window=shut)
    restore(db, run_id=1)
    assert contents(db) == before
    assert db.column("SELECT started_by FROM retention.runs WHERE run_id > 1") == ["restore"] * 3
    assert db.rows("TABLE retention._restore_queue") == []


def test_the_task_restores_and_says_what_stays(db):
    db.execute(SHOP)
    db.purge()
    db.execute("INSERT INTO orders VALUES (1, 2, now(), 'newer')")
    db.select("configure", actor="dba", policy_ref="v1")
    assert "exactly one of" in run(db, "restore", "--run-id", 1, status=1).err
    assert "not paused" in run(db, "restore", "--confirm", "--run-id", 1, status=1).err
    run(db, "pause", "--reason", "the period was wrong")
    foreseen = run(db, "restore", "--dry-run", "--run-id", 1, "--json", status=3).json
    assert {"target": "public.orders", "affected": 3, "stays_because": None} in foreseen
    ran = run(db, "restore", "--confirm", "--kind", "user", "--id", 1, "--json").json
    assert (ran["outcome"], sum(change["affected"] for change in ran["changes"])) == ("done", 6)
    assert "a newer row has its key" in run(db, "restore", "--confirm", "--run-id", 1, status=3).out
    assert ids(db, "archive.orders") == [1]


def test_the_audit_names_restored_rows_as_it_did_when_they_went(db):
    db.execute(SHOP + "ALTER TABLE orders ADD approver int REFERENCES users")
    db.execute("UPDATE orders SET approver = 1 WHERE id = 1")
    db.purge()
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="cannot be the id"):
        db.select("plan_restore", kind="user", id="ann")
    restore(db, run_id=1)
    went, returned = (
        {row.target: row.affected for row in db.select("audit_of", "user", "1") if row.run_id == n}
        for n in (1, 2)
    )
    assert went == returned == {"public.orders": 3, "public.items": 6}


def test_versions_return_without_a_pause_once_there_is_room_for_them(db):
    db.execute("CREATE TABLE versions AS SELECT n AS id, n % 2 AS k FROM generate_series(1, 6) n")
    newest = {"per": "k", "order_by": "id"}
    db.select("set_delete_policy", "v", "versions", keep_newest=1, **newest)
    db.select("set_archive", "v")
    db.execute(SHOP)
    db.purge(batch_size=1)
    signed = {"confirm": True, "actor": "dba", "policy_ref": "v1"}
    db.select("set_delete_policy", "v", "versions", keep_newest=2, **newest)
    with pytest.raises(psycopg.Error, match=r"policies .* are not paused") as refusal:
        db.call("restore", run_id=1, **signed)
    assert all(name in refusal.value.diag.message_hint for name in ("'v'", "'orders'"))
    db.select("set_delete_policy", "v", "versions", keep_newest=3, **newest)
    db.call("restore", policy="v", **signed)
    assert ids(db, "versions") == [1, 2, 3, 4, 5, 6]


def test_a_mended_policy_needs_no_pause(db):
    db.execute(SHOP)
    db.purge()
    db.select("set_delete_policy", "orders", "orders", clock="placed_at", keep="99 years")
    db.call("restore", confirm=True, kind="user", id="1", actor="dba", policy_ref="v1")
    assert ids(db, "orders") == [2, 4, 5, 6]
    assert db.column("SELECT DISTINCT order_id FROM items ORDER BY 1") == [2, 4, 5, 6]


def test_a_restored_child_is_not_audited_under_an_earlier_parent_with_the_same_key(db):
    db.execute(SHOP)
    db.purge()
    db.execute("INSERT INTO orders VALUES (1, 1, '2001-01-01'); INSERT INTO items VALUES (99, 1)")
    db.purge()
    restore(db, run_id=2)
    named = {
        user: {row.target for row in db.select("audit_of", "user", user) if row.action == "restore"}
        for user in "12"
    }
    assert named == {"1": {"public.orders", "public.items"}, "2": set()}


def test_conflicts_stay_in_the_archive_with_their_children(db):
    db.execute(SHOP)
    db.purge()
    db.execute(
        "INSERT INTO orders VALUES (1, 1, now(), 'newer');"
        "UPDATE tickets SET order_id = 5 WHERE id = 1;"
        "ALTER TABLE orders ADD CHECK (note <> 'note 2')"
    )
    said = "\n".join(restore(db, run_id=1))
    assert "left 1 row of public.orders in the archive: a newer row has its key" in said
    assert "left 1 row of public.tickets in the archive: it has a newer value" in said
    assert "SQLSTATE 23514" in said and "note 2" not in said
    assert (ids(db, "orders"), ids(db, "archive.orders")) == ([1, 3, 4, 5, 6], [1, 2])
    assert db.column("SELECT DISTINCT order_id FROM items ORDER BY 1") == [3, 4, 5, 6]
    assert db.rows(
        "SELECT note, t.order_id FROM orders o, tickets t WHERE o.id = 1 AND t.id = 1"
    ) == [("newer", 5)]


def test_rejected_rows_are_found_in_steps_and_a_stopped_search_loses_nothing(db):
    db.execute(SHOP)
    db.purge()
    db.execute("ALTER TABLE orders ADD CHECK (id <> 2)")
    restore(db, run_id=1, max_duration="1 ms")
    assert db.value("SELECT retention.last_run()")["stop_reason"] == "max_duration"
    assert ids(db, "archive.orders") == [1, 2, 3, 4]
    said = "\n".join(restore(db, run_id=1))
    assert "left 1 row of public.orders in the archive: it is rejected" in said
    assert "moved or removed" not in said
    assert ids(db, "archive.orders") == [2]
    assert db.column("SELECT order_id FROM archive.items") == [2, 2]
    assert db.audited()["orders", "public.items", "restore"] == 6


def test_a_row_that_a_trigger_skips_is_not_lost(db):
    db.execute(SHOP)
    db.purge()
    db.execute(
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
        "CREATE TRIGGER skip BEFORE INSERT ON items"
        " FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION skip()"
    )
    restore(db, run_id=1)
    assert (ids(db, "archive.items"), len(ids(db, "items"))) == ([1], 11)
    assert not [key for key in db.audited() if key[2] == "trigger"]


def test_one_who_has_asked_to_be_erased_does_not_return(db):
    db.execute(SHOP)
    db.purge()
    db.select("request_erasure", "user", "1", reason="DSR-1", actor="privacy")
    assert "asked to be erased" in "".join(restore(db, run_id=1))
    assert ids(db, "orders") == [1, 3, 5, 6]


def test_values_come_back_exactly(db):
    db.execute("""
        CREATE TYPE mood AS ENUM ('good', 'bad'); CREATE TYPE pair AS (a int, b int);
        CREATE DOMAIN positive AS numeric(6, 2) NOT NULL CHECK (VALUE > 0);
        CREATE TABLE "Odd things" (
            id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz,
            "a""b" json, j jsonb, bounds int[],
            big text, mood mood, amount positive, amounts positive[], pair pair, f float8,
            twice int GENERATED ALWAYS AS (id * 2) STORED);
        INSERT INTO "Odd things" (at, "a""b", j, bounds, big, mood, amount, amounts, pair, f) VALUES
            ('2001-01-01', '{"b":  1, "b": 2}', 'null', '[5:6]={1,2}',
                (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 900) n),
                'bad', 1.5, '{2}', '(,)', '-0'),
            ('2001-01-01', NULL, NULL, '{}', '', NULL, 2, NULL, NULL, 'NaN')""")
    before = contents(db, '"Odd things"')
    db.select("set_delete_policy", "p", '"Odd things"', clock="at", keep="1 year")
    db.select("set_archive", "p", schema="Old stuff")
    db.purge()
    assert ids(db, '"Old stuff"."Odd things"') == [1, 2]
    restore(db, run_id=1)
    assert contents(db, '"Odd things"') == before


def test_migrations_lose_nothing_and_holds_still_reach(db):
    db.execute(SHOP + "ALTER TABLE orders ADD extra text DEFAULT 'old', ADD code text DEFAULT 'x'")
    db.purge()
    db.execute("""
        ALTER TABLE orders RENAME note TO remark; ALTER TABLE orders RENAME user_id TO buyer;
        ALTER TABLE orders DROP extra, ADD extra int NOT NULL DEFAULT 7, ALTER id TYPE bigint,
            ALTER code DROP DEFAULT, ALTER code TYPE int USING 0;
        ALTER TABLE items RENAME TO lines""")
    age_archives(db)
    hold = db.hold("user", 2)
    assert {row.target: row.covered for row in db.select("hold_coverage", hold)}[
        "archive.items"
    ] == 4
    db.execute("UPDATE orders SET placed_at = '2001-01-01' WHERE id = 6")
    db.purge()
    rows = db.rows(
        "SELECT id, remark, extra_old, extra, code_old, code FROM archive.orders ORDER BY 1"
    )
    assert rows == [
        (1, "note 1", "old", None, "x", None),
        (3, "note 3", "old", None, "x", None),
        (6, "note 6", None, 7, None, 0),
    ]
    db.execute("UPDATE archive.orders SET code_old = '3' WHERE id = 3")
    assert "SQLSTATE 22P02" in "".join(restore(db, policy="orders"))
    assert db.rows("SELECT id, extra, code FROM orders ORDER BY 1") == [
        (3, 7, 3),
        (5, 7, 0),
        (6, 7, 0),
    ]


def test_an_archive_does_not_keep_a_replaced_type_from_being_dropped(db):
    db.execute(
        SHOP
        + "CREATE TYPE state AS ENUM ('a', 'b'); ALTER TABLE orders ADD state state DEFAULT 'b'"
    )
    db.purge()
    # The managed form has no event trigger to do that.
    release = "SELECT retention.release_archived_types();" * forms.is_managed()
    db.plain_session().execute(f"""
        ALTER TYPE state RENAME TO old_state; CREATE TYPE state AS ENUM ('b', 'c');
        ALTER TABLE orders ALTER state DROP DEFAULT,
            ALTER state TYPE state USING state::text::state;
        {release} DROP TYPE old_state""")
    restore(db, run_id=1)
    assert db.column("SELECT state::text FROM orders") == ["b"] * 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs run_id, or kind and id"),
        ({"run_id": 9}, "run 9 does not exist"),
        ({"policy": "other"}, "has no archive"),
        ({"run_id": 1, "confirm": False}, "exactly one of"),
    ],
)
def test_an_unsound_question_is_refused(db, arguments, message):
    with pytest.raises(psycopg.Error, match=message):
        restore(db, **arguments)
