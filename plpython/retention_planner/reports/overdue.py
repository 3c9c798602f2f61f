"""How long the oldest removable row has been expired: the plan's verdict, on a bounded sample."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from ..base.sql import TRUE, all_of, columns, not_true
from ..model.catalog import Json
from ..model.facts import RemovalFacts
from ..purge.window import needs_sort
from ..rules.candidates import candidates, everything, expired, new_statement
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, fetched
from ..rules.verdict import judge

# A table of up to this many blocks is read whole, and this many are sampled of a larger one.
BLOCKS_READ = 256
INDEX_ROWS_READ = 2000
# Judging a row follows its relations, which costs far more than reading it.
ROWS_JUDGED = 200


def overdue_query(
    facts: RemovalFacts, extent: Json, plan: Json | None, unpurged_seconds: float
) -> dict[str, Any]:
    """Return a query for the interval, or `explain` if it must first see that statement's plan.

    `unpurged_seconds` is how long ago the last whole pass ended.
    """
    scope = RemovalScope(facts)
    policy, blocks = scope.policy, sum(extent["blocks"])
    statement = new_statement(scope)
    unpurged = timedelta(seconds=unpurged_seconds)
    if blocks <= BLOCKS_READ:
        narrowed = everything(scope)
    elif policy.keep_newest or not (policy.clock and policy.cutoff):
        # Rows cannot be ranked from a sample.
        return {"is_exact": False}
    elif plan is None:
        scan = f"SELECT FROM {scope.table.name} AS t ORDER BY {policy.clock.value.sql}"
        return {"explain": scan, **scope.needs()}
    else:
        seen = statement.add("seen", _oldest_seen(scope, blocks, not needs_sort(plan), unpurged))
        narrowed = fetched(scope.table, seen)
    going = judge(statement, scope, candidates(statement, scope, narrowed)).going
    return {
        "is_exact": blocks <= BLOCKS_READ,
        "statement": _longest_wait(statement, scope, going, unpurged),
        **scope.needs(),
    }


def _oldest_seen(scope: RemovalScope, blocks: int, is_indexed: bool, unpurged: timedelta) -> str:
    """Expired rows that no hold names, from a sample of blocks and from stretches of the index."""
    policy, table = scope.policy, scope.table
    assert policy.clock and policy.cutoff
    clock = policy.clock.value.sql
    wanted = all_of(expired(scope), not_true(scope.matched(table)))
    select = f"SELECT t.tableoid, t.ctid, {clock} AS at, {wanted} AS wanted FROM {table.name} AS t"
    seen = [f"{select} TABLESAMPLE SYSTEM ({100 * BLOCKS_READ / blocks}) REPEATABLE (0)"]
    if is_indexed:
        # The oldest rows may all be ones that stay, so look also where the last pass ended.
        for start in (TRUE, f"{clock} >= {policy.clock.constant(policy.cutoff - unpurged)}"):
            stretch = all_of(start, policy.clock.before(policy.cutoff))
            seen.append(f"{select} WHERE {stretch} ORDER BY at LIMIT {INDEX_ROWS_READ}")
    return " UNION ".join(
        f"(SELECT tableoid, ctid FROM ({rows}) AS s WHERE wanted ORDER BY at LIMIT {ROWS_JUDGED})"
        for rows in seen
    )


def _longest_wait(
    statement: Statement, scope: RemovalScope, going: str, unpurged: timedelta
) -> str:
    policy = scope.policy
    waits = []
    if policy.clock and policy.cutoff:
        waits.append(f"{policy.row_cutoff} - {policy.clock.as_time}")
    if policy.keep_newest:
        # A row does not say when it became surplus, only that the last pass would have taken it.
        waits.append(f"interval '{unpurged.total_seconds():f} seconds'")
    wait = f"least({', '.join(waits)})"
    rows = f"FROM {scope.table.name} AS t WHERE {fetched(scope.table, going)}"
    if policy.group_by:
        each = f"SELECT min({wait}) {rows} GROUP BY {columns('t', policy.group_by)}"
    else:
        each = f"SELECT {wait} {rows}"
    return statement.text(f"SELECT coalesce(max(wait), '0') FROM ({each}) AS s (wait)")
