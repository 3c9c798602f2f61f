"""Writing the system log."""

from ..logfile.folder import default_folder, prepare_log
from ..logfile.write import append_entries

__all__ = ["append_entries", "default_folder", "prepare_log"]
