"""Foreign keys and links, as one graph of what a removal does to other tables."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..base.errors import WRONG_STATE, Refusal
from ..base.sql import FALSE, TRUE, all_of, identifier, is_true
from .catalog import Binding, Catalog, Table, being_detached
from .expression import Expression, columns_of, with_aliases
from .facts import Facts, KeyFact, LinkFact, StoredExpression

Node = TypeVar("Node", bound=Hashable)

# A default as PostgreSQL prints it, if it has only literals and casts.
_CONSTANT = r"""(?:[-+ ().0-9]|'[^'\\]*'|::[a-z_][a-z0-9_ .]*(?![a-z0-9_ .])|::"[^"]*")+"""


class End(NamedTuple):
    """One side of a relation. A key on a partition counts as its root's, for some rows only."""

    table: Table
    oids: frozenset[int]
    columns: tuple[str, ...]


class Edge(NamedTuple):
    name: str
    parent: End
    child: End
    # What removing the parent does: cascade, set_null, protect or ignore.
    action: str
    # Whether a hold on the parent covers the child.
    owns: bool
    # Whether a child under a policy of its own keeps the parent until it has expired too.
    waits: bool
    # The condition over `p` and `c`.
    condition: str
    # The key's equality operator, where all its columns share one name for it.
    operator: str | None
    is_key: bool
    # Whose rights limit its use; None for a plain foreign key.
    author: str | None = None
    search_path: str | None = None
    # The child's columns that set_null writes, and a test for the parent `t` that they then name.
    unsets: tuple[str, ...] = ()
    is_fallback: str = FALSE
    # Whether PostgreSQL would delete the children unasked.
    cascades_itself: bool = False
    # Not without a key, nor with a PERIOD key, whose child may span several parents.
    has_one_parent: bool = False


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
        self._referenced = {
            (catalog.tables[key["parent"]].root, column)
            for key in catalog.keys
            if key["parent"] in catalog.tables
            # A row that moves out of a referenced partition is deleted from it, and that cascades.
            for column in key["parent_columns"] + key["routing_columns"]
        }
        self._stale: list[tuple[frozenset[int], Refusal]] = []
        keys = [k for k in catalog.keys if {k["parent"], k["child"]} <= catalog.tables.keys()]
        edges = [self._key_edge(key) for key in keys]
        # A link that names its key comes last, so that it overrides one that does not.
        for link in sorted(catalog.links, key=lambda link: bool(link["foreign_key"])):
            edges = self._with_link(edges, link)
        self.edges = _merged(edges)
        for key in keys:
            ends = catalog.tables[key["parent"]], catalog.tables[key["child"]]
            for end in ends:
                if end.is_detaching:
                    self._stale.append((ends[0].family | ends[1].family, being_detached(end.name)))

    def is_referenced(self, table: Table, column: str) -> bool:
        roots = {self.catalog.tables[oid].root for oid in table.family}
        changed = table.changed_with([column])
        return any((root, name) in self._referenced for root in roots for name in changed)

    def children(self, table: Table) -> list[Step]:
        self.check_links(table)
        return [
            Step(edge, table, edge.child.table, down=True)
            for edge in self.edges
            if edge.action != "ignore" and not edge.parent.oids.isdisjoint(table.family)
        ]

    def owners(self, table: Table) -> list[Step]:
        self.check_links(table)
        return [
            Step(edge, table, edge.parent.table, down=False)
            for edge in self.edges
            if edge.owns and not edge.child.oids.isdisjoint(table.family)
        ]

    def check_links(self, table: Table) -> None:
        for oids, refusal in self._stale:
            if oids & table.family:
                raise refusal

    def _end(self, oid: int, columns: Iterable[str], is_key: bool) -> End:
        table = self.catalog.tables[oid]
        # A foreign key does not extend to tables that merely inherit.
        oids = frozenset({oid}) if is_key and table.kind != "p" else table.family
        return End(self.catalog.tables[table.root], oids, tuple(columns))

    def _key_edge(self, key: KeyFact) -> Edge:
        parent = self._end(key["parent"], key["parent_columns"], is_key=True)
        child = self._end(key["child"], key["child_columns"], is_key=True)
        pairs = [self._comparison(key, place) for place in range(len(parent.columns))]
        action = {"c": "cascade", "n": "set_null", "d": "set_null"}.get(key["on_delete"], "protect")
        if action == "set_null" and not self._can_unset(key):
            action = "protect"
        plain = len(set(key["operators"])) == 1 and not any(
            "COLLATE" in pair or "CAST(" in pair for pair in pairs
        )
        return Edge(
            name=key["name"],
            parent=parent,
            child=child,
            action=action,
            owns=action == "cascade",
            waits=action != "protect",
            condition=all_of(*pairs),
            operator=key["operators"][0] if plain else None,
            is_key=True,
            unsets=tuple(column["name"] for column in key["unset"] or ()),
            is_fallback=self._is_fallback(key) if key["on_delete"] == "d" else FALSE,
            cascades_itself=action == "cascade" and key["acts"],
            has_one_parent="&&" not in key["operators"],
        )

    def _comparison(self, key: KeyFact, place: int) -> str:
        """One pair of columns, in the type and the collation that the key's own triggers use."""
        parent = self.catalog.tables[key["parent"]].column(key["parent_columns"][place])
        child = self.catalog.tables[key["child"]].column(key["child_columns"][place])
        left, right = f"p.{identifier(parent.name)}", f"c.{identifier(child.name)}"
        types = {column.type.replace("character varying", "text") for column in (parent, child)}
        if len(types) > 1 and (operand := key["operand_types"][place]):
            left, right = f"CAST({left} AS {operand})", f"CAST({right} AS {operand})"
        deciding = child if child.nondeterministic and not parent.nondeterministic else parent
        collate = f" COLLATE {deciding.collation}" if deciding.collation else ""
        return f"{left} {key['operators'][place]} {right}{collate}"

    def _can_unset(self, key: KeyFact) -> bool:
        """No, if it would fail, not happen, or spread through another key's ON UPDATE."""
        child = self.catalog.tables[key["child"]]
        for column in key["unset"] or ():
            becomes_null = key["on_delete"] == "n" or column["default"] is None
            required = column["required"] or child.column(column["name"]).not_null
            if (becomes_null and required) or self.is_referenced(child, column["name"]):
                return False
        return bool(key["acts"])

    def _is_fallback(self, key: KeyFact) -> str:
        """Without the row that SET DEFAULT points children at, no other parent could be removed."""
        child, tests = self.catalog.tables[key["child"]], []
        for column in key["unset"] or ():
            if not re.fullmatch(_CONSTANT, column["default"] or ""):
                return FALSE
            place = key["child_columns"].index(column["name"])
            value = f"CAST({column['default']} AS {child.column(column['name']).type})"
            referenced = identifier(key["parent_columns"][place])
            tests.append(f"t.{referenced} {key['operators'][place]} {value}")
        return is_true(all_of(*tests))

    def _with_link(self, edges: list[Edge], link: LinkFact) -> list[Edge]:
        parent, child = Binding(**link["parent"]), Binding(**link["child"])
        above, below = self.catalog.oids_of(parent), self.catalog.oids_of(child)
        mend = f"Declare the link from {parent.name} to {child.name} again, or drop it."
        stale = [binding.refusal(mend) for binding in (parent, child) if binding.is_stale]
        if stale:
            self._stale.append((above | below, stale[0]))
            return edges
        if not (above and below):
            return edges
        action = "cascade" if link["action"] == "delete" else link["action"]
        if link["match"]:
            return [*edges, self._match_edge(link, link["match"], action)]
        named = [
            edge
            for edge in edges
            if edge.is_key
            and edge.parent.oids <= above
            and edge.child.oids <= below
            and link["foreign_key"] in (None, edge.name)
        ]
        if not named:
            key = f'foreign key "{link["foreign_key"]}"' if link["foreign_key"] else "foreign key"
            missing = f"table {child.name} has no {key} to {parent.name}"
            hint = f"{mend} A relation without a key needs match."
            self._stale.append((above | below, Refusal(missing, hint=hint, sqlstate=WRONG_STATE)))
        return [self._overridden(e, action, link) if e in named else e for e in edges]

    def _overridden(self, edge: Edge, action: str, link: LinkFact) -> Edge:
        declared = next(
            key["on_delete"]
            for key in self.catalog.keys
            if key["name"] == edge.name and key["child"] in edge.child.oids
        )
        if action == "ignore" and declared not in "ar":
            refusal = Refusal(
                f'foreign key "{edge.name}" cannot be ignored',
                detail="PostgreSQL would still change the child, with no holds and no audit.",
                hint="Only a NO ACTION or RESTRICT key can be; name one with foreign_key.",
                sqlstate=WRONG_STATE,
            )
            self._stale.append((edge.parent.oids, refusal))
        owns = declared == "c" or action == "cascade"
        author = link["author"] if action == "cascade" else None
        return edge._replace(action=action, owns=owns, waits=False, author=author)

    def _match_edge(self, link: LinkFact, stored: StoredExpression, action: str) -> Edge:
        match = Expression.of(stored)
        parent, child = (
            self._end(end["oid"] or 0, columns_of(match.sql, alias), is_key=False)
            for end, alias in ((link["parent"], "p"), (link["child"], "c"))
        )
        return Edge(
            name=f"link from {link['parent']['name']} to {link['child']['name']}",
            parent=parent,
            child=child,
            action=action,
            owns=action == "cascade",
            waits=False,
            condition=match.sql,
            operator=None,
            is_key=False,
            author=link["author"],
            search_path=link["search_path"] if match.calls or match.is_volatile else None,
        )


def _merged(edges: list[Edge]) -> list[Edge]:
    """Make one edge of the same key declared on many partitions."""
    merged: dict[Edge, Edge] = {}
    for edge in edges:
        shape = edge._replace(name="", child=edge.child._replace(oids=frozenset()))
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
