"""Periods as people write them: `90 days`, `90d`, `24 Hours`, `P90D`."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ..base.errors import Refusal

if TYPE_CHECKING:
    from fractions import Fraction

MAX_TEXT_LENGTH = 100
# Keeps every cutoff within the years that both Python and PostgreSQL can write.
MAX_YEARS = 1000

_DAY = 86_400_000
# Each unit's length in months and in milliseconds.
_UNITS = {
    spelling: length
    for spellings, length in {
        "ms msec msecs millisecond milliseconds": (0, 1),
        "s sec secs second seconds": (0, 1000),
        "min mins minute minutes": (0, 60_000),
        "h hr hrs hour hours": (0, 3_600_000),
        "d day days": (0, _DAY),
        "w wk wks week weeks": (0, 7 * _DAY),
        "mo mon mons month months": (1, 0),
        "quarter quarters": (3, 0),
        "y yr yrs year years": (12, 0),
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_TERM = rf"({_NUMBER}) ?([a-z]+)"
_ISO = (
    rf"p(?:(?P<y>{_NUMBER})y)?(?:(?P<mon>{_NUMBER})m)?(?:(?P<w>{_NUMBER})w)?(?:(?P<d>{_NUMBER})d)?"
    rf"(?:t(?:(?P<h>{_NUMBER})h)?(?:(?P<min>{_NUMBER})m)?(?:(?P<s>{_NUMBER})s)?)?"
)
# How PostgreSQL prints the time part of an interval.
_CLOCK_TIME = rf"(?<![^ ])([0-9]+):([0-5][0-9]):({_NUMBER})$"
_EXAMPLE = 'Write a number and a unit, such as "90 days", "24 hours" or "1 year".'


class Period(NamedTuple):
    """Calendar months, plus a fixed length in which a day is 24 hours."""

    months: int
    milliseconds: int

    def __str__(self) -> str:
        """Spell the period so that PostgreSQL reads it as an interval of the same length."""
        years, months = divmod(self.months, 12)
        parts, rest = [(years, "year"), (months, "month")], self.milliseconds
        for unit in ("day", "hour", "minute", "second", "millisecond"):
            count, rest = divmod(rest, _UNITS[unit][1])
            parts.append((count, unit))
        return " ".join(f"{n} {unit}{'s' * (n != 1)}" for n, unit in parts if n)

    def before(self, moment: datetime) -> datetime:
        year, month = divmod(moment.year * 12 + moment.month - 1 - self.months, 12)
        day = min(moment.day, _days_in(year, month + 1))
        shifted = moment.replace(year=year, month=month + 1, day=day)
        return shifted - timedelta(milliseconds=self.milliseconds)

    def can_be_shorter_than(self, other: Period) -> bool:
        """Whether it is shorter on any date: 365 days is, against a year that holds 29 February."""
        if self.months == other.months:
            return self.milliseconds < other.milliseconds
        # A leap cycle, taking the days on which month lengths make a difference.
        moments = (
            datetime(year, month, day, tzinfo=timezone.utc)
            for year in range(2024, 2028)
            for month in range(1, 13)
            for day in (1, *range(28, _days_in(year, month) + 1))
        )
        return any(self.before(moment) > other.before(moment) for moment in moments)


def _days_in(year: int, month: int) -> int:
    return 31 if month == 12 else (date(year, month + 1, 1) - date(year, month, 1)).days


def _amount(number: str) -> int | Fraction:
    if "." not in number:
        return int(number)
    from fractions import Fraction  # Loading it takes longer than most calls do.

    return Fraction(number)


# Every call reads the periods of all policies.
@lru_cache(maxsize=1024)
def parse_period(text: str, what: str = "retention period") -> Period:
    if len(text) > MAX_TEXT_LENGTH:
        raise Refusal(f"{what} is longer than {MAX_TEXT_LENGTH} characters", hint=_EXAMPLE)
    named = f'{what} "{text}"'
    months: int | Fraction = 0
    milliseconds: int | Fraction = 0
    for number, unit in _terms(" ".join(text.lower().split()), named):
        months += _amount(number) * _UNITS[unit][0]
        milliseconds += _amount(number) * _UNITS[unit][1]
    if not months and not milliseconds:
        raise _zero(named)
    if months.denominator != 1 or milliseconds.denominator != 1:
        raise Refusal(f"{named} has a fraction of no exact length", hint="Use a smaller unit.")
    if months / 12 + milliseconds / (365 * _DAY) > MAX_YEARS:
        raise Refusal(
            f"{named} is longer than {MAX_YEARS} years",
            hint="To keep a table for ever, give it no policy.",
        )
    return Period(int(months), int(milliseconds))


def normal_period(text: str, what: str) -> str:
    return str(parse_period(text, what))


def _zero(named: str) -> Refusal:
    return Refusal(
        f"{named} is zero",
        detail='Zero never means "for ever".',
        hint=f"{_EXAMPLE} To stop purging, call retention.pause() or retention.place_hold().",
    )


def _terms(text: str, named: str) -> list[tuple[str, str]]:
    if text.startswith(("-", "p-")) or text.endswith(" ago"):
        raise Refusal(f"{named} is negative", hint=_EXAMPLE)
    if re.fullmatch(_NUMBER, text):
        if not _amount(text):
            raise _zero(named)
        raise Refusal(
            f"{named} has no unit",
            detail="PostgreSQL would read it as seconds.",
            hint=f'Write "{text} days" or "{text} hours".',
        )
    if text.startswith("p") and (iso := re.fullmatch(_ISO, text)) and iso.lastgroup:
        return [(number, unit) for unit, number in iso.groupdict().items() if number]
    if ":" in text:
        text = re.sub(_CLOCK_TIME, r"\1h \2min \3s", text)
    if not re.fullmatch(rf"{_TERM}(?:,? ?{_TERM})*", text):
        raise Refusal(f"{named} is not a period", hint=_EXAMPLE)
    terms = re.findall(_TERM, text)
    for number, unit in terms:
        if unit == "m":
            raise Refusal(
                f"{named} is ambiguous", hint=f'Write "{number} months" or "{number} minutes".'
            )
        if unit not in _UNITS:
            raise Refusal(f'{named} has the unknown unit "{unit}"', hint=_EXAMPLE)
    return terms
