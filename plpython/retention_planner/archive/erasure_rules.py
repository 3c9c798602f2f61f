"""An erasure does to archived rows what it would have done to them in their source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..model.catalog import Subject
from ..model.facts import ErasureFact, PolicyFact, StoredPolicy
from ..model.relations import Graph
from ..rules.routes import Route, Routes, route_name, stored_rule
from .tables import Archive


def mirrored_rules(
    live: Graph, mirrored: Graph, erasure: ErasureFact, archives: Sequence[Archive]
) -> list[PolicyFact]:
    """For each rule, declared or implied, one for every way to its rows in each archive."""
    ways = Routes(mirrored, {**erasure, "rules": []})
    rules = {
        rule["name"]: rule
        for route in Routes(live, erasure).all
        for archive in archives
        if _is_about_all_rows(live, route, archive)
        for rule in _rules(route, archive, mirrored, ways, archives)
    }
    # A rule that was declared for an archive itself stands.
    declared = {rule["name"] for rule in erasure["rules"]}
    return [rule for name, rule in rules.items() if name not in declared]


def _is_about_all_rows(live: Graph, route: Route, archive: Archive) -> bool:
    """One partition's rule is not used, since an archived row does not say where it was."""
    catalog = live.catalog
    return bool(
        route.subject
        and route.oids & archive.source.family
        and catalog.has_all_rows(route.oids, archive.source.family)
        and catalog.has_all_rows(
            catalog.oids_of(route.subject.table), catalog.tables[route.top.root].family
        )
    )


def _rules(
    route: Route, archive: Archive, mirrored: Graph, ways: Routes, archives: Sequence[Archive]
) -> Iterator[PolicyFact]:
    if not (route.rule and route.subject):
        return
    table = mirrored.catalog.tables[archive.table.oid]
    subjects = (
        [way[0] for way in ways.through_owners(table)] if route.steps else ways.own_subjects(table)
    )
    clearing = _clearing(route, archive) if route.action == "clear" else {}
    for subject in subjects:
        if _stands_for(subject, route.subject, route, archives):
            yield {
                **route.rule,
                "name": route_name(table, subject, not route.steps),
                "table": archive.binding,
                "compiled": stored_rule(ways.kind, route.action, subject, clearing),
            }


def _stands_for(
    subject: Subject, followed: Subject, route: Route, archives: Sequence[Archive]
) -> bool:
    for archive in archives:
        if subject.table.oid == archive.table.oid and archive.source.family & route.top.family:
            if followed.id.column:
                return subject.id.column in archive.versions(followed.id.column)
            return subject.id.sql == followed.id.sql
    return subject == followed


def _clearing(route: Route, archive: Archive) -> StoredPolicy:
    """An archive also has what was generated from a column, and columns that no rule can name."""
    given = route.rule["compiled"].get("set_to", {}) if route.rule else {}
    set_to = {names[0]: value for name, value in given.items() if (names := archive.versions(name))}
    cleared = [
        column["name"]
        for column in archive.columns
        if column["source"] in (None, *route.overwritten) and column["name"] not in set_to
    ]
    return {"columns": cleared, "set_to": set_to, "anonymize": True}
