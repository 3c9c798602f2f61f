"""What removing some rows does to each table. The plan counts these sets; a batch audits them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..base.sql import TRUE, identifier, is_true
from ..model.catalog import Table
from ..model.relations import Step
from .removal_scope import RemovalScope
from .row_sets import IDENTITY
from .whose import Name, whose_in

SUBJECT = '"#subject"'
# Where a changed row was, to tell it from others that have the same subjects.
ORIGIN = ("#table", "#place")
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


def name_fields(scope: RemovalScope, table: Table) -> dict[str, Name]:
    """The table's audited subjects, by the field in which a set of its rows has each."""
    return {
        SUBJECT if name.is_first else f'"#subject_{number}"': name
        for number, name in enumerate(whose_in(scope).names(table))
    }


def key_name(number: int) -> str:
    return f'"#key_{number}"'


def _audited_fields(scope: RemovalScope, table: Table) -> dict[str, str]:
    whose = whose_in(scope)
    fields = {field: name.sql for field, name in name_fields(scope, table).items()}
    if whose.has_further(table):
        fields |= {identifier(name): f"t.{own}" for name, own in zip(ORIGIN, IDENTITY)}
        keys = enumerate(whose.key_columns(table))
        fields |= {key_name(number): f"t.{identifier(key)}" for number, key in keys}
    return fields


def subject_field(scope: RemovalScope, table: Table) -> tuple[str, ...]:
    """All that the audit needs of a changed row `t`, as at most one piece of a select list."""
    fields = [f"{value} AS {name}" for name, value in _audited_fields(scope, table).items()]
    return (", ".join(fields),) if fields else ()


def subject_names(scope: RemovalScope, table: Table) -> list[str]:
    """The names that `subject_field` gives its fields."""
    return list(_audited_fields(scope, table))


def audited_columns(scope: RemovalScope, table: Table) -> set[str]:
    """The columns from which the audit learns whose a row is."""
    whose = whose_in(scope)
    return set(whose.key_columns(table)).union(*(name.id.columns for name in whose.names(table)))


def is_named_apart(scope: RemovalScope, step: Step) -> bool:
    """Whether the audit needs more of a child than which parent the step found it under."""
    whose, child = whose_in(scope), step.target
    has_other_parents = any(up.edge != step.edge for up in whose.above(child))
    return bool(whose.names(child)) or has_other_parents or whose.is_unreadable(child)


def by_table_and_action(effects: Sequence[Effect]) -> dict[tuple[Table, str], list[str]]:
    """The sets behind each line of the plan, and each record of the audit."""
    sets: dict[tuple[Table, str], list[str]] = {}
    for effect in effects:
        sets.setdefault((effect.table, effect.action), []).append(effect.rows)
    return sets
