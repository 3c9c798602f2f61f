"""How a set of rows spreads along relations.

Each table gets one set, so a statement grows with the number of relations and not with the number
of paths through them. Relations that form a cycle are walked from row to row.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..base.sql import FALSE, TRUE, all_of, any_of, columns, identifier
from ..model.catalog import Table
from ..model.relations import Step, by_target, components, steps_within, stored_in
from .row_sets import Sets, Statement, among, fetched, union

_NO_LABEL = 'NULL::text[] COLLATE "C"'

# From this many keys into one table on, they are tested in one scan. A join for each would take
# several times the memory.
_MANY_KEYS = 4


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


def spread(
    statement: Statement,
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
        conditions = {table: ways_in(statement, arriving[table], sets) for table in component}
        if inner := steps_within(component, arriving):
            starts = {t: _starts(statement, t, conditions[t], seeds.get(t, ())) for t in component}
            for table, rows in close_cycle(statement, starts, inner).items():
                sets[table] = statement.add(
                    purpose, statement.select(table, fetched(table, rows)) + lock
                )
        else:
            (table,) = component
            body = _gathered(statement, table, conditions[table], seeds.get(table, ()), lock)
            sets[table] = statement.add(purpose, body)
    return sets


def ways_in(statement: Statement, steps: Sequence[Step], sets: Sets) -> list[str]:
    """Conditions on the steps' one target. A step leads to each row that meets any of them."""
    alike: dict[object, list[Step]] = {}
    for step in (step for step in steps if step.source in sets):
        alike.setdefault(_way_of(statement, step), []).append(step)
    conditions = []
    for way, same in alike.items():
        if way in ("by index", "by hash") and len(same) >= _MANY_KEYS:
            test = _in_index if way == "by index" else Statement.partnered
            conditions.append(any_of(*(test(statement, step, sets[step.source]) for step in same)))
        elif len(same) > 1 and not same[0].down:
            conditions.append(_referred_to(statement, same, sets))
        else:
            conditions += [statement.related(step, sets[step.source]) for step in same]
    return conditions


def _way_of(statement: Statement, step: Step) -> object:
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
    return "by index" if statement.is_batch and is_scalar and len(edge.child.columns) == 1 else step


def _in_index(statement: Statement, step: Step, rows: str) -> str:
    """As `related`. PostgreSQL can combine the indexes of several such tests."""
    statement.scope.rely_on(step.edge)
    parent, child = step.ends
    keys = f"SELECT {columns('s', parent.columns)} FROM {rows} AS s"
    keys += f" WHERE {stored_in('s', step.source, parent.oids)}"
    listed = f"{columns('t', child.columns)} {step.edge.operator} ANY (ARRAY({keys}))"
    return all_of(stored_in("t", step.target, child.oids), listed)


def _referred_to(statement: Statement, steps: Sequence[Step], sets: Sets) -> str:
    """True where a row of any of the steps' sets refers to the row `t`."""
    keys = " UNION ALL ".join(
        f"SELECT {columns('s', step.edge.child.columns)} FROM {sets[step.source]} AS s"
        f" WHERE {stored_in('s', step.source, step.edge.child.oids)}"
        for step in steps
    )
    for step in steps:
        statement.scope.rely_on(step.edge)
    edge = steps[0].edge
    pairs = zip(map(identifier, edge.parent.columns), map(identifier, edge.child.columns))
    equal = all_of(*(f"t.{parent} {edge.operator} s.{child}" for parent, child in pairs))
    is_referable = stored_in("t", steps[0].target, edge.parent.oids)
    return all_of(is_referable, f"EXISTS (SELECT FROM ({keys}) AS s WHERE {equal})")


def _starts(
    statement: Statement, table: Table, conditions: Sequence[str], seeds: Sequence[str]
) -> str | None:
    return statement.places(table, conditions, seeds) if conditions or seeds else None


def _gathered(
    statement: Statement, table: Table, conditions: Sequence[str], seeds: Sequence[str], lock: str
) -> str:
    # Fetching by place spares a sort and keeps the statement small, but reads every partition.
    if len(conditions) > 1 and len(table.family) == 1:
        return (
            statement.select(table, fetched(table, statement.places(table, conditions, seeds)))
            + lock
        )
    return union([*seeds, *(statement.select(table, c) + lock for c in conditions)])


def spread_within(
    statement: Statement,
    purpose: str,
    within: Sets,
    seeds: Mapping[Table, str],
    steps: Sequence[Step],
) -> dict[Table, str]:
    """As `spread`, among rows that are known already. A seed is a condition on those."""
    sets: dict[Table, str] = {}
    arriving = by_target(steps)
    for component in components(seeds, steps):
        found = {
            table: reached_within(
                statement, within, table, arriving[table], sets, seeds.get(table, FALSE)
            )
            for table in component
        }
        inner = steps_within(component, arriving)
        starts = {t: _starts(statement, t, (), found[t]) for t in component} if inner else {}
        for table, rows in close_cycle(statement, starts, inner, within).items():
            found[table] = [statement.subset(table, within[table], among(rows))]
        sets |= {table: statement.add(purpose, union(found[table])) for table in component}
    return sets


def reached_within(
    statement: Statement,
    within: Sets,
    table: Table,
    steps: Sequence[Step],
    sources: Sets,
    also: str = FALSE,
) -> list[str]:
    """Queries for the known rows that a step leads to from `sources`, or that meet `also`."""
    tests, selects = [also], []
    for step in (step for step in steps if step.source in sources):
        rows = sources[step.source]
        if step.edge.operator:
            tests.append(statement.partnered(step, rows))
        else:
            selects.append(
                statement.select(table, statement.related(step, rows), among(within[table]))
            )
    if any_of(*tests) != FALSE:
        selects.append(statement.subset(table, within[table], any_of(*tests)))
    return selects


def close_cycle(
    statement: Statement,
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
            along(statement, step, among(within[step.target]) if within else TRUE, passes(step)),
        )
        for step in steps
    ]
    walked = walk(statement, {state[t]: rows for t, rows in starts.items() if rows}, moves)
    return {table: in_state(walked, number) for table, number in state.items()}


def along(statement: Statement, step: Step, *conditions: str, source: Table | None = None) -> str:
    """The query of a move along a step. `source` is where the known row is read."""
    return f"FROM {(source or step.source).name} AS s, {step.target.name} AS t WHERE " + all_of(
        "s.ctid = known.ctid AND s.tableoid = known.tableoid",
        statement.scope.on(step),
        statement.present,
        *conditions,
    )


def walk(statement: Statement, starts: Mapping[int, str], moves: Sequence[Move]) -> str:
    """A set with each state and row that the moves lead to from these sets of rows."""
    first = " UNION ALL ".join(
        f"SELECT {state} AS n, tableoid, ctid, {_NO_LABEL} AS label FROM {rows} AS s"
        for state, rows in starts.items()
    )
    following = " UNION ALL ".join(
        f"SELECT {move.target}, {move.fields} {move.query} AND known.n = {move.source}"
        for move in moves
    )
    # OFFSET keeps each move an index look-up from one known row.
    return statement.add(
        "walk",
        f"({first}) UNION SELECT moved.* FROM {statement.next_name('walk')} AS known,"
        f" LATERAL ({following} OFFSET 0) AS moved",
    )


def in_state(walked: str, state: int) -> str:
    return f"(SELECT tableoid, ctid FROM {walked} WHERE n = {state})"
