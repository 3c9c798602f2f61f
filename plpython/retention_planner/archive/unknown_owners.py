"""Archived rows that no longer show whose they are.

No key ties a copy to its parent, and no backfill reaches it. A row that has lost its owner in one
of these ways may be anybody's: it stays while a hold or a minimum could cover it, and no erasure
that it could concern is done.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..base.sql import FALSE, TRUE, all_of, any_of, identifier, literal, operator
from ..model.catalog import Binding, Subject, Table
from ..model.destination import ARCHIVED_AT, RUN_ID
from ..model.edges import Edge
from ..model.expression import Expression, with_aliases
from ..model.facts import Facts, MinimumFact, Query, StoredExpression, StoredMinimum
from ..model.relations import Graph
from ..rules.hold_scope import HoldScope
from ..rules.whose import only_refers
from .tables import Archive, ArchiveFact, archives_among

# A trim has no run.
_RUN = f"coalesce(t.{RUN_ID}, 0)"


class Doubt(NamedTuple):
    """One way in which rows of an archive may have lost their owner."""

    archive: Archive
    # True for such a row `t`.
    test: str
    # Words that can follow "has rows".
    what: str
    # The kinds of subject that such a row could belong to, and the tables that could own it.
    kinds: frozenset[str]
    owners: frozenset[int]
    # The source's columns in which it lacks a value; none if its parent is gone instead.
    lacking: tuple[str, ...]
    # Whose expression the test has, if any.
    author: str | None = None
    search_path: str = "pg_catalog, pg_temp"
    # Whether the row still showed its owner when it was archived, so that the audit has the id.
    is_audited: bool = False


class DoubtQuery(Query):
    what: str
    # Those of the columns in which the rows lack a value. None if their parent is gone instead.
    slots: list[int] | None
    is_audited: bool


def doubts(graph: Graph, archive: Archive) -> Iterator[Doubt]:
    catalog, source = graph.catalog, archive.source
    for subject in catalog.subjects:
        if catalog.oids_of(subject.table) & source.family and not subject.problem:
            yield from _about_subject(graph, archive, subject)
    for edge in graph.edges_into(source):
        if edge.owns and edge.is_key:
            names = tuple(edge.child.columns)
            lacks = any_of(*(_lacks(graph, archive, name) for name in names))
            yield Doubt(archive, lacks, _without(names), *_above(graph, archive, edge), names)
    yield from _orphans(graph, archive)


def _without(names: Sequence[str]) -> str:
    return f"that may have missed a backfill of {', '.join(map(identifier, names))}"


def _about_subject(graph: Graph, archive: Archive, subject: Subject) -> Iterator[Doubt]:
    value, names = subject.id, tuple(subject.id.columns)
    if not set(names) <= archive.source.columns.keys():
        return
    doubt = Doubt(archive, FALSE, _without(names), frozenset([subject.kind]), frozenset(), names)
    if value.column:
        yield doubt._replace(test=_lacks(graph, archive, value.column))
    elif all(archive.versions(name)[:1] == [name] for name in names):
        doubt = doubt._replace(author=subject.author, search_path=subject.search_path)
        is_filled = FALSE if _can_be_emptied(graph, archive, names) else _all_have(archive, value)
        is_open, has_none = not archive.are_accepted(names), f"({value.sql}) IS NULL"
        lacks = [is_filled if is_open else FALSE, *(_lacks(graph, archive, n) for n in names)]
        yield doubt._replace(test=all_of(has_none, any_of(*lacks)))
        if value.reads and is_open:
            # The row that the subquery read may have been deleted or archived since.
            what = f"for which {' or '.join(value.reads)} gives no id"
            yield doubt._replace(test=has_none, what=what, is_audited=True)
    else:
        yield doubt._replace(test=TRUE)


def _lacks(graph: Graph, archive: Archive, name: str) -> str:
    """True for a row `t` whose NULL in this column need not mean that it has no value there."""
    versions, column = archive.versions(name), archive.source.column(name)
    if not versions:
        return TRUE
    signs = [f"t.{identifier(earlier)} IS NOT NULL" for earlier in versions[1:]]
    if not archive.are_accepted([name]):
        is_emptied = _can_be_emptied(graph, archive, [name])
        if column.not_null or archive.was_added(name):
            signs.append(TRUE)
        elif archive.action != "delete" and archive.present(archive.source.primary_key):
            # The erasure itself may have taken the live row that had been given an id.
            signs.append(
                _live_row(archive, f"s.{identifier(name)} IS NOT NULL")
                if is_emptied
                else f"NOT {_live_row(archive, f's.{identifier(name)} IS NULL')}"
            )
        elif not is_emptied:
            signs.append(_all_have(archive, column.expression))
    return all_of(f"t.{identifier(versions[0])} IS NULL", any_of(*signs))


def _can_be_emptied(graph: Graph, archive: Archive, names: Sequence[str]) -> bool:
    """Whether a key, a policy or an erasure rule writes NULL there, which explains any NULL."""
    unset = (name for edge in graph.edges_into(archive.source) for name in edge.unsets)
    return not archive.source.changed_with([*unset, *archive.emptied]).isdisjoint(names)


def _all_have(archive: Archive, value: Expression) -> str:
    """True if no row of the source lacks this value, as is so after a backfill."""
    return f"NOT EXISTS (SELECT FROM {archive.source.name} AS t WHERE ({value.sql}) IS NULL)"


def _live_row(archive: Archive, condition: str) -> str:
    """True where `t` is the copy of a row `s` that is still in its table and meets a condition."""
    source = archive.source
    is_it = (
        f"s.{identifier(c.name)} {operator(c.operators, '=')}"
        f" t.{identifier(archive.versions(c.name)[0])}"
        for c in map(source.column, source.primary_key)
    )
    return f"EXISTS (SELECT FROM {source.name} AS s WHERE {all_of(*is_it, condition)})"


def _orphans(graph: Graph, archive: Archive) -> Iterator[Doubt]:
    """Each key must lead to a row, live or archived. Of the links with no key, one must."""
    ways: dict[str | None, list[Edge]] = {}
    for edge in graph.edges_into(archive.table):
        if edge.owns and ARCHIVED_AT not in edge.child.columns:
            ways.setdefault(edge.name if edge.is_key else None, []).append(edge)
    for edges in ways.values():
        is_set = (
            all_of(*(f"t.{identifier(n)} IS NOT NULL" for n in e.child.columns)) for e in edges
        )
        is_gone = (
            f"NOT EXISTS (SELECT FROM {edge.parent.table.name} AS s"
            f" WHERE {with_aliases(edge.condition, {'p': 's', 'c': 't'})})"
            for edge in edges
        )
        live = [edge for edge in edges if ARCHIVED_AT not in edge.parent.table.columns]
        above = [_above(graph, archive, edge) for edge in live]
        yield Doubt(
            archive,
            all_of(any_of(*is_set), *is_gone),
            f"whose parent in {' or '.join(edge.parent.table.name for edge in live)} is gone",
            frozenset().union(*(kinds for kinds, _ in above)),
            frozenset().union(*(owners for _, owners in above)),
            lacking=(),
            author=None if edges[0].is_key else edges[0].author,
            search_path=edges[0].search_path or "pg_catalog, pg_temp",
            is_audited=True,
        )


def _above(graph: Graph, archive: Archive, edge: Edge) -> tuple[frozenset[str], frozenset[int]]:
    """The kinds that only the parent can tell of, and the parent with all its owners."""
    catalog, tables = graph.catalog, [edge.parent.table]
    for table in tables:
        owners = (up.parent.table for up in graph.edges_into(table) if up.owns)
        tables += [owner for owner in dict.fromkeys(owners) if owner not in tables]
    partner = dict(zip(edge.child.columns, edge.parent.columns)) if edge.is_key else {}

    def subjects_of(table: Table) -> list[Subject]:
        return [s for s in catalog.subjects if catalog.oids_of(s.table) & table.family]

    repeated = {
        (tables[0], s.kind, partner[s.id.column])
        for s in subjects_of(edge.child.table)
        if s.id.column in partner
    }
    kinds = (
        subject.kind
        for table in tables
        for subject in subjects_of(table)
        if (table, subject.kind, subject.id.column) not in repeated
        and not only_refers(graph, subject, table)
    )
    return frozenset(kinds), frozenset().union(*(table.family for table in tables))


def keeping(
    facts: Facts, archives: Sequence[Archive], declared_at: Mapping[str, str]
) -> Iterator[MinimumFact]:
    """What keeps such rows, in the shape of minimums, since those name nobody's rows as hers."""
    graph = Graph(facts)
    catalog = graph.catalog
    for doubt in (d for archive in archives for d in doubts(graph, archive) if d.test != FALSE):
        for kind in sorted(doubt.kinds & catalog.held_kinds):
            free = f"retention._runs_free_of_holds({doubt.archive.table.oid}, {literal(kind)})"
            may_be_held = f"{_RUN} NOT IN (SELECT {free})" if doubt.is_audited else TRUE
            yield as_minimum(doubt, f'a hold on a subject of kind "{kind}"', may_be_held)
        for held in catalog.held_tables:
            if catalog.oids_of(held) & doubt.owners:
                yield as_minimum(doubt, f"the hold on {held.name}", TRUE)
        for minimum in facts["minimums"]:
            name, compiled = minimum["name"], minimum["compiled"]
            if compiled["children"] and catalog.oids_of(Binding(**minimum["table"])) & doubt.owners:
                # A row that a minimum covered could not have been deleted in the first place.
                is_older = f"t.{ARCHIVED_AT} < {literal(declared_at[name])}"
                applies = is_older if doubt.archive.action == "delete" else TRUE
                timed = as_minimum(doubt, f'minimum "{name}"', applies, compiled["keep"])
                yield {**timed, "as_of": minimum["as_of"]}


def as_minimum(doubt: Doubt, keeper: str, applies: str, keep: str | None = None) -> MinimumFact:
    """It ends `keep` after the row was archived, or never."""
    time = "timestamp with time zone"
    clock = f"t.{ARCHIVED_AT}" if keep else f"NULL::{time}"
    only_if: StoredExpression = {
        "sql": f"{all_of(doubt.test, applies)} IS TRUE",
        "type": "boolean",
        # As with a plain column, SQL that is all ours needs no author's rights.
        "column": None if doubt.author else ARCHIVED_AT,
        "calls": bool(doubt.author),
        "reads": [doubt.archive.source.name],
        "reads_beside": True,
        "declared_under": {},
    }
    compiled: StoredMinimum = {
        "clock": {"sql": clock, "type": time, "column": ARCHIVED_AT},
        "keep": keep or "1 day",
        "only_if": only_if,
        "clearable": [],
        "children": True,
    }
    return {
        "name": f"its owner is unknown, so {keeper} may cover it",
        "compiled": compiled,
        "table": doubt.archive.binding,
        "author": doubt.author or doubt.archive.owner,
        "search_path": doubt.search_path,
        "as_of": None,
    }


def rely_on(scope: HoldScope, doubt: Doubt) -> str:
    if not doubt.author:
        return doubt.test
    return scope.sql(Expression(doubt.test, "boolean", calls=True), doubt.author, doubt.search_path)


def doubt_queries(facts: Facts, archive: ArchiveFact, kind: str | None) -> list[DoubtQuery]:
    """For each doubt that concerns the kind, or any, a query for the runs that have such rows."""
    graph, queries = Graph(facts), list[DoubtQuery]()
    for copy in archives_among(graph.catalog, [archive]):
        for doubt in doubts(graph, copy):
            if doubt.test == FALSE or (kind and kind not in doubt.kinds):
                continue
            scope = HoldScope(graph, copy.owner)
            rows = f"FROM {copy.table.name} AS t WHERE {rely_on(scope, doubt)}"
            slots = [c["slot"] for c in copy.columns if c["source"] in doubt.lacking]
            queries.append(
                {
                    "what": doubt.what,
                    "slots": slots if doubt.lacking else None,
                    "is_audited": doubt.is_audited,
                    "statement": f"SELECT DISTINCT {_RUN} {rows}",
                    **scope.needs(),
                }
            )
    return queries
