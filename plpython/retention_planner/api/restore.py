"""What a restore asks."""

from ..archive.restore import putting_back, selection, sorting, written_slots
from ..archive.walk import after_window, next_window

__all__ = ["after_window", "next_window", "putting_back", "selection", "sorting", "written_slots"]
