"""How each batch's outcome moves a pass on."""

from __future__ import annotations

from typing import Any

from ..model.catalog import Json
from .batch_size import resized
from .cursor import Progress

# How often in a row a batch may find a table locked, or lose a race, before it gives up.
ATTEMPTS = 5
# Locked rows are found by halving batches; this ends that search when they are everywhere.
MAX_SETBACKS = 200

_LOCKED = "some rows were locked by other transactions"


def after_batch(
    progress: Json,
    window: Json,
    outcome: Json,
    batch_size: int | None,
    target_seconds: float,
) -> dict[str, Any]:
    state = Progress.of(progress)._replace(wait_seconds=0)
    state = resized(state, outcome, batch_size, target_seconds)
    if outcome["skipped"]:
        state = state._replace(deferred=_LOCKED)
    if window["tie"] and outcome["surplus"] >= Progress.of(progress).rows(batch_size):
        # One key has more surplus versions than fit in a batch.
        staying = state.staying + max(outcome["surplus"] - outcome["own_rows"], 0)
        return state._replace(staying=staying, attempts=0, skip_locked=False)._asdict()
    if state.walk == "blocks" and window["moves_rows"] and outcome["rows"] > outcome["own_rows"]:
        state = state._replace(has_moved_rows=True)
    state = _past(state, window)
    if state.walk == "clock" and state.bulk and not state.done:
        state = _by_blocks(state)
    elif state.done and state.has_moved_rows:
        state = _by_blocks(state)._replace(done=False, has_moved_rows=False)
    return state._asdict()


def after_setback(
    progress: Json, window: Json | None, setback: str, batch_size: int | None, groups: list[str]
) -> dict[str, Any]:
    """The batch was rolled back; `setback` says why."""
    state = Progress.of(progress)._replace(wait_seconds=0)
    if setback == "torn_by_lock":
        state = state._replace(deferred=_LOCKED)
    # A group that is torn though it was skipped counts as a lost race, so that this ends.
    if setback in ("torn", "torn_by_lock") and not set(groups) <= set(state.skipped_groups):
        return state._replace(skipped_groups=[*state.skipped_groups, *groups])._asdict()
    if setback == "miscounted":
        return state._replace(reads_ahead=False)._asdict()
    if setback == "too_many_rows" and window:
        return _smaller(state, window, batch_size)._asdict()
    state = state._replace(attempts=state.attempts + 1, setbacks=state.setbacks + 1)
    if setback == "table_busy" or not window:
        if state.attempts >= ATTEMPTS or state.setbacks >= MAX_SETBACKS:
            return state._replace(deferred="a lock was not available", gave_up=True)._asdict()
        return state._replace(wait_seconds=0.025 * 2**state.attempts)._asdict()
    if state.setbacks >= MAX_SETBACKS:
        return state._replace(deferred="too many rows were in use", gave_up=True)._asdict()
    if setback == "row_locked" and not state.skip_locked:
        return state._replace(skip_locked=True)._asdict()
    if setback == "raced" and state.attempts < ATTEMPTS:
        return state._asdict()
    return _smaller(state, window, batch_size)._asdict()


def _smaller(state: Progress, window: Json, batch_size: int | None) -> Progress:
    state = state._replace(attempts=0)
    if window["tie"] and state.walk == "clock":
        # An index cannot divide rows that share one time; their places in the table can.
        return _by_blocks(state)
    if state.rows(batch_size) > 1:
        return state._replace(size=max(state.rows(batch_size) // 4, 1))
    state = state._replace(deferred="some rows were in use by other transactions")
    return state._replace(staying=state.staying + 1) if window["tie"] else _past(state, window)


def _by_blocks(state: Progress) -> Progress:
    return state._replace(walk="blocks", start=None, after_start=False, files=None)


def _past(state: Progress, window: Json) -> Progress:
    return state._replace(
        start=window["end"],
        after_start=window["tie"],
        done=window["end"] is None,
        staying=0,
        skipped_groups=[],
        skip_locked=False,
        attempts=0,
    )
