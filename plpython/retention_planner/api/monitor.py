"""What `status` and `doctor` ask."""

from ..reports.doctor import examine_policy, partition_gaps
from ..reports.keepers import keeper_search
from ..reports.overdue import ordered_scan, sample_queries

__all__ = ["examine_policy", "keeper_search", "ordered_scan", "partition_gaps", "sample_queries"]
