"""What the creation of partitions asks."""

from ..partitions.create import create_statements, referred_to, template_partition

__all__ = ["create_statements", "referred_to", "template_partition"]
