"""What the conversion of a plain table to a partitioned one asks."""

from ..convert.bound import seconds_ahead
from ..convert.steps import plan, survey, undo_steps

__all__ = ["plan", "seconds_ahead", "survey", "undo_steps"]
