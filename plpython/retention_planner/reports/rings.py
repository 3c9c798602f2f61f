"""Rows that refer to each other in a ring, so that none of them can be the first to go."""

from __future__ import annotations

from ..base.sql import FALSE
from ..model.catalog import Table
from ..model.relations import Step, by_target, reachable
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, union_all
from ..rules.spreading import along

# A walk that has not ended after so many rows is taken for a ring, which bounds the search.
MOST_ROWS = 1000


def is_in_ring(statement: Statement, scope: RemovalScope, step: Step, readable: list[int]) -> str:
    """True for a child `t` that its parents in other tables, and theirs, lead back to."""
    start = step.target
    steps = [] if start in scope.removed_from else _steps_back_to(scope, start, readable)
    is_on_the_way = any(up.edge == step.edge for up in steps)
    # If removing the child takes its parent along, the child's policy takes the whole ring.
    cascades = _children([up for up in steps if up.edge.action == "cascade"])
    if not is_on_the_way or step.source in reachable([start], cascades):
        return FALSE
    return returns(statement, start, steps)


def returns(statement: Statement, start: Table, steps: list[Step]) -> str:
    """True for a row `t` from which the steps lead back to itself."""
    numbers = {table: n for n, table in enumerate(by_target(steps))}
    moves = [
        f"SELECT {numbers[up.target]}, t.tableoid, t.ctid, false"
        f" {along(statement, up)} AND known.n = {numbers[up.source]}"
        for up in steps
    ]
    return (
        f"(WITH RECURSIVE ring AS (SELECT {numbers[start]} AS n, t.tableoid, t.ctid, true AS first"
        " UNION SELECT moved.* FROM ring AS known,"
        f" LATERAL ({union_all(moves)} OFFSET 0) AS moved)"
        f" SELECT count(*) = {MOST_ROWS} OR count(*) > count(DISTINCT (n, tableoid, ctid))"
        f" FROM (SELECT * FROM ring LIMIT {MOST_ROWS}) AS r)"
    )


def _steps_back_to(scope: RemovalScope, start: Table, readable: list[int]) -> list[Step]:
    """The protecting and cascading keys that lead up from a table, and back to it."""
    tables, steps = [start], []
    for table in tables:
        for up in scope.graph.parents(table):
            binds = up.edge.action in ("protect", "cascade") and up.edge.is_key
            if binds and up.target is not table and up.target.oid in readable:
                steps.append(up)
                if up.target not in tables:
                    tables.append(up.target)
    below = _children(steps)
    leads_back = reachable(below.get(start, ()), below)
    return [up for up in steps if up.target in leads_back]


def _children(steps_up: list[Step]) -> dict[Table, list[Table]]:
    return {table: [up.source for up in into] for table, into in by_target(steps_up).items()}
