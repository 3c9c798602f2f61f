"""Whether a declaration fits the partitions that its table has."""

from __future__ import annotations

from ..base.errors import Refusal
from ..model.clock import EARLIEST, LATEST
from .facts import LayoutFacts
from .layout import range_tables, read_layout

# Bounds that all lie outside these years are not times in the unit that was declared.
_PLAUSIBLE_YEARS = range(EARLIEST.year, LATEST.year)


def check_partitioning(table: LayoutFacts) -> None:
    """Refuse a declaration whose periods or unit do not fit the table."""
    for ranged in range_tables(table):
        _check_unit(ranged)


def _check_unit(table: LayoutFacts) -> None:
    layout = read_layout(table)
    # Some tables start at zero, which says nothing about the unit.
    bounds = {b for p in layout.partitions for b in (p.lower, p.upper) if 0 < abs(b) < float("inf")}
    walls = map(layout.key.wall, bounds)
    if layout.key.is_time or not bounds or any(w and w.year in _PLAUSIBLE_YEARS for w in walls):
        return
    unit = layout.key.kind.removesuffix("_uuid")
    raise Refusal(
        f'clock_unit "{unit}" does not fit the partitions of {table["name"]}',
        detail=f"Their newest bound would be {layout.key.moment(max(bounds)) or 'after 9999'}.",
        hint="Give the unit that the key is really in.",
    )
