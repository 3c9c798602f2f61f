"""Why expired rows could stay for ever, although every purge succeeds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..base.errors import Refusal
from ..base.sql import FALSE, TRUE, all_of, literal, not_true
from ..model.catalog import Table
from ..model.edges import Edge
from ..model.policy import Policy
from ..model.relations import Step, reachable
from ..rules.hold_coverage import label
from ..rules.removal_scope import RemovalScope
from .findings import ERROR, Finding, finding


class Keeper(NamedTuple):
    """A relation whose children keep their parents, and which no policy will ever remove."""

    step: Step
    # True for such a child `t`.
    condition: str
    finding: Finding


def keeping_steps(scope: RemovalScope) -> Iterator[tuple[Step, list[Policy]]]:
    """The relations whose children can keep their parents, each with the children's policies."""
    for step in scope.steps:
        policies = scope.policies_removing(step.target)
        if step.edge.action == "protect" or (step.edge.waits and policies):
            yield step, policies


def everlasting_children(scope: RemovalScope, severity: str) -> Iterator[Keeper]:
    """Those that the declarations alone point to. keepers.py searches more widely."""
    for step, policies in keeping_steps(scope):
        if _has_another_way_to_go(scope, step, bool(policies)):
            continue
        condition = all_of(*(_never_taken(scope, step, policy) for policy in policies))
        if step.edge.waits:
            condition = all_of(condition, scope.still_kept(step))
        if condition != FALSE:
            yield Keeper(step, condition, keeper_finding(scope, step, policies, severity))


def keeper_finding(
    scope: RemovalScope, step: Step, policies: list[Policy], severity: str
) -> Finding:
    problem = (
        f"{_what_stays(step.target, policies)}, so the rows of {scope.name_of(step.source)}"
        f" that they refer to through {label(step.edge)} never go"
        f' by policy "{scope.policy.name}"'
    )
    return finding(severity, step.target.name, problem, _link(step))


def chain_finding(scope: RemovalScope, step: Step) -> Finding:
    problem = (
        f"rows of {scope.name_of(step.source)} refer to each other through {label(step.edge)}, and"
        f' such a chain has outlived twice the period of policy "{scope.policy.name}"; while it'
        " grows, none of its rows goes"
    )
    return finding(ERROR, step.target.name, problem, _link(step))


def ring_finding(scope: RemovalScope, step: Step) -> Finding:
    problem = (
        f"rows refer to each other in a ring through {label(step.edge)}, so those of"
        f' {scope.name_of(step.source)} never go by policy "{scope.policy.name}"'
    )
    return finding(ERROR, step.target.name, problem, _link(step))


def _has_another_way_to_go(scope: RemovalScope, step: Step, has_policy: bool) -> bool:
    """Whether the children also go with some other parent that a policy removes."""
    parents: dict[Table, list[Table]] = {}
    starts = []
    for edge in scope.graph.edges:
        if edge.action == "cascade" and edge != step.edge:
            parents.setdefault(edge.child.table, []).append(edge.parent.table)
            if edge.child.table is step.target and not (edge.waits and has_policy):
                starts.append(edge.parent.table)
    return any(map(scope.policies_removing, reachable(starts, parents)))


def _never_taken(scope: RemovalScope, step: Step, policy: Policy) -> str:
    """True for a child `t` that its policy leaves, however old it grows."""
    if policy.keep_newest:
        return TRUE
    if not policy.only_if or policy.author != scope.policy.author or policy.only_if.calls:
        # Another author's filter, or a function, may not run with this statement's rights.
        return _fails_filter(policy) if step.edge.waits and not policy.group_by else FALSE
    try:
        policy.check_fits(step.target)
    except Refusal:
        return FALSE
    return _fails_filter(policy)


def _fails_filter(policy: Policy) -> str:
    return not_true(policy.only_if.sql) if policy.only_if else FALSE


def _what_stays(child: Table, policies: list[Policy]) -> str:
    if not policies:
        return f"no policy removes the rows of {child.name}"
    if policies[0].keep_newest:
        return f'policy "{policies[0].name}" always keeps the newest rows of {child.name}'
    fails = "fail its only_if or " if policies[0].only_if else ""
    return f'policy "{policies[0].name}" leaves the rows of {child.name} that {fails}have no clock'


def _link(step: Step) -> str:
    """It has no approval, so that pasting it first says how many more rows would go."""
    edge = step.edge
    ends = f"{literal(edge.parent.table.name)}, {literal(edge.child.table.name)}"
    if not edge.is_key:
        return f"SELECT retention.drop_link({ends});"
    action = "set_null" if _may_be_unset(edge) else "delete"
    return f"SELECT retention.set_link({ends}, '{action}', foreign_key => {literal(edge.name)});"


def _may_be_unset(edge: Edge) -> bool:
    columns = map(edge.child.table.column, edge.child.columns)
    return edge.action != "cascade" and not any(column.not_null for column in columns)
