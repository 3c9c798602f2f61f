"""What `status` and `doctor` ask."""

from ..reports.clockless import clock_check
from ..reports.doctor import examine_policy, partition_gaps
from ..reports.keepers import keeper_search
from ..reports.overdue import ordered_scan, sample_queries

__all__ = [
    "clock_check",
    "examine_policy",
    "keeper_search",
    "ordered_scan",
    "partition_gaps",
    "sample_queries",
]
