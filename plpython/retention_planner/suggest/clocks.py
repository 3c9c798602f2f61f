"""Which column says how old a row is, and in what unit."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import NamedTuple, TypedDict

from ..base.sql import all_of, not_true
from ..model.clock import NUMBERS, TEXTS, TIMESTAMP, TIMESTAMPTZ, Clock
from ..model.expression import Expression
from .names import having
from .samples import Counts
from .schema import Column, Table, TableFact

_TIME_TYPES = (TIMESTAMPTZ, TIMESTAMP, "date")
_FIRST_PLAUSIBLE = datetime(2000, 1, 1, tzinfo=timezone.utc)
# Of the values that are set, the part that must read as times in one unit.
_MOST = 0.5
_NEARLY_ALL = 0.95

EXPIRY, ACTIVITY, END, CREATION, TIME, DELETION, CHANGE = (
    "when the row expires",
    "the last activity",
    "when the work ended",
    "when the row was made",
    "a time",
    "when the row was marked as deleted",
    "the last change",
)
# The first that fits a name is its meaning.
_MEANINGS = (
    (EXPIRY, having(r"expir\w*|valid_(until|to)|not_after|(keep|retain|delete)_(until|after)")),
    (DELETION, having("deleted|removed|discarded|trashed|archived")),
    (CHANGE, having(r"updat\w*|modif\w*|changed|edited|cleared|mtime")),
    (ACTIVITY, having(r"last_?(seen|used?|activ\w*|access\w*|login|visit\w*|heartbeat|sign)")),
    (END, having("finish(ed)?|completed?|completion|end(ed)?|closed|done|resolved|processed")),
    (CREATION, having(r"creat\w*|insert\w*|record(ed)?|occurr?ed|logged|received|sent|added")),
    (CREATION, having("^(at|ts|time|timestamp|date|ctime)$")),
)
# A clock that moves with use keeps rows longer, so it is the safer guess.
_WEIGHTS = {EXPIRY: 70, ACTIVITY: 50, END: 45, CREATION: 40, TIME: 20, DELETION: 12, CHANGE: 10}
_INDEXED, _PARTITION_KEY, _MOSTLY_EMPTY, _ID = 15, 200, -65, -25
_TIME_WORD = having(
    r"\w*(time|stamp)|at$|on$|ts|date|day|dttm|epoch|when|since|until|seen|expires|expiry"
    "|created|updated|modified|last_(used|active|login|access|accessed|activity)"
)
_NOT_A_CLOCK = having(r"\w*birth\w*|dob|born|next")
# Numbers that are often as large as a time, or that have a time's word in their name.
_NOT_A_TIME = having(
    r"\w*id$|ids|by|count|num|number|size|bytes|length|amount|total|price|phone|hash|version|order"
    r"|ordering|position|seq|duration|elapsed|timeout|interval|lifetime|runtime|uptime|ttl|zone"
)
_UNIT_WORDS = {"ms": having("ms|millis"), "us": having("us|micros"), "ns": having("ns|nanos")}


class Candidate(NamedTuple):
    column: Column
    meaning: str
    # None for a type that needs none, and where there were no values to tell it from.
    unit: str | None
    score: int
    evidence: list[str]

    @property
    def needs_unit(self) -> bool:
        return self.column.type not in _TIME_TYPES

    @property
    def clock(self) -> Clock:
        return _clock(self.column, self.unit)


def _clock(column: Column, unit: str | None) -> Clock:
    unit = "ulid_uuid" if (unit, column.type) == ("ulid", "uuid") else unit
    return Clock(Expression(column.sql, column.type), unit, "UTC")


def _meaning(column: Column) -> str:
    return next((meaning for meaning, name in _MEANINGS if name.search(column.words)), TIME)


def _is_named_as_time(column: Column) -> bool:
    return bool(_TIME_WORD.search(column.words)) and not _NOT_A_TIME.search(column.words)


def _units(table: Table, column: Column) -> tuple[str, ...]:
    """The units in which the column could hold a time."""
    if column.type in NUMBERS and not _NOT_A_TIME.search(column.words):
        ticks = ("s",) if column.type == "integer" else ("s", "ms", "us", "ns")
        return (*ticks, "yyyymmdd") if _is_named_as_time(column) else ticks
    if column.type in TEXTS and _is_named_as_time(column):
        return ("iso8601", "yyyymmdd")
    # Another table's id would tell that table's age.
    if column in table.ids[:1] or column.name in table.partition_key:
        return ("uuidv7", "ulid") if column.type == "uuid" else ("ulid",) * (column.type in TEXTS)
    return ()


def tests(table: Table, column: Column, now: datetime) -> dict[str, str]:
    """The conditions whose counts `candidates` needs."""
    if _NOT_A_CLOCK.search(column.words):
        return {}
    if column.type in _TIME_TYPES:
        return {f"set {column.name}": not_true(_clock(column, None).missing)}
    found = {}
    # A name that says nothing earns less trust, and random ids must not pass.
    last = now + timedelta(days=30 * 365 if _is_named_as_time(column) else 1)
    for unit in _units(table, column):
        clock = _clock(column, unit)
        found[f"{unit} {column.name}"] = all_of(
            clock.before(last), f"{column.sql} >= {clock.constant(_FIRST_PLAUSIBLE)}"
        )
    if found:
        is_set = {"number": "> 0", "double precision": "> 0", "text": "<> ''"}
        found[f"set {column.name}"] = f"{column.sql} {is_set.get(column.family, 'IS NOT NULL')}"
    return found


def candidates(table: Table, profile: Counts) -> list[Candidate]:
    """The columns that hold times, the likeliest clock first."""
    found = (_candidate(table, column, profile) for column in table.columns.values())
    return sorted(filter(None, found), key=lambda c: (-c.score, not c.column.not_null))


def _candidate(table: Table, column: Column, profile: Counts) -> Candidate | None:
    if _NOT_A_CLOCK.search(column.words):
        return None
    rows, filled = profile.of("rows"), profile.of(f"set {column.name}")
    meaning, unit, evidence = _meaning(column), None, []
    # Such a policy would never remove a row. A mark of deletion may yet be set.
    if rows and not filled and meaning != DELETION and column.name not in table.partition_key:
        return None
    if column.type not in _TIME_TYPES:
        units, is_named = _units(table, column), _is_named_as_time(column)
        if filled and units:
            fitting = {unit: profile.of(f"{unit} {column.name}") for unit in units}
            unit = max(fitting, key=fitting.__getitem__)
            if fitting[unit] < filled * (_MOST if is_named else _NEARLY_ALL):
                return None
            evidence.append(f"{fitting[unit]:,} of {filled:,} values are times in the unit {unit}")
            evidence += [
                f"{count:,} are in {other}, and would stay"
                for other, count in fitting.items()
                if count and other != unit and column.type in NUMBERS
            ]
        elif is_named and column.type in NUMBERS:
            unit = next((u for u, word in _UNIT_WORDS.items() if word.search(column.words)), None)
            evidence.append("no value confirms that it is a time")
        else:
            return None
    score = _WEIGHTS[meaning]
    if unit in ("uuidv7", "ulid"):
        meaning, score = CREATION, _WEIGHTS[CREATION] + _ID
    if column.name in table.partition_key[:1]:
        score += _PARTITION_KEY
        evidence.append("it is the partition key")
    elif column.is_indexed:
        score += _INDEXED
        evidence.append("it is indexed")
    if filled < rows:
        evidence.append(f"{rows - filled:,} of {rows:,} sampled rows have none, and would stay")
    # An optional expiry is more often a feature of the application than the end of the row.
    if filled < rows * _MOST or (not rows and meaning in (EXPIRY, END) and not column.not_null):
        score += _MOSTLY_EMPTY
    return Candidate(column, meaning, unit, score, evidence)


class LikelyClock(TypedDict):
    rel: int
    clock: str


def likely_clocks(tables: list[TableFact]) -> list[LikelyClock]:
    """The best guess for each table that the catalog alone allows."""
    return [
        {"rel": table.oid, "clock": best.column.name}
        for table in map(Table, tables)
        for best in candidates(table, Counts({}))[:1]
    ]
