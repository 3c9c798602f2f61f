"""What the plan and the export ask."""

from ..reports.plan import export_query, plan_query

__all__ = ["export_query", "plan_query"]
