"""The routes of a kind in the order in which their rules run, and what each may wait for."""

from __future__ import annotations

from typing import TypedDict

from ..base.errors import Refusal
from ..model.catalog import Table
from ..model.facts import Facts, PolicyFact, Query
from ..model.relations import Graph, reachable
from ..rules.erasing import requested_rows
from ..rules.hold_scope import HoldScope
from ..rules.requested_rows import RequestedRows
from ..rules.routes import NO_RULE, Route, label
from ..rules.stays import needed_by, removed_with
from .looking import counting_query, pending_ids_query


class OrderedRoute(TypedDict):
    """The type retention._route."""

    name: str
    target: str
    action: str
    id: str | None
    # For delete and clear.
    rule: PolicyFact | None
    # The table whose rule implies this one.
    implied_by: str | None
    # True if it has no rule, but a delete elsewhere cascades to its table or unsets a key there.
    is_reached: bool
    # True if that is along the subject's own column, and so takes care of all its rows.
    is_taken_care_of: bool
    # The routes whose rows can keep its own from going, however indirectly.
    waits_on: list[str]
    # Finds the ids that have rows left, or in a plan counts those rows. `problem` says why not.
    query: Query | None
    problem: str | None


def ordered_routes(facts: Facts) -> list[OrderedRoute]:
    graph = Graph(facts)
    rows = requested_rows(HoldScope(graph, ""))
    routes = rows.routes.all
    before = {route: _goes_before(graph, rows, route) for route in routes}
    removed = {r: removed_with(graph, r.table) for r in routes if r.action == "delete"}
    arrivals = [
        (route, step)
        for route, tables in removed.items()
        for table in tables
        for step in graph.children(table)
        if step.edge.action != "protect"
    ]
    ordered = _in_order(routes, before)
    answer: list[OrderedRoute] = []
    for place, route in enumerate(ordered):
        ways = [(r, s) for r, s in arrivals if route.action == NO_RULE and s.target is route.table]
        waits_on = reachable([*before[route], *(remover for remover, _ in ways)], before)
        read = route.found_by(route.table)
        rule = route.rule if route.action in ("delete", "clear") else None
        if rule and route.action == "delete":
            rule = _taking_along(rule, route, ordered[:place], before)
        query, problem = _query(graph, rows, route)
        answer.append(
            {
                "name": route.name,
                "target": route.table.name,
                "action": route.action,
                "id": label(route.subject, not route.steps) if route.subject else None,
                "rule": rule,
                "implied_by": route.implied_by.parent.table.name if route.implied_by else None,
                "is_reached": bool(ways),
                "is_taken_care_of": any(read <= set(s.edge.child.columns) for _, s in ways),
                "waits_on": sorted(other.name for other in waits_on),
                "query": query,
                "problem": problem,
            }
        )
    return answer


def _query(graph: Graph, rows: RequestedRows, route: Route) -> tuple[Query | None, str | None]:
    scope = HoldScope(graph, route.author)
    own = RequestedRows(scope, rows.routes, rows.is_plan)
    try:
        statement = (counting_query if rows.is_plan else pending_ids_query)(own, route)
        return {"statement": statement, **scope.needs()}, None
    except Refusal as refusal:
        return None, refusal.message


def _goes_before(graph: Graph, rows: RequestedRows, route: Route) -> list[Route]:
    """The other routes that this one's rule would find in its way."""
    if route.action not in ("delete", "clear"):
        return []
    others = [other for other in rows.routes.all if other != route and other.action != "keep"]
    removed = removed_with(graph, route.table) if route.action == "delete" else []
    steps = [step for table in removed for step in graph.children(table)]
    changes: list[tuple[Table, set[str] | None]] = [(table, None) for table in removed]
    changes = changes or [(route.table, route.overwritten)]
    unset = [(s.target, set(s.edge.unsets)) for s in steps if s.edge.action == "set_null"]

    def is_in_the_way(other: Route) -> bool:
        return any(step.target.family & other.oids for step in steps) or any(
            stay.on.family & table.family and not stay.allows(written)
            for stay in needed_by(rows, other, route)
            for table, written in (*changes, *unset)
        )

    return [other for other in others if is_in_the_way(other)]


def _in_order(routes: list[Route], before: dict[Route, list[Route]]) -> list[Route]:
    """Each after those in its way. In a cycle, the one with the most in its way is last."""
    ordered: list[Route] = []
    seen: set[Route] = set()

    def rank(route: Route) -> tuple[bool, int, bool, str]:
        is_declared = bool(route.subject and route.subject.declared and not route.steps)
        return route.action != "clear", -len(before[route]), not is_declared, route.name

    def visit(route: Route) -> None:
        if route not in seen:
            seen.add(route)
            for other in sorted(before[route], key=rank):
                visit(other)
            ordered.append(route)

    for route in sorted(routes, key=rank):
        visit(route)
    return ordered


def _taking_along(
    rule: PolicyFact, route: Route, earlier: list[Route], before: dict[Route, list[Route]]
) -> PolicyFact:
    """Name the earlier rules that are in a cycle with this one, and so cannot finish alone."""
    following: dict[Route, list[Route]] = {}
    for later in reachable([route], before):
        for other in before[later]:
            following.setdefault(other, []).append(later)
    cycle = reachable([route], following)
    names = [
        other.name
        for other in earlier
        if other in cycle and other.action == "delete"
        if other.subject and not other.subject.id.reads
    ]
    compiled = rule["compiled"]
    return {
        **rule,
        "compiled": {**compiled, "erasure": {**compiled["erasure"], "takes_along": names}},
    }
