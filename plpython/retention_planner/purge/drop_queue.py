"""The queue of a partition policy's pass.

A partition goes down this list of tasks until it is gone:

`drop`          Drop it, if it is free.
`shrink`        Copy the rows that stay, if they are few and the partition can be replaced.
`swap`          Put the copy in its place.
`delete`        Delete the rows that may go, and count the others.
`drop_emptied`  Drop it, if that left nothing.
`rewrite`       Give back its free space, if that is most of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from .cursor import Cursor, Progress, StoredCursor, Task, Turn, turn_of
from .retry import back_off

# A standby reports its snapshots every ten seconds, so a swap waits for that and a little more.
_STANDBY_POLLS, _STANDBY_POLL_SECONDS = 24, 0.5
# What follows a task that cannot be done.
_INSTEAD = {"drop": "delete", "shrink": "delete", "swap": "delete"}


class Successor(TypedDict):
    """The copy that has taken a partition's place."""

    oid: int
    attachment: str


def with_queue(cursor: StoredCursor, tasks: Sequence[Task]) -> Turn:
    return turn_of(Cursor.of(cursor)._replace(queue=tasks, is_at_end=not tasks))


def next_task(cursor: Cursor, follows: str | None = None) -> Cursor:
    """Take the first task off the queue, and add the one that follows from it."""
    first, *rest = cursor.queue or ()
    if follows:
        following = first.copy()
        following["task"] = follows
        rest.insert(len(rest) if first["task"] == "drop" else 0, following)
    return cursor._replace(
        queue=rest,
        is_at_end=not rest,
        rows=Progress(watched=cursor.rows.watched),
        drop_attempts=0,
        singly=max(cursor.singly - 1, 0),
    )


def after_walk(cursor: Cursor) -> Cursor:
    """The expired rows of the first task's partition have been deleted."""
    assert cursor.queue
    return next_task(cursor, None if cursor.queue[0]["is_default"] else "drop_emptied")


def after_drop(
    cursor: StoredCursor,
    result: str,
    tried: int,
    affected: int,
    name: str,
    successor: Successor | None,
) -> Turn:
    """Move on after any task but `delete`, which was tried on the first `tried` partitions.

    The task worked if `result` is `gone`, `copied`, `swapped` or `rewritten`. It cannot work if
    that is `pinned`, or `pinned_large` where enough disk is at stake to try to get it back. It may
    work later after `locked`, `raced`, `old_snapshot` or `standby_behind`.
    """
    state = Cursor.of(cursor)
    first, *rest = state.queue or ()
    task = first["task"]
    if result == "gone":
        for _ in range(tried):
            state = next_task(state)
        return _after_removing(state, affected)
    if successor:
        state = state._replace(queue=[{**first, **successor}, *rest])
        return _after_removing(next_task(state, "delete"), affected)
    if tried > 1:
        # One at a time shows which of them is in the way.
        return turn_of(state._replace(singly=tried))
    if result == "copied":
        return turn_of(next_task(state, "swap"))
    if result == "pinned_large":
        return turn_of(next_task(state, "shrink" if task == "drop" else "rewrite"))
    if result in ("pinned", "rewritten"):
        return turn_of(next_task(state, _INSTEAD.get(task)))
    attempts = state.drop_attempts + 1
    is_polling = (result, task) == ("standby_behind", "swap") and attempts < _STANDBY_POLLS
    if (wait := _STANDBY_POLL_SECONDS if is_polling else back_off(attempts)) is not None:
        return turn_of(state._replace(drop_attempts=attempts), wait_seconds=wait)
    return turn_of(_given_up(state, result, name))


def _given_up(state: Cursor, result: str, name: str) -> Cursor:
    first, *rest = state.queue or ()
    task = first["task"]
    if result in ("old_snapshot", "standby_behind"):
        # The same snapshot would be in the way of the others.
        state = state._replace(queue=[first, *_without_swaps(rest)])
    # Only a drop is worth deferring, and batches of deletes are in nobody's way.
    if task not in ("drop", "drop_emptied") or (result, task) == ("raced", "drop"):
        return next_task(state, _INSTEAD.get(task))
    if state.has_deferred_drop:
        # Every try holds the application up, and the remaining partitions would fare no better.
        deletes = (task for task in _without_swaps(rest) if task["task"] == "delete")
        state = state._replace(queue=[first, *deletes])
    deferred = state.deferred or f"a lock needed to drop {name} was not available"
    return next_task(state)._replace(has_deferred_drop=True, deferred=deferred)


def _after_removing(state: Cursor, affected: int) -> Turn:
    changed = state.changed_in_lap + affected
    is_idle = state.is_idle_lap and not affected
    return turn_of(state._replace(changed_in_lap=changed, is_idle_lap=is_idle), affected)


def _without_swaps(tasks: Sequence[Task]) -> list[Task]:
    return [{**task, "task": "delete"} if task["task"] == "shrink" else task for task in tasks]
