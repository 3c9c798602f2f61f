"""The rows that a policy's own rule selects, before holds and relations have their say."""

from __future__ import annotations

from ..base.sql import TRUE, all_of, columns, identifier, is_true, not_true
from ..model.policy import UNWRITTEN_SINCE_PLAN
from .removal_scope import RemovalScope
from .row_sets import GIVEN, IDENTITY, Statement, among_groups, fetched, in_groups

RANK = '"#rank"'
EXPIRED = '"#expired"'


def new_statement(
    scope: RemovalScope, *, without_given: bool = False, is_batch: bool = False
) -> Statement:
    policy = scope.policy
    carried = {scope.table: (*policy.group_by, *policy.per)}
    return Statement(scope, carried, without_given=without_given, is_batch=is_batch)


def expired(scope: RemovalScope) -> str:
    return scope.policy.expired(scope.table)


def known(names: tuple[str, ...]) -> str:
    return all_of(*(f"t.{identifier(name)} IS NOT NULL" for name in names))


def candidates(
    statement: Statement, scope: RemovalScope, narrowed: str, also: tuple[str, ...] = ()
) -> str:
    """`narrowed` selects, among the rows that pass the row test, those to start from."""
    policy = scope.policy
    if policy.keep_newest:
        return _surplus(statement, scope, ranked(statement, scope, narrowed))
    if policy.group_by:
        return _whole_groups(statement, scope, narrowed)
    return statement.add("candidate", statement.select(scope.table, narrowed, also=also))


def everything(scope: RemovalScope) -> str:
    """The `narrowed` condition for a whole table."""
    return TRUE if scope.policy.keep_newest else expired(scope)


def given_candidates(statement: Statement, scope: RemovalScope, also: tuple[str, ...] = ()) -> str:
    """The rows that were locked, tested afresh now that they cannot change."""
    given = fetched(scope.table, GIVEN)
    if scope.policy.keep_newest:
        return _surplus(statement, scope, ranked(statement, scope, given))
    select = statement.select(scope.table, given, is_true(expired(scope)), also=also)
    return statement.add("candidate", select)


def rankable(scope: RemovalScope) -> str:
    policy = scope.policy
    return all_of(policy.applies(scope.table), known(policy.per + policy.order_by))


def by_age(scope: RemovalScope, direction: str) -> str:
    order = dict.fromkeys(scope.policy.order_by + (scope.table.primary_key or IDENTITY))
    return ", ".join(f"t.{identifier(name)} {direction}" for name in order)


def both_ends(statement: Statement, scope: RemovalScope, one_key: str, oldest: int) -> str:
    """Narrow one key to its newest and its oldest versions, to spare ranking all between."""
    table, policy = scope.table, scope.policy
    may_go = all_of(is_true(policy.old_enough), not_true(scope.matched(table)))
    ends = (
        f"(SELECT t.tableoid, t.ctid {statement.scan(table, one_key, rankable(scope), test)}"
        f" ORDER BY {by_age(scope, direction)} LIMIT {count})"
        for test, direction, count in ((TRUE, "DESC", policy.keep_newest), (may_go, "ASC", oldest))
    )
    return fetched(table, statement.add("ends", " UNION ALL ".join(ends)))


def ranked(statement: Statement, scope: RemovalScope, narrowed: str) -> str:
    policy = scope.policy
    partition = f"PARTITION BY {columns('t', policy.per)} " if policy.per else ""
    also = (
        f"row_number() OVER ({partition}ORDER BY {by_age(scope, 'DESC')}) AS {RANK}",
        f"{is_true(policy.old_enough)} AS {EXPIRED}",
    )
    return statement.add(
        "ranked", statement.select(scope.table, narrowed, rankable(scope), also=also)
    )


def is_surplus(scope: RemovalScope) -> str:
    return f"t.{RANK} > {scope.policy.keep_newest} AND t.{EXPIRED}"


def _surplus(statement: Statement, scope: RemovalScope, ranks: str) -> str:
    return statement.add("candidate", statement.subset(scope.table, ranks, is_surplus(scope)))


def group_key(scope: RemovalScope) -> str:
    """The row's group as one text, to carry it from one statement to the next."""
    parts = [f"t.{identifier(name)}::text" for name in scope.policy.group_by]
    return parts[0] if len(parts) == 1 else f"ARRAY[{', '.join(parts)}]::text"


def _whole_groups(statement: Statement, scope: RemovalScope, narrowed: str) -> str:
    table, names = scope.table, scope.policy.group_by
    keys = f"SELECT {columns('t', names)} {statement.scan(table, narrowed, known(names))}"
    if narrowed != everything(scope):
        # PostgreSQL guesses ten elements for an array, and so looks these groups up in the index
        # instead of reading the whole table for every window.
        lists = (
            f"pg_catalog.unnest(pg_catalog.array_agg({c})) AS {c}" for c in map(identifier, names)
        )
        keys = f"SELECT {', '.join(lists)} FROM (SELECT DISTINCT * FROM ({keys}) AS s) AS s"
    may_go = all_of(is_true(expired(scope)), UNWRITTEN_SINCE_PLAN)
    is_member = in_groups(table, names, f"({keys})")
    members = statement.add(
        "member", statement.select(table, is_member, also=[f"{may_go} AS {EXPIRED}"])
    )
    keeping = f"(SELECT * FROM {members} WHERE NOT {EXPIRED})"
    whole = statement.subset(
        table, members, f"t.{EXPIRED}", not_true(among_groups(table, names, keeping))
    )
    return statement.add("candidate", whole)
