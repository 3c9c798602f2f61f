"""What `status` and `doctor` ask."""

from ..reports.clockless import clock_check
from ..reports.keepers import keeper_search
from ..reports.overdue import ordered_scan, sample_queries

__all__ = ["clock_check", "keeper_search", "ordered_scan", "sample_queries"]
