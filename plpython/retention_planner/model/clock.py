"""Comparing a row's clock, in whatever type it is kept, with a moment in time."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import NamedTuple

from ..base.errors import Refusal
from ..base.sql import TRUE, all_of, literal, not_true
from .expression import Expression
from .time_key import ID_KINDS, TICKS_PER_SECOND, ULID_DIGITS, Key, zone_named

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# A number or an id is a plausible time only between these. Read as a time, a count, a serial id
# or a value in a larger unit falls in the years after 1970.
EARLIEST = datetime(1990, 1, 1, tzinfo=timezone.utc)
LATEST = datetime(2500, 1, 1, tzinfo=timezone.utc)

# Programs write -infinity, or a day from year 1 to 1900-01-01, for "not set".
_UNSET_UNTIL = "'1900-01-02'"
# Zero in any zone falls here, and so does an epoch that was divided once too often.
_ZERO_FROM, _ZERO_UNTIL = "'1969-12-31'", "'1970-02-01'"
_NEVER_FROM = "'10000-01-02'"

TIMESTAMPTZ = "timestamp with time zone"
TIMESTAMP = "timestamp without time zone"
NUMBERS = ("integer", "bigint", "numeric", "double precision")
TEXTS = ("text", "character varying", "character", "bpchar")

_TIME_KINDS = {TIMESTAMPTZ: "timestamptz", TIMESTAMP: "timestamp", "date": "date"}
_UNITS = {
    **dict.fromkeys(NUMBERS, (*TICKS_PER_SECOND, "yyyymmdd")),
    **dict.fromkeys(TEXTS, ("iso8601", "ulid", "yyyymmdd")),
    "uuid": ("uuidv7", "ulid"),
}
_COMPUTED = "computed.clock"

# The days of 1971 to 2499 that exist, so that no match can fail a cast. "~" is the separator.
_DATE = (
    "((197[1-9]|19[89][0-9]|2[0-4][0-9][0-9])~((0[1-9]|1[0-2])~(0[1-9]|1[0-9]|2[0-8])"
    "|(0[13-9]|1[0-2])~(29|30)|(0[13578]|1[02])~31)"
    "|(19(7[26]|8[048]|9[26])|2[0-4](0[48]|[2468][048]|[13579][26])|2000|2400)~02~29)"
).replace("(", "(?:")
_TIME = "[T ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:[.][0-9]{1,9})?)?"
_OFFSET = "(?:Z|[+-](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)"


def timestamp(moment: datetime) -> str:
    return f"timestamptz '{moment.isoformat(' ')}'"


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


class Clock(NamedTuple):
    value: Expression
    unit: str | None
    zone: str | None

    def check(self, argument: str) -> None:
        kind = self.value.type
        named = f"{argument} of type {kind}"
        if kind in _TIME_KINDS:
            if self.unit:
                raise Refusal(f"{named} takes no clock_unit", hint="Leave clock_unit out.")
        elif kind not in _UNITS:
            hint = "Use a timestamptz, timestamp, date, number, uuid or text, or cast to one."
            raise Refusal(f"{named} is not a time", hint=hint)
        elif self.unit not in _UNITS[kind]:
            *others, last = map(literal, _UNITS[kind])
            raise Refusal(
                f"{named} needs a clock_unit that says how it holds a time",
                hint=f"Pass clock_unit => {', '.join(others)} or {last}.",
            )
        if self.uses_zone and not self.zone and self.unit != "iso8601":
            hint = "Pass the zone that its values are written in, such as time_zone => 'UTC'."
            raise Refusal(f"{named} needs a time_zone", hint=hint)

    @property
    def uses_zone(self) -> bool:
        return self.value.type in (TIMESTAMP, "date") or self.unit in ("yyyymmdd", "iso8601")

    @property
    def kind(self) -> str:
        """How a value is read as a time, in the words of Key."""
        return self.unit or _TIME_KINDS[self.value.type]

    def constant(self, moment: datetime) -> str:
        """The moment in the clock's own type, rounded down, so that an index on it applies."""
        zone = (self.zone or "UTC") if self.uses_zone else "UTC"
        text = _rounded_down(microseconds(moment), self.kind, zone)
        if self.value.type in NUMBERS:
            return text
        return literal(text) if self.unit else f"{self.kind} '{text}'"

    def before(self, moment: datetime) -> str:
        """True where the clock is a plausible time before the moment."""
        if self.value.is_costly:
            return self._once(self.read_from(_COMPUTED).before(moment))
        clock = self.value.sql
        if self.unit == "iso8601":
            # With offsets the text sorts by time only to within a day or so, which serves an index.
            near = f"{clock} < {self.constant(moment + timedelta(days=3))}"
            return all_of(near, f"{self.as_time} < {timestamp(moment)}")
        limit = self.constant(moment)
        # The column's own collation serves its index, but a few languages sort letters otherwise.
        exact = f'{clock} COLLATE "C" < {limit}' if self.unit == "ulid" else None
        return all_of(f"{clock} < {limit}", exact, self._is_time(below_latest=moment < LATEST))

    @property
    def missing(self) -> str:
        """True where the clock is NULL, a placeholder, or anything else that is no time."""
        if self.value.is_costly:
            return self._once(self.read_from(_COMPUTED).missing)
        if self.unit and self.unit not in TICKS_PER_SECOND:
            return not_true(self._is_time())
        # The opposite of `_is_time`, as ranges, so that the clock's index finds these few rows.
        clock = self.value.sql
        if self.unit:
            low, high = self.constant(EARLIEST), self.constant(LATEST)
            return f"({clock} IS NULL OR {clock} < {low} OR {clock} >= {high})"
        return (
            f"({clock} IS NULL OR {clock} <= {_UNSET_UNTIL}"
            f" OR {clock} >= {_ZERO_FROM} AND {clock} < {_ZERO_UNTIL}"
            f" OR {clock} >= {_NEVER_FROM} AND {clock} < 'infinity')"
        )

    @property
    def as_time(self) -> str:
        """The clock as a timestamptz, for a date the end of the day; NULL where it is missing."""
        if self.value.is_costly:
            return self._once(self.read_from(_COMPUTED).as_time)
        return f"(CASE WHEN {self._is_time()} THEN {self._time} END)"

    def implausible(self, table: str, among: str = TRUE) -> str | None:
        """A query that says what is wrong with most of the values, or gives NULL.

        $1 has the "percent" of the table's blocks to read, and a number of good values that have
        been "removed" and count too.
        """
        if not self.unit:
            return None
        read = self.read_from(_COMPUTED)
        sample = (
            f"SELECT {self.value.sql} AS clock FROM {table} AS t"
            f" TABLESAMPLE SYSTEM (($1 ->> 'percent')::real) REPEATABLE (0) WHERE {among} OFFSET 0"
        )
        return (
            f"SELECT CASE {read._faults()} END FROM ({sample}) AS computed WHERE {read.is_written}"
        )

    def read_from(self, column: str) -> Clock:
        """The same clock, once its value has been computed."""
        return self._replace(value=Expression(column, self.value.type))

    def _once(self, test: str) -> str:
        """Compute the clock once, however often `test` mentions it."""
        return f"(SELECT {test} FROM (SELECT {self.value.sql} AS clock OFFSET 0) AS computed)"

    def _is_time(self, below_latest: bool = False) -> str:
        """`below_latest` leaves out the upper limit, for a caller that tests a lower one."""
        clock = self.value.sql
        if not self.unit:
            return all_of(
                f"{clock} > {_UNSET_UNTIL}",
                f"({clock} >= {_ZERO_UNTIL} OR {clock} < {_ZERO_FROM})",
                None if below_latest else f"({clock} < {_NEVER_FROM} OR {clock} = 'infinity')",
            )
        if self.unit == "yyyymmdd":
            return self._matches(_DATE.replace("~", ""))
        if self.unit == "iso8601":
            local = f"(?:{_TIME}{_OFFSET}?)?" if self.zone else f"{_TIME}{_OFFSET}"
            return self._matches(_DATE.replace("~", "-") + local)
        return all_of(
            f"{clock} >= {self.constant(EARLIEST)}",
            None if below_latest else f"{clock} < {self.constant(LATEST)}",
            f"(get_byte(uuid_send({clock}), 6) >> 4 = 7)" if self.unit == "uuidv7" else None,
            self._matches(f"[{ULID_DIGITS}]{{26}}") if self.unit == "ulid" else None,
        )

    def _matches(self, pattern: str) -> str:
        return f"{self.value.sql}::text COLLATE \"C\" ~ '^{pattern}$'"

    @property
    def _time(self) -> str:
        """The clock as a timestamptz, where it is known to be a time."""
        clock, in_zone = self.value.sql, f"AT TIME ZONE {literal(self.zone or 'UTC')}"
        end_of_day = f"({clock}{'::text::date' if self.unit else ''} + 1)::timestamp {in_zone}"
        if self.unit in TICKS_PER_SECOND:
            return f"to_timestamp({clock}::float8 / {TICKS_PER_SECOND[self.unit or '']})"
        if self.unit == "ulid":
            digits = (
                f"(strpos('{ULID_DIGITS}', substr({clock} COLLATE \"C\", {place + 1}, 1)) - 1)"
                f" * {32 ** (9 - place)}::bigint"
                for place in range(10)
            )
            return f"to_timestamp(({' + '.join(digits)})::float8 / 1000)"
        if self.unit in ID_KINDS:
            hexadecimal = f"left(replace({clock}::text, '-', ''), 12)"
            return f"to_timestamp(('x' || {hexadecimal})::bit(48)::bigint::float8 / 1000)"
        if self.unit == "iso8601":
            return (
                f"CASE WHEN length({clock}) = 10 THEN {end_of_day}"
                f" WHEN {self._matches('.{16,}' + _OFFSET)} THEN {clock}::text::timestamptz"
                f" ELSE {clock}::text::timestamp {in_zone} END"
            )
        if self.unit or self.value.type == "date":
            return end_of_day
        return clock if self.value.type == TIMESTAMPTZ else f"{clock} {in_zone}"

    @property
    def is_written(self) -> str:
        """False for the values that mean "not set" or "never", which say nothing of the unit."""
        clock = self.value.sql
        if self.value.type in TEXTS:
            return f"{clock} <> '' AND {clock}::text COLLATE \"C\" !~ '^(0000|0001|9999)'"
        if self.unit in ID_KINDS:
            return f"{clock} > {self.constant(EPOCH)}"
        last_day = datetime(9999, 12, 28, tzinfo=timezone.utc)
        start = int(self.constant(last_day))
        end = start + 5 * (start - int(self.constant(last_day - timedelta(days=1))))
        return f"{clock} > 0 AND {clock} NOT BETWEEN {start} AND {end} AND {clock} <> {2**63 - 1}"

    def _faults(self) -> str:
        """The arms of a CASE over a sample, each for a fault that most of its values have."""
        clock, faults = self.value.sql, {}
        if self.unit in TICKS_PER_SECOND:
            faults[f"would date from {EPOCH.year} to {EARLIEST.year}"] = (
                f"{clock} < {self.constant(EARLIEST)}"
            )
            faults[f"would date from after {LATEST.year}"] = f"{clock} >= {self.constant(LATEST)}"
        if self.unit == "ns" and self.value.type == "bigint":
            # Such an id ends in a 12-bit counter that is nearly always low. No clock's digits are.
            faults["looks like a snowflake id"] = f"{clock} % 4096 < 16 AND {clock} % 1000 <> 0"
        faults[self._unreadable] = self.missing
        return " ".join(
            f"WHEN 2 * count(*) FILTER (WHERE {test}) > count(*) + ($1 ->> 'removed')::integer"
            f"{' AND count(*) >= 40' if 'snowflake' in fault else ''} THEN '{fault}'"
            for fault, test in faults.items()
        )

    @property
    def _unreadable(self) -> str:
        if self.unit == "iso8601":
            return "is no ISO 8601 time" + ("" if self.zone else " with an offset")
        return {
            "uuidv7": "is not a version 7 UUID",
            "ulid_uuid": "is not a ULID",
            "ulid": "is not a ULID in upper case",
        }.get(self.unit or "", "is no plausible time")


# Each statement of each batch asks for the same few.
@lru_cache(maxsize=32)
def _rounded_down(moment: int, kind: str, zone: str) -> str:
    key = Key(kind, zone_named(zone))
    return key.text(key.before(moment))
