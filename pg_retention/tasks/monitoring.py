"""Whether purging works."""

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output
from pg_retention.errors import FAILED, Failure
from pg_retention.fleet.running import PARALLEL, Fleet, finish
from pg_retention.prometheus import Health, metrics
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command

_OPEN_REQUESTS = """
SELECT state, count(*) AS requests, count(*) FILTER (WHERE is_late) AS late, min(due_at) AS next_due
FROM retention.erasures WHERE finished_at IS NULL GROUP BY state ORDER BY state
"""


@command(prometheus="Print metrics in Prometheus's text format.")
def status(
    context: Context,
    prometheus: bool = False,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Show each policy's state. Fails if one is behind, failing or broken, or an erasure late."""
    if prometheus and json:
        raise Failure("--prometheus and --json cannot be used together")
    found: dict[str, Health | None] = {}

    def work(server: Server, name: str) -> None:
        rows = server.rows("SELECT * FROM retention.status ORDER BY policy")
        health = found[name] = Health(rows, server.rows(_OPEN_REQUESTS))
        if not prometheus:
            output.show(
                rows,
                json,
                empty="No policies.",
                columns="policy state last_success next_purge overdue_by held protected no_clock"
                " problem",
                spare="next_purge protected held no_clock",
            )
            if health.erasures and not json:
                output.say()
                output.say(_requests_in_words(health.erasures))
        elif fleet.is_single:
            print(*metrics(found), sep="\n", flush=True)
        if not health.is_good:
            raise Exit(code=FAILED)

    fleet = Fleet(dsn, all_databases, parallel)
    if fleet.is_single or not prometheus:
        fleet.run(work, json)
        return
    # Prometheus wants all the samples of a metric together.
    outcomes = list(fleet.each(work))
    names = [outcome.member.name for outcome in outcomes]
    print(*metrics({name: found.get(name) for name in names}), sep="\n", flush=True)
    finish(outcomes)


def _requests_in_words(states: output.Rows) -> str:
    counts = ", ".join(f"{row['requests']:,} {row['state']}" for row in states)
    return f"Open erasure requests: {counts}. Late: {sum(row['late'] for row in states):,}."


@command(limit="How many runs to list. By default 20.")
def runs(context: Context, limit: int = 20, dsn: str | None = None, json: bool = False) -> None:
    """List the latest purges, and why each stopped."""
    if limit < 1:
        raise Failure("--limit must be at least 1")
    with connect(dsn) as server:
        rows = server.rows("SELECT * FROM retention.runs ORDER BY run_id DESC LIMIT %s", limit)
    output.show(
        rows,
        json,
        empty="No runs yet.",
        columns="run_id started_at started_by actor outcome affected longest_batch stop_reason"
        " waiting_for problem",
        spare="longest_batch started_by actor",
    )
