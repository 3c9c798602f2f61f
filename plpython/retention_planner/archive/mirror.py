"""Shows each archive table to the planner with the subjects, minimums and owners of its source.

Nothing of that is stored, so what is declared for a table reaches its archived rows at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..model.catalog import Binding, Catalog, Table
from ..model.destination import ARCHIVED_AT
from ..model.edges import of_key
from ..model.facts import BindingFact, Facts, KeyFact, LinkFact, StoredExpression, SubjectFact
from ..model.relations import Graph
from .erasure_rules import mirrored_rules
from .tables import Archive, ArchiveFact, FormerSubject, archives_among
from .unknown_owners import keeping

# What an edge does, as the action of a link.
_FOLLOWED = {"cascade": "delete", "set_null": "set_null"}


def with_archives(facts: Facts, archives: list[ArchiveFact], declared_at: dict[str, str]) -> Facts:
    """`declared_at` has the time at which each minimum was last changed."""
    catalog, erasure = Catalog(facts), facts["erasure"]
    live: Facts = {**facts}
    known = archives_among(catalog, archives)

    def of(binding: BindingFact) -> list[Archive]:
        oids = catalog.oids_of(Binding(**binding))
        return [archive for archive in known if oids & archive.source.family]

    facts["subjects"] = facts["subjects"] + [
        m for s in facts["subjects"] for a in of(s["table"]) for m in _subjects(s, a)
    ]
    former = [(a, s) for a in known for s in a.former_subjects if s["column"] in a.table.columns]
    facts["subjects"] += [_former_subject(archive, subject) for archive, subject in former]
    facts["held_kinds"] = sorted(
        {*facts["held_kinds"], *(subject["kind"] for _, subject in former if subject["is_held"])}
    )
    facts["minimums"] = facts["minimums"] + [
        {**m, "table": a.binding} for m in facts["minimums"] for a in of(m["table"])
    ]
    facts["held_tables"] = facts["held_tables"] + [
        a.binding for held in facts["held_tables"] for a in of(held)
    ]
    facts["keys"] = facts["keys"] + [
        mirrored for key in facts["keys"] for mirrored in _keys(catalog, key, known, bool(erasure))
    ]
    facts["links"] = facts["links"] + [
        mirrored
        for link in facts["links"]
        for mirrored in _links(link, of(link["parent"]), of(link["child"]), bool(erasure))
    ]
    orphans = {a["oid"]: a["source_name"] for a in archives if a["source"] is None}
    with_members = {archive.table.oid for archive in known if len(archive.table.family) > 1}
    for table in facts["tables"]:
        if table["oid"] in with_members:
            # Former partitions inherit from it, and its keys extend to them as to partitions.
            table["kind"] = "p"
        if table["oid"] in orphans:
            gone = orphans[table["oid"]]
            table["unsupported"] = (
                f"is the archive of {gone}, which is gone, so no hold finds its rows"
            )
    if facts["held_kinds"] or facts["held_tables"] or facts["minimums"]:
        facts["minimums"] += list(keeping(facts, known, declared_at))
    if erasure:
        rules = mirrored_rules(Graph(live), Graph(facts), erasure, known)
        facts["erasure"] = {**erasure, "rules": erasure["rules"] + rules}
    return facts


def _subjects(subject: SubjectFact, archive: Archive) -> Iterator[SubjectFact]:
    column = subject["id"].get("column")
    if not column or column not in archive.source.columns:
        # A subject whose column is gone is refused here as it is on the source.
        yield {**subject, "table": archive.binding}
        return
    for name in archive.versions(column):
        yield {**subject, "table": archive.binding, "id": _as_stored(archive.table, name)}


def _former_subject(archive: Archive, subject: FormerSubject) -> SubjectFact:
    return {
        "table": archive.binding,
        "kind": subject["kind"],
        "id": _as_stored(archive.table, subject["column"]),
        "audit": subject["audit"],
        "author": archive.owner,
        "search_path": "pg_catalog, pg_temp",
        "declared": False,
        "problem": None,
    }


def _as_stored(table: Table, name: str) -> StoredExpression:
    column = table.column(name)
    return {
        "sql": column.expression.sql,
        "type": column.type,
        "operators": column.operators,
        "column": name,
        "columns": {name: column.type},
    }


def _keys(
    catalog: Catalog, key: KeyFact, archives: Sequence[Archive], is_erasure: bool
) -> Iterator[KeyFact]:
    """An archived row is owned by its parent, whether that is live or archived too.

    Only an erasure takes it along with that parent, or unsets its key.
    """
    if not {key["parent"], key["child"]} <= catalog.tables.keys():
        return
    parents = [a for a in archives if key["parent"] in a.source.family and a.action == "delete"]
    edge = of_key(catalog, key)
    # An archived row no longer says which partition it was in.
    is_whole = all(catalog.has_all_rows(e.oids, e.table.family) for e in (edge.parent, edge.child))
    action = _FOLLOWED.get(edge.action, "ignore") if is_erasure and is_whole else "ignore"
    is_wanted = key["owns"] or action != "ignore"
    for child in archives:
        columns = child.present(key["child_columns"])
        if key["child"] not in child.source.family or not columns:
            continue
        unset = child.present(edge.unsets) or ()
        to_live: KeyFact = {
            **key,
            "child": child.table.oid,
            "child_columns": columns,
            "on_delete": "a",
            "link_action": action,
            "link_author": None,
            "unset": [{"name": name, "required": False, "default": None} for name in unset],
            "acts": False,
            "indexed": False,
            "sorted": False,
        }
        if is_wanted:
            yield to_live
        for parent in parents:
            if not (referred := parent.present(key["parent_columns"])):
                continue
            within: KeyFact = {
                **to_live,
                "parent": parent.table.oid,
                "parent_columns": referred,
                "routing_columns": [],
            }
            if is_wanted:
                yield within
            is_alike = (parent.policy, parent.action) == (child.policy, child.action)
            if edge.action == "cascade" and is_alike and is_whole and not is_erasure:
                yield _leaving_together(within)


def _leaving_together(key: KeyFact) -> KeyFact:
    """Rows that were archived together expire together, so a held child keeps its parent."""
    return {
        **key,
        "link_action": "delete",
        "indexed": True,
        "sorted": False,
        "parent_columns": [*key["parent_columns"], ARCHIVED_AT],
        "child_columns": [*key["child_columns"], ARCHIVED_AT],
        "operators": [*key["operators"], "="],
        "operand_types": [*key["operand_types"], None],
    }


def _links(
    link: LinkFact, parents: Sequence[Archive], children: Sequence[Archive], is_erasure: bool
) -> Iterator[LinkFact]:
    if link["match"] and link["action"] == "delete" and (link["holds"] or is_erasure):
        owners = [link["parent"], *(a.binding for a in parents if a.action == "delete")]
        action = "delete" if is_erasure else "own"
        for child in children:
            for owner in owners:
                yield {**link, "parent": owner, "child": child.binding, "action": action}
