"""What `plan_subjects` asks."""

from ..reports.plan_subjects import subjects_query

__all__ = ["subjects_query"]
