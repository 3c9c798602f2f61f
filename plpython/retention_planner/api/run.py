"""What every plan and run asks before it looks at a table."""

from ..base.errors import condition_name
from ..model.cutoffs import check_known, resolve_periods
from ..model.period import normal_period
from ..model.plan_id import check_plan_id, issue_plan_id, read_plan_id
from ..model.policy_order import order_policies

__all__ = [
    "check_known",
    "check_plan_id",
    "condition_name",
    "issue_plan_id",
    "normal_period",
    "order_policies",
    "read_plan_id",
    "resolve_periods",
]
