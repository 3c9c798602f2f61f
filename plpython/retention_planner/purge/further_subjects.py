"""The subjects of changed rows beyond their table's first, as further rows of retention._change.

Such a row has no `affected`. It belongs to the record that has its target and action, and has the
ids of one kind. Without a kind it says that the record may not name all its subjects.

Each changed row, the origin, is followed up to all rows that it belongs to. There is one set for
each table on the way, so the query grows with the relations and not with the paths through them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..base.sql import FALSE, TRUE, all_of, any_of, columns, identifier, literal
from ..model.catalog import Table
from ..model.relations import Step, by_target, components, steps_within, stored_in
from ..rules.effects import ORIGIN, key_name, name_fields, subject_names
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, among_any, padded, union_all
from ..rules.spreading import along
from ..rules.whose import Name, whose_in

# The number of the origin's record, its place, and how many changed rows it stands for.
_CARRIED = ("#line", *ORIGIN, "#rows")
_KNOWN = ", ".join(map(identifier, _CARRIED))

# Each row of a chain belongs to all before it, so following every chain to its end would take
# quadratic time. A cycle of keys is followed for this many steps a row, and so many more in all.
_STEPS_PER_ROW = 32
_SPARE_STEPS = 10_000


class Source(NamedTuple):
    """Rows for one record of the audit, with the fields of `subject_field`."""

    target: str
    action: str
    table: Table
    rows: str


class Counted(NamedTuple):
    """Children that are only counted, and then deleted by their foreign key."""

    step: Step
    # A set of one row with their number `n`. With `parents` it also has arrays: the
    # `parent_fields`, and the `counts` for each element, unless that is 1.
    total: str
    # None if the parents belong to no subject.
    parents: str | None


def parent_fields(scope: RemovalScope, step: Step) -> Sequence[str]:
    """A parent's only id, or else its place, by which all its subjects can be found."""
    if whose_in(scope).has_further(step.source):
        return [identifier(name) for name in ORIGIN]
    return list(name_fields(scope, step.source))


class _Label(NamedTuple):
    """One subject's ids in a set."""

    name: Name
    field: str
    rows: str
    # Whether the record has these ids already.
    is_recorded: bool


def change_row(
    target: str, action: str, affected: str, kind: str, arrays: Mapping[str, str]
) -> str:
    """The select list of one retention._change. `arrays` are by element type, and "counts"."""
    fields = [
        f"{target}::text",
        f"{action}::text",
        f"{affected}::bigint",
        f"{kind}::text",
        *(arrays.get(element, f"NULL::{element}[]") for element in ("uuid", "bigint", "text")),
        arrays.get("counts", "NULL::bigint[]"),
    ]
    return f"SELECT {', '.join(fields)}"


def further_subjects(
    scope: RemovalScope, sources: Sequence[Source], counted: Sequence[Counted]
) -> list[str]:
    """At most one query."""
    # An owner that changes meanwhile cannot make the batch wrong, so this needs no newer snapshot.
    had_read_unlocked_rows = scope.has_read_unlocked_rows
    query = _Search(scope, sources, [c for c in counted if c.parents]).query()
    scope.has_read_unlocked_rows = had_read_unlocked_rows
    return [query] if query else []


class _Search:
    def __init__(
        self, scope: RemovalScope, sources: Sequence[Source], counted: Sequence[Counted]
    ) -> None:
        self._scope, self._whose, self._statement = scope, whose_in(scope), Statement(scope)
        self._sources, self._counted = sources, counted
        lines = [(s.target, s.action) for s in sources]
        lines += [(scope.name_of(c.step.target), "cascade") for c in counted]
        self._lines = {line: number for number, line in enumerate(dict.fromkeys(lines), 1)}
        parents = (s for s in sources if s.table in scope.parent_tables)
        self._removed = [(s.table, s.rows) for s in parents if s.action in ("delete", "cascade")]
        # For each table, the sets from which its steps lead further up.
        self._sets: dict[Table, list[str]] = {}
        self._labels: dict[str, list[_Label]] = {}
        # For each table in a cycle, a test of whether the walk ran out of steps.
        self._cut_short: dict[Table, str] = {}

    def query(self) -> str | None:
        for alike in self._alike_sources():
            table = alike[0].table
            fields = ", ".join(subject_names(self._scope, table))
            rows = union_all(
                f"SELECT {self._lines[s.target, s.action]} AS line, {fields} FROM {s.rows} AS t"
                for s in alike
            )
            origins = self._origins(table, "t.line", "1::bigint", f"({rows}) AS t")
            self._note(table, origins, are_changed=True)
        siblings: dict[str | None, list[Counted]] = {}
        for count in self._counted:
            siblings.setdefault(count.parents, []).append(count)
        reports = [report for alike in siblings.values() for report in self._by_parents(alike)]
        self._climb()
        reports += [
            self._by_kind(kind, labels)
            for kind, labels in self._labels.items()
            if not all(label.is_recorded for label in labels)
        ]
        reports += self._gaps()
        final = "\nUNION ALL ".join(reports)
        return f"SELECT * FROM ({self._statement.text(final)}) AS further" if reports else None

    def _alike_sources(self) -> list[list[Source]]:
        """Sibling tables with the same subjects and keys are followed up as one, to save memory."""
        alike: dict[object, list[Source]] = {}
        for source in (s for s in self._sources if self._whose.has_further(s.table)):
            alike.setdefault(self._shape_of(source.table), []).append(source)
        return list(alike.values())

    def _shape_of(self, table: Table) -> object:
        steps, names = self._whose.above(table), self._whose.names(table)
        if len(steps) != 1 or len(table.family) > 1:
            return table
        step, edge = steps[0], steps[0].edge
        if (
            edge.author
            or not edge.operator
            or len(set(edge.child.columns)) < len(edge.child.columns)
        ):
            return table
        return (
            (step.target, edge.parent, edge.operator, edge.owns),
            tuple(table.column(name).type for name in edge.child.columns),
            frozenset(self._whose.repeated_by(step)),
            tuple((name.kind, name.id.type, name.is_first) for name in names),
        )

    def _line_of(self, count: Counted) -> int:
        return self._lines[self._scope.name_of(count.step.target), "cascade"]

    def _report(self, kind: str, arrays: Mapping[str, str]) -> str:
        target, action = (
            f"(ARRAY[{', '.join(map(literal, texts))}]::text[])[line]"
            for texts in zip(*self._lines)
        )
        return change_row(target, action, "NULL", kind, arrays)

    def _by_parents(self, counted: Sequence[Counted]) -> list[str]:
        """Counted children of one set of parents. Each parent is the origin of all its own."""
        step, parents = counted[0].step, counted[0].parents
        totals = union_all(
            f"SELECT {self._line_of(count)} AS line, * FROM {count.total}" for count in counted
        )
        if not self._whose.has_further(step.source):
            # With one id for each parent, no child can be counted twice.
            return [
                self._report(
                    literal(name.kind),
                    {name.element: f"{field}::{name.element}[]", "counts": "counts"},
                )
                + f" FROM ({totals} OFFSET 0) AS t WHERE n > 0"
                for field, name in name_fields(self._scope, step.source).items()
            ]
        table, place = map(identifier, ORIGIN)
        each = (
            f"(SELECT line, pg_catalog.unnest(counts) AS n, pg_catalog.unnest({table}) AS rel,"
            f" pg_catalog.unnest({place}) AS tid FROM ({totals} OFFSET 0) AS t) AS c"
            f" JOIN {parents} AS t ON (t.{table}, t.{place}) = (c.rel, c.tid)"
        )
        self._note(step.source, self._origins(step.source, "c.line", "coalesce(c.n, 1)", each))
        return []

    def _origins(self, table: Table, line: str, weight: str, source: str) -> str:
        keys = enumerate(self._whose.key_columns(table))
        fields = [
            f'{line} AS "#line"',
            columns("t", ORIGIN),
            f'{weight} AS "#rows"',
            f"{columns('t', ORIGIN[:1])} AS tableoid",
            *(f"t.{key_name(number)} AS {identifier(key)}" for number, key in keys),
            *(f"t.{field}" for field in name_fields(self._scope, table)),
        ]
        return self._statement.add("origin", f"SELECT {', '.join(fields)} FROM {source}")

    def _note(
        self, table: Table, rows: str, are_changed: bool = False, by: Sequence[Step] = ()
    ) -> None:
        """`by` are the steps that led to the rows. An id that all their keys have is known."""
        self._sets.setdefault(table, []).append(rows)
        repeated = [self._whose.repeated_by(step) for step in by]
        known = set.intersection(*repeated) if repeated else set()
        for field, name in name_fields(self._scope, table).items():
            if are_changed or (name.passes_on and (name.kind, name.id.column) not in known):
                label = _Label(name, field, rows, is_recorded=are_changed and name.is_first)
                self._labels.setdefault(name.kind, []).append(label)

    def _climb(self) -> None:
        tables = dict.fromkeys(t for table in self._sets for t in self._whose.with_all_above(table))
        steps = [s for table in tables for s in self._whose.above(table) if self._open(s) != FALSE]
        arriving = by_target(steps)
        for component in components(list(self._sets), steps):
            joins = {table: self._joins_into(arriving[table]) for table in component}
            if (inner := steps_within(component, arriving)) and any(joins.values()):
                joins = self._round_cycle(joins, inner)
            for table in (table for table in component if joins[table]):
                self._note(table, self._read(table, joins[table]), by=arriving[table])

    def _open(self, step: Step) -> str:
        """A parent `t` that does not own its children counts only if it took them along."""
        return TRUE if step.edge.owns else among_any(step.target, self._removed)

    def _joins_into(self, steps: Sequence[Step]) -> list[str]:
        """The ends of queries that pair origins `s` with rows `t`. Like keys share one join."""
        alike: dict[object, list[Step]] = {}
        for step in (step for step in steps if step.source in self._sets):
            edge, way = step.edge, object()
            if edge.operator:
                types = tuple(step.source.column(name).type for name in edge.child.columns)
                way = edge.parent, edge.operator, edge.owns, types
            alike.setdefault(way, []).append(step)
        return [join for same in alike.values() for join in self._joins(same)]

    def _joins(self, steps: Sequence[Step]) -> list[str]:
        first, edge = steps[0], steps[0].edge
        if not edge.operator:
            condition = all_of(self._scope.on(first), self._open(first))
            return [
                f"{self._paired(rows, first.target)} WHERE {condition}"
                for rows in self._sets[first.source]
            ]
        for step in steps:
            self._scope.rely_on(step.edge)
        keys = " UNION ALL ".join(
            f"SELECT {columns('s', (*_CARRIED, *step.edge.child.columns))} FROM {rows} AS s"
            f" WHERE {stored_in('s', step.source, step.edge.child.oids)}"
            for step in steps
            for rows in self._sets[step.source]
        )
        pairs = zip(map(identifier, edge.parent.columns), map(identifier, edge.child.columns))
        condition = all_of(
            *(f"t.{parent} {edge.operator} s.{child}" for parent, child in pairs),
            stored_in("t", first.target, edge.parent.oids),
            self._open(first),
        )
        return [f"{self._paired(f'({keys})', first.target)} WHERE {condition}"]

    def _paired(self, origins: str, table: Table) -> str:
        if owners := self._scope.possible_owners(table):
            return f"FROM {padded(origins)} AS s, {padded(owners)} AS t"
        return f"FROM {origins} AS s, {table.name} AS t"

    def _read(self, table: Table, joins: Sequence[str]) -> str:
        fields = [
            columns("s", _CARRIED),
            columns("t", ("tableoid", "ctid", *self._whose.key_columns(table))),
            *(f"{name.sql} AS {field}" for field, name in name_fields(self._scope, table).items()),
        ]
        rows = " UNION ALL ".join(f"SELECT {', '.join(fields)} {join}" for join in joins)
        if self._whose.above(table) and (len(joins) > 1 or " UNION ALL " in joins[0]):
            # Several ways can lead to one row, and would multiply with each further table.
            rows = f"SELECT DISTINCT ON ({_KNOWN}, tableoid, ctid) * FROM ({rows}) AS t"
        return self._statement.add("above", rows)

    def _round_cycle(
        self, joins: Mapping[Table, Sequence[str]], inner: Sequence[Step]
    ) -> dict[Table, list[str]]:
        """As `joins`, with all rows that the steps among these tables lead on to."""
        statement, state = self._statement, {table: n for n, table in enumerate(joins)}
        first = " UNION ALL ".join(
            f"SELECT {columns('s', _CARRIED)}, {state[table]} AS n, t.tableoid, t.ctid {join}"
            for table in joins
            for join in joins[table]
        )
        entered = statement.add("entered", first)
        moves = " UNION ALL ".join(
            f"SELECT {state[step.target]}, t.tableoid, t.ctid"
            f" {along(statement, step, self._open(step))} AND known.n = {state[step.source]}"
            for step in inner
        )
        endless = statement.add(
            "round",
            f"SELECT * FROM {entered} UNION SELECT {columns('known', _CARRIED)}, moved.*"
            f" FROM {statement.next_name('round')} AS known, LATERAL ({moves} OFFSET 0) AS moved",
        )
        most = f"(SELECT {_STEPS_PER_ROW} * count(*) + {_SPARE_STEPS} FROM {entered})"
        walked = statement.add("climbed", f"SELECT * FROM {endless} LIMIT {most}")
        self._cut_short |= dict.fromkeys(joins, f"(SELECT count(*) FROM {walked}) = {most}")
        return {
            table: [
                f"FROM (SELECT * FROM {walked} WHERE n = {state[table]}) AS s, {table.name} AS t"
                " WHERE t.ctid = s.ctid AND t.tableoid = s.tableoid"
            ]
            for table in joins
        }

    def _by_kind(self, kind: str, labels: Sequence[_Label]) -> str:
        """Each origin counts once for an id, however many of its subjects and owners have it."""
        elements = sorted({label.name.element for label in labels})
        common = elements[0] if len(elements) == 1 else "text"
        collation = ' COLLATE "C"' if common == "text" else ""
        ids = union_all(
            f"SELECT {_KNOWN}, {label.field}::{common}{collation} AS id,"
            f" {elements.index(label.name.element)} AS element,"
            f" {TRUE if label.is_recorded else FALSE} AS is_recorded FROM {label.rows} AS t"
            for label in labels
        )
        # Where a text and a typed id are spelt alike, the typed one is found by more spellings.
        typed = f"min(nullif(element, {elements.index('text')}))" if "text" in elements else None
        element = f"coalesce({typed}, min(element))" if typed else "min(element)"
        once = (
            f'SELECT "#line" AS line, "#rows" AS n, id, {element} AS element FROM ({ids}) AS t'
            f" WHERE id IS NOT NULL GROUP BY {_KNOWN}, id HAVING NOT bool_or(is_recorded)"
        )
        sums = f"SELECT line, element, id, sum(n)::bigint AS n FROM ({once}) AS t GROUP BY 1, 2, 3"
        arrays = {
            name: f"pg_catalog.array_agg(id::{name}) FILTER (WHERE element = {number})"
            for number, name in enumerate(elements)
        }
        report = self._report(literal(kind), {**arrays, "counts": "pg_catalog.array_agg(n)"})
        return f"{report} FROM ({sums}) AS t GROUP BY line, element"

    def _gaps(self) -> list[str]:
        """A query for the records that may lack a subject, if any can."""
        lines = [(self._lines[s.target, s.action], s.table, s.rows) for s in self._sources]
        lines += [(self._line_of(c), c.step.source, c.parents or "") for c in self._counted]
        gaps = []
        for line, start, rows in lines:
            tests = [
                TRUE if self._whose.is_unreadable(table) else self._cut_short.get(table)
                for table in self._whose.with_all_above(start)
            ]
            if (lacks := any_of(*tests)) != FALSE:
                has_rows = f"EXISTS (SELECT FROM {rows} AS t)"
                gaps.append(f"SELECT {line} AS line WHERE {all_of(has_rows, lacks)}")
        return [f"{self._report('NULL', {})} FROM ({' UNION '.join(gaps)}) AS t"] if gaps else []
