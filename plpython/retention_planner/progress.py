"""Where a pass over a table stands, and how each batch's outcome moves it on."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from .catalog import Json
from .pacing import Pace, resized

# How often in a row a batch may find a table locked, or lose a race, before it gives up.
ATTEMPTS = 5
# Locked rows are found by halving batches; this ends that search when they are everywhere.
MAX_SETBACKS = 200

_LOCKED = "some rows were locked by other transactions"


@dataclass(frozen=True)
class Progress(Pace):
    # How the table is walked: by `clock`, `key` or `blocks`, from `start` on.
    walk: str | None = None
    start: str | None = None
    after_start: bool = False
    # For a walk by blocks: the files that it began on, and their length then.
    files: str | None = None
    last_block: int = 0
    # Whether so much has expired that reading the table in order beats the index.
    bulk: bool = False
    # Whether the index also has old rows that the policy does not apply to.
    index_has_others: bool = False
    # For this window only: surplus versions that stay, groups to leave, and the lock strategy.
    staying: int = 0
    skipped_groups: list[str] = field(default_factory=list)
    skip_locked: bool = False
    attempts: int = 0
    setbacks: int = 0
    # Why work was left for another run, and whether the pass ended there or at the last row.
    deferred: str | None = None
    gave_up: bool = False
    done: bool = False
    wait_seconds: float = 0

    @classmethod
    def of(cls, stored: Json) -> Progress:
        return cls(
            **{name: stored[name] for name in stored.keys() & cls.__dataclass_fields__.keys()}
        )


def after_batch(
    progress: Json,
    window: Json,
    outcome: Json,
    batch_size: int | None,
    target_seconds: float,
) -> dict[str, Any]:
    state = replace(Progress.of(progress), wait_seconds=0)
    state = resized(state, outcome, batch_size, target_seconds)
    if outcome["skipped"]:
        state = replace(state, deferred=_LOCKED)
    if window["tie"] and outcome["surplus"] >= Progress.of(progress).rows(batch_size):
        # One key has more surplus versions than fit in a batch.
        staying = state.staying + max(outcome["surplus"] - outcome["own_rows"], 0)
        return asdict(replace(state, staying=staying, attempts=0, skip_locked=False))
    state = _past(state, window)
    if state.walk == "clock" and state.bulk and not state.done:
        state = _by_blocks(state)
    return asdict(state)


def after_setback(
    progress: Json, window: Json | None, setback: str, batch_size: int | None, groups: list[str]
) -> dict[str, Any]:
    """The batch was rolled back; `setback` says why."""
    state = replace(Progress.of(progress), wait_seconds=0)
    if setback == "torn_by_lock":
        state = replace(state, deferred=_LOCKED)
    if setback in ("torn", "torn_by_lock"):
        return asdict(replace(state, skipped_groups=state.skipped_groups + groups))
    if setback == "too_many_rows" and window:
        return asdict(_smaller(state, window, batch_size))
    state = replace(state, attempts=state.attempts + 1, setbacks=state.setbacks + 1)
    if setback == "table_busy" or not window:
        if state.attempts >= ATTEMPTS or state.setbacks >= MAX_SETBACKS:
            return asdict(replace(state, deferred="a lock was not available", gave_up=True))
        return asdict(replace(state, wait_seconds=0.025 * 2**state.attempts))
    if state.setbacks >= MAX_SETBACKS:
        return asdict(replace(state, deferred="too many rows were in use", gave_up=True))
    if setback == "row_locked" and not state.skip_locked:
        return asdict(replace(state, skip_locked=True))
    if setback == "raced" and state.attempts < ATTEMPTS:
        return asdict(state)
    return asdict(_smaller(state, window, batch_size))


def _smaller(state: Progress, window: Json, batch_size: int | None) -> Progress:
    state = replace(state, attempts=0)
    if window["tie"] and state.walk == "clock":
        # An index cannot divide rows that share one time; their places in the table can.
        return _by_blocks(state)
    if state.rows(batch_size) > 1:
        return replace(state, size=max(state.rows(batch_size) // 4, 1))
    state = replace(state, deferred="some rows were in use by other transactions")
    return replace(state, staying=state.staying + 1) if window["tie"] else _past(state, window)


def _by_blocks(state: Progress) -> Progress:
    return replace(state, walk="blocks", start=None, after_start=False, files=None)


def _past(state: Progress, window: Json) -> Progress:
    return replace(
        state,
        start=window["end"],
        after_start=window["tie"],
        done=window["end"] is None,
        staying=0,
        skipped_groups=[],
        skip_locked=False,
        attempts=0,
    )
