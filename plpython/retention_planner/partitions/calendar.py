"""The periods of a policy: a fixed grid on the wall clock of its zone."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple

from ..base.errors import Refusal
from ..model.period import parse_period
from ..model.time_key import DAY_KINDS, Key, Value, wall_clock

# A Monday and a New Year's Day, so that weeks, quarters and years all start where people expect.
_ORIGIN = datetime(2001, 1, 1)
_HOUR = timedelta(hours=1)
_DAY = timedelta(days=1)


class Span(NamedTuple):
    """From `lower` up to but not including `upper`, in key values."""

    lower: int
    upper: int
    label: str


class Grid(NamedTuple):
    """Cells of whole `months`, or else of `length`."""

    key: Key
    months: int
    length: timedelta
    # The start of any one cell.
    origin: datetime = _ORIGIN

    def continuing(self, lower: Value, upper: Value) -> Grid:
        """The grid that has this partition as a cell, if it is one period from a midnight on.

        So fiscal years go on from April to April, and weeks from Sunday to Sunday.
        """
        start, end = self.key.wall(lower), self.key.wall(upper)
        # Not every month has a later day.
        if not (start and end) or start.time() != time.min or (self.months and start.day > 28):
            return self
        grid = self._replace(origin=start)
        fits = start.year < 9998 and not self.length % _DAY and grid._start(1) == end
        return grid if fits else self

    def periods(self, instant: int) -> Iterator[Span]:
        """Yield the period that holds the instant, and all later ones."""
        now = self.key.at(instant)
        for cell in itertools.count(self._cell(wall_clock(instant, self.key.zone))):
            start = self._start(cell)
            lower, upper = self.key.on_wall(start), self.key.on_wall(self._start(cell + 1))
            # Daylight saving skips a cell in spring, and can return to a finished one in autumn.
            if upper > max(lower, now):
                yield Span(lower, upper, self._label(start))

    def _cell(self, wall: datetime) -> int:
        if self.months:
            months = (wall.year - self.origin.year) * 12 + wall.month - self.origin.month
            return (months - (wall.day < self.origin.day)) // self.months
        return (wall - self.origin) // self.length

    def _start(self, cell: int) -> datetime:
        if self.months:
            years, month = divmod(self.origin.month - 1 + cell * self.months, 12)
            return self.origin.replace(year=self.origin.year + years, month=month + 1)
        return self.origin + cell * self.length

    def _label(self, start: datetime) -> str:
        if self.months:
            return f"{start:%Y}" if (self.months, start.month) == (12, 1) else f"{start:%Y_%m}"
        return f"{start:%Y_%m_%d_%H%M}" if self.length % _DAY else f"{start:%Y_%m_%d}"


@lru_cache(maxsize=256)
def grid_of(key: Key, every: str) -> Grid:
    period = parse_period(every, "partition period")
    length = timedelta(milliseconds=period.milliseconds)
    whole_months = 1 <= period.months <= 12 and not length
    whole_hours = not period.months and not length % _HOUR and length <= 366 * _DAY
    if not whole_months and not whole_hours:
        raise Refusal(
            f'cannot partition by "{every}"',
            hint="Use whole hours, days, weeks or months, from an hour to a year.",
        )
    if key.kind in DAY_KINDS and length % _DAY:
        raise Refusal(
            f'cannot partition a date by "{every}"', hint="Use whole days, weeks or months."
        )
    return Grid(key, period.months, length)
