"""What keeps a row from an erasure beside holds and minimums: keep rules, and other rules' work.

A row by which other rows are found goes last. So whatever ends a run, and in whatever order the
rules take their turns, nothing of the subject's is lost sight of.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial

from ..base.sql import TRUE, all_of, any_of, is_true, not_true
from ..model.catalog import Table
from ..model.expression import names_in
from ..model.minimum import Stay
from ..model.relations import Graph
from .requested_rows import Lookup, RequestedRows
from .routes import NO_RULE, Route
from .row_sets import among


def removed_with(graph: Graph, table: Table) -> list[Table]:
    """The table, and all that a delete from it cascades into."""
    tables = [table]
    for parent in tables:
        cascades = (s.target for s in graph.children(parent) if s.edge.action == "cascade")
        tables += [child for child in dict.fromkeys(cascades) if child not in tables]
    return tables


def kept_by_rules(rows: RequestedRows) -> Iterator[Stay]:
    for route in rows.routes.all:
        if route.action != "keep":
            continue
        is_shared = any(
            other.action in ("delete", "clear") and other.oids & route.oids
            for other in rows.routes.all
        )
        # Where no other rule is about the table, a cascade takes nobody's rows from it.
        test = partial(rows.found, route) if is_shared else lambda: TRUE
        yield Stay(route.name, route.table, test, against_delete=True, columns=None)


def needed_by(rows: RequestedRows, route: Route, acting: Route) -> Iterator[Stay]:
    """The rows that `acting` must leave until `route` is through with its own."""
    if route == acting or route.action == "keep" or route.implied_by:
        return

    def stay(
        table: Table, test: Callable[[], str], against_delete: bool, columns: Collection[str]
    ) -> Stay:
        return Stay(route.name, table, test, against_delete, frozenset(columns))

    if route.action != NO_RULE:
        # Of two clears that would each hide a row from the other, the first by name goes ahead.
        is_mutual = acting.found_by(route.table) & route.overwritten and acting.table is route.table
        hides = () if is_mutual and acting.name < route.name else route.found_by(route.table)
        test = partial(_pending_elsewhere, rows, route, acting)
        yield stay(route.table, test, route.action == "clear", hides)
    for owner in dict.fromkeys(s.source for s in route.steps if s.source is not route.table):
        # A cascade takes the rows along, and a key keeps their owner. An archive has neither.
        is_left_behind = any(step.edge.action not in ("cascade", "protect") for step in route.steps)
        test = partial(_leads_to_pending, rows, route, owner)
        yield stay(owner, test, is_left_behind, route.found_by(owner))
    reads = route.subject.id.reads if route.subject else ()
    for table in rows.scope.catalog.tables.values() if reads else ():
        if route.subject and table.name in reads and table.root != route.top.root:
            goes_along = route.action != "clear" and route.top in removed_with(
                rows.scope.graph, table
            )
            # A view may give a column any name.
            is_direct = table.name in route.subject.id.sql
            read = names_in(route.subject.id.sql) if is_direct else table.columns
            yield stay(table, partial(_is_read, rows, route, table), not goes_along, read)


def _pending_elsewhere(rows: RequestedRows, route: Route, acting: Route) -> str:
    """A row that a delete rule names itself need not be cleared first."""
    is_named = acting.action == "delete" and acting.table is route.table
    return all_of(is_true(rows.pending(route)), not_true(rows.found(acting)) if is_named else TRUE)


def _leads_to_pending(rows: RequestedRows, route: Route, owner: Table) -> str:
    lookup = Lookup(rows.scope)
    pending = lookup.add("pending", lookup.select(route.table, rows.pending(route)))
    return among(lookup.enclosed(rows.owners_of(lookup, route, pending)[owner]))


def _is_read(rows: RequestedRows, route: Route, table: Table) -> str:
    """True for a row `t` that the route's subquery may need, for a subject who has rows left."""
    lookup = Lookup(rows.scope)
    ids = lookup.text(rows.ids_among(lookup, route, rows.pending(route)))
    listed = f"SELECT pg_catalog.lower(s.id::text) FROM ({ids}) AS s (id)"
    own = [rows.scope.subject_id(subject, table) for subject in rows.routes.own_subjects(table)]
    if not own:
        return f"EXISTS ({listed})"
    named = names_in(route.checked_subject.id.sql)
    return any_of(
        *(
            all_of(
                f"pg_catalog.lower({v.sql}::text) = ANY ({listed})", rows.unmarked("t", v.columns)
            )
            for v in [value for value in own if value.column in named] or own
        )
    )
