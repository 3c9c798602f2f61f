"""Writing the system log."""

from ..logfile.folder import default_folder
from ..logfile.write import append_entries

__all__ = ["append_entries", "default_folder"]
