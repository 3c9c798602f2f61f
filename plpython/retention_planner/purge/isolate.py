"""Finding the rows that spoil a batch, so that their neighbours can go.

A row is `bad` if it makes a statement fail, `slow` if it outlasts statement_timeout, and `held` if
a trigger that it fires would take a covered row. In a restore it is `rejected` if its table will
not have it back. All are found by making the window smaller.
"""

from __future__ import annotations

import sys
from typing import TypedDict

from ..base.sql import TRUE, all_of
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import fetched
from ..rules.selectors import RANK, ByRank
from .cursor import Progress, RowVersion
from .retry import by_blocks, off_the_chain, past
from .window import Window

# When this many rows in a row have been left, all the rest probably will be. From then on whole
# windows are given up, each twice as large as the last, until one succeeds.
# A restore gives up none: the next one would give up the same, and a good row would never return.
MOST_IN_A_ROW = {"bad": 200, "slow": 200, "held": 2000, "rejected": sys.maxsize}
MOST_LISTED = 100
# Each timeout costs a run, so the window shrinks much faster than after an error.
_SLOW_DIVISOR = 32


class Suspects(TypedDict):
    """The rows of a window that failed: their number, and the first few."""

    count: int
    rows: list[RowVersion]
    # True if even the policy's test failed, so that these are all the rows in the window's range.
    is_blind: bool


def suspects_query(scope: RemovalScope, window: Window, state: Progress, is_blind: bool) -> str:
    statement, table = scope.statement(), scope.table
    condition = window.span
    if not is_blind:
        condition = all_of(window.condition, scope.not_kept)
    if isinstance(scope.selector, ByRank) and not is_blind:
        ranks = scope.selector.ranked(statement, window.condition)
        unheld = fetched(table, statement.add("unheld", statement.select(table, condition)))
        select = statement.subset(table, ranks, scope.selector.is_surplus, unheld)
        if window.tie:
            order = "".join(f"{table.column(name).expression.sql}, " for name in scope.policy.per)
            select += f" ORDER BY {order}t.{RANK} DESC OFFSET {state.staying} LIMIT {state.size}"
        condition = fetched(table, statement.add("surplus", select))
    fields = "t.tableoid::bigint AS rel, t.ctid::text AS tid, t.xmin::text AS row_xmin"
    rows = statement.add("suspect", f"SELECT {fields} {statement.scan(table, condition or TRUE)}")
    return statement.text(
        f"SELECT pg_catalog.jsonb_build_object('count', (SELECT count(*) FROM {rows}),"
        f" 'rows', ARRAY(SELECT pg_catalog.to_jsonb(s) FROM {rows} AS s LIMIT {MOST_LISTED}),"
        f" 'is_blind', {str(is_blind).lower()})"
    )


def after_failed_search(state: Progress) -> Progress | None:
    """None if the search cannot do with less, so that the failure is not about one row."""
    if state.walk == "chain":
        return off_the_chain(state)
    if state.is_blind or not state.walk:
        return None
    return (by_blocks(state) if state.walk in ("clock", "lookup") else state)._replace(
        is_blind=True
    )


def isolated(
    state: Progress, window: Window, reason: str, suspects: Suspects
) -> tuple[Progress, bool] | None:
    """Return the next state, and whether the suspects are left. None if no row is to blame."""
    count, state = suspects["count"], state._replace(attempts=0)
    if state.walk == "chain":
        return off_the_chain(state), False
    if count == 0:
        # Only a statement's own trigger acts on no rows. If it spoils the batch, it spoils all.
        return (past(state, window), False) if reason == "held" else None
    smallest = 2 ** min(max(state.left_in_a_row - MOST_IN_A_ROW[reason] + 1, 0), 18)
    if count > smallest:
        if state.walk == "clock" and (window.tie or suspects["is_blind"]):
            return _under_ceiling(by_blocks(state), reason, count), False
        if state.size > smallest:
            size = max(min(state.size, count) // 4, smallest)
            return _under_ceiling(state._replace(size=size), reason, count), False
        leaves = sorted({row["rel"] for row in suspects["rows"]})
        if state.walk == "blocks" and smallest == 1 and len(leaves) > 1 and not state.leaves:
            return state._replace(leaves=leaves), False
    state = state._replace(
        size=smallest * 2 if smallest > 1 else 1,
        left_in_a_row=state.left_in_a_row + 1,
        unlisted=state.unlisted + count - len(suspects["rows"]),
        is_blind=state.is_blind and smallest > 1,
        batches_under_ceiling=0,
    )
    if state.walk == "key" and window.tie and not suspects["is_blind"]:
        # The key's other versions are still to do. A slow row is left out of them by its place.
        return state._replace(staying=state.staying + count * (reason != "slow")), True
    return past(state, window), True


def _under_ceiling(state: Progress, reason: str, count: int) -> Progress:
    """Keep batches from growing again until they have passed the rows of the one that failed."""
    ceiling = max(count // _SLOW_DIVISOR, 1) if reason == "slow" else state.size
    return state._replace(ceiling=ceiling, batches_under_ceiling=count // ceiling + 2)
