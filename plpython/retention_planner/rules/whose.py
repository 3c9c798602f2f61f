"""Whose a changed row is, for the audit.

A row is that of each subject of its table, of each row that owns it, and of the row whose removal
took it along. Subjects with `audit => false` are left out.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ..base.errors import Refusal
from ..base.sql import TRUE
from ..model.catalog import Subject, Table
from ..model.expression import Expression
from ..model.relations import Graph, Step, reachable, stored_in
from .hold_scope import packed_type
from .removal_scope import RemovalScope


class Name(NamedTuple):
    """One subject of a table, as the audit reads it from the row `t`."""

    kind: str
    sql: str
    # The type of the array that keeps such ids.
    element: str
    id: Expression
    # Whether it is the subject that the view retention.audit shows.
    is_first: bool
    # Whether what the row owns or takes along is this subject's too.
    passes_on: bool


def only_refers(graph: Graph, subject: Subject, table: Table) -> bool:
    """Whether the table's rows are people themselves, and this subject is someone they point at.

    An example is users.invited_by. A hold errs towards keeping, and passes on to all that such a
    row owns. Proof must not: an invited user's orders are not those of whoever invited her.
    """
    is_person = any(
        other.declared and other.kind == subject.kind and (other.id.column,) == table.primary_key
        for other in graph.catalog.subjects_of(table)
    )
    owning = (edge for edge in graph.edges_into(table) if edge.owns)
    is_owner = any(subject.id.column in edge.child.columns for edge in owning)
    return is_person and not (subject.declared or is_owner)


class Whose:
    def __init__(self, scope: RemovalScope) -> None:
        self._scope = scope
        self._taking = {step.edge for step in scope.steps_that("cascade")}
        # Tables with a subject or an owner that cannot be read. That stops no purge.
        self._unreadable: set[Table] = set()
        self._names: dict[Table, list[Name]] = {}
        self._above = self._find_telling_steps()
        self._tables_above = {t: [s.target for s in steps] for t, steps in self._above.items()}

    def names(self, table: Table) -> list[Name]:
        if table not in self._names:
            first = self._scope.audited_subject(table)
            self._names[table] = names = []
            for subject in self._audited(table):
                try:
                    names.append(self._name(subject, table, subject is first))
                except Refusal:
                    if subject is first and table in self._scope.changed_tables:
                        raise
                    self._unreadable.add(table)
        return self._names[table]

    def above(self, table: Table) -> list[Step]:
        """The steps up from the table to subjects that its rows do not name themselves."""
        return self._above[table]

    def with_all_above(self, table: Table) -> list[Table]:
        return list(reachable([table], self._tables_above))

    def has_further(self, table: Table) -> bool:
        """Whether there is more to say of its rows than the id of their first subject."""
        return bool(self.above(table)) or not all(name.is_first for name in self.names(table))

    def is_unreadable(self, table: Table) -> bool:
        self.names(table)
        return table in self._unreadable

    def key_columns(self, table: Table) -> list[str]:
        columns = (name for step in self.above(table) for name in step.edge.child.columns)
        return [name for name in dict.fromkeys(columns) if name in table.columns]

    def _audited(self, table: Table) -> list[Subject]:
        return [subject for subject in self._scope.catalog.subjects_of(table) if subject.audit]

    def _name(self, subject: Subject, table: Table, is_first: bool) -> Name:
        value = self._scope.subject_id(subject, table)
        # In other partitions the same column need not be an id of this kind.
        applies = stored_in("t", table, self._scope.catalog.oids_of(subject.table))
        sql = value.sql if applies == TRUE else f"CASE WHEN {applies} THEN {value.sql} END"
        passes_on = not only_refers(self._scope.graph, subject, table)
        return Name(subject.kind, sql, packed_type(value.type), value, is_first, passes_on)

    def _find_telling_steps(self) -> dict[Table, list[Step]]:
        queue = list(self._scope.changed_tables)
        above = {table: self._steps_up(table) for table in queue}
        leading_to: dict[Table, list[Table]] = {}
        for source in queue:
            for step in above[source]:
                leading_to.setdefault(step.target, []).append(source)
                if step.target not in above:
                    above[step.target] = self._steps_up(step.target)
                    queue.append(step.target)
        telling = {s for steps in above.values() for s in steps if self._tells_more(s)}
        told = reachable([*self._unreadable, *(step.source for step in telling)], leading_to)
        return {
            source: [step for step in steps if step in telling or step.target in told]
            for source, steps in above.items()
        }

    def _steps_up(self, table: Table) -> list[Step]:
        steps = []
        for step in self._scope.graph.parents(table):
            if step.edge.owns or step.edge in self._taking:
                try:
                    self._scope.catalog.check_storage(step.target)
                    self._scope.catalog.subjects_of(step.target)
                    steps.append(step)
                except Refusal:
                    self._unreadable.add(table)
        return steps

    def _tells_more(self, step: Step) -> bool:
        repeated = self.repeated_by(step)
        return any(
            (subject.kind, subject.id.column) not in repeated
            and not only_refers(self._scope.graph, subject, step.target)
            for subject in self._audited(step.target)
        )

    def repeated_by(self, step: Step) -> set[tuple[str, str | None]]:
        """The parent's subjects, as kind and column, that are the child's too through its key."""
        catalog, edge = self._scope.catalog, step.edge
        partner = dict(zip(edge.child.columns, edge.parent.columns)) if edge.operator else {}
        return {
            (subject.kind, partner[subject.id.column])
            for subject in catalog.subjects_of(step.source)
            if subject.id.column in partner
            and edge.child.oids & step.source.family <= catalog.oids_of(subject.table)
        }


@lru_cache(maxsize=1)
def whose_in(scope: RemovalScope) -> Whose:
    """Every part of one statement asks, and the answer takes a walk over all its relations."""
    return Whose(scope)
