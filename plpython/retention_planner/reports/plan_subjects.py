"""The plan of one policy, subject by subject."""

from __future__ import annotations

from ..base.sql import all_of, literal
from ..model.facts import Query, RemovalFacts
from ..rules.hold_scope import packed_type
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import padded
from ..rules.selectors import group_key
from ..rules.verdict import judge
from .expiry_time import ExpiryFacts, Timing


def subjects_query(facts: RemovalFacts, underestimated: list[int], timing: ExpiryFacts) -> Query:
    """Return a query for rows of retention._candidate."""
    scope = RemovalScope(facts, underestimated=underestimated)
    table, times, statement = scope.table, Timing(scope, timing), scope.statement()
    narrowed = all_of(scope.selector.everything, times.partition_has_expired)
    kind, name, key_type = "NULL", "NULL", "text"
    if subject := scope.audited_subject(table):
        value = scope.subject_id(subject, table)
        kind, name, key_type = literal(subject.kind), value.sql, packed_type(value.type)
    elif scope.policy.group_by and not scope.catalog.subjects_of(table):
        name = group_key(scope.policy)
    shown = (
        f'({name})::{key_type} AS "#id"',
        f'{times.counts_from} AS "#from"',
        f'{times.expires_at} AS "#expiry"',
    )
    rows = judge(statement, scope, scope.selector.candidates(statement, narrowed, shown)).going
    if not scope.selector.is_by_row:
        # Groups and ranks do not carry these fields. Unlike `among`, a join can spill to disk.
        read = f"(SELECT t.tableoid, t.ctid, {', '.join(shown)} {statement.scan(table, narrowed)})"
        rows = f"{padded(read)} AS t JOIN {padded(rows)} AS s USING (tableoid, ctid)"
    # Sorting is faster here than hashing, and ids become text only once nothing is left to sort.
    key = '"#id" COLLATE "C"' if key_type == "text" else '"#id"'
    by_id = f'SELECT {key} AS id, "#from", "#expiry" FROM {rows} ORDER BY 1'
    sums = 'id, count(*) AS n, max("#from") AS since, max("#expiry") AS expiry'
    final = (
        f'SELECT {kind}::text, id::text COLLATE "default", n, since, expiry'
        f" FROM (SELECT {sums} FROM ({by_id}) AS t GROUP BY id ORDER BY expiry, id) AS t"
    )
    return {"statement": statement.text(final), **scope.needs()}
