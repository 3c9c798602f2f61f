"""Changes that a policy may not make, since they would escape the audit or blind a hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .catalog import Subject, Table
from .errors import NOT_SUPPORTED, WRONG_STATE, Refusal
from .expressions import names_in

if TYPE_CHECKING:
    from .scene import Scene


def check_fit_to_change(scene: Scene) -> None:
    if scene.policy.type == "clear":
        _check_changeable(scene, scene.table, "UPDATE")
        _check_clearable(scene)
        _check_readers(scene, scene.table, scene.policy.overwritten)
        return
    for table in scene.removed_from:
        _check_changeable(scene, table, "DELETE")
        _check_readers(scene, table, None)
    for step in scene.steps_that("set_null"):
        _check_changeable(scene, step.target, "UPDATE")
        _check_readers(scene, step.target, step.edge.unsets)


def _check_changeable(scene: Scene, table: Table, command: str) -> None:
    if command in table.rules:
        raise Refusal(
            f"table {table.name} has a rule on {command}",
            detail="A rule can report a change that happened elsewhere, or not at all.",
            hint="Replace the rule with a trigger.",
            sqlstate=NOT_SUPPORTED,
        )
    for member in (scene.catalog.tables[oid] for oid in table.family):
        if member.kind == "f":
            raise Refusal(
                f"{member.name} is a foreign table",
                detail="Its changes would not commit together with the audit.",
                hint="Declare the policy in the database that stores the rows.",
                sqlstate=NOT_SUPPORTED,
            )


def _check_clearable(scene: Scene) -> None:
    table, policy = scene.table, scene.policy
    linked = {c for step in scene.graph.children(table) for c in step.edge.parent.columns}
    naming = {c for subject in scene.catalog.subjects_of(table) for c in subject.id.columns}
    naming |= {c for step in scene.graph.owners(table) for c in step.edge.child.columns}
    for name in policy.overwritten:
        column, named = table.column(name), f'column "{name}" of table {table.name}'
        if column.generated:
            raise Refusal(f"{named} is generated", hint="Clear the columns that it comes from.")
        if column.not_null and name in policy.columns:
            hint = "Give it a replacement in set_to instead of listing it in columns."
            raise Refusal(f"{named} is NOT NULL", hint=hint)
        changed = table.changed_with([name])
        if changed & linked or scene.graph.is_referenced(table, name):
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


def _check_readers(scene: Scene, table: Table, written: Iterable[str] | None) -> None:
    """A hold must keep the rows that its subjects' subqueries read. `written` is None for all."""
    catalog = scene.catalog
    for reader in catalog.held_readers:
        read = (other for other in catalog.tables.values() if other.name in reader.id.reads)
        if all(other.family.isdisjoint(table.family) for other in read):
            continue
        if any(subject.kind == reader.kind for subject in catalog.subjects_of(table)):
            continue
        if written is None and _stays_with(scene, table, reader):
            continue
        if written is None or table.changed_with(written) & names_in(reader.id.sql):
            raise Refusal(
                f'a hold of kind "{reader.kind}" finds rows of {reader.table.name}'
                f" through {table.name}",
                detail="The policy would change that table, and the hold would lose them.",
                hint=f"Give {table.name} a subject of that kind too, with retention.set_subject().",
                sqlstate=WRONG_STATE,
            )


def _stays_with(scene: Scene, table: Table, reader: Subject) -> bool:
    """Whether the subquery follows a relation by which a held child keeps its parent."""
    return any(
        step.source is table
        and not step.target.family.isdisjoint(scene.catalog.scope(reader.table))
        and {*step.edge.parent.columns, *step.edge.child.columns} <= names_in(reader.id.sql)
        for step in scene.steps
    )
