"""An offload as a removal: a delete from an archive, with two more reasons for a row to stay.

An open erasure request keeps its subject's rows as a hold would, since no erasure reaches a file.
And a row stays while it owns an archived row, since that is how holds and erasures find the latter.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypedDict

from ..archive.tables import ArchiveFact, archives_among
from ..archive.unknown_owners import as_minimum, doubts
from ..base.sql import FALSE, TRUE
from ..model.destination import ARCHIVED_AT
from ..model.edges import Edge
from ..model.facts import MinimumFact, RemovalFacts
from ..model.relations import Graph
from ..rules.removal_scope import RemovalScope


class OffloadFacts(TypedDict):
    """What retention._offload_facts() returns."""

    facts: RemovalFacts
    archives: list[ArchiveFact]
    # The kinds of subject that have an open erasure request.
    requested_kinds: list[str]
    underestimated: list[int]


class OffloadScope(RemovalScope):
    def __init__(self, given: OffloadFacts, relation: int | None = None) -> None:
        """`relation` narrows it to one former partition."""
        facts, kinds = given["facts"], given["requested_kinds"]
        facts = {
            **facts,
            "policy": {**facts["policy"], "archive": None},
            "policies": [],
            "held_kinds": [*facts["held_kinds"], *kinds],
            "minimums": [*facts["minimums"], *keeping_ownerless(given, kinds)],
        }
        if relation not in (None, facts["policy"]["table"]["oid"]):
            facts = _as_partition(facts, relation)
        self._requested_kinds = kinds
        graph = Graph(facts)
        graph.set_edges(_protecting(graph.edges))
        super().__init__(facts, graph, given["underestimated"])

    def held_ids(self, kind: str, type_: str, field: str, source: str = "holds") -> str:
        ids = super().held_ids(kind, type_, field, source)
        if kind not in self._requested_kinds:
            return ids
        return f"({ids} || {super().held_ids(kind, type_, field, 'requests')})"

    @contextmanager
    def without_requests(self) -> Iterator[None]:
        before, self._requested_kinds = self._requested_kinds, []
        try:
            yield
        finally:
            self._requested_kinds = before


def keeping_ownerless(given: OffloadFacts, kinds: Sequence[str]) -> Iterator[MinimumFact]:
    """What keeps the rows that no longer show to which subject of these kinds they belong."""
    if not kinds:
        return
    graph = Graph(given["facts"])
    for archive in archives_among(graph.catalog, given["archives"]):
        for doubt in doubts(graph, archive):
            if doubt.test != FALSE and not doubt.kinds.isdisjoint(kinds):
                yield as_minimum(doubt, "an erasure request", TRUE)


def _as_partition(facts: RemovalFacts, member: int | None) -> RemovalFacts:
    """A former partition has its archive's columns, and so can be read as a partition of it."""
    archive = facts["policy"]["table"]["oid"] or 0
    return {
        **facts,
        "relation": member,
        "tables": [
            {**table, "root": archive, "columns": None} if table["oid"] == member else table
            for table in facts["tables"]
        ],
    }


def _protecting(edges: Sequence[Edge]) -> list[Edge]:
    """Nothing goes along with a row, since it would not be in the file."""
    return [
        edge._replace(action="protect", waits=False, insists=True)
        if edge.owns or edge.action != "ignore"
        else edge
        for edge in edges
        # Such a key only lets rows that were archived together expire together.
        if ARCHIVED_AT not in edge.child.columns
    ]
