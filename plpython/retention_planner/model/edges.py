"""One foreign key or link, as what it does to a child when its parent is removed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..base.sql import FALSE, all_of, identifier, is_true
from .catalog import Catalog, Table
from .expression import Expression, columns_of
from .facts import KeyFact, LinkFact, StoredExpression, UnsetColumn

# A default as PostgreSQL prints it, if it has only literals and casts.
_CONSTANT = r"""(?:[-+ ().0-9]|'[^'\\]*'|::[a-z_][a-z0-9_ .]*(?![a-z0-9_ .])|::"[^"]*")+"""
# By pg_constraint.confdeltype, and by a link's action.
_ACTIONS = {"c": "cascade", "n": "set_null", "d": "set_null", "a": "protect", "r": "protect"}
# No user declares "own", which ties an archived row to its owner.
_LINK_ACTIONS = {"delete": "cascade", "own": "ignore"}


class End(NamedTuple):
    """One side of a relation. A key on a partition counts as its root's, for some rows only."""

    table: Table
    oids: frozenset[int]
    columns: tuple[str, ...]


class Edge(NamedTuple):
    name: str
    parent: End
    child: End
    # What removing the parent does: cascade, set_null, protect or ignore.
    action: str
    # Whether a hold on the parent covers the child.
    owns: bool
    # Whether a child under a policy of its own keeps the parent until it has expired too.
    waits: bool
    # The condition over `p` and `c`.
    condition: str
    # The key's equality operator, where all its columns share one name for it.
    operator: str | None
    is_key: bool
    # Whose rights limit its use; None for a plain foreign key.
    author: str | None = None
    search_path: str | None = None
    # The child's columns that set_null writes, and a test for the parent `t` that they then name.
    unsets: tuple[str, ...] = ()
    is_fallback: str = FALSE
    # Whether PostgreSQL would delete or unset the children unasked.
    acts_itself: bool = False
    # Whether RESTRICT or a link asks for the protection. NO ACTION is only the default.
    insists: bool = False
    # Not without a key, nor with a PERIOD key, whose child may span several parents.
    has_one_parent: bool = False
    # Whether an index finds a parent's children.
    is_indexed: bool = False
    # Whether the key has one column, and an index has all children in its order.
    is_sorted: bool = False


def of_key(catalog: Catalog, key: KeyFact) -> Edge:
    linked, declared = key["link_action"], _ACTIONS[key["on_delete"]]
    action = _LINK_ACTIONS.get(linked, linked) if linked else declared
    unset = unset_columns(catalog, key) if action == "set_null" else []
    if action == "set_null" and not unset:
        action = "protect"
    pairs = comparisons(catalog, key)
    is_plain = len(set(key["operators"])) == 1 and not any(
        "COLLATE" in pair or "CAST(" in pair for pair in pairs
    )
    falls_back = action == "set_null" and key["on_delete"] == "d" and not linked
    return Edge(
        name=key["name"],
        parent=_end(catalog, key["parent"], key["parent_columns"], is_key=True),
        child=_end(catalog, key["child"], key["child_columns"], is_key=True),
        action=action,
        owns=key["owns"],
        waits=not linked and action != "protect",
        condition=all_of(*pairs),
        operator=key["operators"][0] if is_plain else None,
        is_key=True,
        author=key["link_author"] if linked in ("delete", "set_null") else None,
        unsets=tuple(column["name"] for column in unset),
        is_fallback=_is_fallback(catalog, key, unset) if falls_back else FALSE,
        acts_itself=action == declared and key["acts"] and not _is_overridden_default(key),
        insists=bool(linked) or key["on_delete"] == "r",
        has_one_parent="&&" not in key["operators"],
        is_indexed=key["indexed"],
        is_sorted=key["sorted"],
    )


def of_match(catalog: Catalog, link: LinkFact, stored: StoredExpression) -> Edge:
    match, action = Expression.of(stored), _LINK_ACTIONS.get(link["action"], link["action"])
    parent, child = (
        _end(catalog, end["oid"] or 0, columns_of(match.sql, alias), is_key=False)
        for end, alias in ((link["parent"], "p"), (link["child"], "c"))
    )
    return Edge(
        name=f"link from {link['parent']['name']} to {link['child']['name']}",
        parent=parent,
        child=child,
        action=action,
        owns=link["action"] in ("delete", "own") and link["holds"],
        waits=False,
        condition=match.sql,
        operator=None,
        is_key=False,
        author=link["author"],
        search_path=link["search_path"] if match.calls or match.is_volatile else None,
        insists=True,
    )


def _end(catalog: Catalog, oid: int, columns: Iterable[str], is_key: bool) -> End:
    table = catalog.tables[oid]
    # A foreign key does not extend to tables that merely inherit.
    oids = frozenset({oid}) if is_key and table.kind != "p" else table.family
    return End(catalog.tables[table.root], oids, tuple(columns))


def comparisons(catalog: Catalog, key: KeyFact) -> list[str]:
    """Each pair of columns, in the type and the collation that the key's own triggers use."""
    parents = map(catalog.tables[key["parent"]].column, key["parent_columns"])
    children = map(catalog.tables[key["child"]].column, key["child_columns"])
    pairs = []
    for parent, child, equals, operand in zip(
        parents, children, key["operators"], key["operand_types"]
    ):
        left, right = f"p.{identifier(parent.name)}", f"c.{identifier(child.name)}"
        types = {column.type.replace("character varying", "text") for column in (parent, child)}
        if len(types) > 1 and operand:
            left, right = f"CAST({left} AS {operand})", f"CAST({right} AS {operand})"
        deciding = child if child.nondeterministic and not parent.nondeterministic else parent
        collate = f" COLLATE {deciding.collation}" if deciding.collation else ""
        pairs.append(f"{left} {equals} {right}{collate}")
    return pairs


def _is_overridden_default(key: KeyFact) -> bool:
    return key["on_delete"] == "d" and key["link_action"] == "set_null"


def unset_columns(catalog: Catalog, key: KeyFact) -> list[UnsetColumn]:
    """The columns to unset. None, if that would fail, not happen, or spread through ON UPDATE."""
    child, columns = catalog.tables[key["child"]], key["unset"] or []

    def is_required(column: UnsetColumn) -> bool:
        return column["required"] or child.column(column["name"]).not_null

    if key["link_action"] and not (key["on_delete"] == "n" and key["acts"]):
        # One NULL is enough to free the parent, so a required tenant column keeps its value.
        columns = [column for column in columns if not is_required(column)]
    elif not key["acts"] or any(
        is_required(column) and (key["on_delete"] == "n" or column["default"] is None)
        for column in columns
    ):
        return []
    return [] if any(catalog.is_referenced(child, c["name"]) for c in columns) else columns


def _is_fallback(catalog: Catalog, key: KeyFact, unset: list[UnsetColumn]) -> str:
    """Without the row that SET DEFAULT points children at, no other parent could be removed."""
    child, tests = catalog.tables[key["child"]], []
    for column in unset:
        if not re.fullmatch(_CONSTANT, column["default"] or ""):
            return FALSE
        place = key["child_columns"].index(column["name"])
        value = f"CAST({column['default']} AS {child.column(column['name']).type})"
        referenced = identifier(key["parent_columns"][place])
        tests.append(f"t.{referenced} {key['operators'][place]} {value}")
    return is_true(all_of(*tests))
