"""Shows each archive table to the planner with the subjects, minimums and owners of its source.

Nothing of that is stored, so what is declared for a table reaches its archived rows at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypedDict

from ..model.catalog import Binding, Catalog, Table
from ..model.destination import ARCHIVED_AT
from ..model.facts import BindingFact, Facts, KeyFact, LinkFact, StoredExpression, SubjectFact


class ArchiveColumn(TypedDict):
    """The type retention._archive_column."""

    name: str
    source: str | None
    number: int | None
    slot: int
    is_retired: bool
    added_at: str | None


class ArchiveFact(TypedDict):
    oid: int
    # None if that table is gone.
    source: int | None
    source_name: str
    policy: str
    action: str
    columns: list[ArchiveColumn]


class Archive:
    def __init__(self, catalog: Catalog, fact: ArchiveFact) -> None:
        self.table, self.source = catalog.tables[fact["oid"]], catalog.tables[fact["source"] or 0]
        self.policy, self.action = fact["policy"], fact["action"]
        self.columns = [c for c in fact["columns"] if c["name"] in self.table.columns]
        self.binding: BindingFact = {
            "name": self.table.name,
            "oid": self.table.oid,
            "declared_oid": self.table.oid,
        }

    def versions(self, column: str) -> list[str]:
        """The columns that have a source column's values: the present one, then any retired."""
        return [c["name"] for c in self.columns if c["source"] == column]

    def present(self, columns: Sequence[str]) -> list[str] | None:
        """Their names here. None if one is too new to have been archived."""
        versions = [self.versions(column) for column in columns]
        return [names[0] for names in versions] if all(versions) else None


def with_archives(facts: Facts, archives: list[ArchiveFact]) -> Facts:
    catalog = Catalog(facts)
    known = [Archive(catalog, fact) for fact in archives if fact["source"] in catalog.tables]

    def of(binding: BindingFact) -> list[Archive]:
        oids = catalog.oids_of(Binding(**binding))
        return [archive for archive in known if oids & archive.source.family]

    facts["subjects"] += [
        m for s in facts["subjects"] for a in of(s["table"]) for m in _subjects(s, a)
    ]
    facts["minimums"] += [
        {**m, "table": a.binding} for m in facts["minimums"] for a in of(m["table"])
    ]
    facts["held_tables"] += [a.binding for held in facts["held_tables"] for a in of(held)]
    facts["keys"] += [mirrored for key in facts["keys"] for mirrored in _keys(catalog, key, known)]
    facts["links"] += [
        mirrored
        for link in facts["links"]
        for mirrored in _links(link, of(link["parent"]), of(link["child"]))
    ]
    orphans = {a["oid"]: a["source_name"] for a in archives if a["source"] is None}
    for table in facts["tables"]:
        if table["oid"] in orphans:
            gone = orphans[table["oid"]]
            table["unsupported"] = (
                f"is the archive of {gone}, which is gone, so no hold finds its rows"
            )
    return facts


def _subjects(subject: SubjectFact, archive: Archive) -> Iterator[SubjectFact]:
    column = subject["id"].get("column")
    if not column or column not in archive.source.columns:
        # A subject whose column is gone is refused here as it is on the source.
        yield {**subject, "table": archive.binding}
        return
    for name in archive.versions(column):
        yield {**subject, "table": archive.binding, "id": _as_stored(archive.table, name)}


def _as_stored(table: Table, name: str) -> StoredExpression:
    column = table.column(name)
    return {
        "sql": column.expression.sql,
        "type": column.type,
        "operators": column.operators,
        "column": name,
        "columns": {name: column.type},
    }


def _keys(catalog: Catalog, key: KeyFact, archives: Sequence[Archive]) -> Iterator[KeyFact]:
    """An archived row is owned by its parent, whether that is live or archived too."""
    if not {key["parent"], key["child"]} <= catalog.tables.keys():
        return
    parents = [a for a in archives if key["parent"] in a.source.family and a.action == "delete"]
    removes = key["link_action"] == "delete" if key["link_action"] else key["on_delete"] == "c"
    for child in archives:
        columns = child.present(key["child_columns"])
        if key["child"] not in child.source.family or not columns:
            continue
        owning: KeyFact = {
            **key,
            "child": child.table.oid,
            "child_columns": columns,
            "on_delete": "a",
            "link_action": "ignore",
            "link_author": None,
            "unset": None,
            "acts": False,
        }
        if key["owns"]:
            yield owning
        for parent in parents:
            if not (referred := parent.present(key["parent_columns"])):
                continue
            within: KeyFact = {
                **owning,
                "parent": parent.table.oid,
                "parent_columns": referred,
                "routing_columns": [],
            }
            if key["owns"]:
                yield within
            if removes and (parent.policy, parent.action) == (child.policy, child.action):
                yield _leaving_together(within)


def _leaving_together(key: KeyFact) -> KeyFact:
    """Rows that were archived together expire together, so a held child keeps its parent."""
    return {
        **key,
        "link_action": "delete",
        "parent_columns": [*key["parent_columns"], ARCHIVED_AT],
        "child_columns": [*key["child_columns"], ARCHIVED_AT],
        "operators": [*key["operators"], "="],
        "operand_types": [*key["operand_types"], None],
    }


def _links(
    link: LinkFact, parents: Sequence[Archive], children: Sequence[Archive]
) -> Iterator[LinkFact]:
    if link["match"] and link["action"] == "delete" and link["holds"]:
        owners = [link["parent"], *(a.binding for a in parents if a.action == "delete")]
        for child in children:
            for owner in owners:
                yield {**link, "parent": owner, "child": child.binding, "action": "own"}
