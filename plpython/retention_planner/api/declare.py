"""What the declarations of policies and subjects ask."""

from ..declare.approval import followed_renames, removes_more
from ..declare.policy import check_subject, compile_policy
from ..declare.sensitivity import earlier_settings, stored_expression
from ..declare.undercuts import undercuts
from ..declare.warnings import leftovers
from ..model.expression import checked_expression, view_for

__all__ = [
    "check_subject",
    "checked_expression",
    "compile_policy",
    "earlier_settings",
    "followed_renames",
    "leftovers",
    "removes_more",
    "stored_expression",
    "undercuts",
    "view_for",
]
