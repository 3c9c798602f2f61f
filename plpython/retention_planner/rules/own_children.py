"""Subqueries that read only the children of the row `t`, which no other row's removal changes."""

from __future__ import annotations

import re

from ..model.catalog import Table
from ..model.expression import Expression, conjuncts, enclosed, tokens_of
from ..model.relations import Step
from .removal_scope import RemovalScope

_NAME = r'(?:\w+|"(?:[^"]|"")+")'


def is_only_way(scope: RemovalScope, step: Step) -> bool:
    return all(o is step or o.target.family.isdisjoint(step.target.family) for o in scope.steps)


def keeps_families_apart(scope: RemovalScope, step: Step) -> bool:
    """Whether the removal changes each of the step's children with its one parent, or never."""
    return (
        step.edge.is_key
        and step.target.family.isdisjoint(scope.table.family)
        and is_only_way(scope, step)
        and scope.catalog.has_all_rows(step.edge.parent.oids, step.source.family)
    )


def reads_only_its_children(scope: RemovalScope, expression: Expression, read: Table) -> bool:
    """As `(SELECT max(c.at) FROM child c WHERE c.parent_id = t.id)` does. False if in doubt."""
    # A function, or a view that the text names in a table's place, could read any row.
    if expression.calls:
        return False
    return any(
        step.edge.has_one_parent
        and keeps_families_apart(scope, step)
        and scope.catalog.has_all_rows(step.edge.child.oids, read.family)
        and _always_joins_by(step, expression.sql)
        for step in scope.steps
        if step.source is scope.table and step.target is read
    )


def _always_joins_by(step: Step, sql: str) -> bool:
    """PostgreSQL prints a stored condition with parentheses around it and each of its parts."""
    sql = "".join("''" if kind == "string" else token for kind, token in tokens_of(sql))
    table = re.escape(step.target.name)
    scans = list(re.finditer(rf"FROM {table} ({_NAME}) WHERE (?=\()", sql))
    if not 0 < len(scans) == len(re.findall(rf"{table}(?!\w)", sql)):
        return False
    key = list(zip(step.edge.child.columns, step.edge.parent.columns))
    for scan in scans:
        parts = {part.replace('"', "") for part in conjuncts(enclosed(sql[scan.end() :]))}
        alias = scan[1].replace('"', "")
        for child, parent in key:
            theirs, own = f"{alias}.{child}", f"t.{parent}"
            if parts.isdisjoint({f"({theirs} = {own})", f"({own} = {theirs})"}):
                return False
    return True
