"""The end of a batch's statement: what it did to each table, as rows of retention._change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..base.sql import literal
from ..model.catalog import Table
from ..rules.effects import SUBJECT
from ..rules.hold_scope import packed_type
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import union_all
from .further_subjects import Counted, Source, change_row, further_subjects

__all__ = ["audit_records", "change_row"]

# A table and an action, with the sets of its rows.
Lines = Mapping[tuple[Table, str], Sequence[str]]

# Up to this many lines can each have a query of its own. Past it, that takes too much memory.
_MAX_LISTED_LINES = 16


def audit_records(
    scope: RemovalScope, lines: Lines, sum_subjects: bool, counted: Sequence[Counted] = ()
) -> list[str]:
    """One query. Without `sum_subjects` an id is listed for each row: faster where few repeat."""
    by_element: dict[str | None, dict[tuple[Table, str], Sequence[str]]] = {}
    for (table, action), sets in lines.items():
        subject = scope.audited_subject(table)
        element = packed_type(scope.subject_id(subject, table).type) if subject else None
        by_element.setdefault(element, {})[table, action] = sets
    is_listed = not sum_subjects and len(lines) <= _MAX_LISTED_LINES
    records = []
    for element, alike in by_element.items():
        if element and is_listed:
            records += [_listed(scope, line, sets, element) for line, sets in alike.items()]
        else:
            records.append(_summed(scope, alike, element))
    if counted:
        records.append(_counted(scope, counted))
    sources = [
        Source(scope.name_of(table), action, table, rows)
        for (table, action), sets in lines.items()
        for rows in sets
    ]
    return ["\nUNION ALL ".join(records + further_subjects(scope, sources, counted))]


def _counted(scope: RemovalScope, counted: Sequence[Counted]) -> str:
    rows = union_all(
        f"SELECT {literal(scope.name_of(count.step.target))} AS target, n FROM {count.total}"
        for count in counted
    )
    fields = change_row("target", literal("cascade"), "n", "NULL", {})
    return f"{fields} FROM ({rows}) AS t WHERE n > 0"


def _heading(scope: RemovalScope, table: Table, action: str) -> tuple[str, str, str]:
    subject = scope.audited_subject(table)
    return (
        literal(scope.name_of(table)),
        literal(action),
        literal(subject.kind) if subject else "NULL",
    )


def _listed(scope: RemovalScope, line: tuple[Table, str], sets: Sequence[str], element: str) -> str:
    target, action, kind = _heading(scope, *line)
    ids = " UNION ALL ".join(f"SELECT {SUBJECT}::{element} FROM {rows} AS t" for rows in sets)
    fields = change_row(target, action, "cardinality(ids)", kind, {element: "ids"})
    # ARRAY() is a third faster than array_agg.
    return f"{fields} FROM (SELECT ARRAY({ids}) OFFSET 0) AS t (ids) WHERE cardinality(ids) > 0"


def _summed(scope: RemovalScope, lines: Lines, element: str | None) -> str:
    subject = f", {SUBJECT}::{element} AS id" if element else ""
    rows = union_all(
        f"SELECT {number} AS line{subject} FROM {name} AS t"
        for number, sets in enumerate(lines.values(), 1)
        for name in sets
    )
    sums = f"SELECT t.*, count(*) AS n FROM ({rows}) AS t GROUP BY line{', id' if element else ''}"
    headings = zip(*(_heading(scope, *line) for line in lines))
    target, action, kind = (f"(ARRAY[{', '.join(texts)}]::text[])[line]" for texts in headings)
    arrays = (
        {element: "pg_catalog.array_agg(id)", "counts": "pg_catalog.array_agg(n)"}
        if element
        else {}
    )
    return f"{change_row(target, action, 'sum(n)', kind, arrays)} FROM ({sums}) AS t GROUP BY line"
