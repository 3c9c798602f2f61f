"""Windows along a table's keys to itself, for rows that protect each other in long chains.

Windows by time or place free only the end of each chain in a lap. These start at the ends and
follow the key, so that a batch takes as much of a chain as fits.
"""

from __future__ import annotations

from ..base.sql import TRUE, all_of, literal
from ..model.relations import Step
from ..rules.removal_scope import RemovalScope
from .cursor import Progress

# The rows of a window are written into its statements, and the chains' ends into the cursor.
MOST_ROWS = 50_000
MOST_CHAINS = 1000


def keys_to_itself(scope: RemovalScope) -> list[Step]:
    return [s for s in scope.steps_that("protect") if s.source is s.target is scope.table]


def links(scope: RemovalScope) -> list[Step]:
    """The keys that a window can follow. It would tear groups and ranks apart."""
    return keys_to_itself(scope) if scope.selector.is_by_row else []


def at_places(tids: list[str]) -> str:
    places = ",".join(f'"{tid}"' for tid in tids)
    return f"t.ctid = ANY ({literal('{' + places + '}')}::tid[])"


def search(scope: RemovalScope, progress: Progress, batch_size: int | None) -> str:
    """A query for the next window's rows, and for those that come right after them."""
    statement, table = scope.statement(), scope.table
    size = min(progress.rows(batch_size), MOST_ROWS)
    may_go = scope.may_go
    is_end = [f"NOT {statement.has_related(step)}" for step in links(scope)]
    known = at_places(list(progress.chain_ends)) if progress.chain_ends else TRUE
    ends = f"SELECT t.tableoid, t.ctid {statement.scan(table, known, may_go, *is_end)}"
    moves = " UNION ALL ".join(
        f"SELECT t.tableoid, t.ctid FROM {table.name} AS s, {table.name} AS t"
        f" WHERE s.ctid = known.ctid AND s.tableoid = known.tableoid"
        f" AND {all_of(scope.on(step.back), may_go)}"
        for step in links(scope)
    )
    # OFFSET keeps each move an index look-up, and LIMIT ends the recursion.
    chain = (
        f"WITH RECURSIVE chain AS (({ends} LIMIT {min(size, MOST_CHAINS)}) UNION"
        f" SELECT moved.* FROM chain AS known, LATERAL ({moves} OFFSET 0) AS moved)"
        f" SELECT ctid FROM chain LIMIT {size + min(size, MOST_CHAINS)}"
    )
    return statement.text(
        f"SELECT pg_catalog.jsonb_build_object('places', s.places[:{size}],"
        f" 'ends', s.places[{size + 1}:]) FROM (SELECT ARRAY({chain}) OFFSET 0) AS s (places)"
    )
