"""Comparing a row's clock, in whatever type it is kept, with a moment in time."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from ..base.errors import Refusal
from ..base.sql import all_of, any_of, literal
from .expression import Expression

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# A unit that is too small, by any factor, puts all of today's data in 1970.
EARLIEST = datetime(1971, 1, 1, tzinfo=timezone.utc)
LATEST = datetime(2500, 1, 1, tzinfo=timezone.utc)

TIMESTAMPTZ = "timestamp with time zone"
TIMESTAMP = "timestamp without time zone"
NUMBERS = ("integer", "bigint", "numeric", "double precision")
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_COMPUTED = "computed.clock"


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
        if kind in NUMBERS:
            if self.unit not in TICKS_PER_SECOND:
                hint = "Pass clock_unit => 's', 'ms', 'us' or 'ns'."
                raise Refusal(f"{named} needs a clock_unit of time since 1970", hint=hint)
        elif kind == "uuid":
            if self.unit != "uuidv7":
                raise Refusal(f"{named} needs a clock_unit", hint="Pass clock_unit => 'uuidv7'.")
        elif kind not in (TIMESTAMPTZ, TIMESTAMP, "date"):
            hint = "Use a timestamptz, timestamp, date, epoch number or UUIDv7, or cast to one."
            raise Refusal(f"{named} is not a time", hint=hint)
        elif self.unit:
            raise Refusal(f"{named} takes no clock_unit", hint="Leave clock_unit out.")
        elif kind != TIMESTAMPTZ and not self.zone:
            hint = "Pass the zone that its values are written in, such as time_zone => 'UTC'."
            raise Refusal(f"{named} needs a time_zone", hint=hint)

    def constant(self, moment: datetime) -> str:
        """The moment in the clock's own type, rounded down, so that an index on it applies."""
        if self.unit == "uuidv7":
            return f"uuid '{max(microseconds(moment), 0) // 1000:012x}{'0' * 20}'"
        if self.unit:
            return str(microseconds(moment) * TICKS_PER_SECOND[self.unit] // 10**6)
        if self.value.type == TIMESTAMPTZ:
            return timestamp(moment)
        local = f"({timestamp(moment)} {self._in_zone})"
        if self.value.type == "date":
            return f"{local}::date"
        # In the hour that a change of clocks repeats, a row might be from the second time round.
        return f"({local} - (({local} {self._in_zone}) - {timestamp(moment)}))"

    def before(self, moment: datetime) -> str:
        if self.value.reads:
            return self._once(self.read_from(_COMPUTED).before(moment))
        return all_of(f"{self.value.sql} < {self.constant(moment)}", self._is_set)

    @property
    def missing(self) -> str:
        """True where the clock holds a placeholder instead of a time."""
        if self.value.reads:
            return self._once(self.read_from(_COMPUTED).missing)
        clock = self.value.sql
        if self.unit:
            tests = [f"{clock} < {self.constant(EARLIEST)}"]
            if self.unit == "uuidv7":
                tests.append(f"NOT {self._is_version_7}")
        else:
            tests = [f"{clock} <= '0001-01-02'", *(f"{clock} = {zero}" for zero in self._zeros)]
        return any_of(f"{clock} IS NULL", *tests)

    @property
    def as_time(self) -> str:
        """The clock as a timestamptz, for a date the end of the day; NULL where it is missing."""
        clock = self.value.sql
        if self.unit == "uuidv7":
            digits = f"left(replace({clock}::text, '-', ''), 12)"
            time = f"to_timestamp(('x' || {digits})::bit(48)::bigint::float8 / 1000)"
        elif self.unit:
            seconds = f"{clock}::float8 / {TICKS_PER_SECOND[self.unit]}"
            time = f"to_timestamp(least({seconds}, {LATEST.timestamp()}))"
        elif self.value.type == "date":
            time = f"({clock} + 1)::timestamp {self._in_zone}"
        else:
            time = clock if self.value.type == TIMESTAMPTZ else f"{clock} {self._in_zone}"
        return f"(CASE WHEN {self._is_set} THEN {time} END)"

    def implausible(self, table: str) -> str | None:
        """A query that says what is wrong with the unit, or gives NULL."""
        if not self.unit:
            return None
        clock = self.value.sql
        written = f"FROM {table} AS t WHERE {clock} > {self.constant(EPOCH)}"
        if self.unit == "uuidv7":
            sensible = all_of(self._is_set, f"{clock} < {self.constant(LATEST)}")
            early, otherwise = "false", "is not a version 7 UUID"
        else:
            sensible = f"{clock} < {self.constant(LATEST)}"
            early = f"(SELECT min({clock}) {written}) < {self.constant(EARLIEST)}"
            otherwise = f"would date from after {LATEST.year}"
        # Some far-off values may mean "never", so only a sample with nothing else is refused.
        sample = f"SELECT {sensible} AS ok {written} LIMIT 1000"
        return (
            f"SELECT CASE WHEN {early} THEN 'would date from 1970'"
            f" WHEN NOT (SELECT bool_or(ok) FROM ({sample}) AS s) THEN '{otherwise}' END"
        )

    def read_from(self, column: str) -> Clock:
        """The same clock, once its value has been computed."""
        return self._replace(value=Expression(column, self.value.type))

    def _once(self, test: str) -> str:
        """Run the clock's subquery once, however often `test` mentions it."""
        return f"(SELECT {test} FROM (SELECT {self.value.sql} AS clock OFFSET 0) AS computed)"

    @property
    def _in_zone(self) -> str:
        return f"AT TIME ZONE {literal(self.zone or 'UTC')}"

    @property
    def _zeros(self) -> list[str]:
        local = self.value.type != TIMESTAMPTZ
        return ["'epoch'", *([self.constant(EPOCH)] if local else [])]

    @property
    def _is_version_7(self) -> str:
        return f"(get_byte(uuid_send({self.value.sql}), 6) >> 4 = 7)"

    @property
    def _is_set(self) -> str:
        clock = self.value.sql
        if self.unit:
            version = self._is_version_7 if self.unit == "uuidv7" else None
            return all_of(f"{clock} >= {self.constant(EARLIEST)}", version)
        # Year 1 is the zero value of time in Go and .NET, and -infinity sorts before it.
        return all_of(f"{clock} > '0001-01-02'", *(f"{clock} <> {zero}" for zero in self._zeros))
