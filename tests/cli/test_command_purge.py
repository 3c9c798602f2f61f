"""The purge and rotate tasks: confirming, cancelling, sharing the work, and exit statuses."""

import re
import signal

import pytest
from command import (
    block_deleting,
    finished,
    on_terminal,
    run,
    slow_down_deletes,
    started,
    wait_until_blocking,
    with_events,
)
from database import in_background

QUESTION = "to purge it: "


@pytest.fixture
def events(db):
    return with_events(db)


def left(db, table="events"):
    return db.value(f"SELECT count(*) FROM {table}")


def test_a_dry_run_shows_the_plan_and_changes_nothing(events):
    assert re.search(r"public\.events +delete .* 70 ", run(events, "purge", "--dry-run").out)
    assert left(events) == 100
    assert run(events, "runs", "--json").json == []


def test_without_a_terminal_a_confirmed_purge_does_not_ask(events):
    with started(events, "purge", "--confirm", "--json", module="invoke") as process:
        ran = finished(process)
    assert (ran.status, ran.err, ran.json["outcome"]) == (0, "", "done")
    assert ran.json["changes"] == [
        {"policy": "events", "target": "public.events", "action": "delete", "affected": 70}
    ]
    assert left(events) == 30


def test_on_a_terminal_the_plan_that_was_shown_is_the_one_purged(events):
    with on_terminal(events, "purge", "--confirm") as terminal:
        terminal.wait_for(QUESTION)
        assert left(events) == 100
        # Expired by now, but not by the plan's cutoff.
        events.execute("INSERT INTO events VALUES (101, 1, now() - interval '720 hours')")
        terminal.type(f"{events.name}\n")
        terminal.wait_for("70 rows committed")
        assert terminal.process.wait() == 0
    (shown,) = re.findall(r"plan_id: (\S+)", terminal.screen)
    assert events.column("SELECT plan_id FROM retention.runs") == [shown]
    assert "100%" in terminal.screen
    assert left(events) == 31


@pytest.mark.parametrize("answer", ["yes\n", "\n", "\x04"])
def test_any_answer_but_the_databases_name_purges_nothing(events, answer):
    with on_terminal(events, "purge", "--confirm") as terminal:
        terminal.wait_for(QUESTION)
        terminal.type(answer)
        terminal.wait_for("not confirmed")
        assert terminal.process.wait() == 1
    assert left(events) == 100


def test_a_policy_changed_while_the_question_is_open_stops_the_purge(events):
    with on_terminal(events, "purge", "--confirm") as terminal:
        terminal.wait_for(QUESTION)
        events.select("set_delete_policy", "events", "events", clock="at", keep="1d", approval="A")
        terminal.type(f"{events.name}\n")
        terminal.wait_for("changed")
        assert terminal.process.wait() == 1
    assert left(events) == 100


def test_a_given_plan_id_is_previewed_and_purged_with_its_own_cutoff(events):
    plan_id = run(events, "plan", "--json").json[0]["plan_id"]
    events.execute("INSERT INTO events VALUES (101, 1, now() - interval '720 hours')")
    assert "70 rows" in run(events, "purge", "--dry-run", "--plan-id", plan_id).out
    assert "70 rows" in run(events, "purge", "--confirm", "--plan-id", plan_id).out


def test_yes_shows_the_plan_and_skips_the_question(events):
    with on_terminal(events, "purge", "--confirm", "--yes") as terminal:
        terminal.wait_for("70 rows committed")
    assert "plan_id" in terminal.screen
    assert QUESTION not in terminal.screen


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_on_the_server_and_reports_what_was_committed(events, stop):
    blocker = block_deleting(events, 65)
    with started(events, "purge", "--confirm", "--batch-size", 10, "--json") as process:
        wait_until_blocking(events, blocker)
        process.send_signal(stop)
        ran = finished(process)
    wait_until_blocking(events, blocker, backends=0)
    gone = 100 - left(events)
    assert 0 < gone < 70
    assert (ran.status, ran.json["outcome"], ran.err) == (3, "interrupted", "")
    assert [change["affected"] for change in ran.json["changes"]] == [gone]
    assert sum(events.audited().values()) == gone


def test_a_lost_connection_fails_without_a_traceback(events):
    blocker = block_deleting(events, 65)
    with started(events, "purge", "--confirm") as process:
        wait_until_blocking(events, blocker)
        events.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name ^@ 'pg-retention' AND datname = current_database()"
        )
        ran = finished(process)
    assert ran.status == 1
    assert "connection was lost" in ran.err
    assert "Traceback" not in ran.err


def test_jobs_work_on_one_plan_at_once_and_audit_each_row_once(events):
    with_events(events, "others")
    blocker = block_deleting(events, 65)
    block_deleting(events, 65, "others")
    with started(events, "purge", "--confirm", "--jobs", 2, "--json") as process:
        wait_until_blocking(events, blocker, backends=2)
        blocker.close()
        ran = finished(process)
    assert (ran.status, len(ran.json["run_ids"])) == (0, 2)
    assert [change["affected"] for change in ran.json["changes"]] == [70, 70]
    assert events.value("SELECT count(DISTINCT plan_id) FROM retention.runs") == 1
    assert list(events.audited().values()) == [70, 70]
    assert left(events) == left(events, "others") == 30


def test_work_left_over_exits_with_3(events):
    events.select("configure", max_rows_per_second=1)
    ran = run(events, "purge", "--confirm", "--max-duration", "200 ms", status=3)
    assert "Work is left" in ran.out
    assert left(events) > 30


def test_a_failed_policy_exits_with_1_after_the_others_are_done(events):
    with_events(events, "others").execute("ALTER TABLE events DROP COLUMN at")
    ran = run(events, "purge", "--confirm", "--json", status=1)
    assert {p["policy"]: p["outcome"] == "done" for p in ran.json["policies"]} == {
        "events": False,
        "others": True,
    }
    assert "events" in ran.err
    assert left(events, "others") == 30


def test_rotate_creates_partitions_and_drops_only_when_confirmed(events):
    events.execute(
        "CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at);"
        "CREATE TABLE old PARTITION OF lines FOR VALUES FROM ('2020-01-01Z') TO ('2020-02-01Z');"
        "INSERT INTO lines VALUES ('2020-01-15')"
    )
    events.select("set_partition_policy", "line", "lines", keep="14 days")
    children = "SELECT inhrelid::regclass::text AS name FROM pg_inherits ORDER BY inhrelid"
    made = events.column(children)
    events.execute(f"DROP TABLE {made[-1]}")
    run(events, "rotate", "--confirm", "--dry")
    assert events.column(children) == made[:-1]
    assert "drop_partition" in run(events, "rotate").out
    assert events.column(children) == made
    assert "old" in run(events, "partitions", "--policy", "line").out
    run(events, "rotate", "--confirm")
    assert events.column(children) == made[1:]
    assert left(events) == 100


def with_lines(db, table):
    """A partitioned table with one expired partition, which lacks its last future one."""
    db.execute(
        f"CREATE TABLE {table} (at timestamptz) PARTITION BY RANGE (at);"
        f"CREATE TABLE {table}_old PARTITION OF {table}"
        " FOR VALUES FROM ('2020-01-01Z') TO ('2020-02-01Z')"
    )
    db.select("set_partition_policy", table, table, keep="14 days")
    last = db.value("SELECT max(partition) FROM retention.partitions WHERE policy = %s", table)
    db.execute(f"DROP TABLE {last}")


def test_rotate_drops_for_the_other_policies_when_one_is_broken(events):
    with_lines(events, "gone")
    events.execute("DROP TABLE gone")
    with_lines(events, "lines")
    ran = run(events, "rotate", "--confirm", status=1)
    assert "could not create every partition: gone" in ran.err
    assert events.value("SELECT to_regclass('lines_old')") is None


def test_rotate_exits_with_3_when_creation_is_deferred(events):
    with_lines(events, "lines")
    other = events.session()
    events.select("configure", lock_timeout="10 ms")
    other.execute("BEGIN; LOCK ONLY lines IN SHARE UPDATE EXCLUSIVE MODE")
    assert "deferred" in run(events, "rotate", status=3).err
    other.execute("COMMIT")
    run(events, "rotate")


def test_a_long_purge_is_several_calls_that_add_up(events, monkeypatch):
    monkeypatch.setattr("pg_retention.run.SECONDS_A_CALL", 0.05)
    slow_down_deletes(events, 0.05)
    result = run(events, "purge", "--confirm", "--batch-size", 10, "--json").json
    assert len(result["run_ids"]) > 1
    assert (result["outcome"], result["stop_reason"]) == ("done", "nothing left to do")
    assert [(p["outcome"], p["affected"]) for p in result["policies"]] == [("done", 70)]
    assert [change["affected"] for change in result["changes"]] == [70]
    assert events.value("SELECT count(DISTINCT plan_id) FROM retention.runs") == 1


def test_autovacuum_sees_dead_rows_while_a_purge_goes_on(events, monkeypatch):
    monkeypatch.setattr("pg_retention.run.SECONDS_A_CALL", 0.05)
    events.select("configure", max_rows_per_second=10)
    purge = in_background(run, events, "purge", "--confirm", "--batch-size", 1, status=3)
    events.wait_until("n_tup_del > 0 FROM pg_stat_user_tables WHERE relname = 'events'")
    events.select("pause")
    assert "Work is left" in purge.result().out
    assert left(events) > 30


def test_a_failure_in_an_early_call_stops_no_other_policy_and_is_not_forgotten(events, monkeypatch):
    monkeypatch.setattr("pg_retention.run.SECONDS_A_CALL", 0.05)
    with_events(events, "others").execute("ALTER TABLE events DROP COLUMN at")
    slow_down_deletes(events, 0.05)
    result = run(events, "purge", "--confirm", "--batch-size", 10, "--json", status=1).json
    assert len(result["run_ids"]) > 1
    assert [p["outcome"] for p in result["policies"]] == ["broken", "done"]
    assert left(events, "others") == 30
