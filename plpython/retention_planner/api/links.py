"""What the declaration of a link asks."""

from ..declare.link import check_link, hold_routes, minimum_routes

__all__ = ["check_link", "hold_routes", "minimum_routes"]
