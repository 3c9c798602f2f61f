"""The end of a batch's statement: what it did to each table, as rows of retention._change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..base.sql import literal
from ..model.catalog import Table
from ..model.relations import Step
from ..rules.effects import SUBJECT
from ..rules.hold_scope import packed_type
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement

# A table and an action, with the sets of its rows.
Lines = Mapping[tuple[Table, str], Sequence[str]]

# Up to this many lines can each have a query of its own. Past it, that takes too much memory.
_MAX_LISTED_LINES = 16


class Counted(NamedTuple):
    """Children that are only counted, and then deleted by their foreign key."""

    table: Table
    # A set with their number `n`.
    total: str


def count_children(
    statement: Statement, scope: RemovalScope, step: Step, parents: str, limit: str
) -> Counted:
    rows = f"SELECT FROM {step.target.name} AS t, {parents} AS s WHERE {scope.on(step)}{limit}"
    return Counted(step.target, statement.add("owned", f"SELECT count(*) AS n FROM ({rows}) AS t"))


def audit_records(
    scope: RemovalScope, lines: Lines, sum_subjects: bool, counted: Sequence[Counted] = ()
) -> list[str]:
    """Without `sum_subjects` an id is listed for each row, which is faster where few repeat."""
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
        records.append(counted_records(scope, {c.table: c.total for c in counted}))
    return records


def counted_records(scope: RemovalScope, counts: Mapping[Table, str]) -> str:
    """For children of which a set has only the number `n`."""
    rows = " UNION ALL ".join(
        f"SELECT {literal(scope.name_of(table))} AS target, n FROM {count}"
        for table, count in counts.items()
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
    rows = " UNION ALL ".join(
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


def change_row(
    target: str, action: str, affected: str, kind: str, arrays: Mapping[str, str]
) -> str:
    """The select list of one retention._change. `arrays` are by element type, and "counts"."""
    fields = [
        f"{target}::text",
        f"{action}::text",
        f"{affected}::bigint",
        f"{kind}::text",
        *(arrays.get(element, f"NULL::{element}[]") for element in ("uuid", "bigint", "text")),
        arrays.get("counts", "NULL::bigint[]"),
    ]
    return f"SELECT {', '.join(fields)}"
