import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest
from database import Database
from servers import Cluster

from pg_retention.errors import Failure

CHECKOUT = Path(__file__).parents[2]


def assert_gone(root, dsn):
    assert not root.exists()
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(dsn)


def test_the_server_listens_on_no_network_port(db):
    assert db.value("SHOW listen_addresses") == ""
    assert db.cluster.root.stat().st_mode & 0o077 == 0


def test_committed_rows_survive_a_crash_and_open_transactions_do_not(own_db):
    own_db.execute("CREATE TABLE t AS SELECT 1 AS n")
    own_db.execute("BEGIN; INSERT INTO t VALUES (2)")
    own_db.cluster.crash_and_recover()
    assert own_db.session().column("SELECT n FROM t") == [1]
    assert "automatic recovery in progress" in own_db.cluster.log.read_text()


def test_a_standby_streams_and_can_be_promoted(own_db):
    with own_db.cluster.standby() as standby:
        replica = Database(standby, "postgres")
        own_db.execute("CREATE TABLE t ()")
        replica.wait_until("to_regclass('t') IS NOT NULL AND pg_is_in_recovery()")
        standby.promote()
        assert not replica.value("SELECT pg_is_in_recovery()")
        replica.close()


@pytest.mark.pg_cron
def test_pg_cron_jobs_can_connect(own_db):
    own_db.execute("CREATE EXTENSION pg_cron; SELECT cron.schedule('@reboot', 'SELECT 1')")
    own_db.cluster.restart()
    own_db.session().wait_until(
        "EXISTS (SELECT FROM cron.job_run_details WHERE status = 'succeeded')"
    )


def test_a_server_that_cannot_start_says_why_and_leaves_nothing():
    cluster = Cluster(settings={"work_mem": "it's plenty"})
    with pytest.raises(Failure, match='invalid value for parameter "work_mem"'), cluster:
        pass
    assert not cluster.root.exists()


def test_a_kept_cluster_runs_until_its_removal_command():
    with Cluster() as cluster:
        cluster.keep()
    try:
        asked = f"{cluster.psql_command()} -XAtc 'SELECT 6 * 7'"
        assert subprocess.check_output(asked, shell=True, env=cluster.environment()) == b"42\n"
    finally:
        subprocess.run(cluster.removal_command(), shell=True, check=True, cwd="/")
    assert_gone(cluster.root, cluster.dsn())


def process_exists(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_no_server_and_no_folder(name):
    script = (
        "import signal; from pg_retention.cluster import Cluster\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with Cluster() as cluster: print(cluster.root, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], cwd=CHECKOUT, **pipes) as owner:
        root = Path(os.fsdecode(owner.stdout.readline().strip()))
        postmaster = (root / "data/postmaster.pid").read_text().split()[0]
        owner.send_signal(signal.Signals[name])
        owner.wait()
    assert name == "SIGKILL" or not root.exists()
    deadline = time.monotonic() + 30
    while root.exists() or process_exists(postmaster):
        assert time.monotonic() < deadline
        time.sleep(0.02)
