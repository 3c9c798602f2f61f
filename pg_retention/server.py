"""A connection to a database that has the extension. psycopg is imported on first use."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pg_retention import __version__, output
from pg_retention.errors import Failure

if TYPE_CHECKING:
    import psycopg
    from psycopg.abc import Buffer
    from psycopg.errors import Diagnostic

Row = dict[str, Any]

_ARGUMENT_WITH_OPTION = re.compile(r"^Pass (approval|actor|policy_ref)(?: => '[^']*')?")


class Server:
    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self.connection = connection
        self.database = connection.info.dbname
        self.on_notice: Callable[[Diagnostic], None] = output.notice
        connection.add_notice_handler(lambda notice: self.on_notice(notice))

    def execute(self, statement: str, *parameters: object) -> psycopg.Cursor[Row]:
        return self.connection.execute(statement.encode(), parameters or None)

    def rows(self, query: str, *parameters: object) -> list[Row]:
        return self.execute(query, *parameters).fetchall()

    def value(self, query: str, *parameters: object) -> Any:
        """Return the only column of the first row, or None if there is no row."""
        row = self.execute(query, *parameters).fetchone()
        return next(iter(row.values())) if row else None

    def stream(self, query: str, *parameters: object) -> Iterator[Row]:
        """Yield the rows of a query of any size, in flat memory."""
        with self.connection.transaction(), self.connection.cursor("stream") as cursor:
            cursor.itersize = 2000
            yield from cursor.execute(query.encode(), parameters or None)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Make every query in the block read the same moment."""
        with self.connection.transaction():
            self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield

    def select(self, function: str, /, *leading: object, **named: object) -> list[Row]:
        """SELECT * FROM retention.function(...). A named argument of None keeps its default."""
        return self._invoke("SELECT * FROM", function, leading, named).fetchall()

    def result(self, function: str, /, *leading: object, **named: object) -> Any:
        """Return the one value that retention.function(...) gives."""
        (row,) = self._invoke("SELECT", function, leading, named).fetchall()
        return row[function]

    def call(self, procedure: str, /, **named: object) -> None:
        self._invoke("CALL", procedure, (), named)

    def _invoke(
        self, verb: str, routine: str, leading: tuple[object, ...], named: dict[str, object]
    ) -> psycopg.Cursor[Row]:
        given = {name: value for name, value in named.items() if value is not None}
        arguments = ["%s"] * len(leading) + [f'"{name}" => %s' for name in given]
        statement = f"{verb} retention.{routine}({', '.join(arguments)})"
        return self.execute(statement, *leading, *given.values())


@contextmanager
def connect(dsn: str | None, *, check_extension: bool = True) -> Iterator[Server]:
    """Connect as libpq does, in autocommit. A database error in the block becomes a Failure."""
    import psycopg

    try:
        connection = _open(dsn or "")
    except psycopg.Error as error:
        raise Failure(
            "could not connect to PostgreSQL",
            detail=str(error).strip(),
            hint="Name the database with --dsn, or with PGHOST, PGDATABASE and the like.",
        ) from error
    try:
        server = Server(connection)
        if check_extension:
            _check_extension(server)
        yield server
    except psycopg.Error as error:
        raise as_failure(error) from error
    finally:
        connection.close()


def as_failure(error: psycopg.Error) -> Failure:
    said = error.diag
    message = said.message_primary or str(error).strip()
    # The server's hints name SQL arguments.
    hint = _ARGUMENT_WITH_OPTION.sub(_as_option, said.message_hint or "")
    if not hint and error.sqlstate == "42501" and message.startswith("permission denied"):
        hint = "A superuser gives a role its rights with retention.grant_access(role, level)."
    return Failure(message, detail=said.message_detail, hint=hint)


def _as_option(found: re.Match[str]) -> str:
    return f"Pass --{found[1].replace('_', '-')}"


def _open(dsn: str) -> psycopg.Connection[Row]:
    import psycopg
    from psycopg.rows import dict_row
    from psycopg.types.json import JsonbDumper

    class TimeLoader(psycopg.adapt.Loader):
        def load(self, data: Buffer) -> datetime | str:
            text = bytes(data).decode()
            # Infinity and years BC have no datetime.
            with suppress(ValueError):
                return datetime.fromisoformat(text)
            return text

    if dsn and "=" not in dsn and "://" not in dsn:
        dsn = psycopg.conninfo.make_conninfo(dbname=dsn)
    connection = psycopg.connect(
        dsn,
        autocommit=True,
        row_factory=dict_row,
        prepare_threshold=None,
        client_encoding="utf8",
        fallback_application_name="pg-retention",
    )
    connection.adapters.register_dumper(dict, JsonbDumper)
    connection.adapters.register_loader("timestamptz", TimeLoader)
    connection.execute(
        "SET DateStyle = ISO; SET IntervalStyle = postgres; SET client_min_messages = notice"
    )
    return connection


def _check_extension(server: Server) -> None:
    installed = server.value(
        "SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_retention'"
    )
    if installed is None:
        raise Failure(
            f'database "{server.database}" does not have the extension pg_retention',
            hint='Run "pg-retention install" on the server, '
            'then "CREATE EXTENSION pg_retention CASCADE" as a superuser.',
        )
    if installed != __version__:
        output.warn(
            f"this command is version {__version__}, "
            f'but the extension in "{server.database}" is version {installed}',
            hint=f"Install pg-retention {installed}, or bring the extension level with "
            '"pg-retention install" and "ALTER EXTENSION pg_retention UPDATE".',
        )
