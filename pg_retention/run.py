"""Call a procedure that purges, on one connection or several, and learn what it committed."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pg_retention import output, sqlstates, stopping
from pg_retention.errors import Failure
from pg_retention.progress import Progress
from pg_retention.run_result import Result
from pg_retention.server import Row, Server, as_failure

if TYPE_CHECKING:
    from psycopg.errors import Diagnostic

# Autovacuum learns of dead rows only when the CALL that made them ends, so a purge is many calls.
SECONDS_A_CALL = 60.0
_CONFIRM: Row = {"confirm": True}


def purge(
    servers: Sequence[Server], arguments: Row, seconds: float | None, planned: Mapping[str, int]
) -> Result:
    """Purge on every connection at once, for at most this long."""
    deadline = _deadline(seconds)
    return perform(
        servers, planned, lambda job: job.repeat("purge", _CONFIRM | arguments, deadline)
    )


def erase(server: Server, arguments: Row, seconds: float | None) -> Result:
    """Carry out erasure requests, for at most this long."""
    deadline = _deadline(seconds)
    return perform([server], {}, lambda job: job.repeat("erase", _CONFIRM | arguments, deadline))


def restore(server: Server, arguments: Row, seconds: float | None) -> Result:
    """Put archived rows back, for at most this long."""
    deadline = _deadline(seconds)
    return perform([server], {}, lambda job: job.repeat("restore", _CONFIRM | arguments, deadline))


def _deadline(seconds: float | None) -> float:
    return time.monotonic() + (seconds or float("inf"))


def maintain(server: Server, comes_again: bool) -> Result:
    """Tick for at most maintain_duration, or for one call if the next tick `comes_again` soon."""
    (setting,) = server.rows(
        "SELECT extract(epoch FROM value::interval)::float8 AS seconds"
        " FROM retention.settings WHERE name = 'maintain_duration'"
    )
    deadline = _deadline(
        min(setting["seconds"], SECONDS_A_CALL) if comes_again else setting["seconds"]
    )
    return perform([server], {}, lambda job: job.repeat("maintain", {}, deadline))


def perform(
    servers: Sequence[Server], planned: Mapping[str, int], work: Callable[[Job], object]
) -> Result:
    result = Result()
    with stopping.heeding_signals(), Progress(planned) as progress:
        jobs = [partial(work, Job(server, progress, result)) for server in servers]
        list(stopping.in_parallel(jobs, len(jobs), list(servers)))
    return result


class Job:
    """One connection's calls, which add to a result that all the jobs share."""

    def __init__(self, server: Server, progress: Progress, result: Result) -> None:
        self._server, self._progress, self._result = server, progress, result

    def repeat(self, procedure: str, arguments: Row, deadline: float) -> None:
        """Call the procedure again for as long as it only runs out of time."""
        earlier: Row | None = None
        length = SECONDS_A_CALL
        while True:
            left = deadline - time.monotonic()
            limit = {"max_duration": f"{max(round(min(length, left) * 1000), 1)} ms"}
            run = self.call(procedure, arguments | limit, earlier is not None)
            if run and earlier:
                self._result.continued.add(earlier["run_id"])
            ran_out = run and (run["stop_reason"] or "").startswith("max_duration")
            if not run or not ran_out or time.monotonic() >= deadline:
                return
            earlier = run
            if "plan_id" in arguments:
                arguments = arguments | {"plan_id": run["plan_id"]}
            # A call that changed nothing left no dead rows, and may need longer to get anywhere.
            length = SECONDS_A_CALL if run["changes"] else min(2 * length, 60 * SECONDS_A_CALL)

    def call(self, procedure: str, arguments: Row, goes_on: bool = False) -> Row | None:
        """Make one call, and return its run. The id finds it on whichever backend answers."""
        import psycopg

        if stopping.requested.is_set():
            self._result.interrupted = True
            return None
        call_id = uuid.uuid4()
        self._server.on_notice = partial(self._hear, call_id)
        try:
            self._server.call(procedure, call_id=call_id, **arguments)
        except psycopg.Error as error:
            failure = as_failure(error)
            if error.sqlstate == sqlstates.QUERY_CANCELED and stopping.requested.is_set():
                self._result.interrupted = True
            elif error.sqlstate == sqlstates.NOT_IN_PREREQUISITE_STATE and goes_on:
                # A pause between two calls leaves work, as it does within one.
                output.warn(failure.message, detail=failure.detail, hint=failure.hint)
            else:
                self._result.failures.append(failure)
        try:
            with self._server.uncancelled():
                run: Row | None = self._server.result("last_run", call_id=call_id)
        except psycopg.Error as error:
            self._result.failures.append(self._unknown_result(as_failure(error)))
            return None
        if run:
            self._result.runs.append(run)
        return run

    def _hear(self, call_id: uuid.UUID, notice: Diagnostic) -> None:
        # The server's summary is for psql; the command prints its own.
        if notice.sqlstate != sqlstates.SUMMARY and not self._progress.hear(call_id, notice):
            output.notice(notice)

    def _unknown_result(self, cause: Failure) -> Failure:
        if not self._server.connection.closed:
            return cause
        return Failure(
            "the connection was lost during the run",
            detail="Batches that had committed stay, each with its audit.",
            hint='"pg-retention runs" and "pg-retention audit" show what was done.',
        )
