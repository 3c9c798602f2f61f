"""What `configure` and an install ask."""

from ..declare.settings import read_settings, shortens_period
from ..logfile.prepare import prepare_log

__all__ = ["prepare_log", "read_settings", "shortens_period"]
