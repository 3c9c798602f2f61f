"""When a plan's counts, taken from one snapshot, could differ from what the batches do."""

from __future__ import annotations

from ..base.sql import FALSE
from ..model.catalog import Table
from ..model.expression import Expression, names_in
from ..model.relations import Step
from ..rules.own_children import is_only_way, keeps_families_apart
from ..rules.removal_scope import RemovalScope


def _overlap(one: Table, other: Table) -> bool:
    return not one.family.isdisjoint(other.family)


def subqueries(scope: RemovalScope) -> list[Expression]:
    """Of the policy, and of the subjects, links and other policies in the SQL built so far."""
    matches = [Expression.of(link["match"]) for link in scope.catalog.links if link["match"]]
    used = (*scope.policy.expressions, *scope.expressions_used, *matches)
    return [expression for expression in used if expression.reads]


def depends_on_batches(scope: RemovalScope) -> str | None:
    """Why one batch could change what a later batch of the same policy finds."""
    for step in scope.steps:
        if _can_be_freed(scope, step):
            return f"rows of {step.target.name} that go may free others in the same run"
    for step in scope.steps_that("set_null"):
        if _overlap(step.target, scope.table) or not is_only_way(scope, step):
            return f"a row of {step.target.name} may be changed by more than one batch"
    for step in scope.steps_that("cascade") if scope.table is not scope.declared_table else ():
        # Each partition is counted by itself.
        if not (step.edge.has_one_parent and is_only_way(scope, step)):
            return f"a row of {step.target.name} may be reached from more than one partition"
    for table in scope.removed_from:
        if any(_overlap(table, other) for other in scope.removed_from if other is not table):
            return f"a row of {table.name} may be counted under another table that shares it"
    for expression in subqueries(scope):
        for table in scope.catalog.tables.values():
            if table.name in expression.reads and _sees_other_batches(scope, expression, table):
                return f"an expression reads rows of {table.name}, which the policy changes"
    return None


def _can_be_freed(scope: RemovalScope, step: Step) -> bool:
    """Whether the policy removes rows that, through this step, decide the fate of others."""
    if not scope.selector.is_by_row and _overlap(step.target, scope.table):
        return True
    if step.edge.action == "protect":
        return any(_overlap(step.target, table) for table in scope.removed_from)
    # A child that keeps one parent waiting can go with another.
    return scope.still_kept(step) != FALSE and any(
        other.edge != step.edge
        and _overlap(other.target, step.target)
        and scope.still_kept(other) != scope.still_kept(step)
        for other in scope.steps_that("cascade")
    )


def _sees_other_batches(scope: RemovalScope, expression: Expression, read: Table) -> bool:
    """Not if it looks along a key, from a parent to its children or back: those go together."""
    if not any(_overlap(read, table) for table in scope.changed_tables):
        return False
    is_own = expression in list(scope.policy.expressions)
    return not any(
        (step.source is scope.table and step.target is read if is_own else step.source is read)
        and keeps_families_apart(scope, step)
        and {*step.edge.parent.columns, *step.edge.child.columns} <= names_in(expression.sql)
        for step in scope.steps
    )
