"""Whether somebody else's statement has taken, or is about to take, a covered row.

The rules decide what is covered. This only points them at a statement's old rows, in statements
that can be stored: they are planned as if every kind were held, and learn at run time which are.

$1 is {"rows", "kinds", "is_placing", "written"}. Each row is an array of texts, one for each of
"columns". "written" has the key columns that were changed, if the rows were not deleted.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TypedDict

from ..base.sql import FALSE, any_of, identifier, literal, operator
from ..model.catalog import Binding, Table
from ..model.expression import Expression, columns_of
from ..model.facts import BindingFact, Facts, Needs
from ..rules.hold_coverage import covered_rows
from ..rules.hold_scope import HoldScope, packed_type
from ..rules.row_sets import Statement
from ..rules.verdict import covered_through_owners, owner_steps
from .guard_facts import UNKNOWN_ID, LostSubject, Roles, TolerantGraph, fitted, replaced

# SQL puts the table or partition that is being truncated in its place.
_PARTITION = '"#partition"'
# retention._id_key() is the same for equal values of these, as of integers and UUIDs.
_TEXT_TYPES = ("text", "character varying", "bpchar", "citext")

Bounds = Mapping[str, "str | None"]


class Checks(TypedDict):
    """Queries for whether any of the old rows was covered."""

    plain: str
    # For an old snapshot. A lock fails on an owner that has changed since, and may now be held.
    locking: str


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


class _GuardScope(HoldScope):
    def __init__(self, facts: Facts, reader: str, *, probes: bool = False) -> None:
        super().__init__(TolerantGraph(facts), reader)
        self._probes = probes
        self.can_probe = True
        self.kinds: set[str] = set()

    def _is_held(self, kind: str, value: Expression, as_constant: bool) -> str:
        self.kinds.add(kind)
        is_active = f"($1 -> 'kinds') ? {literal(kind)}"
        if value.sql == UNKNOWN_ID:
            return f"({is_active})"
        if not self._probes:
            # An expression that fails on some row must not matter until its kind is held.
            return f"({is_active} AND {super()._is_held(kind, value, as_constant)})"
        is_text = value.type.rpartition(".")[2] in _TEXT_TYPES
        self.can_probe &= is_text or packed_type(value.type) != "text"
        is_placing = "($1 -> 'is_placing')::boolean"
        alike = (
            f"retention._held_like({literal(kind)}, {literal(value.type)},"
            f" {value.sql}::text, {is_placing})::text::{value.type}[]"
        )
        is_held = f"{value.sql} {operator(value.operators, '=')} ANY ({alike})"
        return f"CASE WHEN {is_active} OR {is_placing} THEN {is_held} END"


def plan_check(
    facts: Facts,
    reader: str,
    table: int,
    roles: Roles,
    lost: Sequence[LostSubject],
    bounds: Bounds | None,
) -> GuardPlan:
    """One plan serves a table and all its partitions."""
    facts = fitted(facts, reader, roles, lost)
    scope, prober = _GuardScope(facts, reader), _GuardScope(facts, reader, probes=True)
    target = scope.catalog.tables[table]
    tests = " ".join(_tests_on_row(scope, target))
    needs_bounds = "tableoid" in columns_of(tests, "t") and len(target.family) > 1
    homes = bounds if bounds is not None else {str(table): None}
    names = _columns_read(target, tests, homes)
    gathering, probing = (_checks(each, table, names, homes) for each in (scope, prober))
    whole_table = _whole_table(scope, target)
    needs = scope.needs()
    is_quick = prober.can_probe and not needs["context"]["may_write"]
    return {
        "needs_bounds": needs_bounds and bounds is None,
        "tables": list(scope.catalog.tables),
        "columns": names,
        "kinds": sorted(scope.kinds),
        "binds_always": _binds_without_subjects(facts, reader, table),
        "unusable": replaced(_near(facts, scope, target)),
        "has_minimum": any(map(scope.minimums_of, _with_owners(scope, target))),
        "gathering": gathering,
        "probing": probing if is_quick and not _ignores_spelling(scope) else None,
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


def _columns_read(table: Table, tests: str, bounds: Bounds) -> list[str]:
    read = set(columns_of(tests, "t"))
    in_bounds = " ".join(filter(None, bounds.values())).replace('""', '"')
    return [name for name in table.columns if name in read or name in in_bounds]


def _checks(scope: HoldScope, table: int, names: Sequence[str], bounds: Bounds) -> Checks:
    target = scope.catalog.tables[table]
    old_rows = _old_rows(target, names, bounds)
    return {
        "plain": _any_covered(scope, target, old_rows, lock=False),
        "locking": _any_covered(scope, target, old_rows, lock=True),
    }


def _any_covered(scope: HoldScope, table: Table, old_rows: str, lock: bool) -> str:
    statement, matched = Statement(scope), _must_stay(scope, table)
    gone = statement.add("gone", old_rows)
    # An owner that went with the row is no longer there to find; its own guard answers for it.
    locking = " FOR SHARE OF t" if lock else ""
    nearest: dict[Table, list[str]] = {}
    for step in scope.covering_owners(table):
        select = statement.select(step.target, statement.related(step, gone)) + locking
        nearest.setdefault(step.target, []).append(statement.add("nearest", select))
    owners, _ = covered_through_owners(statement, nearest, locking)
    covered = any_of(
        FALSE if matched == FALSE else f"EXISTS (SELECT FROM {gone} AS t WHERE {matched})",
        *(
            f"EXISTS (SELECT FROM {rows} AS t WHERE {statement.passes_on(owner)})"
            for owner, rows in owners.items()
        ),
    )
    return statement.text(f"SELECT {covered}")


def _whole_table(scope: HoldScope, table: Table) -> str:
    statement = Statement(scope)
    if not (rows := covered_rows(statement, table)):
        return f"SELECT {FALSE}"
    query = statement.text(f"SELECT EXISTS (SELECT FROM {rows} AS t WHERE t.tableoid = ANY ($3))")
    # Unless rows own others of their table, the check of one partition need not read the rest.
    if any(step.target is table for step in owner_steps(scope, [table])):
        return query
    return query.replace(f" FROM {table.name} AS t ", f" FROM {_PARTITION} AS t ")


def _old_rows(table: Table, names: Sequence[str], bounds: Bounds) -> str:
    fields = [
        f"(r ->> {place})::{column.declared_type}"
        + (f" COLLATE {column.collation}" if column.collation else "")
        + f" AS {identifier(column.name)}"
        for place, column in enumerate(map(table.column, names))
    ]
    # A table that merely inherits has no bounds, so a row counts as being in each of them.
    homes = ", ".join(
        f"CASE WHEN {bound or 'true'} THEN {oid} END" for oid, bound in bounds.items()
    )
    return (
        f"SELECT t.*, home.tableoid FROM (SELECT {', '.join(fields)}"
        " FROM pg_catalog.jsonb_array_elements($1 -> 'rows') AS r) AS t,"
        f" pg_catalog.unnest(ARRAY[{homes}]::oid[]) AS home (tableoid)"
        " WHERE home.tableoid IS NOT NULL"
    )
