"""Values of a partition key, as numbers that sort as PostgreSQL sorts the key."""

from __future__ import annotations

import math
import re
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from ..base.errors import NOT_SUPPORTED, Refusal
from ..model.clock import TICKS_PER_SECOND

# Microseconds since 1970 (on the wall clock, for a timestamp), days for a date, or an integer or a
# uuid as it is. Always an int, but for the two infinities.
Value = float

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
DAY = 86_400 * SECOND

# Key units in one second. A UUIDv7 has its milliseconds above 80 other bits.
_PER_SECOND = {**TICKS_PER_SECOND, "uuidv7": 1000 << 80}
_TIME_TYPES = ("timestamptz", "timestamp", "date")
_INFINITE = {
    "MINVALUE": -math.inf,
    "-infinity": -math.inf,
    "MAXVALUE": math.inf,
    "infinity": math.inf,
}
_RANGE = re.compile(r"FOR VALUES FROM \('?([^',]+)'?\) TO \('?([^',]+)'?\)")
_ISO_TIME = re.compile(
    r"([0-9]{4,7})-([0-9]{2})-([0-9]{2})"
    r"(?: ([0-9]{2}):([0-9]{2}):([0-9]{2})(?:\.([0-9]{1,6}))?(?:\+00)?)?( BC)?"
)
_DAYS_IN_400_YEARS = 146_097
# What datetime can hold, with room for a zone's offset.
_EARLIEST = (datetime(1, 1, 3) - EPOCH) // MICROSECOND
_LATEST = (datetime(9999, 12, 29) - EPOCH) // MICROSECOND


@lru_cache(maxsize=64)
def zone_named(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return timezone.utc
    # PostgreSQL ignores the case of a zone's name, and Python does not.
    for known in available_timezones():
        if known.lower() == name.lower():
            return ZoneInfo(known)
    raise Refusal(
        f'time zone "{name}" cannot be used for partition bounds',
        detail="The server's Python does not know it.",
        hint='Use a full name such as "Europe/Berlin", and install the tzdata system package.',
    )


def wall_clock(instant: int, zone: tzinfo) -> datetime:
    moment = (EPOCH + instant * MICROSECOND).replace(tzinfo=timezone.utc)
    return moment.astimezone(zone).replace(tzinfo=None)


def _reading(wall: datetime, zone: tzinfo, fold: int) -> int:
    return (
        wall.replace(tzinfo=zone, fold=fold) - EPOCH.replace(tzinfo=timezone.utc)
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
        return self.kind in _TIME_TYPES

    def at(self, instant: int) -> int:
        """The value that a row written at this instant has, rounded down."""
        if self.kind in ("timestamp", "date"):
            return self.on_wall(wall_clock(instant, self.zone))
        if self.kind == "uuidv7":
            return instant // 1000 << 80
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
            return (wall - EPOCH) // MICROSECOND
        if self.kind == "date":
            return (wall - EPOCH).days
        return self.at(first_instant(wall, self.zone))

    def wall(self, value: Value) -> datetime | None:
        """What the zone's clocks show at this value; None beyond the years 1 to 9999."""
        if not math.isfinite(value):
            return None
        micros = int(value) * DAY if self.kind == "date" else self._microseconds(int(value))
        if not _EARLIEST <= micros <= _LATEST:
            return None
        return wall_clock(micros, timezone.utc if self.kind in ("timestamp", "date") else self.zone)

    def instant(self, value: Value) -> int | None:
        wall = self.wall(value)
        if wall and self.kind in ("timestamp", "date"):
            return first_instant(wall, self.zone)
        return self._microseconds(int(value)) if wall else None

    def moment(self, value: Value) -> str | None:
        """The text of a timestamptz. Never an infinity, which many drivers cannot read."""
        instant = self.instant(value)
        return None if instant is None else _utc_text(instant)

    def literal(self, value: Value) -> str:
        """A finite value as SQL that reads the same under any TimeZone and DateStyle."""
        number = int(value)
        if self.kind == "timestamptz":
            return f"'{_utc_text(number)}'"
        if self.kind == "uuidv7":
            return f"'{number:032x}'"
        if self.kind == "date":
            return f"'{EPOCH.date() + timedelta(days=number)}'"
        return f"'{self.wall(number) if self.kind == 'timestamp' else number}'"

    def _microseconds(self, value: int) -> int:
        return value * SECOND // _PER_SECOND.get(self.kind, SECOND)


def _utc_text(instant: int) -> str:
    return f"{EPOCH + instant * MICROSECOND}+00"


# Most tables of a database share their bounds, and every tick reads them all again.
@lru_cache(maxsize=8192)
def parse_bounds(text: str, kind: str) -> tuple[Value, Value]:
    """Read a range as pg_get_expr prints it under ISO and UTC."""
    try:
        if match := _RANGE.fullmatch(text):
            return _parse_value(match[1], kind), _parse_value(match[2], kind)
    except (ValueError, OverflowError):
        pass
    raise Refusal(f"cannot read the partition bounds {text}", sqlstate=NOT_SUPPORTED)


def _parse_value(text: str, kind: str) -> Value:
    if text in _INFINITE:
        return _INFINITE[text]
    if kind == "uuidv7":
        return int(text.replace("-", ""), 16)
    if kind not in _TIME_TYPES:
        return int(text)
    match = _ISO_TIME.fullmatch(text)
    if not match:
        raise ValueError(text)
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    # PostgreSQL has more years than Python, but the calendar repeats.
    cycles, year = divmod((1 - year if match[8] else year) - 2000, 400)
    days = (date(2000 + year, month, day) - EPOCH.date()).days + cycles * _DAYS_IN_400_YEARS
    if kind == "date":
        return days
    fraction = int((match[7] or "").ljust(6, "0"))
    return days * DAY + (hour * 3600 + minute * 60 + second) * SECOND + fraction
