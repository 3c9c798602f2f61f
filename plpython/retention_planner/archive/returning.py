"""Whose the rows of a restore are. The audit names them as it did when they went."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ..model.catalog import Table
from ..model.facts import Shards
from ..model.relations import Graph
from ..rules.hold_scope import HoldScope
from ..rules.removal_scope import RemovalScope
from .stored_rows import StoredRows


class ReturnScope(RemovalScope):
    """A removal from archive tables that has no policy and takes nothing along.

    A statement cannot see the parents that it inserts, so subjects are read from the copies.
    """

    def __init__(
        self,
        graph: Graph,
        author: str,
        returning: Sequence[StoredRows],
        known: Sequence[StoredRows],
    ) -> None:
        HoldScope.__init__(self, graph, author)
        self.steps = []
        self._sources = {archive.table: archive.source for archive in returning}
        self._is_given = {archive.table: archive.is_given for archive in known}

    @cached_property
    def changed_tables(self) -> list[Table]:
        return list(self._sources)

    def name_of(self, table: Table) -> str:
        return self._sources[table].name

    def possible_owners(self, table: Table) -> str | None:
        """A row's owner is live or returns with it. Another copy with its key is another row."""
        if table not in self._is_given:
            return None
        rows = f"FROM {table.name} AS t WHERE {self._is_given[table]}"
        return f"(SELECT t.tableoid, t.ctid, t.* {rows})"

    def _shards(self) -> Shards | None:
        """No policy says where the statement runs, so only what it reads counts."""
        plain = HoldScope(self.graph, "")
        plain.edges_used, plain.expressions_used = self.edges_used, self.expressions_used
        return plain._shards()
