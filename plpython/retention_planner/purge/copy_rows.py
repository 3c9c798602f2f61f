"""The commands that copy a batch's rows to its policy's archive, within the batch's statement."""

from __future__ import annotations

from collections.abc import Mapping

from ..base.sql import identifier, literal
from ..model.catalog import Table
from ..model.destination import ARCHIVED_AT, RUN_ID, WROTE, DestinationTable
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement

_THIS_RUN = "(SELECT ($1 ->> 'run_id')::bigint)"


class Copies:
    def __init__(self, statement: Statement, scope: RemovalScope) -> None:
        self._statement = statement
        archive = scope.policy.archive
        self.are_kept = archive is not None
        self._tables = {
            (table["source"], table["action"]): table
            for table in (archive["tables"] if archive else ())
            if table["fits"]
        }
        # A migration has come between the archive's upkeep and this batch, which must not run.
        self.lacks_a_table = False
        # The latest INSERT, and its name in the statement.
        self.command, self.name = "", ""

    def _destination(self, table: Table, action: str) -> DestinationTable | None:
        found = self._tables.get((table.root, action))
        self.lacks_a_table |= self.are_kept and found is None
        return found

    def fields(self, table: Table, alias: str = "t") -> list[str]:
        """What a set must have of each row, for `keep` to copy it."""
        names = table.columns if self.are_kept else ()
        return [f"{alias}.{identifier(name)} AS {_field(n)}" for n, name in enumerate(names)]

    def names(self, table: Table) -> list[str]:
        return [_field(n) for n in range(len(table.columns))]

    def wrote(self, table: Table, action: str, digests: Mapping[str, tuple[str, str]]) -> str:
        """A field for WROTE. Each column has a test of whether it was written, and its digest."""
        found = self._destination(table, action)
        parts = [
            f"CASE WHEN {test} THEN pg_catalog.jsonb_build_object("
            f"{literal(str(found['slots'][name]))}, {digest}::text) ELSE '{{}}' END"
            for name, (test, digest) in digests.items()
            if found
        ]
        return f"{' || '.join(parts) or 'NULL'} AS {WROTE}"

    def keep(self, table: Table, action: str, rows: str) -> None:
        if not (found := self._destination(table, action)):
            return
        extra = [] if action == "delete" else [WROTE]
        names = [identifier(found["columns"][name]) for name in table.columns]
        # A batch is one transaction, so the time also tells which rows went together.
        values = [*self.names(table), *extra, _THIS_RUN, "pg_catalog.now()"]
        self.command = (
            f"INSERT INTO {found['name']} ({', '.join([*names, *extra, RUN_ID, ARCHIVED_AT])})"
            f" SELECT {', '.join(values)} FROM {rows} AS t"
        )
        self.name = self._statement.add_change("archived", self.command)

    def keep_ahead(self, table: Table, where: str) -> None:
        """Copy the rows that the next statement is to delete, which is faster than RETURNING."""
        rows = f"(SELECT {', '.join(self.fields(table))} FROM {table.name} AS t WHERE {where})"
        self.keep(table, "delete", rows)


def _field(number: int) -> str:
    return f'"#copy{number}"'
