"""The periods in force for one plan or run, after overrides, and the cutoffs that they give."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import TypedDict

from ..base.errors import UNDEFINED_OBJECT, Refusal
from .clock import EPOCH
from .facts import StoredPolicy
from .period import Period, parse_period


class Resolved(TypedDict):
    as_of: str
    # The overrides, by policy: each period or number of versions, and the numbers alone.
    keep: dict[str, str | int]
    newest: dict[str, int]
    cutoffs: dict[str, str]
    # The policies under which the overrides may remove more, and less.
    shortened: list[str]
    lengthened: list[str]


def check_known(name: str, names: Collection[str]) -> None:
    if name not in names:
        import difflib  # Only a mistake should pay for loading it.

        nearest = difflib.get_close_matches(name[:200], names, n=1)
        hint = f'Did you mean "{nearest[0]}"?' if nearest else "See retention.policies."
        raise Refusal(f'policy "{name}" does not exist', hint=hint, sqlstate=UNDEFINED_OBJECT)


def periods_of(
    name: str, policies: Mapping[str, StoredPolicy], overrides: Mapping[str, Period] | None = None
) -> list[Period]:
    """The periods of which the longest applies: one, unless it is kept as long as others."""
    periods, queue = [], [name]
    for current in queue:
        compiled = policies[current]
        if overrides and current in overrides:
            periods.append(overrides[current])
        elif "keep" in compiled:
            periods.append(parse_period(compiled["keep"]))
        else:
            for other in compiled.get("keep_as_long_as", ()):
                check_known(other, policies)
                if other == name:
                    raise Refusal(
                        f'policy "{name}" would be kept as long as itself',
                        hint="Give one of the policies in the circle a period of its own.",
                    )
                if other not in queue:
                    queue.append(other)
    return periods


def periods_in_force(
    name: str, policies: Mapping[str, StoredPolicy], keep: Mapping[str, str | int]
) -> list[Period]:
    """As `periods_of`, with the `keep` that `resolve_periods` returned."""
    overrides = {other: parse_period(text) for other, text in keep.items() if isinstance(text, str)}
    return periods_of(name, policies, overrides)


def can_be_shorter(new: list[Period], old: list[Period]) -> bool:
    return any(all(period.can_be_shorter_than(was) for period in new) for was in old)


def check_bounds(
    name: str, compiled: StoredPolicy, periods: list[Period], newest: int | None
) -> None:
    def refusal(value: object, problem: str, bound: str) -> Refusal:
        return Refusal(
            f'{value} is {problem} than the approved {bound} of policy "{name}"',
            detail=f"Its {bound} is {compiled.get(bound)}.",
            hint="Stay within the bound, or declare the policy with a new one.",
        )

    if "min_keep" in compiled and can_be_shorter(periods, [parse_period(compiled["min_keep"])]):
        raise refusal(periods[0], "shorter", "min_keep")
    for period in periods if "max_keep" in compiled else ():
        if parse_period(compiled["max_keep"]).can_be_shorter_than(period):
            raise refusal(period, "longer", "max_keep")
    if newest and newest < compiled.get("min_newest", 1):
        raise refusal(newest, "fewer", "min_newest")
    if newest and newest > compiled.get("max_newest", newest):
        raise refusal(newest, "more", "max_newest")


def resolve_periods(policies: Mapping[str, StoredPolicy], as_of: int, keep: object) -> Resolved:
    """`as_of` is in microseconds since 1970."""
    periods, counts = _overrides(policies, keep)
    moment = EPOCH + timedelta(microseconds=as_of)
    cutoffs, shortened, lengthened = {}, [], []
    for name, compiled in policies.items():
        declared, in_force = periods_of(name, policies), periods_of(name, policies, periods)
        if in_force != declared or name in counts:
            check_bounds(name, compiled, in_force, counts.get(name))
            fewer = name in counts and counts[name] < compiled["keep_newest"]
            if fewer or can_be_shorter(in_force, declared):
                shortened.append(name)
            more = name in counts and counts[name] > compiled["keep_newest"]
            if more or can_be_shorter(declared, in_force):
                lengthened.append(name)
        if in_force or "expires_at" in compiled:
            cutoff = min((period.before(moment) for period in in_force), default=moment)
            cutoffs[name] = cutoff.isoformat()
    return {
        "as_of": moment.isoformat(),
        "keep": {**{name: str(period) for name, period in periods.items()}, **counts},
        "newest": counts,
        "cutoffs": cutoffs,
        "shortened": shortened,
        "lengthened": lengthened,
    }


def _overrides(
    policies: Mapping[str, StoredPolicy], keep: object
) -> tuple[dict[str, Period], dict[str, int]]:
    if not isinstance(keep, (dict, type(None))):
        raise Refusal("keep is not a JSON object", hint='Write \'{"journal": "7 days"}\'.')
    periods, counts = {}, {}
    for name, value in (keep or {}).items():
        check_known(name, policies)
        compiled, text = policies[name], str(value).strip()
        if "keep" in compiled or "keep_as_long_as" in compiled:
            periods[name] = parse_period(text)
        elif "keep_newest" in compiled and text.isdecimal() and len(text) < 10 and int(text):
            counts[name] = int(text)
        else:
            hint = "Give a number of versions." if "keep_newest" in compiled else "Leave it out."
            raise Refusal(f'policy "{name}" has no period to override', hint=hint)
    return periods, counts
