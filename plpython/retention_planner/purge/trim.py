"""The statements of trim_versions, in a form that can be stored and run without the planner."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TypedDict

from ..base.errors import Refusal
from ..model.facts import RemovalFacts
from .batch import KeyBatch, for_key

# Where a trigger takes a covered row, this many of the oldest versions are tried one by one.
_MOST_SINGLE_TRIES = 20


class Trim(TypedDict):
    # It serves while no other kinds than these have a hold.
    kinds: list[str]
    # Either of these is None.
    planned: KeyBatch | None
    refusal: dict[str, str] | None
    # The statement that picks only the version after so many that stay, for each number.
    single_picks: list[str | None]
    suits_new_partitions: bool


def plan_trims(facts: RemovalFacts, held_kinds: Sequence[str]) -> list[Trim]:
    """For no holds, for today's and for any, the cheapest first. In `facts` every kind is held."""
    every = {*facts["held_kinds"], *(subject["kind"] for subject in facts["held_readers"])}
    choices = dict.fromkeys([(), tuple(sorted(every & set(held_kinds))), tuple(sorted(every))])
    return [_trim(facts, kinds) for kinds in choices]


def _trim(facts: RemovalFacts, kinds: Sequence[str]) -> Trim:
    facts = facts.copy()
    facts["held_kinds"] = [kind for kind in facts["held_kinds"] if kind in kinds]
    facts["held_readers"] = [each for each in facts["held_readers"] if each["kind"] in kinds]
    # SQL puts the caller's values in place of these.
    marks = [f"#key {n + 1}" for n, _ in enumerate(facts["policy"]["compiled"].get("per", ()))]
    key = marks[0] if len(marks) == 1 else json.dumps(marks)
    trim: Trim = {
        "kinds": list(kinds),
        "planned": None,
        "refusal": None,
        "single_picks": [],
        "suits_new_partitions": False,
    }
    try:
        trim["planned"] = planned = for_key(facts, key, None)
    except Refusal as refusal:
        return {**trim, "refusal": refusal.as_json()}
    batch = planned["batch"]
    tries = range(_MOST_SINGLE_TRIES if batch["beside_user_code"] else 0)
    trim["single_picks"] = [for_key(facts, key, staying)["batch"]["pick"] for staying in tries]
    names_partitions = ".tableoid = ANY ('{" in json.dumps(batch)
    trim["suits_new_partitions"] = not (names_partitions or batch["keyless_children"])
    return trim
