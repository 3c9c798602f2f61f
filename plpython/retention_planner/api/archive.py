"""What every batch near an archive asks."""

from ..archive.mirror import with_archives

__all__ = ["with_archives"]
