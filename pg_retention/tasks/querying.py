"""Any SQL, on a connection that has the planner in either form."""

from __future__ import annotations

import json as json_module
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from invoke.context import Context

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.server import Row, connect
from pg_retention.tasks.base import command

if TYPE_CHECKING:
    from psycopg.pq.abc import PGresult

# By the OID of the type. Every other value is shown as PostgreSQL prints it.
_READERS: dict[int, Callable[[str], object]] = {
    16: "t".__eq__,
    **dict.fromkeys((20, 21, 23), int),
    **dict.fromkeys((114, 3802), json_module.loads),
}


@command(
    changes=True,
    comes_last=True,
    statement="The SQL, or - for standard input. Several statements are one transaction.",
)
def sql(context: Context, statement: str, dsn: str | None = None, json: bool = False) -> None:
    """Run SQL. In the managed form, this is how to call a routine by hand."""
    text = sys.stdin.read() if statement == "-" else statement
    if not text.strip():
        raise Failure("the statement is empty")
    with connect(dsn) as server:
        # Outside any transaction of ours, so that a procedure can commit.
        cursor = server.connection.execute(text.encode(errors="surrogateescape"))
        has_more: bool | None = True
        while has_more:
            if cursor.pgresult and cursor.pgresult.nfields:
                _show(_rows_of(cursor.pgresult), json)
            elif not json:
                output.say(cursor.statusmessage or "")
            has_more = cursor.nextset()
        if server.connection.info.transaction_status:
            raise Failure("the transaction was left open, and is rolled back", hint="Add COMMIT.")


def _show(rows: list[Row], as_json: bool) -> None:
    if as_json:
        output.json_rows(rows)
    elif any(value not in (None, "") for row in rows for value in row.values()):
        output.table(rows)
    else:
        output.say(f"({output.count(len(rows), 'row')})")


def _rows_of(result: PGresult) -> list[Row]:
    names: list[str] = []
    for column in range(result.nfields):
        name = (result.fname(column) or b"").decode(errors="surrogateescape")
        names.append(f"{name}_{column + 1}" if name in names else name)

    def value(row: int, column: int) -> object:
        if (raw := result.get_value(row, column)) is None:
            return None
        return _READERS.get(result.ftype(column), str)(raw.decode(errors="surrogateescape"))

    return [{name: value(row, n) for n, name in enumerate(names)} for row in range(result.ntuples)]
