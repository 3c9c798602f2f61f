"""What declarations, purges and reports ask about the bounds of partitions."""

from ..partitions.coverage import time_covered
from ..partitions.expiry import creation_note, describe_partitions, due_partitions, name_some
from ..partitions.fit import check_partitioning

__all__ = [
    "check_partitioning",
    "creation_note",
    "describe_partitions",
    "due_partitions",
    "name_some",
    "time_covered",
]
