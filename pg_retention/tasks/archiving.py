"""Putting archived rows back."""

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output, run, run_result
from pg_retention.errors import WORK_LEFT
from pg_retention.server import Row, connect
from pg_retention.tasks.base import command, is_dry, require_one_mode
from pg_retention.tasks.periods import seconds_in


@command(
    comes_last=True,
    dry_run="Say what would return and what is in conflict, and change nothing.",
    confirm="Put the rows back.",
    run_id="The rows that this run archived.",
    kind="With --id, the rows of one subject.",
    id="The subject's id.",
    policy="The rows that this policy archived.",
    max_duration="Stop after this long, such as '10 minutes'.",
)
def restore(
    context: Context,
    dry_run: bool = False,
    confirm: bool = False,
    run_id: str | None = None,
    kind: str | None = None,
    id: str | None = None,
    policy: str | None = None,
    policy_ref: str | None = None,
    actor: str | None = None,
    max_duration: str | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Put archived rows back. Needs --dry-run or --confirm."""
    require_one_mode(
        "restore",
        dry_run,
        confirm,
        hint="--dry-run shows what would return; --confirm puts it back.",
    )
    seconds = None if max_duration is None else seconds_in(max_duration, "--max-duration")
    which: Row = {"run_id": run_id, "kind": kind, "id": id, "policy": policy}
    with connect(dsn) as server:
        if dry_run or is_dry(context):
            lines = server.select("plan_restore", **which)
            output.show(lines, json, empty="No archived row matches.")
            output.remark("This was a dry run: nothing was changed.")
            status = WORK_LEFT if any(line["stays_because"] for line in lines) else 0
        else:
            terms = {"actor": actor, "policy_ref": policy_ref}
            result = run.restore(server, which | terms, seconds)
            run_result.report(result, json)
            status = result.exit_status
    if status:
        raise Exit(code=status)
