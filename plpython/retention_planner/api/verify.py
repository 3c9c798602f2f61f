"""Reading the system log back. Apart from `log`, so that a purge need not load it."""

from ..logfile.read import find_logs, read_entries

__all__ = ["find_logs", "read_entries"]
