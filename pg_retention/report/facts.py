"""What the report says, read from one snapshot with an auditor's rights."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from pg_retention.server import Row, Server

# More would make a page that no browser or reader gets through.
MOST_LISTED = 1000


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    total: int


@dataclass(frozen=True)
class Facts:
    database: str
    made_at: datetime
    made_by: str
    since: date
    policies: list[Row]
    purged: list[Row]
    trend: list[Row]
    active_holds: Listing
    released_holds: Listing
    open_requests: Listing
    late_requests: int
    finished_requests: Listing
    changes: Listing
    approved_runs: Listing
    failures: Listing
    discrepancies: Listing
    uncovered: Listing
    # The server's warnings, such as that part of the audit could not be verified.
    caveats: list[str]


def gather(server: Server, days: int) -> Facts:
    def listing(source: str, order: str, *parameters: object) -> Listing:
        rows = server.rows(
            f"SELECT *, count(*) OVER () AS listed FROM retention.{source}"
            f" ORDER BY {order} LIMIT {MOST_LISTED}",
            *parameters,
        )
        return Listing(rows, rows[0]["listed"] if rows else 0)

    caveats: list[str] = []
    server.on_notice = lambda notice: caveats.append(notice.message_primary or "")
    with server.snapshot():
        server.execute("SET LOCAL TimeZone = 'UTC'")
        now = server.value("SELECT now()")
        since = now.date() - timedelta(days - 1)
        start = datetime.combine(since, time(), UTC)
        return Facts(
            database=server.database,
            made_at=now,
            made_by=server.value("SELECT session_user"),
            since=since,
            policies=server.rows(
                "SELECT p.*, s.state, s.problem, s.last_success AS last_purged_at,"
                " s.held, s.protected, s.no_clock"
                " FROM retention.policies p JOIN retention.status s ON s.policy = p.name"
                " ORDER BY p.name"
            ),
            purged=server.rows(
                "SELECT * FROM retention.audit_by_day WHERE day >= %s AND affected > 0", since
            ),
            trend=server.rows("SELECT * FROM retention.trend WHERE day >= %s ORDER BY day", since),
            active_holds=listing("holds WHERE active", "hold_id DESC"),
            released_holds=listing("holds WHERE released_at >= %s", "released_at DESC", start),
            open_requests=listing(
                "erasures WHERE finished_at IS NULL", "is_late DESC, due_at, request_id"
            ),
            late_requests=server.value("SELECT count(*) FROM retention.erasures WHERE is_late"),
            finished_requests=listing(
                "erasures WHERE finished_at >= %s", "finished_at DESC, request_id DESC", start
            ),
            changes=listing("policy_history WHERE changed_at >= %s", "change_id DESC", start),
            approved_runs=listing(
                "runs WHERE approval IS NOT NULL AND started_at >= %s", "run_id DESC", start
            ),
            failures=listing(
                "runs WHERE outcome IN ('failed', 'interrupted') AND started_at >= %s",
                "run_id DESC",
                start,
            ),
            discrepancies=listing("verify_audit(%s)", "purged_at DESC", start),
            uncovered=listing("inventory WHERE NOT covered", "bytes DESC NULLS LAST"),
            caveats=caveats,
        )
