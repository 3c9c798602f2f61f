"""The two shipped examples, held to what their systems require."""

from collections import Counter
from datetime import datetime, timedelta

import pytest
from command import load_example, run

from pg_retention.examples import EXAMPLES

SIGNED = ("--reason", "LIT-7", "--actor", "legal")
TARGETS = ("operations", "journal", "outcomes", "dead_letters", "idempotency_records")


@pytest.fixture
def platform(db):
    return load_example(db, "platform")


@pytest.fixture
def operations(db):
    return load_example(db, "operations")


def operation(number):
    return f"00000000-0000-4000-8000-{number:012}"


def contents(db):
    tables = db.column(
        "SELECT 'public.' || relname FROM pg_class WHERE relkind IN ('r', 'p')"
        " AND relnamespace = 'public'::regnamespace AND NOT relispartition"
    )
    return {table: Counter(db.column(f"SELECT t::text FROM {table} AS t")) for table in tables}


def purge_as_planned(db, *options):
    """Purge, and check that the plan, the summary, the audit and the tables all agree."""

    def counts(rows):
        return +Counter({(r["policy"], r["target"], r["action"]): r["affected"] for r in rows})

    before, audited = contents(db), Counter(db.audited())
    planned = counts(run(db, "plan", "--json", *options).json)
    summary = run(db, "purge", "--confirm", "--json", "--approval", "A-1", *options).json
    assert planned == counts(summary["changes"]) == Counter(db.audited()) - audited
    removed, cleared = Counter(), Counter()
    for (_, target, action), rows in planned.items():
        (cleared if action == "clear" else removed)[target] += rows
    for table, rows in contents(db).items():
        assert before[table].total() - rows.total() == removed[table], table
        assert (rows - before[table]).total() == cleared[table], table
    by_policy = Counter()
    for (policy, _, _), rows in planned.items():
        by_policy[policy] += rows
    return by_policy


def rows_of(db, number):
    query = "SELECT t::text FROM {} AS t WHERE operation_id = %s ORDER BY 1"
    return {table: db.column(query.format(table), operation(number)) for table in TARGETS}


def test_every_platform_policy_removes_what_it_should(platform):
    changed = purge_as_planned(platform)
    assert changed.pop("line") > 0
    assert changed == {
        "execution": 720 + 2 * 720,
        "payload": 820,
        "step_payload": 2 * 820,
        "async": 116,
        "im_message": 480,
        "im_peer": 60,
        "audit": 135,
        "file_access": 240,
        "idempotency": 48,
        "script_history": 15,
        "publish": 20,
        **dict.fromkeys(("oauth_state", "login", "ticket", "mfa_challenge", "failed_login"), 25),
    }
    assert platform.value("SELECT count(*) FROM async_tasks WHERE status = 'queued'") == 20
    assert platform.value("SELECT count(*) FROM script_versions WHERE superseded_at IS NULL") == 3
    assert not purge_as_planned(platform)


def test_a_held_user_loses_nothing_on_the_platform(platform):
    def of_user():
        tables = platform.column("SELECT target FROM retention.subjects WHERE id = 'user_id'")
        steps = (
            "(SELECT s.*, user_id FROM execution_steps s JOIN executions e ON e.id = execution_id)"
        )
        query = "SELECT t::text FROM {} AS t WHERE user_id = 42 ORDER BY 1"
        return [platform.column(query.format(table)) for table in [*tables, steps]]

    before = of_user()
    run(platform, "hold", "user", "42", *SIGNED)
    assert purge_as_planned(platform)["execution"] == 3 * (720 - 15)
    assert of_user() == before


def test_a_minimum_delays_part_of_a_platform_users_erasure(platform):
    def left():
        tables = platform.column("SELECT target FROM retention.subjects WHERE id = 'user_id'")
        counts = {t: platform.value(f"SELECT count(*) FROM {t} WHERE user_id = 2") for t in tables}
        return {table.removeprefix("public."): rows for table, rows in counts.items() if rows}

    run(platform, "erase", "user", 2, "--confirm", *SIGNED, status=3)
    assert left() == {"audit_log": 1, "file_accesses": 12}
    platform.execute("UPDATE audit_log SET created_at = created_at - interval '30 days'")
    run(platform, "erase", "--pending", "--confirm")
    assert left() == {"file_accesses": 12}
    assert platform.value("SELECT count(*) FROM users") == 49


def test_a_cleared_payload_can_be_told_from_one_that_was_always_empty(platform):
    purge_as_planned(platform, "--policy", "payload", "--policy", "step_payload")
    for table, execution in (("executions", "id"), ("execution_steps", "execution_id")):
        assert platform.rows(
            f"SELECT DISTINCT {execution} % 10 = 0 AS always_empty, input, output,"
            f" payload_cleared_at IS NOT NULL AS stamped FROM {table}"
            " WHERE created_at < now() - interval '15 days' ORDER BY 1"
        ) == [(False, None, None, True), (True, None, None, False)]


def test_the_platforms_own_variables_work_as_they_stand(db, monkeypatch, tmp_path):
    env_file = tmp_path / ".env"
    env_file.write_text(
        "VIAT_RETENTION_EXECUTION_DAYS=90\nVIAT_RETENTION_PAYLOAD_DAYS=7\n"
        "VIAT_RETENTION_LINE_DAYS=14\nVIAT_RETENTION_AUDIT_DAYS=365\n"
        "VIAT_RETENTION_IDEMPOTENCY_HOURS=48\nVIAT_RETENTION_INTERVAL_HOURS=12\n"
        "VIAT_RETENTION_ENABLED=true\nVIAT_PUBLISH_REVIAT_KEEP=30\n"
    )
    monkeypatch.setenv("VIAT_SCRIPT_HISTORY_KEEP", "58")
    load_example(db, "platform")
    words = ["apply", EXAMPLES["platform"].policy_file, "--confirm", "--approval", "A-1"]
    words += ["--env-file", env_file, "--env-prefix", "VIAT_RETENTION_", "--json"]
    assert run(db, *words).json["unmatched_variables"] == []
    changed = purge_as_planned(db)
    assert (changed["payload"], changed["step_payload"]) == (896, 2 * 896)
    assert (changed["idempotency"], changed["publish"], changed["script_history"]) == (24, 5, 2)
    assert "12 hours" in db.column("SELECT value FROM retention.settings")
    monkeypatch.setenv("VIAT_SCRIPT_HISTORY_KEEP", "1001")
    assert "1000" in run(db, *words, status=1).err


def test_every_operations_policy_removes_what_it_should(operations):
    assert purge_as_planned(operations) == {
        "transport_payload": 93,
        "journal": 3 * 163,
        "outcome": 118,
        "dead_letter": 35,
        "idempotency_record": 105,
    }
    running = "SELECT count(payload) FROM operations WHERE status = 'running'"
    assert operations.value(running) == 4


def test_options_override_the_stored_terms_for_one_command_only(operations):
    stored = run(operations, "policies", "--toml").out
    days = {"transport-payload": 100, "journal": 150, "outcome": 120, "dead-letter": 130}
    options = [word for name, number in days.items() for word in (f"--{name}-days", number)]
    assert purge_as_planned(operations, *options, "--actor", "dba", "--policy-ref", "v2") == {
        "transport_payload": 48,
        "journal": 3 * 48,
        "outcome": 51,
        "dead_letter": 22,
        # The longest of the other four, overrides included.
        "idempotency_record": 48,
    }
    own = ("--policy", "idempotency_record", "--idempotency-record-days", 140)
    assert purge_as_planned(operations, *own) == {"idempotency_record": 9}
    assert operations.rows(
        "SELECT DISTINCT run_id, actor, policy_ref FROM retention.audit ORDER BY 1"
    ) == [(1, "dba", "v2"), (2, "system:retention", "operations-retention-v1")]
    assert run(operations, "policies", "--toml").out == stored


def test_the_plan_writes_nothing(operations):
    operations.execute(f"ALTER DATABASE {operations.name} SET default_transaction_read_only = on")
    assert sum(row["affected"] for row in run(operations, "plan", "--json").json) == 840
    assert "840 rows" in run(operations, "purge", "--dry-run").out


def test_the_plan_lists_each_candidate_operation(operations):
    candidates = run(operations, "plan", "--subjects", "--journal-days", 198, "--json").json
    assert sum(row["affected"] for row in candidates) == sum(
        operations.planned(keep={"journal": "198 days"}).values()
    )
    (journal,) = (row for row in candidates if row["policy"] == "journal")
    newest = operations.value(
        "SELECT max(recorded_at) FROM journal WHERE operation_id = %s", operation(199)
    )
    assert journal["subject_id"] == operation(199)
    assert datetime.fromisoformat(journal["counts_from"]) == newest
    assert datetime.fromisoformat(journal["eligible_at"]) == newest + timedelta(days=198)


def test_a_confirmed_purge_needs_a_policy_reference_and_an_actor(operations):
    operations.select("configure", reset=["actor", "policy_ref"])
    before = contents(operations)
    assert "actor" in run(operations, "purge", "--confirm", "--policy-ref", "v", status=1).err
    assert "policy_ref" in run(operations, "purge", "--confirm", "--actor", "a", status=1).err
    assert contents(operations) == before
    assert purge_as_planned(operations, "--actor", "a", "--policy-ref", "v")


def test_tasks_that_only_look_change_no_data(operations):
    before = contents(operations)
    for task in ("plan", "policies", "holds", "audit", "status", "runs", "partitions", "doctor"):
        run(operations, task)
    run(operations, "apply", EXAMPLES["operations"].policy_file, "--confirm")
    assert contents(operations) == before


def test_journals_of_inline_and_deferred_operations_go_alike(operations):
    headers = contents(operations)["public.operations"]
    purge_as_planned(operations, "--policy", "journal")
    inline, deferred, still_running = (rows_of(operations, n)["journal"] for n in (101, 102, 100))
    assert (inline, deferred, len(still_running)) == ([], [], 3)
    assert contents(operations)["public.operations"] == headers


def test_an_operation_that_grew_or_was_held_after_the_plan_is_skipped(operations):
    plan_id = run(operations, "plan", "--json").json[0]["plan_id"]
    append = (
        "INSERT INTO journal (operation_id, event, recorded_at) VALUES (%s, 'late', now() - %s)"
    )
    operations.execute(append, operation(101), timedelta(0))
    operations.execute(append, operation(102), timedelta(days=400))
    hold_id = operations.hold("operation", operation(103))

    def journals():
        return [len(rows_of(operations, n)["journal"]) for n in (101, 102, 103, 104)]

    run(operations, "purge", "--confirm", "--plan-id", plan_id)
    assert journals() == [4, 4, 3, 0]
    operations.release(hold_id)
    assert purge_as_planned(operations)["journal"] == 4 + 3
    assert journals() == [4, 0, 0, 0]


def test_holds_on_an_operation_cover_all_five_targets_until_each_is_released(operations):
    operations.execute("INSERT INTO outcomes VALUES (%s, '{}', '2020-01-01')", operation(102))
    before = rows_of(operations, 102)
    assert all(before.values())
    legal, support = (
        run(
            operations, "hold", "operation", operation(102), *SIGNED, "--category", c, "--json"
        ).json
        for c in ("legal", "support")
    )
    run(operations, "release", legal["hold_id"], "--reason", "closed", "--actor", "counsel")
    assert all(row["held"] for row in run(operations, "plan", "--json").json)
    purge_as_planned(operations)
    assert rows_of(operations, 102) == before
    run(operations, "release", support["hold_id"], "--reason", "closed", "--actor", "desk")
    assert len(purge_as_planned(operations)) == 5
    holds = run(operations, "holds", "--all", "--json").json
    assert [(h["category"], h["reason"], h["placed_by"], h["released_by"]) for h in holds] == [
        ("legal", "LIT-7", "legal", "counsel"),
        ("support", "LIT-7", "legal", "desk"),
    ]
    assert all(hold["placed_at"] < hold["released_at"] for hold in holds)


def test_a_hold_needs_no_row_and_covers_those_that_come_later(operations):
    run(operations, "hold", "operation", operation(999), *SIGNED)
    operations.execute("INSERT INTO outcomes VALUES (%s, '{}', '2020-01-01')", operation(999))
    purge_as_planned(operations)
    assert rows_of(operations, 999)["outcomes"]


def test_the_audit_counts_each_operations_rows_and_holds_no_content(operations):
    def ids(table):
        where = "WHERE payload IS NOT NULL" * (table == "operations")
        found = operations.column(f"SELECT operation_id::text FROM {table} {where}")
        return Counter((f"public.{table}", subject) for subject in found)

    before = sum(map(ids, TARGETS), Counter())
    purge_as_planned(operations)
    audit = run(operations, "audit", "--json")
    audited = {(row["target"], row["subject_id"]): row["affected"] for row in audit.json}
    assert audited == before - sum(map(ids, TARGETS), Counter())
    assert {(row["policy_ref"], row["actor"], bool(row["purged_at"])) for row in audit.json} == {
        ("operations-retention-v1", "system:retention", True)
    }
    assert "secret" not in audit.out


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_demo_purges_around_its_hold_and_cleans_up(example, monkeypatch, tmp_path):
    # A demo that reached for the user's database would fail on this.
    monkeypatch.setenv("PGHOST", str(tmp_path))
    shown = run(None, "demo", "--example", example).out
    assert "committed and audited" in shown
    assert "No audit rows match" in shown
    assert shown.index("1 request: 1 blocked") < shown.index("1 request: 1 done")
    assert "The cluster is gone" in shown
