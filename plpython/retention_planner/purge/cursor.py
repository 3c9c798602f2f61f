"""Where a pass over a table stands, and the pace at which it goes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..model.catalog import Json

FIRST_SIZE = 1000


class Progress(NamedTuple):
    # Rows to look at in a batch, and rows that it may change in all tables together.
    size: int = FIRST_SIZE
    budget: int = 10 * FIRST_SIZE
    # What a batch costs however small it is, such as a scan for want of an index. It is measured
    # between two batches in a row that differ in size.
    fixed_seconds: float = 0
    earlier_rows: int = 0
    earlier_seconds: float = 0
    steady_batches: int = 0
    sum_subjects: bool = True
    # How the table is walked: by `clock`, `key` or `blocks`, from `start` on.
    walk: str | None = None
    start: str | None = None
    after_start: bool = False
    # For a walk by blocks: the files that it began on, and their length then.
    files: str | None = None
    last_block: int = 0
    # Whether its own SET NULL may have put rows where it will not come, unless it starts over.
    has_moved_rows: bool = False
    # Whether so much has expired that reading the table in order beats the index.
    bulk: bool = False
    # Whether the index also has old rows that the policy does not apply to.
    index_has_others: bool = False
    # Whether rows may be counted before they go; not once a count has turned out wrong.
    reads_ahead: bool = True
    # For this window only: surplus versions that stay, groups to leave, and the lock strategy.
    staying: int = 0
    skipped_groups: Sequence[str] = ()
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
        return cls(**{name: stored[name] for name in cls._fields if name in stored})

    def rows(self, batch_size: int | None) -> int:
        return min(self.size, batch_size or self.size)
