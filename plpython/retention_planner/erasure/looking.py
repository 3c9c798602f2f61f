"""Looking again: which requested ids still have rows, and why."""

from __future__ import annotations

from ..base.sql import FALSE, all_of, literal, not_true, operator
from ..model.facts import Facts, Query, RemovalFacts
from ..model.relations import Graph, stored_in
from ..rules.hold_scope import HoldScope
from ..rules.removal_scope import RemovalScope
from ..rules.requested_rows import Lookup, RequestedRows
from ..rules.routes import Route, Routes
from ..rules.row_sets import among, fetched
from ..rules.verdict import held_again, judge


def _as_requested(rows: RequestedRows, route: Route, ids: str, cause: str) -> str:
    """Rows of retention._left_id. The id is as the request spells it, which the row need not."""
    value = rows.id_of(route)
    texts = rows.ids(value.type, "texts")
    # The subquery makes PostgreSQL guess few ids, and the filter few rows, so it hashes the rows.
    return (
        f"SELECT {literal(value.type)}::text, h.id, {literal(cause)}::text"
        f" FROM unnest((SELECT {texts}), (SELECT {texts}::text::{value.type}[])) AS h (id, value)"
        f" WHERE (h.value {operator(value.operators, '=')} ANY (SELECT DISTINCT s.id"
        f" FROM ({ids}) AS s (id) WHERE pg_catalog.num_nulls(s.id) = 0)) IS TRUE"
    )


def pending_ids_query(rows: RequestedRows, route: Route) -> str:
    lookup = Lookup(rows.scope)
    ids = rows.ids_among(lookup, route, rows.pending(route))
    return lookup.text(_as_requested(rows, route, ids, "pending"))


def counting_query(rows: RequestedRows, route: Route) -> str:
    return f"SELECT count(*) FROM {route.table.name} AS t WHERE {rows.pending(route)}"


def causes_query(facts: RemovalFacts) -> Query:
    """For each id, whether it has rows `held`, under a `minimum`, `protected` or `free`."""
    scope = RemovalScope(facts)
    rows, route = scope.erasing
    statement, table = scope.statement(), scope.table
    candidates = scope.selector.candidates(statement, scope.selector.everything)
    is_free = among(judge(statement, scope, candidates).going)
    has_minimums = bool(scope.minimums)
    with scope.without_stays():
        is_blocked = held_again(statement, scope, candidates)
    with scope.only_holds():
        is_held = held_again(statement, scope, candidates) if has_minimums else is_blocked
    tests = {
        "held": is_held,
        "minimum": all_of(is_blocked, not_true(is_held)) if has_minimums else FALSE,
        "protected": all_of(not_true(is_blocked), not_true(is_free)),
        "free": is_free,
    }
    parts = []
    for cause, test in tests.items():
        chosen = statement.add(cause, statement.subset(table, candidates, test))
        ids = rows.ids_among(statement, route, fetched(table, chosen))
        parts.append(_as_requested(rows, route, ids, cause))
    return {"statement": statement.text("\nUNION ALL ".join(parts)), **scope.needs()}


def digest_queries(facts: Facts, kind: str) -> list[Query]:
    """For each subject, the ids in its table that have one of the digests in $2.

    No index can serve that. The digest is that of retention._id_digest(), with the key in $1.
    """
    graph, queries = Graph(facts), list[Query]()
    routes = Routes(graph, {"kind": kind, "rules": [], "is_plan": False})
    key = "(SELECT pg_catalog.decode($1 ->> 'key', 'hex'))"
    digests = "SELECT pg_catalog.decode(pg_catalog.unnest((SELECT ($2)[1].texts)), 'hex')"
    for route in routes.all:
        if route.steps:
            continue
        scope = HoldScope(graph, route.author)
        value = scope.subject_id(route.checked_subject, route.table)
        spellings = ["s.id"]
        if value.type.endswith("citext"):
            spellings.append("pg_catalog.lower(s.id)")
        has_digest = (
            f"pg_catalog.sha256({key} || pg_catalog.sha256({key} || pg_catalog.convert_to("
            f"v.id, pg_catalog.getdatabaseencoding()))) = ANY ({digests})"
        )
        is_stored = stored_in("t", route.table, route.oids)
        ids = (
            f'SELECT DISTINCT ({value.sql})::text COLLATE "default" AS id'
            f" FROM {route.table.name} AS t WHERE {is_stored} OFFSET 0"
        )
        each = ", ".join(f"({spelling})" for spelling in spellings)
        statement = (
            f"SELECT v.id FROM ({ids}) AS s, LATERAL (VALUES {each}) AS v (id) WHERE {has_digest}"
        )
        queries.append({"statement": statement, **scope.needs()})
    return queries
