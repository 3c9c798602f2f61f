"""A walk over a distributed table: a walk over each shard, of which one to a node is under way.

A round is one transaction, in which each of those takes one step on its worker.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypedDict, cast

from ..model.facts import HeldSlot
from ..purge.cursor import Cursor, Progress, Stayed, StoredCursor, Turn, turn_of
from ..purge.passes import after_walk

# Shards have the same indexes and like rows, so only the first need a survey and a small batch.
_LEARNED = (
    *("is_surveyed", "walk", "has_index", "bulk", "index_has_others"),
    *("size", "budget", "sum_subjects", "reads_ahead"),
)


class Shard(TypedDict):
    shard_id: int
    node: int
    # Why its node cannot be given a batch, if it cannot.
    obstacle: str | None


class ShardWalk(TypedDict):
    shard_id: int
    node: int
    cursor: StoredCursor
    # The node's xmin horizon when this run first came to the shard.
    horizon: int | None


class Walks(TypedDict):
    """What Progress.shards holds."""

    open: list[ShardWalk]
    # For each shard that has been walked to its end, by its id: the fields of its Stayed.
    ended: dict[str, Sequence[object]]
    # The held ids that the workers have asked for.
    held: list[HeldSlot]
    # What the walks have learned that holds for the next shard too: fields of Progress.
    learned: dict[str, Any]


class Round(TypedDict):
    cursor: StoredCursor
    walks: list[ShardWalk]
    held: list[HeldSlot]


class Report(TypedDict):
    """What one worker did. If it `lacks` held ids, it did nothing."""

    shard_id: int
    horizon: int
    cursor: StoredCursor
    affected: int
    wait_seconds: float
    lacks: list[HeldSlot]


def _walks_of(cursor: Cursor) -> Walks:
    return cast(Walks, cursor.rows.shards or {"open": [], "ended": {}, "held": [], "learned": {}})


def _with_walks(cursor: Cursor, walks: Walks) -> Cursor:
    return cursor._replace(rows=cursor.rows._replace(shards=walks, is_surveyed=True))


def _for_another_run(walk: ShardWalk) -> ShardWalk:
    state = Cursor.of(walk["cursor"])
    rows = state.rows.for_another_run()
    return {**walk, "horizon": None, "cursor": state._replace(rows=rows).stored()}


def next_round(cursor: StoredCursor, shards: Sequence[Shard]) -> Round:
    """`shards` are read anew for each round. One that has moved or was split starts again."""
    state = Cursor.of(cursor)
    walks = _walks_of(state)
    ready = [s for s in shards if not s["obstacle"] and str(s["shard_id"]) not in walks["ended"]]
    places = {(shard["shard_id"], shard["node"]) for shard in ready}
    by_node = {
        walk["node"]: walk if state.rows.is_surveyed else _for_another_run(walk)
        for walk in walks["open"]
        if (walk["shard_id"], walk["node"]) in places and Cursor.if_readable(walk["cursor"])
    }
    if not state.rows.is_surveyed:
        walks["learned"] = {}
    rows = Progress(walk="chain") if state.rows.walk == "chain" else Progress(**walks["learned"])
    # The worker fills in when the lap began.
    fresh = Cursor(state.plan_id, state.began_at, state.keep, "", rows=rows).stored()
    for shard in ready:
        by_node.setdefault(
            shard["node"],
            {
                "shard_id": shard["shard_id"],
                "node": shard["node"],
                "cursor": fresh,
                "horizon": None,
            },
        )
    walks["open"] = list(by_node.values())
    stored = _with_walks(state, walks).stored()
    return {"cursor": stored, "walks": walks["open"], "held": walks["held"]}


def after_round(cursor: StoredCursor, shards: Sequence[Shard], reports: Sequence[Report]) -> Turn:
    state = Cursor.of(cursor)
    walks = _walks_of(state)
    by_shard = {walk["shard_id"]: walk for walk in walks["open"]}
    for report in reports:
        walk = by_shard[report["shard_id"]]
        if report["lacks"]:
            walks["held"] += [slot for slot in report["lacks"] if slot not in walks["held"]]
            continue
        own = Cursor.of(report["cursor"])
        walk["cursor"], walk["horizon"] = report["cursor"], report["horizon"]
        if report["affected"] and not (own.rows.setbacks or own.rows.ceiling):
            walks["learned"] = {name: getattr(own.rows, name) for name in _LEARNED}
        state = state._replace(timed_out=state.timed_out or own.timed_out)
        if own.is_at_end:
            walks["open"].remove(walk)
            walks["ended"][str(walk["shard_id"])] = own.stayed
            state = state._replace(
                deferred=state.deferred or own.deferred, is_whole=state.is_whole and own.is_whole
            )
    affected = sum(report["affected"] for report in reports)
    state = _with_walks(state, walks)._replace(
        changed_in_lap=state.changed_in_lap + affected,
        is_idle_lap=state.is_idle_lap and not affected,
    )
    left = [shard for shard in shards if str(shard["shard_id"]) not in walks["ended"]]
    if all(shard["obstacle"] for shard in left):
        state = _at_end(state, walks, shards, left)
    return turn_of(state, affected, max((r["wait_seconds"] for r in reports), default=0))


def _at_end(state: Cursor, walks: Walks, shards: Sequence[Shard], left: Sequence[Shard]) -> Cursor:
    if left:
        state = state._replace(deferred=left[0]["obstacle"], is_whole=False)
    # A shard that was split after its walk has been counted again in its parts.
    ended = (walks["ended"].get(str(shard["shard_id"])) for shard in shards)
    stayed = reduce(Stayed.plus, map(Stayed._make, filter(None, ended)), state.stayed)
    return after_walk(state._replace(stayed=stayed, rows=state.rows._replace(shards=None)))
