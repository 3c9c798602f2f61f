"""Checking a policy's arguments against each other, and putting them in their stored form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from ..base.errors import Refusal
from ..model.catalog import Json, Table, tables_of
from ..model.clock import TIMESTAMPTZ, Clock
from ..model.cutoffs import can_be_shorter, check_bounds, periods_of
from ..model.expression import Expression, column_names, columns_of
from ..model.facts import StoredPolicy, TableFact
from ..model.period import parse_period

_PERIODS = ("keep", "min_keep", "max_keep")
# An argument, and others of which it needs at least one.
_NEEDS = {
    "clock": ("keep", "keep_as_long_as"),
    "keep": ("clock",),
    "keep_as_long_as": ("clock",),
    "min_keep": ("keep", "keep_as_long_as"),
    "max_keep": ("keep", "keep_as_long_as"),
    "row_keep": ("min_keep",),
    "clock_unit": ("clock", "expires_at"),
    "time_zone": ("clock", "expires_at"),
    "keep_newest": ("order_by",),
    "per": ("keep_newest",),
    "order_by": ("keep_newest",),
    "min_newest": ("keep_newest",),
    "max_newest": ("keep_newest",),
}
_EXCLUDE_EACH_OTHER = (
    ("expires_at", "clock"),
    ("expires_at", "keep"),
    ("keep", "keep_as_long_as"),
    ("row_keep", "keep_as_long_as"),
    ("group_by", "keep_newest"),
)
_EXPRESSION_TYPES = {"only_if": "boolean", "row_keep": "interval"}
_UNIT_SPELLINGS = {
    "seconds": "s",
    "milliseconds": "ms",
    "microseconds": "us",
    "nanoseconds": "ns",
}


def compile_policy(
    name: str,
    type: str,
    arguments: Json,
    expressions: Json,
    table: TableFact,
    policies: Mapping[str, StoredPolicy],
) -> dict[str, Any]:
    """`expressions` has the arguments that PostgreSQL has already parsed."""
    compiled = {**arguments, **expressions}
    for argument in _PERIODS:
        if argument in compiled:
            compiled[argument] = str(parse_period(compiled[argument]))
    _check_combination(type, compiled)
    (target,) = tables_of([table]).values()
    _compile_clock(type, compiled)
    for argument, expected in _EXPRESSION_TYPES.items():
        if argument in compiled and compiled[argument]["type"] != expected:
            hint = (
                "Write a condition." if expected == "boolean" else "Multiply by interval '1 day'."
            )
            found = compiled[argument]["type"]
            raise Refusal(f"{argument} is of type {found}, not {expected}", hint=hint)
    for argument in ("group_by", "per", "order_by"):
        if argument in compiled:
            compiled[argument] = _column_list(target, argument, compiled[argument])
    for argument in ("keep_newest", "min_newest", "max_newest"):
        if compiled.get(argument, 1) < 1:
            raise Refusal(
                f"{argument} must be at least 1",
                hint="To stop purging, call retention.pause() or retention.place_hold().",
            )
    if type == "clear":
        _compile_clearing(target, compiled)
    _check_periods(name, cast(StoredPolicy, compiled), policies)
    return compiled


def _check_combination(type: str, compiled: Json) -> None:
    for first, second in _EXCLUDE_EACH_OTHER:
        if first in compiled and second in compiled:
            raise Refusal(f"{first} and {second} cannot be used together", hint="Pass only one.")
    for argument, alternatives in _NEEDS.items():
        if argument in compiled and compiled.keys().isdisjoint(alternatives):
            needed = " or ".join(alternatives)
            raise Refusal(f"{argument} needs {needed}", hint=f"Pass {needed} as well.")
    if compiled.keys().isdisjoint(("clock", "expires_at", "keep_newest")):
        by_count = ", or keep_newest and order_by" if type == "delete" else ""
        raise Refusal(
            "the policy does not say when a row expires",
            hint=f"Pass clock and keep, or expires_at{by_count}.",
        )


def _compile_clock(type: str, compiled: dict[str, Any]) -> None:
    if "clock_unit" in compiled:
        unit = compiled["clock_unit"].strip().lower()
        compiled["clock_unit"] = _UNIT_SPELLINGS.get(unit, unit)
    for argument in compiled.keys() & {"clock", "expires_at"}:
        value = Expression.of(compiled[argument])
        Clock(value, compiled.get("clock_unit"), compiled.get("time_zone")).check(argument)
        if type != "partition" and not columns_of(value.sql, "t"):
            raise Refusal(
                f"{argument} does not depend on the row",
                detail="Every row would expire at once.",
                hint="Name a column, or refer to the row as t in the subquery.",
            )


def _column(table: Table, text: str) -> str:
    """A name is taken as it is stored if there is such a column, and otherwise as SQL reads it."""
    names = [text] if text in table.columns else column_names(text) or []
    return table.column(names[0] if len(names) == 1 else text).name


def _column_list(table: Table, argument: str, text: str) -> list[str]:
    names = [text] if text in table.columns else column_names(text.removeprefix("t."))
    if not names:
        raise Refusal(
            f"{argument} is not a column or a list of columns",
            detail="The highest value counts as the newest." if argument == "order_by" else "",
            hint="Write column names, separated by commas, with no ASC or DESC.",
        )
    if argument == "group_by" and any(table.column(name).type.endswith("[]") for name in names):
        raise Refusal("group_by cannot be an array", hint="Group by a column with a single value.")
    return list(dict.fromkeys(table.column(name).name for name in names))


def _compile_clearing(table: Table, compiled: dict[str, Any]) -> None:
    set_to = {_column(table, name): value for name, value in compiled.pop("set_to", {}).items()}
    listed = {_column(table, name or "") for name in compiled.pop("columns", ())}
    if not listed and not set_to:
        raise Refusal("the policy clears nothing", hint="Pass columns, set_to or both.")
    compiled.update(columns=sorted(listed - set_to.keys()), set_to=set_to)
    compiled["anonymize"] = bool(compiled.get("anonymize"))
    if "stamp" in compiled:
        stamp = compiled["stamp"] = _column(table, compiled["stamp"])
        if not table.column(stamp).type.startswith(TIMESTAMPTZ.split()[0]):
            raise Refusal(f'stamp column "{stamp}" is not a timestamp', hint="Use a timestamptz.")
        if stamp in listed or stamp in set_to:
            raise Refusal(f'column "{stamp}" cannot be both cleared and the stamp')


def _check_periods(name: str, compiled: StoredPolicy, policies: Mapping[str, StoredPolicy]) -> None:
    after = {**policies, name: compiled}
    if "keep_as_long_as" in compiled:
        compiled["keep_as_long_as"] = sorted({n or "" for n in compiled["keep_as_long_as"]})
        if not compiled["keep_as_long_as"]:
            raise Refusal("keep_as_long_as is empty", hint="Name at least one policy.")
    check_bounds(name, compiled, periods_of(name, after), compiled.get("keep_newest"))
    # Policies that are kept as long as this one must stay within their own bounds.
    for dependant, its in after.items():
        for other in its.get("keep_as_long_as", ()):
            if not periods_of(other, after):
                raise Refusal(
                    f'policy "{other}" has no period for "{dependant}" to be kept as long as',
                    hint="Name policies that have keep or keep_as_long_as.",
                )
        if "keep_as_long_as" in its:
            check_bounds(dependant, its, periods_of(dependant, after), None)


def check_subject(sql: str) -> None:
    if "*" in columns_of(sql, "t"):
        raise Refusal(
            "a subject id cannot be read from the whole row",
            detail="A renamed or cleared column would go unnoticed, and holds would lose the row.",
            hint="Name the columns that it needs.",
        )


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

    def differs(argument: str) -> bool:
        before, after = (
            value["sql"] if isinstance(value, dict) else value
            for value in (old.get(argument), new.get(argument))
        )
        return bool(before != after)

    # Adding one of these to a policy that had none can only keep more.
    narrowing = ["clock", "expires_at", "clock_unit", "time_zone", "only_if", "group_by"]
    changed = [argument for argument in narrowing if argument in old and differs(argument)]
    changed += [a for a in ("per", "order_by") if "keep_newest" in old and differs(a)]
    changed += [a for a in ("row_keep", "stamp") if a in new and differs(a)]
    if "time_zone" in new and "time_zone" not in old and "clock" in old:
        changed.append("time_zone")
    reasons += [f"{argument} has changed" for argument in changed]
    if not set(new.get("columns", ())) <= set(old.get("columns", ())) or any(
        value != old["set_to"].get(column) for column, value in new.get("set_to", {}).items()
    ):
        reasons.append("it overwrites other columns, or with other values")
    return reasons
