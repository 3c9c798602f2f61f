"""Which form of pg_retention a database has, and in which version."""

import json
from typing import Any, NamedTuple

import psycopg
from psycopg.rows import tuple_row

from pg_retention import builder
from pg_retention.errors import Failure

# From the catalog, so that it needs no privilege.
_QUERY = """
SELECT (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_retention'), (
    SELECT pg_catalog.split_part(p.prosrc, '''', 2)
    FROM pg_catalog.pg_proc AS p JOIN pg_catalog.pg_namespace AS n ON n.oid = p.pronamespace
    WHERE n.nspname = 'retention' AND p.proname = '_installed')
"""


class Installed(NamedTuple):
    version: str
    is_managed: bool
    # The files of sql/schema that the managed form has run.
    schema_files: list[str]

    def require_same_version(self) -> None:
        """The planner in this package fits only the routines that came with it."""
        if self.version != builder.version():
            raise Failure(
                f"this command is version {builder.version()},"
                f" but the database has version {self.version} of the managed form",
                hint=f"Install pg-retention {self.version},"
                ' or update the database with "pg-retention install --managed".',
            )


def installed_in(connection: psycopg.Connection[Any]) -> Installed | None:
    is_idle = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    cursor = psycopg.Cursor(connection, row_factory=tuple_row)
    ((extension, managed),) = cursor.execute(_QUERY, prepare=False).fetchall()
    if is_idle:
        connection.commit()
    if extension is not None:
        return Installed(extension, False, [])
    if managed is not None:
        described = json.loads(managed)
        return Installed(described["version"], True, described["schema"])
    return None
