"""How long the oldest removable row has been expired: the plan's verdict, on a bounded sample."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import TypedDict, cast

from ..base.sql import FALSE, TRUE, all_of, columns, literal, not_true
from ..model.facts import Facts, Query, RemovalFacts, RemovingPolicy
from ..model.policy import UNWRITTEN_SINCE_PLAN
from ..model.relations import Graph
from ..purge.batch import statements
from ..purge.cursor import Progress
from ..purge.window import Window, needs_sort
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Sets, Statement, fetched
from ..rules.spreading import spread
from ..rules.verdict import HELD, PROTECTED, judge
from .clockless import Arguments, clock_stalls, wrong_unit
from .details import PlanNode
from .findings import ERROR, Finding
from .sampling import BLOCKS_READ, ROWS_JUDGED, sampled_table
from .stalls import Keeper, everlasting_children

INDEX_ROWS_READ = 2000
# PostgreSQL's memory for planning grows with a statement, so only short ones are joined.
LONGEST_SHARED_STATEMENT = 30_000

_WAIT = '"#wait"'


class Target(TypedDict):
    """One policy to sample."""

    policy: RemovingPolicy
    arguments: Arguments
    # One partition of its table, to which the sample is narrowed.
    relation: int | None
    blocks: int
    # That of the scan which `ordered_scan` gives; None for a small table.
    plan: PlanNode | None
    # How long ago the last whole pass ended.
    unpurged_seconds: float


class Sample(TypedDict):
    policy: str
    is_exact: bool
    # What the statement's `stalls` refer to.
    stalls: list[Finding]
    # Whether the purge can run if this sample can, its `checks` pass and its author may delete.
    is_checked: bool


class Samples(TypedDict):
    samples: list[Sample]
    # For rows of retention._sampled. Policies with the same needs share one.
    queries: list[Query]
    # The purges' own statements, to be planned but not run.
    checks: list[Query]


def ordered_scan(facts: Facts, target: Target) -> Query | None:
    """A statement whose plan tells whether an index finds a large table's oldest rows."""
    scope = _scope(facts, Graph(facts), target)
    if not scope.policy.clock:
        return None
    scan = f"SELECT FROM {scope.table.name} AS t ORDER BY {scope.policy.clock.value.sql}"
    return {"statement": scan, **scope.needs()}


def sample_queries(
    facts: Facts, targets: list[Target], late_seconds: float, only_missed: bool, with_checks: bool
) -> Samples:
    """Rows are late once they have been expired for `late_seconds`.

    `only_missed` leaves out those that may have become removable since the horizon in $1.
    """
    graph, samples = Graph(facts), []
    queries: list[Query] = []
    checks: list[Query] = []
    latest: dict[str, Query] = {}
    for target in targets:
        scope = _scope(facts, graph, target)
        select, stalls = _sample(scope, target, timedelta(seconds=late_seconds), only_missed)
        needs = scope.needs()
        shared = latest.get(repr(needs))
        if shared and len(shared["statement"]) + len(select) < LONGEST_SHARED_STATEMENT:
            shared["statement"] += f"\nUNION ALL ({select})"
        else:
            queries.append({"statement": f"SELECT * FROM ({select}) AS s", **needs})
            latest[repr(needs)] = queries[-1]
        is_checked = with_checks and not any(e.calls for e in scope.policy.expressions)
        if is_checked and not _is_one_delete(scope):
            checks += _batch_statements(_scope(facts, graph, target))
        samples.append(
            Sample(
                policy=scope.policy.name,
                is_exact=target["blocks"] <= BLOCKS_READ,
                stalls=stalls,
                is_checked=is_checked,
            )
        )
    return {"samples": samples, "queries": queries, "checks": checks}


def _scope(facts: Facts, graph: Graph, target: Target) -> RemovalScope:
    own = {**facts, "policy": target["policy"], "relation": target["relation"]}
    return RemovalScope(cast(RemovalFacts, own), graph)


def _batch_statements(scope: RemovalScope) -> list[Query]:
    window = Window(scope.selector.everything, None)
    batch = statements(scope, window, Progress(reads_ahead=False), None)
    steps = (batch["pick"], batch["lock"], batch["listing"], batch["change"], batch["remnants"])
    return [{"statement": step, **scope.needs()} for step in steps if step]


def _is_judged_alone(scope: RemovalScope) -> bool:
    """Whether the row alone decides if it goes."""
    return scope.selector.is_by_row and not (scope.steps or scope.covering_owners(scope.table))


def _is_one_delete(scope: RemovalScope) -> bool:
    """Whether the purge has no test that the sample lacks."""
    is_plain = len(scope.table.family) == 1 and not scope.table.has_triggers
    return scope.policy.type == "delete" and is_plain and _is_judged_alone(scope)


def _sample(
    scope: RemovalScope, target: Target, late: timedelta, only_missed: bool
) -> tuple[str, list[Finding]]:
    policy, blocks = scope.policy, target["blocks"]
    statement = scope.statement()
    unpurged = timedelta(seconds=target["unpurged_seconds"])
    keepers = list(everlasting_children(scope, ERROR))
    if blocks > BLOCKS_READ and (policy.keep_newest or not (policy.clock and policy.cutoff)):
        # Rows cannot be ranked from a sample, so the search after each purge has to tell.
        overdue = "NULL::interval"
        tests = [FALSE for _ in keepers]
    elif blocks <= BLOCKS_READ and not only_missed and _is_judged_alone(scope):
        # Without a verdict across tables, this is far quicker both to write and to plan.
        longest = f"coalesce(max({_wait(scope, unpurged)}), '0')"
        overdue, tests = f"SELECT {longest} {statement.scan(scope.table, scope.may_go)}", []
    else:
        narrowed = scope.selector.everything
        if blocks > BLOCKS_READ:
            # The oldest rows may all be held, so look also where the last pass ended,
            # and at the rows that have lately become late.
            starts = [None, unpurged, *([2 * late] if keepers else [])]
            is_indexed = bool(target["plan"] and not needs_sort(target["plan"]))
            seen = statement.add("seen", _oldest_seen(scope, blocks, starts if is_indexed else []))
            narrowed = fetched(scope.table, seen)
        wait = _wait(scope, unpurged)
        is_by_row = not (policy.group_by or policy.keep_newest or only_missed)
        also = (f"{wait} AS {_WAIT}",) if is_by_row else ()
        verdict = judge(statement, scope, scope.selector.candidates(statement, narrowed, also))
        if is_by_row:
            overdue = f"SELECT coalesce(max({_WAIT}), '0') FROM {verdict.going}"
        else:
            overdue = _longest_wait(scope, verdict.going, wait, only_missed)
        is_late = waited_for(scope, late)
        tests = _keep_late_rows(statement, scope, verdict.judged, is_late, keepers)
    stalls = [keeper.finding for keeper in keepers]
    if policy.type != "partition":
        if unpurged > late and blocks <= BLOCKS_READ:
            # No purge has looked for rows without a clock lately. A large table is behind anyway.
            lacking = clock_stalls(statement, scope, target["arguments"], blocks)
        else:
            lacking = wrong_unit(scope, blocks)
        tests += [stall.test for stall in lacking]
        stalls += [stall.finding for stall in lacking]
    found = ", ".join(f"CASE WHEN {test} THEN {place} END" for place, test in enumerate(tests))
    row = f"SELECT {literal(policy.name)}::text, ({overdue}), ARRAY[{found}]::integer[]"
    return statement.text(row), stalls


def _oldest_seen(scope: RemovalScope, blocks: int, starts: list[timedelta | None]) -> str:
    """Expired rows that no hold names, from a sample of blocks and from stretches of the index.

    A stretch starts that long before the cutoff, or for None at the oldest row.
    """
    policy, table = scope.policy, scope.table
    assert policy.clock and policy.cutoff
    clock = policy.clock.value.sql
    wanted = all_of(scope.selector.row_test, scope.not_kept)
    select = f"SELECT t.tableoid, t.ctid, {clock} AS at, {wanted} AS wanted FROM"
    seen = [f"{select} {sampled_table(table, blocks)}"]
    for start in starts:
        since = None if start is None else policy.clock.constant(policy.cutoff - start)
        stretch = all_of(since and f"{clock} >= {since}", policy.clock.before(policy.cutoff))
        seen.append(
            f"{select} {table.name} AS t WHERE {stretch} ORDER BY at LIMIT {INDEX_ROWS_READ}"
        )
    return " UNION ".join(
        f"(SELECT tableoid, ctid FROM ({rows}) AS s WHERE wanted ORDER BY at LIMIT {ROWS_JUDGED})"
        for rows in seen
    )


def _interval(span: timedelta) -> str:
    return f"interval '{span.total_seconds():f} seconds'"


def _wait(scope: RemovalScope, unpurged: timedelta) -> str:
    """How long ago the row `t` expired."""
    policy, waits = scope.policy, []
    if policy.clock and policy.cutoff:
        waits.append(f"{policy.row_cutoff} - {policy.clock.as_time}")
    if policy.keep_newest or not waits:
        # A row does not say when it became surplus, only that the last pass would have taken it.
        waits.append(_interval(unpurged))
    return f"least({', '.join(waits)})"


def waited_for(scope: RemovalScope, period: timedelta) -> str:
    """True for an expired row `t` that has been so for longer, or that cannot say since when."""
    if scope.policy.keep_newest:
        return TRUE
    return f"{_wait(scope, timedelta(0))} > {_interval(period)}"


def _longest_wait(scope: RemovalScope, going: str, wait: str, only_missed: bool) -> str:
    counted = fetched(scope.table, going)
    if only_missed:
        counted = FALSE if _is_freed_unseen(scope) else all_of(counted, UNWRITTEN_SINCE_PLAN)
    rows = f"FROM {scope.table.name} AS t WHERE {counted}"
    if scope.policy.group_by:
        each = f"SELECT min({wait}) {rows} GROUP BY {columns('t', scope.policy.group_by)}"
    else:
        each = f"SELECT {wait} {rows}"
    return f"SELECT coalesce(max(wait), '0') FROM ({each}) AS s (wait)"


def _is_freed_unseen(scope: RemovalScope) -> bool:
    """Whether an old row can become removable without being written, as when its child goes."""
    return (
        any(s.edge.action == "protect" or scope.still_kept(s) != FALSE for s in scope.steps)
        or scope.has_read_unlocked_rows
        or any(
            e.reads or e.calls or re.search(r"(?i)\bnow\(|current_|localtime|timestamp\(\)", e.sql)
            for e in scope.policy.expressions
        )
    )


def late_rows_below(statement: Statement, scope: RemovalScope, judged: str, is_late: str) -> Sets:
    """The late rows that are protected and not held, with all that they would take along."""
    kept = f"SELECT * FROM {judged} AS t WHERE t.{PROTECTED} AND {not_true(f't.{HELD}')}"
    late = statement.select(scope.table, fetched(scope.table, statement.add("kept", kept)), is_late)
    return spread(statement, "stalled", {scope.table: [late]}, scope.steps_that("cascade"))


def _keep_late_rows(
    statement: Statement, scope: RemovalScope, judged: str, is_late: str, keepers: list[Keeper]
) -> list[str]:
    """For each keeper, whether it is in the way of a row that is late and not held."""
    if not keepers:
        return []
    reach = late_rows_below(statement, scope, judged, is_late)
    return [
        f"EXISTS (SELECT FROM {reach[step.source]} AS t WHERE {statement.has_related(step, test)})"
        for step, test, _ in keepers
    ]
