"""The plan of one policy, subject by subject."""

from __future__ import annotations

from ..base.sql import all_of, literal
from ..model.facts import Query, RemovalFacts
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import among
from ..rules.selectors import group_key
from ..rules.verdict import judge
from .expiry_time import ExpiryFacts, Timing


def subjects_query(facts: RemovalFacts, timing: ExpiryFacts) -> Query:
    """Return a query for rows of retention._candidate."""
    scope = RemovalScope(facts)
    table, times, statement = scope.table, Timing(scope, timing), scope.statement()
    narrowed = all_of(scope.selector.everything, times.partition_has_expired)
    going = judge(statement, scope, scope.selector.candidates(statement, narrowed)).going
    kind, name = "NULL", "NULL"
    if subject := scope.audited_subject(table):
        kind, name = literal(subject.kind), scope.subject_id(subject, table).sql
    elif scope.policy.group_by and not scope.catalog.subjects_of(table):
        name = group_key(scope.policy)
    final = (
        f"SELECT {kind}::text, ({name})::text, count(*), max({times.counts_from}),"
        f" max({times.expires_at}) {statement.scan(table, narrowed, among(going))}"
        " GROUP BY 2 ORDER BY 5, 2"
    )
    return {"statement": statement.text(final), **scope.needs()}
