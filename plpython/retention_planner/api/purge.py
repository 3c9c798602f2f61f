"""What a batch asks."""

from ..purge.batch import approach, for_key, for_window, samples, survey
from ..purge.drop_partition import check_partition, count_partition, tallies
from ..purge.retry import after_batch, after_setback

__all__ = [
    "after_batch",
    "after_setback",
    "approach",
    "check_partition",
    "count_partition",
    "for_key",
    "for_window",
    "samples",
    "survey",
    "tallies",
]
