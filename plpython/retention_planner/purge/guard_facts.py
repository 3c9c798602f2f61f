"""The facts as a guard takes them.

A policy stops at a declaration that no longer fits its table. A guard cannot stop the application,
so SQL adds a copy of each declaration under today's names, and what does not fit is left out here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypedDict

from ..base.sql import identifier
from ..model.catalog import Table, tables_of
from ..model.expression import columns_of, with_aliases
from ..model.facts import BindingFact, Facts, LinkFact, StoredExpression, SubjectFact
from ..model.relations import Graph

# Stands for an id that cannot be computed, and so could be any.
UNKNOWN_ID = "CAST(NULL AS pg_catalog.text)"
_ANY_PAIR = "(true)"


class LostSubject(TypedDict):
    """A subject whose column went while no guard was watching, so its data may be anywhere."""

    rel: int
    kind: str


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

    # No SQL text has a NUL, so that marks the references that are outside strings.
    marked = with_aliases(expression["sql"], {alias: f"\0{alias}" for alias in renamed})
    own, column = renamed.get("t", {}), expression.get("column")
    result = expression.copy()
    result["sql"] = re.sub(r'\0(\w)\.(?:"((?:[^"]|"")*)"|([\w$]+))', reference, marked)
    result["column"] = column and own.get(column, column)
    result["columns"] = {own.get(c, c): type_ for c, type_ in expression.get("columns", {}).items()}
    return result


def _by_name(binding: BindingFact) -> BindingFact:
    return {**binding, "declared_oid": None}


def _fitted_subject(subject: SubjectFact, table: Table, role: str | None) -> SubjectFact | None:
    names = columns_of(subject["id"]["sql"], "t")
    if not set(names) <= {*table.columns, "tableoid"} or subject["problem"]:
        return None
    fitted = subject.copy()
    fitted["table"] = _by_name(subject["table"])
    if role is None:
        fitted["id"] = {"sql": UNKNOWN_ID, "type": "text"}
    else:
        # SQL has tried the expression on the columns' present types.
        fitted["id"], fitted["author"] = {**subject["id"], "columns": {}}, role
    return fitted


def _fitted_link(link: LinkFact, tables: Mapping[int, Table], role: str | None) -> LinkFact | None:
    ends = {"p": tables.get(link["parent"]["oid"] or 0), "c": tables.get(link["child"]["oid"] or 0)}
    match = link["match"]["sql"] if link["match"] else ""
    for alias, table in ends.items():
        if not table or not set(columns_of(match, alias)) <= table.columns.keys():
            return None
    fitted = link.copy()
    fitted["parent"], fitted["child"] = _by_name(link["parent"]), _by_name(link["child"])
    if role is None:
        fitted["match"] = {"sql": _ANY_PAIR, "type": "boolean"}
    return fitted


def fitted(
    facts: Facts,
    reader: str,
    subject_roles: Sequence[str | None],
    link_roles: Sequence[str | None],
    lost: Sequence[LostSubject] = (),
) -> Facts:
    """Each subject and link has the role that runs its expression, or None if nobody can.

    Such a subject could have any id, and such a link could join any two rows.
    """
    tables, result = tables_of(facts["tables"]), facts.copy()
    gone = {(subject["rel"], subject["kind"]) for subject in lost}
    result["subjects"], result["links"] = [], []
    for subject, role in zip(facts["subjects"], subject_roles):
        table = tables.get(subject["table"]["oid"] or 0)
        if table and (table.oid, subject["kind"]) in gone:
            subject, role = {**subject, "id": {"sql": UNKNOWN_ID, "type": "text"}}, None
        if table and (kept := _fitted_subject(subject, table, role)):
            result["subjects"].append({**kept, "author": role or reader})
    for link, role in zip(facts["links"], link_roles):
        if kept_link := _fitted_link(link, tables, role):
            result["links"].append({**kept_link, "author": role or reader})
    # A link over a foreign key has no expression, so following it takes nobody's rights.
    result["keys"] = [{**key, "link_author": None} for key in facts["keys"]]
    result["held_readers"] = []
    return result


def is_blind(link: LinkFact) -> bool:
    return link["match"] is not None and link["match"]["sql"] == _ANY_PAIR
