"""Columns that refer to another table without a foreign key, and the test of their values."""

from __future__ import annotations

from typing import NamedTuple

from ..base.sql import all_of, identifier, operator
from .samples import Sampler, counting
from .schema import Column, Table

# Each value costs one look-up in the parent's index.
_ROWS_PER_VALUE = 10
# Small numbers match by chance, so most must. Text does not, and a child that has outlived its
# parents for years has few left that match.
_NUMBERS_NEEDED, _OTHERS_NEEDED = 0.6, 0.05
_UUID = "^[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}$"


class TypeTest(NamedTuple):
    """How a polymorphic row says which table it refers to."""

    column: Column
    # What follows the column in the condition, and the tables that this reads.
    comparison: str
    reads: tuple[Table, ...] = ()

    def on(self, alias: str) -> str:
        return f"{self.column.of(alias)} {self.comparison}"


class Reference(NamedTuple):
    parent: Table
    parent_columns: tuple[Column, ...]
    child: Table
    child_columns: tuple[Column, ...]
    # False for a name such as `last_order_id`, which points at a row without belonging to it.
    belongs: bool = True
    only_where: TypeTest | None = None

    @property
    def columns_named(self) -> str:
        return ", ".join(f'"{column.name}"' for column in self.child_columns)

    @property
    def match(self) -> str:
        """The condition of a link, in a form that an index on the child can serve."""
        tests = [self.only_where.on("c")] if self.only_where else []
        for parent, child in zip(self.parent_columns, self.child_columns):
            cast = "" if parent.family == child.family else "::text"
            tests.append(f"{child.of('c')} = {parent.of('p')}{cast}")
        return " AND ".join(tests)


class Confirmation(NamedTuple):
    values: int
    found: int
    is_confirmed: bool
    # Why no value was looked at.
    problem: str | None

    @property
    def is_refuted(self) -> bool:
        return self.values > 0 and not self.is_confirmed

    @property
    def share(self) -> float:
        return self.found / max(self.values, 1)

    def evidence(self, parent: Table) -> str:
        if self.values:
            return f"{self.found:,} of {self.values:,} sampled values are in {parent.name}"
        return f"by name only, since {self.problem or 'it has no values'}"


def can_refer(child: Column, parent: Column) -> bool:
    """Text may hold any id."""
    is_id = parent.family in ("number", "text", "uuid")
    return child.family == parent.family or (child.family == "text" and is_id)


def confirm(reference: Reference, sampler: Sampler, role: str | None = None) -> Confirmation:
    """Look up some of the child's distinct values in the parent."""
    parent, child = reference.parent, reference.child
    has_index = any(column.is_indexed for column in reference.parent_columns)
    if not has_index and sampler.share(parent) < 1:
        return Confirmation(0, 0, False, f"{parent.name} has no index to look values up in")
    reads = reference.only_where.reads if reference.only_where else ()
    answer = sampler.ask(_query(reference, sampler), child, parent, *reads, role=role)
    values, found = answer.of("values"), answer.of("found")
    if all(column.family == "number" for column in reference.parent_columns):
        needed = (values - answer.of("older")) * _NUMBERS_NEEDED
    else:
        needed = values * _OTHERS_NEEDED
    return Confirmation(values, found, found > 0 and found >= needed, answer.problem)


def _query(reference: Reference, sampler: Sampler) -> str:
    pairs = list(enumerate(zip(reference.parent_columns, reference.child_columns)))
    is_set = all_of(
        *(_is_set(child) for child in reference.child_columns),
        reference.only_where.on("t") if reference.only_where else None,
    )
    picked = ", ".join(f"{_value(child)} AS v{n}" for n, (_, child) in pairs)
    distinct = (
        f"SELECT * FROM (SELECT DISTINCT * FROM (SELECT {picked}"
        f" FROM {sampler.blocks_of(reference.child)} WHERE {is_set}"
        f" ORDER BY hashtid(t.ctid) LIMIT {sampler.rows}) AS t) AS t"
        f" ORDER BY hashtext(t.v0::text) LIMIT {max(sampler.rows // _ROWS_PER_VALUE, 10)}"
    )
    values = [_as_type_of(parent, child, f"c.v{n}") for n, (parent, child) in pairs]
    equal = " AND ".join(
        f"p.{identifier(parent.name)} {operator(parent.operators, '=')} {values[n]}"
        for n, (parent, _) in pairs
    )
    table, first = reference.parent.name, reference.parent_columns[0]
    # Parents that were deleted leave children whose numbers are lower than any that is left.
    is_older = "false"
    if first.family == "number" and (first.is_indexed or sampler.share(reference.parent) == 1):
        is_older = f"{values[0]} < (SELECT min(p.{identifier(first.name)}) FROM {table} AS p)"
    return counting(
        {
            "values": "true",
            "found": f"EXISTS (SELECT FROM {table} AS p WHERE {equal})",
            "older": is_older,
        },
        f"({distinct}) AS c",
    )


def _is_set(column: Column) -> str:
    if column.family == "text":
        return f"octet_length({column.sql}::text) BETWEEN 1 AND 500"
    return f"{column.sql} IS NOT NULL"


def _value(column: Column) -> str:
    return f'{column.sql}::text COLLATE "C"' if column.family == "text" else column.sql


def _as_type_of(parent: Column, child: Column, value: str) -> str:
    """The value in the type and the collation of the parent's index; NULL if it is no such id."""
    if child.family != "text":
        return value
    if parent.family == "text":
        collation = parent.collation or '"default"'
        return f"CAST({value} AS {parent.type}) COLLATE {collation}"
    pattern, cast = ("^[0-9]{1,18}$", "bigint") if parent.family == "number" else (_UUID, "uuid")
    return f"CASE WHEN {value} ~ '{pattern}' THEN {value}::{cast} END"
