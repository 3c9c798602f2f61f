"""Refusals, which SQL raises on the planner's behalf, and names for PostgreSQL's own errors."""

from __future__ import annotations

from . import signals

INVALID_PARAMETER = "22023"
NOT_SUPPORTED = "0A000"
NOT_PERMITTED = "42501"
SYNTAX_ERROR = "42601"
UNDEFINED_COLUMN = "42703"
UNDEFINED_OBJECT = "42704"
TOO_LARGE = "54000"
WRONG_STATE = "55000"


class Refusal(Exception):
    """An error in PostgreSQL's style: a short message, facts in `detail`, advice in `hint`."""

    def __init__(
        self, message: str, *, detail: str = "", hint: str = "", sqlstate: str = INVALID_PARAMETER
    ) -> None:
        super().__init__(message)
        self.message, self.detail, self.hint, self.sqlstate = message, detail, hint, sqlstate

    def as_json(self) -> dict[str, str]:
        return dict(vars(self))


# Keyed by SQLSTATE, or by its two-character class.
_CONDITIONS = {
    "0A": "feature not supported",
    "21": "a subquery returned more than one row",
    "22": "invalid data in an expression",
    "22012": "division by zero",
    "22P02": "a value could not be cast",
    "23": "constraint violation",
    "23502": "not-null violation",
    "23503": "foreign key violation",
    "23505": "unique violation",
    "23514": "check violation",
    "25006": "an expression tried to write",
    "27": "a trigger changed a row that the same statement was removing",
    "40": "conflict with a concurrent transaction",
    "40P01": "deadlock",
    "42": "invalid statement",
    "42501": "permission denied",
    "42P01": "missing table",
    "53": "server out of resources",
    "53100": "disk full",
    "54": "program limit exceeded",
    "55P03": "lock not available",
    "58": "system error",
    "P0": "exception raised",
    signals.NEVER_CLEARED: "set_to gives a new value each time, so the policy needs a stamp",
    signals.CURSOR_LEFT_OPEN: "an expression or a trigger left a cursor open WITH HOLD",
}


def condition_name(sqlstate: str) -> str:
    return _CONDITIONS.get(sqlstate) or _CONDITIONS.get(sqlstate[:2], "error")
