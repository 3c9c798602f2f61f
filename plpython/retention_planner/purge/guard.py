"""Whether somebody else's statement has taken, or is about to take, a covered row.

The rules decide what is covered. This only points them at a statement's old rows, in statements
that can be stored: they are planned as if every kind were held, and learn at run time which are.

$1 is {"rows", "kinds", "is_placing", "written"}. Each row is an array of texts, one for each of
"columns". "written" has the columns that a foreign key has unset, if it did not delete the rows.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TypedDict

from ..base.sql import FALSE, TRUE, all_of, any_of, literal
from ..model.catalog import Binding, Table
from ..model.expression import columns_of
from ..model.facts import BindingFact, Facts, Needs
from ..model.relations import Step
from ..rules.hold_coverage import covered_rows
from ..rules.hold_scope import HoldScope
from ..rules.row_sets import Statement
from ..rules.verdict import covered_through_owners, owner_steps
from .guard_facts import LostSubject, Roles, TolerantGraph, columns_named, fitted, replaced
from .guard_rows import Bounds, GuardScope, PassedRows
from .guard_updates import lets_go_of_children, lost_own_cover, owning_steps

# SQL puts the table or partition that is being truncated in its place.
_PARTITION = '"#partition"'


class Checks(TypedDict):
    """Queries for whether any of the old rows was covered."""

    plain: str
    # For an old snapshot. A lock fails on an owner that has changed since, and may now be held.
    locking: str
    # The same two, for whether an UPDATE has taken a row out of its cover.
    plain_update: str
    locking_update: str


class GuardPlan(Needs):
    # Whether it matters which partition a row was in, and `bounds` were not given.
    needs_bounds: bool
    tables: list[int]
    columns: list[str]
    # The kinds whose holds can cover a row, and whether a row can be covered without one.
    kinds: list[str]
    binds_always: bool
    has_minimum: bool
    # The declarations that cannot be evaluated, so that it keeps every row which they could.
    unusable: list[str]
    # With all held ids in $2.
    gathering: Checks
    # With a look-up for each id. None if an id has no key, or if an expression may write.
    probing: Checks | None
    has_subqueries: bool
    # Whether any row in the tables $3 is covered.
    whole_table: str


def plan_check(
    facts: Facts,
    reader: str,
    table: int,
    roles: Roles,
    lost: Sequence[LostSubject],
    bounds: Bounds | None,
) -> GuardPlan:
    """One plan serves a table and all its partitions."""
    declared, facts = facts, fitted(facts, reader, roles, lost)
    scope, prober = GuardScope(facts, reader), GuardScope(facts, reader, probes=True)
    target = scope.catalog.tables[table]
    tests = " ".join(_tests_on_row(scope, target))
    needs_bounds = "tableoid" in columns_of(tests, "t") and len(target.family) > 1
    unusable = replaced(_near(facts, scope, target))
    # An expression that has been left out still says which columns an UPDATE must leave alone.
    unread = columns_named(declared, target) if unusable else set()
    names = _columns_read(scope, target, tests, bounds or {}, unread)

    def checks(each: GuardScope) -> Checks:
        rows = PassedRows(each.catalog.tables[table], names, bounds or {})
        return _checks(each, rows, bool(unusable))

    probing, whole_table, gathering = checks(prober), _whole_table(scope, target), checks(scope)
    may_write = any(each.needs()["context"]["may_write"] for each in (scope, prober))
    is_quick = prober.can_probe and not may_write and not _ignores_spelling(scope)
    if not is_quick:
        # Only the quick check is repeated on the tables as they were before the statement.
        doubter = GuardScope(facts, reader, doubts_missing_ids=True)
        doubter.share_held_ids(scope)
        gathering = checks(doubter)
    needs = scope.needs()
    return {
        "needs_bounds": needs_bounds and bounds is None,
        "tables": list(scope.catalog.tables),
        "columns": names,
        "kinds": sorted(scope.kinds),
        "binds_always": _binds_without_subjects(facts, reader, table),
        "unusable": unusable,
        "has_minimum": any(map(scope.minimums_of, _with_owners(scope, target))),
        "gathering": gathering,
        "probing": probing if is_quick else None,
        "has_subqueries": any(expression.reads for expression in scope.expressions_used),
        "whole_table": whole_table,
        "context": needs["context"],
        "held": needs["held"],
    }


def _with_owners(scope: HoldScope, table: Table) -> list[Table]:
    return [table, *(step.target for step in owner_steps(scope, [table]))]


def _near(facts: Facts, scope: HoldScope, table: Table) -> Facts:
    """The facts with only those declarations that can keep a row of the table."""
    oids = {oid for each in _with_owners(scope, table) for oid in each.family}

    def is_near(binding: BindingFact) -> bool:
        return not oids.isdisjoint(scope.catalog.oids_of(Binding(**binding)))

    return {
        **facts,
        "subjects": [subject for subject in facts["subjects"] if is_near(subject["table"])],
        "links": [k for k in facts["links"] if is_near(k["parent"]) and is_near(k["child"])],
        "minimums": [minimum for minimum in facts["minimums"] if is_near(minimum["table"])],
    }


def _must_stay(scope: HoldScope, table: Table) -> str:
    """Whether the old row `t` is named itself. A minimum may allow its keys to be unset."""
    matched = scope.matched(table)
    allowed = [sorted(m.clearable) for m in scope.minimums_of(table) if m.clearable]
    # One column can be clearable under several minimums, so single columns are tried first.
    singles = [[column] for each in allowed for column in each] if len(allowed) > 1 else []
    cases = [
        f"WHEN ($1 -> 'written') <@ {literal(json.dumps(written))}"
        f" THEN {scope.frozen(table, written)}"
        for written in [*singles, *allowed]
    ]
    return f"CASE {' '.join(cases)} ELSE {matched} END" if cases else matched


def _binds_without_subjects(facts: Facts, reader: str, table: int) -> bool:
    scope = HoldScope(TolerantGraph({**facts, "held_kinds": []}), reader)
    return scope.is_coverable(scope.catalog.tables[table])


def _ignores_spelling(scope: HoldScope) -> bool:
    """Whether a collation could make two ids equal that have different keys."""
    return any(
        "COLLATE" in subject.id.sql or table.columns[name].nondeterministic
        for subject in scope.catalog.subjects
        for table in [scope.catalog.tables[subject.table.oid or 0]]
        for name in set(columns_of(subject.id.sql, "t")) & table.columns.keys()
    )


def _tests_on_row(scope: HoldScope, table: Table) -> list[str]:
    return [scope.matched(table), *(scope.on(s, "t", "s") for s in scope.covering_owners(table))]


def _columns_read(
    scope: GuardScope, table: Table, tests: str, bounds: Bounds, further: set[str]
) -> list[str]:
    read = {*columns_of(tests, "t"), *further}
    read.update(name for step in owning_steps(scope, table) for name in step.edge.parent.columns)
    in_bounds = " ".join(filter(None, bounds.values())).replace('""', '"')
    return [name for name in table.columns if name in read or name in in_bounds]


def _checks(scope: GuardScope, rows: PassedRows, is_guessing: bool) -> Checks:
    # A check that cannot tell why a row stays takes any change to its columns for a way out.
    any_moved = _any_covered if is_guessing else _any_moved
    return {
        "plain": _any_covered(scope, rows, lock=False),
        "locking": _any_covered(scope, rows, lock=True),
        "plain_update": any_moved(scope, rows, lock=False),
        "locking_update": any_moved(scope, rows, lock=True),
    }


def _any_covered(scope: GuardScope, rows: PassedRows, lock: bool) -> str:
    statement = Statement(scope)
    gone = statement.add("gone", rows.old)
    covered = any_of(
        _exists(gone, _must_stay(scope, rows.table)),
        _has_covered_owner(statement, rows.table, gone, lambda _: TRUE, lock),
    )
    return statement.text(f"SELECT {covered}")


def _any_moved(scope: GuardScope, rows: PassedRows, lock: bool) -> str:
    statement, lets_go = Statement(scope), lets_go_of_children(scope, rows)
    old = statement.add("gone", rows.old)

    def leaves(step: Step) -> str:
        return any_of(rows.has_changed(step.edge.child.columns), lets_go)

    moved = any_of(
        lost_own_cover(scope, rows, old),
        _exists(old, all_of(lets_go, scope.passed_on(rows.table))),
        _has_covered_owner(statement, rows.table, old, leaves, lock),
    )
    return statement.text(f"SELECT {moved}")


def _exists(rows: str, condition: str) -> str:
    return FALSE if condition == FALSE else f"EXISTS (SELECT FROM {rows} AS t WHERE {condition})"


def _has_covered_owner(
    statement: Statement, table: Table, old: str, counts: Callable[[Step], str], lock: bool
) -> str:
    """`counts` picks, for each step to an owner, the old rows `t` that are asked about."""
    # An owner that went with the row is no longer there to find; its own guard answers for it.
    locking = " FOR SHARE OF t" if lock else ""
    nearest: dict[Table, list[str]] = {}
    for step in statement.scope.covering_owners(table):
        asked = old if counts(step) == TRUE else f"(SELECT * FROM {old} AS t WHERE {counts(step)})"
        select = statement.select(step.target, statement.related(step, asked)) + locking
        nearest.setdefault(step.target, []).append(statement.add("nearest", select))
    owners, _ = covered_through_owners(statement, nearest, locking)
    return any_of(*(_exists(rows, statement.passes_on(owner)) for owner, rows in owners.items()))


def _whole_table(scope: HoldScope, table: Table) -> str:
    statement = Statement(scope)
    if not (rows := covered_rows(statement, table)):
        return f"SELECT {FALSE}"
    query = statement.text(f"SELECT EXISTS (SELECT FROM {rows} AS t WHERE t.tableoid = ANY ($3))")
    # Unless rows own others of their table, the check of one partition need not read the rest.
    if any(step.target is table for step in owner_steps(scope, [table])):
        return query
    return query.replace(f" FROM {table.name} AS t ", f" FROM {_PARTITION} AS t ")
