"""Reading a partition's bounds, as pg_get_expr prints them under ISO and UTC."""

from __future__ import annotations

import math
import re
from datetime import date, datetime, time, timezone
from functools import lru_cache

from ..base.errors import NOT_SUPPORTED, Refusal
from ..model.time_key import ID_KINDS, TIME_TYPES, ULID_DIGITS, Key, Value

_INFINITE = {
    "MINVALUE": -math.inf,
    "-infinity": -math.inf,
    "": -math.inf,
    "MAXVALUE": math.inf,
    "infinity": math.inf,
}
_RANGE = re.compile(r"FOR VALUES FROM \('?([^',]*)'?\) TO \('?([^',]*)'?\)")
_TIME = re.compile(r"([0-9]{4,7})(-[0-9-]{5})(?: ([0-9:]{8})(?:\.([0-9]{1,6}))?(?:\+00)?)?( BC)?")
# The start of a year, a month or a day.
_ISO_DAY = re.compile(r"([0-9]{4})(?:-([0-9]{2})(?:-([0-9]{2})(?:[T ][0:.]*(?:Z|\+[0:]+)?)?)?)?")


def written_bounds(text: str) -> tuple[str, str]:
    if match := _RANGE.fullmatch(text):
        return match[1], match[2]
    raise _unreadable(text)


# Most tables of a database share their bounds, and every tick reads them all again.
@lru_cache(maxsize=8192)
def parse_bounds(text: str, kind: str) -> tuple[Value, Value]:
    lower, upper = written_bounds(text)
    try:
        return _parse_value(lower, kind), _parse_value(upper, kind)
    except (ValueError, OverflowError):
        raise _unreadable(text) from None


def _unreadable(text: str) -> Refusal:
    return Refusal(f"cannot read the partition bounds {text}", sqlstate=NOT_SUPPORTED)


def _parse_value(text: str, kind: str) -> Value:
    if text in _INFINITE:
        return _INFINITE[text]
    if kind == "ulid":
        # A prefix sorts just before the first id that begins with it.
        digits = reversed(text.ljust(26, "0"))
        return sum(ULID_DIGITS.index(digit) << 5 * place for place, digit in enumerate(digits))
    if kind in ID_KINDS:
        return int(text.replace("-", ""), 16)
    if kind == "yyyymmdd" and not 10_101 <= int(text) <= 99_991_231:
        return math.inf if int(text) > 99_991_231 else -math.inf
    if kind == "yyyymmdd":
        wall = datetime(int(text) // 10_000, int(text) // 100 % 100, int(text) % 100)
    elif kind == "iso8601" and (match := _ISO_DAY.fullmatch(text)):
        wall = datetime(int(match[1]), int(match[2] or 1), int(match[3] or 1))
    elif kind in TIME_TYPES and (match := _TIME.fullmatch(text)):
        # No cutoff and no new partition lies beyond the years that Python has.
        if match[5] or len(match[1]) > 4:
            return -math.inf if match[5] else math.inf
        time_of_day = time.fromisoformat(f"{match[3] or '00:00:00'}.{match[4] or '':0<6}")
        wall = datetime.combine(date.fromisoformat(match[1] + match[2]), time_of_day)
    elif kind in ("iso8601", *TIME_TYPES):
        raise ValueError(text)
    else:
        return int(text)
    return Key("timestamp" if kind == "timestamptz" else kind, timezone.utc).on_wall(wall)
