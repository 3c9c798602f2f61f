"""Sets of rows as common table expressions, and tests of whether a row is in one.

A set's rows look like their table's: tableoid, ctid and the columns that relations compare.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ..base.sql import FALSE, TRUE, all_of, any_of, columns, identifier, not_true, operator
from ..model.catalog import Table
from ..model.edges import Edge
from ..model.expression import with_aliases
from ..model.relations import Step, stored_in
from .hold_scope import HoldScope

IDENTITY = ("tableoid", "ctid")
# A hold or a minimum names the row itself. A minimum need not pass that on to what the row owns.
MATCHED = '"#matched"'
_PASSED_ON = '"#passed_on"'
# The rows that the caller passes in $3 and $4.
GIVEN = "(SELECT pg_catalog.unnest($3) AS tableoid, pg_catalog.unnest($4) AS ctid)"

# No rows, of which PostgreSQL expects a hundred.
_PADDING = "pg_catalog.json_array_elements('[]') AS padding"

_MOST_MERGED = 32

Sets = Mapping[Table, str]


def padded(rows: str) -> str:
    """The same rows, for a join that no index may serve.

    Where PostgreSQL expects one row on either side, it compares every row with every other. With
    a hundred it hashes one side, so wrong statistics cannot make the time quadratic.
    """
    return f"(SELECT s.* FROM {rows} AS s FULL JOIN {_PADDING} ON false OFFSET 0)"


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


def has_partner(edge: Edge, rows: str, *, down: bool, where: str = TRUE) -> str:
    """True where `rows` has a parent of the row `t`, or unless `down` a child."""
    theirs, own = (edge.parent, edge.child) if down else (edge.child, edge.parent)
    if edge.operator:
        return among(rows, own.columns, theirs.columns, where=where, equals=edge.operator)
    joined = with_aliases(edge.condition, {"p": "s", "c": "t"} if down else {"p": "t", "c": "s"})
    return f"EXISTS (SELECT FROM {rows} AS s WHERE {all_of(joined, where)})"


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


def union_all(selects: Iterable[str]) -> str:
    """PostgreSQL merges the parts into one query, which for many takes quadratic memory."""
    parts = list(selects)
    if len(parts) > _MOST_MERGED:
        parts = [f"({part} OFFSET 0)" for part in parts]
    return " UNION ALL ".join(parts)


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
        self._padded: dict[str, str] = {}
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
                words = set(re.findall(r"\w+", body))
                used.update(words)
                # A reader's conditions would lower the padded estimate again.
                is_padded = _PADDING in body or not words.isdisjoint(self._padded.values())
                parts.append(f"{name} AS {'MATERIALIZED ' if is_padded else ''}({body})")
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
        if step.edge.operator and self.scope.is_underestimated(step.target):
            return self.partnered(step, rows)
        joined = self._exists(step, self.leading(step, rows))
        return self._in_table(step.target, step.ends[1].columns, joined)

    def _exists(self, step: Step, rows: str) -> str:
        return f"EXISTS (SELECT FROM {rows} AS s WHERE {self.scope.on(step)})"

    def is_looked_up(self, step: Step) -> bool:
        """Whether PostgreSQL can be relied on to find the step's targets by an index."""
        has_index = step.edge.is_indexed if step.down else step.edge.is_key
        return has_index and not self.scope.is_underestimated(step.target)

    def leading(self, step: Step, rows: str) -> str:
        """A set from which `step` is to be followed by a join."""
        if self.is_looked_up(step):
            return rows
        if rows not in self._parts:
            return padded(rows)
        # Many steps can lead from one set, and each padding of its own would take memory.
        if rows not in self._padded:
            self._padded[rows] = self.add("padded", padded(rows))
        return self._padded[rows]

    def joinable(self, table: Table, names: Sequence[str], condition: str = TRUE) -> str:
        """Some columns of a table's rows, to be joined with a `leading` set."""
        fields = columns("t", dict.fromkeys([*IDENTITY, *names]))
        rows = f"(SELECT {fields} {self.scan(table, condition)})"
        return padded(rows) if self.scope.is_underestimated(table) else rows

    def members(self, table: Table, names: Sequence[str], keys: str) -> str:
        """As `in_groups`, for a scan of the table itself."""
        keys = padded(keys) if self.scope.is_underestimated(table) else keys
        return self._in_table(table, names, in_groups(table, names, keys))

    def _in_table(self, table: Table, names: Sequence[str], joined: str) -> str:
        """`joined` is a join on these columns of `t`. Return it for a scan of the table itself."""
        if not self.scope.is_underestimated(table):
            return joined
        rows = f"(SELECT t.tableoid, t.ctid FROM {self.joinable(table, names)} AS t WHERE {joined})"
        return fetched(table, rows)

    def partnered(self, step: Step, rows: str) -> str:
        """As `related`, for a place where it cannot become a join. It is hashed if it can be."""
        self.scope.rely_on(step.edge)
        source, target = step.ends
        where = stored_in("s", step.source, source.oids)
        listed = has_partner(step.edge, rows, down=step.down, where=where)
        return all_of(stored_in("t", step.target, target.oids), listed)

    def has_related(self, step: Step, condition: str = TRUE) -> str:
        """True where `step` leads from the row `t` to a row that meets `condition`."""
        if condition == FALSE:
            return FALSE
        return self._exists(step.back, self.joinable(step.target, step.ends[1].columns, condition))

    def having_related(self, step: Step, rows: str, condition: str) -> str:
        """A query for the set's rows from which `step` leads to one that meets `condition`."""
        # COALESCE hides the condition from statistics by which no row may meet it.
        hidden = condition if condition == TRUE else f"coalesce({condition}, false)"
        return self.subset(step.source, self.leading(step, rows), self.has_related(step, hidden))

    def places(self, table: Table, conditions: Sequence[str], sets: Sequence[str] = ()) -> str:
        """A set with the place of each row that meets a condition or is in a set. Rows may repeat.

        PostgreSQL cannot make joins of conditions that OR combines, so each gets a scan.
        """
        scans = [f"FROM ({rows}) AS t" for rows in sets] + [self.scan(table, c) for c in conditions]
        return self.add(
            "places", " UNION ALL ".join(f"SELECT t.tableoid, t.ctid {s}" for s in scans)
        )
