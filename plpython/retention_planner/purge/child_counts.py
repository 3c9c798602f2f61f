"""Counting, by their parents' subjects, the children that a foreign key is about to delete."""

from __future__ import annotations

from ..base.sql import columns
from ..model.relations import Step
from ..rules.hold_scope import packed_type
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement
from ..rules.whose import whose_in
from .further_subjects import Counted, parent_fields

_MOST_SUMMED_STEPS = 16


def count_children(
    statement: Statement,
    scope: RemovalScope,
    step: Step,
    parents: str,
    most_rows: int | None,
    sum_subjects: bool,
) -> Counted:
    """The count ends once it has passed `most_rows`."""
    limit = f" LIMIT {most_rows + 1}" if most_rows else ""
    fields = parent_fields(scope, step) if whose_in(scope).above(step.target) else ()
    names = ", ".join(f"s.{name}" for name in fields)
    children = step.target.name
    if scope.is_underestimated(step.target):
        children = statement.joinable(step.target, step.edge.child.columns)
    joined = f"{children} AS t, {statement.leading(step, parents)} AS s WHERE {scope.on(step)}"
    rows = f"(SELECT {names} FROM {joined}{limit}) AS s"
    if not fields:
        return Counted(step, statement.add("owned", f"SELECT count(*) AS n FROM {rows}"), None)
    totals = "count(*) AS n, NULL::bigint[] AS counts"
    # Summing keeps the record small, but takes too much memory when each of many children does it.
    if len(scope.steps) <= _MOST_SUMMED_STEPS:
        if not sum_subjects and _can_count_in_order(scope, step):
            rows = _counted_in_order(scope, step, parents, names, most_rows)
        else:
            rows = f"(SELECT {names}, count(*) AS n FROM {rows} GROUP BY {names}) AS s"
        totals = "coalesce(sum(n), 0)::bigint AS n, pg_catalog.array_agg(n) AS counts"
    lists = ", ".join(f"pg_catalog.array_agg(s.{name}) AS {name}" for name in fields)
    return Counted(step, statement.add("owned", f"SELECT {totals}, {lists} FROM {rows}"), parents)


def _can_count_in_order(scope: RemovalScope, step: Step) -> bool:
    """The key's types must sort as they compare, and each table must be in one piece."""
    edge, tables = step.edge, (step.source, step.target)
    return (
        edge.is_sorted
        and edge.operator == "="
        and all(len(t.family) == 1 and t.kind == "r" and not t.is_hypertable for t in tables)
        and all(
            packed_type(table.column(end.columns[0]).type) != "text"
            for table, end in zip(tables, step.ends)
        )
        and not scope.is_underestimated(step.target)
    )


def _counted_in_order(
    scope: RemovalScope, step: Step, parents: str, names: str, most_rows: int | None
) -> str:
    """A row for each parent, from one pass over the index: quicker than hashing each child."""
    theirs, own = columns("s", step.edge.parent.columns), columns("t", step.edge.child.columns)
    # Under a limit that it cannot foresee, PostgreSQL takes the index and does not sort all rows.
    limit = f"(SELECT {most_rows + 1 if most_rows else 'NULL::bigint'})"
    children = (
        f"SELECT {own} FROM {step.target.name} AS t"
        f" WHERE {own} = ANY (ARRAY(SELECT {theirs} FROM {parents} AS s)) ORDER BY 1 LIMIT {limit}"
    )
    counts = f'SELECT {own}, count(*) AS "#n" FROM ({children}) AS t GROUP BY 1'
    # A full join is never a nested loop, however few rows are expected.
    joined = f"{parents} AS s FULL JOIN ({counts}) AS t ON {scope.on(step)}"
    return f'(SELECT {names}, t."#n" AS n FROM {joined} OFFSET 0) AS s WHERE n > 0'
