"""The statements that read a partition's rows in order to shrink it to those that stay."""

from __future__ import annotations

from ..base.sql import TRUE, all_of, any_of, identifier, not_true
from ..model.catalog import Table
from ..model.facts import Needs, RemovalFacts
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, among, fetched
from ..rules.verdict import HELD, judge
from .drop_partition import IN_BLOCKS, Tally, is_held, tally_of

# A row's header and its line pointer.
_ROW_OVERHEAD = 28


class RowStatements(Needs):
    # True if deleting the partition's rows does nothing else, and no table hold covers it.
    can_swap: bool
    # The bytes of the rows that stay, in $1.percent of the blocks.
    sample: str
    # Copies the rows that stay from one range of blocks.
    copy: str
    # True if every copied row is still in the partition, unchanged.
    is_unchanged: str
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
    """The table `copy` has the partition's columns, and each row's "#place" and "#xmin" there.

    `stored` are the quoted names of the columns that are not computed from others.
    """
    scope = RemovalScope(facts)
    table = scope.table
    in_range = IN_BLOCKS.replace("t.ctid", 'c."#place"')
    was_copied = f't.ctid IN (SELECT c."#place" FROM {copy} AS c WHERE {in_range})'
    rest = tally_of(scope, "delete", was_copied)
    has_effects = rest["is_referenced"] or any(step.source is table for step in scope.steps)
    return {
        "can_swap": not (has_effects or rest["is_held"] or rest["context"]["may_write"]),
        "sample": _sample_staying(scope),
        "copy": _copy(scope, copy, stored),
        "is_unchanged": _is_unchanged(table, copy),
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


def _copy(scope: RemovalScope, copy: str, stored: list[str]) -> str:
    statement = scope.statement()
    rows = _staying(statement, scope, IN_BLOCKS)
    return statement.text(
        f'INSERT INTO {copy} ({", ".join(stored)}, "#place", "#xmin")'
        f" SELECT {', '.join(f't.{name}' for name in stored)}, t.ctid, t.xmin {rows}"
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
