"""Where the first partition ends.

A valid check constraint with that bound lets PostgreSQL attach the table without reading it. Ours
rejects no row: it reads "the row fits, or count it as a misfit". If the count is still zero when
the swap has locked the table, the counting function is redefined as false, which leaves the bound.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from ..base.errors import WRONG_STATE, Refusal
from ..base.sql import FALSE, identifier, literal
from ..model.clock import Clock
from ..model.expression import Expression
from ..model.facts import StoredPolicy
from ..model.time_key import DAY, SECOND, Key, zone_named
from ..partitions.calendar import grid_of
from .facts import Progress, Request, Table

# Time to read the table, to get the locks, and to create the next partition.
_MARGIN = DAY
# A constraint from an earlier try is kept while this much of its margin is left.
_LEAST_MARGIN = DAY // 4
# A row further ahead would keep all new rows in the first partition for years.
_FURTHEST = 366 * DAY


class Found(TypedDict):
    has_null: bool
    is_far: bool | None
    seconds_ahead: int | None


class Bound(NamedTuple):
    key: Key
    value: int
    # Whether the table's check constraint has this bound already.
    is_set: bool

    @property
    def literal(self) -> str:
        return self.key.literal(self.value)

    @property
    def shown(self) -> str:
        return f"{self.key.wall(self.value):%Y-%m-%d %H:%M} {self.key.zone}".replace(" 00:00", "")


def clock_of(policy: StoredPolicy) -> Clock:
    return Clock(Expression.of(policy["clock"]), policy.get("clock_unit"), policy.get("time_zone"))


def key_of(policy: StoredPolicy) -> Key:
    clock = clock_of(policy)
    return Key(clock.kind, zone_named(clock.zone or "UTC"))


def first_bound(table: Table, request: Request, policy: StoredPolicy, progress: Progress) -> Bound:
    key = key_of(policy)
    newest = progress["now"] + progress["seconds_ahead"] * SECOND
    earlier = progress["first_until"]
    has_check = any(c["name"] == table["mark"] for c in table["constraints"])
    if has_check and table["counter"]["exists"] and earlier and earlier > newest + _LEAST_MARGIN:
        return Bound(key, key.at(earlier), True)
    # Only a partition that takes no new rows can be swapped for a smaller one, so it ends soon.
    grids = (grid_of(key, every) for every in (request["every"], "1 day"))
    return Bound(key, min(next(grid.periods(newest + _MARGIN)).upper for grid in grids), False)


def add_constraint(table: Table, bound: Bound) -> Iterator[str]:
    counter, owner = table["counter"]["name"], identifier(table["template"]["owner"])
    column = identifier(table["column"]["name"])
    yield f"CREATE SEQUENCE {counter}"
    yield (
        f"CREATE FUNCTION {counter}() RETURNS boolean LANGUAGE sql SECURITY DEFINER"
        f" RETURN pg_catalog.nextval({literal(counter)}) IS NOT NULL"
    )
    yield f"GRANT EXECUTE ON FUNCTION {counter}() TO PUBLIC"
    yield f"ALTER SEQUENCE {counter} OWNER TO {owner}"
    yield f"ALTER FUNCTION {counter}() OWNER TO {owner}"
    yield (
        f"ALTER TABLE {table['template']['name']} ADD CONSTRAINT {identifier(table['mark'])}"
        f" CHECK ({column} IS NOT NULL AND {column} < {bound.literal} OR {counter}()) NOT VALID"
    )


def admit_no_misfit(table: Table) -> str:
    return (
        f"CREATE OR REPLACE FUNCTION {table['counter']['name']}() RETURNS boolean"
        " LANGUAGE sql IMMUTABLE RETURN false"
    )


def drop_counter(table: Table) -> list[str]:
    counter = table["counter"]["name"]
    return [f"DROP FUNCTION IF EXISTS {counter}()", f"DROP SEQUENCE IF EXISTS {counter}"]


def newest_row_query(table: Table, policy: StoredPolicy, now: int) -> str:
    """A query for a `Found`. It reads the table unless the column has an index."""
    name, column = table["template"]["name"], f"t.{identifier(table['column']['name'])}"
    clock, key = clock_of(policy), key_of(policy)
    # There is no max() of uuids.
    newest = (
        f"(SELECT {column} FROM {name} AS t ORDER BY 1 DESC LIMIT 1)"
        if clock.value.type == "uuid"
        else f"(SELECT max({column}) FROM {name} AS t)"
    )
    nulls = f"EXISTS (SELECT FROM {name} AS t WHERE {column} IS NULL)"
    has_null = FALSE if table["column"]["not_null"] else nulls
    as_time = clock.read_from("newest.clock").as_time
    return (
        f"SELECT jsonb_build_object('has_null', {has_null},"
        " 'is_far', is_far, 'seconds_ahead', CASE WHEN NOT is_far THEN"
        f" ceil(extract(epoch FROM greatest({as_time}, now()) - now())) END)"
        f" FROM (SELECT {newest} AS clock OFFSET 0) AS newest,"
        f" LATERAL (SELECT newest.clock >= {key.literal(key.at(now + _FURTHEST))} AS is_far) AS far"
    )


def seconds_ahead(table: Table, found: Found) -> int:
    name, column = table["template"]["name"], table["column"]["name"]
    if found["has_null"]:
        raise Refusal(
            f'table {name} has rows whose "{column}" is NULL',
            detail="A range partition cannot hold them, and the table is to become one.",
            hint="Give them a time, or partition by a column that every row has.",
            sqlstate=WRONG_STATE,
        )
    if found["is_far"]:
        raise Refusal(
            f'table {name} has rows whose "{column}" is more than a year ahead',
            detail="The first partition would have to take every new row until then.",
            hint="Correct those rows, or partition by another column.",
            sqlstate=WRONG_STATE,
        )
    return found["seconds_ahead"] or 0
