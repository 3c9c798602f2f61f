"""One line of retention.doctor()."""

from __future__ import annotations

from typing import NamedTuple

# A policy cannot run, or rows are not protected as declared.
ERROR = "error"
# Purges are slow, incomplete or have effects that may surprise.
WARNING = "warning"
INFO = "info"


class Finding(NamedTuple):
    severity: str
    target: str
    problem: str
    # One statement to a line. None where mending it takes a decision.
    fix: str | None = None
