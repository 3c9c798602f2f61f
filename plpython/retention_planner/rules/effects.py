"""What removing some rows does to each table. The plan counts these sets; a batch audits them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..base.sql import TRUE, is_true
from ..model.catalog import Table
from ..model.relations import Step
from .removal_scope import RemovalScope

SUBJECT = '"#subject"'
OWN_TURN = '"#own_turn"'


class Effect(NamedTuple):
    table: Table
    action: str
    # A FROM item with one row for each row changed.
    rows: str


def own_action(scope: RemovalScope) -> str:
    return "clear" if scope.policy.type == "clear" else "delete"


def in_own_turn(scope: RemovalScope) -> str:
    """True for a row of the policy's table that would have gone even if no cascade had reached it.

    Such a row counts as deleted either way, so that counts do not depend on where batches end.
    """
    return is_true(scope.selector.row_test) if scope.selector.is_by_row else TRUE


def subject_field(scope: RemovalScope, table: Table) -> tuple[str, ...]:
    subject = scope.audited_subject(table)
    return (f"{scope.subject_id(subject, table).sql} AS {SUBJECT}",) if subject else ()


def subject_names(scope: RemovalScope, table: Table) -> list[str]:
    """The names that `subject_field` gives its fields."""
    return [SUBJECT] if scope.audited_subject(table) else []


def audited_columns(scope: RemovalScope, table: Table) -> set[str]:
    """The columns from which the audit learns whose a row is."""
    subject = scope.audited_subject(table)
    return set(subject.id.columns) if subject else set()


def is_named_apart(scope: RemovalScope, step: Step) -> bool:
    """Whether the audit needs more of a child than which parent the step found it under."""
    return bool(scope.audited_subject(step.target))


def by_table_and_action(effects: Sequence[Effect]) -> dict[tuple[Table, str], list[str]]:
    """The sets behind each line of the plan, and each record of the audit."""
    sets: dict[tuple[Table, str], list[str]] = {}
    for effect in effects:
        sets.setdefault((effect.table, effect.action), []).append(effect.rows)
    return sets
