"""Facts for those who take each function and view as it is now."""

from __future__ import annotations

from typing import TypeVar, cast

_Part = TypeVar("_Part")


def without_doubts(part: _Part) -> _Part:
    """A copy of some facts in which no expression is marked as `replaced` or `misread`."""
    if isinstance(part, list):
        return cast(_Part, [without_doubts(item) for item in part])
    if not isinstance(part, dict):
        return part
    doubts = ("replaced", "misread") if part.get("calls") in (True, False) else ()
    return cast(_Part, {k: without_doubts(v) for k, v in part.items() if k not in doubts})
