"""The indexes that a policy's statements need, and how to build those that are missing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..base.sql import identifier
from ..model.catalog import Table
from ..model.expression import Expression, with_aliases
from ..model.policy import Policy
from ..rules.hold_coverage import label
from ..rules.removal_scope import RemovalScope
from .details import IndexDetail, TableDetail
from .findings import INFO, WARNING, Finding, finding

# Whether an expression is immutable cannot be asked without writing, so only these forms get a fix.
_COLUMN = r't\.(?:\w+|"[^"]+")'
_CHOICE = rf"\((?:COALESCE|GREATEST|LEAST)\({_COLUMN}(?:, {_COLUMN})*\)\)"
_JSON_FIELD = (
    rf"\(+{_COLUMN}(?: (?:->>?|#>>?) '[^']*'::text(?:\[\])?\)+)+(?:::(?:bigint|integer|uuid))?\)*"
)
_IMMUTABLE_AS_TEXT = frozenset(
    {"text", "character varying", "json", "jsonb", "integer", "bigint", "boolean", "uuid", "inet"}
)


def _is_indexable(expression: Expression) -> bool:
    if expression.switches:
        return False
    if expression.column:
        return True
    if re.fullmatch(_CHOICE, expression.sql):
        return set(expression.columns.values()) == {expression.type}
    return bool(re.fullmatch(_JSON_FIELD, expression.sql))


def _unqualified(sql: str) -> str:
    return with_aliases(sql, {"t": "\0"}).replace("\0.", "")


class Indexes:
    def __init__(self, scope: RemovalScope, details: dict[int, TableDetail]) -> None:
        self._scope, self._details = scope, details

    def _leaves(self, oids: frozenset[int]) -> list[Table]:
        tables = (self._scope.catalog.tables[oid] for oid in sorted(oids))
        return [table for table in tables if table.kind == "r"]

    def _of(self, table: Table) -> Sequence[IndexDetail]:
        return list(self._details[table.oid]["indexes"])

    def _has_virtual(self, table: Table, names: Iterable[str]) -> bool:
        return not set(self._details[table.oid]["virtual_columns"]).isdisjoint(names)

    def _can_index(self, table: Table, value: Expression) -> bool:
        return _is_indexable(value) and not self._has_virtual(table, value.columns)

    def _lacking(self, oids: frozenset[int], names: Sequence[str]) -> list[Table]:
        """The tables with no index that finds rows by one of these columns."""

        def serves(index: IndexDetail) -> bool:
            # A predicate on the key itself is taken to be IS NOT NULL.
            return index["first"] in names and set(index["predicate"]) <= set(names)

        return [table for table in self._leaves(oids) if not any(map(serves, self._of(table)))]

    def _lacking_expression(self, oids: frozenset[int], value: Expression) -> list[Table]:
        if value.column:
            return self._lacking(oids, [value.column])
        return [
            table
            for table in self._leaves(oids)
            if not any(
                not i["first"] and set(value.columns) <= set(i["reads"]) for i in self._of(table)
            )
        ]

    def _fix(
        self, table: Table, lacking: Sequence[Table], keys: Sequence[str], where: str = ""
    ) -> str:
        # TimescaleDB has no CONCURRENTLY, but can lock one chunk at a time.
        options = " WITH (timescaledb.transaction_per_chunk)" if table.is_hypertable else ""
        shape = _unqualified(f"({', '.join(keys)}){options}{where and ' WHERE '}{where}")
        if table.is_hypertable:
            return f"CREATE INDEX ON {table.name} {shape};"
        lines = [f"CREATE INDEX CONCURRENTLY ON {leaf.name} {shape};" for leaf in lacking]
        leaves = self._leaves(table.family)
        if table.kind == "p" and len(lacking) == len(leaves):
            # This builds nothing: it adopts the indexes above, and passes them to new partitions.
            lines.append(f"CREATE INDEX ON {table.name} {shape};")
        return "\n".join(lines)

    def _for_columns(
        self, table: Table, oids: frozenset[int], names: Sequence[str], problem: str
    ) -> Iterator[Finding]:
        if names and (lacking := self._lacking(oids, names)):
            if self._has_virtual(table, names):
                yield finding(INFO, table.name, f"{problem}; only a STORED column can have one")
            else:
                fix = self._fix(table, lacking, [identifier(name) for name in names])
                yield finding(WARNING, table.name, problem, fix)

    def findings(self, walk_needs_sort: bool) -> Iterator[Finding]:
        scope, policy, table = self._scope, self._scope.policy, self._scope.table
        named = f'policy "{policy.name}"'
        if policy.clock and policy.type != "partition" and not policy.keep_newest:
            yield from self._for_clock(policy, policy.clock.value, walk_needs_sort)
        for argument, names in (("group_by", policy.group_by), ("per", policy.per)):
            problem = f"no index serves {argument} of {named}, so each batch reads the whole table"
            yield from self._for_columns(table, table.family, names, problem)
        for step in scope.steps:
            child = step.edge.child
            problem = f"no index serves {label(step.edge)}, so removing a parent reads this table"
            yield from self._for_columns(child.table, child.oids, child.columns, problem)
        yield from self._for_subjects()

    def _for_clock(self, policy: Policy, clock: Expression, needs_sort: bool) -> Iterator[Finding]:
        table, named = self._scope.table, f'policy "{policy.name}"'
        predicate = self._uncleared_predicate(policy) if policy.type == "clear" else ""
        whole = f"no index serves the clock of {named}, so every purge reads the whole table"
        if not self._can_index(table, clock):
            if needs_sort:
                advice = (
                    "index the expression if it is immutable, or keep its value in a stored column"
                )
                yield finding(INFO, table.name, f"{whole}; {advice}")
            return
        if predicate:
            lacking = [
                leaf
                for leaf in self._leaves(table.family)
                if not any(
                    index["first"] == clock.column
                    and set(index["predicate"]) & set(policy.overwritten)
                    for index in self._of(leaf)
                )
            ]
            problem = (
                f"no partial index leaves out the rows that {named} has cleared,"
                " so every purge reads them again"
            )
        else:
            lacking = self._lacking_expression(table.family, clock) if needs_sort else []
            problem = whole
        if lacking:
            fix = self._fix(table, lacking, [clock.sql], predicate)
            yield finding(WARNING, table.name, whole if needs_sort else problem, fix)

    def _uncleared_predicate(self, policy: Policy) -> str:
        """The policy's own test of what is left to clear, if an index may have it."""
        table = self._scope.table
        predicate = policy.uncleared(table)
        for name, value in policy.set_to.items():
            is_constant = not value.columns and value.sql.count("(") <= 1
            is_safe = is_constant and table.column(name).type in _IMMUTABLE_AS_TEXT
            if value.sql in predicate and not is_safe:
                return ""
        return predicate

    def _for_subjects(self) -> Iterator[Finding]:
        catalog = self._scope.catalog
        for changed in self._scope.changed_tables:
            for subject in catalog.subjects_of(changed):
                table = catalog.tables[subject.table.oid or 0]
                lacking = self._lacking_expression(table.family, subject.id)
                if lacking and self._can_index(table, subject.id):
                    named = f'subject "{subject.kind}" on {_unqualified(subject.id.sql)}'
                    problem = f"no index serves {named}, so hold_coverage reads the whole table"
                    yield finding(
                        INFO, table.name, problem, self._fix(table, lacking, [subject.id.sql])
                    )
