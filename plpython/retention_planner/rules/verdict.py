"""Which candidates are held, which are protected, and which may go. Nothing else decides that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..base.sql import FALSE, all_of, any_of, is_true, not_true
from ..model.catalog import Table
from ..model.relations import Step, stored_in
from .hold_scope import HoldScope
from .removal_scope import RemovalScope
from .row_sets import MATCHED, Sets, Statement, among, among_groups, fetched
from .spreading import reached_within, spread, spread_within
from .together import Together

HELD = '"#held"'
PROTECTED = '"#protected"'
_FROZEN = '"#frozen"'


class Verdict(NamedTuple):
    # The candidates, each with HELD and PROTECTED. `judge` counts a minimum as a hold.
    judged: str
    # Those that are neither.
    going: str
    # The sets whose rows must not change between this verdict and the removal.
    relied_on: tuple[str, ...]


def owner_steps(scope: HoldScope, tables: Sequence[Table]) -> list[Step]:
    steps, queue, seen = [], list(tables), set(tables)
    for table in queue:
        for step in scope.covering_owners(table):
            steps.append(step)
            if step.target not in seen:
                seen.add(step.target)
                queue.append(step.target)
    return steps


def covered_through_owners(
    statement: Statement, rows: Mapping[Table, Sequence[str]], lock: str = ""
) -> tuple[Sets, Sets]:
    """Return `rows` with all their owners, and those of them that are or have a kept owner."""
    steps = owner_steps(statement.scope, list(rows))
    seeds = {t: [statement.subset(t, name) for name in names] for t, names in rows.items()}
    owners = spread(statement, "owner", seeds, steps, lock=lock)
    passing = {table: statement.passes_on(table) for table in owners}
    matches = {table: test for table, test in passing.items() if test != FALSE}
    down = [step.back for step in steps]
    return owners, spread_within(statement, "covered", owners, matches, down)


def sole_route(scope: RemovalScope, table: Table) -> Step | None:
    """The one foreign key through which all of a table's rows are reached, if there is one."""
    routes = scope.steps_into(table)
    if table is scope.table or len(routes) != 1 or not routes[0].edge.has_one_parent:
        return None
    return routes[0] if routes[0].edge.action == "cascade" else None


def has_other_owners(scope: RemovalScope, table: Table) -> bool:
    """Whether a hold could cover its rows without covering the parent that leads to them."""
    route = sole_route(scope, table)
    return any(not route or step.edge != route.edge for step in scope.covering_owners(table))


def is_checked_on_delete(scope: RemovalScope, table: Table) -> bool:
    """Whether the row alone decides, so that testing what DELETE returns can replace a lock."""
    is_leaf = table not in scope.parent_tables
    return is_leaf and bool(sole_route(scope, table)) and not has_other_owners(scope, table)


def must_stay(scope: RemovalScope, table: Table) -> str:
    """True for a child `t` that was not locked, and has since become one that must stay."""
    route = sole_route(scope, table)
    if route and is_checked_on_delete(scope, table):
        return is_true(any_of(scope.matched(table), scope.still_kept(route)))
    return FALSE


def is_related(scope: RemovalScope, table: Table) -> bool:
    """Whether it matters to other rows which of this table's are removed."""
    readers = scope.read_after_removal
    return table in scope.parent_tables or not readers.isdisjoint(table.family)


def judge(
    statement: Statement, scope: RemovalScope, candidates: str, *, lock: bool = False
) -> Verdict:
    """With `lock`, reading the sets in `relied_on` locks their rows, parents first."""

    def locking(mode: str) -> str:
        return f" FOR {mode} OF t" if lock else ""

    cascades = scope.steps_that("cascade")
    start = {scope.table: [statement.subset(scope.table, candidates)]}
    reach = spread(statement, "reach", start, cascades, lock=locking("UPDATE"))
    nulled = {
        step: statement.add(
            "nulled",
            statement.select(
                step.target,
                statement.related(step, reach[step.source]),
                also=[f"{scope.frozen(step.target, step.edge.unsets)} AS {_FROZEN}"],
            )
            + locking("NO KEY UPDATE"),
        )
        for step in scope.steps_that("set_null")
    }
    touched: dict[Table, list[str]] = {}
    for table, rows in [*reach.items(), *((step.target, rows) for step, rows in nulled.items())]:
        if has_other_owners(scope, table):
            touched.setdefault(table, []).append(rows)
    owners, covered = covered_through_owners(statement, touched, locking("SHARE"))

    def is_covered(table: Table, by_itself: str) -> str:
        if table not in touched or table not in covered:
            return by_itself
        if not scope.keeps_alone(table):
            return among(covered[table])
        # What a row passes on need not bind the row, as when its minimum lets a column be cleared.
        down = [step.back for step in scope.covering_owners(table)]
        inherited = reached_within(statement, owners, table, down, covered)
        return any_of(by_itself, *(among(statement.add("inherited", rows)) for rows in inherited))

    held = _Obstacles(statement, scope, reach)
    protected = _Obstacles(statement, scope, reach)
    for table in reach:
        held.add(
            table, is_covered(table, FALSE if scope.matched(table) == FALSE else f"t.{MATCHED}")
        )
    for step, rows in nulled.items():
        is_frozen = scope.frozen(step.target, step.edge.unsets) != FALSE
        if (keeps := is_covered(step.target, f"t.{_FROZEN}" if is_frozen else FALSE)) != FALSE:
            edited = statement.subset(step.target, rows, keeps)
            held.add_parents(step, statement.add("edited", edited))
    together = Together(statement, scope, candidates, reach)
    for step in scope.steps:
        protected.add_referred_to(step, together.stays_behind(step))
        if step.edge.action == "set_null":
            referenced = stored_in("t", step.source, step.edge.parent.oids)
            protected.add(step.source, all_of(referenced, step.edge.is_fallback))

    is_held, is_protected = held.reaching(), protected.reaching()
    if together.steps:
        obstructed = statement.subset(scope.table, candidates, any_of(is_held, is_protected))
        is_protected = among(together.blocked(statement.add("obstructed", obstructed)))
    else:
        is_protected = _with_its_group(statement, scope, candidates, is_protected)
    is_held = _with_its_group(statement, scope, candidates, is_held)
    judged = statement.add(
        "judged",
        f"SELECT t.*, {is_held} AS {HELD}, {is_protected} AS {PROTECTED} FROM {candidates} AS t",
    )
    free = all_of(not_true(f"t.{HELD}"), not_true(f"t.{PROTECTED}"))
    in_cycle = any(step.target is scope.table for step in cascades)
    locked = [
        rows
        for table, rows in reach.items()
        if (table is not scope.table or in_cycle) and not is_checked_on_delete(scope, table)
    ]
    return Verdict(
        judged=judged,
        going=statement.add("going", f"SELECT * FROM {judged} AS t WHERE {free}"),
        relied_on=(*locked, *nulled.values(), *owners.values()),
    )


def held_again(statement: Statement, scope: RemovalScope, candidates: str) -> str:
    """True for a candidate `t` that is held, by what the scope knows of at the moment."""
    if not any(map(scope.is_coverable, scope.changed_tables)):
        return FALSE
    again = statement.add("again", statement.select(scope.table, fetched(scope.table, candidates)))
    return among(f"(SELECT * FROM {judge(statement, scope, again).judged} WHERE {HELD})")


def judge_for_report(statement: Statement, scope: RemovalScope, candidates: str) -> Verdict:
    """As `judge`, but a row that only a minimum keeps is PROTECTED. That takes a second verdict."""
    verdict = judge(statement, scope, candidates)
    if not (scope.minimums or scope.stays):
        return verdict
    # What a hold keeps stays in the first verdict too, so the second judges only those rows.
    kept = f"SELECT * FROM {verdict.judged} AS t WHERE t.{HELD} OR t.{PROTECTED}"
    staying = statement.add("staying", kept)
    with scope.only_holds():
        is_held = held_again(statement, scope, staying)
    flags = f"{is_held} AS {HELD}, {among(staying)} AS {PROTECTED}"
    # Without the OFFSET, PostgreSQL works a flag out afresh for each place that reads it.
    flagged = f"SELECT t.*, {flags} FROM {candidates} AS t OFFSET 0"
    return verdict._replace(judged=statement.add("judged", flagged))


class _Obstacles:
    """Rows that must stay, and with them every candidate whose removal would reach one."""

    def __init__(self, statement: Statement, scope: RemovalScope, reach: Sets) -> None:
        self._statement, self._scope, self._reach = statement, scope, reach
        self._seeds: dict[Table, list[str]] = {}
        self._own: list[str] = []

    def add(self, table: Table, condition: str) -> None:
        if condition == FALSE:
            return
        is_led_to = any(step.edge.action == "cascade" for step in self._scope.steps_into(table))
        if not is_led_to:
            self._own.append(condition)
        else:
            rows = self._statement.subset(table, self._reach[table], condition)
            self._seeds.setdefault(table, []).append(rows)

    def add_referred_to(self, step: Step, keeps: str) -> None:
        """The rows with a child that meets `keeps`."""
        if keeps != FALSE:
            rows = self._statement.having_related(step, self._reach[step.source], keeps)
            self._seeds.setdefault(step.source, []).append(rows)

    def add_parents(self, step: Step, children: str) -> None:
        parents = self._statement.select(step.source, self._statement.related(step.back, children))
        self._seeds.setdefault(step.source, []).append(parents)

    def reaching(self) -> str:
        statement, scope = self._statement, self._scope
        up = [step.back for step in scope.steps_that("cascade")]
        staying = spread(statement, "staying", self._seeds, up).get(scope.table)
        return any_of(*self._own, staying and among(staying))


def _with_its_group(statement: Statement, scope: RemovalScope, candidates: str, stays: str) -> str:
    """True for a candidate `t` that meets `stays`, or is in a group with one that does."""
    if stays == FALSE or not scope.policy.group_by:
        return stays
    members = statement.subset(scope.table, candidates, stays)
    return among_groups(scope.table, scope.policy.group_by, statement.add("staying", members))
