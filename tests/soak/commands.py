"""In the managed form the planner is in the command, so the soak kills and stops that too."""

import signal
import subprocess
import sys
import time

from .actors import Actor

_NAME = "command"
# The wait for a stopped command. Others wait as long for its locks.
_OPTIONS = "-c pg_retention.planner_timeout=2s"
_IS_WRITING = """
SELECT count(*) FROM pg_stat_activity
WHERE application_name ^@ %s AND backend_xid IS NOT NULL AND query ^@ 'CALL retention.purge'
"""
_IS_ACTIVE = (
    "SELECT count(*) FROM pg_stat_activity WHERE application_name ^@ %s AND state = 'active'"
)


class Killer(Actor):
    """Starts a purge with the real command, and ends it in the middle of a batch."""

    def act(self, db):
        dsn = f"{self.dsn} application_name={_NAME} options='{_OPTIONS}'"
        words = ["purge", "--confirm", "--batch-size", "40", "--dsn", dsn]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen([sys.executable, "-m", "pg_retention", *words], **quiet) as command:
            try:
                self._strike(db, command)
            finally:
                command.kill()

    def _strike(self, db, command):
        self.dawdle(1.5)
        while not db.execute(_IS_WRITING, [_NAME]).fetchone()[0]:
            if command.poll() is not None or self.stopping.wait(0.01):
                return
        fate = self.random.choice([signal.SIGKILL, signal.SIGSTOP])
        command.send_signal(fate)
        self.counts["commands killed" if fate == signal.SIGKILL else "commands hung"] += 1
        deadline = time.monotonic() + 45
        while db.execute(_IS_ACTIVE, [_NAME]).fetchone()[0]:
            if time.monotonic() > deadline:
                self.findings.append(f"the purge of a command that got {fate.name} did not end")
                return
            time.sleep(0.05)
