"""Planning, purging and rotating partitions."""

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output, sqlstates
from pg_retention.errors import FAILED, WORK_LEFT, Failure
from pg_retention.fleet.running import PARALLEL, Fleet
from pg_retention.server import Row, Server, as_failure, connect
from pg_retention.tasks.base import command, is_dry, require_one_mode
from pg_retention.tasks.confirming import Purge, show_plan
from pg_retention.tasks.periods import Overrides, seconds_in

# Far more than there are tables to work on at once, and far fewer than max_connections.
MAX_JOBS = 32


@command(
    as_of="Look ahead to this time, such as 2030-01-01.",
    subjects="List each candidate subject, and when it became eligible.",
)
def plan(
    context: Context,
    policy: list[str] | None = None,
    keep: list[str] | None = None,
    as_of: str | None = None,
    subjects: bool = False,
    policy_ref: str | None = None,
    actor: str | None = None,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
    **days: str | None,
) -> None:
    """Show what a purge would remove. Changes nothing."""
    overrides = Overrides(keep, days)

    def work(server: Server, _: str) -> None:
        periods = overrides.periods(server)
        if subjects:
            _show_subjects(server, policy, as_of, periods, json)
        else:
            rows = server.select("plan", policies=policy or None, as_of=as_of, keep=periods)
            show_plan(rows, json)
            _fail_unless_counted(rows)

    Fleet(dsn, all_databases, parallel).run(work, json)


@command(
    comes_last=True,
    dry_run="Show the plan, and change nothing.",
    confirm="Remove what has expired. This cannot be undone.",
    plan_id="Purge the plan that had this id. Repeat its --policy and --keep options.",
    batch_size="The most rows to a batch. By default, batches are sized by time.",
    max_duration="Stop after this long, such as '10 minutes'.",
    jobs=f"Share the work among this many connections, up to {MAX_JOBS}.",
)
def purge(
    context: Context,
    dry_run: bool = False,
    confirm: bool = False,
    yes: bool = False,
    policy: list[str] | None = None,
    keep: list[str] | None = None,
    plan_id: str | None = None,
    policy_ref: str | None = None,
    actor: str | None = None,
    approval: str | None = None,
    batch_size: str | None = None,
    max_duration: str | None = None,
    jobs: int = 1,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
    **days: str | None,
) -> None:
    """Remove what has expired. Needs --dry-run or --confirm."""
    require_one_mode(
        "purge", dry_run, confirm, hint="--dry-run shows what would go; --confirm removes it."
    )
    if not 1 <= jobs <= MAX_JOBS:
        raise Failure(f"--jobs must be between 1 and {MAX_JOBS}")
    overrides, fleet = Overrides(keep, days), Fleet(dsn, all_databases, parallel)
    if plan_id is not None and not fleet.is_single:
        raise Failure("--plan-id belongs to one database")

    def scope(server: Server) -> Row:
        return {"policies": policy or None, "keep": overrides.periods(server), "plan_id": plan_id}

    def rehearse(server: Server, _: str) -> None:
        rows = server.select("plan", **scope(server))
        show_plan(rows, json)
        output.remark("This was a dry run: nothing was changed.")
        _fail_unless_counted(rows)

    if dry_run or is_dry(context):
        fleet.run(rehearse, json)
        return
    terms = {
        "policy_ref": policy_ref,
        "actor": actor,
        "approval": approval,
        "batch_size": batch_size,
    }
    seconds = None if max_duration is None else seconds_in(max_duration, "--max-duration")
    Purge(scope, terms, jobs, seconds, yes=yes, as_json=json).everywhere(fleet)


@command(comes_last=True, confirm="Also drop the expired partitions. This cannot be undone.")
def rotate(
    context: Context,
    confirm: bool = False,
    yes: bool = False,
    policy_ref: str | None = None,
    actor: str | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Create the coming partitions. With --confirm, also drop the expired ones."""
    with connect(dsn) as server:
        names = server.value(
            "SELECT array_agg(name) FROM retention.policies WHERE type = 'partition'"
        )
        if not names:
            output.show([], json, empty="There is no partition policy.")
            return
        status = 0 if is_dry(context) else _create_partitions(server)
        try:
            if confirm and not is_dry(context):
                terms = {"policy_ref": policy_ref, "actor": actor}
                scope = {"policies": names, "plan_id": None}
                Purge(lambda _: scope, terms, yes=yes, as_json=json).work(server, server.database)
            else:
                show_plan(server.select("plan", policies=names), json)
                output.remark("Nothing was dropped; rotate --confirm does that.")
        except Exit:
            if status != FAILED:
                raise
    if status:
        raise Exit(code=status)


def _create_partitions(server: Server) -> int:
    """Return an exit status, since one table's trouble must not stop the drops of the others."""
    import psycopg

    try:
        with server.hearing() as heard:
            server.call("create_partitions")
    except psycopg.Error as error:
        if error.sqlstate != sqlstates.NOT_IN_PREREQUISITE_STATE:
            raise
        output.error(as_failure(error))
        return FAILED
    return WORK_LEFT if sqlstates.LOCK_NOT_AVAILABLE in heard else 0


def _fail_unless_counted(rows: list[Row]) -> None:
    if uncounted := [row["policy"] for row in rows if row["affected"] is None]:
        raise Failure(f"the plan is incomplete: it could not count {', '.join(uncounted)}")


def _show_subjects(
    server: Server,
    policies: list[str] | None,
    as_of: str | None,
    periods: dict[str, str] | None,
    as_json: bool,
) -> None:
    # Archived rows expire under a policy that has their table's name.
    policies = policies or server.value(
        "SELECT ARRAY(SELECT name FROM retention.policies"
        " UNION SELECT archive FROM retention.archives WHERE keep IS NOT NULL ORDER BY 1)"
    )
    rows = server.stream(
        "SELECT s.* FROM unnest(%s::text[]) AS name, retention.plan_subjects(name, %s, %s) AS s",
        policies,
        as_of,
        periods,
    )
    output.show(rows, as_json, empty="No candidates.", spare="subject_kind target")
