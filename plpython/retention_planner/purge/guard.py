"""Whether somebody else's statement has taken, or is about to take, a covered row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..base.sql import FALSE, any_of, identifier
from ..model.catalog import Table
from ..model.facts import Facts
from ..rules.hold_coverage import around, covered_rows
from ..rules.hold_scope import HoldScope
from ..rules.row_sets import MATCHED, Statement
from ..rules.verdict import covered_through_owners


def before_truncate(facts: Facts, reader: str, table: int) -> dict[str, Any] | None:
    """A query for whether any row is covered; None if none can be."""
    scope = around(facts, reader)
    statement = Statement(scope)
    if not (rows := covered_rows(statement, scope.catalog.tables[table])):
        return None
    return {"statement": statement.text(f"SELECT EXISTS (SELECT FROM {rows})"), **scope.needs()}


def after_change(
    facts: Facts, reader: str, table: int, bounds: Mapping[str, str | None] | None, lock: bool
) -> dict[str, Any] | None:
    """A query for whether any of the old rows in $1 was covered; None if none can have been.

    Each row is an array of texts, one for each of "columns". Where it matters which partition a
    row was in, the answer only asks for the `bounds` of each.
    """
    scope = around(facts, reader)
    target = scope.catalog.tables[table]
    if not scope.is_coverable(target):
        return None
    steps, matched = scope.covering_owners(target), scope.matched(target)
    tests = " ".join([matched, *(scope.on(step, "t", "s") for step in steps)])
    if bounds is None and "t.tableoid" in tests:
        return {"wants_bounds": True}
    names = _columns_read(scope, target, bounds or {})
    statement = Statement(scope)
    gone = statement.add("gone", _old_rows(target, names, bounds or {str(table): None}))
    # An owner that went with the row is no longer there to find; its own guard answers for it.
    locking = " FOR SHARE OF t" if lock else ""
    nearest: dict[Table, list[str]] = {}
    for step in steps:
        select = statement.select(step.target, statement.related(step, gone)) + locking
        nearest.setdefault(step.target, []).append(statement.add("nearest", select))
    owners, _ = covered_through_owners(statement, nearest, locking)
    covered = any_of(
        FALSE if matched == FALSE else f"EXISTS (SELECT FROM {gone} AS t WHERE {matched})",
        *(f"EXISTS (SELECT FROM {rows} AS t WHERE t.{MATCHED})" for rows in owners.values()),
    )
    return {"columns": names, "statement": statement.text(f"SELECT {covered}"), **scope.needs()}


def _columns_read(scope: HoldScope, table: Table, bounds: Mapping[str, str | None]) -> list[str]:
    read = {c for step in scope.covering_owners(table) for c in step.edge.child.columns}
    for subject in scope.catalog.subjects_of(table):
        if subject.kind in scope.catalog.held_kinds:
            read.update(subject.id.columns)
    in_bounds = " ".join(filter(None, bounds.values())).replace('""', '"')
    return [name for name in table.columns if name in read or name in in_bounds]


def _old_rows(table: Table, names: Sequence[str], bounds: Mapping[str, str | None]) -> str:
    fields = [
        f"(r ->> {place})::{column.declared_type}"
        + (f" COLLATE {column.collation}" if column.collation else "")
        + f" AS {identifier(column.name)}"
        for place, column in enumerate(map(table.column, names))
    ]
    # A table that merely inherits has no bounds, so a row counts as being in each of them.
    homes = ", ".join(
        f"CASE WHEN {bound or 'true'} THEN {oid} END" for oid, bound in bounds.items()
    )
    return (
        f"SELECT t.*, home.tableoid FROM (SELECT {', '.join(fields)}"
        " FROM pg_catalog.jsonb_array_elements($1) AS r) AS t,"
        f" pg_catalog.unnest(ARRAY[{homes}]::oid[]) AS home (tableoid)"
        " WHERE home.tableoid IS NOT NULL"
    )
