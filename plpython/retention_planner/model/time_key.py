"""How a time is written as a column's value. Row clocks and partition bounds both use this."""

from __future__ import annotations

import math
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from ..base.errors import Refusal

# A column's value as a number that sorts as the column does: microseconds since 1970 (on the wall
# clock, for a timestamp), days since then for the DAY_KINDS, or else the integer or the id itself.
# Always an int, but for the two infinities.
Value = float

MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
DAY = 86_400 * SECOND

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TIME_TYPES = ("timestamptz", "timestamp", "date")
DAY_KINDS = ("date", "yyyymmdd", "iso8601")
# Ids of 128 bits, of which the first 48 are milliseconds. A "ulid" is text, the others are uuids.
ID_KINDS = ("uuidv7", "ulid_uuid", "ulid")
ULID_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"

_EPOCH = datetime(1970, 1, 1)
_WALL_KINDS = ("timestamp", *DAY_KINDS)
_PER_SECOND = {**TICKS_PER_SECOND, **dict.fromkeys(ID_KINDS, 1000 << 80)}
# What datetime can hold, with room for a zone's offset.
_FIRST = (datetime(1, 1, 3) - _EPOCH) // MICROSECOND
_LAST = (datetime(9999, 12, 29) - _EPOCH) // MICROSECOND


@lru_cache(maxsize=64)
def zone_named(name: str) -> tzinfo:
    """`name` is spelt as PostgreSQL prints it."""
    if name == "UTC":
        return timezone.utc
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError  # Most policies need no zone.

    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError:
        raise Refusal(
            f'the server\'s Python does not know the time zone "{name}"',
            hint="Install the tzdata system package on the server.",
        ) from None


def wall_clock(instant: int, zone: tzinfo) -> datetime:
    moment = (_EPOCH + instant * MICROSECOND).replace(tzinfo=timezone.utc)
    return moment.astimezone(zone).replace(tzinfo=None)


def _reading(wall: datetime, zone: tzinfo, fold: int) -> int:
    return (
        wall.replace(tzinfo=zone, fold=fold) - _EPOCH.replace(tzinfo=timezone.utc)
    ) // MICROSECOND


def first_instant(wall: datetime, zone: tzinfo) -> int:
    """Return when the zone's clocks first show `wall`, or jump over it."""
    late, early = _reading(wall, zone, fold=0), _reading(wall, zone, fold=1)
    # The two readings are in this order only for a time that was skipped: find the jump.
    while late - early > 1:
        middle = (early + late) // 2
        early, late = (middle, late) if wall_clock(middle, zone) < wall else (early, middle)
    return late


class Key(NamedTuple):
    """`kind` is a time type or a clock unit. Instants are microseconds since 1970 in UTC."""

    kind: str
    zone: tzinfo

    @property
    def is_time(self) -> bool:
        return self.kind in TIME_TYPES

    def at(self, instant: int) -> int:
        """The value that a row written at this instant has, rounded down."""
        if self.kind in _WALL_KINDS:
            return self.on_wall(wall_clock(instant, self.zone))
        if self.kind in ID_KINDS:
            return max(instant, 0) // 1000 << 80
        return instant * _PER_SECOND.get(self.kind, SECOND) // SECOND

    def before(self, instant: int) -> int:
        """Every value under this one is from before the instant."""
        if self.kind != "timestamp":
            return self.at(instant)
        # In the hour that a change of clocks repeats, a row might be from the second time round.
        second_time = _reading(wall_clock(instant, self.zone), self.zone, fold=1)
        return self.at(instant) - (second_time - instant)

    def on_wall(self, wall: datetime) -> int:
        if self.kind == "timestamp":
            return (wall - _EPOCH) // MICROSECOND
        if self.kind in DAY_KINDS:
            return (wall - _EPOCH).days
        return self.at(first_instant(wall, self.zone))

    def wall(self, value: Value) -> datetime | None:
        """What the zone's clocks show at this value; None beyond the years 1 to 9999."""
        if not math.isfinite(value):
            return None
        micros = int(value) * DAY if self.kind in DAY_KINDS else self._microseconds(int(value))
        if not _FIRST <= micros <= _LAST:
            return None
        return wall_clock(micros, timezone.utc if self.kind in _WALL_KINDS else self.zone)

    def instant(self, value: Value) -> int | None:
        wall = self.wall(value)
        if wall and self.kind in _WALL_KINDS:
            return first_instant(wall, self.zone)
        return self._microseconds(int(value)) if wall else None

    def moment(self, value: Value) -> str | None:
        """The text of a timestamptz. Never an infinity, which many drivers cannot read."""
        instant = self.instant(value)
        return None if instant is None else f"{_EPOCH + instant * MICROSECOND}+00"

    def text(self, value: Value) -> str:
        """A finite value as text that reads the same under any TimeZone and DateStyle."""
        number = int(value)
        if self.kind == "timestamptz":
            return f"{self.moment(number)}"
        if self.kind == "timestamp":
            return f"{self.wall(number)}"
        if self.kind in DAY_KINDS:
            day = str(_EPOCH.date() + timedelta(days=number))
            return day.replace("-", "") if self.kind == "yyyymmdd" else day
        if self.kind == "ulid":
            return "".join(ULID_DIGITS[number >> shift & 31] for shift in range(125, -1, -5))
        return f"{number:032x}" if self.kind in ID_KINDS else str(number)

    def literal(self, value: Value) -> str:
        return f"'{self.text(value)}'"

    def _microseconds(self, value: int) -> int:
        return value * SECOND // _PER_SECOND.get(self.kind, SECOND)
