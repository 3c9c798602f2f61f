"""Foreign keys and links, as one graph of what a removal does to other tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..base.errors import WRONG_STATE, Refusal
from ..base.sql import TRUE, all_of
from .catalog import Binding, Catalog, Table, being_detached
from .edges import Edge, End, of_key, of_match, unset_columns
from .expression import Expression, with_aliases
from .facts import Facts, KeyFact, LinkFact

Node = TypeVar("Node", bound=Hashable)


class Step(NamedTuple):
    """An edge, followed in one direction from one table."""

    edge: Edge
    source: Table
    target: Table
    down: bool

    @property
    def back(self) -> Step:
        return Step(self.edge, self.target, self.source, not self.down)

    @property
    def ends(self) -> tuple[End, End]:
        edge = self.edge
        return (edge.parent, edge.child) if self.down else (edge.child, edge.parent)

    def on(self, source: str = "s", target: str = "t") -> str:
        parent, child = (source, target) if self.down else (target, source)
        return all_of(
            with_aliases(self.edge.condition, {"p": parent, "c": child}),
            stored_in(source, self.source, self.ends[0].oids),
            stored_in(target, self.target, self.ends[1].oids),
        )


def stored_in(alias: str, table: Table, oids: frozenset[int]) -> str:
    if table.family <= oids:
        return TRUE
    return (
        f"{alias}.tableoid = ANY ('{{{','.join(map(str, sorted(oids & table.family)))}}}'::oid[])"
    )


class Graph:
    def __init__(self, facts: Facts) -> None:
        self.catalog = catalog = Catalog(facts)
        # For each table, why its relations cannot be relied on.
        self._unreliable: dict[int, Refusal] = {}
        keys = [k for k in catalog.keys if {k["parent"], k["child"]} <= catalog.tables.keys()]
        links = [link for link in catalog.links if self._is_usable(link, keys)]
        matches = [of_match(catalog, link, link["match"]) for link in links if link["match"]]
        self.set_edges(_merged([*(of_key(catalog, key) for key in keys), *matches]))
        for key in keys:
            self._check_key(key)

    def set_edges(self, edges: list[Edge]) -> None:
        self.edges = edges
        self._by_parent: dict[int, list[int]] = defaultdict(list)
        self._by_child: dict[int, list[int]] = defaultdict(list)
        for number, edge in enumerate(self.edges):
            for oid in edge.parent.oids:
                self._by_parent[oid].append(number)
            for oid in edge.child.oids:
                self._by_child[oid].append(number)

    def edges_from(self, table: Table) -> list[Edge]:
        """The edges whose parents are rows of the table."""
        return self._edges_at(table, self._by_parent)

    def edges_into(self, table: Table) -> list[Edge]:
        return self._edges_at(table, self._by_child)

    def _edges_at(self, table: Table, numbers: Mapping[int, list[int]]) -> list[Edge]:
        found = {number for oid in table.family for number in numbers.get(oid, ())}
        return [self.edges[number] for number in sorted(found)]

    def children(self, table: Table) -> list[Step]:
        self.check_links(table)
        edges = (edge for edge in self.edges_from(table) if edge.action != "ignore")
        return [Step(edge, table, edge.child.table, down=True) for edge in edges]

    def parents(self, table: Table) -> list[Step]:
        self.check_links(table)
        return [Step(edge, table, edge.parent.table, down=False) for edge in self.edges_into(table)]

    def owners(self, table: Table) -> list[Step]:
        return [step for step in self.parents(table) if step.edge.owns]

    def check_links(self, table: Table) -> None:
        for oid in sorted(table.family & self._unreliable.keys()):
            raise self._unreliable[oid]

    def _distrust(self, oids: Iterable[int], refusal: Refusal) -> None:
        for oid in oids:
            self._unreliable.setdefault(oid, refusal)

    def _is_usable(self, link: LinkFact, keys: Sequence[KeyFact]) -> bool:
        parent, child = Binding(**link["parent"]), Binding(**link["child"])
        above, below = self.catalog.oids_of(parent), self.catalog.oids_of(child)
        mend = f"Declare the link from {parent.name} to {child.name} again, or drop it."
        for binding in (parent, child):
            if binding.is_stale:
                self._distrust(above | below, binding.refusal(mend))
                return False
        if not (above and below):
            return False
        if link["match"]:
            try:
                Expression.of(link["match"]).check_meaning(
                    f"link from {parent.name} to {child.name}"
                )
            except Refusal as refusal:
                self._distrust(above | below, refusal)
                return False
        elif not any(
            key["child"] in below
            and key["parent"] in above
            and link["foreign_key"] in (None, key["name"])
            for key in keys
        ):
            key = f'foreign key "{link["foreign_key"]}"' if link["foreign_key"] else "foreign key"
            missing = f"table {child.name} has no {key} to {parent.name}"
            hint = f"{mend} A relation without a key needs match."
            self._distrust(above | below, Refusal(missing, hint=hint, sqlstate=WRONG_STATE))
        return True

    def _check_key(self, key: KeyFact) -> None:
        parent, child = self.catalog.tables[key["parent"]], self.catalog.tables[key["child"]]
        for end in (parent, child):
            if end.is_detaching:
                self._distrust(parent.family | child.family, being_detached(end.name))
        if refusal := _misfit_link(self.catalog, key):
            self._distrust(parent.family, refusal)


def _misfit_link(catalog: Catalog, key: KeyFact) -> Refusal | None:
    if key["link_action"] == "ignore" and key["on_delete"] not in "ar":
        return Refusal(
            f'foreign key "{key["name"]}" cannot be ignored',
            detail="PostgreSQL would still change the child, with no holds and no audit.",
            hint="Only a NO ACTION or RESTRICT key can be; name one with foreign_key.",
            sqlstate=WRONG_STATE,
        )
    if key["link_action"] == "set_null" and not unset_columns(catalog, key):
        return Refusal(
            f'foreign key "{key["name"]}" cannot be set to NULL',
            detail="Its columns are NOT NULL, or other rows refer to them.",
            hint="Use a delete link, or name another key with foreign_key.",
            sqlstate=WRONG_STATE,
        )
    return None


def _merged(edges: list[Edge]) -> list[Edge]:
    """Make one edge of the same key declared on many partitions."""
    merged: dict[Edge, Edge] = {}
    for edge in edges:
        child = edge.child._replace(oids=frozenset())
        shape = edge._replace(name="", is_indexed=True, is_sorted=True, child=child)
        first = merged.setdefault(shape, edge)
        oids = first.child.oids | edge.child.oids
        merged[shape] = first._replace(child=first.child._replace(oids=oids))
    return list(merged.values())


def reachable(starts: Iterable[Node], following: Mapping[Node, Sequence[Node]]) -> dict[Node, int]:
    """Each node that can be reached, nearest first, with its distance."""
    distances = dict.fromkeys(starts, 0)
    queue = list(distances)
    for node in queue:
        for following_node in following.get(node, ()):
            if following_node not in distances:
                distances[following_node] = distances[node] + 1
                queue.append(following_node)
    return distances


def components(starts: Iterable[Table], steps: Sequence[Step]) -> list[list[Table]]:
    """The tables that `steps` reach, each after all that lead to it, and each cycle as one."""
    following: dict[Table, list[Table]] = {}
    for step in steps:
        following.setdefault(step.source, []).append(step.target)
    reach = {table: reachable([table], following) for table in reachable(starts, following)}
    groups: dict[frozenset[Table], list[Table]] = {}
    # A table reaches strictly more than any table below it that does not lead back.
    for table in sorted(reach, key=lambda table: -len(reach[table])):
        groups.setdefault(frozenset(reach[table]), []).append(table)
    return list(groups.values())


def by_target(steps: Iterable[Step]) -> Mapping[Table, list[Step]]:
    """The steps that lead to each table; none for a table that is not named."""
    arriving: dict[Table, list[Step]] = defaultdict(list)
    for step in steps:
        arriving[step.target].append(step)
    return arriving


def steps_within(component: Sequence[Table], arriving: Mapping[Table, list[Step]]) -> list[Step]:
    """The steps that make one of `components` a cycle."""
    return [step for table in component for step in arriving[table] if step.source in component]
