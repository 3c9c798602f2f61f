"""Sets of rows as common table expressions, and tests of whether a row is in one.

A set's rows look like their table's: tableoid, ctid and the columns that relations compare.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ..base.sql import FALSE, TRUE, all_of, any_of, columns, identifier, not_true, operator
from ..model.catalog import Table
from ..model.relations import Step, stored_in
from .hold_scope import HoldScope

IDENTITY = ("tableoid", "ctid")
# A hold or a minimum names the row itself. A minimum need not pass that on to what the row owns.
MATCHED = '"#matched"'
_PASSED_ON = '"#passed_on"'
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
        is_batch: bool = False,
    ) -> None:
        """With `without_given`, read the tables as if the given rows had been deleted."""
        self.scope = scope
        self._carried, self.is_batch = carried or {}, is_batch
        self.present = not_true(among(GIVEN)) if without_given else TRUE
        self._parts: dict[str, str] = {}
        self._changes: list[str] = []
        self._key_fields: dict[Table, str] = {}

    def next_name(self, purpose: str) -> str:
        return f"{purpose}_{len(self._parts) + 1}"

    def add(self, purpose: str, body: str) -> str:
        """Name a set of rows. It is left out of the statement unless something reads it."""
        name = self.next_name(purpose)
        self._parts[name] = body
        return name

    def add_change(self, purpose: str, command: str) -> str:
        """Name a command that writes. It runs whether or not anything reads what it returns."""
        self._changes.append(self.add(purpose, command))
        return self._changes[-1]

    def text(self, final: str, *, in_place_of: str | None = None) -> str:
        """Put what `final` depends on in front of it. It may itself be one of the changes."""
        used = {*re.findall(r"\w+", final), *self._changes} - {in_place_of}
        parts: list[str] = []
        for name, body in reversed(self._parts.items()):
            if name in used:
                used.update(re.findall(r"\w+", body))
                parts.append(f"{name} AS ({body})")
        return "WITH RECURSIVE\n" + ",\n".join(reversed(parts)) + "\n" + final if parts else final

    def key_fields(self, table: Table) -> str:
        if table not in self._key_fields:
            graph = self.scope.graph
            ends = [edge.parent for edge in graph.edges_from(table)]
            ends += [edge.child for edge in graph.edges_into(table)]
            names = [name for end in ends for name in end.columns if name in table.columns]
            names += self._carried.get(table, ())
            self._key_fields[table] = columns("t", dict.fromkeys([*IDENTITY, *names]))
        return self._key_fields[table]

    def scan(self, table: Table, *conditions: str | None) -> str:
        return f"FROM {table.name} AS t WHERE {all_of(*conditions, self.present)}"

    def fields(self, table: Table) -> list[str]:
        """What every set has of a row `t` that is read from its table."""
        fields = [self.key_fields(table), f"{self.scope.matched(table)} AS {MATCHED}"]
        if self.scope.keeps_alone(table):
            fields.append(f"{self.scope.passed_on(table)} AS {_PASSED_ON}")
        return fields

    def select(self, table: Table, *conditions: str | None, also: Sequence[str] = ()) -> str:
        return f"SELECT {', '.join([*self.fields(table), *also])} {self.scan(table, *conditions)}"

    def subset(self, table: Table, rows: str, *conditions: str) -> str:
        flags = [MATCHED, _PASSED_ON] if self.scope.keeps_alone(table) else [MATCHED]
        fields = ", ".join([self.key_fields(table), *(f"t.{flag}" for flag in flags)])
        return f"SELECT {fields} FROM {rows} AS t WHERE {all_of(*conditions)}"

    def passes_on(self, table: Table) -> str:
        """True for a row `t` of one of the table's sets that keeps all that it owns."""
        if self.scope.passed_on(table) == FALSE:
            return FALSE
        return f"t.{_PASSED_ON if self.scope.keeps_alone(table) else MATCHED}"

    def related(self, step: Step, rows: str) -> str:
        """True where `step` leads to the row `t` from one of `rows`."""
        return f"EXISTS (SELECT FROM {rows} AS s WHERE {self.scope.on(step)})"

    def partnered(self, step: Step, rows: str) -> str:
        """As `related`, for a place where it cannot become a join. It is hashed if it can be."""
        if not step.edge.operator:
            return self.related(step, rows)
        self.scope.rely_on(step.edge)
        source, target = step.ends
        where = stored_in("s", step.source, source.oids)
        listed = among(rows, target.columns, source.columns, where=where, equals=step.edge.operator)
        return all_of(stored_in("t", step.target, target.oids), listed)

    def has_related(self, step: Step, condition: str = TRUE) -> str:
        """True where `step` leads from the row `t` to a row that meets `condition`."""
        if condition == FALSE:
            return FALSE
        fields = columns("t", dict.fromkeys([*IDENTITY, *step.ends[1].columns]))
        return self.related(step.back, f"(SELECT {fields} {self.scan(step.target, condition)})")

    def places(self, table: Table, conditions: Sequence[str], sets: Sequence[str] = ()) -> str:
        """A set with the place of each row that meets a condition or is in a set. Rows may repeat.

        PostgreSQL cannot make joins of conditions that OR combines, so each gets a scan.
        """
        scans = [f"FROM ({rows}) AS t" for rows in sets] + [self.scan(table, c) for c in conditions]
        return self.add(
            "places", " UNION ALL ".join(f"SELECT t.tableoid, t.ctid {s}" for s in scans)
        )
