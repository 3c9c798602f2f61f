"""What `doctor` asks beyond what `status` does."""

from ..reports.doctor import examine_policy, walk_scan
from ..suggest.forgotten import forgotten

__all__ = ["examine_policy", "forgotten", "walk_scan"]
