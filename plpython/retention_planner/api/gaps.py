"""What `doctor` asks of a partition policy."""

from ..reports.partition_gaps import partition_gaps

__all__ = ["partition_gaps"]
