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


def after_drop(cursor: StoredCursor, result: str, tried: int, affected: int, name: str) -> Turn:
    """`result` is `gone`, `pinned`, `locked`, `raced` or, of several partitions, `failed`.

    It is `pinned_large` where enough disk is at stake to try to get it back.
    """
    state = Cursor.of(cursor)
    assert state.queue
    is_whole_drop = state.queue[0]["task"] == "drop"
    if result == "gone":
        for _ in range(tried):
            state = next_task(state)
        return _after_removing(state, affected)
    if tried > 1:
        # One at a time shows which of them is in the way.
        return turn_of(state._replace(singly=tried))
    if result == "pinned_large":
        return turn_of(next_task(state, "shrink" if is_whole_drop else "rewrite"))
    if result == "pinned":
        return turn_of(next_task(state, "delete" if is_whole_drop else None))
    if (wait := back_off(state.drop_attempts + 1)) is not None:
        return turn_of(state._replace(drop_attempts=state.drop_attempts + 1), wait_seconds=wait)
    if result == "raced" and is_whole_drop:
        # The application keeps needing this partition, and batches of deletes are not in its way.
        return turn_of(next_task(state, "delete"))
    if state.has_deferred_drop:
        # Every try holds the application up, and the remaining partitions would fare no better.
        first, *rest = state.queue or ()
        deletes = (task for task in _without_swaps(rest) if task["task"] == "delete")
        state = state._replace(queue=[first, *deletes])
    deferred = state.deferred or f"a lock needed to drop {name} was not available"
    return turn_of(next_task(state)._replace(has_deferred_drop=True, deferred=deferred))


def after_shrink(
    cursor: StoredCursor, result: str, affected: int, successor: Successor | None
) -> Turn:
    """After a `shrink`, a `swap` or a `rewrite`. None is deferred, since `delete` does without.

    `result` is `copied`, `swapped`, `done`, `pinned`, `raced`, `old_snapshot` or `standby_behind`.
    """
    state = Cursor.of(cursor)
    first, *rest = state.queue or ()
    if result == "copied":
        return turn_of(next_task(state, "swap"))
    if successor:
        state = state._replace(queue=[{**first, **successor}, *rest])
        return _after_removing(next_task(state, "delete"), affected)
    attempts, is_swap = state.drop_attempts + 1, first["task"] == "swap"
    wait = None if result in ("done", "pinned") else back_off(attempts)
    if result == "standby_behind" and is_swap and attempts < _STANDBY_POLLS:
        wait = _STANDBY_POLL_SECONDS
    if wait is not None:
        return turn_of(state._replace(drop_attempts=attempts), wait_seconds=wait)
    if result in ("old_snapshot", "standby_behind"):
        # The same snapshot would be in the way of the others.
        state = state._replace(queue=[first, *_without_swaps(rest)])
    return turn_of(next_task(state, None if first["task"] == "rewrite" else "delete"))


def _after_removing(state: Cursor, affected: int) -> Turn:
    changed = state.changed_in_lap + affected
    is_idle = state.is_idle_lap and not affected
    return turn_of(state._replace(changed_in_lap=changed, is_idle_lap=is_idle), affected)


def _without_swaps(tasks: Sequence[Task]) -> list[Task]:
    return [{**task, "task": "delete"} if task["task"] == "shrink" else task for task in tasks]
