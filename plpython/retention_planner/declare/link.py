"""Checks on a link that is being declared or dropped."""

from __future__ import annotations

from ..base.errors import Refusal
from ..model.doubts import without_doubts
from ..model.expression import columns_of
from ..model.facts import Facts, StoredExpression
from ..model.relations import Graph
from ..rules.hold_scope import HoldScope


def check_link(facts: Facts, parent: int, match: StoredExpression | None) -> None:
    for alias, role in (("p", "parent"), ("c", "child")) if match else ():
        columns = columns_of(match["sql"], alias) if match else ()
        if not columns or "*" in columns:
            raise Refusal(
                f"match names no column of the {role}",
                detail="Every child would belong to every parent.",
                hint="Compare columns of p and c, as in 'c.event_id = p.id'.",
            )
    # Two links that use one replaced function must be declared again one at a time.
    graph = Graph(without_doubts(facts))
    graph.children(graph.catalog.tables[parent])


def hold_routes(facts: Facts, table: int | None) -> list[str]:
    """Each way by which an active hold reaches the table along a relation."""
    around = HoldScope(Graph({**without_doubts(facts), "minimums": []}), "")
    catalog = around.catalog
    if table not in catalog.tables:
        return []
    try:
        steps = around.graph.owners(catalog.tables[table])
        routes = [
            f"{s.target.name} {s.edge.condition}" for s in steps if around.is_coverable(s.target)
        ]
        subjects = catalog.subjects_of(catalog.tables[table])
    except Refusal:
        # Nothing can run through a stale declaration, and dropping it must stay possible.
        return []
    return routes + [f"{s.kind} {s.id.sql}" for s in subjects if s.kind in catalog.held_kinds]


def minimum_routes(facts: Facts, table: int | None) -> list[str]:
    """Each relation along which a minimum reaches the table."""
    around = HoldScope(Graph({**without_doubts(facts), "held_kinds": [], "held_tables": []}), "")
    if table not in around.catalog.tables:
        return []
    try:
        steps = around.covering_owners(around.catalog.tables[table])
    except Refusal:
        return []
    return [f"{step.target.name} {step.edge.condition}" for step in steps]
