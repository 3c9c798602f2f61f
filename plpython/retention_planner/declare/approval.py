"""Comparing a policy with its earlier declaration, to tell whether it needs an approval."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from ..model.catalog import tables_of
from ..model.cutoffs import can_be_shorter, periods_of
from ..model.facts import StoredExpression, StoredPolicy, TableFact
from ..model.period import parse_period


def _differ(before: object, after: object) -> bool:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before != after
    # With no settings stored, the declaration that gives them only says what was meant all along.
    switched = "declared_under" in before and before.get("switches") != after.get("switches")
    return bool(switched or before["sql"] != after["sql"])


def removes_more(name: str, new: StoredPolicy, policies: Mapping[str, StoredPolicy]) -> list[str]:
    """The ways in which `new` could remove something that the stored policy keeps."""
    old, reasons = policies[name], []
    was, now = periods_of(name, policies), periods_of(name, {**policies, name: new})
    if can_be_shorter(now, was):
        reasons.append("its period can be shorter")
    if "min_keep" in old and (
        "min_keep" not in new
        or parse_period(new["min_keep"]).can_be_shorter_than(parse_period(old["min_keep"]))
    ):
        reasons.append("min_keep is lower")
    if new.get("keep_newest", 0) < old.get("keep_newest", 0):
        reasons.append("keep_newest is lower")
    if new.get("min_newest", 0) < old.get("min_newest", 0):
        reasons.append("min_newest is lower")
    if new.get("exact") and not old.get("exact"):
        reasons.append("exact removes rows before their partition expires")

    def differs(argument: str) -> bool:
        return _differ(old.get(argument), new.get(argument))

    # Adding one of these to a policy that had none can only keep more.
    narrowing = ["clock", "expires_at", "clock_unit", "time_zone", "only_if", "group_by"]
    changed = [argument for argument in narrowing if argument in old and differs(argument)]
    changed += [a for a in ("per", "order_by") if "keep_newest" in old and differs(a)]
    changed += [a for a in ("row_keep", "stamp") if a in new and differs(a)]
    # A first zone moves the bounds of partitions, and lets texts that have no offset expire.
    needs_zone = "every" in old or old.get("clock_unit") == "iso8601"
    if "time_zone" in new and "time_zone" not in old and needs_zone:
        changed.append("time_zone")
    reasons += [f"{argument} has changed" for argument in changed]
    if not set(new.get("columns", ())) <= set(old.get("columns", ())) or any(
        _differ(old["set_to"].get(name), value) for name, value in new.get("set_to", {}).items()
    ):
        reasons.append("it overwrites other columns, or with other values")
    return reasons


def followed_renames(old: StoredPolicy, new: StoredPolicy, table: TableFact) -> StoredPolicy:
    """`old`, with the argument of `new` in place of each that names a column which is gone.

    A policy that cannot run removes nothing, so this is what a change is compared with.
    """
    (target,) = tables_of([table]).values()

    def fits(argument: str, value: object) -> bool:
        if argument == "set_to":
            replacements = old["set_to"]
            return all(c in target.columns and fits("", e) for c, e in replacements.items())
        if isinstance(value, dict):
            read = cast(StoredExpression, value).get("columns", {}).items()
            return all(c in target.columns and target.columns[c].type == kind for c, kind in read)
        if argument in ("group_by", "per", "order_by", "columns"):
            return all(name in target.columns for name in cast("list[str]", value))
        return argument != "stamp" or value in target.columns

    mended = {a: value if fits(a, value) else new.get(a) for a, value in old.items()}
    return cast(StoredPolicy, {a: value for a, value in mended.items() if value is not None})
