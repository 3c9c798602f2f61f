"""What an erasure's rule changes about a removal: its rows, its relations, and what keeps rows."""

from __future__ import annotations

from ..base.errors import WRONG_STATE, Refusal
from ..base.sql import all_of, not_true
from ..model.edges import Edge
from ..model.policy import Policy
from ..model.relations import Step
from .hold_scope import HoldScope
from .requested_rows import RequestedRows
from .routes import Route, Routes
from .stays import kept_by_rules, needed_by


def requested_rows(scope: HoldScope) -> RequestedRows:
    """In a plan, this also takes from the scope's graph the keys of rows that it has cleared."""
    erasure = scope.catalog.erasure
    if not erasure:
        raise Refusal("an erasure's rule is used outside an erasure", sqlstate=WRONG_STATE)
    rows = RequestedRows(scope, Routes(scope.graph, erasure), erasure["is_plan"])
    if rows.is_plan:
        import copy  # Only a plan of an erasure should pay for loading it.

        scope.graph = copy.copy(scope.graph)
        scope.graph.set_edges([_unless_cleared(rows, edge) for edge in scope.graph.edges])
    return rows


def take_part(scope: HoldScope, policy: Policy) -> tuple[RequestedRows, Route]:
    """Make the scope that of the rule. Returns how its rows are found."""
    rows = requested_rows(scope)
    route = next((r for r in rows.routes.all if r.rule and r.name == policy.name), None)
    if not route or route.action != policy.type:
        raise Refusal(f'rule "{policy.name}" no longer applies', sqlstate=WRONG_STATE)
    scope.stays += kept_by_rules(rows)
    scope.stays += (stay for other in rows.routes.all for stay in needed_by(rows, other, route))
    return rows, route


def _unless_cleared(rows: RequestedRows, edge: Edge) -> Edge:
    written = {
        name
        for route in rows.routes.all
        if route.oids & edge.child.oids
        for name in route.overwritten.intersection(edge.child.columns)
    }
    if not written:
        return edge
    return edge._replace(
        condition=all_of(edge.condition, rows.unmarked("c", written)), operator=None
    )


def through_cycles(rows: RequestedRows, policy: Policy, step: Step) -> list[Step]:
    """Rows that refer to each other can only go in one statement.

    So a key cascades to the rows that the other rules of its cycle are to delete, and protects as
    before where the child is any other row.
    """
    edge = step.edge
    routes = [r for r in rows.routes.all if r.name in policy.takes_along and r.table is step.target]
    is_linked = any(k["name"] == edge.name and k["link_action"] for k in rows.scope.catalog.keys)
    if not (routes and edge.is_key and edge.action == "protect") or is_linked:
        return [step]
    doomed = " UNION ALL ".join(
        f"SELECT t.tableoid, t.ctid FROM {r.table.name} AS t WHERE {rows.found(r)}" for r in routes
    )
    is_doomed = f"(c.tableoid, c.ctid) = ANY ({doomed})"
    edge = edge._replace(operator=None, acts_itself=False)
    parts = (
        edge._replace(condition=all_of(edge.condition, is_doomed), action="cascade"),
        edge._replace(condition=all_of(edge.condition, not_true(is_doomed))),
    )
    return [step._replace(edge=part) for part in parts]
