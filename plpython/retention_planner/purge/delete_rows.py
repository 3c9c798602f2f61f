"""The commands that delete a batch's rows, and what goes or is unset with them."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.sql import FALSE, all_of, any_of, identifier, not_true
from ..model.catalog import Table
from ..model.relations import Step
from ..rules.cascade import Cascade
from ..rules.effects import Effect, subject_field
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, among_any, fetched
from ..rules.verdict import is_related, must_stay
from .copy_rows import Copies
from .skip_returning import can_leave_to_key

_MUST_STAY = '"#must_stay"'


class Deletion(Cascade):
    """Children go by what their parents' DELETE returned, so a vetoed parent keeps them.

    The foreign keys' own triggers fire when the statement ends, and find nothing left.
    """

    def __init__(self, statement: Statement, scope: RemovalScope, reads_ahead: bool) -> None:
        super().__init__(statement, scope)
        self._reads_ahead = reads_ahead
        self.copies = Copies(statement, scope)
        # Queries for rows that have changed since they were judged.
        self.races: list[str] = []
        # For each table whose rows their foreign key deletes, the step to them and their parents.
        self.left_to_keys: dict[Table, tuple[Step, str]] = {}
        # Whether anything is wanted of the deleted rows but their number.
        self.returns_rows = False

    def take(self, table: Table, condition: str, also: Sequence[str]) -> str:
        return self._delete(table, f"WHERE {condition}", also)

    def take_children(self, step: Step, parents: str) -> str | None:
        if self._reads_ahead and can_leave_to_key(self.scope, step):
            self.left_to_keys[step.target] = (step, parents)
            return None
        statement, table = self.statement, step.target
        if step.edge.operator and self.scope.is_underestimated(table):
            return self._delete(table, f"WHERE {statement.partnered(step, parents)}", ())
        source = statement.leading(step, parents)
        return self._delete(table, f"USING {source} AS s WHERE {self.scope.on(step)}", ())

    def _delete(self, table: Table, which: str, also: Sequence[str]) -> str:
        statement, scope = self.statement, self.scope
        returned = [*subject_field(scope, table), *also]
        if is_related(scope, table) or scope.policy.group_by:
            returned.append(statement.key_fields(table))
        stays = must_stay(scope, table)
        if stays != FALSE:
            returned.append(f"{stays} AS {_MUST_STAY}")
        self.returns_rows |= bool(returned)
        returned += self.copies.fields(table)
        command = f"DELETE FROM {table.name} AS t {which} RETURNING {', '.join(returned) or 'true'}"
        rows = statement.add_change("deleted", command)
        self.copies.keep(table, "delete", rows)
        if stays != FALSE:
            self.races.append(f"SELECT FROM {rows} WHERE {_MUST_STAY}")
        return rows

    def took_cycle(self, table: Table, chosen: str) -> None:
        if table.can_veto:
            # The rows below one that a trigger has kept were chosen before the trigger fired.
            vetoed = not_true(among_any(table, self.removed))
            self.races.append(f"SELECT FROM {chosen} AS t WHERE {vetoed}")

    def unset(self, effect: Effect, parents: dict[Step, str]) -> None:
        """Write the NULLs that a link asks for. One statement can update a row only once."""
        if self.copies.are_kept:
            self._copy_unset(effect, parents)
        loses_parent: dict[str, list[str]] = {}
        for step, rows in parents.items():
            for name in () if step.edge.acts_itself else step.edge.unsets:
                loses_parent.setdefault(identifier(name), []).append(
                    self.statement.partnered(step, rows)
                )
        if not loses_parent:
            return
        assignments = ", ".join(
            f"{column} = CASE WHEN {any_of(*tests)} THEN NULL ELSE t.{column} END"
            for column, tests in loses_parent.items()
        )
        loses_any = any_of(*(test for tests in loses_parent.values() for test in tests))
        where = all_of(fetched(effect.table, effect.rows), loses_any)
        command = f"UPDATE {effect.table.name} AS t SET {assignments} WHERE {where}"
        self.statement.add_change("nulled", command)

    def _copy_unset(self, effect: Effect, parents: dict[Step, str]) -> None:
        """The rows are locked, and the statement still sees them as they were."""
        table, copies = effect.table, self.copies
        tests: dict[str, list[str]] = {}
        for step, rows in parents.items():
            for name in step.edge.unsets:
                tests.setdefault(name, []).append(self.statement.partnered(step, rows))
        written = {name: (any_of(*lost), "NULL") for name, lost in tests.items()}
        fields = ", ".join([*copies.fields(table), copies.wrote(table, "set_null", written)])
        old = f"(SELECT {fields} FROM {table.name} AS t WHERE {fetched(table, effect.rows)})"
        copies.keep(table, "set_null", old)
