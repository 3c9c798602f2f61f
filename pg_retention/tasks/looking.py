"""Tasks that only read: the audit, what is stored, and why a row stays."""

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output
from pg_retention.errors import FAILED, Failure
from pg_retention.fleet.running import PARALLEL, Fleet
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command

# About two screens. JSON has no limit unless one is asked for.
_AUDIT_ROWS_SHOWN = 100


@command(
    subject="Only this subject id.",
    kind="Only this kind of subject.",
    run="Only this run.",
    target="Only this table.",
    since="Only from this time on, such as 2026-01-31 or '2026-01-31 12:00+00'.",
    until="Only before this time.",
    limit=f"Only the newest N rows. By default {_AUDIT_ROWS_SHOWN}, and all with --json.",
    totals="Add up the rows for each policy, table and action.",
    verify="Compare the audit with the system log, and list what differs.",
)
def audit(
    context: Context,
    subject: str | None = None,
    kind: str | None = None,
    policy: list[str] | None = None,
    run: str | None = None,
    target: str | None = None,
    since: str | None = None,
    until: str | None = None,
    limit: int = 0,
    totals: bool = False,
    verify: bool = False,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Show what was removed or changed, newest first."""
    filters = {
        "lower(subject_kind) = lower(btrim(%s))": kind,
        "policy = ANY (%s)": policy or None,
        "run_id = %s": run,
        # The audit outlives its tables, so the name need not be a table's any more.
        "%s IN (target, substring(target FROM '[.](.*)'), (parse_ident(target))[2])": target,
        "purged_at >= %s": since,
        "purged_at < %s": until,
    }
    given = {test: value for test, value in filters.items() if value is not None}
    if verify and (given.keys() - {"purged_at >= %s"} or subject or limit or totals):
        raise Failure("--verify takes no filter but --since")
    if limit < 0:
        raise Failure("--limit must not be negative")
    source, values = "retention.audit", list[object](given.values())
    if subject is not None:
        source, values = "retention.audit_of(%s, %s)", [kind, subject, *values]
    source += f" WHERE {' AND '.join(given) or 'true'}"
    newest = f"SELECT * FROM {source} ORDER BY purged_at DESC LIMIT %s"
    with connect(dsn) as server:
        if verify:
            _verify(server, since, json)
        elif totals:
            rows = server.rows(
                "SELECT policy, target, action, sum(affected)::bigint AS affected,"
                f" max(purged_at) AS last_purged_at FROM {source}"
                " GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
                *values,
            )
            output.show(rows, json, empty="No audit rows match.", spare="last_purged_at")
        elif json:
            output.json_rows(server.stream(newest, *values, limit or None))
        else:
            shown = limit or _AUDIT_ROWS_SHOWN
            rows = server.rows(newest, *values, shown + 1)
            output.show(
                rows[:shown],
                as_json=False,
                empty="No audit rows match.",
                columns="purged_at run_id policy target action partition subject_kind subject_id"
                " affected actor policy_ref",
                spare="policy_ref actor subject_kind partition run_id policy",
            )
            if len(rows) > shown:
                output.remark(f"Older rows match too; --limit or --json shows more than {shown:,}.")


def _verify(server: Server, since: str | None, as_json: bool) -> None:
    with server.hearing() as skipped:
        rows = server.select("verify_audit", since=since)
    agreed = "The audit and the system log agree."
    output.show(rows, as_json, empty="Not every record could be compared." if skipped else agreed)
    if rows or skipped:
        raise Exit(code=FAILED)


@command(uncovered="Only the tables that no policy covers.")
def inventory(
    context: Context, uncovered: bool = False, dsn: str | None = None, json: bool = False
) -> None:
    """List every table with its size, its policies and a likely clock."""
    with connect(dsn) as server:
        rows = server.rows(
            "SELECT * FROM retention.inventory WHERE NOT (%s AND covered)", uncovered
        )
    output.show(
        rows,
        json,
        empty="No tables.",
        columns="target rows bytes free_bytes partitions policies cascades_from subjects"
        " likely_clock uncovered reclaim_with",
        spare="partitions subjects cascades_from rows",
    )


@command()
def partitions(
    context: Context, policy: list[str] | None = None, dsn: str | None = None, json: bool = False
) -> None:
    """List the partitions: their bounds, when each will go, and what pins it."""
    with connect(dsn) as server:
        rows = server.rows(
            "SELECT * FROM retention.partitions WHERE %s OR policy = ANY (%s)", not policy, policy
        )
    output.show(
        rows,
        json,
        empty="No partitions match." if policy else "No partitions are under a policy.",
        columns="policy partition lower_bound upper_bound rows bytes drops_at pinned_by",
        spare="upper_bound policy bytes",
    )


@command()
def doctor(
    context: Context,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Look for what would make purges slow, incomplete or surprising."""

    def work(server: Server, _: str) -> None:
        findings = server.select("doctor")
        if json:
            output.json_rows(findings)
        elif not findings:
            output.say("Nothing to mend.")
        else:
            # Not a table, which would fold the SQL that is there to be pasted.
            for finding in findings:
                parts = (finding["severity"], finding["target"], finding["problem"])
                output.say(": ".join(filter(None, parts)))
                for line in finding["fix"].split("\n") if finding["fix"] else ():
                    output.say(f"    {line}")
        if any(finding["severity"] == "error" for finding in findings):
            raise Exit(code=FAILED)

    Fleet(dsn, all_databases, parallel).run(work, json)


@command(target="The table.", condition="An SQL condition on the row t, such as 't.id = 7'.")
def why(
    context: Context, target: str, condition: str, dsn: str | None = None, json: bool = False
) -> None:
    """Say when some rows will go, or what keeps them."""
    with connect(dsn) as server:
        rows = server.select("why", target, condition)
    output.show(rows, json, empty="No row matches.")
