"""Running an expression under the settings that it was declared with.

A statement may hold the expressions of several declarations beside SQL of our own, so it runs
under fixed settings. An expression whose value depends on others switches to them for itself.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..base.sql import literal

# What run_as_author.sql sets for every statement. They are PostgreSQL's own defaults.
FIXED = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
}
_UTC = {"utc", "uct", "gmt", "universal", "zulu"}


def is_utc(zone: str | None) -> bool:
    return (zone or "").lower().removeprefix("etc/") in _UTC


def under(settings: Mapping[str, str], sql: str, type_name: str) -> str:
    """Return SQL that computes `sql` under these settings, and then puts back the statement's."""
    enter, leave = [], []
    for name, value in settings.items():
        if name in FIXED:
            leave.append(_set(name, literal(FIXED[name])))
        else:
            # Triggers may rely on the caller's value, so it is saved instead of fixed.
            saved = f"pg_retention.saved_{name}"
            enter.append(_set(saved, f"current_setting('{name}')"))
            leave.append(_set(name, f"current_setting('{saved}')"))
        enter.append(_set(name, literal(value)))
    if not enter:
        return sql
    # No setting is NULL. CASE tests before it computes, and a subscript comes after its array.
    value = f"CASE {_in_turn(enter)} ELSE {sql} END"
    if type_name.endswith("[]"):
        return f"({value} || CASE {_in_turn(leave)} ELSE NULL::{type_name} END)"
    return f"((ARRAY[{value}])[CASE {_in_turn(leave)} ELSE 1 END])"


def _set(name: str, value: str) -> str:
    return f"set_config('{name}', {value}, true)"


def _in_turn(calls: list[str]) -> str:
    return " ".join(f"WHEN {call} IS NULL THEN NULL" for call in calls)


_TIME_TYPE = r"(?:date|timestamp(?:\(\d\))? with(?:out)? time zone)(?!\w)"
# A cast as PostgreSQL prints it, with its operand if that is a column. A literal has no ")".
_CAST = rf"(?:\([tpc]\.(\w+|\"[^\"]+\")\)|\))::({_TIME_TYPE}|text|character varying)"
_INSTANT = r"now\(\)|CURRENT_TIMESTAMP|(?<!without )with time zone"
_LOCAL_FIELDS = r"date_trunc\(|date_part\((?!epoch)|EXTRACT\((?!(?i:epoch))|to_char\(|\bdate\("
_LOCAL_TIMES = r"CURRENT_DATE|LOCALTIME|make_timestamptz\(|to_timestamp\((?:[^()]|\([^()]*\))*, "


def may_have_been_misread(
    sql: str, type_name: str, columns: Mapping[str, str], calls: bool, zone: str | None
) -> bool:
    """For an expression that was stored with no settings: whether others would change its value.

    Only its text and the types of its columns are known. `zone` is its policy's time_zone.
    """
    sql = re.sub("'[^']*'", "''", sql.replace("'epoch'", "epoch"))
    types = {name: kind for name, kind in columns.items() if re.match(_TIME_TYPE, kind)}
    has_instant = bool(re.search(_INSTANT, " ".join([sql, *types.values()])))
    needs_zone = bool(re.search(_LOCAL_TIMES, sql))
    if "AT TIME ZONE" not in sql and "timezone(" not in sql:
        has_local = any(kind != "timestamp with time zone" for kind in types.values())
        needs_zone |= has_instant and (has_local or bool(re.search(_LOCAL_FIELDS, sql)))
    for column, target in re.findall(_CAST, sql):
        source = types.get(column.strip('"'))
        if source:
            needs_zone |= "with time" in source + target
        elif re.match(_TIME_TYPE, target):
            # It may read text, and so depend on DateStyle in any zone.
            return True
    if calls and re.search(r'[\w"]\.(?:\w+|"[^"]+")\(', sql):
        if re.match(_TIME_TYPE, type_name) and len(types) < len(columns):
            return True
        needs_zone |= bool(types)
    return needs_zone and not is_utc(zone)
