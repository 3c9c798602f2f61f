"""Writing the system log, and reading it back."""

from ..logfile.read import find_logs, read_entries
from ..logfile.write import append_entries, prepare_log

__all__ = ["append_entries", "find_logs", "prepare_log", "read_entries"]
