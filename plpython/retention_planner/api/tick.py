"""What every tick asks. Most ask nothing else, so this loads as little as it can."""

from ..partitions.coverage import lacking_partitions, lacking_tenants

__all__ = ["lacking_partitions", "lacking_tenants"]
