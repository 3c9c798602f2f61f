"""Failures, dealt only to the soak's own cluster and the backends that it lists."""

import os
import signal
import time
from contextlib import suppress

import psycopg

import pg_retention

# In turn, so that a short soak has each. The last two cost a recovery.
KINDS = ("cancel", "terminate", "cancel", "terminate", "kill", "crash")
_PATIENCE_SECONDS = 60


def connect(cluster):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return pg_retention.connect(cluster.dsn(), autocommit=True)
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _victim(db, role):
    """A backend of that role, if possible one with uncommitted changes."""
    deadline = time.monotonic() + 1
    while True:
        pid, is_writing = db.execute(
            "SELECT pid, backend_xid IS NOT NULL FROM pg_stat_activity"
            " WHERE split_part(application_name, '+', 1) = %s ORDER BY 2 DESC, random()",
            [role],
        ).fetchone() or (None, False)
        if is_writing or (pid and time.monotonic() > deadline):
            return pid
        if time.monotonic() > deadline + _PATIENCE_SECONDS:
            raise TimeoutError(f"no {role} is connected")
        time.sleep(0.005)


def strike(cluster, kind, role, random):
    """Deal one fault, and return once the server takes connections again."""
    with connect(cluster) as db:
        pid = _victim(db, role)
        time.sleep(random.uniform(0, 0.02))
        if kind == "crash":
            cluster.crash_and_recover()
        elif kind == "kill":
            os.kill(pid, signal.SIGKILL)
            # The postmaster answers by ending every session, and this one with them.
            with suppress(psycopg.OperationalError):
                db.execute("SELECT pg_sleep(%s)", [_PATIENCE_SECONDS])
        else:
            db.execute(f"SELECT pg_{kind}_backend(%s)", [pid])
    connect(cluster).close()
