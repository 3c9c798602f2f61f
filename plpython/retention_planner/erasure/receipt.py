"""The rows that one subject has now, and how many of them a hold or a minimum keeps."""

from __future__ import annotations

from ..base.sql import FALSE, any_of
from ..model.catalog import Table
from ..model.facts import Facts, Query
from ..model.relations import Graph
from ..rules.hold_coverage import around, covered_rows, holds_on, is_given
from ..rules.row_sets import MATCHED, Statement, among
from ..rules.verdict import covered_through_owners
from ..rules.whose import only_refers


def subject_rows_query(facts: Facts, reader: str, table: int, kind: str, at_once: int) -> Query:
    """Rows of retention._places: those of the subject in $2, found as a hold on it would be."""
    graph = Graph(facts)
    own, tables = graph.catalog.tables[table].family, graph.catalog.tables
    subjects = [
        fact
        for fact, subject in zip(facts["subjects"], graph.catalog.subjects)
        if subject.table.oid in own
        or subject.table.oid not in tables
        or not only_refers(graph, subject, tables[subject.table.oid])
    ]
    scope = around(
        {**facts, "subjects": subjects, "held_kinds": [kind], "held_tables": [], "minimums": []},
        reader,
    )
    statement = Statement(scope)
    rows = covered_rows(statement, scope.catalog.tables[table])
    if not rows:
        return {"statement": "SELECT NULL::oid, NULL::tid[] WHERE false", **scope.needs()}
    numbered = f"SELECT tableoid, ctid, pg_catalog.row_number() OVER () AS number FROM {rows} AS t"
    final = (
        f"SELECT t.tableoid, pg_catalog.array_agg(t.ctid) FROM ({numbered}) AS t"
        f" GROUP BY t.tableoid, t.number / {at_once}"
    )
    needs = scope.needs()
    for slot in needs["held"]:
        slot["source"] = "requests"
    return {"statement": statement.text(final), **needs}


def kept_rows_query(facts: Facts, reader: str, table: int) -> Query:
    """One retention._kept_rows, for the rows in $3 and $4."""
    scope = around(facts, reader)
    target, statement = scope.catalog.tables[table], Statement(scope)
    given, kept = _count_covered(statement, target)
    keepers = holds_on(statement, {target: [given]})
    with scope.only_holds():
        _, held = _count_covered(statement, target)
    # The other keepers are holds, which may be on someone else.
    minimums = f"SELECT k FROM pg_catalog.unnest({keepers}) AS k WHERE k -> 'minimum' IS NOT NULL"
    final = f"SELECT (SELECT count(*) FROM {given}), ({held}), ({kept}), ARRAY({minimums})"
    return {"statement": statement.text(final), **scope.needs()}


def _count_covered(statement: Statement, table: Table) -> tuple[str, str]:
    given = statement.add("given", statement.select(table, is_given(table)))
    _, covered = covered_through_owners(statement, {table: [given]})
    is_covered = any_of(f"t.{MATCHED}", among(covered[table]) if table in covered else FALSE)
    return given, f"SELECT count(*) FROM {given} AS t WHERE {is_covered}"
