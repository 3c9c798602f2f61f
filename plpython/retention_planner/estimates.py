"""When a plan's counts, taken from one snapshot, could differ from what the batches do."""

from __future__ import annotations

from .catalog import Table
from .expressions import Expression, names_in
from .graph import Step
from .scene import Scene
from .sql import FALSE


def _overlap(one: Table, other: Table) -> bool:
    return not one.family.isdisjoint(other.family)


def subqueries(scene: Scene) -> list[Expression]:
    """Of the policy, and of the subjects, links and other policies in the SQL built so far."""
    matches = [Expression.of(link["match"]) for link in scene.catalog.links if link["match"]]
    used = (*scene.policy.expressions, *scene.expressions_used, *matches)
    return [expression for expression in used if expression.reads]


def depends_on_batches(scene: Scene) -> str | None:
    """Why one batch could change what a later batch of the same policy finds."""
    for step in scene.steps:
        if _can_be_freed(scene, step):
            return f"rows of {step.target.name} that go may free others in the same run"
    for step in scene.steps_that("set_null"):
        if _overlap(step.target, scene.table) or not _is_only_way(scene, step):
            return f"a row of {step.target.name} may be changed by more than one batch"
    for step in scene.steps_that("cascade") if scene.table is not scene.declared_table else ():
        # Each partition is counted by itself.
        if not (step.edge.has_one_parent and _is_only_way(scene, step)):
            return f"a row of {step.target.name} may be reached from more than one partition"
    for table in scene.removed_from:
        if any(_overlap(table, other) for other in scene.removed_from if other is not table):
            return f"a row of {table.name} may be counted under another table that shares it"
    for expression in subqueries(scene):
        for table in scene.catalog.tables.values():
            if table.name in expression.reads and _sees_other_batches(scene, expression, table):
                return f"an expression reads rows of {table.name}, which the policy changes"
    return None


def _can_be_freed(scene: Scene, step: Step) -> bool:
    """Whether the policy removes rows that, through this step, decide the fate of others."""
    policy = scene.policy
    if (policy.group_by or policy.keep_newest) and _overlap(step.target, scene.table):
        return True
    if step.edge.action == "protect":
        return any(_overlap(step.target, table) for table in scene.removed_from)
    # A child that keeps one parent waiting can go with another.
    return scene.still_kept(step) != FALSE and any(
        other.edge != step.edge
        and _overlap(other.target, step.target)
        and scene.still_kept(other) != scene.still_kept(step)
        for other in scene.steps_that("cascade")
    )


def _is_only_way(scene: Scene, step: Step) -> bool:
    return all(other is step or not _overlap(other.target, step.target) for other in scene.steps)


def _sees_other_batches(scene: Scene, expression: Expression, read: Table) -> bool:
    """Not if it looks along a key, from a parent to its children or back: those go together."""
    if not any(_overlap(read, table) for table in scene.changed_tables):
        return False
    is_own = expression in list(scene.policy.expressions)
    return not any(
        (step.source is scene.table and step.target is read if is_own else step.source is read)
        and step.edge.is_key
        and not _overlap(step.target, scene.table)
        and _is_only_way(scene, step)
        and scene.catalog.has_all_rows(step.edge.parent.scope, step.source.family)
        and {*step.edge.parent.columns, *step.edge.child.columns} <= names_in(expression.sql)
        for step in scene.steps
    )
