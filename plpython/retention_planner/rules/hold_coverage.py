"""Which holds cover some rows, and which rows one hold covers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from ..base.sql import FALSE, TRUE, all_of, any_of, literal, not_true, operator
from ..model.catalog import Table
from ..model.edges import Edge
from ..model.facts import Facts, Query
from ..model.relations import Graph, stored_in
from .hold_scope import HoldScope
from .row_sets import GIVEN, MATCHED, Statement, among, fetched, union
from .spreading import spread
from .verdict import covered_through_owners, owner_steps


class Unreached(TypedDict):
    target: str
    relation: str


class Coverage(Query):
    ends: list[Unreached]


def around(facts: Facts, reader: str) -> HoldScope:
    return HoldScope(Graph(facts), reader)


def label(edge: Edge) -> str:
    return f'foreign key "{edge.name}"' if edge.is_key else f"the {edge.name}"


def is_given(table: Table) -> str:
    """True for the rows in $3 and $4, which may be of another table."""
    return all_of(fetched(table, GIVEN), among(GIVEN))


def holds_on(statement: Statement, rows: Mapping[Table, Sequence[str]]) -> str:
    """An array of jsonb: the held ids, held tables and minimums that keep some of `rows`."""
    owners, _ = covered_through_owners(statement, rows)
    selects = [
        select
        for table, owner_rows in owners.items()
        for select in (
            *_matches(statement, table, owner_rows),
            *_minimums(statement, table, owner_rows, rows.get(table, ())),
        )
    ]
    return f"ARRAY({' UNION '.join(selects)})" if selects else "'{}'::jsonb[]"


def _minimums(statement: Statement, table: Table, owners: str, own: Sequence[str]) -> Iterator[str]:
    scope = statement.scope
    for minimum in scope.minimums_of(table):
        keeps = scope.kept_by_minimum(table, [minimum])
        # A row with no clock stays for ever.
        until = f"CASE WHEN count({minimum.ends_at}) = count(*) THEN max({minimum.ends_at}) END"
        named = f"jsonb_build_object('minimum', {literal(minimum.name)}, 'until', {until})"
        is_excused = minimum.allows(scope.written(table))
        # The rows that were asked about are among their owners.
        asked = any_of(*(among(rows) for rows in own))
        which = all_of(TRUE if minimum.children else asked, not_true(asked) if is_excused else TRUE)
        scan = statement.scan(table, fetched(table, owners), keeps, which)
        yield f"SELECT {named} {scan} HAVING count(*) > 0"


def _matches(statement: Statement, table: Table, rows: str) -> Iterator[str]:
    scope, catalog = statement.scope, statement.scope.catalog
    if scope.held(table) == FALSE:
        return
    matched = f"({statement.subset(table, rows, f't.{MATCHED}')})"
    for held in catalog.held_tables:
        if catalog.oids_of(held) & table.family:
            inside = (
                f"SELECT FROM {matched} AS t WHERE {stored_in('t', table, catalog.oids_of(held))}"
            )
            named = f"jsonb_build_object('target', {literal(held.name)})"
            yield f"SELECT {named} WHERE EXISTS ({inside})"
    for subject in catalog.subjects_of(table):
        if subject.kind in catalog.held_kinds:
            value = scope.subject_id(subject, table)
            held_ids = scope.held_ids(subject.kind, value.type, "texts")
            scoped = stored_in("t", table, catalog.oids_of(subject.table))
            ids = f"SELECT {value.sql} {statement.scan(table, fetched(table, matched), scoped)}"
            # The id is reported as the hold spells it, which the row need not.
            yield (
                f"SELECT jsonb_build_object('kind', {literal(subject.kind)},"
                f" 'type', {literal(value.type)}, 'id', h.id)"
                f" FROM unnest({held_ids}, {held_ids}::text::{value.type}[]) AS h (id, value)"
                f" WHERE h.value {operator(value.operators, '=')} ANY ({ids})"
            )


def holds_on_given(facts: Facts, reader: str, table: int) -> Query:
    scope = around(facts, reader)
    target, statement = scope.catalog.tables[table], Statement(scope)
    given = statement.add("given", statement.select(target, is_given(target)))
    final = f"SELECT to_jsonb({holds_on(statement, {target: [given]})})"
    return {"statement": statement.text(final), **scope.needs()}


def covered_rows(statement: Statement, table: Table) -> str | None:
    """The set of all rows of `table` that a hold or a minimum covers, found from the top down."""
    scope = statement.scope
    steps = owner_steps(scope, [table])
    tables = dict.fromkeys([table, *(step.target for step in steps)])
    passing = {
        owner: any_of(
            scope.held(owner),
            scope.kept_by_minimum(owner, (m for m in scope.minimums_of(owner) if m.children)),
        )
        for owner in tables
    }
    matches = {t: [statement.select(t, test)] for t, test in passing.items() if test != FALSE}
    rows = spread(statement, "covered", matches, [step.back for step in steps]).get(table)
    alone = scope.kept_by_minimum(table, (m for m in scope.minimums_of(table) if not m.children))
    alone = any_of(alone, scope.staying(table, None))
    if alone == FALSE:
        return rows
    parts = [statement.select(table, alone), *([statement.subset(table, rows)] if rows else [])]
    return statement.add("covered", union(parts))


def coverage_query(facts: Facts, reader: str, table: int) -> Coverage:
    """A query that counts a table's covered rows, and the relations at which that cover ends."""
    scope = around({**facts, "minimums": []}, reader)
    target, statement = scope.catalog.tables[table], Statement(scope)
    rows = covered_rows(statement, target)
    ends: list[Unreached] = [
        {"target": step.target.name, "relation": label(step.edge)}
        for step in scope.graph.children(target)
        if not step.edge.owns
        and not any(
            subject.kind in scope.catalog.held_kinds
            and subject.id.column in step.edge.child.columns
            for subject in scope.catalog.subjects_of(step.target)
        )
    ]
    count = statement.text(f"SELECT count(*) FROM {rows}") if rows else "SELECT 0::bigint"
    return {"statement": count, "ends": ends, **scope.needs()}
