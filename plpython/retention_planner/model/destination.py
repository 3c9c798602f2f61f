"""Where a policy keeps copies of what it removes."""

from __future__ import annotations

from typing import TypedDict

# The columns that an archive table has beside those of its source.
RUN_ID = "retention_run_id"
ARCHIVED_AT = "retention_archived_at"
# For a row that stayed: by slot, a digest of what was written over each column, or null for NULL.
WROTE = "retention_wrote"


class DestinationTable(TypedDict):
    name: str
    source: int
    # delete, clear or set_null.
    action: str
    # By the source's column: its name here, and the number that outlasts its renames.
    columns: dict[str, str]
    slots: dict[str, int]
    # False until it has followed a migration of its source.
    fits: bool


class Destination(TypedDict):
    """What retention._destination_facts() returns."""

    schema: str
    tables: list[DestinationTable]


def digest(value: str) -> str:
    """Through text, since not every type has an equality."""
    as_bytes = f"pg_catalog.convert_to({value}::text, 'SQL_ASCII')"
    return f"pg_catalog.encode(pg_catalog.sha256({as_bytes}), 'hex')"
