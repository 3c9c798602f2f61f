"""What SQL asks on its way to a batch, and after one that failed or was the last."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from ..base.errors import Refusal
from ..base.signals import RACED
from ..base.sql import TRUE, all_of, literal
from ..model.facts import Needs, Query, RemovalFacts
from ..model.relations import Graph
from ..rules.removal_scope import RemovalScope
from . import chains, leftovers, lookups
from . import window as windows
from .batch import Batch, statements, table_locks
from .batch_size import first_size
from .cursor import Cursor, Progress, StoredCursor, Watched
from .isolate import suspects_query
from .window import Extent, Found, Sizes, StoredWindow, Surveyed, Window


class _Approached(NamedTuple):
    """All that a batch is planned from, but for the end of its window."""

    scope: RemovalScope
    state: Progress
    extent: Extent
    batch_size: int | None


# By ticket, the batches whose search SQL is running. Only a search that fails leaves one behind.
_searching: dict[str, _Approached] = {}
_MOST_SEARCHING = 64

# The next batch usually has the same facts.
_last_read: list[tuple[RemovalFacts, Graph]] = []


def _scope(facts: RemovalFacts, underestimated: Sequence[int] = ()) -> RemovalScope:
    # The command can plan for several connections at once, so the list is read only once.
    graph = next((graph for known, graph in _last_read[:] if known == facts), None) or Graph(facts)
    _last_read[:] = [(facts, graph)]
    return RemovalScope(facts, graph, underestimated)


class Referring(TypedDict):
    tables: list[int]
    columns: tuple[str, ...]


class Survey(Needs):
    implausible: str | None
    # Either a query whose plan shows the best walk, or the table is first tried as one batch.
    ordered_scan: str | None
    tries_whole: bool
    # True if the policy is not about all old rows, so that a partial index would serve it better.
    has_filter: bool
    referring: list[Referring]


class WindowBatch(TypedDict):
    window: Window
    batch: Batch
    watched: Sequence[Watched]


class Approach(Needs):
    cursor: StoredCursor
    lock_tables: str
    # True once a row lock has been waited for in vain.
    skips_locked: bool
    # Either the batch, or a search whose result goes to `for_window` with the ticket.
    planned: WindowBatch | None
    search: str | None
    ticket: str | None


class FirstBatch(TypedDict):
    cursor: StoredCursor
    extent: Extent
    # The lower of batch_size and what a throttle allows.
    most_rows: int | None


def _tries_whole(scope: RemovalScope, first: FirstBatch) -> bool:
    """A table of one window needs no walk. The keys to a table can make its windows smaller."""
    state, size = Cursor.of(first["cursor"]).rows, first_size(first["most_rows"], blocks_per_row=0)
    if state.walk or state.was_tried_whole or scope.steps or scope.policy.is_erasure:
        return False
    return windows.is_one_window(first["extent"], min(size, state.size))


def survey(facts: RemovalFacts, first: FirstBatch | None = None) -> Survey:
    """What to find out before the first batch."""
    scope = _scope(facts)
    tries_whole = bool(first and _tries_whole(scope, first))
    return {
        "implausible": scope.policy.implausible,
        "ordered_scan": None if tries_whole else windows.ordered_scan(scope),
        "tries_whole": tries_whole,
        "has_filter": scope.policy.applies(scope.table) != TRUE,
        "referring": [
            {"tables": sorted(step.edge.child.oids), "columns": step.edge.child.columns}
            for step in scope.steps
            if step.edge.is_key
        ],
        **scope.needs(),
    }


def approach(
    facts: RemovalFacts,
    cursor: StoredCursor,
    surveyed: Surveyed | None,
    extent: Sizes,
    batch_size: int | None,
    most_rows: int | None,
) -> Approach:
    """How to lock the tables, and the next batch or the search for the end of its window."""
    scope, before = _scope(facts, extent["underestimated"]), Cursor.of(cursor)
    state = before.rows
    if state.walk == "chain" and not chains.links(scope):
        state = state._replace(walk=None)
    if surveyed and not before.rows.walk:
        state = state._replace(size=first_size(batch_size, surveyed["blocks_per_row"]))
    state = windows.begun(scope, state, surveyed, extent)
    state = state._replace(size=state.rows(most_rows))
    if state.walk == "lookup":
        state = lookups.with_part(state, batch_size)
    if state.walk == "chain":
        search: str | None = chains.search(scope, state, batch_size)
    else:
        search = windows.search(scope, state, batch_size, extent)
    approached = _Approached(scope, state, extent, batch_size)
    return {
        **scope.needs(),
        "cursor": before._replace(rows=state).stored(),
        "lock_tables": table_locks(scope),
        "skips_locked": state.skip_locked,
        "planned": None if search else _planned(approached, None),
        "search": search,
        "ticket": _ticket_for(approached) if search else None,
    }


def _ticket_for(approached: _Approached) -> str:
    for forsaken in list(_searching)[:-_MOST_SEARCHING]:
        _searching.pop(forsaken, None)
    ticket = os.urandom(8).hex()
    _searching[ticket] = approached
    return ticket


def for_window(ticket: str, found: Found | None) -> WindowBatch:
    """The ticket spares reading the facts again. If it is lost, the batch starts anew."""
    approached = _searching.pop(ticket, None)
    if not approached:
        raise Refusal("the planner no longer has this batch", sqlstate=RACED)
    return _planned(approached, found)


def _planned(approached: _Approached, found: Found | None) -> WindowBatch:
    scope, state, extent, batch_size = approached
    window = windows.next_window(scope, state, batch_size, extent, found)
    unset = (step.target for step in scope.steps_that("set_null"))
    window = window._replace(
        condition=all_of(window.condition, _not_slow(state)),
        moves_rows=any(table.family & scope.table.family for table in unset),
    )
    batch = statements(scope, window, state, batch_size)
    return {"window": window, "batch": batch, "watched": state.watched}


def _not_slow(state: Progress) -> str | None:
    rows = ", ".join(
        f"({int(row['rel'])}::oid, {literal(row['tid'])}::tid, {literal(row['row_xmin'])})"
        for row in state.slow_rows
    )
    return f"(t.tableoid, t.ctid, t.xmin::text) NOT IN ({rows})" if rows else None


def suspects(
    facts: RemovalFacts,
    cursor: StoredCursor,
    window: StoredWindow,
    batch_size: int | None,
    is_blind: bool,
) -> Query:
    scope, state = _scope(facts), Cursor.of(cursor).rows
    state = state._replace(size=state.rows(batch_size))
    return {"statement": suspects_query(scope, Window(*window), state, is_blind), **scope.needs()}


def counting(
    facts: RemovalFacts, cursor: StoredCursor, extent: Sizes, can_veto: bool, has_isolated: bool
) -> leftovers.Counting:
    scope = _scope(facts, extent["underestimated"])
    return leftovers.counting(scope, Cursor.of(cursor), extent, can_veto, has_isolated)
