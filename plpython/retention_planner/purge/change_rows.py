"""The one statement of a batch that changes rows, and how the audit learns what it did."""

from __future__ import annotations

from typing import NamedTuple

from ..base.signals import NEVER_CLEARED, RACED, TABLE_BUSY, TOO_MANY_ROWS
from ..base.sql import TRUE, all_of, columns, identifier, is_true, literal
from ..model.catalog import Table
from ..model.destination import digest
from ..model.relations import Step
from ..rules.effects import (
    Effect,
    by_table_and_action,
    own_action,
    subject_field,
    subject_names,
)
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, fetched, union_all
from ..rules.selectors import group_key
from .audit_records import audit_records, change_row
from .child_counts import count_children
from .copy_rows import Copies
from .delete_rows import Deletion

# The row's writer had ended before the batch began, so an earlier statement saw this version too.
_SETTLED = "age(t.xmin) > (SELECT age(($1 ->> 'settled')::xid8::xid))"
_SAME_PLACE = "t.ctid = s.ctid AND t.tableoid = s.tableoid"
_UNSAFE = '"#unsafe"'


class ChangeStatements(NamedTuple):
    """The fields of a `Batch` that say how rows are changed and reported."""

    change: str
    listing: str | None = None
    row_count_is: dict[str, str] | None = None
    left_to_keys: dict[str, list[int]] | None = None


class Change:
    def __init__(
        self, statement: Statement, scope: RemovalScope, *, reads_ahead: bool = False
    ) -> None:
        self._statement, self._scope, self._reads_ahead = statement, scope, reads_ahead
        self._copies = Copies(statement, scope)
        self._effects: list[Effect] = []
        # Conditions under which the whole statement is undone, in the order they are tested.
        self._aborts: list[tuple[str, str]] = []
        # The whole change, if it is one command of which only the row count is wanted.
        self._bare: str | None = None
        self._is_listed = False
        # For each table whose rows their foreign key deletes, the step to them and their parents.
        self._left_to_keys: dict[Table, tuple[Step, str]] = {}

    def abort_if(self, condition: str, sqlstate: str) -> None:
        self._aborts.append((condition, sqlstate))

    def _update(self) -> str:
        table, policy = self._scope.table, self._scope.policy
        values = dict.fromkeys(policy.columns, "NULL")
        values |= {name: policy.replacement(table, name) for name in policy.set_to}
        if policy.stamp:
            values[policy.stamp] = "now()"
        assignments = ", ".join(f"{identifier(name)} = {value}" for name, value in values.items())
        return f"UPDATE {table.name} AS t SET {assignments}"

    def clear(self, where: str, subjects_from: str | None = None) -> None:
        """`subjects_from` has the rows as they were, for when the subject id is overwritten."""
        scope, table, policy = self._scope, self._scope.table, self._scope.policy
        returned, source = list(subject_field(scope, table)), ""
        if subjects_from:
            returned = [f"s.{name}" for name in subject_names(scope, table)]
            source = f" FROM {subjects_from} AS s"
            where = _SAME_PLACE
        old = None
        if self._copies.are_kept:
            old = self._old_rows(where, subjects_from)
            # A row that another transaction has changed meanwhile is not the one that was copied.
            source, where = f" FROM {old} AS s", f"{_SAME_PLACE} AND t.xmin = s.xmin"
            returned += [f"s.{name}" for name in self._copies.names(table)]
            new = {name: (TRUE, digest(f"t.{identifier(name)}")) for name in policy.overwritten}
            returned.append(self._copies.wrote(table, "clear", new))
        if policy.set_to:
            returned.append(f"{is_true(policy.uncleared(table))} AS {_UNSAFE}")
        command = f"{self._update()}{source} WHERE {where}"
        self._bare = None if returned else command
        rows = self._statement.add_change(
            "cleared", f"{command} RETURNING {', '.join(returned) or 'true'}"
        )
        if policy.set_to:
            self.abort_if(f"EXISTS (SELECT FROM {rows} WHERE {_UNSAFE})", NEVER_CLEARED)
        if old:
            self._copies.keep(table, "clear", rows)
            if not table.has_triggers:
                self.abort_if(
                    f"(SELECT count(*) FROM {old}) > (SELECT count(*) FROM {rows})", RACED
                )
        self._effects.append(Effect(table, "clear", rows))

    def _old_rows(self, where: str, given: str | None) -> str:
        """The rows to be cleared, as they are before it."""
        scope, table = self._scope, self._scope.table
        fields = ["t.tableoid", "t.ctid", "t.xmin", *self._copies.fields(table)]
        if given:
            fields += subject_field(scope, table)
            where = fetched(table, given)
        rows = f"SELECT {', '.join(fields)} FROM {table.name} AS t WHERE {where}"
        return self._statement.add("old", rows)

    def listed(self, where: str) -> None:
        """List the rows, then change no others: if as many change, they were the same."""
        scope, table, action = self._scope, self._scope.table, own_action(self._scope)
        subjects = ", ".join(subject_field(scope, table))
        rows = f"SELECT {subjects} FROM {table.name} AS t WHERE {where}"
        self._copies.keep_ahead(table, where)
        self._effects.append(Effect(table, action, self._statement.add("listed", rows)))
        command = self._update() if action == "clear" else f"DELETE FROM {table.name} AS t"
        self._bare, self._is_listed = f"{command} WHERE {all_of(where, _SETTLED)}", True

    def delete(self, where: str) -> None:
        scope = self._scope
        deletion = Deletion(self._statement, scope, self._reads_ahead)
        self._copies = deletion.copies
        going = deletion.take(scope.table, where, ())
        self._effects, self._left_to_keys = deletion.follow(going), deletion.left_to_keys
        if deletion.races:
            self.abort_if(f"EXISTS ({' UNION ALL '.join(deletion.races)})", RACED)
        if not deletion.returns_rows:
            self._bare = (
                self._copies.command or f"DELETE FROM {scope.table.name} AS t WHERE {where}"
            )

    def statement(self, *, most_rows: int | None, sum_subjects: bool) -> ChangeStatements:
        name_of = self._scope.name_of
        if self._copies.lacks_a_table:
            self.abort_if(TRUE, TABLE_BUSY)
        first, is_plain = self._effects[0], not (most_rows or self._aborts)
        counts = {"target": name_of(first.table), "action": first.action}
        if self._is_listed and self._bare:
            if is_plain and not subject_field(self._scope, first.table):
                return ChangeStatements(self._bare, self._copies.command, row_count_is=counts)
            return ChangeStatements(self._bare, listing=self._reporting(most_rows, sum_subjects))
        if self._bare and is_plain:
            change = self._statement.text(self._bare, in_place_of=self._copies.name or first.rows)
            return ChangeStatements(change, row_count_is=counts)
        return ChangeStatements(
            self._reporting(most_rows, sum_subjects),
            left_to_keys={name_of(t): sorted(t.family) for t in self._left_to_keys},
        )

    def _reporting(self, most_rows: int | None, sum_subjects: bool) -> str:
        """Return rows of retention._change, unless more than `most_rows` would change."""
        limit = f" LIMIT {most_rows + 1}" if most_rows else ""
        counts = [
            count_children(self._statement, self._scope, *way, most_rows, sum_subjects)
            for way in self._left_to_keys.values()
        ]
        aborts = list(self._aborts)
        if most_rows:
            # Sets are read on demand, so this stops the deleting as soon as the limit is passed.
            every_row = union_all(f"SELECT FROM {e.rows} AS t" for e in self._effects)
            sizes = [f"SELECT count(*) AS n FROM ({every_row}{limit}) AS t"]
            sizes += [f"SELECT n FROM {count.total}" for count in counts]
            running = "sum(n) OVER (ROWS UNBOUNDED PRECEDING)"
            totals = f"SELECT {running} AS n FROM ({union_all(sizes)}) AS t"
            too_many = f"EXISTS (SELECT FROM ({totals}) AS t WHERE n > {most_rows})"
            aborts.insert(0, (too_many, TOO_MANY_ROWS))
        lines = by_table_and_action(self._effects)
        reports = audit_records(self._scope, lines, sum_subjects, counts)
        if self._scope.policy.group_by:
            reports.append(self._removed_groups(self._effects[0].rows))
        final = "SELECT * FROM (\n" + "\nUNION ALL ".join(reports) + "\n) AS changes"
        if aborts:
            cases = " ".join(f"WHEN {test} THEN '{sqlstate}'" for test, sqlstate in aborts)
            final += f" WHERE (SELECT retention._abort_batch(CASE {cases} END))"
        return self._statement.text(final)

    def _removed_groups(self, rows: str) -> str:
        """Not for the audit: the executor checks that nothing is left of these groups."""
        keys = {"text": f"pg_catalog.array_agg({group_key(self._scope.policy)})"}
        groups = f"(SELECT DISTINCT {columns('t', self._scope.policy.group_by)} FROM {rows} AS t)"
        fields = change_row(literal(""), literal("groups"), "count(*)", "NULL", keys)
        return f"{fields} FROM {groups} AS t"
