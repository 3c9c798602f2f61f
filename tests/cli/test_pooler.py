"""Every task through PgBouncer in transaction mode, where no two statements share a session."""

import os
import shutil
import signal
import subprocess
import tempfile
import types
from pathlib import Path

import forms
import psycopg
import pytest
from command import block_deleting, finished, run, started, wait_until_blocking, with_events
from psycopg.conninfo import make_conninfo
from running import count

import pg_retention

BACKENDS = 3
SIGNED = ("--reason", "LIT-7", "--actor", "legal")


@pytest.fixture(scope="module")
def pgbouncer(cluster):
    """The folder of its socket. Each transaction gets the backend that has been idle longest."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "these tests need the package pgbouncer"
    folder, owner = Path(tempfile.mkdtemp(dir=cluster.root)), cluster.root.stat()
    os.chown(folder, owner.st_uid, owner.st_gid)
    (folder / "users").write_text(f'"postgres" ""\n"{forms.OWNER}" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={cluster.root} port=5432\n"
        f"[pgbouncer]\nlisten_addr =\nlisten_port = 6432\nunix_socket_dir = {folder}\n"
        f"auth_type = trust\nauth_file = {folder}/users\nlog_connections = 0\n"
        "log_disconnections = 0\nlog_stats = 0\n"
        f"pool_mode = transaction\ndefault_pool_size = {BACKENDS}\nserver_round_robin = 1\n"
    )
    as_owner = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
    with subprocess.Popen(
        [program, folder / "pgbouncer.ini"], stderr=subprocess.PIPE, text=True, **as_owner
    ) as process:
        try:
            assert any("process up" in line for line in process.stderr)
            yield folder
        finally:
            process.kill()


@pytest.fixture
def pooled(db, pgbouncer):
    """The database as the command sees it, behind a pool whose backends all have odd settings."""
    with_events(db)
    dsn = make_conninfo(db.dsn, host=str(pgbouncer), port=6432)
    # The managed form pauses at a new address.
    run(types.SimpleNamespace(dsn=dsn), "resume")
    on_every_backend(dsn, "SET IntervalStyle = iso_8601; SET client_min_messages = error; SELECT 1")
    return types.SimpleNamespace(dsn=dsn)


def on_every_backend(dsn, statement):
    clients = [psycopg.connect(dsn) for _ in range(BACKENDS)]
    cursors = [client.execute(statement) for client in clients]
    for client in clients:
        client.commit()
        client.close()
    return {cursor.fetchone() for cursor in cursors if cursor.description}


def test_a_stopped_purge_is_not_taken_for_an_earlier_one_that_finished(db, pooled):
    with_events(db, "others")
    for _ in range(2 * BACKENDS):
        ran = run(pooled, "purge", "--confirm", "--policy", "others", "--json")
        assert ran.json["run_id"] == db.value("SELECT max(run_id) FROM retention.runs")
    db.select("configure", max_rows_per_second=1)
    ran = run(pooled, "purge", "--confirm", "--max-duration", "50 ms", "--json", status=3)
    assert ran.json["run_id"] == db.value("SELECT max(run_id) FROM retention.runs")
    assert run(pooled, "maintain", "--json").json["run_ids"] == []


def test_ctrl_c_cancels_every_job_through_the_pooler(db, pooled):
    with_events(db, "others")
    blocker = block_deleting(db, 65)
    block_deleting(db, 65, "others")
    words = ("purge", "--confirm", "--jobs", 2, "--batch-size", 10, "--json", "--dsn", pooled.dsn)
    with started(db, *words) as process:
        wait_until_blocking(db, blocker, backends=2)
        process.send_signal(signal.SIGINT)
        ran = finished(process)
    wait_until_blocking(db, blocker, backends=0)
    assert (ran.status, ran.json["outcome"], len(ran.json["run_ids"])) == (3, "interrupted", 2)
    assert sum(c["affected"] for c in ran.json["changes"]) == sum(db.audited().values()) > 0


def test_more_jobs_than_backends_report_each_row_once(db, pooled):
    ran = run(pooled, "purge", "--confirm", "--jobs", BACKENDS + 2, "--json")
    assert [change["affected"] for change in ran.json["changes"]] == [70]


def test_the_other_tasks_work_and_leave_the_backends_as_they_were(db, pooled, tmp_path):
    settings = "SELECT current_setting('IntervalStyle'), current_setting('client_min_messages')"
    before = on_every_backend(pooled.dsn, settings)
    assert run(pooled, "status", "--json").json[0]["overdue_by"] > 69 * 86400
    (tmp_path / "file").write_text(run(pooled, "policies", "--toml").out.replace("30 d", "40 d"))
    assert "Applied 1 change" in run(pooled, "apply", tmp_path / "file", "--confirm").out
    hold = run(pooled, "hold", "user", "3", *SIGNED, "--json").json
    assert run(pooled, "export", tmp_path / "rows", "--json").json["rows"] == 54
    assert len(run(pooled, "plan", "--subjects", "--json").json) == 9
    assert "54 rows committed" in run(pooled, "purge", "--confirm").out
    assert sum(row["affected"] for row in run(pooled, "audit", "--json").json) == 54
    assert run(pooled, "runs", "--json").json[0]["longest_batch"] > 0
    assert "LIT-7" in run(pooled, "report", "-").out
    db.select("set_erasure_rule", "events", "user", "delete")
    assert "1 done" in run(pooled, "erase", "user", "4", "--confirm", *SIGNED).out
    run(pooled, "erasures", "--save", tmp_path / "erasures.json")
    for words in (["why", "events", "t.id = 1"], ["audit", "--verify"], ["doctor"], ["pause"]):
        run(pooled, *words)
    run(pooled, "release", hold["hold_id"], *SIGNED)
    assert on_every_backend(pooled.dsn, settings) == before == {("iso_8601", "error")}


def test_archives_and_conversions_work_through_the_pooler(db, pooled, tmp_path):
    db.select("set_archive", "events")
    run_id = run(pooled, "purge", "--confirm", "--json").json["run_id"]
    run(pooled, "pause")
    run(pooled, "restore", "--confirm", "--run-id", run_id)
    assert count(db) == 100
    run(pooled, "resume")
    run(pooled, "purge", "--confirm")
    ran = run(pooled, "offload", tmp_path / "cold", "--confirm", "--file-rows", 30, "--json")
    assert [file["rows"] for file in ran.json["files"]] == [30, 30, 10]
    db.execute("CREATE TABLE visits AS TABLE events")
    run(pooled, "convert", "visits", "--by", "at", "--keep", "1 year", "--confirm")
    assert db.value("SELECT relkind FROM pg_class WHERE relname = 'visits'") == "p"


@pytest.mark.parametrize("autocommit", [True, False])
def test_the_managed_form_asks_no_other_client_for_a_planner(managed_db, pgbouncer, autocommit):
    dsn = make_conninfo(managed_db.dsn, host=str(pgbouncer), port=6432)
    plan, is_asked = "SELECT count(*) FROM retention.plan()", "SELECT retention._has_planner()"
    with pg_retention.connect(dsn, autocommit=autocommit) as connection:
        # By default, psycopg would prepare the statement on one backend at its sixth use.
        for _ in range(3 * BACKENDS):
            assert connection.execute(plan).fetchone() == (0,)
            connection.commit()
            assert on_every_backend(dsn, is_asked) == {(False,)}
    with psycopg.connect(dsn, autocommit=autocommit) as connection:
        with pg_retention.attach(connection):
            assert connection.execute(plan).fetchone() == (0,)
        assert connection.execute(is_asked).fetchone() == (False,)
    assert on_every_backend(dsn, is_asked) == {(False,)}
