"""Where one policy could take rows that the min_keep or min_newest of another promises to keep."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ..model.cutoffs import can_be_shorter, periods_of
from ..model.expression import conjuncts
from ..model.facts import Facts, StoredExpression, StoredPolicy
from ..model.period import parse_period
from .reach import Declared, Reach

_COLUMN = r't\.(?:\w+|"[^"]+")'
# Constants that are equal only if they are spelt alike.
_CONSTANT = r"-?\d+|true|false|'[^']*'::(?:text|character varying|[a-z_]+\.(?!citext)\w+)"
_LIST = rf"\[((?:{_CONSTANT})(?:, (?:{_CONSTANT}))*)\](?:\)::text\[\])?\)\)"
_TESTS = (
    (rf"\(\(?({_COLUMN})(?:\)::text)? = ({_CONSTANT})\)", True),
    (rf"\(\(?({_COLUMN})(?:\)::text)? = ANY \(\(?ARRAY{_LIST}", True),
    (rf"\(\(?({_COLUMN})(?:\)::text)? <> ({_CONSTANT})\)", False),
    (rf"\(\(?({_COLUMN})(?:\)::text)? <> ALL \(\(?ARRAY{_LIST}", False),
    (rf"\(?({_COLUMN})()\)?", True),
    (rf"\(NOT ({_COLUMN})()\)", False),
    (rf"\(({_COLUMN}) IS (NULL)\)", True),
    (rf"\(({_COLUMN}) IS NOT (NULL)\)", False),
)


def undercuts(facts: Facts, policies: Mapping[str, StoredPolicy]) -> list[str]:
    """A phrase for each such pair. A declaration that adds one needs an approval."""
    reach, found = Reach(facts), []
    for floor in reach.policies:
        promised = {
            bound: floor.compiled.get(bound)
            for bound in ("min_keep", "min_newest")
            if bound in floor.compiled
        }
        for other in reach.policies if promised else ():
            if other is floor:
                continue
            indirectly = _reaches_through_parents(reach, other, floor)
            for bound, value in promised.items():
                if indirectly or _takes_sooner(other, floor, bound, policies):
                    found.append(
                        f'policy "{other.name}" can undercut the {bound} of policy'
                        f' "{floor.name}" ({value})'
                    )
    return found


def _reaches_through_parents(reach: Reach, other: Declared, floor: Declared) -> bool:
    # A foreign key waits until the child has expired under a policy that removes it, and each of
    # those is compared with the floor in its own right. A link does not wait.
    is_governed = any(floor.oids <= policy.oids for policy in reach.removing(floor.oids))
    return any(
        step.edge.child.oids & floor.oids and not (step.edge.waits and is_governed)
        for step in reach.steps(other)
        if step.edge.action == "cascade" or not step.edge.waits
    )


def _takes_sooner(
    other: Declared, floor: Declared, bound: str, policies: Mapping[str, StoredPolicy]
) -> bool:
    """Whether `other`, by its own rule, could change a row before the bound allows."""
    its, ours = other.compiled, floor.compiled
    if other.oids.isdisjoint(floor.oids) or _exclusive(its.get("only_if"), ours.get("only_if")):
        return False
    if other.type == floor.type == "clear" and _cleared(its).isdisjoint(_cleared(ours)):
        return False
    if bound == "min_newest":
        # Ranking among fewer rows than the floor does can only keep more of its newest.
        return not (
            its.get("keep_newest", 0) >= ours["min_newest"]
            and its["order_by"] == ours["order_by"]
            and set(its.get("per", ())) >= set(ours.get("per", ()))
            and _parts(its.get("only_if")) >= _parts(ours.get("only_if"))
            and other.oids <= floor.oids
        )
    has_own = "row_keep" in its
    periods = [parse_period(its["min_keep"])] if has_own else periods_of(other.name, policies)
    splits_groups = "group_by" in ours and its.get("group_by") != ours["group_by"]
    return (
        splits_groups
        or _clock(other) != _clock(floor)
        or can_be_shorter(periods, [parse_period(ours["min_keep"])])
    )


def _cleared(policy: StoredPolicy) -> set[str]:
    return {*policy["columns"], *policy["set_to"]}


def _clock(policy: Declared) -> tuple[object, ...] | None:
    if not (clock := policy.compiled.get("clock")):
        return None
    unit = policy.compiled.get("clock_unit")
    is_local = clock["type"] in ("date", "timestamp without time zone")
    zone = policy.compiled.get("time_zone") if is_local or unit in ("yyyymmdd", "iso8601") else None
    return clock["sql"], clock.get("switches"), unit, zone


def _parts(condition: StoredExpression | None) -> set[str]:
    return set(conjuncts(condition["sql"])) if condition else set()


def _tests(condition: StoredExpression | None) -> Iterator[tuple[str, set[str], bool]]:
    """For each simple part: its column, some values, and whether the column must be among them."""
    for part in _parts(condition):
        for pattern, is_among in _TESTS:
            if match := re.fullmatch(pattern, part):
                values = re.findall(_CONSTANT, match[2]) or [match[2] or "true"]
                yield match[1].replace('"', ""), {v.rsplit("::", 1)[0] for v in values}, is_among


def _exclusive(one: StoredExpression | None, other: StoredExpression | None) -> bool:
    """True only if no row can meet both conditions, as with kind = 'a' and kind = 'b'."""
    return any(
        values.isdisjoint(its_values) if its_among else values <= its_values
        for first, second in ((one, other), (other, one))
        for column, values, is_among in _tests(first)
        for its_column, its_values, its_among in _tests(second)
        if is_among and column == its_column
    )
