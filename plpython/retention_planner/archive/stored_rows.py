"""An archive table read as if it were its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ..base.sql import TRUE, all_of, identifier, literal
from ..model.catalog import Catalog
from ..model.destination import ARCHIVED_AT, WROTE
from ..rules.row_sets import GIVEN, fetched
from .tables import Archive, ArchiveFact


class SourceFact(TypedDict):
    oid: int
    # Those on plain columns, that every row must satisfy.
    unique_keys: list[list[str]]
    defaults: dict[str, str]
    # The columns that PostgreSQL computes, and that an INSERT must leave out.
    computed: list[str]


class StoredRows(Archive):
    def __init__(self, catalog: Catalog, fact: ArchiveFact, sources: Sequence[SourceFact]) -> None:
        super().__init__(catalog, fact)
        self.source_fact = next(source for source in sources if source["oid"] == self.source.oid)
        self.slots = {c["source"]: str(c["slot"]) for c in self.columns if c["source"]}
        self.oids = ", ".join(map(str, sorted(self.table.family)))
        own = f"(SELECT * FROM {GIVEN} AS s WHERE s.tableoid IN ({self.oids}))"
        # True for a row `t` of the archive that is in $3 and $4.
        self.is_given = fetched(self.table, own)

    def _value(self, name: str, to_insert: bool) -> str:
        column, values = self.source.column(name), []
        for version in self.versions(name):
            value = f"t.{identifier(version)}"
            if self.table.column(version).type != column.type:
                # Only an INSERT may fail on a value that does not fit, since it then fails alone.
                value = f"{value}::text::{column.type}" if to_insert else f"NULL::{column.type}"
            values.append(value)
        added = [c["added_at"] for c in self.columns if c["source"] == name]
        default = self.source_fact["defaults"].get(name)
        if to_insert and default and all(added):
            since = literal(min(filter(None, added), default="infinity"))
            values.append(
                f"CASE WHEN t.{ARCHIVED_AT} < {since} THEN CAST({default} AS {column.type}) END"
            )
        if len(values) > 1:
            return f"coalesce({', '.join(values)})"
        return values[0] if values else f"NULL::{column.type}"

    def fields(self, *, to_insert: bool = False) -> str:
        """The source's columns for the row `t`. One that is newer than the row gets its default."""
        values = [f"{self._value(n, to_insert)} AS {identifier(n)}" for n in self.source.columns]
        extra = [f"t.{WROTE}"] if self.action != "delete" else []
        return ", ".join(["t.tableoid", "t.ctid", f"t.{ARCHIVED_AT}", *extra, *values])

    def rows(self, *conditions: str) -> str:
        return f"(SELECT {self.fields()} FROM {self.table.name} AS t WHERE {all_of(*conditions)})"

    def was_written(self, alias: str, names: Sequence[str]) -> str:
        """True where the removal took away the value of one of these columns."""
        if self.action == "delete":
            return TRUE
        slots = ", ".join(literal(self.slots[name]) for name in names if name in self.slots)
        return f"{alias}.{WROTE} ?| ARRAY[{slots}]::text[]"
