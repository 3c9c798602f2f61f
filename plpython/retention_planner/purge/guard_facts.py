"""The facts as a guard takes them.

A policy stops at a declaration that no longer fits its table. A guard cannot stop the application,
so SQL adds a copy of each declaration under today's names, and what does not fit is left out here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from ..base.sql import identifier
from ..model.catalog import Table, tables_of
from ..model.doubts import without_doubts
from ..model.expression import Expression, columns_of, with_aliases
from ..model.facts import BindingFact, Facts, LinkFact, MinimumFact, StoredExpression, SubjectFact
from ..model.relations import Graph

# Stands for an id that cannot be computed, and so could be any.
UNKNOWN_ID = "CAST(NULL AS pg_catalog.text)"
_ANY_ROW = "(CAST(true AS pg_catalog.bool))"
_UNKNOWN_TIME = "CAST(NULL AS pg_catalog.timestamptz)"
# The name of a minimum's copy is the original's, then this, then something unique.
_COPY_MARK = "\x1f"


class LostSubject(TypedDict):
    """A subject whose column went while no guard was watching, so its data may be anywhere."""

    rel: int
    kind: str


class MinimumRoles(TypedDict):
    clock: str | None
    only_if: str | None


class Roles(TypedDict):
    """For each declaration in the facts, who runs its expression; None if nobody can."""

    subjects: list[str | None]
    links: list[str | None]
    minimums: list[MinimumRoles]


class TolerantGraph(Graph):
    def check_links(self, table: Table) -> None:
        """A link that no longer fits stops no guard: its copy has the relation."""


def with_new_names(
    expression: StoredExpression, renamed: Mapping[str, Mapping[str, str]]
) -> StoredExpression:
    """`renamed` gives, for each alias, the new name of each renamed column."""

    def reference(found: re.Match[str]) -> str:
        alias, name = found[1], found[3] or found[2].replace('""', '"')
        return f"{alias}.{identifier(renamed[alias].get(name, name))}"

    def rewritten(sql: str) -> str:
        # No SQL text has a NUL, so that marks the references that are outside strings.
        marked = with_aliases(sql, {alias: f"\0{alias}" for alias in renamed})
        return re.sub(r'\0(\w)\.(?:"((?:[^"]|"")*)"|([\w$]+))', reference, marked)

    own, column = renamed.get("t", {}), expression.get("column")
    result = expression.copy()
    result["sql"] = rewritten(expression["sql"])
    result["unaffected"] = [rewritten(part) for part in expression.get("unaffected", ())]
    result["column"] = column and own.get(column, column)
    result["columns"] = {own.get(c, c): type_ for c, type_ in expression.get("columns", {}).items()}
    return result


def _by_name(binding: BindingFact) -> BindingFact:
    return {**binding, "declared_oid": None}


def _fits(expression: StoredExpression, table: Table, alias: str = "t") -> bool:
    return set(columns_of(expression["sql"], alias)) <= {*table.columns, "tableoid"}


def _usable(expression: StoredExpression, role: str | None) -> StoredExpression | None:
    if role is None or expression.get("replaced") or Expression.of(expression).lacks_settings():
        return None
    # SQL has tried it on the columns' present types, and its meaning has just been checked.
    present = without_doubts(expression)
    return {**present, "columns": {}, "declared_under": expression.get("declared_under", {})}


def _fitted_subjects(
    facts: Facts,
    tables: Mapping[int, Table],
    roles: Sequence[str | None],
    lost: Sequence[LostSubject],
    reader: str,
) -> Iterator[SubjectFact]:
    gone = {(subject["rel"], subject["kind"]) for subject in lost}
    for subject, role in zip(facts["subjects"], roles):
        table = tables.get(subject["table"]["oid"] or 0)
        if not table or subject["problem"]:
            continue
        if _fits(subject["id"], table):
            usable = _usable(subject["id"], role)
        elif (table.oid, subject["kind"]) in gone:
            usable = None
        else:
            continue
        yield {
            **subject,
            "table": _by_name(subject["table"]),
            "id": usable or {"sql": UNKNOWN_ID, "type": "text", "declared_under": {}},
            "author": role if usable and role else reader,
        }


def _fitted_links(
    facts: Facts, tables: Mapping[int, Table], roles: Sequence[str | None], reader: str
) -> Iterator[LinkFact]:
    for link, role in zip(facts["links"], roles):
        parent, child = (
            tables.get(link["parent"]["oid"] or 0),
            tables.get(link["child"]["oid"] or 0),
        )
        match = link["match"]
        if not (parent and child):
            continue
        if match and not (_fits(match, parent, "p") and _fits(match, child, "c")):
            continue
        usable = match and _usable(match, role)
        yield {
            **link,
            "parent": _by_name(link["parent"]),
            "child": _by_name(link["child"]),
            "match": match and (usable or {"sql": _ANY_ROW, "type": "boolean"}),
            "author": role if usable and role else reader,
        }


def _fitted_minimums(
    facts: Facts, tables: Mapping[int, Table], roles: Sequence[MinimumRoles], reader: str
) -> Iterator[MinimumFact]:
    """Without its clock a minimum keeps every row, and without its filter it applies to each."""
    present = [
        (minimum, role, tables[minimum["table"]["oid"]])
        for minimum, role in zip(facts["minimums"], roles)
        if minimum["table"]["oid"] is not None and minimum["table"]["oid"] in tables
    ]

    def fits(minimum: MinimumFact, table: Table) -> bool:
        parts = (minimum["compiled"]["clock"], minimum["compiled"].get("only_if"))
        return all(_fits(part, table) for part in parts if part)

    fitting = {_original_name(minimum) for minimum, _, table in present if fits(minimum, table)}
    for minimum, role, table in present:
        if _original_name(minimum) in fitting and not fits(minimum, table):
            continue
        compiled = minimum["compiled"].copy()
        only_if = compiled.pop("only_if", None)
        if not table.columns.keys() >= set(compiled["clearable"]):
            # A clearable column was renamed, and a copy has its new name.
            compiled["clearable"] = [
                column
                for other, _, other_table in present
                if _original_name(other) == _original_name(minimum) and other_table is table
                for column in other["compiled"]["clearable"]
            ]
        authors: set[str | None] = set()
        if _fits(compiled["clock"], table) and (clock := _usable(compiled["clock"], role["clock"])):
            compiled["clock"] = clock
            authors.add(role["clock"])
        else:
            compiled["clock"] = {"sql": _UNKNOWN_TIME, "type": "timestamp with time zone"}
            compiled.pop("clock_unit", None)
        if only_if:
            usable = _usable(only_if, role["only_if"]) if _fits(only_if, table) else None
            compiled["only_if"] = usable or {"sql": _ANY_ROW, "type": "boolean"}
            authors.add(role["only_if"] if usable else None)
        yield {
            **minimum,
            "name": _original_name(minimum),
            "compiled": compiled,
            "table": _by_name(minimum["table"]),
            "author": next((role for role in authors - {reader} if role), reader),
        }


def _original_name(minimum: MinimumFact) -> str:
    return minimum["name"].partition(_COPY_MARK)[0]


def fitted(
    facts: Facts, reader: str, roles: Roles | None = None, lost: Sequence[LostSubject] = ()
) -> Facts:
    """An expression that nobody can run is replaced by one that keeps all it could have kept.

    Without `roles`, the reader is taken to run them all.
    """
    tables, result = tables_of(facts["tables"]), facts.copy()
    roles = roles or {
        "subjects": [reader for _ in facts["subjects"]],
        "links": [reader for _ in facts["links"]],
        "minimums": [{"clock": reader, "only_if": reader} for _ in facts["minimums"]],
    }
    result["subjects"] = list(_fitted_subjects(facts, tables, roles["subjects"], lost, reader))
    result["links"] = list(_fitted_links(facts, tables, roles["links"], reader))
    result["minimums"] = list(_fitted_minimums(facts, tables, roles["minimums"], reader))
    # A link over a foreign key has no expression, so following it takes nobody's rights.
    result["keys"] = [{**key, "link_author": None} for key in facts["keys"]]
    result["held_readers"] = []
    return result


def replaced(facts: Facts) -> list[str]:
    """The declarations in which `fitted` has replaced an expression."""
    named: list[tuple[str, StoredExpression | None]] = [
        *((f'subject "{s["kind"]}" of {s["table"]["name"]}', s["id"]) for s in facts["subjects"]),
        *((f"the link to {link['child']['name']}", link["match"]) for link in facts["links"]),
        *(
            (f'minimum "{minimum["name"]}"', part)
            for minimum in facts["minimums"]
            for part in (minimum["compiled"]["clock"], minimum["compiled"].get("only_if"))
        ),
    ]
    stand_ins = (UNKNOWN_ID, _UNKNOWN_TIME, _ANY_ROW)
    return sorted({name for name, part in named if part and part["sql"] in stand_ins})


def columns_named(facts: Facts, table: Table) -> set[str]:
    """Every column of the table that some declaration's expression reads."""
    expressions: list[tuple[BindingFact, str, StoredExpression | None]] = [
        *((subject["table"], "t", subject["id"]) for subject in facts["subjects"]),
        *((link["parent"], "p", link["match"]) for link in facts["links"]),
        *((link["child"], "c", link["match"]) for link in facts["links"]),
        *(
            (minimum["table"], "t", part)
            for minimum in facts["minimums"]
            for part in (minimum["compiled"]["clock"], minimum["compiled"].get("only_if"))
        ),
    ]
    return {
        name
        for binding, alias, expression in expressions
        if expression and binding["oid"] in table.family
        for name in columns_of(expression["sql"], alias)
    }
