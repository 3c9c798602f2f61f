"""Sizing each batch from how the last ones went."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from .cursor import FIRST_SIZE, Progress, Watched

# Bounds a backend's memory, and the audit row, however fast the rows go.
MAX_SIZE = 250_000
MAX_GROWTH = 8
# Blocks that PostgreSQL scans in about the default batch_target.
FIRST_SCANNED_BLOCKS = 25_000
# After this many batches of one size, a smaller one shows whether size is what takes the time.
MAX_STEADY_BATCHES = 5
# Below this, summing the audit by subject costs nothing worth saving.
ALWAYS_SUM_UP_TO = 2500


class Outcome(TypedDict):
    """What a batch did."""

    seconds: float
    # Rows that its own statement changed: in all tables, and in the policy's.
    rows: int
    own_rows: int
    trigger_rows: int
    rows_per_subject: float | None
    # Rows that were locked by others, and versions beyond the newest that it found.
    skipped: int
    surplus: int
    # True if it kept a list of its rows in memory.
    lists_rows: bool
    watched: Sequence[Watched]


def first_size(batch_size: int | None, blocks_per_row: int) -> int:
    """A foreign key with no index makes PostgreSQL scan its table for every row deleted."""
    affordable = FIRST_SCANNED_BLOCKS // blocks_per_row if blocks_per_row else FIRST_SIZE
    return min(batch_size or max(min(affordable, FIRST_SIZE), 1), MAX_SIZE)


def resized(pace: Progress, outcome: Outcome, batch_size: int | None, target: float) -> Progress:
    seconds, changed = max(outcome["seconds"], 0.001), outcome["rows"]
    size, budget = pace.rows(batch_size), pace.budget
    factor: float = MAX_GROWTH
    # Rows that are only counted, or only read, take no memory.
    largest = MAX_SIZE if changed and outcome["lists_rows"] else 4 * MAX_SIZE
    if not batch_size:
        pace = _measured(pace, changed or size, seconds)
        fixed = pace.fixed_seconds
        for_rows = max(target - fixed, fixed)
        factor = min(for_rows / max(seconds - fixed, seconds / 4), MAX_GROWTH)
        if changed * MAX_GROWTH >= budget or (changed and factor < 1):
            budget = min(max(int(changed * factor), FIRST_SIZE), largest)
    if changed:
        factor = min(factor, (batch_size or budget) / changed)
    if pace.steady_batches >= MAX_STEADY_BATCHES and 0.5 < factor < 1.25 and size < largest:
        factor = 0.5
    repeats = (outcome["rows_per_subject"] or 0) >= 2
    return pace._replace(
        size=min(max(int(size * factor), 1), largest),
        budget=budget,
        sum_subjects=changed <= ALWAYS_SUM_UP_TO or (pace.sum_subjects and repeats),
    )


def _measured(pace: Progress, rows: int, seconds: float) -> Progress:
    before, took = pace.earlier_rows, pace.earlier_seconds
    pace = pace._replace(earlier_rows=rows, earlier_seconds=seconds)
    if max(rows, before) < 1.6 * min(rows, before):
        return pace._replace(steady_batches=pace.steady_batches + 1)
    # Where the line through both batches meets zero rows.
    intercept = (took * rows - seconds * before) / (rows - before)
    # Timings are noisy, so one low reading does not undo an earlier finding.
    fixed = min(max(intercept, 0.9 * pace.fixed_seconds), took, seconds)
    return pace._replace(fixed_seconds=fixed, steady_batches=0)
