import psycopg
import pytest
from database import in_background
from running import NEW, OLD, always_due, count, expiring, last_run, let_pass, problems, states


def partitioned(db):
    """A table under a partition policy that lacks its last two partitions."""
    db.execute("CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at)")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    for name in partitions(db)[-2:]:
        db.execute(f"DROP TABLE {name}")


def partitions(db):
    return db.column("SELECT relid::text FROM pg_partition_tree('lines') WHERE isleaf ORDER BY 1")


def failing(db, table):
    db.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';"
        f"CREATE TRIGGER refuse BEFORE DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION refuse()"
    )


def test_the_first_purge_waits_a_day_and_so_does_the_next(db):
    expiring(db)
    for period, left, runs in [("0", OLD + NEW, 0), ("23h", OLD + NEW, 0), ("1h", NEW, 1)]:
        let_pass(db, period)
        db.call("maintain")
        assert (count(db), count(db, "retention.runs")) == (left, runs)
    db.execute("UPDATE events SET at = '2020-01-01'")
    for period, left in [("23h", NEW), ("1h", 0)]:
        let_pass(db, period)
        db.call("maintain")
        assert count(db) == left


def test_a_changed_policy_waits_again_and_a_repeated_declaration_does_not(db):
    expiring(db, "changed", "repeated")
    let_pass(db, "25 hours")
    db.select("set_delete_policy", "changed", "changed", clock="at", keep="31 days")
    db.select("set_delete_policy", "repeated", "repeated", clock="at", keep="30 days")
    db.call("maintain")
    assert (count(db, "changed"), count(db, "repeated")) == (OLD + NEW, NEW)


def test_the_scheduler_uses_the_stored_actor_and_reference(db):
    expiring(db)
    always_due(db)
    db.select("configure", reset=["actor"])
    with pytest.raises(psycopg.Error, match="actor"):
        db.call("maintain")
    db.select("configure", actor="nightly")
    db.call("maintain")
    assert db.rows("SELECT DISTINCT actor, policy_ref FROM retention.audit") == [("nightly", "v1")]


def test_partitions_are_created_while_everything_is_paused(db):
    expiring(db)
    partitioned(db)
    always_due(db)
    db.select("pause", reason="incident")
    db.call("maintain")
    assert (len(partitions(db)), count(db)) == (6, OLD + NEW)


def test_a_failing_policy_stops_nothing_else_and_fails_every_tick_until_mended(db):
    expiring(db, "a", "b", "c")
    partitioned(db)
    failing(db, "b")
    let_pass(db, "25 hours")
    for _ in range(2):
        with pytest.raises(psycopg.Error, match="b"):
            db.call("maintain")
        assert (last_run(db).outcome, len(partitions(db))) == ("failed", 6)
        assert states(db) == {"a": "ok", "b": "failing", "c": "ok", "line": "ok"}
    db.execute("DROP TRIGGER refuse ON b")
    db.call("maintain")
    assert [count(db, table) for table in "abc"] == [NEW] * 3
    assert set(states(db).values()) == {"ok"}


def test_a_tick_that_cannot_create_partitions_purges_and_then_fails(db):
    expiring(db)
    let_pass(db, "25 hours")
    partitioned(db)
    db.execute("ALTER TABLE lines RENAME TO old_lines")
    with pytest.raises(psycopg.Error, match="partitions"):
        db.call("maintain")
    assert count(db) == NEW


def test_a_tick_that_runs_out_of_time_is_continued_by_the_next(db):
    expiring(db)
    let_pass(db, "25 hours")
    db.select("configure", maintain_duration="200 ms", max_rows_per_second=4)
    db.call("maintain")
    assert (last_run(db).outcome, count(db) > NEW) == ("stopped", True)
    db.select("configure", reset=["maintain_duration", "max_rows_per_second"])
    db.call("maintain")
    assert (last_run(db).outcome, count(db)) == ("done", NEW)


def test_ticks_at_once_audit_no_row_twice(db):
    tables = ("a", "b", "c")
    expiring(db, *tables)
    partitioned(db)
    let_pass(db, "25 hours")
    sessions = [db.session() for _ in range(3)]
    for tick in [in_background(session.call, "maintain") for session in sessions]:
        tick.result()
    assert {t: n for (_, t, _), n in db.audited().items()} == {f"public.{t}": OLD for t in tables}
    assert problems(db) == {}


@pytest.mark.parametrize("routine", ["maintain()", "purge(confirm => true)"])
def test_a_call_inside_a_transaction_is_refused(db, routine):
    expiring(db)
    always_due(db)
    with pytest.raises(psycopg.Error, match="transaction") as refusal, db.connection.transaction():
        db.execute(f"CALL retention.{routine}")
    assert refusal.value.diag.message_hint
    assert count(db) == OLD + NEW


@pytest.mark.parametrize("end", ["pg_cancel_backend", "pg_terminate_backend"])
def test_a_run_that_is_ended_shows_as_interrupted_and_blocks_nobody(db, end):
    expiring(db)
    db.select("configure", max_rows_per_second=1)
    purger = db.session()
    purge = in_background(purger.purge)
    db.wait_until("EXISTS (SELECT FROM retention.runs WHERE waiting_for IS NOT NULL)")
    assert last_run(db).outcome == "running"
    db.execute(f"SELECT {end}(%s)", purger.pid)
    assert purge.exception()
    db.wait_until("outcome = 'interrupted' FROM retention.runs")
    db.select("configure", reset=["max_rows_per_second"])
    db.purge()
    assert (count(db), sum(db.audited().values())) == (NEW, OLD)


def test_the_run_history_is_bounded_and_the_audit_is_not(db):
    expiring(db)
    db.select("configure", runs_kept=3)
    for _ in range(5):
        db.purge()
    assert db.column("SELECT run_id FROM retention.runs ORDER BY 1") == [3, 4, 5]
    assert (count(db, "retention._stage"), sum(db.audited().values())) == (3, OLD)


def test_a_shorter_period_is_bounded_approved_and_leaves_a_point_to_restore_to(db):
    expiring(db)
    bounded = {"clock": "at", "min_keep": "60 days", "max_keep": "1 year"}
    db.select("set_delete_policy", "events", "events", keep="180 days", **bounded)
    for keep, approval, refusal in [
        ("59 days", "CHG-1", "min_keep"),
        ("2 years", "CHG-1", "max_keep"),
        ("90 days", None, f"(?s)approval.*{OLD} more"),
    ]:
        with pytest.raises(psycopg.Error, match=refusal):
            db.select(
                "set_delete_policy", "events", "events", keep=keep, approval=approval, **bounded
            )
    db.select("set_delete_policy", "events", "events", keep="90 days", approval="CHG-1", **bounded)
    assert count(db) == OLD + NEW
    always_due(db)
    db.call("maintain")
    assert count(db) == NEW
    assert db.value(
        "SELECT h.wal_position < r.wal_position AND h.db_user = session_user"
        " FROM retention.policy_history AS h, retention.runs AS r WHERE h.approval = 'CHG-1'"
    )


@pytest.mark.parametrize(
    "change",
    [
        "set_delete_policy('other', 'other', clock => 'at', keep => '9 days', approval => 'A')",
        "set_link('events', 'other', 'delete', match => 'c.id = p.id', approval => 'A')",
    ],
)
def test_a_policy_also_waits_after_a_change_to_its_period_or_its_links(db, change):
    expiring(db, "events", "other")
    db.select("set_delete_policy", "events", "events", clock="at", keep_as_long_as=["other"])
    let_pass(db, "25 hours")
    db.execute(f"SELECT retention.{change}")
    db.call("maintain")
    assert count(db) == OLD + NEW


def test_a_due_purge_with_no_actor_says_so_in_the_error_and_in_status(db):
    expiring(db)
    db.select("configure", reset=["actor"])
    let_pass(db, "25 hours")
    with pytest.raises(psycopg.Error, match="actor or policy_ref is not configured"):
        db.call("maintain")
    assert states(db) == {"events": "failing"}


def test_a_pass_that_spans_ticks_succeeds_though_rows_expire_behind_it(db):
    expiring(db)
    db.select("configure", maintain_duration="1 ms")
    db.execute("INSERT INTO events SELECT i, 0, '2020-01-01' FROM generate_series(1000, 30000) i")
    let_pass(db, "25 hours")
    for tick in range(20):
        db.call("maintain")
        db.execute("UPDATE events SET at = '2020-01-01' WHERE id = %s", OLD + 1 + tick % NEW)
    assert states(db) == {"events": "ok"}
    assert 1 < count(db, "retention.runs") < 20


def test_a_purge_by_a_longer_period_does_not_put_off_the_scheduler(db):
    expiring(db)
    let_pass(db, "25 hours")
    db.purge(keep={"events": "50 years"})
    db.call("maintain")
    assert count(db) == NEW
