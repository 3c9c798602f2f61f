"""The coordinator's facts, restated for one shard of each table, as its worker knows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from ..model.facts import Facts, RemovalFacts, StoredExpression
from ..purge.cursor import Cursor, StoredCursor, Turn, turn_of
from .names import renamed

# The keys under which the facts have a table's OID, its name, or SQL that may name it.
_OIDS = {"oid", "declared_oid", "root", "parents", "parent", "child", "relation", "source"}
_NAMES = {"name", "reads", "subject_table"}
_SQL = {"sql", "unaffected", "subject_sql"}
# Stands for every table that has no shard beside this one, so that a statement on it fails.
_ELSEWHERE = 'retention."table that is not co-located"'


class ShardOfTable(TypedDict):
    name: str
    oid: int
    shard_name: str
    shard_oid: int
    # True if the shard has all of the table's rows, so that a subquery may read it.
    is_whole: bool


class OnShard(TypedDict):
    facts: RemovalFacts
    turn: Turn


class ForCoordinator(TypedDict):
    cursor: StoredCursor
    # True if the walk has seen a function or a trigger change another table.
    has_side_effects: bool


def for_coordinator(cursor: StoredCursor, tables: Mapping[str, str]) -> ForCoordinator:
    """The coordinator's passes wait on tables, not on shards. `tables` has each shard's table."""
    state = Cursor.of(cursor)
    waits_on = [tables.get(name, name) for name in state.stayed.waits_on]
    state = state._replace(stayed=state.stayed._replace(waits_on=waits_on))
    return {"cursor": state.stored(), "has_side_effects": bool(state.rows.watched)}


def on_shard(
    facts: RemovalFacts, shards: Sequence[ShardOfTable], cursor: StoredCursor, now: str
) -> OnShard:
    """`now` is the worker's time, by which it notes the rows that a walk leaves."""
    state = Cursor.of(cursor)
    state = state._replace(lap_began=state.lap_began or now)
    return {"facts": restate({"facts": facts}, shards)["facts"], "turn": turn_of(state)}


def restate(whole: Mapping[str, Any], shards: Sequence[ShardOfTable]) -> dict[str, Any]:
    """`whole` has the facts under the key `facts`."""
    facts: Facts = whole["facts"]
    oids = {shard["oid"]: shard["shard_oid"] for shard in shards}
    names = {shard["name"]: shard["shard_name"] for shard in shards}
    readable = {s["name"]: s["shard_name"] if s["is_whole"] else _ELSEWHERE for s in shards}
    readable = {**{table["name"]: _ELSEWHERE for table in facts["tables"]}, **readable}
    beside = {**readable, **names}

    def restated(key: str, value: object, reads: Sequence[str]) -> object:
        if isinstance(value, list):
            return [restated(key, element, reads) for element in value]
        if isinstance(value, dict) and value.get("reads_beside"):
            plain = restated(key, {**value, "reads_beside": False}, reads)
            return {**cast(StoredExpression, plain), "sql": renamed(value["sql"], beside)}
        # The keys of `slots` and `defaults` are the names of columns.
        if isinstance(value, dict) and key not in ("slots", "defaults"):
            reads = value["reads"] if isinstance(value.get("reads"), list) else reads
            return {name: restated(name, part, reads) for name, part in value.items()}
        if key in _OIDS and type(value) is int:
            # The coordinator's OID of another table could be a shard's here.
            return oids.get(value, value | 1 << 31)
        if key in _NAMES and isinstance(value, str):
            return names.get(value, value)
        if key in _SQL and isinstance(value, str) and "FROM" in value:
            return renamed(value, {**dict.fromkeys(reads, _ELSEWHERE), **readable})
        return value

    local = cast(dict[str, Any], restated("", whole, ()))
    for table in local["facts"]["tables"]:
        if table["placement"] and table["oid"] in oids.values():
            table["placement"]["is_shard"] = True
        else:
            table["unsupported"] = (
                table["unsupported"] or "is not co-located with the policy's table"
            )
    return local
