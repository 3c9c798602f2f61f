"""Running unattended, and stopping."""

import time
from collections.abc import Callable
from datetime import datetime

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output, run, run_result, stopping
from pg_retention.errors import FAILED, Failure
from pg_retention.fleet.running import PARALLEL, Fleet
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command


@command(changes=True, reason="Why, for whoever finds it paused.")
def pause(
    context: Context,
    reason: str | None = None,
    policy: list[str] | None = None,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Stop all removal within one batch. Partitions are still created."""

    def work(server: Server, _: str) -> None:
        server.select("pause", reason=reason, policies=policy or None)
        output.done(
            {"paused": policy or "all"}, json, f"Paused {', '.join(policy or ['every policy'])}."
        )

    Fleet(dsn, all_databases, parallel).run(work, json, must_reach_all="the pause")


@command(changes=True, comes_last=True)
def resume(
    context: Context,
    policy: list[str] | None = None,
    dsn: list[str] | None = None,
    json: bool = False,
) -> None:
    """Undo a pause, or accept a restored database as the real one."""

    def work(server: Server, _: str) -> None:
        server.select("resume", policies=policy or None)
        output.done(
            {"resumed": policy or "all"}, json, f"Resumed {', '.join(policy or ['purging'])}."
        )

    # No --all-databases, which would also wake the restored copies on a server.
    Fleet(dsn).run(work, json)


@command(
    changes=True,
    cron="When to tick, as cron writes it. By default every minute; a tick purges only when due.",
    run_as="The role that the job runs as, if a superuser schedules for another.",
)
def schedule(
    context: Context,
    cron: str | None = None,
    run_as: str | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Have pg_cron call retention.maintain(). This does not purge at once."""
    with connect(dsn) as server:
        job_id = server.result("schedule", cron=cron, run_as=run_as)
    sentence = f"Scheduled as pg_cron job {job_id}. A new schedule waits a full interval to purge."
    output.done({"job_id": job_id}, json, sentence)


@command(changes=True)
def unschedule(context: Context, dsn: str | None = None, json: bool = False) -> None:
    """Remove the pg_cron job."""
    with connect(dsn) as server:
        removed = server.result("unschedule")
    output.done({"removed": removed}, json, "Removed the job." if removed else "There was no job.")


@command(
    changes=True,
    comes_last=True,
    loop="Go on until stopped, in place of pg_cron.",
    every="Seconds from one tick of --loop to the next. By default 60.",
)
def maintain(
    context: Context,
    loop: bool = False,
    every: int = 60,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Do one tick of the scheduler: create partitions, and purge what is due."""
    if every < 1:
        raise Failure("--every must be at least 1 second")

    def tick(server: Server, _: str) -> None:
        result = run.maintain(server, comes_again=loop and every <= run.SECONDS_A_CALL)
        run_result.report(result, json)
        if not (loop or json or result.runs or result.exit_status):
            output.say("No purge was started.")
        if result.exit_status:
            raise Exit(code=result.exit_status)

    fleet = Fleet(dsn, all_databases, parallel)
    if loop:
        _loop(lambda: fleet.run(tick, json), every)
    else:
        fleet.run(tick, json)


def _loop(tick: Callable[[], None], every: int) -> None:
    """Tick until asked to stop. Each tick connects afresh, so the loop outlives a restart."""
    with stopping.heeding_signals():
        while not stopping.requested.is_set():
            next_tick = time.monotonic() + every
            status = 0
            try:
                tick()
            except Failure as failure:
                output.error(failure)
                status = FAILED
            except Exit as end:
                status = end.code
            if status and stopping.requested.is_set():
                raise Exit(code=status)
            if status == FAILED:
                now = output.cell("", datetime.now().astimezone())
                output.remark(f"The tick at {now} failed; the next is within {every} s.")
            while not stopping.requested.is_set() and time.monotonic() < next_tick:
                time.sleep(0.2)
