"""The tables that need triggers, so that no statement can take the held rows of a guarded one."""

from __future__ import annotations

from typing import TypedDict

from ..model.catalog import Table
from ..model.facts import Facts
from ..model.relations import Step, reachable
from ..rules.hold_scope import HoldScope
from ..rules.verdict import owner_steps
from .guard_facts import TolerantGraph, fitted


class Trigger(TypedDict):
    rel: int
    # delete, update, truncate, unset or subquery
    event: str


def triggers_needed(facts: Facts, reader: str, table: int) -> list[Trigger]:
    """An owner and its child can go in one statement, so each table answers for its own rows."""
    scope = HoldScope(TolerantGraph(fitted(facts, reader)), reader)
    graph, tables = scope.graph, scope.catalog.tables
    roots = [each for each in tables.values() if each.root == each.oid]
    # Tables that inherit share rows, so a statement on one reaches the other's.
    kin = {root: [other for other in roots if other.family & root.family] for root in roots}
    below = {
        root: [*kin[root], *(s.target for s in graph.children(root) if s.edge.action == "cascade")]
        for root in roots
    }
    above = {root: [*kin[root], *(s.target for s in _risky_owners(scope, root))] for root in roots}
    removed = reachable([tables[tables[table].root]], below)
    oids = {oid for each in removed for oid in each.family}
    # A key that PostgreSQL acts on counts, whatever a link tells a purge to do instead.
    unset = [
        tables[tables[key["child"]].root]
        for key in scope.catalog.keys
        if key["on_delete"] in "nd" and key["parent"] in oids and key["child"] in tables
    ]
    deleted = list(reachable(removed, above))
    reading = [each for each in deleted if _relies_on_subquery(scope, each)]
    needs = {"delete": deleted, "update": deleted, "unset": unset, "subquery": reading}
    needs["truncate"] = deleted + unset
    events = {(oid, event) for event in needs for each in needs[event] for oid in each.family}
    return [{"rel": oid, "event": event} for oid, event in sorted(events)]


def _relies_on_subquery(scope: HoldScope, table: Table) -> bool:
    owners = [table, *(step.target for step in owner_steps(scope, [table]))]
    ids = [subject.id for each in owners for subject in scope.catalog.subjects_of(each)]
    clocks = [part for each in owners for m in scope.minimums_of(each) for part in m.expressions]
    return any(expression.reads for expression in [*ids, *clocks])


def _risky_owners(scope: HoldScope, table: Table) -> list[Step]:
    """The owners whose removal could take rows of `table`, or hide that they are covered.

    An owner under a NO ACTION key goes only together with its child, in one statement or under a
    deferred key. That matters only if a hold can name the owner without naming the child.
    """
    covering = scope.covering_owners(table)
    return [s for s in scope.graph.owners(table) if s.edge.action == "cascade" or s in covering]
