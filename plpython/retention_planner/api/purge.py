"""What a run asks."""

from ..purge.batch import samples
from ..purge.drop_partition import check_partition, count_partition, tallies
from ..purge.drop_queue import after_drop, with_queue
from ..purge.passes import (
    after_batch,
    after_count,
    after_failure,
    after_setback,
    another_lap,
    begin_turn,
    close_lap,
    may_have_protected,
    read_turn,
    without_lock,
)
from ..purge.retry import back_off, most_attempts
from ..purge.steps import approach, counting, for_window, survey, suspects
from ..purge.watch import watch

__all__ = [
    "after_batch",
    "after_count",
    "after_drop",
    "after_failure",
    "after_setback",
    "another_lap",
    "approach",
    "back_off",
    "begin_turn",
    "check_partition",
    "close_lap",
    "count_partition",
    "counting",
    "for_window",
    "may_have_protected",
    "most_attempts",
    "read_turn",
    "samples",
    "survey",
    "suspects",
    "tallies",
    "watch",
    "with_queue",
    "without_lock",
]
