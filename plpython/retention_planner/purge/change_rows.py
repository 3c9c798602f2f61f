"""The one statement of a batch that changes rows, and how the audit learns what it did."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ..base.signals import NEVER_CLEARED, RACED, TOO_MANY_ROWS
from ..base.sql import FALSE, all_of, columns, identifier, is_true, literal, not_true
from ..model.catalog import Table
from ..model.relations import components
from ..rules.candidates import group_key
from ..rules.effects import (
    OWN_TURN,
    SUBJECT,
    Effect,
    in_own_turn,
    own_action,
    set_to_null,
    subject_field,
)
from ..rules.hold_scope import packed_type
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, among_any, fetched
from ..rules.verdict import is_related, must_stay
from .skip_returning import can_leave_to_key

# The row's writer had ended before the batch began, so an earlier statement saw this version too.
_SETTLED = "age(t.xmin) > (SELECT age(($1 ->> 'settled')::xid8::xid))"
_UNSAFE = '"#unsafe"'


class Change:
    def __init__(
        self, statement: Statement, scope: RemovalScope, *, reads_ahead: bool = False
    ) -> None:
        self._statement, self._scope, self._reads_ahead = statement, scope, reads_ahead
        self._effects: list[Effect] = []
        # Conditions under which the whole statement is undone, in the order they are tested.
        self._aborts: list[tuple[str, str]] = []
        # The whole change, if it is one command of which only the row count is wanted.
        self._bare: str | None = None
        self._is_listed = False
        # For each table whose rows their foreign key deletes, a query for those rows.
        self._left_to_keys: dict[Table, str] = {}

    def abort_if(self, condition: str, sqlstate: str) -> None:
        self._aborts.append((condition, sqlstate))

    def _add(self, purpose: str, command: str, returned: Sequence[str]) -> str:
        self._bare = None if returned or self._effects else command
        return self._statement.add(purpose, f"{command} RETURNING {', '.join(returned) or 'true'}")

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
            returned, source = [f"s.{SUBJECT}"], f" FROM {subjects_from} AS s"
            where = "t.ctid = s.ctid AND t.tableoid = s.tableoid"
        if policy.set_to:
            returned.append(f"{is_true(policy.uncleared(table))} AS {_UNSAFE}")
        rows = self._add("cleared", f"{self._update()}{source} WHERE {where}", returned)
        if policy.set_to:
            self.abort_if(f"EXISTS (SELECT FROM {rows} WHERE {_UNSAFE})", NEVER_CLEARED)
        self._effects.append(Effect(table, "clear", rows))

    def listed(self, where: str) -> None:
        """List the rows, then change no others: if as many change, they were the same."""
        scope, table, action = self._scope, self._scope.table, own_action(self._scope)
        (subject,) = subject_field(scope, table)
        rows = f"SELECT {subject} FROM {table.name} AS t WHERE {where}"
        self._effects.append(Effect(table, action, self._statement.add("listed", rows)))
        command = self._update() if action == "clear" else f"DELETE FROM {table.name} AS t"
        self._bare, self._is_listed = f"{command} WHERE {all_of(where, _SETTLED)}", True

    def delete(self, where: str) -> None:
        """Children go by what their parents' DELETE returned, so a vetoed parent keeps them.

        The foreign keys' own triggers fire when the statement ends, and find nothing left.
        """
        statement, scope = self._statement, self._scope
        cascades = scope.steps_that("cascade")
        removed = [(scope.table, self._delete_from(scope.table, f"WHERE {where}", "delete"))]
        for component in components([scope.table], cascades):
            arrivals = [
                (step, rows)
                for step in cascades
                for table, rows in removed
                if step.target in component and step.source is table
            ]
            only, parents = arrivals[0] if len(arrivals) == 1 else (None, "")
            if only and self._reads_ahead and can_leave_to_key(scope, only):
                joined = f"{only.target.name} AS t, {parents} AS s WHERE {scope.on(only)}"
                self._left_to_keys[only.target] = f"SELECT FROM {joined}"
                continue
            starts: dict[Table, list[str]] = {table: [] for table in component}
            for step, rows in arrivals:
                starts[step.target].append(
                    statement.select(step.target, statement.related(step, rows))
                )
            cycle = statement.close_cycle(starts, cascades)
            sources = [(t, f"WHERE {fetched(t, rows)}") for t, rows in cycle.items()] or [
                (step.target, f"USING {rows} AS s WHERE {scope.on(step)}")
                for step, rows in arrivals
            ]
            removed += [(t, self._delete_from(t, source, "cascade")) for t, source in sources]
            for table, rows in cycle.items():
                if table.can_veto:
                    # Rows below a vetoed one were chosen before the trigger had its say.
                    vetoed = not_true(among_any(table, removed))
                    self.abort_if(f"EXISTS (SELECT FROM {rows} AS t WHERE {vetoed})", RACED)
        self._effects += set_to_null(statement, scope, removed)

    def _delete_from(self, table: Table, which: str, action: str) -> str:
        statement, scope = self._statement, self._scope
        returned = list(subject_field(scope, table))
        if is_related(scope, table) or scope.policy.group_by:
            returned.append(statement.key_fields(table))
        unsafe = must_stay(scope, table)
        if unsafe != FALSE:
            returned.append(f"{unsafe} AS {_UNSAFE}")
        reached_again = table is scope.table and action == "cascade"
        if reached_again:
            returned.append(f"{in_own_turn(scope)} AS {OWN_TURN}")
        rows = self._add("deleted", f"DELETE FROM {table.name} AS t {which}", returned)
        if unsafe != FALSE:
            self.abort_if(f"EXISTS (SELECT FROM {rows} WHERE {_UNSAFE})", RACED)
        if reached_again:
            self._effects += [
                Effect(table, "delete", f"(SELECT * FROM {rows} WHERE {OWN_TURN})"),
                Effect(table, action, f"(SELECT * FROM {rows} WHERE NOT {OWN_TURN})"),
            ]
        else:
            self._effects.append(Effect(table, action, rows))
        return rows

    def statement(self, *, most_rows: int | None, sum_subjects: bool) -> dict[str, Any]:
        name_of = self._scope.name_of
        if self._is_listed:
            return {"listing": self._reporting(most_rows, sum_subjects), "change": self._bare}
        if self._bare and not (most_rows or self._aborts):
            counts = {"target": name_of(self._effects[0].table), "action": self._effects[0].action}
            return {"change": self._statement.text(self._bare), "row_count_is": counts}
        return {
            "change": self._reporting(most_rows, sum_subjects),
            "left_to_keys": {name_of(t): sorted(t.family) for t in self._left_to_keys},
        }

    def _reporting(self, most_rows: int | None, sum_subjects: bool) -> str:
        """Return rows of retention._change, unless more than `most_rows` would change."""
        limit = f" LIMIT {most_rows + 1}" if most_rows else ""
        counts = {
            table: self._statement.add("owned", f"SELECT count(*) AS n FROM ({rows}{limit}) AS t")
            for table, rows in self._left_to_keys.items()
        }
        aborts = list(self._aborts)
        if most_rows:
            # Sets are read on demand, so this stops the deleting as soon as the limit is passed.
            every_row = " UNION ALL ".join(f"SELECT FROM {e.rows} AS t" for e in self._effects)
            sizes = [f"SELECT count(*) FROM ({every_row}{limit}) AS t"]
            sizes += [f"SELECT n FROM {count}" for count in counts.values()]
            totals = accumulate((f"({size})" for size in sizes), "{} + {}".format)
            aborts.insert(0, (" OR ".join(f"{n} > {most_rows}" for n in totals), TOO_MANY_ROWS))
        by_audit_row: dict[tuple[Table, str], list[str]] = {}
        for effect in self._effects:
            by_audit_row.setdefault((effect.table, effect.action), []).append(effect.rows)
        reports = [
            self.report(table, action, sets, sum_subjects)
            for (table, action), sets in by_audit_row.items()
        ]
        reports += [
            f"{_change_row(self._scope.name_of(table), 'cascade', 'n', None, {})}"
            f" FROM {count} WHERE n > 0"
            for table, count in counts.items()
        ]
        if self._scope.policy.group_by:
            reports.append(self._removed_groups(self._effects[0].rows))
        final = "SELECT * FROM (\n" + "\nUNION ALL ".join(reports) + "\n) AS changes"
        if aborts:
            cases = " ".join(f"WHEN {test} THEN '{sqlstate}'" for test, sqlstate in aborts)
            final += f" WHERE (SELECT retention._abort_batch(CASE {cases} END))"
        return self._statement.text(final)

    def report(self, table: Table, action: str, sets: Sequence[str], sum_subjects: bool) -> str:
        subject = self._scope.audited_subject(table)
        field = SUBJECT if subject else ""
        rows = "(" + " UNION ALL ".join(f"SELECT {field} FROM {s} AS t" for s in sets) + ") AS t"
        name = self._scope.name_of(table)
        if not subject:
            fields = _change_row(name, action, "count(*)", None, {})
            return f"{fields} FROM {rows} HAVING count(*) > 0"
        element = packed_type(self._scope.subject_id(subject, table).type)
        ids = f"{SUBJECT}::{element}"
        if sum_subjects:
            packed = (
                f"SELECT sum(n)::bigint, pg_catalog.array_agg({ids}), pg_catalog.array_agg(n)"
                f" FROM (SELECT {SUBJECT}, count(*) AS n FROM {rows} GROUP BY 1) AS t"
            )
        else:
            # ARRAY() is a third faster than array_agg.
            packed = (
                "SELECT cardinality(ids)::bigint, ids, NULL::bigint[]"
                f" FROM (SELECT ARRAY(SELECT {ids} FROM {rows}) OFFSET 0) AS t (ids)"
            )
        fields = _change_row(name, action, "n", subject.kind, {element: "ids", "counts": "counts"})
        return f"{fields} FROM ({packed}) AS t (n, ids, counts) WHERE n > 0"

    def _removed_groups(self, rows: str) -> str:
        """Not for the audit: the executor checks that nothing is left of these groups."""
        keys = {"text": f"pg_catalog.array_agg({group_key(self._scope)})"}
        groups = f"(SELECT DISTINCT {columns('t', self._scope.policy.group_by)} FROM {rows} AS t)"
        return f"{_change_row('', 'groups', 'count(*)', None, keys)} FROM {groups} AS t"


def _change_row(
    target: str, action: str, affected: str, kind: str | None, arrays: dict[str, str]
) -> str:
    fields = [
        f"{literal(target)}::text",
        f"'{action}'::text",
        affected,
        f"{literal(kind) if kind else 'NULL'}::text",
        *(arrays.get(element, f"NULL::{element}[]") for element in ("uuid", "bigint", "text")),
        arrays.get("counts", "NULL::bigint[]"),
    ]
    return f"SELECT {', '.join(fields)}"
