"""How each batch's outcome moves a walk on, and when work is tried again or left for later."""

from __future__ import annotations

from collections.abc import Sequence

from . import lookups
from .batch_size import Outcome, resized
from .cursor import Progress
from .window import Window

# How often in a row a batch, a drop or a new partition may find a table locked, or lose a race.
ATTEMPTS = 5
# Locked rows are found by making batches smaller; this ends that search when they are everywhere.
MAX_SETBACKS = 200

NO_LOCK = "a lock was not available"
_LOCKED = "some rows were locked by other transactions"


def most_attempts() -> int:
    return ATTEMPTS


def back_off(attempts: int) -> float | None:
    """The seconds to wait after so many failures in a row, or None if it is time to defer."""
    return 0.025 * 2.0**attempts if attempts < ATTEMPTS else None


def moved_on(
    before: Progress, window: Window, outcome: Outcome, batch_size: int | None, target: float
) -> Progress:
    state = resized(before, outcome, batch_size, target)._replace(
        watched=outcome["watched"],
        batches_under_ceiling=max(before.batches_under_ceiling - 1, 0),
        left_in_a_row=0 if outcome["own_rows"] else before.left_in_a_row,
    )
    if outcome["skipped"]:
        state = state._replace(deferred=_LOCKED)
    if state.walk == "chain":
        goes_on = outcome["own_rows"] and window.chain_ends
        return state._replace(chain_ends=window.chain_ends) if goes_on else off_the_chain(state)
    if window.tie and outcome["surplus"] >= before.rows(batch_size):
        # One key has more surplus versions than fit in a batch.
        staying = state.staying + max(outcome["surplus"] - outcome["own_rows"], 0)
        return state._replace(staying=staying, attempts=0, skip_locked=False)
    if state.walk == "blocks" and window.moves_rows and outcome["rows"] > outcome["own_rows"]:
        state = state._replace(has_moved_rows=True)
    state = past(state, window)
    if state.walk == "lookup":
        return state._replace(staying=max(state.staying - outcome["own_rows"], 0))
    if state.walk == "clock" and state.bulk and not state.done:
        return by_blocks(state)
    if state.done and state.has_moved_rows:
        return by_blocks(state)._replace(done=False, has_moved_rows=False)
    return state


def set_back(
    state: Progress,
    window: Window | None,
    setback: str,
    batch_size: int | None,
    groups: Sequence[str] = (),
) -> Progress:
    """The batch was rolled back; `setback` says why."""
    if state.walk == "chain" and setback not in ("too_many_rows", "miscounted"):
        return off_the_chain(state)
    if setback == "torn_by_lock":
        state = state._replace(deferred=_LOCKED)
    # A group that is torn though it was skipped counts as a lost race, so that this ends.
    if setback in ("torn", "torn_by_lock") and not set(groups) <= set(state.skipped_groups):
        return state._replace(skipped_groups=[*state.skipped_groups, *groups])
    if setback == "miscounted" and state.reads_ahead:
        return state._replace(reads_ahead=False)
    if setback == "too_many_rows" and window:
        return _smaller(state, window, batch_size)
    state = state._replace(attempts=state.attempts + 1, setbacks=state.setbacks + 1)
    if setback == "table_busy" or not window:
        wait = back_off(state.attempts)
        if wait is None or state.setbacks >= MAX_SETBACKS:
            return state._replace(deferred=NO_LOCK, gave_up=True)
        return state._replace(wait_seconds=wait)
    if state.setbacks >= MAX_SETBACKS:
        return state._replace(deferred="too many rows were in use", gave_up=True)
    if setback == "row_locked" and not state.skip_locked:
        return state._replace(skip_locked=True)
    if setback == "raced" and state.attempts < ATTEMPTS:
        return state
    return _smaller(state, window, batch_size)


def _smaller(state: Progress, window: Window, batch_size: int | None) -> Progress:
    state = state._replace(attempts=0)
    if window.tie and state.walk == "clock":
        return by_blocks(state)
    if state.rows(batch_size) > 1:
        return state._replace(size=max(state.rows(batch_size) // 4, 1))
    if state.walk == "chain":
        return off_the_chain(state)
    state = state._replace(deferred="some rows were in use by other transactions")
    return state._replace(staying=state.staying + 1) if window.tie else past(state, window)


def by_blocks(state: Progress) -> Progress:
    """Start again by place in the table, which can divide rows that an index cannot."""
    return state._replace(walk="blocks", start=None, after_start=False, files=None, unlisted=0)


def off_the_chain(state: Progress) -> Progress:
    """Go on with an ordinary walk, which the next survey chooses."""
    return state._replace(walk=None, chain_ends=None, is_surveyed=False)


def past(state: Progress, window: Window) -> Progress:
    if state.walk == "lookup":
        return lookups.past(state, window.step, is_last=window.end is None)
    state = state._replace(staying=0, skipped_groups=[], skip_locked=False, attempts=0)
    if len(state.leaves) > 1:
        return state._replace(leaves=state.leaves[1:])
    return state._replace(
        start=window.end, after_start=window.tie, done=window.end is None, leaves=()
    )
