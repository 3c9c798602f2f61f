"""Whether a table has the partitions that its policy wants."""

from __future__ import annotations

from typing import TypedDict

from ..base.errors import Refusal
from .facts import LayoutFacts
from .layout import range_tables, read_layout


class Covered(TypedDict):
    covered_until: str | None
    running_out: bool


def lacking_partitions(tables: list[LayoutFacts], now: int) -> list[str]:
    """Name the policies that need a closer look."""
    return [table["policy"] for table in tables if lacking_tenants(table, now)]


def lacking_tenants(table: LayoutFacts, now: int) -> list[int | None]:
    return [ranged["oid"] for ranged in range_tables(table) if _lacks(ranged, now)]


def _lacks(table: LayoutFacts, now: int) -> bool:
    try:
        return bool(read_layout(table).missing(now))
    except Refusal:
        # The closer look raises it again, for this policy alone.
        return True


def time_covered(table: LayoutFacts, now: int) -> Covered:
    """Of several tenants, the one that runs out first decides."""
    layouts = [read_layout(ranged) for ranged in range_tables(table)]
    until = min((layout.covered_until(now) for layout in layouts), default=None)
    return {
        "covered_until": None if until is None else layouts[0].key.moment(until),
        "running_out": any(layout.is_running_out(now) for layout in layouts),
    }
