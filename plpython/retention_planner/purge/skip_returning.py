"""When rows may be read ahead of their change, with a count afterwards as the proof.

The alternative is RETURNING, which takes half as long again as a delete.
"""

from __future__ import annotations

from ..base.sql import FALSE
from ..model.relations import Step
from ..rules.effects import is_named_apart
from ..rules.removal_scope import RemovalScope
from ..rules.verdict import is_checked_on_delete, is_related, must_stay


def can_list(scope: RemovalScope) -> bool:
    """Whether the rows are wanted for their subjects or their archive, and for nothing else."""
    policy = scope.policy
    return (
        (policy.type != "clear" if policy.archive else bool(scope.audited_subject(scope.table)))
        # An erasure finds few rows far apart, and finding them twice costs more than RETURNING.
        and not policy.is_erasure
        and not (scope.steps or policy.group_by or policy.set_to or scope.table.has_triggers)
        and _is_judged_alike(scope)
    )


def can_leave_to_key(scope: RemovalScope, step: Step) -> bool:
    """Whether nothing is wanted of the children but their number."""
    table = step.target
    return (
        step.edge.action == "cascade"
        and step.edge.acts_itself
        and not scope.policy.archive
        and is_checked_on_delete(scope, table)
        and must_stay(scope, table) == FALSE
        and all(t is table or t.family.isdisjoint(table.family) for t in scope.removed_from)
        and not (is_named_apart(scope, step) or table.has_triggers or is_related(scope, table))
    )


def children_need_no_lock(scope: RemovalScope) -> bool:
    """True if no child can keep its parent.

    Children then need no lock: a concurrent change only makes a count wrong, and that is checked.
    """
    return (
        not scope.policy.group_by
        and all(can_leave_to_key(scope, step) for step in scope.steps)
        and _is_judged_alike(scope)
    )


def _is_judged_alike(scope: RemovalScope) -> bool:
    """Whether a version of a row gets the same verdict and subject at any moment of a batch."""
    subjects = (subject.id for subject in scope.catalog.subjects_of(scope.table))
    minimums = (e for minimum in scope.minimums_of(scope.table) for e in minimum.expressions)
    return not any(e.may_vary for e in (*scope.policy.expressions, *subjects, *minimums))
