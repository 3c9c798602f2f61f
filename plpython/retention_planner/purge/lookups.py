"""Windows for an erasure, whose rows an index finds by their ids and in no useful order.

Each window is the first so many of the rows that are left, after those that have stayed. So the
cursor holds only counts, and never a subject's id.
"""

from __future__ import annotations

from ..base.sql import FALSE, all_of, is_true
from ..model.catalog import Json
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import fetched
from .cursor import Progress

# Each window passes again over the index entries of all earlier ones. After so many rows, and this
# share of the table, one sweep over the table costs less.
MOST_ROWS = 500_000
MOST_SHARE = 0.02
# The same for rows that stay, which are also read again.
MOST_STAYING = 100_000
# A scan that PostgreSQL prices below this is cheaper than the batches of a sweep.
CHEAP_SCAN = 3000


def is_served(scope: RemovalScope, plan: Json) -> bool:
    """Whether the plan finds the rows without reading much of their table."""
    names = {scope.catalog.tables[oid].name for oid in scope.table.family}

    def scan_cost(node: Json) -> float:
        name = node.get("Relation Name", "")
        spellings = (f".{name}", '."' + name.replace('"', '""') + '"')
        is_own = any(own.endswith(spellings) for own in names)
        is_scan = is_own and not node.keys() & {"Index Cond", "Recheck Cond", "TID Cond"}
        below = sum(map(scan_cost, node.get("Plans", ())))
        return float(node["Total Cost"] if is_scan else below)

    return scan_cost(plan) < CHEAP_SCAN


def is_worn_out(progress: Progress, table_rows: float) -> bool:
    passed = int(progress.start or 0)
    return passed > max(MOST_ROWS, MOST_SHARE * table_rows) or progress.staying > MOST_STAYING


def _next_rows(scope: RemovalScope, progress: Progress, most: int) -> str:
    wanted = all_of(scope.selector.row_test, scope.not_kept)
    # Planned apart from the LIMIT, which would tempt PostgreSQL to scan the table for a few rows.
    return (
        f"(WITH wanted AS MATERIALIZED (SELECT t.tableoid, t.ctid FROM {scope.table.name} AS t"
        f" WHERE {wanted}) SELECT * FROM wanted OFFSET {progress.staying} LIMIT {most})"
    )


def search(scope: RemovalScope, progress: Progress, size: int) -> str:
    """A query for the number of rows in the next window, or one more if it is not the last."""
    return (
        "SELECT pg_catalog.jsonb_build_object('value', count(*)::text)"
        f" FROM {_next_rows(scope, progress, size + 1)} AS t"
    )


def condition(scope: RemovalScope, progress: Progress, size: int, found: int) -> str:
    if not found:
        return FALSE
    if found <= size and not progress.staying:
        return scope.selector.row_test
    rows = fetched(scope.table, _next_rows(scope, progress, size))
    return all_of(rows, is_true(scope.selector.row_test))
