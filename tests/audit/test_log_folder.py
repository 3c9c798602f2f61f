"""Where the default system log goes, and that it outlives the data directory."""

import subprocess
import sys

from database import Database
from running import expiring, log_lines, problems
from servers import Cluster

from pg_retention.builder import SOURCES


def folder_in_use(db):
    return (db.cluster.data / db.value("SELECT retention._log_path(now())")).parent


def test_the_log_survives_a_failover_and_a_rewind():
    with Cluster(settings={"fsync": "off", "wal_log_hints": "on", "wal_keep_size": "1GB"}) as first:
        db = Database(first, "postgres")
        db.execute("CREATE EXTENSION pg_retention CASCADE")
        expiring(db, "before", "lost")
        with first.standby() as second:
            db.purge(policies=["before"])
            successor = Database(second, "postgres")
            successor.wait_until("EXISTS (SELECT FROM retention._audit)")
            second.promote()
            successor.execute("CHECKPOINT")
            # The old primary goes on, and the rewind takes this purge back.
            db.purge(policies=["lost"])
            (log,) = folder_in_use(db).iterdir()
            lines = log_lines(log)
            db.close()
            first.rewind(second)
            successor.close()
        db = Database(first, "postgres")
        assert log_lines(log) == lines
        assert {policy for policy, _, _ in db.audited()} == {"before"}
        assert {str(audit_id): problem for audit_id, problem in problems(db).items()} == {
            line["audit_id"]: "orphan" for line in lines if line["policy"] == "lost"
        }
        db.close()


def test_a_log_directory_outside_is_used_and_the_earlier_folder_is_still_read(own_db):
    root = own_db.cluster.root
    expiring(own_db, "a", "b")
    own_db.purge(policies=["a"])
    own_db.execute(f"ALTER SYSTEM SET log_directory = '{root}'")
    own_db.execute("SELECT pg_reload_conf()")
    own_db.wait_until("current_setting('log_directory') = %s", str(root))
    own_db.purge(policies=["b"])
    for folder, policy in ((root / "data_retention_log", "a"), (root, "b")):
        (log,) = folder.glob("*.jsonl")
        assert {line["policy"] for line in log_lines(log)} == {policy}
    assert problems(own_db) == {}


def test_a_data_directory_that_is_a_volume_gets_no_log_beside_it(tmp_path):
    def chosen(output):
        program = "from retention_planner.logfile.folder import *; print(default_folder('log'))"
        environment = {"PYTHONPATH": str(SOURCES / "plpython")}
        command = [sys.executable, "-c", program]
        # A mount point that every Linux has. Nothing is written there.
        options = {"cwd": "/dev/shm", "env": environment, "stderr": output, "text": True}
        return subprocess.check_output(command, **options).strip()

    with (tmp_path / "main.log").open("w") as server_log:
        assert chosen(server_log) == str(tmp_path / "main_retention_log")
    assert chosen(subprocess.DEVNULL) == "log"


def test_a_log_in_the_data_directory_is_warned_of(db):
    db.select("configure", system_log=f"file:{db.cluster.data}/purges.jsonl")
    assert db.notices[-1].endswith("is in the data directory")
