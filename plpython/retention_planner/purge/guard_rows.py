"""The rows of somebody else's statement, and the holds on them, as a stored check sees them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..base.sql import all_of, any_of, identifier, literal, operator
from ..model.catalog import Table
from ..model.expression import Expression
from ..model.facts import Facts
from ..model.relations import stored_in
from ..rules.hold_scope import HoldScope, packed_type
from .guard_facts import UNKNOWN_ID, TolerantGraph

# retention._id_key() is the same for equal values of these, as of integers and UUIDs.
_TEXT_TYPES = ("text", "character varying", "bpchar", "citext")
# The row as it was passed: an array of texts. That of an UPDATE ends in an array of its new values.
AS_PASSED = '"#row"'

# By OID, the condition for each partition's rows.
Bounds = Mapping[str, "str | None"]


class Named(NamedTuple):
    """One way in which a hold can name the row `t`."""

    is_held: str
    # Whether the row is in the table or partition that it applies to.
    is_inside: str
    id: Expression | None


class GuardScope(HoldScope):
    """Every kind counts as held, and the statements learn at run time which are."""

    def __init__(
        self, facts: Facts, reader: str, *, probes: bool = False, doubts_missing_ids: bool = False
    ) -> None:
        super().__init__(TolerantGraph(facts), reader)
        self._probes = probes
        self.can_probe = True
        # Whether an id that is read from another table, and is not found there, could be any.
        self._doubts_missing_ids = doubts_missing_ids
        self.kinds: set[str] = set()

    def share_held_ids(self, other: GuardScope) -> None:
        """For one statement that has the SQL of both scopes."""
        self._held_slots = other._held_slots

    def held(self, table: Table, for_index: bool = True) -> str:
        ways = self.ways_held(table, as_constant=not for_index and len(table.family) == 1)
        return any_of(*(all_of(way.is_inside, way.is_held) for way in ways))

    def ways_held(self, table: Table, as_constant: bool = False) -> Iterator[Named]:
        catalog = self.catalog
        for held in catalog.held_tables:
            if held.oid in catalog.tables and catalog.oids_of(held) & table.family:
                # SQL puts NULL in place of this text once the hold has been released.
                mark = literal(f"#hold {catalog.tables[held.oid].name}")
                inside = stored_in("t", table, catalog.oids_of(held))
                yield Named(f"({mark} IS NOT NULL)", inside, None)
        for subject in catalog.subjects_of(table):
            if subject.kind in catalog.held_kinds:
                value = self.subject_id(subject, table)
                inside = stored_in("t", table, catalog.oids_of(subject.table))
                yield Named(self._is_held(subject.kind, value, as_constant), inside, value)

    def _is_held(self, kind: str, value: Expression, as_constant: bool) -> str:
        self.kinds.add(kind)
        is_active = f"($1 -> 'kinds') ? {literal(kind)}"
        if value.sql == UNKNOWN_ID:
            return f"({is_active})"
        if not self._probes:
            is_held = super()._is_held(kind, value, as_constant)
            if value.reads and self._doubts_missing_ids:
                is_held = f"({value.sql} IS NULL OR {is_held})"
            # An expression that fails on some row must not matter until its kind is held.
            return f"({is_active} AND {is_held})"
        is_text = value.type.rpartition(".")[2] in _TEXT_TYPES
        self.can_probe &= is_text or packed_type(value.type) != "text"
        is_placing = "($1 -> 'is_placing')::boolean"
        alike = (
            f"retention._held_like({literal(kind)}, {literal(value.type)},"
            f" {value.sql}::text, {is_placing})::text::{value.type}[]"
        )
        is_held = f"{value.sql} {operator(value.operators, '=')} ANY ({alike})"
        return f"CASE WHEN {is_active} OR {is_placing} THEN {is_held} END"


class PassedRows(NamedTuple):
    """Turns arrays of texts, one for each of `names`, back into rows of the table."""

    table: Table
    names: Sequence[str]
    bounds: Bounds

    @property
    def old(self) -> str:
        return self._typed("pg_catalog.jsonb_array_elements($1 -> 'rows') AS r")

    def new(self, old_row: str) -> str:
        """What an UPDATE has made of the old row with this alias."""
        return self._typed(f"(SELECT {old_row}.{AS_PASSED} -> -1) AS passed (r)")

    def has_changed(self, names: Sequence[str]) -> str:
        """True for an old row `t` that an UPDATE has changed in one of these columns."""
        places = [self.names.index(name) for name in dict.fromkeys(names) if name in self.names]
        return any_of(*(f"t.{AS_PASSED} -> {n} <> t.{AS_PASSED} -> -1 -> {n}" for n in places))

    def _typed(self, source: str) -> str:
        fields = [
            f"(r ->> {place})::{column.declared_type}"
            + (f" COLLATE {column.collation}" if column.collation else "")
            + f" AS {identifier(column.name)}"
            for place, column in enumerate(map(self.table.column, self.names))
        ]
        rows = f"(SELECT {', '.join([*fields, f'r AS {AS_PASSED}'])} FROM {source}) AS t"
        if not self.bounds:
            return f"SELECT t.*, {self.table.oid}::oid AS tableoid FROM {rows}"
        # A table that merely inherits has no bounds, so a row counts as being in each of them.
        homes = ", ".join(
            f"CASE WHEN {bound or 'true'} THEN {oid} END" for oid, bound in self.bounds.items()
        )
        found = f"nullif(pg_catalog.array_remove(ARRAY[{homes}]::oid[], NULL), '{{}}')"
        # A row that fits no bounds is in a partition that is newer than the check.
        return (
            f"SELECT t.*, home.tableoid FROM {rows},"
            f" pg_catalog.unnest(coalesce({found}, '{{{self.table.oid}}}')) AS home (tableoid)"
        )
