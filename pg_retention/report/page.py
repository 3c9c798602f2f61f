"""The report's page."""

from collections import Counter, defaultdict
from datetime import date

from pg_retention import __version__, output
from pg_retention.report.charts import chart
from pg_retention.report.facts import Facts, Listing
from pg_retention.report.markup import Html, document, joined, table, tag
from pg_retention.server import Row

# What the application's triggers changed during a purge, and rows that left an archive.
_NOT_CHARTED = ("trigger", "restore", "offload")
# The audit's own expiry has a chart, but removes none of the application's rows.
_NO_PURGE = (*_NOT_CHARTED, "expire_audit")


def render(facts: Facts) -> str:
    sections = {
        "Policies": _policies(facts),
        "Holds": _holds(facts),
        "Erasure requests": _requests(facts),
        "Failures": _failures(facts),
        "Rows purged": _purged(facts),
        "Table sizes": _sizes(facts),
        "Approvals and changes": _changes(facts),
        "Tables with no policy": _listed(
            facts.uncovered, "target rows bytes uncovered", "Every table is covered."
        ),
    }
    body = (
        tag(
            "p",
            f"From {facts.since} to {facts.made_at:%Y-%m-%d %H:%M} UTC. Made by role"
            f" {facts.made_by} with pg_retention {__version__}.",
            class_="quiet",
        ),
        _summary(facts),
        *(tag("p", f"Note: {caveat}.", class_="caveat") for caveat in facts.caveats),
        *(tag("section", tag("h2", name), content) for name, content in sections.items()),
    )
    return document(f"Data retention in {facts.database}", *body)


def _summary(facts: Facts) -> Html:
    in_trouble = sum(policy["state"] not in ("ok", "waiting") for policy in facts.policies)
    counts = {
        "policies": len(facts.policies),
        "rows purged": sum(r["affected"] for r in facts.purged if r["action"] not in _NO_PURGE),
        "active holds": facts.active_holds.total,
        "open erasure requests": facts.open_requests.total,
    }
    alarms = {
        "policies needing attention": in_trouble,
        "late erasure requests": facts.late_requests,
        "failed runs": facts.failures.total,
        "audit discrepancies": facts.discrepancies.total,
    }
    tiles = (
        tag("li", tag("b", f"{n:,}"), name, class_="failed" if alarms.get(name) else None)
        for name, n in (counts | alarms).items()
    )
    return tag("ul", *tiles, class_="summary")


def _listed(listing: Listing, columns: str, empty: str) -> Html:
    shown = table(listing.rows, columns, empty=empty)
    if listing.total == len(listing.rows):
        return shown
    note = f"Only the first {len(listing.rows):,} of {listing.total:,} are shown."
    return joined([shown, tag("p", note, class_="quiet")])


def _spelled(value: object) -> str:
    return output.pairs(value) if isinstance(value, dict) else output.cell("", value)


def _policies(facts: Facts) -> Html:
    rows = [
        policy | {"rule": _spelled({k: v for k, v in policy["arguments"].items() if k != "keep"})}
        for policy in facts.policies
    ]
    columns = "name type target keep rule approval state last_purged_at"
    columns += " held protected no_clock problem"
    return table(rows, columns, empty="There are no policies.")


def _span(facts: Facts) -> tuple[date, date]:
    """From the first day with anything to show, the same for every chart."""
    days = [facts.made_at.date(), *(row["day"] for row in (*facts.purged, *facts.trend))]
    return min(days), max(days)


def _purged(facts: Facts) -> Html:
    daily: dict[str, Counter[date]] = defaultdict(Counter)
    totals = Counter[tuple[str, str, str]]()
    for row in facts.purged:
        if row["action"] not in _NOT_CHARTED:
            daily[row["policy"]][row["day"]] += row["affected"]
        totals[row["policy"], row["target"], row["action"]] += row["affected"]
    span = _span(facts)
    charts = (
        chart(f"{policy}: {output.count(days.total(), 'row')}", days, span, bars=True)
        for policy, days in sorted(daily.items())
    )
    columns = "policy target action rows"
    rows = [dict(zip(columns.split(), (*k, n), strict=True)) for k, n in sorted(totals.items())]
    empty = "Nothing was purged in this period."
    return joined([tag("div", *charts, class_="charts"), table(rows, columns, empty=empty)])


def _sizes(facts: Facts) -> Html:
    by_table: dict[str, list[Row]] = defaultdict(list)
    for row in facts.trend:
        by_table[row["target"]].append(row)
    if not by_table:
        return tag("p", "No sizes were noted in this period.", class_="quiet")
    span = _span(facts)
    parts = [tag("p", "PostgreSQL's estimates, noted once a day.", class_="quiet")]
    for target, samples in sorted(by_table.items()):
        charts = []
        for column in ("estimated_rows", "bytes", "partitions"):
            if values := {s["day"]: s[column] for s in samples if s[column] is not None}:
                spell = output.size if column == "bytes" else "{:,}".format
                title = f"{column.replace('_', ' ')}: {spell(values[max(values)])}"
                charts.append(chart(title, values, span, spell=spell))
        parts += [tag("h3", target), tag("div", *charts, class_="charts")]
    return joined(parts)


def _holds(facts: Facts) -> Html:
    placed = "hold_id kind subject_id target category reason placed_by placed_at"
    released = f"{placed} released_by released_at release_reason"
    return joined(
        [
            tag("h3", "Active"),
            _listed(facts.active_holds, placed, "No hold is active."),
            tag("h3", "Released"),
            _listed(facts.released_holds, released, "No hold was released in this period."),
        ]
    )


def _requests(facts: Facts) -> Html:
    """No subject is named: a page that is filed away must not say who asked to be forgotten."""
    made = "request_id kind state reason actor requested_at due_at"
    return joined(
        [
            tag("h3", "Open"),
            _listed(facts.open_requests, f"{made} is_late problem", "No request is open."),
            tag("h3", "Finished"),
            _listed(
                facts.finished_requests,
                f"{made} finished_at cancelled_by cancel_reason",
                "No request was finished in this period.",
            ),
        ]
    )


def _difference(change: Row) -> Row:
    before, after = change["before"], change["after"]
    if isinstance(before, dict) and isinstance(after, dict):
        before, after = (
            {name: value for name, value in one.items() if other.get(name) != value}
            for one, other in ((before, after), (after, before))
        )
    return change | {"before": _spelled(before) or None, "after": _spelled(after) or None}


def _changes(facts: Facts) -> Html:
    changes = Listing(list(map(_difference, facts.changes.rows)), facts.changes.total)
    return joined(
        [
            _listed(
                changes,
                "changed_at object name change before after approval db_user",
                "Nothing was changed in this period.",
            ),
            tag("h3", "Runs with an approval of their own"),
            _listed(
                facts.approved_runs,
                "run_id started_at approval actor policy_ref affected",
                "None in this period.",
            ),
        ]
    )


def _failures(facts: Facts) -> Html:
    return joined(
        [
            _listed(
                facts.failures,
                "run_id started_at outcome affected problem stop_reason actor",
                "None of the runs on record for this period failed.",
            ),
            tag("h3", "The audit against the system log"),
            _listed(facts.discrepancies, "audit_id problem purged_at", "No discrepancy was found."),
        ]
    )
