"""The rows that a policy's own rule selects, before holds and relations have their say."""

from __future__ import annotations

from .policies import UNWRITTEN_SINCE_PLAN
from .rowsets import GIVEN, IDENTITY, Statement, among_groups, fetched, in_groups
from .scene import Scene
from .sql import TRUE, all_of, columns, identifier, is_true, not_true

RANK = '"#rank"'
EXPIRED = '"#expired"'


def new_statement(scene: Scene, *, without_given: bool = False) -> Statement:
    policy = scene.policy
    carried = {scene.table: (*policy.group_by, *policy.per)}
    return Statement(scene, carried, without_given=without_given)


def expired(scene: Scene) -> str:
    return scene.policy.expired(scene.table)


def known(names: tuple[str, ...]) -> str:
    return all_of(*(f"t.{identifier(name)} IS NOT NULL" for name in names))


def candidates(
    statement: Statement, scene: Scene, narrowed: str, also: tuple[str, ...] = ()
) -> str:
    """`narrowed` selects, among the rows that pass the row test, those to start from."""
    policy = scene.policy
    if policy.keep_newest:
        return _surplus(statement, scene, ranked(statement, scene, narrowed))
    if policy.group_by:
        return _whole_groups(statement, scene, narrowed)
    return statement.add("candidate", statement.select(scene.table, narrowed, also=also))


def everything(scene: Scene) -> str:
    """The `narrowed` condition for a whole table."""
    return TRUE if scene.policy.keep_newest else expired(scene)


def given_candidates(statement: Statement, scene: Scene, also: tuple[str, ...] = ()) -> str:
    """The rows that were locked, tested afresh now that they cannot change."""
    given = fetched(scene.table, GIVEN)
    if scene.policy.keep_newest:
        return _surplus(statement, scene, ranked(statement, scene, given))
    select = statement.select(scene.table, given, is_true(expired(scene)), also=also)
    return statement.add("candidate", select)


def rankable(scene: Scene) -> str:
    policy = scene.policy
    return all_of(policy.applies(scene.table), known(policy.per + policy.order_by))


def by_age(scene: Scene, direction: str) -> str:
    order = dict.fromkeys(scene.policy.order_by + (scene.table.primary_key or IDENTITY))
    return ", ".join(f"t.{identifier(name)} {direction}" for name in order)


def both_ends(statement: Statement, scene: Scene, one_key: str, oldest: int) -> str:
    """Narrow one key to its newest and its oldest versions, to spare ranking all between."""
    table, policy = scene.table, scene.policy
    may_go = all_of(is_true(policy.old_enough), not_true(scene.matched(table)))
    ends = (
        f"(SELECT t.tableoid, t.ctid {statement.scan(table, one_key, rankable(scene), test)}"
        f" ORDER BY {by_age(scene, direction)} LIMIT {count})"
        for test, direction, count in ((TRUE, "DESC", policy.keep_newest), (may_go, "ASC", oldest))
    )
    return fetched(table, statement.add("ends", " UNION ALL ".join(ends)))


def ranked(statement: Statement, scene: Scene, narrowed: str) -> str:
    policy = scene.policy
    partition = f"PARTITION BY {columns('t', policy.per)} " if policy.per else ""
    also = (
        f"row_number() OVER ({partition}ORDER BY {by_age(scene, 'DESC')}) AS {RANK}",
        f"{is_true(policy.old_enough)} AS {EXPIRED}",
    )
    return statement.add(
        "ranked", statement.select(scene.table, narrowed, rankable(scene), also=also)
    )


def is_surplus(scene: Scene) -> str:
    return f"t.{RANK} > {scene.policy.keep_newest} AND t.{EXPIRED}"


def _surplus(statement: Statement, scene: Scene, ranks: str) -> str:
    return statement.add("candidate", statement.subset(scene.table, ranks, is_surplus(scene)))


def group_key(scene: Scene) -> str:
    """The row's group as one text, to carry it from one statement to the next."""
    parts = [f"t.{identifier(name)}::text" for name in scene.policy.group_by]
    return parts[0] if len(parts) == 1 else f"ARRAY[{', '.join(parts)}]::text"


def _whole_groups(statement: Statement, scene: Scene, narrowed: str) -> str:
    table, names = scene.table, scene.policy.group_by
    keys = f"SELECT {columns('t', names)} {statement.scan(table, narrowed, known(names))}"
    if narrowed != everything(scene):
        # PostgreSQL guesses ten elements for an array, and so looks these groups up in the index
        # instead of reading the whole table for every window.
        lists = (
            f"pg_catalog.unnest(pg_catalog.array_agg({c})) AS {c}" for c in map(identifier, names)
        )
        keys = f"SELECT {', '.join(lists)} FROM (SELECT DISTINCT * FROM ({keys}) AS s) AS s"
    may_go = all_of(is_true(expired(scene)), UNWRITTEN_SINCE_PLAN)
    is_member = in_groups(table, names, f"({keys})")
    members = statement.add(
        "member", statement.select(table, is_member, also=[f"{may_go} AS {EXPIRED}"])
    )
    keeping = f"(SELECT * FROM {members} WHERE NOT {EXPIRED})"
    whole = statement.subset(
        table, members, f"t.{EXPIRED}", not_true(among_groups(table, names, keeping))
    )
    return statement.add("candidate", whole)
