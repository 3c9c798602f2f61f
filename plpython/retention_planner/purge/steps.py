"""What SQL asks on its way to a batch, and after one that failed or was the last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ..base.sql import all_of, literal
from ..model.facts import Needs, Query, RemovalFacts
from ..model.relations import Graph
from ..rules.removal_scope import RemovalScope
from . import chains, leftovers, lookups
from . import window as windows
from .batch import Batch, statements, table_locks
from .batch_size import first_size
from .cursor import Cursor, Progress, StoredCursor, Watched
from .isolate import suspects_query
from .window import Extent, Found, StoredWindow, Surveyed, Window

# A batch asks twice about the same facts, and the next batch usually has them too.
_last_read: list[tuple[RemovalFacts, Graph]] = []


def _scope(facts: RemovalFacts) -> RemovalScope:
    if not _last_read or _last_read[0][0] != facts:
        _last_read[:] = [(facts, Graph(facts))]
    return RemovalScope(*_last_read[0])


class Referring(TypedDict):
    tables: list[int]
    columns: tuple[str, ...]


class Survey(Needs):
    implausible: str | None
    ordered_scan: str | None
    referring: list[Referring]


class Approach(Needs):
    cursor: StoredCursor
    lock_tables: str
    search: str | None
    # True once a row lock has been waited for in vain.
    skips_locked: bool


class WindowBatch(TypedDict):
    window: Window
    batch: Batch
    watched: Sequence[Watched]


def survey(facts: RemovalFacts) -> Survey:
    """What to find out before the first batch."""
    scope = _scope(facts)
    return {
        "implausible": scope.policy.implausible,
        "ordered_scan": windows.ordered_scan(scope),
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
    extent: Extent,
    batch_size: int | None,
    most_rows: int | None,
) -> Approach:
    """How to lock the tables and find the end of the next window."""
    scope, before = _scope(facts), Cursor.of(cursor)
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
    return {
        "cursor": before._replace(rows=state).stored(),
        "lock_tables": table_locks(scope),
        "search": search,
        "skips_locked": state.skip_locked,
        **scope.needs(),
    }


def for_window(
    facts: RemovalFacts,
    cursor: StoredCursor,
    extent: Extent,
    batch_size: int | None,
    found: Found | None,
) -> WindowBatch:
    scope, state = _scope(facts), Cursor.of(cursor).rows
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
    facts: RemovalFacts, cursor: StoredCursor, extent: Extent, can_veto: bool, has_isolated: bool
) -> leftovers.Counting:
    return leftovers.counting(_scope(facts), Cursor.of(cursor), extent, can_veto, has_isolated)
