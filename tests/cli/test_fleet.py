"""One task on several databases."""

import signal

import forms
import pytest
from command import (
    block_deleting,
    finished,
    on_terminal,
    run,
    started,
    wait_until_blocking,
    with_events,
)
from database import Database
from servers import Cluster

SIGNED = ("--reason", "LIT-7", "--actor", "legal")


@pytest.fixture(scope="module")
def fleet_cluster():
    """A cluster of its own, since --all-databases reaches every database in it."""
    with Cluster(settings={"fsync": "off"}) as cluster:
        forms.install(cluster, "template1")
        yield cluster


@pytest.fixture
def fleet(fleet_cluster):
    """The databases east and west, beside "postgres", which lacks the extension."""
    with (
        Database.created(fleet_cluster, "east") as east,
        Database.created(fleet_cluster, "west") as west,
    ):
        yield with_events(east), with_events(west)


def everywhere(fleet, *words, status=0):
    return run(fleet[0], *words, "--all-databases", status=status)


def named(*dsns):
    return [word for dsn in dsns for word in ("--dsn", dsn)]


def left(fleet):
    return [db.value("SELECT count(*) FROM events") for db in fleet]


def test_each_task_reaches_every_database_and_names_it(fleet, tmp_path):
    (tmp_path / "file").write_text(run(fleet[0], "policies", "--toml").out.replace("30 d", "40 d"))
    assert (
        "west: Applied 1 change" in everywhere(fleet, "apply", tmp_path / "file", "--confirm").out
    )
    held = everywhere(fleet, "hold", "user", "3", *SIGNED, "--json")
    assert [(row["database"], row["result"]["subject_id"]) for row in held.json] == [
        ("east", "3"),
        ("west", "3"),
    ]
    assert "lack the extension: postgres" in held.err
    assert [row["result"][0]["affected"] for row in everywhere(fleet, "plan", "--json").json] == [
        54,
        54,
    ]
    assert "east: No purge was started" in everywhere(fleet, "maintain").out
    everywhere(fleet, "purge", "--dry-run")
    assert left(fleet) == [100, 100]
    lines = everywhere(fleet, "purge", "--confirm", "--jobs", 2).out.splitlines()
    assert {line.partition(": ")[0] for line in lines} == {"east", "west"}
    assert left(fleet) == [46, 46]
    assert "west: events  ok" in everywhere(fleet, "status").out


def test_one_failure_stops_no_other_database(fleet, tmp_path):
    east, west = fleet
    east.select("pause", reason="incident")
    dsns = named(f"host={tmp_path} dbname=north password=hunter2", east.dsn, west.dsn)
    ran = run(None, "purge", "--confirm", "--parallel", 1, "--json", *dsns, status=1)
    assert [(row["database"].rpartition("/")[2], row["exit_status"]) for row in ran.json] == [
        ("north", 1),
        ("east", 1),
        ("west", 0),
    ]
    assert "east: ERROR:  purging is paused: incident" in ran.err
    assert "hunter2" not in ran.out + ran.err
    assert left(fleet) == [100, 30]


def test_a_hold_that_reached_only_some_says_so(fleet):
    east, west = fleet
    east.select("drop_subject", "events", "user", "user_id")
    ran = everywhere(fleet, "hold", "user", "3", *SIGNED, status=1)
    assert "the hold reached only 1 of 2 databases" in ran.err
    assert "missing from: east." in ran.err
    # Named, a database that lacks the extension is not passed over. Named twice, one is held once.
    dsns = named(west.dsn, west.cluster.dsn("postgres"), west.dsn)
    assert "missing from: postgres." in run(None, "hold", "user", "4", *SIGNED, *dsns, status=1).err
    assert west.column("SELECT subject_id FROM retention.holds ORDER BY 1") == ["3", "4"]


def test_the_metrics_name_each_database_and_one_that_is_out_of_reach(fleet):
    east, west = fleet
    west.execute("DROP TABLE events")
    dsns = named(east.dsn, west.dsn, east.cluster.dsn("gone"))
    lines = run(None, "status", "--prometheus", *dsns, status=1).out.splitlines()
    assert [line for line in lines if line.startswith(("pg_retention_up", "pg_retention_hea"))] == [
        f'pg_retention_{gauge}{{database="{name}"}} {value}'
        for gauge, values in (("up", (1, 1, 0)), ("healthy", (1, 0, 0)))
        for name, value in zip(("east", "west", "gone"), values, strict=True)
    ]
    assert lines.count("# TYPE pg_retention_policy_state gauge") == 1


def test_databases_are_purged_side_by_side(fleet):
    east, west = fleet
    blocker = block_deleting(east, 65)
    with started(east, "purge", "--confirm", "--all-databases") as process:
        wait_until_blocking(east, blocker)
        west.wait_until("count(*) = 30 FROM events")
        blocker.close()
        assert finished(process).status == 0


def test_ctrl_c_cancels_the_running_databases_and_begins_no_more(fleet):
    east, _ = fleet
    blocker = block_deleting(east, 65)
    words = ("purge", "--confirm", "--parallel", 1, "--json", *named(*(db.dsn for db in fleet)))
    with started(east, *words) as process:
        wait_until_blocking(east, blocker)
        process.send_signal(signal.SIGINT)
        ran = finished(process)
    assert (ran.status, ran.json[0]["result"]["outcome"]) == (3, "interrupted")
    assert ran.json[1]["error"] == "interrupted before it began"
    assert left(fleet)[1] == 100


def test_on_a_terminal_every_plan_is_shown_before_one_question(fleet):
    for answer, status, rows in (("east", 1, [100, 100]), ("2", 0, [30, 30])):
        with on_terminal(fleet[0], "purge", "--confirm", "--all-databases") as terminal:
            terminal.wait_for("to purge them: ")
            assert terminal.screen.count("would remove or change 70 rows") == 2
            terminal.type(f"{answer}\n")
            assert terminal.process.wait() == status
        assert left(fleet) == rows


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--dsn", ""), "is empty"),
        (("--dsn", "password=hunter2 oops"), "no connection string"),
        (("--all-databases", "--parallel", 0), "between 1 and"),
        (("--all-databases", "--plan-id", "x"), "one database"),
    ],
)
def test_a_mistake_purges_no_database(tmp_path, words, cause):
    ran = run(None, "purge", "--confirm", "--dsn", f"host={tmp_path}", *words, status=1)
    assert cause in ran.err and "hunter2" not in ran.err
