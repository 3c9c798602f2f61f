"""Ways to run pg-retention in a test: in this process, as a child, and on a terminal."""

import io
import json
import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from pg_retention.__main__ import main
from pg_retention.examples import EXAMPLES
from pg_retention.server import connect

CHECKOUT = Path(__file__).parents[2]
SIGNED = ("--reason", "DSR-1", "--actor", "privacy")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(db, *words, status=0):
    """Run a task on the database (or, for None, on none), and check its exit status."""
    out, err, ended_with = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(["pg-retention", *map(str, words), *(["--dsn", db.dsn] if db else [])])
        except SystemExit as end:
            ended_with = end.code
    ran = Ran(ended_with, out.getvalue(), err.getvalue())
    assert ran.status == status, ran.out + ran.err
    return ran


@contextmanager
def started(db, *words, module="pg_retention", **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-m", module, *map(str, words)],
        env=db.cluster.environment(db.name) | {"PYTHONPATH": str(CHECKOUT), "TERM": "xterm"},
        text=True,
        **{"cwd": CHECKOUT} | pipes | options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(process):
    out, err = process.communicate(timeout=60)
    return Ran(process.returncode, out, err)


class Terminal:
    def __init__(self, process, master):
        self.process, self._master, self._seen = process, master, b""

    def wait_for(self, text):
        while text.encode() not in self._seen:
            assert select.select([self._master], [], [], 60)[0], self.screen
            try:
                self._seen += os.read(self._master, 65536)
            except OSError:
                raise AssertionError(f"ended without {text!r}:\n{self.screen}") from None

    def type(self, text):
        os.write(self._master, text.encode())

    @property
    def screen(self):
        return self._seen.decode(errors="replace")


@contextmanager
def on_terminal(db, *words):
    master, slave = pty.openpty()
    with started(db, *words, stdin=slave, stdout=slave, stderr=slave) as process:
        os.close(slave)
        try:
            yield Terminal(process, master)
        finally:
            os.close(master)


def load_example(db, name):
    with connect(db.dsn) as server:
        EXAMPLES[name].create_tables(server)
    run(db, "apply", EXAMPLES[name].policy_file, "--confirm", "--count-seconds", 0)
    return db


def with_events(db, table="events"):
    """100 rows of ten users, a day apart, of which the policy finds 70 expired."""
    db.execute(
        f"CREATE TABLE {table} AS SELECT n AS id, n % 10 AS user_id,"
        " now() - (n - 0.5) * interval '24 hours' AS at FROM generate_series(1, 100) AS n;"
        f"ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX ON {table} (at)"
    )
    db.select("set_delete_policy", table, table, clock="at", keep="30 days")
    db.select("set_subject", table, "user", "user_id")
    db.select("configure", actor="system", policy_ref="v1")
    return db


def with_erasure_rule(db):
    with_events(db).select("set_erasure_rule", "events", "user", "delete")
    return db


def slow_down_deletes(db, seconds):
    """Each batch then outlasts a call of that length, however fast or busy the machine is."""
    db.execute(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql"
        f" AS 'BEGIN PERFORM pg_sleep({seconds}); RETURN NULL; END'"
    )
    for table in db.column("SELECT target FROM retention.policies"):
        db.execute(f"CREATE TRIGGER dawdle AFTER DELETE ON {table} EXECUTE FUNCTION dawdle()")


def block_deleting(db, row_id, table="events"):
    """Make the batch that reaches this row wait, until the returned session is closed."""
    db.execute(
        "CREATE OR REPLACE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN OLD; END';"
        f"CREATE TRIGGER wait BEFORE DELETE ON {table} FOR EACH ROW WHEN (OLD.id = {row_id})"
        " EXECUTE FUNCTION wait()"
    )
    blocker = db.session()
    if not db.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7"):
        blocker.execute("SELECT pg_advisory_lock(7)")
    return blocker


def wait_until_blocking(db, blocker, backends=1):
    db.wait_until(
        "count(*) = %s FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))",
        backends,
        blocker.pid,
    )
