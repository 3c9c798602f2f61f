"""What the plan, the export, `why` and `hold_coverage` ask."""

from ..reports.plan import export_query, plan_query
from ..reports.plan_subjects import subjects_query
from ..reports.why import why_in_words, why_queries
from ..rules.hold_coverage import coverage_query, holds_on_given

__all__ = [
    "coverage_query",
    "export_query",
    "holds_on_given",
    "plan_query",
    "subjects_query",
    "why_in_words",
    "why_queries",
]
