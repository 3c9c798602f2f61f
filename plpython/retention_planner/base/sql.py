"""Quoting, and the joining of conditions."""

from __future__ import annotations

from collections.abc import Iterable

TRUE = "true"
FALSE = "false"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: str) -> str:
    """Quote for standard_conforming_strings, which every statement runs under."""
    return "'" + value.replace("'", "''") + "'"


def _joined(word: str, neutral: str, decisive: str, conditions: Iterable[str | None]) -> str:
    parts = dict.fromkeys(filter(None, conditions))
    parts.pop(neutral, None)
    if decisive in parts:
        return decisive
    if len(parts) > 1:
        return f"({word.join(parts)})"
    return next(iter(parts), neutral)


def all_of(*conditions: str | None) -> str:
    return _joined(" AND ", TRUE, FALSE, conditions)


def any_of(*conditions: str | None) -> str:
    return _joined(" OR ", FALSE, TRUE, conditions)


def is_true(condition: str) -> str:
    return condition if condition in (TRUE, FALSE) else f"({condition}) IS TRUE"


def not_true(condition: str) -> str:
    """Negate, taking NULL for false."""
    return {TRUE: FALSE, FALSE: TRUE}.get(condition, f"({condition}) IS NOT TRUE")


def operator(schema: str, symbol: str) -> str:
    """Name the operator in full: off the search path, citext would compare as text."""
    return symbol if schema == "pg_catalog" else f"OPERATOR({schema}.{symbol})"


def columns(alias: str, names: Iterable[str]) -> str:
    return ", ".join(f"{alias}.{identifier(name)}" for name in names)
