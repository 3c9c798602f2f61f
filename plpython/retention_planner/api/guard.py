"""What guard() and the upkeep of guards ask. The application's statements ask nothing."""

from ..purge.guard import plan_check
from ..purge.guard_facts import with_new_names
from ..purge.guard_keys import uncovered_query
from ..purge.guard_triggers import triggers_needed

__all__ = ["plan_check", "triggers_needed", "uncovered_query", "with_new_names"]
