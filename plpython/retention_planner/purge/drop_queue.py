"""The queue of a partition policy's pass.

A `drop` of a partition that is not free turns into a `delete` of its removable rows at the end of
the queue, and that into a `drop_emptied`.
"""

from __future__ import annotations

from collections.abc import Sequence

from .cursor import Cursor, Progress, StoredCursor, Task, Turn, turn_of
from .retry import back_off


def with_queue(cursor: StoredCursor, tasks: Sequence[Task]) -> Turn:
    return turn_of(Cursor.of(cursor)._replace(queue=tasks, is_at_end=not tasks))


def next_task(cursor: Cursor, follows: str | None = None) -> Cursor:
    """Take the first task off the queue, and add the one that follows from it."""
    first, *rest = cursor.queue or ()
    if follows:
        following = first.copy()
        following["task"] = follows
        rest.insert(len(rest) if follows == "delete" else 0, following)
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
    """`result` is `gone`, `pinned`, `locked`, `raced` or, of several partitions, `failed`."""
    state = Cursor.of(cursor)
    assert state.queue
    is_whole_drop = state.queue[0]["task"] == "drop"
    if result == "gone":
        for _ in range(tried):
            state = next_task(state)
        changed = state.changed_in_lap + affected
        is_idle = state.is_idle_lap and not affected
        return turn_of(state._replace(changed_in_lap=changed, is_idle_lap=is_idle), affected)
    if tried > 1:
        # One at a time shows which of them is in the way.
        return turn_of(state._replace(singly=tried))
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
        state = state._replace(queue=[first, *(t for t in rest if t["task"] == "delete")])
    deferred = state.deferred or f"a lock needed to drop {name} was not available"
    return turn_of(next_task(state)._replace(has_deferred_drop=True, deferred=deferred))
