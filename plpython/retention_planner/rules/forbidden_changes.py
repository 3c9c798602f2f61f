"""Changes that a policy may not make, since they would escape the audit or blind a hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.errors import NOT_SUPPORTED, WRONG_STATE, Refusal
from ..model.catalog import Subject, Table
from ..model.expression import names_in
from ..model.relations import reachable

if TYPE_CHECKING:
    from .removal_scope import RemovalScope


def check_fit_to_change(scope: RemovalScope) -> None:
    sharing = (up for table in scope.taken_along for up in scope.sharing_parents(table))
    for table in dict.fromkeys([scope.table, *(s.target for s in (*scope.steps, *sharing))]):
        scope.catalog.check_storage(table)
    if scope.policy.type == "clear":
        _check_changeable(scope.table, "UPDATE")
        _check_clearable(scope)
        _check_readers(scope, scope.table, scope.policy.overwritten)
        return
    for table in scope.removed_from:
        _check_changeable(table, "DELETE")
        _check_readers(scope, table, None)
    for step in scope.steps_that("set_null"):
        _check_changeable(step.target, "UPDATE")
        _check_readers(scope, step.target, step.edge.unsets)


def _check_changeable(table: Table, command: str) -> None:
    if command in table.rules:
        raise Refusal(
            f"table {table.name} has a rule on {command}",
            detail="A rule can report a change that happened elsewhere, or not at all.",
            hint="Replace the rule with a trigger.",
            sqlstate=NOT_SUPPORTED,
        )


def _check_clearable(scope: RemovalScope) -> None:
    table, policy = scope.table, scope.policy
    linked = {c for step in scope.graph.children(table) for c in step.edge.parent.columns}
    # A key that only refers to a subject, such as an approver's, may be cleared like any column.
    naming = {c for s in scope.catalog.subjects_of(table) if s.declared for c in s.id.columns}
    owning = scope.graph.owners(table)
    naming |= {c for step in owning for c in step.edge.child.columns}
    for name in policy.overwritten:
        column, named = table.column(name), f'column "{name}" of table {table.name}'
        if column.generated:
            raise Refusal(f"{named} is generated", hint="Clear the columns that it comes from.")
        if column.not_null and name in policy.columns:
            hint = "Give it a replacement in set_to instead of listing it in columns."
            raise Refusal(f"{named} is NOT NULL", hint=hint)
        changed = table.changed_with([name])
        if changed & linked or scope.catalog.is_referenced(table, name):
            raise Refusal(
                f"{named} is referenced by other rows",
                detail="They refer to it, to a column generated from it,"
                " or to a partition that it selects.",
                hint="Leave it out.",
            )
        if changed & naming and not policy.anonymize:
            raise Refusal(
                f"{named} says whom the row belongs to",
                detail="Once it is overwritten, no hold can find the row.",
                hint="Pass anonymize => true if that is the intent.",
            )


def _check_readers(scope: RemovalScope, table: Table, written: Iterable[str] | None) -> None:
    """A hold must keep the rows that its subjects' subqueries read. `written` is None for all."""
    for reader in scope.catalog.held_readers:
        if _reads(scope, reader, table, written) and not _keeps(scope, reader, table, written):
            raise Refusal(
                f'a hold of kind "{reader.kind}" finds rows of {reader.table.name}'
                f" through {table.name}",
                detail="The policy would change that table, and the hold would lose them.",
                hint=f"Give {table.name} a subject of that kind too, with retention.set_subject().",
                sqlstate=WRONG_STATE,
            )


def _reads(
    scope: RemovalScope, reader: Subject, table: Table, written: Iterable[str] | None
) -> bool:
    tables = scope.catalog.tables.values()
    read = [t for t in tables if t.name in reader.id.reads and t.family & table.family]
    # A view may give a column any name.
    is_named = written is None or table.changed_with(written) & names_in(reader.id.sql)
    return any(is_named or other.name not in reader.id.sql for other in read)


def _keeps(
    scope: RemovalScope, reader: Subject, table: Table, written: Iterable[str] | None
) -> bool:
    """Whether a hold on the reader's row also keeps the rows of `table` that it reads."""
    catalog, names = scope.catalog, {*names_in(reader.id.sql), *reader.id.function_words}
    if any(other.kind == reader.kind and other != reader for other in catalog.subjects_of(table)):
        return True
    root, own = catalog.tables[table.root], catalog.oids_of(reader.table)
    followed = [
        edge
        for edge in scope.graph.edges
        if edge.action != "ignore" and {*edge.parent.columns, *edge.child.columns} <= names
    ]
    owned: dict[Table, list[Table]] = {}
    removed: dict[Table, list[Table]] = {}
    for edge in followed:
        if edge.owns:
            owned.setdefault(edge.parent.table, []).append(edge.child.table)
        if edge.action == "cascade":
            removed.setdefault(edge.parent.table, []).append(edge.child.table)
    covered = reachable((e.child.table for e in followed if e.owns and e.parent.oids & own), owned)
    # A parent cannot go while a held or protecting row is below it, but it can be overwritten.
    below = reachable([root], removed) if written is None else {}
    return root in covered or any(
        edge.parent.table in below and (edge.child.oids & own or edge.action == "protect")
        for edge in followed
    )
