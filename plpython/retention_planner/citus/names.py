"""Putting the names of shards in the place of their tables' names, in SQL that is written already.

The planner and PostgreSQL both write a table with its schema, so it is two names and a dot.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

from ..model.expression import tokens_of

_BEFORE_A_TABLE = {"FROM", "JOIN", "UPDATE", "USING", "ONLY", "INTO", ",", "("}
_NAME = ("word", "quoted")
# The ways in which the planner tells tables apart: lists of OIDs, and a map from them.
_OID_ROW = r"(?<=\.tableoid IN )\([\d, ]+\)"
_OID_LIST = r"'\{[\d,]+\}'(?=::oid\[\])"
_OID_MAP = r"'\{[^']*\}'(?=::jsonb ->> \w+\.tableoid)"
_OID = r'(?:(?<=[{(,"])|(?<=, ))\d+(?=[,})]|":)'


class _Mention(NamedTuple):
    name: str
    start: int
    end: int
    # For a table without an alias: the name by which its columns are qualified.
    bare_name: str | None


class NamedTable(TypedDict):
    name: str
    oid: int


class Template(TypedDict):
    # For format(), with the names of the tables' shards and then their OIDs as its arguments.
    text: str
    writes: bool
    locks_rows: bool


def _placed_tokens(sql: str) -> list[tuple[str, str, int]]:
    placed, position = [], 0
    for kind, token in tokens_of(sql):
        if kind != "space":
            placed.append((kind, token, position))
        position += len(token)
    return placed


def _mentions(sql: str) -> Iterator[_Mention]:
    tokens = [*_placed_tokens(sql), ("other", "", len(sql))]
    for before, schema, dot, table, after in zip(*(tokens[n:] for n in range(5))):
        is_name = dot[1] == "." and schema[0] in _NAME and table[0] in _NAME
        is_call = after[1] == "(" and before[1] != "INTO"
        if is_name and before[1] in _BEFORE_A_TABLE and not is_call:
            # Key words are in capitals, and an alias that has any is quoted.
            has_alias = after[1] == "AS" or after[0] == "quoted" or after[1][:1].islower()
            name, end = f"{schema[1]}.{table[1]}", table[2] + len(table[1])
            yield _Mention(name, schema[2], end, None if has_alias else table[1])


def names_in_statement(statement: str) -> list[str]:
    """All that could be the name of a table. Some are columns."""
    return sorted({mention.name for mention in _mentions(statement)})


def _pieces(sql: str, names: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each stretch of the text that stays, with the new name that follows it."""
    position, alias = 0, ""
    for mention in _mentions(sql):
        if mention.name in names:
            yield alias + sql[position : mention.start], names[mention.name]
            position, alias = mention.end, f" AS {mention.bare_name}" if mention.bare_name else ""
    yield alias + sql[position:], ""


def renamed(sql: str, names: Mapping[str, str]) -> str:
    return "".join(kept + name for kept, name in _pieces(sql, names))


def template(statement: str, tables: Sequence[NamedTable]) -> Template:
    names = {table["name"]: f"%{n}$s" for n, table in enumerate(tables, 1)}
    oids = {str(table["oid"]): f"%{n}$s" for n, table in enumerate(tables, len(tables) + 1)}

    def with_shards(found: re.Match[str]) -> str:
        return re.sub(_OID, lambda oid: oids.get(oid[0], "0"), found[0])

    text = "".join(kept.replace("%", "%%") + name for kept, name in _pieces(statement, names))
    words = " ".join(token for kind, token in tokens_of(statement) if kind == "word")
    return {
        "text": re.sub(f"{_OID_ROW}|{_OID_LIST}|{_OID_MAP}", with_shards, text),
        "writes": bool(re.search(r"\b(DELETE|UPDATE|INSERT)\b", words)),
        "locks_rows": bool(re.search(r"\bFOR (KEY )?SHARE\b", words)),
    }


def commands_in(statement: str) -> list[str]:
    ends = [position for _, token, position in _placed_tokens(statement) if token == ";"]
    parts = (statement[a + 1 : b] for a, b in zip([-1, *ends], [*ends, len(statement)]))
    return [part.strip() for part in parts if part.strip()]
