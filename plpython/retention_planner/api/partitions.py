"""What the creation, the expiry and the shrinking of partitions ask."""

from ..partitions.create import (
    check_partitioning,
    create_statements,
    lacking_partitions,
    lacking_tenants,
    referred_to,
    template_partition,
    time_covered,
)
from ..partitions.expiry import creation_note, describe_partitions, due_partitions, name_some
from ..partitions.swap import swap_statements
from ..purge.shrink_partition import fill_query, shrink_statements

__all__ = [
    "check_partitioning",
    "create_statements",
    "creation_note",
    "describe_partitions",
    "due_partitions",
    "fill_query",
    "lacking_partitions",
    "lacking_tenants",
    "name_some",
    "referred_to",
    "shrink_statements",
    "swap_statements",
    "template_partition",
    "time_covered",
]
