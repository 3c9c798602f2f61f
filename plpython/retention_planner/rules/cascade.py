"""What goes with the rows that a removal takes, for the plan and for a batch alike."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.sql import TRUE, all_of, not_true
from ..model.catalog import Table
from ..model.relations import Step, by_target, components, steps_within
from .effects import OWN_TURN, Effect, in_own_turn, own_action, subject_field, subject_names
from .removal_scope import RemovalScope
from .row_sets import Statement, among, among_any, fetched, padded, union
from .spreading import close_cycle, ways_in


class Cascade:
    """The walk from the rows that go to all that go with them. A batch overrides `take` to delete.

    Each table is taken from once, by what was taken from its parents. So the statement grows with
    the number of relations, and not with the number of paths through them.
    """

    def __init__(self, statement: Statement, scope: RemovalScope) -> None:
        self.statement, self.scope = statement, scope
        self.removed: list[tuple[Table, str]] = []
        self.effects: list[Effect] = []
        # For each table, all of its rows that are taken, as one set.
        self._taken: dict[Table, str] = {}

    def take(self, table: Table, condition: str, also: Sequence[str]) -> str:
        """Return a set of the rows that meet the condition, less any that are taken already."""
        first_time = not_true(among_any(table, self.removed))
        select = self.statement.select(table, condition, first_time, also=also)
        return self.statement.add("removed", select)

    def take_children(self, step: Step, parents: str) -> str | None:
        """As `take`, where one foreign key alone leads to a table. None if they need no set."""
        return self.take(step.target, self.statement.related(step, parents), ())

    def took_cycle(self, table: Table, chosen: str) -> None:
        """The rows of a cycle are chosen all at once, before any of them is taken."""

    def follow(self, going: str) -> list[Effect]:
        """Every set of rows that changes once `going` is taken, each row in one set only."""
        scope, cascades = self.scope, self.scope.steps_that("cascade")
        self._note(scope.table, going)
        self.effects.append(Effect(scope.table, own_action(scope), going))
        arriving = by_target(cascades)
        for component in components([scope.table], cascades):
            steps = {t: [s for s in arriving[t] if s.source in self._taken] for t in component}
            if inner := steps_within(component, arriving):
                self._follow_cycle(steps, inner)
            elif component != [scope.table]:
                self._follow_into(component[0], steps[component[0]])
        return self.effects + self._unset()

    def _follow_into(self, table: Table, steps: Sequence[Step]) -> None:
        if len(steps) == 1 and steps[0].edge.is_key:
            rows = self.take_children(steps[0], self._taken[steps[0].source])
        else:
            conditions = ways_in(self.statement, [s for s in steps if s.edge.is_key], self._taken)
            conditions += [self._goes_with_last_parent(s) for s in steps if not s.edge.is_key]
            if len(conditions) > 1:
                conditions = [fetched(table, self.statement.places(table, conditions))]
            rows = self.take(table, conditions[0], ())
        if rows:
            self._note(table, rows)
            self.effects.append(Effect(table, "cascade", rows))

    def _follow_cycle(self, steps: dict[Table, list[Step]], inner: Sequence[Step]) -> None:
        scope = self.scope
        chosen = self._close(steps, inner, spared={})
        if any(not step.edge.is_key for arriving in (*steps.values(), inner) for step in arriving):
            chosen = self._close(steps, inner, self._still_shared(chosen, steps, inner))
        for table, places in chosen.items():
            is_own = table is scope.table
            also = [f"{in_own_turn(scope)} AS {OWN_TURN}"] if is_own else []
            rows = self.take(table, fetched(table, places), also)
            self._note(table, rows)
            if is_own:
                own = Effect(table, "delete", f"(SELECT * FROM {rows} WHERE {OWN_TURN})")
                self.effects.append(own)
                rows = f"(SELECT * FROM {rows} WHERE NOT {OWN_TURN})"
            self.effects.append(Effect(table, "cascade", rows))
        for table, places in chosen.items():
            self.took_cycle(table, places)

    def _close(
        self, steps: dict[Table, list[Step]], inner: Sequence[Step], spared: dict[Table, str]
    ) -> dict[Table, str]:
        def passes(step: Step) -> str:
            is_spared = step.target in spared and not step.edge.is_key
            return not_true(among(spared[step.target])) if is_spared else TRUE

        starts = {
            table: self.statement.places(table, [all_of(self._arrives(s), passes(s)) for s in into])
            if into
            else None
            for table, into in steps.items()
        }
        return close_cycle(self.statement, starts, inner, passes=passes)

    def _by_keys_alone(
        self, steps: dict[Table, list[Step]], inner: Sequence[Step]
    ) -> list[tuple[Table, str]]:
        """Those of a cycle's rows that a foreign key takes, whichever other parents they have."""
        starts: dict[Table, str | None] = dict.fromkeys(steps)
        for table, into in steps.items():
            if arrivals := [self._arrives(step) for step in into if step.edge.is_key]:
                starts[table] = self.statement.places(table, arrivals)
        keys = [step for step in inner if step.edge.is_key and any(starts.values())]
        found = close_cycle(self.statement, starts, keys) or starts
        return [(table, rows) for table, rows in found.items() if rows]

    def _still_shared(
        self, chosen: dict[Table, str], steps: dict[Table, list[Step]], inner: Sequence[Step]
    ) -> dict[Table, str]:
        """Those of a cycle's rows that a surviving parent matches, and all that hang on them."""
        going = [*self.removed, *chosen.items()]
        certain = [*self.removed, *self._by_keys_alone(steps, inner)]

        def is_not_taken(table: Table) -> str:
            return not_true(among_any(table, certain))

        starts: dict[Table, str | None] = dict.fromkeys(chosen)
        for table, places in chosen.items():
            if survivors := self._surviving_parents(table, going):
                among_chosen = all_of(fetched(table, places), is_not_taken(table))
                shared = [all_of(among_chosen, survivor) for survivor in survivors]
                starts[table] = self.statement.places(table, shared)
        if all(step.edge.is_key for step in inner) or not any(starts.values()):
            return {table: rows for table, rows in starts.items() if rows}
        return close_cycle(self.statement, starts, inner, passes=lambda s: is_not_taken(s.target))

    def _arrives(self, step: Step) -> str:
        return self.statement.related(step, self._taken[step.source])

    def _goes_with_last_parent(self, step: Step) -> str:
        """Without a key, several parents can match one child."""
        survivors = self._surviving_parents(step.target, self.removed)
        if len(step.target.family) > 1:
            # Fetching by place would read every partition.
            return all_of(self._arrives(step), *(f"NOT {survivor}" for survivor in survivors))
        # One join at a time, since PostgreSQL often expects a single row to have no parent.
        rows = self.statement.add(
            "arriving", self.statement.select(step.target, self._arrives(step))
        )
        for survivor in survivors:
            orphans = self.statement.subset(step.target, padded(rows), f"NOT {survivor}")
            rows = self.statement.add("orphans", orphans)
        return fetched(step.target, rows)

    def _surviving_parents(self, table: Table, going: Sequence[tuple[Table, str]]) -> list[str]:
        return [
            self.statement.has_related(up, not_true(among_any(up.target, going)))
            for up in self.scope.sharing_parents(table)
        ]

    def _note(self, table: Table, rows: str) -> None:
        self.removed.append((table, rows))
        if table in self._taken:
            audited = subject_names(self.scope, table) if self.statement.is_batch else []
            fields = ", ".join([self.statement.key_fields(table), *audited])
            both = (f"SELECT {fields} FROM {part} AS t" for part in (self._taken[table], rows))
            rows = self.statement.add("taken", " UNION ALL ".join(both))
        self._taken[table] = rows

    def _unset(self) -> list[Effect]:
        """The rows whose key is unset, each once, without those that are removed."""
        statement, effects = self.statement, []
        for table, steps in by_target(self.scope.steps_that("set_null")).items():
            survives = not_true(among_any(table, self.removed))
            also = subject_field(self.scope, table)
            parts = [statement.select(table, self._arrives(s), survives, also=also) for s in steps]
            effects.append(Effect(table, "set_null", statement.add("unset", union(parts))))
            self.unset(effects[-1], {s: self._taken[s.source] for s in steps})
        return effects

    def unset(self, effect: Effect, parents: dict[Step, str]) -> None:
        """The effect's rows lose these parents."""


def effects_of(statement: Statement, scope: RemovalScope, going: str) -> list[Effect]:
    return Cascade(statement, scope).follow(going)
