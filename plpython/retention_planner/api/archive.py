"""What archives ask."""

from ..archive.mirror import with_archives

__all__ = ["with_archives"]
