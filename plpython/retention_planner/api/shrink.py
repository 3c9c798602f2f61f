"""What the shrinking and the rewriting of a partition ask."""

from ..partitions.swap import swap_statements
from ..purge.shrink_partition import fill_query, shrink_statements

__all__ = ["fill_query", "shrink_statements", "swap_statements"]
