"""Cutting a table into windows, so that no batch reads what an earlier one has passed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from ..base.sql import FALSE, TRUE, all_of, is_true, literal, operator
from ..model.expression import Expression
from ..rules.removal_scope import RemovalScope
from ..rules.selectors import ByRank
from . import lookups
from .chains import at_places
from .cursor import FIRST_SIZE, Progress, RowVersion

# From this share of expired rows on, a sweep by blocks is faster than the index.
BULK_SHARE = 0.2
# How far a search for the end of a small batch looks ahead.
SEARCH_BLOCKS = 32
# How many old rows a search reads before it settles for a window with fewer expired ones.
SEARCH_ROWS = 250_000
MOST_ROWS_IN_BLOCK = 291


class Window(NamedTuple):
    # Selects the window's rows, and for all but ranks only the expired ones.
    condition: str
    # Where the next one starts; None after the last.
    end: str | None
    # True if it is a single value that more rows share than a batch should have.
    tie: bool = False
    # Selects all rows in its range, with none of the policy's tests.
    span: str = TRUE
    # True if the batch's SET NULL can move rows of this very table.
    moves_rows: bool = False
    chain_ends: Sequence[str] = ()
    step: lookups.Step = (0, True)


# A window's fields in order, as JSON carries it.
StoredWindow = Sequence[Any]


class Extent(TypedDict):
    """What retention._extent() returns."""

    files: str
    blocks: list[int]
    rows: float
    rows_per_block: float


class Sizes(Extent):
    """The extent of the table that is walked, and what retention._underestimated() returns."""

    underestimated: list[int]


class Surveyed(TypedDict):
    """What retention._survey() returns."""

    tries_whole: bool
    plan: lookups.PlanNode | None
    index_is_partial: bool
    blocks_per_row: int
    slow_rows: list[RowVersion]


class Found(TypedDict):
    """What a search returns. Each kind of walk fills its own fields."""

    value: str
    tie: bool
    is_empty: bool
    # Along a chain.
    places: list[str]
    ends: list[str]
    # By lookup.
    rows: int
    has_more_ids: bool


def _ordering(scope: RemovalScope) -> tuple[Expression, str] | None:
    """What an index walk would be ordered by, and the rows that it would visit."""
    policy = scope.policy
    if isinstance(scope.selector, ByRank):
        key = scope.table.column(policy.per[0]).expression if policy.per else None
        return (key, scope.selector.rankable) if key else None
    return (policy.clock.value, scope.selector.row_test) if policy.clock else None


def ordered_scan(scope: RemovalScope) -> str | None:
    """A query that needs no sort exactly where an index serves the walk."""
    if scope.policy.is_erasure:
        return f"SELECT FROM {scope.table.name} AS t WHERE {scope.selector.row_test}"
    if not (ordering := _ordering(scope)):
        return None
    key, visited = ordering
    return f"SELECT FROM {scope.table.name} AS t WHERE {visited} ORDER BY {key.sql}"


def is_one_window(extent: Extent, size: int) -> bool:
    """Such a table needs no index, and no search for the end of its window."""
    return sum(extent["blocks"]) * MOST_ROWS_IN_BLOCK <= size


def needs_sort(plan: lookups.PlanNode) -> bool:
    return "Sort" in plan["Node Type"] or any(map(needs_sort, plan.get("Plans", ())))


def begun(
    scope: RemovalScope, progress: Progress, surveyed: Surveyed | None, extent: Extent
) -> Progress:
    """Choose the walk from the plan of `ordered_scan`, and restart it if rows have moved."""
    if surveyed and surveyed["tries_whole"]:
        return progress._replace(was_tried_whole=True, slow_rows=surveyed["slow_rows"])
    plan = surveyed["plan"] if surveyed else None
    if surveyed:
        filtered = scope.policy.applies(scope.table) != TRUE and not surveyed["index_is_partial"]
        progress = progress._replace(
            index_has_others=filtered, is_surveyed=True, slow_rows=surveyed["slow_rows"]
        )
    if plan and not scope.policy.keep_newest:
        progress = progress._replace(has_index=not needs_sort(plan))
    if progress.walk == "lookup" and lookups.is_worn_out(progress, extent["rows"]):
        progress = progress._replace(walk="blocks", files=None, staying=0)
    if not progress.walk:
        if scope.policy.is_erasure:
            is_served = plan and lookups.is_served(scope, plan)
            progress = progress._replace(walk="lookup" if is_served else "blocks", start=None)
        elif scope.policy.keep_newest or not plan:
            progress = progress._replace(walk="key")
        else:
            bulk = plan["Plan Rows"] >= BULK_SHARE * extent["rows"] > 0
            progress = progress._replace(walk="blocks" if needs_sort(plan) else "clock", bulk=bulk)
    if progress.walk == "blocks" and progress.files != extent["files"]:
        last_block = max(extent["blocks"], default=0)
        progress = progress._replace(
            start="(0,0)", files=extent["files"], last_block=last_block, leaves=(), unlisted=0
        )
    return progress


def _compare(key: Expression, symbol: str, value: str) -> str:
    return f"{key.sql} {operator(key.operators, symbol)} {literal(value)}::{key.type}"


def _from_start(key: Expression, progress: Progress) -> str:
    if progress.start is None:
        return TRUE
    return _compare(key, ">" if progress.after_start else ">=", progress.start)


def _position(tid: str) -> tuple[int, int]:
    block, offset = tid.strip("()").split(",")
    return int(block), int(offset)


def _is_searched(progress: Progress, batch_size: int | None) -> bool:
    """Large windows are sized by arithmetic, which saves reading every row twice."""
    return bool(batch_size) or progress.rows(batch_size) < FIRST_SIZE


def _block_limit(progress: Progress, batch_size: int | None, extent: Extent) -> str:
    block, _ = _position(progress.start or "(0,0)")
    # A range of blocks is read in every partition that is long enough.
    partitions = max(sum(blocks > block for blocks in extent["blocks"]), 1)
    span = progress.rows(batch_size) / extent["rows_per_block"]
    if _is_searched(progress, batch_size):
        span = max(2 * span, SEARCH_BLOCKS)
    return f"({block + max(round(span / partitions), 1)},0)"


def _between(start: str | None, end: str) -> str:
    return f"t.ctid >= '{start}'::tid AND t.ctid < '{end}'::tid"


def _expired_in(scope: RemovalScope, span: str) -> str:
    # IS TRUE hides the test from other indexes, each of which would be read whole for every window.
    return f"{span} AND {is_true(scope.selector.row_test)}"


def search(
    scope: RemovalScope, progress: Progress, batch_size: int | None, extent: Extent
) -> str | None:
    """A query for the first value past the next window, and whether the window starts there."""
    if progress.walk == "lookup":
        return lookups.search(scope, progress, progress.rows(batch_size))
    if progress.walk == "blocks":
        if progress.leaves or not _is_searched(progress, batch_size):
            return None
        key, tie = "t.ctid", "false"
        visited = _between(progress.start, _block_limit(progress, batch_size, extent))
        visited = visited if progress.is_blind else _expired_in(scope, visited)
    elif is_one_window(extent, progress.rows(batch_size)):
        return None
    elif ordering := _ordering(scope):
        value, visited = ordering
        visited = f"{value.sql} IS NOT NULL" if progress.is_blind else visited
        key, visited = value.sql, all_of(visited, _from_start(value, progress))
        found = value._replace(sql="s.value")
        tie = "false" if progress.start is None else _compare(found, "<=", progress.start)
        if progress.walk == "clock" and progress.index_has_others:
            return _search_among_others(scope, value, progress, progress.rows(batch_size), tie)
    else:
        return None
    return (
        f"SELECT pg_catalog.jsonb_build_object('value', s.value::text, 'tie', {tie},"
        " 'is_empty', false) FROM ("
        f"SELECT {key} AS value FROM {scope.table.name} AS t WHERE {visited}"
        f" ORDER BY 1 OFFSET {progress.rows(batch_size)} LIMIT 1) AS s"
    )


def _search_among_others(
    scope: RemovalScope, clock: Expression, progress: Progress, size: int, tie: str
) -> str:
    """As `search`, but it ends soon however many old rows are cleared already or filtered out."""
    policy = scope.policy
    old = (
        f"SELECT {clock.sql} AS value, {is_true(policy.applies(scope.table))} AS wanted"
        f" FROM {scope.table.name} AS t"
        f" WHERE {all_of(policy.old_enough, _from_start(clock, progress))}"
        f" ORDER BY 1 LIMIT {SEARCH_ROWS}"
    )
    numbered = f"SELECT *, row_number() OVER () AS read FROM ({old}) AS s"
    stops = (
        f"SELECT *, row_number() OVER () AS stop FROM ({numbered}) AS s"
        f" WHERE wanted OR read = {SEARCH_ROWS}"
    )
    return (
        f"SELECT pg_catalog.jsonb_build_object('value', s.value::text, 'tie', {tie},"
        f" 'is_empty', stop = 1) FROM ({stops}) AS s"
        f" WHERE stop > {size} OR read = {SEARCH_ROWS} LIMIT 1"
    )


def next_window(
    scope: RemovalScope,
    progress: Progress,
    batch_size: int | None,
    extent: Extent,
    found: Found | None,
) -> Window:
    if progress.walk == "lookup" and found:
        size, count = progress.rows(batch_size), found["rows"]
        condition = lookups.condition(scope, progress, size, count)
        end = "more" if count > size or found["has_more_ids"] else None
        step = min(count, size), count <= size
        return Window(condition, end, span=FALSE, step=step)
    if progress.walk == "chain" and found:
        span = at_places(found["places"])
        return Window(_expired_in(scope, span), None, span=span, chain_ends=found["ends"])
    if progress.walk == "blocks" and progress.leaves:
        block, offset = _position(progress.start or "(0,0)")
        end = f"({block},{offset + 1})"
        span = f"{_between(progress.start, end)} AND t.tableoid = {int(progress.leaves[0])}"
        return Window(_expired_in(scope, span), end, span=span)
    if progress.walk == "blocks":
        end = found["value"] if found else _block_limit(progress, batch_size, extent)
        if end == progress.start:
            # Partitions can each have a row at the same place.
            end = f"({_position(end)[0]},{_position(end)[1] + 1})"
        is_last = _position(end)[0] >= progress.last_block and not found
        if is_last and scope.policy.type == "clear":
            # Beyond it lie the new versions of the rows that were cleared.
            end = f"({progress.last_block},0)"
        span = _between(progress.start, end)
        return Window(_expired_in(scope, span), None if is_last else end, span=span)
    if not (ordering := _ordering(scope)):
        return Window(TRUE, None, tie=True)
    key, visited = ordering
    if found and found["tie"]:
        span = _compare(key, "=", found["value"])
        return Window(all_of(span, visited), found["value"], tie=True, span=span)
    if found and found["is_empty"]:
        return Window(FALSE, found["value"], span=FALSE)
    before_end = _compare(key, "<", found["value"]) if found else None
    span = all_of(_from_start(key, progress), before_end)
    return Window(all_of(span, visited), found["value"] if found else None, span=span)
