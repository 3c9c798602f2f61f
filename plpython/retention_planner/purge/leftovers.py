"""Counting the rows that a walk has left, at a small share of what the walk cost."""

from __future__ import annotations

from typing import TypedDict

from ..base.sql import FALSE, TRUE, all_of, is_true, not_true
from ..model.facts import Needs
from ..model.policy import Policy
from ..rules.candidates import candidates, everything, expired, new_statement
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import GIVEN, among, fetched
from ..rules.verdict import HELD, PROTECTED, judge_for_report
from . import chains
from .cursor import Cursor
from .window import Extent

# A table of up to this many blocks is read whole. Of a larger one, this share is sampled.
SMALL_BLOCKS = 256
SAMPLED_SHARE = 0.01
MOST_SAMPLED_BLOCKS = 2000
# An index is used for up to this many rows, counting the dead entries of those just deleted.
MOST_INDEXED_ROWS = 10_000


class Counts(TypedDict):
    held: int | None
    protected: int | None
    no_clock: int | None
    # Rows that could go now, and how many of those count as vetoed.
    free: int | None
    vetoed: int | None
    is_exact: bool


class Leftovers(Counts):
    # The tables whose rows can protect the policy's, and those that decide what has expired.
    protectors: list[str]
    reads: list[str]
    # True if the policy itself changes such a table.
    protects_itself: bool
    reads_own_changes: bool
    has_chains: bool


class Counting(Needs):
    # What is known without a query. Each query returns Counts, or no row to pass on to the next.
    known: Leftovers
    queries: list[str]


def counting(scope: RemovalScope, cursor: Cursor, extent: Extent, can_veto: bool) -> Counting:
    """The queries leave out the rows in $3 and $4, which have been isolated."""
    policy, blocks = scope.policy, sum(extent["blocks"])
    obstacles = [
        step
        for step in scope.steps
        if step.edge.action == "protect" or step.edge.is_fallback != FALSE or step.edge.waits
        if step.edge.action != "cascade" or scope.still_kept(step) != FALSE
    ]
    changed = {table.root for table in scope.changed_tables}
    reads = {name for expression in policy.expressions for name in expression.reads}
    known: Leftovers = {
        "held": None,
        "protected": None,
        "no_clock": None if policy.clock else 0,
        "free": None,
        "vetoed": None,
        "is_exact": False,
        "protectors": sorted({step.target.name for step in scope.steps if obstacles}),
        "reads": sorted(reads | ({scope.table.name} if _others_decide(scope) else set())),
        "protects_itself": any(step.target.root in changed for step in obstacles),
        "reads_own_changes": any(table.name in reads for table in scope.changed_tables)
        or _unsets_what_it_reads(scope),
        "has_chains": bool(chains.links(scope)),
    }
    if blocks <= SMALL_BLOCKS or can_veto:
        # No sample would find a few vetoed rows, and a trigger costs more than this scan.
        queries = [_query(scope, f"{scope.table.name} AS t", can_veto=can_veto)]
    elif policy.keep_newest:
        queries = []  # Rows cannot be ranked from a sample.
    else:
        share = min(max(SMALL_BLOCKS / blocks, SAMPLED_SHARE), MOST_SAMPLED_BLOCKS / blocks)
        sample = f"{scope.table.name} AS t TABLESAMPLE SYSTEM ({100 * share}) REPEATABLE (0)"
        queries = [_query(scope, sample, share=share)]
        if cursor.rows.walk == "clock" and cursor.changed_in_lap <= MOST_INDEXED_ROWS:
            queries.insert(0, _query(scope, f"{scope.table.name} AS t", most=MOST_INDEXED_ROWS))
    return {"known": known, "queries": queries, **scope.needs()}


def _columns_read(scope: RemovalScope) -> set[str]:
    policy = scope.policy
    return {*policy.group_by, *policy.per, *(c for e in policy.expressions for c in e.columns)}


def _unsets_what_it_reads(scope: RemovalScope) -> bool:
    return any(
        step.target.root == scope.table.root and _columns_read(scope) & set(step.edge.unsets)
        for step in scope.steps_that("set_null")
    )


def _others_decide(scope: RemovalScope) -> bool:
    """True if another policy's work on this table can make more of its rows expire."""
    table = scope.table
    written = {
        name
        for other in map(Policy.of, scope.catalog.policies)
        if other.name != scope.policy.name and scope.catalog.oids_of(other.table) & table.family
        for name in other.overwritten
    }
    for edge in scope.graph.edges:
        if edge.action == "set_null" and edge.child.oids & table.family:
            written.update(edge.unsets)
    return bool(scope.policy.group_by or _columns_read(scope) & table.changed_with(written))


def _query(
    scope: RemovalScope,
    source: str,
    *,
    share: float = 1,
    most: int | None = None,
    can_veto: bool = False,
) -> str:
    """With `most`, the rows are found by the clock alone, and there is no answer past so many."""
    policy, table, statement = scope.policy, scope.table, new_statement(scope)

    def seen(by_clock: str, test: str) -> str:
        # CASE keeps the policy's expressions from rows that are known to fail under them.
        wanted = f"CASE WHEN {among(GIVEN)} THEN false ELSE {is_true(test)} END"
        rows = f"SELECT t.tableoid, t.ctid, {wanted} AS wanted FROM {source}"
        return statement.add(
            "seen", f"{rows} WHERE {by_clock} LIMIT {most}" if most else f"{rows} WHERE {wanted}"
        )

    old = seen(policy.old_enough, expired(scope))
    wanted = f"(SELECT * FROM {old} WHERE wanted)"
    narrowed = everything(scope) if policy.keep_newest else fetched(table, wanted)
    judged = judge_for_report(statement, scope, candidates(statement, scope, narrowed)).judged
    # A group's other members are judged too, but only those seen may be counted.
    counted = not_true(among(GIVEN)) if policy.keep_newest else among(wanted)
    no_clock, is_complete = "0", TRUE
    if policy.clock:
        timeless = seen(policy.clock.missing, policy.no_clock(table))
        no_clock = f"(SELECT count(*) FROM {timeless} WHERE wanted)"
        if most:
            is_complete = all_of(*(f"(SELECT count(*) FROM {s}) < {most}" for s in (old, timeless)))
    free = f"count(*) FILTER (WHERE NOT {PROTECTED} AND NOT {HELD})"
    counts = {
        "held": f"count(*) FILTER (WHERE {HELD})",
        "protected": f"count(*) FILTER (WHERE {PROTECTED} AND NOT {HELD})",
        "no_clock": no_clock,
        "free": free,
        "vetoed": free if can_veto else "0",
    }
    pairs = "".join(f"'{name}', ({n} / {share}::float8)::bigint, " for name, n in counts.items())
    return statement.text(
        f"SELECT (SELECT pg_catalog.jsonb_build_object({pairs}'is_exact', {share} = 1)"
        f" FROM {judged} AS t WHERE {counted} GROUP BY ()) WHERE {is_complete}"
    )
