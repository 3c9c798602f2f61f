"""What an erasure asks, apart from its batches."""

from ..erasure.declare import compile_rule
from ..erasure.looking import causes_query, digest_queries
from ..erasure.order import ordered_routes
from ..erasure.plan import rule_plan

__all__ = ["causes_query", "compile_rule", "digest_queries", "ordered_routes", "rule_plan"]
