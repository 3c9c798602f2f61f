"""What the inventory asks."""

from ..suggest.clocks import likely_clocks

__all__ = ["likely_clocks"]
