"""A command line that reads as if nothing would run runs nothing. Also help and completion."""

import itertools
import subprocess
import sys
from functools import partial

import pytest
from command import CHECKOUT, finished, run, started, with_events
from database import Database
from invoke.program import Program

from pg_retention import builder
from pg_retention.__main__ import main
from pg_retention.command_line import manual
from pg_retention.tasks import namespace

PURGE = ["purge", "--confirm", "--yes"]
# Each asks for something other than a purge.
ASIDES = [
    *(["--version"], ["-V"], ["--help"], ["-h"], ["--help="], ["--dry"], ["-R"], ["-eR"]),
    *(["--list"], ["-l"], ["--list="], ["--list-format", "json"], ["--list-depth", "1"]),
    *(["--complete"], ["--print-completion-script", "bash"], ["--command-timeout", "5"]),
    *(["--dry-run"], ["--dryrun"], ["-n"], ["--confirm=false"], ["--no-confirm"], ["help"]),
]
# The option has lost its value, as with an unset shell variable, and the aside follows it.
SWALLOWED = [
    [option, aside]
    for option in ("--actor", "--approval", "--hide")
    for aside in ("--dry", "-R", "--help", "--version", "--list", "--dry-run")
]
STRAY = [["plan"], ["audit"], ["status"], ["--", "--dry"], ["--", "--policy", "audit"]]


@pytest.fixture(scope="module")
def events(cluster):
    with Database.created(cluster, "command_line") as database:
        yield with_events(database)


@pytest.fixture(autouse=True)
def no_other_server(monkeypatch, tmp_path):
    """A line that is misread may lose its --dsn."""
    monkeypatch.setenv("PGHOST", str(tmp_path))


@pytest.fixture
def invoke(monkeypatch):
    """Run invoke in this process, by default on the checkout's tasks.py."""

    def invoke(*words, root=CHECKOUT):
        try:
            Program().run(["invoke", "--search-root", str(root), *words])
        except SystemExit as end:
            return end.code
        return 0

    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    return invoke


@pytest.fixture(params=["pg-retention", "invoke"])
def program(request, invoke, tmp_path):
    def pg_retention(*words):
        try:
            main(["pg-retention", *words])
        except SystemExit as end:
            return end.code
        return 0

    (tmp_path / "tasks.py").write_text("from pg_retention.tasks import namespace\n")
    return partial(invoke, root=tmp_path) if request.param == "invoke" else pg_retention


def test_no_aside_anywhere_lets_a_purge_run(events, program):
    runs = "SELECT count(*) FROM retention.runs"
    before = events.value(runs)
    purge = [PURGE[0], "--dsn", events.dsn, *PURGE[1:], "--events-days", "999"]
    lines = [[*purge[:at], *aside, *purge[at:]] for aside in ASIDES for at in (0, 3, len(purge))]
    for line in lines + [[*purge, *words] for words in SWALLOWED + STRAY]:
        program(*line)
        assert events.value(runs) == before, line
    assert (program(*purge), events.value(runs)) == (0, before + 1)


def test_no_aside_is_taken_for_an_id_or_a_reason(events, program):
    signed = ["--dsn", events.dsn, "--actor", "legal"]
    for aside in ("--version", "--dry", "--list", "--help", "-V"):
        program("hold", "user", aside, "--reason", "case", *signed)
        program("hold", "user", "1", *signed, "--reason", aside)
        program("pause", "--dsn", events.dsn, "--reason", aside)
    assert events.rows("SELECT FROM retention.holds") == []
    assert "paused" not in events.column("SELECT state FROM retention.status")


def test_version_after_a_task_prints_the_version(events):
    assert run(events, *PURGE, "--version").out == f"pg-retention {builder.version()}\n"
    with started(events, *PURGE, "--version", module="invoke") as process:
        assert finished(process).out.startswith("Invoke ")
    assert events.value("SELECT count(*) FROM events") == 100


def test_the_checkouts_own_tasks_heed_an_aside_too(invoke, monkeypatch):
    frozen = []
    monkeypatch.setattr(builder, "freeze", lambda: frozen.append(True))
    assert [invoke("freeze", aside) for aside in ("--version", "--dry")] == [0, 0]
    assert frozen == []


def test_invoke_still_runs_tasks_in_a_row_if_the_purge_is_last(db, invoke):
    dsn = ["--dsn", with_events(db).dsn]
    assert invoke("purge", "--dry-run", *dsn, "plan", *dsn, *PURGE, *dsn) == 0
    assert db.value("SELECT count(*) FROM events") == 30


def test_any_policy_has_a_days_option(db, program, capsys):
    with_events(db).select("set_delete_policy", "Old logs.v2", "events", clock="at", keep="99d")
    plan = ["plan", "--dsn", db.dsn, "--policy", "events", "--policy", "Old logs.v2"]
    assert program(*plan, "--events-days", "95", "--old-logs-v2-days=88") == 0
    assert "change 12 rows" in capsys.readouterr().out
    assert program(*plan, "--event-days", "9") == 1
    assert 'Did you mean "--events-days"' in capsys.readouterr().err
    assert program(*plan, "--events-days", "9", "--keep", "events=8 days") == 1
    db.select("set_delete_policy", "old_logs_v2", "events", clock="at", keep="99d")
    assert program(*plan, "--old-logs-v2-days", "9") == 1
    assert "ambiguous" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["prge"], 'Did you mean "purge"'),
        (["purge", "--conf"], 'Did you mean "--confirm"'),
        (["hold", "user"], "hold needs SUBJECT_ID"),
        (["release", "1", "--dsn", "a", "--dsn", "b"], "--dsn is given twice"),
        (["completion", "csh"], "no completion"),
    ],
)
def test_a_mistyped_line_gets_its_cause(words, cause):
    assert cause in run(None, *words, status=1).err


def test_help_reads_as_this_programs():
    pages = [run(None, "--help").out, *(run(None, name, "-h").out for name in namespace.tasks)]
    for page, word in itertools.product(pages, ["Docstring", "other tasks", "core-opts", "STRING"]):
        assert word not in page
    assert all(f"\n  {name} " in pages[0] for name in namespace.tasks)
    assert "--NAME-days N" in run(None, "help", "purge").out
    assert "hold KIND SUBJECT_ID [OPTIONS]" in run(None, "--help", "hold").out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("hol", "hold hold-table holds"), ("purge --con", "--confirm"), ("apply ret", "")],
)
def test_bash_completes_tasks_and_options(typed, offered):
    script = run(None, "completion", "bash").out + (
        f"COMP_WORDS=(pg-retention {typed}); COMP_CWORD={len(typed.split())};"
        ' _pg_retention; echo "${COMPREPLY[@]}"'
    )
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == offered


def test_an_option_that_two_tasks_share_is_shown_with_the_value_that_each_takes():
    assert "--keep PERIOD" in manual.of_task(namespace["convert"])
    assert "--keep NAME=PERIOD" in manual.of_task(namespace["purge"])
