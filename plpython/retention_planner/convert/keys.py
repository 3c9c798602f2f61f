"""The two kinds of key that a partitioned table cannot have as they are."""

from __future__ import annotations

import re

from ..base.sql import identifier
from .facts import IncomingKey, Index, Link, Table

_QUOTED = r"""'[^']*'|"[^"]*\""""


def in_schema(table: Table, name: str) -> str:
    return f"{identifier(table['template']['schema'])}.{identifier(name)}"


def is_built_by_us(table: Table, index: Index) -> bool:
    return index["name"].startswith(table["mark"] + "_")


def carried_indexes(table: Table) -> list[Index]:
    return [i for i in table["indexes"] if i["is_valid"] and not is_built_by_us(table, i)]


def narrow_keys(table: Table) -> list[Index]:
    """The unique keys that lack the time column."""
    return [i for i in carried_indexes(table) if i["is_unique"] and not i["has_key"]]


def wide_name(table: Table, index: Index) -> str:
    """The numbers tell an index of an earlier try that no longer fits."""
    return f"{table['mark']}_{index['oid']}_{table['column']['number']}"


def widened(table: Table, definition: str) -> str:
    """The definition of an index or a constraint, with the time column as its last key."""
    depth = 0
    for token in re.finditer(f"{_QUOTED}|[()]", definition):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == ")" and depth == 0:
            column = identifier(table["column"]["name"])
            return f"{definition[: token.start()]}, {column}{definition[token.start() :]}"
    raise ValueError(definition)


def in_tablespace(index: Index, using: str) -> str:
    if not index["tablespace"]:
        return using
    tokens = re.finditer(f"{_QUOTED}| WHERE ", using)
    place = next((token.start() for token in tokens if token[0] == " WHERE "), len(using))
    return f"{using[:place]} TABLESPACE {identifier(index['tablespace'])}{using[place:]}"


def action_of(key: IncomingKey) -> str:
    """A link that has no key cannot set to NULL, so there the parent stays instead."""
    action = key["link_action"] or ("delete" if key["on_delete"] == "c" else "protect")
    return "protect" if action == "set_null" else action


def keys_by_child(table: Table) -> dict[str, list[IncomingKey]]:
    children: dict[str, list[IncomingKey]] = {}
    for key in table["incoming_keys"]:
        if action_of(key) != "ignore":
            children.setdefault(key["child"], []).append(key)
    return children


def links_for_keys(table: Table) -> list[Link]:
    """Purges and holds go on treating each child as its dropped keys told them to."""
    return [
        {
            "child": child,
            "child_oid": keys[0]["child_oid"],
            "action": action_of(keys[0]),
            "match": " OR ".join(f"({key['match']})" for key in keys),
            "holds": any(key["holds"] for key in keys),
            "is_recursive": any(key["is_recursive"] for key in keys),
        }
        for child, keys in keys_by_child(table).items()
    ]
