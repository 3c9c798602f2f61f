"""The tasks erase and erasures, and what status and the report say of requests."""

import forms
import pytest
from command import (
    SIGNED,
    block_deleting,
    finished,
    on_terminal,
    run,
    slow_down_deletes,
    started,
    wait_until_blocking,
    with_erasure_rule,
)
from database import Database
from running import role

ERASE = ("erase", "user", "3", "--confirm", *SIGNED)


@pytest.fixture
def events(db):
    return with_erasure_rule(db)


def users(db):
    return set(db.column("SELECT user_id FROM events"))


def states(db):
    return db.rows("SELECT subject_id, state FROM retention.erasures ORDER BY request_id")


def test_a_dry_run_requests_nothing_and_a_confirmed_erasure_does_what_it_showed(events, tmp_path):
    (ids := tmp_path / "ids.csv").write_bytes(b'\xef\xbb\xbfuser_id\r\n"4"\r\n\r\n3\r\n4\r\n77\r\n')
    words = ["erase", "user", "3", "5", "--from", ids, *SIGNED]
    planned = run(events, *words, "--dry-run", "--json")
    assert [(row["target"], row["affected"]) for row in planned.json] == [("public.events", 30)]
    assert 'no row was found for 1 id\nDETAIL:  "77" at line 6' in planned.err
    run(events, *words, "--confirm", "--dry")
    run(events, *words, status=1)
    assert (states(events), len(users(events))) == ([], 10)

    done = run(events, *words, "--confirm", "--json").json
    assert [change["affected"] for change in done["changes"]] == [30]
    assert states(events) == [(id, "done") for id in ("3", "5", "4", "77")]
    assert users(events) == {0, 1, 2, 6, 7, 8, 9}


def test_each_id_that_does_not_fit_is_named_before_any_is_requested(events, tmp_path):
    (ids := tmp_path / "ids.txt").write_text("1\n\n2O\n3\n4.0\n")
    refused = run(events, "erase", "user", "--from", ids, "--confirm", *SIGNED, status=1).err
    assert '"2O" at line 3' in refused and '"4.0" at line 5' in refused
    assert states(events) == []


def test_on_a_terminal_it_shows_the_plan_and_asks_before_it_requests(events):
    for answer, status in (("no", 1), (events.name, 0)):
        assert states(events) == []
        with on_terminal(events, *ERASE) as terminal:
            terminal.wait_for("to erase from it: ")
            assert "would remove or change 10 rows" in terminal.screen
            terminal.type(f"{answer}\n")
            terminal.wait_for("not confirmed" if status else "1 done")
            assert terminal.process.wait() == status
    assert 3 not in users(events)


def test_ctrl_c_keeps_the_request_and_pending_finishes_it(events):
    blocker = block_deleting(events, 53)
    with started(events, *ERASE, "--batch-size", 2) as process:
        wait_until_blocking(events, blocker)
        process.send_signal(2)
        stopped = finished(process)
    assert (stopped.status, states(events)) == (3, [("3", "waiting")])
    assert "stay stored" in stopped.err
    blocker.close()
    run(events, "erase", "--pending", "--confirm")
    assert (states(events), 3 in users(events)) == ([("3", "done")], False)


def test_a_long_erasure_is_several_calls_that_add_up(events, monkeypatch):
    monkeypatch.setattr("pg_retention.run.SECONDS_A_CALL", 0.05)
    slow_down_deletes(events, 0.05)
    done = run(events, *ERASE, "--batch-size", 2, "--json").json
    assert len(done["run_ids"]) > 1
    assert [change["affected"] for change in done["changes"]] == [10]


def test_the_exit_status_is_0_only_for_a_subject_who_is_gone(events):
    hold = events.hold("user", 3)
    assert "1 blocked" in run(events, *ERASE, status=3).out
    events.release(hold)
    events.execute("CREATE TABLE notes AS SELECT 3 AS user_id")
    events.select("set_subject", "notes", "user", "user_id")
    assert "public.notes" in run(events, *ERASE, status=1).out
    events.select("set_erasure_rule", "notes", "user", "delete")
    run(events, *ERASE)
    assert states(events) == [("3", "done")]


def test_an_eraser_requests_with_a_grace_lists_and_cancels(events):
    privacy = role(events, "eraser")
    # In the managed form, a plan takes an operator.
    reader = events if forms.is_managed() else role(events, "auditor")
    assert "10 rows" in run(reader, "erase", "user", 3, "--dry-run").out
    run(privacy, *ERASE, "--grace", "7 days")
    assert (
        "may only request" in run(privacy, "erase", "user", 4, "--confirm", *SIGNED, status=3).err
    )
    assert "cancel that one first" in run(events, *ERASE, status=3).err
    assert len(users(events)) == 10
    run(events, "erase", "--pending", "--confirm")
    assert [row["subject_id"] for row in run(privacy, "erasures", "--json").json] == ["3"]

    run(privacy, "erasures", "--cancel", 1, *SIGNED, "--dry")
    run(privacy, "erasures", "--cancel", 1, *SIGNED)
    assert "No open requests" in run(privacy, "erasures").out
    assert (states(events), 3 in users(events)) == ([("3", "cancelled"), ("4", "done")], True)


def test_one_command_erases_in_several_databases(events, cluster):
    with Database.created(cluster, "second_shard") as other:
        with_erasure_rule(other).hold("user", 3)
        results = run(events, *ERASE, "--dsn", other.dsn, "--json", status=3).json
        assert [r["result"]["requests"][0]["state"] for r in results] == ["blocked", "done"]
        assert (3 in users(other), 3 in users(events)) == (True, False)


def test_status_the_metrics_and_the_report_show_a_late_request(events):
    events.select("request_erasure", "user", "3", reason="DSR-1", actor="privacy")
    assert "Open erasure requests: 1 waiting. Late: 0." in run(events, "status").out
    events.select(
        "request_erasure", "user", "987654", "DSR-2", "privacy", requested_at="2020-01-01"
    )
    run(events, "status", status=1)
    metrics = run(events, "status", "--prometheus", status=1).out
    database = f'database="{events.name}"'
    assert f'pg_retention_erasures_open{{{database},state="waiting"}} 2\n' in metrics
    assert f"pg_retention_erasures_late{{{database}}} 1\n" in metrics
    assert f"pg_retention_healthy{{{database}}} 0\n" in metrics
    page = run(events, "report", "-").out
    assert "<b>2</b>open erasure requests" in page and "<b>1</b>late erasure requests" in page
    assert "DSR-2" in page and "987654" not in page


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("erase user --confirm", "needs KIND, and an ID"),
        ("erase user 3 --confirm", "--reason and --actor"),
        ("erase user 3 --pending --confirm", "takes no subject"),
        ("erase user 3 -4 --header --dry-run", "need --from"),
        ("erasures --cancel 1", "go together"),
        ("erasures --confirm", "needs --replay"),
        ("erasures --save x --all-databases", "one database"),
    ],
)
def test_a_line_that_lacks_something_connects_to_nothing(line, cause, monkeypatch, tmp_path):
    monkeypatch.setenv("PGHOST", str(tmp_path))
    assert cause in run(None, *line.split(), status=1).err


RULES = """
[[subject]]
target = "shop_*.orders"
kind = "{schema}_customer"
id = "customer_id"

[[erasure]]
target = "shop_*.orders"
kind = "{schema}_customer"
action = "clear"
columns = ["customer_id"]
set_to = { note = "'erased'" }

[[erasure]]
target = "shop_b.orders"
kind = "shop_b_customer"
action = "keep"
reason = "tax"
"""


def test_a_policy_file_declares_checks_prints_and_drops_rules(db, tmp_path):
    for shop in "abc":
        db.execute(f"CREATE SCHEMA shop_{shop} CREATE TABLE orders (customer_id int, note text)")
    rules = "SELECT action FROM retention.erasure_rules ORDER BY target"
    (file := tmp_path / "retention.toml").write_text(RULES)
    run(db, "apply", file, "--confirm")
    assert db.column(rules) == ["clear", "keep", "clear"]
    printed = run(db, "policies", "--toml").out
    assert printed.count("[[erasure]]") == 2
    file.write_text(printed)
    run(db, "apply", file, "--check")

    file.write_text(RULES.replace("tax", "audit"))
    assert "tax -> audit" in run(db, "apply", file, "--check", status=1).out
    file.write_text(RULES.partition("[[erasure]]")[0])
    run(db, "apply", file, "--confirm", "--drop-missing")
    assert len(db.column(rules)) == 3
    file.write_text("erasure = []" + file.read_text())
    run(db, "apply", file, "--confirm", "--drop-missing")
    assert db.column(rules) == []
