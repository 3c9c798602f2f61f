"""Checks on a link that is being declared or dropped."""

from __future__ import annotations

from .catalog import Json
from .errors import Refusal
from .expressions import columns_of
from .graph import Graph
from .scene import Surroundings


def check(facts: Json, parent: int, match: Json | None) -> None:
    for alias, role in (("p", "parent"), ("c", "child")) if match else ():
        columns = columns_of(match["sql"], alias) if match else ()
        if not columns or "*" in columns:
            raise Refusal(
                f"match names no column of the {role}",
                detail="Every child would belong to every parent.",
                hint="Compare columns of p and c, as in 'c.event_id = p.id'.",
            )
    graph = Graph(facts)
    graph.children(graph.catalog.tables[parent])


def hold_routes(facts: Json, table: int | None) -> list[str]:
    around = Surroundings(Graph(facts), "")
    if table not in around.catalog.tables:
        return []
    try:
        steps = around.covering_owners(around.catalog.tables[table])
    except Refusal:
        # Nothing can run through a stale declaration, and dropping it must stay possible.
        return []
    return [f"{step.target.name} {step.edge.condition}" for step in steps]
