"""The managed form's purge beside the extension's. The planner is already loaded in the client."""

from dataclasses import replace

from . import rows
from .model import OURS, Contender, Ratio, Workload, scaled
from .tables import PURGE


def _in_both_forms(name, title, start):
    managed = Contender("managed", replace(start, is_managed=True), PURGE)
    goal = Ratio("managed", OURS, at_most=1.2)
    return Workload(name, title, (Contender(OURS, start, PURGE), managed), (goal,))


def workloads(scale):
    return [
        _in_both_forms(
            "managed-delete", "Delete 1M of 2M rows, in each form", rows.deleting(scale)
        ),
        _in_both_forms(
            "managed-cascade",
            "Delete half of 200,000 parents with their children, in each form",
            rows.cascading(scaled(200_000, scale), scaled(2000, scale)),
        ),
    ]
