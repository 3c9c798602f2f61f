"""What `status` and `doctor` ask."""

from ..reports.doctor import examine_policy, partition_gaps
from ..reports.overdue import overdue_query

__all__ = ["examine_policy", "overdue_query", "partition_gaps"]
