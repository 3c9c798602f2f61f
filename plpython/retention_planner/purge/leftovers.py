"""Counting the rows that a walk has left, at a small share of what the walk cost."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

from ..base.sql import FALSE, TRUE, all_of, any_of, is_true, not_true
from ..model.catalog import Table
from ..model.clock import Clock
from ..model.facts import Needs
from ..model.time_key import TICKS_PER_SECOND
from ..rules.own_children import reads_only_its_children
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import GIVEN, Statement, among, fetched
from ..rules.verdict import HELD, PROTECTED, judge_for_report
from . import chains
from .cursor import Cursor
from .skip_returning import can_leave_to_key
from .window import Extent

# An index is used for up to this many rows, counting the dead entries of those just deleted.
MOST_INDEXED_ROWS = 10_000
# Otherwise a table of up to this many blocks is read whole, and a larger one is sampled.
SMALL_BLOCKS = 1024
SAMPLED_SHARE = 0.02
FEWEST_SAMPLED_BLOCKS, MOST_SAMPLED_BLOCKS = 64, 2000

_EXPIRED, _TIMELESS, _FREE = '"#has_expired"', '"#has_no_clock"', '"#is_free"'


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


class _Source(NamedTuple):
    """Where the rows are read. With `most`, by the clock alone, and to no result past so many."""

    rows: str
    share: float = 1
    most: int | None = None


def counting(
    scope: RemovalScope, cursor: Cursor, extent: Extent, can_veto: bool, has_isolated: bool
) -> Counting:
    """With `has_isolated`, the queries leave out the rows in $3 and $4."""
    policy = scope.policy
    obstacles = [
        step
        for step in scope.steps
        if step.edge.action == "protect" or step.edge.is_fallback != FALSE or step.edge.waits
        if step.edge.action != "cascade" or scope.still_kept(step) != FALSE
    ]
    changed = {oid for table in scope.changed_tables for oid in _kin(table)}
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
        "protects_itself": any(changed & _kin(step.target) for step in obstacles),
        "reads_own_changes": _reads_what_it_changes(scope)
        or _unsets_what_it_reads(scope)
        or _thins_other_groups(scope),
        "has_chains": bool(chains.keys_to_itself(scope)) and not policy.keep_newest,
    }
    if policy.is_erasure:
        return _for_erasure(scope, known, bool(obstacles))
    can_stay = bool(obstacles or can_veto or any(map(scope.is_coverable, scope.changed_tables)))
    if not can_stay:
        known["held"] = known["protected"] = known["free"] = 0
    # Planning a verdict across tables is dear, so first see whether there is a row to judge.
    is_dear = bool(scope.steps or scope.covering_owners(scope.table))
    row_decides = scope.selector.is_by_row and not (
        scope.minimums
        or scope.covering_owners(scope.table)
        or not all(can_leave_to_key(scope, step) for step in scope.steps)
    )
    queries = []
    for source in _sources(scope, cursor, extent, can_veto) if can_stay or policy.clock else ():
        if can_stay and row_decides:
            queries.append(_by_the_row(scope, source, has_isolated, can_veto))
            continue
        if is_dear or not can_stay:
            queries.append(_without_verdict(scope, source, has_isolated, can_stay))
        # Rows cannot be ranked from a sample.
        if can_stay and (source.share == 1 or not policy.keep_newest):
            queries.append(_with_verdict(scope, source, has_isolated, can_veto))
    return {"known": known, "queries": queries, **scope.needs()}


def _for_erasure(scope: RemovalScope, known: Leftovers, has_obstacles: bool) -> Counting:
    """Only whether another lap could take more. What has stayed is found by looking again."""
    known["held"] = known["protected"] = known["free"] = 0
    known["is_exact"] = True
    stays = {
        s.name for s in scope.stays if any(s.on.family & t.family for t in scope.changed_tables)
    }
    if not (has_obstacles or stays):
        return {"known": known, "queries": [], **scope.needs()}
    awaited = (route.table.name for route in scope.erasing[0].routes.all if route.name in stays)
    known["protectors"] = sorted({*known["protectors"], *awaited})
    is_unheld = not_true(scope.held(scope.table))
    left = f"SELECT FROM {scope.table.name} AS t WHERE {all_of(scope.selector.row_test, is_unheld)}"
    query = (
        f"WITH stayed AS MATERIALIZED ({left}) SELECT pg_catalog.jsonb_build_object("
        "'protected', (SELECT count(*) FROM (SELECT FROM stayed LIMIT 1) AS t))"
    )
    return {"known": known, "queries": [query], **scope.needs()}


def _is_ranged(clock: Clock | None) -> bool:
    """True if a value's size alone says whether it is a time."""
    return clock is not None and (not clock.unit or clock.unit in TICKS_PER_SECOND)


def _sources(scope: RemovalScope, cursor: Cursor, extent: Extent, can_veto: bool) -> list[_Source]:
    whole, blocks = f"{scope.table.name} AS t", sum(extent["blocks"])
    sources = []
    is_index_cheap = cursor.rows.has_index and cursor.changed_in_lap <= MOST_INDEXED_ROWS
    if is_index_cheap and _is_ranged(scope.policy.clock) and blocks > FEWEST_SAMPLED_BLOCKS:
        sources.append(_Source(whole, most=MOST_INDEXED_ROWS))
    # No sample would find a few vetoed rows, and a trigger costs more than this scan.
    if blocks <= SMALL_BLOCKS or can_veto:
        return [*sources, _Source(whole)]
    share = min(max(SAMPLED_SHARE * blocks, FEWEST_SAMPLED_BLOCKS), MOST_SAMPLED_BLOCKS) / blocks
    return [*sources, _Source(f"{whole} TABLESAMPLE SYSTEM ({100 * share}) REPEATABLE (0)", share)]


def _kin(table: Table) -> set[int]:
    """These meet for parts of one partitioned table, and for tables that inherit from another."""
    return {table.root, *table.family}


def _reads_what_it_changes(scope: RemovalScope) -> bool:
    return any(
        table.name in expression.reads and not reads_only_its_children(scope, expression, table)
        for expression in scope.policy.expressions
        for table in scope.changed_tables
    )


def _unsets_what_it_reads(scope: RemovalScope) -> bool:
    return any(
        _kin(step.target) & _kin(scope.table) and scope.policy.columns_read & set(step.edge.unsets)
        for step in scope.steps_that("set_null")
    )


def _thins_other_groups(scope: RemovalScope) -> bool:
    """A cascade into the policy's own table can take the row that kept a group from expiring."""
    return bool(scope.policy.group_by) and any(
        _kin(step.target) & _kin(scope.table) for step in scope.steps_that("cascade")
    )


def _others_decide(scope: RemovalScope) -> bool:
    """True if another policy's work on this table can make more of its rows expire."""
    table, read = scope.table, scope.policy.columns_read
    unsetting = (edge for edge in scope.graph.edges_into(table) if edge.action == "set_null")
    unset = table.changed_with(name for edge in unsetting for name in edge.unsets)
    return bool(scope.policy.group_by or read & unset or scope.policies_overwriting(table, read))


def _seen(
    statement: Statement,
    scope: RemovalScope,
    source: _Source,
    has_isolated: bool,
    *,
    with_expired: bool = True,
    fields: tuple[str, ...] = (),
) -> str:
    """The expired rows and those with no clock."""
    policy = scope.policy

    def flag(test: str) -> str:
        # CASE keeps the policy's expressions from rows that are known to fail under them.
        spared = f"CASE WHEN {among(GIVEN)} THEN false ELSE {is_true(test)} END"
        return spared if has_isolated and test != FALSE else is_true(test)

    has_expired = scope.selector.row_test if with_expired else FALSE
    no_clock = policy.no_clock(scope.table)

    def select(expiry: str, timeless: str, where: str) -> str:
        flags = (f"{flag(expiry)} AS {_EXPIRED}", f"{flag(timeless)} AS {_TIMELESS}")
        return f"SELECT {', '.join([*fields, *flags])} FROM {source.rows} WHERE {where}"

    if not (source.most and policy.clock):
        return statement.add(
            "seen", select(has_expired, no_clock, flag(any_of(has_expired, no_clock)))
        )
    # ORDER BY holds PostgreSQL to the index, though its statistics still count the deleted rows.
    old = f"{policy.old_enough if with_expired else FALSE} ORDER BY {policy.clock.value.sql}"
    parts = (select(has_expired, FALSE, old), select(FALSE, no_clock, policy.clock.missing))
    return statement.add("seen", " UNION ALL ".join(f"({p} LIMIT {source.most})" for p in parts))


def _answer(source: _Source, seen: str, counts: dict[str, str], rows: str, only_if: str) -> str:
    counts = {"no_clock": f"(SELECT count(*) FROM {seen} WHERE {_TIMELESS})", **counts}
    pairs = "".join(f"'{name}', ({n} / {source.share})::bigint, " for name, n in counts.items())
    is_complete = f"(SELECT count(*) FROM {seen}) < {source.most}" if source.most else TRUE
    return (
        f"SELECT (SELECT pg_catalog.jsonb_build_object({pairs}'is_exact', {source.share} = 1)"
        f" {rows}) WHERE {all_of(is_complete, only_if)}"
    )


def _without_verdict(
    scope: RemovalScope, source: _Source, has_isolated: bool, can_stay: bool
) -> str:
    statement = scope.statement()
    seen = _seen(statement, scope, source, has_isolated, with_expired=can_stay)
    none_expired = f"NOT EXISTS (SELECT FROM {seen} WHERE {_EXPIRED})"
    zeros = dict.fromkeys(["held", "protected", "free", "vetoed"], "0")
    return statement.text(_answer(source, seen, zeros, "", none_expired))


def _by_the_row(scope: RemovalScope, source: _Source, has_isolated: bool, can_veto: bool) -> str:
    """Where only a hold on the row itself can keep it, no verdict has to be planned."""
    statement = scope.statement()
    fields = (f"{scope.not_kept} AS {_FREE}",)
    seen = _seen(statement, scope, source, has_isolated, fields=fields)
    free = f"count(*) FILTER (WHERE {_EXPIRED} AND {_FREE})"
    counts = {
        "no_clock": f"count(*) FILTER (WHERE {_TIMELESS})",
        "held": f"count(*) FILTER (WHERE {_EXPIRED} AND NOT {_FREE})",
        "protected": "0",
        "free": free,
        "vetoed": free if can_veto else "0",
    }
    return statement.text(_answer(source, seen, counts, f"FROM {seen}", TRUE))


def _with_verdict(scope: RemovalScope, source: _Source, has_isolated: bool, can_veto: bool) -> str:
    policy, table, statement = scope.policy, scope.table, scope.statement()
    fields = tuple(statement.fields(table))
    seen = _seen(statement, scope, source, has_isolated, fields=fields)
    rows = statement.add("candidate", statement.subset(table, seen, _EXPIRED))
    counted = TRUE
    if policy.keep_newest or policy.group_by:
        # Rows that were not seen are judged with their key or group, but not counted.
        narrowed = scope.selector.everything if policy.keep_newest else fetched(table, rows)
        rows, counted = scope.selector.candidates(statement, narrowed), among(rows)
    judged = judge_for_report(statement, scope, rows).judged
    free = f"count(*) FILTER (WHERE NOT {PROTECTED} AND NOT {HELD})"
    counts = {
        "held": f"count(*) FILTER (WHERE {HELD})",
        "protected": f"count(*) FILTER (WHERE {PROTECTED} AND NOT {HELD})",
        "free": free,
        "vetoed": free if can_veto else "0",
    }
    return statement.text(
        _answer(source, seen, counts, f"FROM {judged} AS t WHERE {counted}", TRUE)
    )
