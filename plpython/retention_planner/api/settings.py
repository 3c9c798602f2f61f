"""What `configure` asks."""

from ..declare.settings import read_settings, shortens_period

__all__ = ["read_settings", "shortens_period"]
