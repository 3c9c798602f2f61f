"""What a restore asks."""

from ..archive.restore import putting_back, selection, sorting, written_slots

__all__ = ["putting_back", "selection", "sorting", "written_slots"]
