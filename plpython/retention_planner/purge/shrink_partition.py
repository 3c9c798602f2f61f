"""The statements that read a partition's rows in order to shrink it to those that stay."""

from __future__ import annotations

from ..base.sql import TRUE, all_of, any_of, identifier, not_true
from ..model.catalog import Table
from ..model.facts import Needs, RemovalFacts
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, among, fetched
from ..rules.verdict import HELD, judge
from .drop_partition import IN_BLOCKS, Tally, block_ranges, is_held, tally_of

# A row's header and its line pointer.
_ROW_OVERHEAD = 28


class RowStatements(Needs):
    # True if deleting the partition's rows does nothing else, and no table hold covers it.
    can_swap: bool
    # The bytes of the rows that stay, in $1.percent of the blocks.
    sample: str
    # The places of the rows that stay, in one range of blocks.
    find: str
    # Copies the rows at the places in $4.
    copy: str
    # Counts the rows that were not copied, and fails at one that must stay.
    rest: Tally


class Fill(Needs):
    # The bytes of all rows in $1.percent of the blocks.
    sample: str
    is_held: bool


def fill_query(facts: RemovalFacts) -> Fill:
    scope = RemovalScope(facts)
    sample = f"SELECT {_bytes(scope.table)} FROM {_sample(scope.table)}"
    return {"sample": sample, "is_held": is_held(scope), **scope.needs()}


def shrink_statements(facts: RemovalFacts, copy: str, stored: list[str]) -> RowStatements:
    """The table `copy` has the partition's columns, and each row's "#place" and "#xmin" there."""
    scope = RemovalScope(facts)
    table = scope.table
    in_range = IN_BLOCKS.replace("t.ctid", 'c."#place"')
    copied = f"(SELECT * FROM {copy} AS c WHERE {in_range})"
    rest = tally_of(scope, is_large=True, copied=copied)
    rest["is_unchanged"] = _is_unchanged(table, copied)
    has_effects = rest["is_referenced"] or any(step.source is table for step in scope.steps)
    return {
        "can_swap": not (has_effects or rest["is_held"] or rest["context"]["may_write"]),
        "sample": _sample_staying(scope),
        "find": _find(scope),
        "copy": _copy(table, copy, stored),
        "rest": rest,
        **scope.needs(),
    }


def _staying(statement: Statement, scope: RemovalScope, narrowed: str) -> str:
    """The FROM clause of those rows that meet `narrowed` and may not go."""
    held_with_owner = None
    if scope.covering_owners(scope.table):
        judged = judge(statement, scope, scope.selector.candidates(statement, narrowed)).judged
        held_with_owner = among(f"(SELECT * FROM {judged} WHERE {HELD})")
    return statement.scan(scope.table, narrowed, any_of(not_true(scope.may_go), held_with_owner))


def _sample(table: Table) -> str:
    return f"{table.name} AS t TABLESAMPLE SYSTEM (($1 ->> 'percent')::real) REPEATABLE (0)"


def _bytes(table: Table) -> str:
    # The size of a whole row could only be had by reading its TOAST.
    sizes = (f"coalesce(pg_catalog.pg_column_size(t.{identifier(c)}), 0)" for c in table.columns)
    in_row = f"(SELECT sum(s) FROM pg_catalog.unnest(ARRAY[{', '.join(sizes)}]) AS s)"
    return f"coalesce(sum({_ROW_OVERHEAD} + {in_row}), 0)::bigint"


def _sample_staying(scope: RemovalScope) -> str:
    statement, table = scope.statement(), scope.table
    sampled = statement.add("sampled", f"SELECT t.tableoid, t.ctid FROM {_sample(table)}")
    rows = _staying(statement, scope, fetched(table, sampled))
    return statement.text(f"SELECT {_bytes(table)} {rows}")


def _find(scope: RemovalScope) -> str:
    statement = scope.statement()
    rows = " UNION ALL ".join(
        f"SELECT t.ctid AS place {_staying(statement, scope, blocks)}"
        for blocks in block_ranges(scope, is_large=True)
    )
    return statement.text(f"SELECT pg_catalog.array_agg(place) FROM ({rows}) AS t")


def _copy(table: Table, copy: str, stored: list[str]) -> str:
    """`stored` are the quoted names of the columns that are not computed from others."""
    return (
        f'INSERT INTO {copy} ({", ".join(stored)}, "#place", "#xmin")'
        f" SELECT {', '.join(f't.{name}' for name in stored)}, t.ctid, t.xmin"
        f" FROM {table.name} AS t WHERE t.ctid = ANY ($4)"
    )


def _is_unchanged(table: Table, copy: str) -> str:
    # The copy computed these anew, perhaps with a function that has been replaced since.
    generated = [identifier(name) for name, column in table.columns.items() if column.generated]
    same = all_of(TRUE, *(f"t.{c}::text IS NOT DISTINCT FROM c.{c}::text" for c in generated))
    original = f'SELECT FROM {table.name} AS t WHERE t.ctid = c."#place" AND t.xmin = c."#xmin"'
    return (
        f"SELECT NOT EXISTS (SELECT FROM {copy} AS c"
        f" WHERE NOT EXISTS ({original} AND {same} OFFSET 0))"
    )
