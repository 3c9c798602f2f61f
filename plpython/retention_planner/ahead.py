"""When rows may be read ahead of their change, with a count afterwards as the proof.

The alternative is RETURNING, which takes half as long again as a delete.
"""

from __future__ import annotations

from .graph import Step
from .scene import Scene
from .sql import FALSE
from .verdicts import is_checked_on_delete, is_related, must_stay


def can_list(scene: Scene) -> bool:
    """Whether the audit needs the subjects, and nothing else of the rows."""
    policy = scene.policy
    return (
        bool(scene.audited_subject(scene.table))
        and not (scene.steps or policy.group_by or policy.set_to or scene.table.has_triggers)
        and _is_judged_alike(scene)
    )


def can_leave_to_key(scene: Scene, step: Step) -> bool:
    """Whether nothing is wanted of the children but their number."""
    table = step.target
    return (
        step.edge.cascades_itself
        and is_checked_on_delete(scene, table)
        and must_stay(scene, table) == FALSE
        and all(t is table or t.family.isdisjoint(table.family) for t in scene.removed_from)
        and not (scene.audited_subject(table) or table.has_triggers or is_related(scene, table))
    )


def children_need_no_lock(scene: Scene) -> bool:
    """Whether no child has a say, so that one that comes or goes can only spoil a count."""
    return (
        not scene.policy.group_by
        and all(can_leave_to_key(scene, step) for step in scene.steps)
        and _is_judged_alike(scene)
    )


def _is_judged_alike(scene: Scene) -> bool:
    """Whether a version of a row gets the same verdict and subject at any moment of a batch."""
    subjects = (subject.id for subject in scene.catalog.subjects_of(scene.table))
    return not any(e.may_vary for e in (*scene.policy.expressions, *subjects))
