"""Sets of rows as common table expressions, and how a set spreads along relations.

A set's rows look like their table's: tableoid, ctid and the columns that relations compare. So a
statement grows with the number of relations, not with the number of paths through them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..base.sql import FALSE, TRUE, all_of, any_of, columns, identifier, not_true, operator
from ..model.catalog import Table
from ..model.relations import Step, by_target, components, steps_within, stored_in
from .hold_scope import HoldScope

IDENTITY = ("tableoid", "ctid")
MATCHED = '"#matched"'
# The rows that the caller passes in $3 and $4.
GIVEN = "(SELECT pg_catalog.unnest($3) AS tableoid, pg_catalog.unnest($4) AS ctid)"

_NO_LABEL = 'NULL::text[] COLLATE "C"'

# From this many keys into one table on, they are tested in one scan. A join for each would take
# several times the memory.
_MANY_KEYS = 4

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


class Move(NamedTuple):
    """In a walk from row to row: from a row in one numbered state to those in another."""

    source: int
    target: int
    # The rest of a query for the next rows `t`, from FROM on. It reads the row `known`.
    query: str
    # What the next rows carry as `known.label`. They are then told apart by that alone.
    label: str | None = None

    @property
    def fields(self) -> str:
        if self.label:
            return f"0::oid, '(0,0)'::tid, {self.label} COLLATE \"C\""
        return f"t.tableoid, t.ctid, {_NO_LABEL}"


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
        self._carried, self._is_batch = carried or {}, is_batch
        self.present = not_true(among(GIVEN)) if without_given else TRUE
        self._parts: dict[str, str] = {}
        self._changes: list[str] = []
        self._key_fields: dict[Table, str] = {}

    def add(self, purpose: str, body: str) -> str:
        """Name a set of rows. It is left out of the statement unless something reads it."""
        name = f"{purpose}_{len(self._parts) + 1}"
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

    def select(self, table: Table, *conditions: str | None, also: Sequence[str] = ()) -> str:
        fields = [self.key_fields(table), f"{self.scope.matched(table)} AS {MATCHED}", *also]
        return f"SELECT {', '.join(fields)} {self.scan(table, *conditions)}"

    def subset(self, table: Table, rows: str, *conditions: str) -> str:
        fields = f"{self.key_fields(table)}, t.{MATCHED}"
        return f"SELECT {fields} FROM {rows} AS t WHERE {all_of(*conditions)}"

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

        PostgreSQL cannot make joins of conditions that are put together with OR, so each gets a scan.
        """
        scans = [f"FROM ({rows}) AS t" for rows in sets] + [self.scan(table, c) for c in conditions]
        return self.add(
            "places", " UNION ALL ".join(f"SELECT t.tableoid, t.ctid {s}" for s in scans)
        )

    def spread(
        self,
        purpose: str,
        seeds: Mapping[Table, Sequence[str]],
        steps: Sequence[Step],
        *,
        lock: str = "",
    ) -> dict[Table, str]:
        """The seeds' rows and all that `steps` lead to from them, as one set for each table."""
        sets: dict[Table, str] = {}
        arriving = by_target(steps)
        for component in components([table for table in seeds if seeds[table]], steps):
            conditions = {table: self.arrivals(arriving[table], sets) for table in component}
            if inner := steps_within(component, arriving):
                starts = {t: self._starts(t, conditions[t], seeds.get(t, ())) for t in component}
                for table, rows in self.close_cycle(starts, inner).items():
                    sets[table] = self.add(purpose, self.select(table, fetched(table, rows)) + lock)
            else:
                (table,) = component
                body = self._gathered(table, conditions[table], seeds.get(table, ()), lock)
                sets[table] = self.add(purpose, body)
        return sets

    def arrivals(self, steps: Sequence[Step], sets: Sets) -> list[str]:
        """Conditions on the steps' one target. A step leads to each row that meets any of them."""
        alike: dict[object, list[Step]] = {}
        for step in (step for step in steps if step.source in sets):
            alike.setdefault(self._way_of(step), []).append(step)
        conditions = []
        for way, same in alike.items():
            if way in ("by index", "by hash") and len(same) >= _MANY_KEYS:
                test = self._in_index if way == "by index" else self.partnered
                conditions.append(any_of(*(test(step, sets[step.source]) for step in same)))
            elif len(same) > 1 and not same[0].down:
                conditions.append(self._referred_to(same, sets))
            else:
                conditions += [self.related(step, sets[step.source]) for step in same]
        return conditions

    def _way_of(self, step: Step) -> object:
        """The same for steps that one condition can serve."""
        edge = step.edge
        if not edge.operator:
            return step
        if not step.down:
            types = tuple(step.source.column(name).type for name in edge.child.columns)
            return edge.parent, edge.operator, types
        if not edge.is_indexed:
            return "by hash"
        is_scalar = not step.source.column(edge.parent.columns[0]).type.endswith("[]")
        return "by index" if self._is_batch and is_scalar and len(edge.child.columns) == 1 else step

    def _in_index(self, step: Step, rows: str) -> str:
        """As `related`. PostgreSQL can combine the indexes of several such tests."""
        self.scope.rely_on(step.edge)
        parent, child = step.ends
        keys = f"SELECT {columns('s', parent.columns)} FROM {rows} AS s"
        keys += f" WHERE {stored_in('s', step.source, parent.oids)}"
        listed = f"{columns('t', child.columns)} {step.edge.operator} ANY (ARRAY({keys}))"
        return all_of(stored_in("t", step.target, child.oids), listed)

    def _referred_to(self, steps: Sequence[Step], sets: Sets) -> str:
        """True where a row of any of the steps' sets refers to the row `t`."""
        keys = " UNION ALL ".join(
            f"SELECT {columns('s', step.edge.child.columns)} FROM {sets[step.source]} AS s"
            f" WHERE {stored_in('s', step.source, step.edge.child.oids)}"
            for step in steps
        )
        for step in steps:
            self.scope.rely_on(step.edge)
        edge = steps[0].edge
        pairs = zip(map(identifier, edge.parent.columns), map(identifier, edge.child.columns))
        equal = all_of(*(f"t.{parent} {edge.operator} s.{child}" for parent, child in pairs))
        is_referable = stored_in("t", steps[0].target, edge.parent.oids)
        return all_of(is_referable, f"EXISTS (SELECT FROM ({keys}) AS s WHERE {equal})")

    def _starts(self, table: Table, conditions: Sequence[str], seeds: Sequence[str]) -> str | None:
        return self.places(table, conditions, seeds) if conditions or seeds else None

    def _gathered(
        self, table: Table, conditions: Sequence[str], seeds: Sequence[str], lock: str
    ) -> str:
        # Fetching by place spares a sort and keeps the statement small, but reads every partition.
        if len(conditions) > 1 and len(table.family) == 1:
            return self.select(table, fetched(table, self.places(table, conditions, seeds))) + lock
        return union([*seeds, *(self.select(table, c) + lock for c in conditions)])

    def spread_within(
        self, purpose: str, within: Sets, seeds: Mapping[Table, str], steps: Sequence[Step]
    ) -> dict[Table, str]:
        """As `spread`, among rows that are known already. A seed is a condition on those."""
        sets: dict[Table, str] = {}
        arriving = by_target(steps)
        for component in components(seeds, steps):
            found = {
                table: self.reached_within(
                    within, table, arriving[table], sets, seeds.get(table, FALSE)
                )
                for table in component
            }
            inner = steps_within(component, arriving)
            starts = {t: self._starts(t, (), found[t]) for t in component} if inner else {}
            for table, rows in self.close_cycle(starts, inner, within).items():
                found[table] = [self.subset(table, within[table], among(rows))]
            sets |= {table: self.add(purpose, union(found[table])) for table in component}
        return sets

    def reached_within(
        self, within: Sets, table: Table, steps: Sequence[Step], sources: Sets, also: str = FALSE
    ) -> list[str]:
        """Queries for the table's known rows that a step leads to from `sources`, or meet `also`."""
        tests, selects = [also], []
        for step in (step for step in steps if step.source in sources):
            rows = sources[step.source]
            if step.edge.operator:
                tests.append(self.partnered(step, rows))
            else:
                selects.append(self.select(table, self.related(step, rows), among(within[table])))
        if any_of(*tests) != FALSE:
            selects.append(self.subset(table, within[table], any_of(*tests)))
        return selects

    def close_cycle(
        self,
        starts: Mapping[Table, str | None],
        steps: Sequence[Step],
        within: Sets | None = None,
        passes: Callable[[Step], str] = lambda step: TRUE,
    ) -> dict[Table, str]:
        """The places of all rows that the steps among these tables lead to, however often round."""
        if not steps:
            return {}
        state = {table: n for n, table in enumerate(starts)}
        moves = [
            Move(
                state[step.source],
                state[step.target],
                self.along(step, among(within[step.target]) if within else TRUE, passes(step)),
            )
            for step in steps
        ]
        walked = self.walk({state[t]: rows for t, rows in starts.items() if rows}, moves)
        return {table: in_state(walked, number) for table, number in state.items()}

    def along(self, step: Step, *conditions: str, source: Table | None = None) -> str:
        """The query of a move along a step. `source` is where the known row is read."""
        return f"FROM {(source or step.source).name} AS s, {step.target.name} AS t WHERE " + all_of(
            "s.ctid = known.ctid AND s.tableoid = known.tableoid",
            self.scope.on(step),
            self.present,
            *conditions,
        )

    def walk(self, starts: Mapping[int, str], moves: Sequence[Move]) -> str:
        """A set with each state and row that the moves lead to from these sets of rows."""
        first = " UNION ALL ".join(
            f"SELECT {state} AS n, tableoid, ctid, {_NO_LABEL} AS label FROM {rows} AS s"
            for state, rows in starts.items()
        )
        following = " UNION ALL ".join(
            f"SELECT {move.target}, {move.fields} {move.query} AND known.n = {move.source}"
            for move in moves
        )
        name = self.add("walk", "")
        # OFFSET keeps each move an index look-up from one known row.
        self._parts[name] = (
            f"({first}) UNION SELECT moved.* FROM {name} AS known,"
            f" LATERAL ({following} OFFSET 0) AS moved"
        )
        return name


def in_state(walked: str, state: int) -> str:
    return f"(SELECT tableoid, ctid FROM {walked} WHERE n = {state})"
