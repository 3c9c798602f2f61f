"""What the coordinator and the workers of a Citus cluster ask."""

from ..citus.names import commands_in, names_in_statement, template
from ..citus.restore import restore_on_shard
from ..citus.shard_facts import for_coordinator, on_shard
from ..citus.walk import after_round, next_round

__all__ = [
    "after_round",
    "commands_in",
    "for_coordinator",
    "names_in_statement",
    "next_round",
    "on_shard",
    "restore_on_shard",
    "template",
]
