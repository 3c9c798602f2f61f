"""What `status` and `doctor` ask."""

from ..reports.clockless import clock_check
from ..reports.overdue import ordered_scan, sample_queries

__all__ = ["clock_check", "ordered_scan", "sample_queries"]
