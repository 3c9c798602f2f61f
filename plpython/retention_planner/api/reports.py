"""What `why` and `hold_coverage` ask."""

from ..reports.why import why_in_words, why_queries
from ..rules.hold_coverage import coverage_query, holds_on_given

__all__ = ["coverage_query", "holds_on_given", "why_in_words", "why_queries"]
