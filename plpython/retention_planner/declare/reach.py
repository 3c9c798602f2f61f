"""The policies on some related tables, and the relations that the removals of each would follow."""

from __future__ import annotations

from typing import NamedTuple

from ..base.errors import Refusal
from ..model.catalog import Binding
from ..model.facts import Facts, StoredPolicy
from ..model.relations import Graph, Step


class Declared(NamedTuple):
    name: str
    type: str
    compiled: StoredPolicy
    table: int | None
    # Every table whose rows it is about.
    oids: frozenset[int]


class Reach:
    def __init__(self, facts: Facts) -> None:
        self._graph = Graph(facts)
        self._steps: dict[str, list[Step]] = {}
        self.policies = [
            Declared(
                fact["name"],
                fact["type"],
                fact["compiled"],
                fact["table"]["oid"],
                self._graph.catalog.oids_of(Binding(**fact["table"])),
            )
            for fact in facts["policies"]
        ]

    def removing(self, oids: frozenset[int]) -> list[Declared]:
        return [p for p in self.policies if p.type != "clear" and p.oids & oids]

    def steps(self, policy: Declared) -> list[Step]:
        """The steps on which the policy deletes or unsets children, at any depth."""
        if policy.name not in self._steps:
            table = self._graph.catalog.tables.get(policy.table or 0)
            queue = [table] if table and policy.type != "clear" else []
            steps = self._steps[policy.name] = []
            for parent in queue:
                try:
                    children = self._graph.children(parent)
                except Refusal:
                    # A stale link stops the policy, and mending the link is judged in its turn.
                    continue
                for step in children:
                    if step.edge.action in ("cascade", "set_null"):
                        steps.append(step)
                    if step.edge.action == "cascade" and step.target not in queue:
                        queue.append(step.target)
        return self._steps[policy.name]
