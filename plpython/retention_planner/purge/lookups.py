"""Windows for an erasure, whose rows an index finds by their ids and in no useful order.

The ids are taken a part at a time. If a part has more rows than a batch should, each window is the
first so many that are left, after those that have stayed. So the cursor holds only counts, and
never a subject's id.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..base.sql import FALSE, all_of, is_true
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import fetched
from .cursor import Progress

# A node of EXPLAIN's answer, whose keys are PostgreSQL's to choose.
PlanNode = Mapping[str, Any]

# Each window passes again over the earlier ones of its part. After so many rows, and this
# share of the table, one sweep over the table costs less.
MOST_ROWS = 500_000
MOST_SHARE = 0.02
# The same for rows that stay, which are also read again.
MOST_STAYING = 100_000
# A scan that PostgreSQL prices below this is cheaper than the batches of a sweep.
CHEAP_SCAN = 3000
FEWEST_IDS, MOST_IDS = 100, 100_000

# The number of rows in a window, and whether they are the last of their part.
Step = tuple[int, bool]


def is_served(scope: RemovalScope, plan: PlanNode) -> bool:
    """Whether the plan finds the rows without reading much of their table."""
    names = {scope.catalog.tables[oid].name for oid in scope.table.family}

    def scan_cost(node: PlanNode) -> float:
        name = node.get("Relation Name", "")
        spellings = (f".{name}", '."' + name.replace('"', '""') + '"')
        is_own = any(own.endswith(spellings) for own in names)
        is_scan = is_own and not node.keys() & {"Index Cond", "Recheck Cond", "TID Cond"}
        below = sum(map(scan_cost, node.get("Plans", ())))
        return float(node["Total Cost"] if is_scan else below)

    return scan_cost(plan) < CHEAP_SCAN


def is_worn_out(progress: Progress, table_rows: float) -> bool:
    is_long = progress.rows_in_part > max(MOST_ROWS, MOST_SHARE * table_rows)
    return not progress.is_part_done and (is_long or progress.staying > MOST_STAYING)


def with_part(progress: Progress, batch_size: int | None) -> Progress:
    """Once a part is done, choose as many ids as would fill a batch if they were like its own."""
    first, last = progress.part
    if not progress.is_part_done:
        return progress
    fitting = 0.8 * progress.rows(batch_size) * (last - first) / max(progress.rows_in_part, 1)
    end = last + min(max(int(fitting), FEWEST_IDS), MOST_IDS)
    return progress._replace(part=(last, end), is_part_done=False, rows_in_part=0, staying=0)


def past(progress: Progress, step: Step, is_last: bool) -> Progress:
    """The window's rows count as staying, until a batch says that it took them."""
    rows, ends_part = step
    return progress._replace(
        rows_in_part=progress.rows_in_part + rows,
        staying=progress.staying + rows,
        is_part_done=ends_part,
        done=is_last,
        skip_locked=False,
        attempts=0,
    )


def _in_part(scope: RemovalScope, progress: Progress) -> str:
    rows, route = scope.erasing
    return rows.pending(route, progress.part)


def _next_rows(scope: RemovalScope, progress: Progress, most: int, fields: str) -> str:
    wanted = all_of(_in_part(scope, progress), scope.not_kept)
    # Planned apart from the LIMIT, which would tempt PostgreSQL to scan the table for a few rows.
    return (
        f"(WITH wanted AS MATERIALIZED (SELECT {fields} FROM {scope.table.name} AS t"
        f" WHERE {wanted}) SELECT * FROM wanted OFFSET {progress.staying} LIMIT {most})"
    )


def search(scope: RemovalScope, progress: Progress, size: int) -> str:
    """A query for the number of rows left in the part, up to one more than a window has."""
    rows, route = scope.erasing
    has_more = f"pg_catalog.cardinality({rows.typed_ids(route)}) > {progress.part[1]}"
    return (
        f"SELECT pg_catalog.jsonb_build_object('rows', count(*), 'has_more_ids', {has_more})"
        f" FROM {_next_rows(scope, progress, size + 1, '')} AS t"
    )


def condition(scope: RemovalScope, progress: Progress, size: int, found: int) -> str:
    if not found:
        return FALSE
    if found <= size and not progress.staying:
        return _in_part(scope, progress)
    rows = fetched(scope.table, _next_rows(scope, progress, size, "t.tableoid, t.ctid"))
    return all_of(rows, is_true(scope.selector.row_test))
