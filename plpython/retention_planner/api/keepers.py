"""What the search for late rows asks after a purge."""

from ..reports.keepers import keeper_search

__all__ = ["keeper_search"]
