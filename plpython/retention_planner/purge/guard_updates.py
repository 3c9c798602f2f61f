"""Whether an UPDATE has moved a covered row out from under what covered it."""

from __future__ import annotations

from collections.abc import Iterator

from ..base.sql import FALSE, TRUE, all_of, any_of, operator
from ..model.catalog import Table
from ..model.relations import Step, stored_in
from .guard_facts import UNKNOWN_ID
from .guard_rows import AS_PASSED, GuardScope, PassedRows


def owning_steps(scope: GuardScope, table: Table) -> list[Step]:
    """The relations through which a covered row of the table covers others."""
    if scope.passed_on(table) == FALSE and not scope.covering_owners(table):
        return []
    edges = scope.graph.edges_from(table)
    return [Step(edge, table, edge.child.table, down=True) for edge in edges if edge.owns]


def lets_go_of_children(scope: GuardScope, rows: PassedRows) -> str:
    """True for an old row `t` whose children would no longer find it."""
    steps = owning_steps(scope, rows.table)
    return rows.has_changed([name for step in steps for name in step.edge.parent.columns])


def lost_own_cover(scope: GuardScope, rows: PassedRows, old: str) -> str:
    """True if a hold or a minimum that named an `old` row names it no more, or for less long."""
    return any_of(
        *(
            f"EXISTS (SELECT FROM (SELECT t.{AS_PASSED}, {value} AS was FROM {old} AS t"
            f" WHERE {applied} OFFSET 0) AS o"
            f" WHERE NOT EXISTS (SELECT FROM ({rows.new('o')}) AS t WHERE {still_applies}))"
            for applied, value, still_applies in _reasons(scope, rows.table)
            if still_applies != TRUE
        )
    )


def _reasons(scope: GuardScope, table: Table) -> Iterator[tuple[str, str, str]]:
    """Whether each applied to the old row, a value of that row, and a test of the new row on it."""
    for way in scope.ways_held(table):
        applied = all_of(way.is_inside, way.is_held)
        if way.id is None:
            yield applied, "NULL", way.is_inside
        elif way.id.sql == UNKNOWN_ID:
            yield applied, "NULL", FALSE
        else:
            is_same = f"{way.id.sql} {operator(way.id.operators, '=')} o.was"
            yield applied, way.id.sql, all_of(way.is_inside, is_same)
    for minimum in scope.minimums_of(table):
        keeps, time = scope.kept_by_minimum(table, [minimum]), minimum.clock.as_time
        inside = stored_in("t", table, scope.catalog.oids_of(minimum.table))
        yield keeps, time, all_of(inside, minimum.keeps, f"({time} < o.was) IS NOT TRUE")
