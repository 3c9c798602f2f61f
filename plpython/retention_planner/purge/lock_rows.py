"""The statements that lock a batch's rows, so that its verdict cannot be overtaken."""

from __future__ import annotations

from ..base.sql import FALSE, TRUE, all_of, columns, is_true, not_true
from ..model.relations import Step, stored_in
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import MATCHED, Statement, among, among_groups, fetched, padded
from ..rules.selectors import RANK, ByRank
from ..rules.together import may_be_candidate, may_be_taken_along
from ..rules.verdict import Verdict, judge
from .cursor import Progress
from .window import Window


def pick_candidates(
    scope: RemovalScope,
    window: Window,
    narrowed: str,
    size: int,
    progress: Progress,
    skip_locked: bool,
) -> str:
    """Lock the window's candidates, and return them as a retention._picked."""
    statement, table = scope.statement(), scope.table
    surplus = "0"
    if isinstance(scope.selector, ByRank):
        wanted, surplus = _versions(
            statement, scope, scope.selector, window, size, progress.staying
        )
    elif scope.policy.group_by:
        wanted = {"UPDATE": fetched(table, scope.selector.candidates(statement, narrowed))}
    else:
        # Rows that plainly stay are left unlocked, since the application may be using them.
        referenced = [
            _is_not_referred_to(statement, scope, step, narrowed)
            for step in scope.steps_that("protect")
            if step.source is table and not may_be_taken_along(scope, step)
        ]
        mode = "NO KEY UPDATE" if scope.policy.type == "clear" else "UPDATE"
        wanted = {mode: all_of(narrowed, scope.not_kept, *referenced)}
    locks, counts = [], []
    for mode, condition in wanted.items():
        scan = statement.scan(table, condition)
        locking = f"FOR {mode} OF t{' SKIP LOCKED' if skip_locked else ''}"
        locks.append(f"SELECT * FROM (SELECT t.tableoid, t.ctid {scan} {locking}) AS t")
        counts.append(f"(SELECT count(*) {scan})")
    skipped = f"{' + '.join(counts)} - count(*)" if skip_locked else "0"
    return statement.text(
        "SELECT pg_catalog.array_agg(tableoid), pg_catalog.array_agg(ctid),"
        f" ({skipped})::bigint, {surplus}::bigint FROM ({' UNION ALL '.join(locks)}) AS t"
    )


def _is_not_referred_to(statement: Statement, scope: RemovalScope, step: Step, window: str) -> str:
    is_referred_to = statement.has_related(step, _cannot_go(scope, step))
    if statement.is_looked_up(step):
        return f"NOT {is_referred_to}"
    rows = padded(statement.joinable(scope.table, step.edge.parent.columns, window))
    referred = f"SELECT t.tableoid, t.ctid FROM {rows} AS t WHERE {is_referred_to}"
    return not_true(among(statement.add("referred", referred)))


def _cannot_go(scope: RemovalScope, step: Step) -> str:
    """True for a child `t` that is no candidate, in any batch."""
    if not may_be_candidate(scope, step):
        return TRUE
    if step.target.root != scope.table.root:
        # A table that only shares rows by inheritance may lack the policy's columns.
        return not_true(stored_in("t", step.target, scope.table.family))
    return not_true(
        all_of(stored_in("t", step.target, scope.table.family), scope.selector.row_test)
    )


def _versions(
    statement: Statement,
    scope: RemovalScope,
    selector: ByRank,
    window: Window,
    size: int,
    staying: int,
) -> tuple[dict[str, str], str]:
    """Surplus versions, and the newest of their keys: losing one of those would leave too few."""
    policy, table = scope.policy, scope.table
    narrowed = window.condition
    if window.tie and len(policy.per) <= 1:
        may_go = all_of(is_true(policy.old_enough), scope.not_kept)
        narrowed = selector.both_ends(statement, narrowed, may_go, staying + size)
    ranks = selector.ranked(statement, narrowed)
    unheld = TRUE if scope.matched(table) == FALSE else f"NOT t.{MATCHED}"
    select = statement.subset(table, ranks, selector.is_surplus, unheld)
    if window.tie:
        order = ", ".join(filter(None, [columns("t", policy.per), f"t.{RANK} DESC"]))
        select += f" ORDER BY {order} OFFSET {staying} LIMIT {size}"
    surplus = statement.add("surplus", select)
    same_key = f"EXISTS (SELECT FROM {surplus})"
    if policy.per:
        same_key = among_groups(table, policy.per, surplus)
    is_newest = f"t.{RANK} <= {policy.keep_newest}"
    newest = statement.add("newest", statement.subset(table, ranks, is_newest, same_key))
    wanted = {"SHARE": fetched(table, newest), "UPDATE": fetched(table, surplus)}
    return wanted, f"(SELECT count(*) FROM {surplus})"


def lock_related(scope: RemovalScope) -> str:
    statement = scope.statement(is_batch=True)
    verdict = judge(statement, scope, scope.selector.among_given(statement), lock=True)
    return statement.text(f"SELECT {checksum(verdict)}")


def checksum(verdict: Verdict) -> str:
    """Equal in two statements only if the second relies on no row that the first did not lock."""
    rows = " UNION ALL ".join(f"SELECT ctid FROM {name}" for name in verdict.relied_on)
    return f"(SELECT coalesce(sum(pg_catalog.hashtidextended(ctid, 0)), 0) FROM ({rows}) AS t)"
