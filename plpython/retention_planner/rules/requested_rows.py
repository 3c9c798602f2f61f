"""The rows that a route finds for the requested ids, as SQL."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from ..base.sql import TRUE, all_of, any_of, is_true, not_true, operator
from ..model.catalog import Table
from ..model.expression import Expression
from ..model.relations import stored_in
from .hold_scope import HoldScope, packed_type
from .routes import Route, Routes
from .row_sets import GIVEN, MATCHED, Statement, among, fetched
from .spreading import spread

# Some of the requested ids, as the bounds of a slice.
Part = tuple[int, int]


class Lookup(Statement):
    """A statement that only finds rows, and does not ask what keeps them."""

    def fields(self, table: Table) -> list[str]:
        return [self.key_fields(table), f"false AS {MATCHED}"]

    def subset(self, table: Table, rows: str, *conditions: str) -> str:
        fields = ", ".join(self.fields(table))
        return f"SELECT {fields} FROM {rows} AS t WHERE {all_of(*conditions)}"

    def enclosed(self, rows: str) -> str:
        """One of its sets, as a FROM item for another statement."""
        return f"({self.text(f'SELECT tableoid, ctid FROM {rows} AS t')})"


def mark(alias: str, what: str) -> str:
    """A number for a row and a column or a rule. A plan lists those that it has overwritten."""
    seed = (zlib.crc32(what.encode()) >> 1) << 32
    return f"pg_catalog.hashtidextended({alias}.ctid, {alias}.tableoid::bigint + {seed})"


class RequestedRows:
    def __init__(self, scope: HoldScope, routes: Routes, is_plan: bool) -> None:
        """A plan reads as if the rows in $3 and $4 had gone, and the marked ones had changed."""
        self.scope, self.routes, self.is_plan = scope, routes, is_plan

    def id_of(self, route: Route) -> Expression:
        """The subject's id, for a row `t` of the route's top."""
        return self.scope.subject_id(route.checked_subject, route.top)

    def ids(self, type_: str, field: str) -> str:
        return self.scope.held_ids(self.routes.kind, type_, field, source="requests")

    def unmarked(self, alias: str, names: Iterable[str]) -> str:
        if not self.is_plan:
            return TRUE
        marks = self.scope.held_ids("", "bigint", "bigints", source="marks")
        listed = f"SELECT pg_catalog.unnest((SELECT {marks}))"
        return all_of(*(not_true(f"{mark(alias, n)} = ANY ({listed})") for n in sorted(names)))

    def typed_ids(self, route: Route, part: Part | None = None) -> str:
        """The requested ids as an array of the subject's type."""
        type_ = self.id_of(route).type
        field = f"{packed_type(type_)}s"
        ids = self.ids(type_, field) + (f"[{part[0] + 1}:{part[1]}]" if part else "")
        return f"{ids}{'::text' if field == 'texts' else ''}::{type_}[]"

    def is_named(self, route: Route, part: Part | None = None) -> str:
        """True for a row `t` of the route's top that has a requested id."""
        subject, value, ids = route.checked_subject, self.id_of(route), self.typed_ids(route, part)
        # PostgreSQL makes a join of this: by index if there is one, and else by hash.
        listed = f"SELECT pg_catalog.unnest((SELECT {ids}))"
        return all_of(
            stored_in("t", route.top, self.scope.catalog.oids_of(subject.table)),
            f"{value.sql} {operator(value.operators, '=')} ANY ({listed})",
            self.unmarked("t", value.columns),
        )

    def found(self, route: Route, part: Part | None = None) -> str:
        """True for a row `t` of the route's table that it leads to."""
        test, lookup = self.is_named(route, part), Lookup(self.scope)
        below = {step.source: step for step in route.steps}
        if len({step.target for step in route.steps}) == len(below) == len(route.steps):
            table = route.top
            while table in below:
                test, table = lookup.has_related(below[table].back, test), below[table].target
        else:
            owned = spread(
                lookup, "own", {route.top: [lookup.select(route.top, test)]}, route.steps
            )
            test = fetched(route.table, lookup.enclosed(owned[route.table]))
        return all_of(stored_in("t", route.table, route.oids), test)

    def pending(self, route: Route, part: Part | None = None) -> str:
        """True for a row `t` that the route finds, and whose rule has yet to be carried out."""
        uncleared, policy = None, route.policy
        if policy and route.action == "clear":
            policy.check_fits(route.table)
            for expression in policy.expressions:
                self.scope.sql(expression, policy.author, policy.search_path)
            # A row that a plan has changed for another rule may have nothing left to clear.
            uncleared = any_of(
                *(
                    all_of(test, self.unmarked("t", [name]))
                    for name, test in policy.uncleared_columns(route.table).items()
                )
            )
        present = not_true(among(GIVEN)) if self.is_plan else None
        return all_of(self.found(route, part), uncleared, not_true(self._excused(route)), present)

    def _excused(self, route: Route) -> str:
        """True where a keep rule names the row by the very id that this route finds it by."""
        if route.steps or route.action == "keep":
            return any_of()
        return any_of(
            *(
                is_true(f"{self.id_of(route).sql}::text = {self.id_of(other).sql}::text")
                for other in self.routes.all
                if other.action == "keep" and other.table is route.table and not other.steps
            )
        )

    def owners_of(self, lookup: Statement, route: Route, rows: str) -> dict[Table, str]:
        """These rows of the route's table, and those on the way from the subject to them."""
        seeds = {route.table: [lookup.subset(route.table, rows)]}
        return spread(lookup, "finder", seeds, [step.back for step in route.steps])

    def ids_among(self, statement: Statement, route: Route, condition: str) -> str:
        """A query for the ids that the rows which meet the condition belong to. They may repeat."""
        value = self.id_of(route).sql
        if route.steps:
            rows = statement.add("found", statement.select(route.table, condition))
            condition = fetched(route.top, self.owners_of(statement, route, rows)[route.top])
        return f"SELECT {value} FROM {route.top.name} AS t WHERE {condition}"
