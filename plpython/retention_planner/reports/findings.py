"""One line of retention.doctor()."""

from __future__ import annotations

from typing import TypedDict

# A policy cannot run or has stalled, or rows are not protected as declared.
ERROR = "error"
# Purges are slow, incomplete or have effects that may surprise.
WARNING = "warning"
INFO = "info"


class Finding(TypedDict):
    """A retention.finding."""

    severity: str
    target: str
    problem: str
    # One statement to a line. None where mending it takes a decision.
    fix: str | None


def finding(severity: str, target: str, problem: str, fix: str | None = None) -> Finding:
    return {"severity": severity, "target": target, "problem": problem, "fix": fix}
