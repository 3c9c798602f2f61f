"""Putting archived rows back."""

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention.errors import WORK_LEFT, Failure
from pg_retention.server import connect
from pg_retention.tasks.base import command, is_dry

# The SQLSTATE of the warning about rows that stay in the archive.
_LEFT_BEHIND = "01000"


@command(
    comes_last=True,
    dry_run="Say what would return and what is in conflict, and change nothing.",
    confirm="Put the rows back.",
    run_id="The rows that this run archived.",
    kind="With --id, the rows of one subject.",
    id="The subject's id.",
    policy="The rows that this policy archived.",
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
    dsn: str | None = None,
) -> None:
    """Put archived rows back. Needs --dry-run or --confirm."""
    if dry_run == confirm:
        raise Failure(
            "restore needs exactly one of --dry-run and --confirm",
            hint="--dry-run shows what would return; --confirm puts it back.",
        )
    dry_run = dry_run or is_dry(context)
    with connect(dsn) as server, server.hearing() as heard:
        server.call(
            "restore",
            confirm=not dry_run,
            dry_run=dry_run,
            run_id=run_id,
            kind=kind,
            id=id,
            policy=policy,
            actor=actor,
            policy_ref=policy_ref,
        )
    if _LEFT_BEHIND in heard:
        raise Exit(code=WORK_LEFT)
