"""Rows that would go in one statement do not protect each other.

A child that refers to a row is no obstacle if it goes too. That holds only as long as it really
does, so each row that stays is followed to the rows that it then keeps, and so on to the end.
"""

from __future__ import annotations

from ..base.sql import FALSE, TRUE, all_of, any_of, identifier, is_true, not_true, operator
from ..model.catalog import Table
from ..model.relations import Step, reachable
from .removal_scope import RemovalScope
from .row_sets import Sets, Statement, among, fetched, union
from .selectors import ByRank
from .spreading import Move, along, close_cycle, in_state, walk

# The walk visits rows that cannot be removed, rows that are left over, groups, and their members.
_BLOCKED, _LEFT, _GROUP, _MEMBER = "blocked", "left", "group", "member"


def refers(scope: RemovalScope, step: Step) -> str:
    """True for a child `t` that keeps its parent for as long as it is there."""
    return TRUE if step.edge.action == "protect" else scope.still_kept(step)


def may_be_candidate(scope: RemovalScope, step: Step) -> bool:
    """Whether a child that keeps its parent could be one of the rows that the policy selects."""
    return bool(step.target.family & scope.table.family) and _is_excusable(scope, step)


def may_be_taken_along(scope: RemovalScope, step: Step) -> bool:
    """Whether such a child could go by a cascade. RESTRICT and links do not count on that."""
    return (
        step.edge.action != "cascade"
        and not step.edge.insists
        and step.target in scope.surely_taken_along
        and _is_excusable(scope, step)
    )


def _is_excusable(scope: RemovalScope, step: Step) -> bool:
    # A foreign key notices if a trigger keeps the child after all. Nothing else would.
    is_checked = step.edge.is_key and step.edge.action == "protect"
    can_veto = any(table.can_veto for table in scope.removed_from)
    return (is_checked or not can_veto) and refers(scope, step) != FALSE


def with_referrers(statement: Statement, scope: RemovalScope, rows: str) -> str:
    """A set of these rows of the policy's table, and of the candidates that must go with them."""
    table, selector = scope.table, scope.selector
    steps = [s for s in scope.steps if s.source is s.target is table and may_be_candidate(scope, s)]
    if not steps or isinstance(selector, ByRank):
        return rows
    is_selected = is_true(selector.row_test)
    referring = close_cycle(statement, {table: rows}, steps, passes=lambda step: is_selected)
    more = selector.candidates(statement, all_of(fetched(table, referring[table]), is_selected))
    return statement.add("asked", union([statement.subset(table, part) for part in (rows, more)]))


class Together:
    def __init__(
        self, statement: Statement, scope: RemovalScope, candidates: str, reach: Sets
    ) -> None:
        """`reach` has the candidates and all that they would take along."""
        self._statement, self._scope = statement, scope
        self._candidates, self._reach = candidates, reach
        self._own = dict.fromkeys(s for s in scope.steps if may_be_candidate(scope, s))
        self._along = dict.fromkeys(s for s in scope.steps if may_be_taken_along(scope, s))
        self.steps = [*self._own, *self._along]
        self._states: dict[tuple[str, Table], int] = {}
        # A candidate that stays only with its group does not stop a cascade that may take it.
        self._staying = _MEMBER if scope.policy.group_by else _BLOCKED

    def stays_behind(self, step: Step) -> str:
        """True for a child `t` that keeps its parent, and could not go with it."""
        goes = any_of(
            among(self._candidates) if step in self._own else FALSE,
            among(self._reach[step.target]) if step in self._along else FALSE,
        )
        return all_of(refers(self._scope, step), not_true(goes))

    def blocked(self, obstructed: str) -> str:
        """The candidates in `obstructed`, and all others that cannot go without one of them."""
        table = self._scope.table
        start = {self._state(_BLOCKED, table): obstructed}
        moves = [
            *self._to_kept_parents(),
            *self._to_removers(),
            *self._to_left(),
            *self._to_group(),
        ]
        return in_state(walk(self._statement, start, moves), self._state(self._staying, table))

    def _state(self, kind: str, table: Table) -> int:
        return self._states.setdefault((kind, table), len(self._states))

    def _up(self, state: int, child: Table, step: Step, keeps: str = TRUE) -> Move:
        statement = self._statement
        if keeps != TRUE:
            # The test is written for a row `t`, and here the child is `s`.
            same = "t.ctid = s.ctid AND t.tableoid = s.tableoid"
            keeps = f"EXISTS (SELECT {statement.scan(child, same, keeps)} OFFSET 0)"
        query = along(statement, step.back, keeps, among(self._reach[step.source]), source=child)
        return Move(state, self._state(_BLOCKED, step.source), query)

    def _to_kept_parents(self) -> list[Move]:
        scope = self._scope
        own = self._state(self._staying, scope.table)

        def referrers(step: Step) -> Table:
            """The candidates that have the key: it may belong to one partition or heir alone."""
            return scope.table if scope.table.family <= step.target.family else step.target

        return [self._up(own, referrers(step), step, refers(scope, step)) for step in self._own] + [
            self._up(self._state(_LEFT, step.target), step.target, step, refers(scope, step))
            for step in self._along
        ]

    def _to_removers(self) -> list[Move]:
        """A row that cannot be removed blocks each row whose removal would take it."""
        above = self._cascades_above([step.source for step in self.steps])
        return [self._up(self._state(_BLOCKED, s.target), s.target, s) for s in above]

    def _to_left(self) -> list[Move]:
        """What a staying candidate would have taken along is left."""
        table = self._scope.table
        return [
            Move(self._state(kind, step.source), self._state(_LEFT, step.target), query)
            for step in self._cascades_above([step.target for step in self._along])
            for query in [along(self._statement, step)]
            for kind in ((_LEFT, self._staying) if step.source is table else (_LEFT,))
        ]

    def _cascades_above(self, tables: list[Table]) -> list[Step]:
        cascades = self._scope.steps_that("cascade")
        parents: dict[Table, list[Table]] = {}
        for step in cascades:
            parents.setdefault(step.target, []).append(step.source)
        above = reachable(tables, parents)
        return [step for step in cascades if step.target in above]

    def _to_group(self) -> list[Move]:
        """A blocked member keeps its group. Going by its key visits each member only once."""
        statement, table = self._statement, self._scope.table
        group = [table.column(name) for name in self._scope.policy.group_by]
        if not group:
            return []
        row, key, member = (self._state(kind, table) for kind in (_BLOCKED, _GROUP, _MEMBER))
        label = ", ".join(f"t.{identifier(column.name)}::text" for column in group)
        same = [
            f"{c.expression.sql} {operator(c.operators, '=')}"
            f' (known.label[{n}] COLLATE "default")::{c.type}'
            for n, c in enumerate(group, 1)
        ]
        is_known = "t.ctid = known.ctid AND t.tableoid = known.tableoid"
        return [
            Move(row, member, statement.scan(table, is_known)),
            Move(row, key, statement.scan(table, is_known), f"ARRAY[{label}]"),
            Move(key, member, statement.scan(table, *same, among(self._candidates))),
        ]
