"""What is asked ahead of trim_versions, which itself asks nothing."""

from ..purge.trim import plan_trims

__all__ = ["plan_trims"]
