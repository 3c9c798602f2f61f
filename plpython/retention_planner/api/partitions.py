"""What the creation and the expiry of partitions ask."""

from ..partitions.create import (
    check_partitioning,
    create_statements,
    lacking_partitions,
    template_partition,
    time_covered,
)
from ..partitions.expiry import creation_note, describe_partitions, due_partitions, name_some

__all__ = [
    "check_partitioning",
    "create_statements",
    "creation_note",
    "describe_partitions",
    "due_partitions",
    "lacking_partitions",
    "name_some",
    "template_partition",
    "time_covered",
]
