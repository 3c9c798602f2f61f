"""Plan ids: a plan's time and xmin horizon, sealed with what the plan was made from."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TypedDict

from ..base.errors import WRONG_STATE, Refusal

_TOKEN = r"([0-9a-f]{1,14})-([0-9a-f]{1,15})-[0-9a-f]{12}"


class PlanMoment(TypedDict):
    as_of: int
    horizon: int


def issue_plan_id(
    as_of: int, horizon: int, basis: str, keep: Mapping[str, str | int], selected: list[str] | None
) -> str:
    import hashlib  # It starts OpenSSL, which a report without a plan id should not wait for.

    names = None if selected is None else sorted(set(selected))
    sealed = json.dumps([as_of, horizon, basis, keep, names], sort_keys=True)
    return f"{as_of:x}-{horizon:x}-{hashlib.sha256(sealed.encode()).hexdigest()[:12]}"


def read_plan_id(plan_id: str) -> PlanMoment:
    if not (match := re.fullmatch(_TOKEN, plan_id.strip().lower())):
        raise Refusal(
            f'"{plan_id[:80]}" is not a plan id', hint="Copy plan_id from retention.plan()."
        )
    return {"as_of": int(match[1], 16), "horizon": int(match[2], 16)}


def check_plan_id(
    plan_id: str, basis: str, keep: Mapping[str, str | int], selected: list[str] | None
) -> None:
    """A plan of all policies also serves for some of them, but never the other way round."""
    issued = (
        issue_plan_id(**read_plan_id(plan_id), basis=basis, keep=keep, selected=s)
        for s in (selected, None)
    )
    if plan_id.strip().lower() not in issued:
        raise Refusal(
            "the plan no longer applies",
            detail="The policies have changed, or it was made in another database or with other"
            " arguments.",
            hint="Plan again, and give the purge the same policies and keep as the plan.",
            sqlstate=WRONG_STATE,
        )
