"""The command as a whole: help, errors, output, and the tasks that are not a purge."""

import re
import signal
import subprocess
import sys

import forms
import pytest
from command import CHECKOUT, finished, on_terminal, run, started, with_events
from retention_planner.base import signals
from running import expiring

from pg_retention import builder, sqlstates
from pg_retention.tasks import namespace

SIGNED = ("--reason", "LIT-7", "--actor", "legal")
HOSTILE = "[bold red]x[/] :smile: \x1b[2J\x9b2J\u202e\nsecond line"


@pytest.fixture
def events(db):
    return with_events(db)


def test_help_and_listings_load_no_database_driver():
    script = """
import contextlib, sys
from pg_retention.__main__ import main
from pg_retention.tasks import namespace
for words in [[], ["--list"], ["--version"], *([name, "--help"] for name in namespace.tasks)]:
    try:
        main(["pg-retention", *words])
    except SystemExit as end:
        assert end.code == 0, words
assert not {"psycopg", "rich", "dotenv"} & sys.modules.keys()
"""
    out = subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT, text=True)
    assert all(f"Usage: pg-retention {name} " in out for name in namespace.tasks)
    assert builder.version() in out


def test_every_option_has_help():
    for name, task in namespace.tasks.items():
        assert [option for option in task.get_arguments() if not option.help] == [], name


def test_an_ops_script_can_import_the_tasks(events, tmp_path):
    (tmp_path / "tasks.py").write_text(
        "from invoke import Collection\n"
        "from pg_retention import tasks\n"
        "ns = Collection(tasks.plan, retention=tasks.namespace)\n"
    )
    for name in ("plan", "retention.plan"):
        with started(events, name, "--json", module="invoke", cwd=tmp_path) as process:
            assert [row["affected"] for row in finished(process).json] == [70]


@pytest.mark.parametrize(
    "words",
    [
        ("purge", "--confirm", "--dry"),
        ("--dry", "purge", "--confirm"),
        ("-R", "hold", "user", "1", *SIGNED),
        ("hold-table", "events", *SIGNED, "--dry"),
        ("release", "1", *SIGNED, "--dry"),
        ("pause", "--dry"),
        ("maintain", "--dry"),
    ],
)
def test_invokes_own_dry_flag_changes_nothing(events, words):
    events.hold("user", 2)
    assert "nothing was changed" in run(events, *words).err
    assert events.value("SELECT count(*) FROM events") == 100
    assert events.column("SELECT released_at FROM retention.holds") == [None]
    assert events.column("SELECT state FROM retention.status") == ["waiting"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("plan", "--keep", "events=7"), "has no unit"),
        (("plan", "--keep", "7 days"), "names no policy"),
        (("plan", "--keep", "events=7d", "--keep", "events=8d"), "given twice"),
        (("plan", "--journal-days", "7d"), "whole number of days"),
        (("plan", "--policy", "nothing"), '"nothing" does not exist'),
        (("plan", "--as-of", "soon"), '"soon"'),
        (("purge", "--confirm", "--max-duration", "10"), "has no unit"),
        (("purge",), "exactly one of"),
        (("purge", "--confirm", "--dry-run"), "exactly one of"),
        (("purge", "--confirm", "--jobs", "two"), "whole number"),
        (("purge", "--confirm", "--jobs", "0"), "between 1 and"),
        (("purge", "--confirm", "--policy"), "needs a value"),
        (("purge", "--confirm", "--plan-id", ""), "plan_id"),
        (("purge", "--confirm", "--keep", "events=1 day"), "approval"),
        (("hold", "usr", "1", *SIGNED), '"usr"'),
        (("hold", "user", "1"), "--reason and --actor"),
        (("hold-table", "nothing", *SIGNED), '"nothing" does not exist'),
        (("release", "9", *SIGNED), "9"),
        (("audit", "--verify", "--run", "1"), "takes no filter"),
        (("status", "--prometheus", "--json"), "cannot be used together"),
    ],
)
def test_bad_input_gets_its_cause_and_changes_nothing(events, words, cause):
    ran = run(events, *words, status=1)
    assert cause in ran.err
    assert ran.out == ""
    assert events.value("SELECT count(*) FROM events") == 100


def test_no_server_is_explained(tmp_path):
    ran = run(None, "plan", "--dsn", f"host={tmp_path} password=hunter2", status=1)
    assert "could not connect" in ran.err
    assert "hunter2" not in ran.err


def test_a_missing_extension_is_explained(db):
    forms.uninstall_from(db)
    assert "CREATE EXTENSION pg_retention" in run(db, "plan", status=1).err


def test_a_role_without_access_is_told_how_to_get_it(own_db):
    own_db.execute("CREATE ROLE visitor LOGIN")
    assert "grant_access" in run(own_db.session("visitor"), "holds", status=1).err


def test_a_missing_table_privilege_is_not_blamed_on_grant_access(own_db, tmp_path):
    with_events(own_db).execute("CREATE ROLE ops LOGIN; CREATE SCHEMA private")
    own_db.select("grant_access", "ops", "operator")
    (tmp_path / "file").write_text('[[subject]]\ntarget = "events"\nkind = "team"\nid = "id"')
    for words in (["apply", tmp_path / "file"], ["hold-table", "private.t", *SIGNED]):
        error = run(own_db.session("ops"), *words, status=1).err
        assert "permission denied" in error and "GRANT" in error
        assert "grant_access" not in error


def test_the_command_and_the_planner_agree_on_their_sqlstates():
    assert (sqlstates.PROGRESS, sqlstates.SUMMARY) == (signals.PROGRESS, signals.SUMMARY)


def test_a_different_extension_version_is_reported(events):
    assert run(events, "holds").err == ""
    events.execute("UPDATE pg_extension SET extversion = '9.9.9' WHERE extname = 'pg_retention'")
    warning = run(events, "holds").err
    assert "9.9.9" in warning
    assert builder.version() in warning


def test_the_connections_date_style_does_not_matter(events):
    events.execute(f"ALTER DATABASE {events.name} SET DateStyle = 'German'")
    events.execute(f"ALTER DATABASE {events.name} SET IntervalStyle = 'iso_8601'")
    assert run(events, "plan", "--json").json[0]["cutoff"][10] == "T"
    assert run(events, "status", "--json").json[0]["overdue_by"] > 69 * 86400


def test_a_hold_is_placed_listed_and_released(events):
    hold = run(events, "hold", "user", "3", *SIGNED, "--category", "security", "--json").json
    assert (hold["subject_id"], hold["category"]) == ("3", "security")
    assert "LIT-7" in run(events, "holds").out
    assert run(events, "plan", "--json").json[0]["held"] == 7
    run(events, "release", hold["hold_id"], "--reason", "closed", "--actor", "counsel")
    assert run(events, "holds", "--json").json == []
    assert run(events, "holds", "--all", "--json").json[0]["released_by"] == "counsel"
    run(events, "hold-table", "events", *SIGNED)
    assert run(events, "plan", "--json").json[0]["held"] == 70


def test_users_text_is_neither_markup_nor_terminal_control(events):
    run(events, "hold", "user", "1", "--reason", HOSTILE, "--actor", "legal")
    assert r"[bold red]x[/] :smile: \x1b[2J\x9b2J\u202e\nsecond line" in run(events, "holds").out
    assert run(events, "holds", "--json").json[0]["reason"] == HOSTILE
    assert "\x1b" not in run(events, "plan", "--policy", HOSTILE, status=1).err
    with on_terminal(events, "holds") as terminal:
        terminal.wait_for("line")
        assert not any(control in terminal.screen for control in ("\x1b[2J", "\x9b", "\u202e"))


def test_the_audit_can_be_filtered(events):
    with_events(events, "others")
    first = run(events, "purge", "--confirm", "--policy", "events", "--json").json["run_id"]
    between = events.value("SELECT clock_timestamp()").isoformat()
    run(events, "purge", "--confirm")

    def found(*words):
        rows = run(events, "audit", "--json", *words).json
        return {row["policy"] for row in rows}, sum(row["affected"] for row in rows)

    assert found() == ({"events", "others"}, 140)
    assert found("--subject", " 03") == ({"events", "others"}, 14)
    assert found("--subject", "3", "--kind", "user", "--policy", "others") == ({"others"}, 7)
    assert found("--run", first) == found("--until", between) == ({"events"}, 70)
    assert found("--since", between) == found("--target", "others") == ({"others"}, 70)
    assert found("--totals", "--target", "public.events") == ({"events"}, 70)
    assert len(run(events, "audit", "--json", "--limit", 3).json) == 3
    assert "Older rows" in run(events, "audit", "--limit", 3).err


def test_verifying_the_audit_fails_when_it_was_altered(events):
    run(events, "purge", "--confirm")
    assert "agree" in run(events, "audit", "--verify").out
    events.execute("ALTER TABLE retention._audit DISABLE TRIGGER ALL")
    events.execute("UPDATE retention._audit SET actor = 'someone else'")
    problems = run(events, "audit", "--verify", "--json", status=1).json
    assert {row["problem"] for row in problems} == {"altered"}


def test_inventory_doctor_why_and_coverage_tell_what_the_database_says(events):
    events.execute("CREATE TABLE forgotten (created_at timestamptz); DROP INDEX events_at_idx")
    assert "public.events" in run(events, "inventory").out
    uncovered = run(events, "inventory", "--uncovered", "--json").json
    assert [(row["target"], row["likely_clock"]) for row in uncovered] == [
        ("public.forgotten", "created_at")
    ]
    assert "\n    CREATE INDEX CONCURRENTLY" in run(events, "doctor").out
    hold_id = events.hold("user", 7)
    assert run(events, "why", "events", "t.id % 100 = 77", "--json").json[0]["state"] == "held"
    assert run(events, "holds", "--coverage", hold_id, "--json").json[0]["covered"] == 10
    events.execute("ALTER TABLE events DROP COLUMN at")
    assert "error: " in run(events, "doctor", status=1).out


def test_status_fails_for_a_broken_policy_and_still_prints_metrics(events):
    events.execute("CREATE TABLE gone (at timestamptz)")
    events.select("set_delete_policy", 'a "b" \\', "gone", clock="at", keep="1 day")
    run(events, "purge", "--confirm")
    healthy = run(events, "status", "--prometheus").out
    assert f'pg_retention_healthy{{database="{events.name}"}} 1\n' in healthy
    assert "pg_retention_last_success_timestamp_seconds{" in healthy
    events.execute("DROP TABLE gone")
    assert "broken" in run(events, "status", status=1).out
    metrics = run(events, "status", "--prometheus", status=1).out
    assert r'policy="a \"b\" \\",state="broken"} 1' in metrics
    assert 'policy="events",state="ok"} 1' in metrics


def test_the_rows_that_stayed_and_a_stall_show_wherever_the_state_does(events):
    events.execute(
        "UPDATE events SET at = NULL WHERE id <= 2;"
        "CREATE TABLE notes (event int REFERENCES events, at timestamptz);"
        "INSERT INTO notes VALUES (100, now())"
    )
    events.select("set_delete_policy", "note", "notes", clock="at", keep="1 day")
    events.hold("user", 3)
    run(events, "purge", "--confirm")
    assert re.search(r"held +protected +no_clock\n.* 7 +1 +2\n", run(events, "status").out)
    metrics = run(events, "status", "--prometheus").out
    for gauge, rows in (("held", 7), ("protected", 1), ("no_clock", 2)):
        assert f'_{gauge}_rows{{database="{events.name}",policy="events"}} {rows}\n' in metrics
    assert re.search(">no clock<.*>7<.*>1<.*>2<", run(events, "report", "-").out)
    events.select("pause", reason="forgotten")
    assert "paused" in run(events, "status").out
    events.execute("UPDATE retention._pause SET paused_at = now() - interval '30 days'")
    assert "behind" in run(events, "status", status=1).out
    metrics = run(events, "status", "--prometheus", status=1).out
    assert f'pg_retention_healthy{{database="{events.name}"}} 0\n' in metrics
    assert "verdict behind" in run(events, "report", "-").out


def test_what_triggers_changed_is_listed_but_not_counted_as_purged(events):
    events.execute(
        "CREATE TABLE counts AS SELECT id FROM events;"
        "CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN DELETE FROM public.counts WHERE id = OLD.id; RETURN OLD; END';"
        "CREATE TRIGGER forget AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION forget()"
    )
    for words in (["purge", "--confirm"], ["audit", "--totals"]):
        assert re.search(r"public\.counts +trigger +70", run(events, *words).out)
    page = run(events, "report", "-").out
    assert "<td>trigger</td>" in page and "<b>70</b>rows purged" in page


def test_a_hold_warns_of_the_policies_that_it_does_not_reach(events):
    events.execute("CREATE TABLE clicks (at timestamptz)")
    events.select("set_delete_policy", "click", "clicks", clock="at", keep="1 day")
    events.execute(f"ALTER DATABASE {events.name} SET client_min_messages = error")
    ran = run(events, "hold", "user", "3", *SIGNED, "--json")
    assert 'WARNING:  hold 1 does not reach policy "click"' in ran.err
    assert ran.json["hold_id"] == 1


def test_a_pause_stops_a_confirmed_purge_until_resumed(events):
    run(events, "pause", "--reason", "incident")
    assert "incident" in run(events, "purge", "--confirm", status=1).err
    assert events.value("SELECT count(*) FROM events") == 100
    run(events, "resume")
    run(events, "purge", "--confirm")
    assert events.value("SELECT count(*) FROM events") == 30
    assert run(events, "runs", "--json").json[0]["outcome"] == "done"


def test_maintain_does_not_purge_before_an_interval_has_passed(events):
    assert "No purge was started" in run(events, "maintain").out
    assert events.value("SELECT count(*) FROM events") == 100


def test_the_maintain_loop_outlives_a_restart_and_ends_on_sigterm(own_db):
    with_events(own_db).select("configure", purge_interval="1 second")
    own_db.cluster.stop()
    with started(own_db, "maintain", "--loop", "--every", 1) as process:
        assert "could not connect" in process.stderr.readline()
        own_db.cluster.start()
        restarted = own_db.session()
        restarted.wait_until("count(*) > 0 FROM retention.runs WHERE outcome = 'done'")
        process.send_signal(signal.SIGTERM)
        ran = finished(process)
    # The signal may find it between ticks or in one.
    assert ran.status in (0, 3)
    assert "70 rows committed" in ran.out
    assert restarted.value("SELECT count(*) FROM events") == 30


@pytest.mark.pg_cron
def test_schedule_registers_a_job_and_unschedule_removes_it(own_db):
    own_db.execute("CREATE EXTENSION pg_cron")
    job_id = run(own_db, "schedule", "--cron", "5 3 * * *", "--json").json["job_id"]
    assert own_db.rows("SELECT jobid, schedule FROM cron.job") == [(job_id, "5 3 * * *")]
    assert run(own_db, "unschedule", "--json").json == {"removed": True}
    assert own_db.rows("SELECT FROM cron.job") == []


def test_install_stages_the_files_and_explains_a_wrong_pg_config(tmp_path):
    run(None, "install", "--destdir", tmp_path)
    assert list(tmp_path.rglob("pg_retention.control"))
    assert "--pg-config" in run(None, "install", "--pg-config", tmp_path / "none", status=1).err


@pytest.mark.parametrize("stray", [("audit",), ("--", "--policy", "audit")])
def test_a_stray_word_does_not_widen_a_purge_to_every_policy(db, stray):
    expiring(db)
    ran = run(None, "purge", "--dsn", db.dsn, "--confirm", *stray, status=1)
    assert "--policy NAME" in ran.err
    assert db.audited() == {}


def test_an_id_that_begins_with_a_dash_can_be_held(db):
    expiring(db)
    assert (
        run(db, "hold", "user", "--subject-id=-42", *SIGNED, "--json").json["subject_id"] == "-42"
    )


def test_the_audit_is_searched_by_names_as_they_are_typed(db):
    expiring(db, '"Events"')
    db.purge()
    found = run(db, "audit", "--kind", "User", "--subject", "4", "--target", "Events", "--json")
    assert [row["affected"] for row in found.json] == [10]


def test_an_audit_that_cannot_be_compared_is_not_said_to_agree(db):
    expiring(db)
    db.select("configure", system_log="server")
    db.purge()
    assert "agree" not in run(db, "audit", "--verify", status=1).out


@pytest.mark.parametrize("task", [("plan",), ("purge", "--dry-run")])
def test_a_plan_that_leaves_a_policy_uncounted_fails(db, task):
    expiring(db, "events", "gone")
    db.execute("DROP TABLE gone")
    ran = run(db, *task, status=1)
    assert "public.events" in ran.out and "could not count gone" in ran.err
