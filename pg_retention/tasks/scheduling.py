"""Running unattended, and stopping."""

import time
from datetime import datetime

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output, run
from pg_retention.errors import Failure
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command


@command(changes=True, reason="Why, for whoever finds it paused.")
def pause(
    context: Context,
    reason: str | None = None,
    policy: list[str] | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Stop all removal within one batch. Partitions are still created."""
    with connect(dsn) as server:
        server.select("pause", reason=reason, policies=policy or None)
    output.done(
        {"paused": policy or "all"}, json, f"Paused {', '.join(policy or ['every policy'])}."
    )


@command(changes=True, comes_last=True)
def resume(
    context: Context, policy: list[str] | None = None, dsn: str | None = None, json: bool = False
) -> None:
    """Undo a pause, or accept a restored database as the real one."""
    with connect(dsn) as server:
        server.select("resume", policies=policy or None)
    output.done({"resumed": policy or "all"}, json, f"Resumed {', '.join(policy or ['purging'])}.")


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
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Do one tick of the scheduler: create partitions, and purge what is due."""
    if every < 1:
        raise Failure("--every must be at least 1 second")
    if loop:
        raise Exit(code=_loop(dsn, every, json))
    with connect(dsn) as server:
        result = _tick(server, json)
    if not (json or result.runs or result.exit_status):
        output.say("No purge was started.")
    if result.exit_status:
        raise Exit(code=result.exit_status)


def _tick(server: Server, as_json: bool) -> run.Result:
    result = run.perform([server], "maintain", {})
    run.report(result, as_json)
    return result


def _loop(dsn: str | None, every: int, as_json: bool) -> int:
    """Tick until asked to stop. Each tick connects afresh, so the loop outlives a restart."""
    stopping = False

    def stop() -> None:
        nonlocal stopping
        stopping = True

    with run.on_stop_signal(stop):
        while not stopping:
            next_tick = time.monotonic() + every
            try:
                with connect(dsn) as server:
                    result = run.Result() if stopping else _tick(server, as_json)
            except Failure as failure:
                output.error(failure)
                result = run.Result(failures=[failure])
            if result.interrupted:
                return result.exit_status
            if result.failures:
                now = output.cell("", datetime.now().astimezone())
                output.remark(f"The tick at {now} failed; the next is within {every} s.")
            while not stopping and time.monotonic() < next_tick:
                time.sleep(0.2)
    return 0
