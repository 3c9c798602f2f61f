"""A table's partitions by their real bounds, against the periods that its policy wants."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import NamedTuple

from ..base.errors import TOO_LARGE, Refusal
from ..model.time_key import Key, Value, zone_named
from .bounds import parse_bounds, written_bounds
from .calendar import Grid, Span, grid_of
from .facts import LayoutFacts

# Six weeks of hours. A declaration creates them in one transaction, which holds locks on them all.
MAX_PREMAKE = 1000


class Partition(NamedTuple):
    oid: int
    bounds: str
    lower: Value
    upper: Value


class Layout(NamedTuple):
    grid: Grid
    premake: int
    # In order, and without the default partition.
    partitions: tuple[Partition, ...]
    default: int | None
    grows_by_itself: bool = False

    @property
    def key(self) -> Key:
        return self.grid.key

    def wanted(self, now: int) -> tuple[Span, ...]:
        return _periods(self.grid, now, self.premake + 1)

    def missing(self, now: int) -> list[Span]:
        """Whatever part of the wanted periods no partition covers."""
        if self.grows_by_itself:
            return []
        gaps: list[Span] = []
        wanted = self.wanted(now)
        ahead = [p for p in reversed(self.partitions) if p.upper > wanted[0].lower]
        for period in wanted:
            start: Value = period.lower
            while start < period.upper:
                if ahead and ahead[-1].lower <= start:
                    start = max(start, ahead[-1].upper)
                    if ahead[-1].upper <= period.upper:
                        ahead.pop()
                    continue
                end = min(period.upper, ahead[-1].lower) if ahead else period.upper
                gaps.append(Span(int(start), int(end), self._label(period, start)))
                start = end
        return gaps

    def _label(self, period: Span, start: Value) -> str:
        if start == period.lower:
            return period.label
        return f"{self.key.wall(start):%Y_%m_%d_%H%M}".removesuffix("_0000")

    def literal(self, value: int) -> str:
        """A bound as its neighbour spells it, since text such as '2026-01' has longer spellings."""
        for partition in self.partitions if self.key.kind in ("iso8601", "ulid") else ():
            for bound, text in zip(partition[2:], written_bounds(partition.bounds)):
                if bound == value:
                    return f"'{text}'"
        return self.key.literal(value)

    def expired(self, cutoff: int) -> list[Partition]:
        """The partitions whose whole period is before the cutoff."""
        limit = self.key.before(cutoff)
        return [p for p in self.partitions if p.upper <= limit]

    def holding(self, cutoff: int) -> list[Partition]:
        """The partition that the cutoff falls inside. Only a hypertable can have several."""
        limit = self.key.before(cutoff)
        return [p for p in self.partitions if p.lower < limit < p.upper]

    def covered_until(self, now: int) -> Value:
        """The first value from now on that has no partition."""
        return self._covered_from(self.key.at(now))

    def _covered_from(self, reached: Value) -> Value:
        if self.grows_by_itself:
            return float("inf")
        for partition in self.partitions:
            if partition.lower <= reached < partition.upper:
                reached = partition.upper
        return reached

    def is_running_out(self, now: int) -> bool:
        current, following = self.wanted(now)[:2]
        if self.default and self.covered_until(now) < current.upper:
            # The rows that it has of this period may be unable to leave it, which time mends.
            return self._covered_from(following.lower) < following.upper
        if self.premake == 1 and self.key.at(now) < (current.lower + current.upper) // 2:
            # The next partition has only just become due.
            return self.covered_until(now) < current.upper
        return self.covered_until(now) < following.upper

    def model_for(self, span: Span) -> int | None:
        """The sibling that a new partition takes after: the one before it, if there is one."""
        earlier = [p for p in self.partitions if p.upper <= span.lower]
        if earlier:
            return earlier[-1].oid
        return self.partitions[0].oid if self.partitions else self.default


# A tick asks the same of every policy.
@lru_cache(maxsize=16)
def _periods(grid: Grid, now: int, count: int) -> tuple[Span, ...]:
    return tuple(itertools.islice(grid.periods(now), count))


def check_premake(premake: int | None) -> int:
    if premake is None or premake < 1:
        raise Refusal(
            "premake must be at least 1",
            detail="With no partition ahead, inserts would fail as each period begins.",
        )
    if premake > MAX_PREMAKE:
        raise Refusal(
            f"premake must be at most {MAX_PREMAKE}",
            hint="Use a longer period to reach further ahead.",
            sqlstate=TOO_LARGE,
        )
    return premake


def range_tables(table: LayoutFacts) -> list[LayoutFacts]:
    """The tables of a policy that are partitioned by time."""
    return [table] if table["tenants"] is None else table["tenants"]


def read_layout(table: LayoutFacts) -> Layout:
    key = Key(table["kind"], zone_named(table["time_zone"]))
    listed = list(zip(table["oids"] or (), table["bounds"] or ()))
    ranges = (
        Partition(oid, bounds, *parse_bounds(bounds, key.kind))
        for oid, bounds in listed
        if bounds != "DEFAULT"
    )
    partitions = tuple(sorted(ranges, key=lambda p: (p.lower, p.upper)))
    grid = grid_of(key, table["every"])
    return Layout(
        grid.continuing(partitions[-1].lower, partitions[-1].upper) if partitions else grid,
        check_premake(table["premake"]),
        partitions,
        next((oid for oid, bounds in listed if bounds == "DEFAULT"), None),
        table["grows_by_itself"],
    )
