"""What would make one policy slow, incomplete or surprising."""

from __future__ import annotations

from collections.abc import Iterator

from ..base.sql import identifier, literal
from ..model.catalog import Table
from ..model.facts import Needs, RemovalFacts
from ..model.policy import Policy
from ..model.triggers import assigns
from ..purge import window as windows
from ..rules.removal_scope import RemovalScope
from .details import PlanNode, TableDetail, TriggerDetail
from .findings import ERROR, INFO, WARNING, Finding, finding
from .index_advice import Indexes
from .stalls import everlasting_children


class Walk(Needs):
    # Its plan tells whether an index serves the purge.
    ordered_scan: str | None


class Examined(Needs):
    findings: list[Finding]


def walk_scan(facts: RemovalFacts) -> Walk:
    scope = RemovalScope(facts)
    return {"ordered_scan": windows.ordered_scan(scope), **scope.needs()}


def examine_policy(
    facts: RemovalFacts, details: list[TableDetail], plan: PlanNode | None, kinds: list[str]
) -> Examined:
    """`facts` are as if every kind were held, and `plan` is that of `walk_scan`."""
    scope, by_oid = RemovalScope(facts), {table["oid"]: table for table in details}
    needs = scope.needs()
    found = [
        *Indexes(scope, by_oid).findings(bool(plan and windows.needs_sort(plan))),
        *(keeper.finding for keeper in everlasting_children(scope, WARNING)),
        *_out_of_reach(scope, kinds),
    ]
    for table, command in _changes(scope):
        members = [by_oid[oid] for oid in sorted(table.family)]
        found += [*_triggers(scope, table, command, members)]
        found += [*_publications(scope, table, command, members)]
    return {"findings": found, **needs}


def _changes(scope: RemovalScope) -> Iterator[tuple[Table, str]]:
    for table in scope.removed_from:
        yield table, "UPDATE" if scope.policy.type == "clear" else "DELETE"
    for step in scope.steps_that("set_null"):
        yield step.target, "UPDATE"


def _triggers(
    scope: RemovalScope, table: Table, command: str, members: list[TableDetail]
) -> Iterator[Finding]:
    policy = scope.policy
    # Partitions have copies of their parent's triggers.
    triggers = {
        trigger["name"]: trigger
        for member in members
        for trigger in member["triggers"]
        if command in trigger["commands"]
    }
    for name, trigger in triggers.items():
        named = f'trigger "{name}"'
        watched = set(trigger["columns"])
        if policy.type == "clear" and watched and watched.isdisjoint(policy.overwritten):
            continue
        can_veto = trigger["is_before"] and trigger["is_for_each_row"]
        if command == "UPDATE" and can_veto:
            yield from _restarted_clocks(scope, table, trigger)
        if policy.type == "partition" and table is scope.table:
            if not trigger["is_for_each_row"]:
                problem = (
                    f'statement {named} does not fire when policy "{policy.name}" drops a partition'
                    " or deletes from one; make it a row trigger, or use a delete policy"
                )
                yield finding(WARNING, table.name, problem)
                continue
            named += ", for which expired partitions are emptied before they are dropped,"
        effect = (
            'what it changes is not in the plan, but holds bind it and it is audited as "trigger"'
        )
        if can_veto and command == "DELETE":
            effect = f"it can keep rows that the plan counts; {effect}"
        problem = f'{named} fires on each {command} by policy "{policy.name}": {effect}'
        yield finding(WARNING if command == "DELETE" else INFO, table.name, problem)


def _restarted_clocks(
    scope: RemovalScope, table: Table, trigger: TriggerDetail
) -> Iterator[Finding]:
    doing = "clearing" if scope.policy.type == "clear" else "unsetting a foreign key"
    for policy in map(Policy.of, scope.catalog.policies):
        if policy.clock and scope.catalog.oids_of(policy.table) & table.family:
            for column in policy.clock.value.columns:
                if assigns(trigger["source"], trigger["arguments"], column):
                    yield finding(
                        WARNING,
                        table.name,
                        f'trigger "{trigger["name"]}" sets "{column}" on UPDATE, so {doing}'
                        f' restarts the clock of policy "{policy.name}"; use another clock,'
                        " or give the trigger a WHEN condition",
                    )


def _publications(
    scope: RemovalScope, table: Table, command: str, members: list[TableDetail]
) -> Iterator[Finding]:
    published = [member for member in members if member["publications"][command]]
    for member in published:
        leaf = scope.catalog.tables[member["oid"]]
        if leaf.kind == "r" and not member["has_identity"]:
            problem = f"it is published and has no replica identity, so every {command} fails"
            fix = f"ALTER TABLE {leaf.name} REPLICA IDENTITY FULL;"
            yield finding(ERROR, leaf.name, problem, fix)
    if published:
        names = sorted({name for member in published for name in member["publications"][command]})
        named = f"publication {', '.join(map(identifier, names))}"
        if scope.policy.type == "partition" and table is scope.table:
            problem = f"{named} does not carry a dropped partition: subscribers keep its rows"
            yield finding(WARNING, table.name, problem)
        else:
            problem = f"{named} carries each {command} to subscribers, whatever holds they have"
            yield finding(INFO, table.name, problem)


def _out_of_reach(scope: RemovalScope, kinds: list[str]) -> Iterator[Finding]:
    with scope.only_holds():
        if any(map(scope.is_coverable, scope.changed_tables)):
            return
    table = scope.table
    fixes = [
        f"SELECT retention.set_subject({literal(table.name)}, {literal(kind)}, {literal(column)});"
        for kind in kinds or ["user"]
        if (column := f"{kind}_id") in table.columns
    ]
    problem = (
        f'no hold on a subject can reach policy "{scope.policy.name}":'
        " neither its table nor an owner has a subject"
    )
    yield finding(WARNING, table.name, problem, "\n".join(fixes) or None)
