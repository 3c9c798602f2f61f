"""Call a procedure that purges, on one connection or several, and tell what it committed."""

from __future__ import annotations

import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from pg_retention import output
from pg_retention.errors import FAILED, WORK_LEFT, Failure
from pg_retention.progress import Progress
from pg_retention.server import Row, Server, as_failure

if TYPE_CHECKING:
    from psycopg.errors import Diagnostic

# Of several jobs' outcomes, the one that comes first here speaks for all.
_WORST_FIRST = ("broken", "failed", "interrupted", "deferred", "paused", "stopped", "done")
# A cancel request that arrives between two statements is lost, so it is sent again.
_SECONDS_BETWEEN_CANCELS = 0.2
# The notices in which the server tells psql what `report` tells here.
_SUMMARY_SQLSTATE = "RT101"


@dataclass
class Result:
    """What the server recorded of each connection's run, and how the calls ended."""

    runs: list[Row] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    interrupted: bool = False

    @property
    def outcome(self) -> str:
        outcomes: list[str] = [run["outcome"] for run in self.runs]
        outcomes += ["failed"] * bool(self.failures) + ["interrupted"] * self.interrupted
        return min(outcomes or ["done"], key=_WORST_FIRST.index)

    @property
    def exit_status(self) -> int:
        return {"done": 0, "failed": FAILED}.get(self.outcome, WORK_LEFT)

    def summary(self) -> Row:
        """Merge the runs into the shape of retention.last_run()."""
        changed: Counter[tuple[str, str, str]] = Counter()
        stages: dict[str, list[Row]] = {}
        for run in self.runs:
            for change in run["changes"]:
                changed[change["policy"], change["target"], change["action"]] += change["affected"]
            for stage in run["policies"]:
                stages.setdefault(stage["policy"], []).append(stage)
        worst = min(self.runs, key=_rank) if self.runs else {}
        return {
            "run_id": worst.get("run_id"),
            "run_ids": [run["run_id"] for run in self.runs],
            "plan_id": worst.get("plan_id"),
            "outcome": self.outcome,
            "stop_reason": worst.get("stop_reason"),
            "policies": [
                min(shares, key=_rank) | {"affected": sum(share["affected"] for share in shares)}
                for shares in stages.values()
            ],
            "changes": [
                {"policy": policy, "target": target, "action": action, "affected": affected}
                for (policy, target, action), affected in changed.items()
            ],
        }


def _rank(run_or_stage: Row) -> int:
    return _WORST_FIRST.index(run_or_stage["outcome"])


def perform(
    servers: Sequence[Server],
    procedure: str,
    arguments: Mapping[str, object],
    planned: Mapping[str, int] | None = None,
) -> Result:
    """Call the procedure on every connection at once. Ctrl-C or SIGTERM cancels on the server."""
    import psycopg

    result = Result()

    def work(server: Server) -> None:
        try:
            server.call(procedure, **arguments)
        except psycopg.Error as error:
            if not (result.interrupted and isinstance(error, psycopg.errors.QueryCanceled)):
                result.failures.append(as_failure(error))
        except Exception as error:
            result.failures.append(Failure(str(error)))

    def interrupt() -> None:
        result.interrupted = True

    with on_stop_signal(interrupt):
        with Progress(planned or {}) as progress:
            threads = [threading.Thread(target=work, args=[server]) for server in servers]
            for job, (server, thread) in enumerate(zip(servers, threads, strict=True)):
                server.on_notice = partial(_hear, progress, job)
                thread.start()
            while busy := [job for job, thread in enumerate(threads) if thread.is_alive()]:
                for job in busy if result.interrupted else ():
                    with suppress(psycopg.OperationalError):
                        servers[job].connection.cancel_safe(timeout=5)
                threads[busy[0]].join(_SECONDS_BETWEEN_CANCELS)
        for server in servers:
            if server.connection.closed:
                result.failures.append(_lost_connection())
            elif run := server.result("last_run"):
                result.runs.append(run)
    return result


def _hear(progress: Progress, job: int, notice: Diagnostic) -> None:
    if notice.sqlstate != _SUMMARY_SQLSTATE and not progress.hear(job, notice):
        output.notice(notice)


def _lost_connection() -> Failure:
    return Failure(
        "the connection was lost during the purge",
        detail="Batches that had committed stay, each with its audit.",
        hint='"pg-retention runs" and "pg-retention audit" show what was done.',
    )


@contextmanager
def on_stop_signal(action: Callable[[], None]) -> Iterator[None]:
    """Within the block, a request to stop calls `action`. A second one ends the program."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        action()

    # nohup and a shell's `&` ask for a signal to be ignored.
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def report(result: Result, as_json: bool) -> None:
    summary = result.summary()
    if as_json and (result.runs or not result.failures):
        output.json_value(summary)
    elif result.runs:
        _print_summary(summary)
    elif result.interrupted and not result.failures:
        output.say("Interrupted before any row was changed.")
    # Several jobs tend to fail alike.
    for failure in {failure.message: failure for failure in result.failures}.values():
        output.error(failure)


def _print_summary(summary: Row) -> None:
    if summary["changes"]:
        output.table(summary["changes"])
        output.say()
    if unfinished := [stage for stage in summary["policies"] if stage["outcome"] != "done"]:
        output.table(unfinished, "policy outcome problem")
        output.say()
    ids = summary["run_ids"]
    runs = f"Run{'s' * (len(ids) > 1)} {', '.join(map(str, ids))}"
    why = f" ({summary['stop_reason']})" if summary["outcome"] == "stopped" else ""
    rows_changed = output.count(sum(change["affected"] for change in summary["changes"]), "row")
    rest = "" if summary["outcome"] == "done" else " Work is left for the next purge."
    output.say(f"{runs} {summary['outcome']}{why}: {rows_changed} committed and audited.{rest}")
