"""What the declarations and `configure` ask."""

from ..declare.policy import check_subject, compile_policy, removes_more
from ..model.expression import checked_expression, from_view, view_for

__all__ = [
    "check_subject",
    "checked_expression",
    "compile_policy",
    "from_view",
    "removes_more",
    "view_for",
]
