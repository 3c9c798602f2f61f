"""Whether purging works."""

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output
from pg_retention.errors import FAILED, Failure
from pg_retention.prometheus import metrics
from pg_retention.server import connect
from pg_retention.tasks.base import command

_UNHEALTHY = ("behind", "failing", "broken")


@command(prometheus="Print metrics in Prometheus's text format.")
def status(
    context: Context, prometheus: bool = False, dsn: str | None = None, json: bool = False
) -> None:
    """Show each policy's state. Fails if one is behind, failing or broken."""
    if prometheus and json:
        raise Failure("--prometheus and --json cannot be used together")
    with connect(dsn) as server:
        rows = server.rows("SELECT * FROM retention.status ORDER BY policy")
    healthy = not any(row["state"] in _UNHEALTHY for row in rows)
    if prometheus:
        print(*metrics(server.database, rows, healthy), sep="\n", flush=True)
    else:
        columns = "policy state last_success next_purge overdue_by problem"
        output.show(rows, json, empty="No policies.", columns=columns, spare="next_purge")
    if not healthy:
        raise Exit(code=FAILED)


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
