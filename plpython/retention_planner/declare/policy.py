"""Checking a policy's arguments against each other, and putting them in their stored form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypedDict, cast

from ..base.errors import Refusal
from ..model.catalog import Table, tables_of
from ..model.clock import TIMESTAMPTZ, Clock
from ..model.cutoffs import check_bounds, periods_of
from ..model.expression import Expression, column_names, columns_of
from ..model.facts import StoredExpression, StoredPolicy, TableFact
from ..model.period import parse_period


class Parsed(TypedDict):
    """The arguments that PostgreSQL has read already. One that was not given is None."""

    clock: StoredExpression | None
    expires_at: StoredExpression | None
    only_if: StoredExpression | None
    row_keep: StoredExpression | None
    set_to: dict[str, StoredExpression]
    time_zone: str | None


class Written(NamedTuple):
    """The other arguments, as the caller wrote them."""

    clock_unit: str | None = None
    keep: str | None = None
    min_keep: str | None = None
    max_keep: str | None = None
    keep_as_long_as: list[str | None] | None = None
    group_by: str | None = None
    keep_newest: int | None = None
    min_newest: int | None = None
    max_newest: int | None = None
    per: str | None = None
    order_by: str | None = None
    columns: list[str | None] | None = None
    stamp: str | None = None
    anonymize: bool = False
    every: str | None = None
    premake: int | None = None
    exact: bool = False


# An argument, and others of which it needs at least one.
_NEEDS = {
    "clock": ("keep", "keep_as_long_as"),
    "keep": ("clock",),
    "keep_as_long_as": ("clock",),
    "min_keep": ("keep", "keep_as_long_as"),
    "max_keep": ("keep", "keep_as_long_as"),
    "row_keep": ("min_keep",),
    "clock_unit": ("clock", "expires_at"),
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
_UNIT_SPELLINGS = {
    "seconds": "s",
    "milliseconds": "ms",
    "microseconds": "us",
    "nanoseconds": "ns",
}


def compile_policy(
    name: str,
    type: str,
    arguments: Mapping[str, object],
    parsed: Parsed,
    table: TableFact,
    policies: Mapping[str, StoredPolicy],
) -> StoredPolicy:
    """`arguments` has those that were given."""
    given = Written._make(arguments.get(*field) for field in Written._field_defaults.items())
    periods = {"keep": given.keep, "min_keep": given.min_keep, "max_keep": given.max_keep}
    periods = {a: str(parse_period(text)) for a, text in periods.items() if text is not None}
    _check_combination(type, set(arguments))
    (target,) = tables_of([table]).values()
    unit = _clock_unit(type, parsed, given.clock_unit)
    _check_type("only_if", parsed["only_if"], "boolean", "Write a condition.")
    _check_type("row_keep", parsed["row_keep"], "interval", "Multiply by interval '1 day'.")
    fields = {
        **parsed,
        **periods,
        "set_to": None,
        "clock_unit": unit,
        "keep_as_long_as": _policy_names(given.keep_as_long_as),
        "group_by": _column_list(target, "group_by", given.group_by),
        "per": _column_list(target, "per", given.per),
        "order_by": _column_list(target, "order_by", given.order_by),
        "keep_newest": _count("keep_newest", given.keep_newest),
        "min_newest": _count("min_newest", given.min_newest),
        "max_newest": _count("max_newest", given.max_newest),
        "every": given.every,
        "premake": given.premake,
        "exact": given.exact or None,
        **(checked_clearing(target, given, parsed["set_to"]) if type == "clear" else {}),
    }
    compiled = cast(StoredPolicy, {a: value for a, value in fields.items() if value is not None})
    _check_effects(type, compiled, target)
    _check_periods(name, compiled, policies)
    return compiled


def _check_combination(type: str, given: set[str]) -> None:
    for first, second in _EXCLUDE_EACH_OTHER:
        if first in given and second in given:
            raise Refusal(f"{first} and {second} cannot be used together", hint="Pass only one.")
    for argument, alternatives in _NEEDS.items():
        if argument in given and given.isdisjoint(alternatives):
            needed = " or ".join(alternatives)
            raise Refusal(f"{argument} needs {needed}", hint=f"Pass {needed} as well.")
    if given.isdisjoint(("clock", "expires_at", "keep_newest")):
        by_count = ", or keep_newest and order_by" if type == "delete" else ""
        raise Refusal(
            "the policy does not say when a row expires",
            hint=f"Pass clock and keep, or expires_at{by_count}.",
        )


def _clock_unit(type: str, parsed: Parsed, written: str | None) -> str | None:
    """Check the clock, and return its unit in the stored spelling."""
    argument = "clock" if parsed["clock"] else "expires_at"
    if not (stored := parsed["clock"] or parsed["expires_at"]):
        return None
    unit = written and written.strip().lower()
    unit = _UNIT_SPELLINGS.get(unit or "", unit) or None
    Clock(Expression.of(stored), unit, parsed["time_zone"]).check(argument)
    if type != "partition" and not columns_of(stored["sql"], "t"):
        raise Refusal(
            f"{argument} does not depend on the row",
            detail="Every row would expire at once.",
            hint="Name a column, or refer to the row as t in the subquery.",
        )
    # Partition bounds are read by the unit alone, and a ULID has two spellings.
    return "ulid_uuid" if (unit, stored["type"]) == ("ulid", "uuid") else unit


def _check_type(argument: str, stored: StoredExpression | None, expected: str, hint: str) -> None:
    if stored and stored["type"] != expected:
        raise Refusal(f"{argument} is of type {stored['type']}, not {expected}", hint=hint)


def _count(argument: str, count: int | None) -> int | None:
    if count is not None and count < 1:
        raise Refusal(
            f"{argument} must be at least 1",
            hint="To stop purging, call retention.pause() or retention.place_hold().",
        )
    return count


def _policy_names(names: list[str | None] | None) -> list[str] | None:
    if names == []:
        raise Refusal("keep_as_long_as is empty", hint="Name at least one policy.")
    return sorted({name or "" for name in names}) if names else None


def expressions_of(policy: StoredPolicy) -> list[StoredExpression]:
    single = (policy.get("clock"), policy.get("expires_at"), policy.get("only_if"))
    return [e for e in (*single, policy.get("row_keep"), *policy.get("set_to", {}).values()) if e]


def _check_effects(type: str, policy: StoredPolicy, table: Table) -> None:
    """Refuse an argument that changes nothing, since its author expects that it does."""
    time = policy.get("clock") or policy.get("expires_at")
    uses_zone = (
        type == "partition"
        or (time and Clock(Expression.of(time), policy.get("clock_unit"), None).uses_zone)
        or any("TimeZone" in e.get("declared_under", ()) for e in expressions_of(policy))
    )
    if "time_zone" in policy and not uses_zone:
        raise Refusal(
            "time_zone would have no effect",
            detail="No expression reads a local time, and periods are counted in UTC.",
            hint="Leave it out.",
        )
    per = set(policy.get("per", ()))
    if per and per.issuperset(policy["order_by"]):
        raise Refusal(
            "order_by would have no effect",
            detail="Its columns are all in per, so they are equal in the rows that are ranked.",
            hint="Order by a column that tells one version from the next.",
        )
    if table.primary_key and per.issuperset(table.primary_key) and len(table.family) == 1:
        raise Refusal(
            "keep_newest would have no effect",
            detail="per includes the primary key, so every row is the newest of its own.",
            hint="In per, name what the versions have in common.",
        )


def named_column(table: Table, text: str) -> str:
    """A name is taken as it is stored if there is such a column, and otherwise as SQL reads it."""
    names = [text] if text in table.columns else column_names(text) or []
    return table.column(names[0] if len(names) == 1 else text).name


def _column_list(table: Table, argument: str, text: str | None) -> list[str] | None:
    if text is None:
        return None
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


def checked_clearing(
    table: Table, given: Written, replacements: Mapping[str, StoredExpression]
) -> StoredPolicy:
    set_to = {named_column(table, name): value for name, value in replacements.items()}
    listed = {named_column(table, name or "") for name in given.columns or ()}
    if not listed and not set_to:
        raise Refusal("the policy clears nothing", hint="Pass columns, set_to or both.")
    if len(set_to) < len(replacements):
        raise Refusal("set_to names a column twice", hint="Give each column one replacement.")
    clearing: StoredPolicy = {
        "columns": sorted(listed - set_to.keys()),
        "set_to": set_to,
        "anonymize": given.anonymize,
    }
    if given.stamp is not None:
        stamp = clearing["stamp"] = named_column(table, given.stamp)
        if not table.column(stamp).type.startswith(TIMESTAMPTZ.split()[0]):
            raise Refusal(f'stamp column "{stamp}" is not a timestamp', hint="Use a timestamptz.")
        if stamp in listed or stamp in set_to:
            raise Refusal(f'column "{stamp}" cannot be both cleared and the stamp')
    return clearing


def _check_periods(name: str, compiled: StoredPolicy, policies: Mapping[str, StoredPolicy]) -> None:
    after = {**policies, name: compiled}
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
