"""What an offload asks."""

from ..offload.statements import counting, listing, removal

__all__ = ["counting", "listing", "removal"]
