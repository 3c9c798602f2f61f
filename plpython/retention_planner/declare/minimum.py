"""Checking a minimum, and whether a new one keeps less than the old."""

from __future__ import annotations

from ..base.errors import Refusal
from ..model.catalog import tables_of
from ..model.doubts import without_doubts
from ..model.facts import Facts, Query, StoredMinimum, StoredPolicy, TableFact
from ..model.period import parse_period
from ..model.relations import Graph
from ..rules.hold_scope import HoldScope
from .policy import named_column


def compile_minimum(
    timing: StoredPolicy, clearable: list[str | None], children: bool, table: TableFact
) -> StoredMinimum:
    """`timing` has the clock, the period and the filter, compiled as a policy's are."""
    (target,) = tables_of([table]).values()
    names = sorted({named_column(target, name or "") for name in clearable})
    # Clearing such a column could end the minimum early.
    for part, expression in (("clock", timing["clock"]), ("only_if", timing.get("only_if"))):
        read = expression.get("columns", {}) if expression else {}
        if lost := target.changed_with(names) & read.keys():
            raise Refusal(
                f'column "{min(lost)}" cannot be clearable, since the minimum\'s {part} reads it',
                hint="Leave it out of clearable.",
            )
    return {**timing, "clearable": names, "children": children}


def keeps_less(old: StoredMinimum, new: StoredMinimum) -> list[str]:
    """The ways in which `new` could let go of something that `old` keeps."""

    def meaning(minimum: StoredMinimum, argument: str) -> object:
        value = minimum.get(argument)
        return (value["sql"], value.get("switches")) if isinstance(value, dict) else value

    reasons = []
    if parse_period(new["keep"]).can_be_shorter_than(parse_period(old["keep"])):
        reasons.append("its period can be shorter")
    compared = ["clock", "clock_unit", "time_zone", *(["only_if"] if "only_if" in new else [])]
    reasons += [
        f"{name} has changed" for name in compared if meaning(old, name) != meaning(new, name)
    ]
    if not set(new["clearable"]) <= set(old["clearable"]):
        reasons.append("more columns are clearable")
    if old["children"] and not new["children"]:
        reasons.append("it no longer keeps children")
    return reasons


def sample_query(facts: Facts, reader: str, table: int) -> Query:
    """A query with the table's minimums, which its author must be able to plan."""
    scope = HoldScope(Graph({**without_doubts(facts), "held_kinds": []}), reader)
    target = scope.catalog.tables[table]
    scope.catalog.check_storage(target)
    test = scope.kept_by_minimum(target, scope.minimums_of(target))
    return {"statement": f"SELECT FROM {target.name} AS t WHERE {test}", **scope.needs()}
