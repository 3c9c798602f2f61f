"""What every batch near an archive asks."""

from ..archive.mirror import with_archives
from ..archive.unknown_owners import doubt_queries

__all__ = ["doubt_queries", "with_archives"]
