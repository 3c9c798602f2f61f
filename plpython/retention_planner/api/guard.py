"""What a guard's trigger asks."""

from ..purge.guard import after_change, before_truncate

__all__ = ["after_change", "before_truncate"]
