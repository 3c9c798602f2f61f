"""Planning, purging and rotating partitions."""

import sys
from collections import Counter
from contextlib import ExitStack, redirect_stdout

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output, run
from pg_retention.errors import FAILED, WORK_LEFT, Failure
from pg_retention.server import Row, Server, as_failure, connect
from pg_retention.tasks.base import command, is_dry
from pg_retention.tasks.periods import Overrides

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
    dsn: str | None = None,
    json: bool = False,
    **days: str | None,
) -> None:
    """Show what a purge would remove. Changes nothing."""
    overrides = Overrides(keep, days)
    with connect(dsn) as server:
        periods = overrides.periods(server)
        if subjects:
            _show_subjects(server, policy, as_of, periods, json)
        else:
            rows = server.select("plan", policies=policy or None, as_of=as_of, keep=periods)
            show_plan(rows, json)
            _fail_unless_counted(rows)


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
    dsn: str | None = None,
    json: bool = False,
    **days: str | None,
) -> None:
    """Remove what has expired. Needs --dry-run or --confirm."""
    if dry_run == confirm:
        raise Failure(
            "purge needs exactly one of --dry-run and --confirm",
            hint="--dry-run shows what would go; --confirm removes it.",
        )
    if not 1 <= jobs <= MAX_JOBS:
        raise Failure(f"--jobs must be between 1 and {MAX_JOBS}")
    overrides = Overrides(keep, days)
    with ExitStack() as stack:
        server = stack.enter_context(connect(dsn))
        scope: Row = {
            "policies": policy or None,
            "keep": overrides.periods(server),
            "plan_id": plan_id,
        }
        if dry_run or is_dry(context):
            rows = server.select("plan", **scope)
            show_plan(rows, json)
            output.remark("This was a dry run: nothing was changed.")
            _fail_unless_counted(rows)
            return
        others = [stack.enter_context(connect(dsn, check_extension=False)) for _ in range(jobs - 1)]
        terms = {
            "policy_ref": policy_ref,
            "actor": actor,
            "approval": approval,
            "batch_size": batch_size,
            "max_duration": max_duration,
        }
        _purge([server, *others], scope, terms, yes, json)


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
                _purge([server], {"policies": names}, terms, yes, json)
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

    heard: list[str | None] = []
    server.connection.add_notice_handler(lambda notice: heard.append(notice.sqlstate))
    try:
        server.call("create_partitions")
    except psycopg.errors.ObjectNotInPrerequisiteState as error:
        output.error(as_failure(error))
        return FAILED
    return WORK_LEFT if psycopg.errors.LockNotAvailable.sqlstate in heard else 0


def _purge(servers: list[Server], scope: Row, terms: Row, yes: bool, as_json: bool) -> None:
    server, planned = servers[0], Counter[str]()
    if output.is_interactive():
        rows = server.select("plan", **scope)
        for row in rows:
            planned[row["policy"]] += row["affected"] or 0
        # Beside the question, wherever standard output goes.
        with redirect_stdout(sys.stderr):
            show_plan(rows, as_json=False)
            output.say()
        if not (rows or as_json):
            return
        scope = scope | {"plan_id": rows[0]["plan_id"] if rows else None}
        if rows and not yes:
            _ask_for_name(server.database)
    elif len(servers) > 1 and scope["plan_id"] is None:
        scope = scope | {"plan_id": server.result("new_plan_id", **scope)}
    result = run.perform(servers, "purge", {"confirm": True, **scope, **terms}, planned)
    run.report(result, as_json)
    if result.exit_status:
        raise Exit(code=result.exit_status)


def _ask_for_name(database: str) -> None:
    question = f'This cannot be undone. Type the name of the database ("{database}") to purge it: '
    print(output.plain(question), end="", file=sys.stderr, flush=True)
    try:
        answer = sys.stdin.readline()
    except KeyboardInterrupt:
        answer = ""
    if not answer:
        output.remark()
    if answer.strip() != database.strip():
        raise Failure("the purge was not confirmed, and nothing was removed")


def show_plan(rows: list[Row], as_json: bool) -> None:
    if as_json or not rows:
        output.show(rows, as_json, empty="There are no policies, so nothing would be removed.")
        return
    kept = ("held", "protected", "no_clock", "bytes")
    output.table(
        [row | {name: row[name] or None for name in kept} for row in rows],
        "policy target action cutoff affected held protected no_clock bytes",
        spare="bytes cutoff",
    )
    output.say()
    for note in dict.fromkeys(f"{row['policy']}: {row['note']}" for row in rows if row["note"]):
        output.say(note)
    affected = output.count(sum(row["affected"] or 0 for row in rows), "row")
    output.say(f"A purge would remove or change {affected}.")
    if rows[0]["plan_id"]:
        output.say(f"plan_id: {rows[0]['plan_id']}")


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
    policies = policies or server.value(
        "SELECT ARRAY(SELECT name FROM retention.policies ORDER BY 1)"
    )
    rows = server.stream(
        "SELECT s.* FROM unnest(%s::text[]) AS name, retention.plan_subjects(name, %s, %s) AS s",
        policies,
        as_of,
        periods,
    )
    output.show(rows, as_json, empty="No candidates.", spare="subject_kind target")
