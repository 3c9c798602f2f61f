"""Whether purging works."""

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output
from pg_retention.errors import FAILED, Failure
from pg_retention.fleet.running import PARALLEL, Fleet, finish
from pg_retention.prometheus import is_healthy, metrics
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command


@command(prometheus="Print metrics in Prometheus's text format.")
def status(
    context: Context,
    prometheus: bool = False,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Show each policy's state. Fails if one is behind, failing or broken."""
    if prometheus and json:
        raise Failure("--prometheus and --json cannot be used together")
    found: dict[str, output.Rows | None] = {}

    def work(server: Server, name: str) -> None:
        rows = found[name] = server.rows("SELECT * FROM retention.status ORDER BY policy")
        if not prometheus:
            output.show(
                rows,
                json,
                empty="No policies.",
                columns="policy state last_success next_purge overdue_by held protected no_clock"
                " problem",
                spare="next_purge protected held no_clock",
            )
        elif fleet.is_single:
            print(*metrics(found), sep="\n", flush=True)
        if not is_healthy(rows):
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
