"""What an offload asks."""

from ..offload.statements import counting, listing, ownerless, removal

__all__ = ["counting", "listing", "ownerless", "removal"]
