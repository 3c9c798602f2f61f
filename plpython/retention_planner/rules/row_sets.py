"""Sets of rows as common table expressions, and how a set spreads along relations.

A set's rows look like their table's: tableoid, ctid and the columns that relations compare. So a
statement grows with the number of relations, not with the number of paths through them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ..base.sql import FALSE, TRUE, all_of, any_of, columns, identifier, is_true, not_true, operator
from ..model.catalog import Table
from ..model.relations import Step, components, stored_in
from .hold_scope import HoldScope

IDENTITY = ("tableoid", "ctid")
MATCHED = '"#matched"'
# The rows that the caller passes in $3 and $4.
GIVEN = "(SELECT pg_catalog.unnest($3) AS tableoid, pg_catalog.unnest($4) AS ctid)"

Sets = Mapping[Table, str]


def among(
    rows: str,
    names: Sequence[str] = IDENTITY,
    theirs: Sequence[str] | None = None,
    *,
    where: str = TRUE,
    equals: str = "=",
) -> str:
    """True, and never NULL, where the row `t` has a partner in `rows`."""
    # The filter is always true, but PostgreSQL expects little to pass it, and so hashes the set
    # whatever its size. Left to choose, it may compare every row with every other.
    partners = f"SELECT {columns('s', theirs or names)} FROM {rows} AS s"
    partners += f" WHERE {all_of(where, 'pg_catalog.num_nulls(s.ctid) = 0')}"
    known = [f"{columns('t', [name])} IS NOT NULL" for name in names if name not in IDENTITY]
    return all_of(*known, f"(({columns('t', names)}) {equals} ANY ({partners})) IS TRUE")


def in_groups(table: Table, names: Sequence[str], keys: str) -> str:
    """True where the row `t` has the same `names` as a row of `keys`, each by its own equality."""
    pairs = [
        f"{column.expression.sql} {operator(column.operators, '=')} s.{identifier(column.name)}"
        for column in map(table.column, names)
    ]
    return f"EXISTS (SELECT FROM {keys} AS s WHERE {all_of(*pairs)})"


def among_groups(table: Table, names: Sequence[str], rows: str) -> str:
    """As `in_groups` for a set of rows, and hashed where one operator serves all the columns."""
    schemas = {table.column(name).operators for name in names}
    if len(schemas) == 1:
        return among(rows, names, equals=operator(schemas.pop(), "="))
    return in_groups(table, names, rows)


def fetched(table: Table, rows: str) -> str:
    """Like `among`, for a scan of the table itself, which then reads only those rows."""
    # A ctid is unique only within one partition.
    exact = among(rows) if len(table.family) > 1 else None
    return all_of(f"t.ctid = ANY (ARRAY(SELECT s.ctid FROM {rows} AS s))", exact)


def among_any(table: Table, sets: Iterable[tuple[Table, str]]) -> str:
    return any_of(*(among(rows) for other, rows in sets if other.family & table.family))


def union(selects: Sequence[str]) -> str:
    if len(selects) == 1:
        return selects[0]
    parts = " UNION ALL ".join(f"SELECT * FROM ({select}) AS s" for select in selects)
    return f"SELECT DISTINCT ON (tableoid, ctid) * FROM ({parts}) AS s"


class Statement:
    def __init__(
        self,
        scope: HoldScope,
        carried: Mapping[Table, Sequence[str]] | None = None,
        *,
        without_given: bool = False,
    ) -> None:
        """With `without_given`, read the tables as if the given rows had been deleted."""
        self.scope = scope
        self._carried = carried or {}
        self._present = not_true(among(GIVEN)) if without_given else TRUE
        self._parts: dict[str, str] = {}

    def add(self, purpose: str, body: str) -> str:
        name = f"{purpose}_{len(self._parts) + 1}"
        self._parts[name] = body
        return name

    def text(self, final: str) -> str:
        """Put the sets that `final` depends on in front of it."""
        used = set(re.findall(r"\w+", final))
        parts: list[str] = []
        for name, body in reversed(self._parts.items()):
            if name in used:
                used.update(re.findall(r"\w+", body))
                parts.insert(0, f"{name} AS ({body})")
        return "WITH RECURSIVE\n" + ",\n".join(parts) + "\n" + final if parts else final

    def key_fields(self, table: Table) -> str:
        ends = [end for edge in self.scope.graph.edges for end in (edge.parent, edge.child)]
        compared = [c for end in ends if not end.oids.isdisjoint(table.family) for c in end.columns]
        names = [*(c for c in compared if c in table.columns), *self._carried.get(table, ())]
        return columns("t", dict.fromkeys([*IDENTITY, *names]))

    def scan(self, table: Table, *conditions: str | None) -> str:
        return f"FROM {table.name} AS t WHERE {all_of(*conditions, self._present)}"

    def select(self, table: Table, *conditions: str | None, also: Sequence[str] = ()) -> str:
        fields = [self.key_fields(table), f"{self.scope.matched(table)} AS {MATCHED}", *also]
        return f"SELECT {', '.join(fields)} {self.scan(table, *conditions)}"

    def subset(self, table: Table, rows: str, *conditions: str) -> str:
        fields = f"{self.key_fields(table)}, t.{MATCHED}"
        return f"SELECT {fields} FROM {rows} AS t WHERE {all_of(*conditions)}"

    def related(self, step: Step, rows: str) -> str:
        """True where `step` leads to the row `t` from one of `rows`."""
        return f"EXISTS (SELECT FROM {rows} AS s WHERE {self.scope.on(step)})"

    def has_related(self, step: Step, condition: str = TRUE) -> str:
        """True where `step` leads from the row `t` to a row that meets `condition`."""
        if condition == FALSE:
            return FALSE
        others = f"(SELECT {self.key_fields(step.target)} {self.scan(step.target, condition)})"
        return self.related(step.back, others)

    def spread(
        self,
        purpose: str,
        seeds: Mapping[Table, Sequence[str]],
        steps: Sequence[Step],
        *,
        within: Sets | None = None,
        lock: str = "",
    ) -> dict[Table, str]:
        """The seeds' rows and all that `steps` lead to from them, as one set for each table."""
        sets: dict[Table, str] = {}
        for component in components([table for table in seeds if seeds[table]], steps):
            arrivals = {
                table: [
                    *seeds.get(table, ()),
                    *(
                        self._arrival(step, sets[step.source], within, lock)
                        for step in steps
                        if step.target is table and step.source in sets
                    ),
                ]
                for table in component
            }
            closed = self.close_cycle(arrivals, steps, within)
            for table in component:
                if closed:
                    arrivals[table] = [self.select(table, fetched(table, closed[table])) + lock]
                sets[table] = self.add(purpose, union(arrivals[table]))
        return sets

    def _arrival(self, step: Step, rows: str, within: Sets | None, lock: str) -> str:
        if within is None:
            return self.select(step.target, self.related(step, rows)) + lock
        if not step.edge.operator:
            return self.select(step.target, self.related(step, rows), among(within[step.target]))
        source, target = step.ends
        partnered = among(
            rows,
            target.columns,
            source.columns,
            where=stored_in("s", step.source, source.oids),
            equals=step.edge.operator,
        )
        scoped = stored_in("t", step.target, target.oids)
        return self.subset(step.target, within[step.target], scoped, partnered)

    def close_cycle(
        self,
        arrivals: Mapping[Table, Sequence[str]],
        steps: Sequence[Step],
        within: Sets | None = None,
    ) -> dict[Table, str]:
        """Follow the steps among these tables to the end; empty if there are none."""
        number = {table: n for n, table in enumerate(arrivals)}
        moves = [
            f"SELECT {number[step.target]}, t.tableoid, t.ctid"
            f" FROM {step.source.name} AS s, {step.target.name} AS t WHERE "
            + all_of(
                f"known.n = {number[step.source]}",
                "s.ctid = known.ctid AND s.tableoid = known.tableoid",
                self.scope.on(step),
                self._present,
                is_true(among(within[step.target])) if within else None,
            )
            for step in steps
            if step.source in number and step.target in number
        ]
        if not moves:
            return {}
        starts = " UNION ALL ".join(
            f"SELECT {number[table]} AS n, tableoid, ctid FROM ({select}) AS s"
            for table, selects in arrivals.items()
            for select in selects
        )
        name = self.add("cycle", "")
        # OFFSET keeps each move an index look-up from one known row.
        self._parts[name] = (
            f"({starts}) UNION SELECT moved.* FROM {name} AS known,"
            f" LATERAL ({' UNION ALL '.join(moves)} OFFSET 0) AS moved"
        )
        return {t: f"(SELECT tableoid, ctid FROM {name} WHERE n = {n})" for t, n in number.items()}
