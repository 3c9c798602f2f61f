"""The ways in which an erasure finds a subject's rows, each with its rule or with none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..base.errors import WRONG_STATE, Refusal
from ..model.catalog import Binding, Subject, Table
from ..model.edges import Edge
from ..model.facts import ErasureFact, PolicyFact, StoredPolicy
from ..model.policy import Policy
from ..model.relations import Graph, Step, reachable

NO_RULE = "none"


class Route(NamedTuple):
    """One subject, and one table in which it finds rows: its own, or one that those rows own."""

    name: str
    table: Table
    # The tables, of those under `table`, that it is about.
    oids: frozenset[int]
    # None if the subject that its rule follows is gone.
    subject: Subject | None
    # Down from the subject's table. There are none if the subject is the table's own.
    steps: tuple[Step, ...]
    # delete, clear, keep or NO_RULE.
    action: str
    rule: PolicyFact | None
    # The foreign key along which another table's rule implies this one.
    implied_by: Edge | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def policy(self) -> Policy | None:
        return Policy.of(self.rule) if self.rule else None

    @property
    def author(self) -> str:
        return self.rule["author"] if self.rule else self.checked_subject.author

    @property
    def checked_subject(self) -> Subject:
        if self.rule:
            binding = Binding(**self.rule["table"])
            if binding.is_stale:
                raise binding.refusal("Declare its erasure rules again, or drop them.")
        if not self.subject:
            raise Refusal(
                f'rule "{self.name}" follows a subject that is gone',
                hint="Declare the subject or its foreign key again, or drop the rule.",
                sqlstate=WRONG_STATE,
            )
        return self.subject

    @property
    def top(self) -> Table:
        """The table in which the subject's id is read."""
        targets = {step.target for step in self.steps}
        return next((s.source for s in self.steps if s.source not in targets), self.table)

    @property
    def overwritten(self) -> set[str]:
        policy = self.policy
        return self.table.changed_with(policy.overwritten) if policy else set()

    def found_by(self, table: Table) -> set[str]:
        """The columns of a table on the way, without which the rows could not be found."""
        own = self.subject.id.columns if self.subject and table is self.top else ()
        return {*own, *(c for s in self.steps if s.target is table for c in s.edge.child.columns)}


def label(subject: Subject, is_own: bool) -> str:
    """What `id` says, to choose this subject."""
    text = subject.id.column or subject.written or subject.id.sql
    return text if is_own else f"{subject.table.name}.{text}"


def route_name(table: Table, subject: Subject, is_own: bool) -> str:
    return f"erase {subject.kind}: {table.name} ({label(subject, is_own)})"


def stored_rule(kind: str, action: str, subject: Subject, clearing: StoredPolicy) -> StoredPolicy:
    return {
        **clearing,
        "erasure": {
            "kind": kind,
            "action": action,
            "subject_table": subject.table.name,
            "subject_sql": subject.id.sql,
            "takes_along": [],
        },
    }


class Routes:
    """Every route of one kind through the tables of a graph."""

    def __init__(self, graph: Graph, erasure: ErasureFact) -> None:
        self._graph, self._catalog, self.kind = graph, graph.catalog, erasure["kind"]
        self.all = [route for rule in erasure["rules"] for route in self._declared(rule)]
        # The list grows meanwhile, since an implied rule can imply another.
        for route in self.all:
            self.all.extend(self._implied_by(route))
        self.all += [*self._unruled_subjects(), *self._unruled_tables()]

    def own_subjects(self, table: Table) -> list[Subject]:
        return [s for s in self._catalog.subjects_of(table) if s.kind == self.kind]

    def _ways_down(self, table: Table) -> tuple[list[Step], list[Table]]:
        """The steps to a table from its nearest owners that have a subject, and those owners."""
        steps, tops, queue = list[Step](), list[Table](), [table]
        for below in queue:
            for up in self._graph.owners(below):
                has_subject = bool(self.own_subjects(up.target))
                if up.target is table and has_subject:
                    continue
                steps.append(up.back)
                if up.target not in (*queue, *tops):
                    (tops if has_subject else queue).append(up.target)
        return steps, tops

    def through_owners(self, table: Table) -> list[tuple[Subject, tuple[Step, ...]]]:
        steps, tops = self._ways_down(table)
        below: dict[Table, list[Table]] = {}
        for step in steps:
            below.setdefault(step.source, []).append(step.target)
        ways = []
        for top in tops:
            on_the_way = reachable([top], below)
            its = tuple(step for step in steps if step.source in on_the_way)
            ways += [(subject, its) for subject in self.own_subjects(top)]
        return ways

    def _declared(self, rule: PolicyFact) -> Iterator[Route]:
        binding, stored = Binding(**rule["table"]), rule["compiled"]["erasure"]
        table = self._catalog.tables.get(binding.oid or 0) or self._catalog.tables.get(
            binding.declared_oid or 0
        )
        if not table:
            return

        def is_followed(subject: Subject) -> bool:
            return (subject.table.name, subject.id.sql) == (
                stored["subject_table"],
                stored["subject_sql"],
            )

        ways: Sequence[tuple[Subject | None, tuple[Step, ...]]]
        ways = [(s, ()) for s in self.own_subjects(table) if is_followed(s)] or [
            way for way in self.through_owners(table) if is_followed(way[0])
        ]
        subject, steps = ways[0] if ways else (None, ())
        yield Route(rule["name"], table, table.family, subject, steps, stored["action"], rule)

    def _unruled(self, subject: Subject) -> frozenset[int]:
        ruled = (r.oids for r in self.all if r.subject == subject and not r.steps)
        left = self._catalog.oids_of(subject.table).difference(*ruled)
        return frozenset(oid for oid in left if self._catalog.tables[oid].kind != "p")

    def _implied_by(self, route: Route) -> Iterator[Route]:
        """A key from a subject's id to a deleted row says already what becomes of its rows.

        As a rule of its own, that is done in batches, and need not wait for a row that must stay.
        """
        rule, column = route.rule, route.subject and route.subject.id.column
        if not (rule and column) or route.action != "delete" or route.steps:
            return
        for step in self._graph.children(route.table):
            edge, child = step.edge, step.target
            if not self._passes_rule_on(step, column):
                continue
            for subject in self.own_subjects(child):
                oids = self._catalog.oids_of(subject.table)
                is_unruled = not any(r.subject == subject and not r.steps for r in self.all)
                if edge.child.columns != (subject.id.column,) or not is_unruled:
                    continue
                if not child.family <= oids & edge.child.oids:
                    continue
                action, name = "delete", route_name(child, subject, True)
                clearing: StoredPolicy = {}
                if edge.action == "set_null":
                    action = "clear"
                    clearing = {"columns": list(edge.unsets), "set_to": {}, "anonymize": True}
                implied: PolicyFact = {
                    **rule,
                    "name": name,
                    "type": action,
                    "compiled": stored_rule(self.kind, action, subject, clearing),
                    "table": {"name": child.name, "oid": child.oid, "declared_oid": child.oid},
                }
                yield Route(name, child, child.family, subject, (), action, implied, edge)

    def _passes_rule_on(self, step: Step, column: str) -> bool:
        edge = step.edge
        if not edge.is_key or edge.parent.columns != (column,):
            return False
        if not edge.parent.oids <= step.source.family:
            return False
        if edge.action == "cascade":
            return step.target.root != step.source.root
        writes_default = any(
            key["name"] == edge.name and key["child"] in edge.child.oids and key["on_delete"] == "d"
            for key in self._catalog.keys
        )
        return edge.action == "set_null" and not writes_default

    def _unruled_subjects(self) -> Iterator[Route]:
        for subject in self._catalog.subjects:
            if subject.kind == self.kind and (oids := self._unruled(subject)):
                binding = subject.table
                if binding.is_stale:
                    raise binding.refusal("Declare its subjects again, or drop them.")
                table = self._catalog.tables[binding.oid or 0]
                parents = (oid for oid in table.family if self._catalog.tables[oid].kind == "p")
                name = route_name(table, subject, True)
                yield Route(name, table, oids.union(parents), subject, (), NO_RULE, None)

    def _unruled_tables(self) -> Iterator[Route]:
        """Tables with no subject whose rows an owner's removal would not take along."""
        ruled = {oid for route in self.all for oid in route.oids}
        required = (e for e in self._graph.edges if e.owns and e.action != "cascade")
        for table in dict.fromkeys(edge.child.table for edge in required):
            if table.oid in ruled or self.own_subjects(table):
                continue
            for subject, steps in self.through_owners(table):
                if any(step.target is table and step.edge.action != "cascade" for step in steps):
                    name, oids = route_name(table, subject, False), table.family - ruled
                    yield Route(name, table, oids, subject, steps, NO_RULE, None)
