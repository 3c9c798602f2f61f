"""When each partition goes, for a purge, for the plan and for the partitions view."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypedDict

from ..model.clock import EPOCH
from ..model.cutoffs import periods_in_force
from ..model.facts import StoredPolicy
from ..model.period import MAX_YEARS, Period
from ..model.time_key import MICROSECOND, Key, Value
from .facts import LayoutFacts
from .layout import range_tables, read_layout

# How many partitions a note names before it only counts them.
NAMED_IN_A_NOTE = 6


class Due(TypedDict):
    """The first task of a partition; drop_queue.py lists the tasks."""

    task: str
    oid: int


class Described(TypedDict):
    oid: int
    bounds: str
    lower_bound: str | None
    upper_bound: str | None
    drops_at: str | None
    is_expired: bool
    holds_cutoff: bool
    expires_by_row: bool


def due_partitions(table: LayoutFacts, cutoff: int, now: int) -> list[Due]:
    due = [task for ranged in range_tables(table) for task in _due(ranged, cutoff, now)]
    due += [("delete", oid) for oid in table["undivided"] or ()]
    # Drops come first, since they free the most for the least.
    return [{"task": task, "oid": oid} for task, oid in sorted(due, key=lambda t: t[0] != "drop")]


def _due(table: LayoutFacts, cutoff: int, now: int) -> list[tuple[str, int]]:
    layout = read_layout(table)
    due = [("drop", partition.oid) for partition in layout.expired(cutoff)]
    for holding in layout.holding(cutoff) if table["exact"] else ():
        # Any other partition is dropped within a period, but this one may have years of rows.
        is_first = holding.lower == -math.inf
        takes_new_rows = holding.upper > layout.key.at(now)
        due.append(("shrink" if is_first and not takes_new_rows else "delete", holding.oid))
        due += [("rewrite", holding.oid)] if is_first else []
    due += [("delete", layout.default)] if layout.default else []
    return due


def describe_partitions(
    table: LayoutFacts,
    cutoff: int,
    policies: Mapping[str, StoredPolicy],
    keep: Mapping[str, str | int],
    only_due: bool,
) -> list[Described]:
    """Describe each partition, oldest first. `keep` has the overrides in force.

    `only_due` leaves out the partitions that lie wholly after the cutoff.
    """
    periods = periods_in_force(table["policy"], policies, keep)
    described = [p for t in range_tables(table) for p in _describe(t, cutoff, periods, only_due)]
    described += map(_without_bounds, table["undivided"] or ())
    return sorted(described, key=lambda p: (0, p["drops_at"] or "") if p["is_expired"] else (1, ""))


def _describe(
    table: LayoutFacts, cutoff: int, periods: Sequence[Period], only_due: bool
) -> list[Described]:
    layout = read_layout(table)
    expired, holding = set(layout.expired(cutoff)), layout.holding(cutoff)
    described: list[Described] = [
        {
            "oid": partition.oid,
            "bounds": partition.bounds,
            "lower_bound": layout.key.moment(partition.lower),
            "upper_bound": layout.key.moment(partition.upper),
            "drops_at": _drops_at(layout.key, partition.upper, periods),
            "is_expired": partition in expired,
            "holds_cutoff": partition in holding,
            "expires_by_row": table["exact"] and partition in holding,
        }
        for partition in layout.partitions
        if not only_due or partition in expired or partition in holding
    ]
    return [*described, _without_bounds(layout.default)] if layout.default else described


def _without_bounds(oid: int) -> Described:
    """A default partition, or a tenant's that is not partitioned by time."""
    return {
        "oid": oid,
        "bounds": "DEFAULT",
        "lower_bound": None,
        "upper_bound": None,
        "drops_at": None,
        "is_expired": False,
        "holds_cutoff": False,
        "expires_by_row": True,
    }


def _drops_at(key: Key, upper: Value, periods: Sequence[Period]) -> str | None:
    instant = key.instant(upper)
    if instant is None or (end := EPOCH + instant * MICROSECOND).year >= 9999 - MAX_YEARS:
        return None
    return max(_first_moment_past(period, end) for period in periods).isoformat()


def _first_moment_past(period: Period, end: datetime) -> datetime:
    """When the cutoff reaches `end`: the inverse of Period.before."""
    start = end + timedelta(milliseconds=period.milliseconds)
    moment = Period(-period.months, 0).before(start)
    if moment.day == start.day:
        return moment
    # That month is too short to have the day.
    return moment.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)


def name_some(names: Sequence[str]) -> str:
    rest = len(names) - NAMED_IN_A_NOTE
    return ", ".join(names[:NAMED_IN_A_NOTE]) + (f" and {rest} more" if rest > 0 else "")


def creation_note(table: LayoutFacts, now: int) -> str | None:
    spans = (span for ranged in range_tables(table) for span in read_layout(ranged).missing(now))
    labels = list(dict.fromkeys(span.label for span in spans))
    return f"create_partitions() or maintain() will add {name_some(labels)}" if labels else None
