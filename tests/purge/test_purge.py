"""Calling plan and purge: arguments, plan ids, commits and the audit."""

import uuid

import pytest
from database import in_background
from outcomes import ago, ids, own_row, purge_as_planned, refused


@pytest.fixture(autouse=True)
def events(db):
    db.execute(f"""CREATE TABLE events (id int PRIMARY KEY, at timestamptz, who int);
        CREATE INDEX ON events (at);
        INSERT INTO events SELECT i, {ago(40)} + i * interval '1 second', i % 2
        FROM generate_series(1, 10) AS i""")
    db.select("set_subject", "events", "user", "who")
    db.select("set_delete_policy", "p", "events", clock="at", keep="30 days")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confirm": False}, "exactly one of dry_run and confirm"),
        ({"dry_run": True}, "exactly one of dry_run and confirm"),
        ({"actor": None}, "actor is missing"),
        ({"policy_ref": " "}, "policy_ref is missing"),
        ({"policies": ["pp"]}, 'policy "pp" does not exist'),
        ({"policies": []}, "list of policies is empty"),
        ({"batch_size": 0}, "at least 1"),
        ({"max_duration": "5"}, "has no unit"),
        ({"plan_id": "latest"}, "is not a plan id"),
    ],
)
def test_a_bad_call_is_refused_before_any_change(db, arguments, message):
    with refused(message):
        db.purge(**arguments)
    assert len(ids(db, "events")) == 10
    assert db.rows("SELECT FROM retention._run") == []


def test_a_purge_inside_a_transaction_is_refused_with_the_reason(db):
    with refused("inside a transaction block", "autocommit"), db.connection.transaction():
        db.purge()
    with refused("inside a transaction block"):
        db.execute("SET work_mem = '8MB'; CALL retention.purge(true, false, 'a', 'r')")
    assert len(ids(db, "events")) == 10


def test_a_plan_and_a_dry_run_write_nothing(db):
    with db.connection.transaction():
        db.execute("SET TRANSACTION READ ONLY")
        assert own_row(db, "p").affected == 10
        db.call("purge", dry_run=True)
        assert db.value("SELECT pg_current_xact_id_if_assigned()") is None
    assert "p: would delete 10 rows in public.events" in db.notices


def test_an_expression_cannot_write_during_a_plan(db):
    db.execute("""CREATE FUNCTION sneak() RETURNS boolean LANGUAGE sql
        AS 'INSERT INTO events (id) VALUES (99) RETURNING true'""")
    db.select("set_delete_policy", "p", "events", clock="at", keep="30 days", only_if="sneak()")
    assert "tried to write" in own_row(db, "p").note
    assert 99 not in ids(db, "events")


def test_each_batch_commits_with_its_audit(db):
    db.execute("""CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE check_violation; END';
        CREATE TRIGGER fail BEFORE DELETE ON events FOR EACH ROW WHEN (old.id = 7)
            EXECUTE FUNCTION fail()""")
    with refused('policy "p" failed: check violation (SQLSTATE 23514) in function "fail"'):
        db.purge(batch_size=3)
    assert ids(db, "events") == [7]
    assert db.audited() == {("p", "public.events", "delete"): 9}


def test_a_failed_audit_write_rolls_the_delete_back(db):
    db.execute("ALTER TABLE retention._audit ADD CONSTRAINT full_up CHECK (false)")
    with refused('policy "p" failed'):
        db.purge()
    assert len(ids(db, "events")) == 10
    db.execute("ALTER TABLE retention._audit DROP CONSTRAINT full_up")
    purge_as_planned(db)
    assert ids(db, "events") == []


def test_the_audit_has_a_row_for_each_subject_and_the_purge_reports_it(db):
    planned = own_row(db, "p")
    cutoff, plan_id = planned.cutoff, planned.plan_id
    db.purge(plan_id=plan_id)
    columns = "subject_id, affected, cutoff, policy_ref, actor, db_user"
    assert db.rows(f"SELECT {columns} FROM retention.audit ORDER BY 1") == [
        (who, 5, cutoff, "v1", "dba", "postgres") for who in "01"
    ]
    assert db.notices[:2] == ["p: 10 rows so far", "p: delete 10 rows in public.events"]
    assert db.value("SELECT retention.last_run()")["outcome"] == "done"


def test_a_plan_that_looks_ahead_cannot_be_purged(db):
    db.execute("UPDATE events SET at = now()")
    ahead = own_row(db, "p", as_of=db.value("SELECT now() + interval '31 days'"))
    assert (ahead.affected, ahead.plan_id) == (10, None)


def test_a_plan_id_fixes_the_cutoff_and_the_holds(db):
    hold_id = db.hold("user", 1)
    planned = own_row(db, "p")
    db.release(hold_id)
    db.execute("INSERT INTO events VALUES (12, %s, 0)", planned.cutoff)
    db.purge(plan_id=planned.plan_id)
    assert ids(db, "events") == [1, 3, 5, 7, 9, 12]


def test_a_plan_id_is_refused_for_anything_but_its_own_plan(db):
    db.select("set_delete_policy", "q", "events", clock="at", keep="50 days")
    narrow, longer = own_row(db, "q", policies=["q"]), own_row(db, "p", keep={"p": "1 year"})
    stale = own_row(db, "p")
    for plan_id in narrow.plan_id, longer.plan_id:
        with refused("no longer applies"):
            db.purge(plan_id=plan_id)
    db.select("drop_policy", "q")
    with refused("no longer applies"):
        db.purge(plan_id=stale.plan_id)
    assert len(ids(db, "events")) == 10


def test_a_limited_run_serves_every_policy_and_the_next_goes_on_from_there(db):
    db.execute(f"CREATE TABLE small AS SELECT {ago(40)} AS at")
    db.select("set_delete_policy", "z", "small", clock="at", keep="30 days")
    for who in range(2):
        db.execute("UPDATE events SET who = 9 WHERE id = %s", who + 1)
    db.hold("user", 9)
    db.purge(batch_size=2, max_duration="1 ms")
    run = db.value("SELECT retention.last_run()")
    assert (run["outcome"], run["stop_reason"]) == ("stopped", "max_duration")
    assert (len(ids(db, "events")), ids(db, "small", "at")) == (10, [])
    db.purge(batch_size=2, max_duration="1 ms")
    assert ids(db, "events") == [1, 2, 5, 6, 7, 8, 9, 10]


def test_a_sweep_starts_again_when_the_table_is_rewritten(db):
    db.execute("DROP INDEX events_at_idx")
    db.purge(batch_size=4, max_duration="1 ms")
    db.execute("VACUUM FULL events")
    db.purge(batch_size=4, max_duration="1 ms")
    assert ids(db, "events") == [9, 10]


def test_the_statements_of_a_policy_can_be_read(db):
    assert "DELETE FROM public.events AS t WHERE" in db.select("explain_policy", "p")[0][0]


def test_a_limited_run_is_not_done_while_released_rows_lie_behind_its_cursor(db):
    db.execute("UPDATE events SET who = 9 WHERE id = 1")
    hold = db.hold("user", 9)
    db.purge(batch_size=2, max_duration="1 ms")
    db.release(hold)
    for _ in range(20):
        db.purge(batch_size=2, max_duration="1 ms")
        if db.value("SELECT retention.last_run()")["outcome"] == "done":
            break
    assert ids(db, "events") == []


def test_a_call_id_finds_its_run_from_any_connection(db):
    first, second = uuid.uuid4(), uuid.uuid4()
    db.purge(call_id=first, batch_size=1, max_duration="1 millisecond")
    db.purge(call_id=second)
    for session in (db, db.session()):
        assert session.select("last_run", first)[0][0]["outcome"] == "stopped"
        assert session.select("last_run", second)[0][0]["outcome"] == "done"
        assert session.select("last_run", uuid.uuid4())[0][0] is None


@pytest.mark.parametrize("tracked", ["on", "off"])
def test_a_run_is_not_alive_because_its_backend_is(db, tracked):
    call_id, pooled = uuid.uuid4(), db.session()
    pooled.execute(f"SET track_activities = {tracked}")
    db.select("configure", lock_timeout="30 seconds")
    with db.connection.transaction():
        db.execute("SELECT FROM events FOR UPDATE")
        purge = in_background(pooled.purge, call_id=call_id)
        watcher = db.session()
        watcher.wait_until_blocked(pooled)
        assert watcher.select("last_run", call_id)[0][0]["outcome"] == "running"
        pooled.connection.cancel()
        assert purge.exception()
    watcher.wait_until("retention.last_run(%s) ->> 'outcome' = 'interrupted'", call_id)
