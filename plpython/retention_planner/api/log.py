"""Writing the system log, and reading it back."""

from ..logfile.folder import default_folder, prepare_log
from ..logfile.read import find_logs, read_entries
from ..logfile.write import append_entries

__all__ = ["append_entries", "default_folder", "find_logs", "prepare_log", "read_entries"]
