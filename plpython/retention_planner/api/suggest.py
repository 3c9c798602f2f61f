"""What `suggest`, the inventory's `likely_clock` and doctor's search for forgotten tables ask."""

from ..suggest.clocks import likely_clocks
from ..suggest.draft import draft
from ..suggest.forgotten import forgotten

__all__ = ["draft", "forgotten", "likely_clocks"]
