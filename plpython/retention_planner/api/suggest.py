"""What `suggest` asks."""

from ..suggest.draft import draft

__all__ = ["draft"]
