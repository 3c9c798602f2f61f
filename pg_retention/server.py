"""A connection to a database that has pg_retention. psycopg is imported on first use.

Nothing here relies on a session: behind a pooler, each transaction may meet another backend.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from pg_retention import __version__, output, sqlstates
from pg_retention.errors import Failure, NoExtension

if TYPE_CHECKING:
    import psycopg
    from psycopg.errors import Diagnostic

    from pg_retention.managed.answering import Answerer
    from pg_retention.managed.installed import Installed

Row = dict[str, Any]

_ARGUMENT_WITH_OPTION = re.compile(r"^Pass (approval|actor|policy_ref)(?: => '[^']*')?")
# The forms of times and periods that the loaders read, and every warning of the server's.
_SETTINGS = (
    "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres;"
    " SET LOCAL client_min_messages = notice"
)
# A command that hangs must not keep its locks, whether it stops sending or stops reading.
# Only one that streams our own records may wait, as for a pager.
HANG_LIMIT = (
    "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL tcp_user_timeout = '60s'"
)


class Server:
    def __init__(self, dsn: str) -> None:
        from pg_retention.connection import open_connection

        self.dsn = dsn
        self.on_notice: Callable[[Diagnostic], None] = output.notice
        self.connection = open_connection(dsn, lambda notice: self.on_notice(notice))
        self.database = self.connection.pgconn.db.decode(errors="surrogateescape")
        self._in_transaction = False
        self._may_cancel = threading.Lock()
        self._answerer: Answerer | None = None

    @property
    def is_managed(self) -> bool:
        return self._answerer is not None

    def lacks_planner(self) -> bool:
        """In the managed form, a role that is no operator gets none."""
        may_answer = "SELECT has_function_privilege('retention._store_reply'::regproc, 'EXECUTE')"
        return self.is_managed and not self.value(may_answer)

    def lend_planner(self) -> None:
        """Answer the questions that the managed form asks on this connection."""
        from pg_retention.managed.answering import Answerer

        self._answerer = self._answerer or Answerer(self.connection)

    def close(self) -> None:
        with self.uncancelled():
            self.connection.close()
        if self._answerer:
            self._answerer.close()

    @contextmanager
    def transaction(
        self, mode: str = "", *, commit: bool = True, may_idle: bool = False
    ) -> Iterator[None]:
        """Run the block in a transaction, or within one in a savepoint."""
        is_inner = self._in_transaction
        with self.connection.transaction(force_rollback=not commit):
            if not is_inner:
                limit = f"; {HANG_LIMIT}" if self.is_managed and not may_idle else ""
                self.connection.execute(
                    f"{mode and f'SET TRANSACTION {mode};'}{_SETTINGS}{limit}".encode()
                )
            self._in_transaction = True
            try:
                yield
            finally:
                self._in_transaction = is_inner

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Make every query in the block read the same moment."""
        with self.transaction("ISOLATION LEVEL REPEATABLE READ, READ ONLY"):
            yield

    def execute(self, statement: str, *parameters: object) -> psycopg.Cursor[Row]:
        with nullcontext() if self._in_transaction else self.transaction():
            return self.connection.execute(statement.encode(), parameters or None)

    def rows(self, query: str, *parameters: object) -> list[Row]:
        return self.execute(query, *parameters).fetchall()

    def value(self, query: str, *parameters: object) -> Any:
        """Return the only column of the first row, or None if there is no row."""
        row = self.execute(query, *parameters).fetchone()
        return next(iter(row.values())) if row else None

    def stream(self, query: str, *parameters: object) -> Iterator[Row]:
        """Yield the rows of a query of any size, in flat memory."""
        with self.transaction(may_idle=True), self.connection.cursor("stream") as cursor:
            cursor.itersize = 2000
            yield from cursor.execute(query.encode(), parameters or None)

    def select(self, function: str, /, *leading: object, **named: object) -> list[Row]:
        """SELECT * FROM retention.function(...). A named argument of None keeps its default."""
        call, parameters = _call_of(function, leading, named)
        return self.rows(f"SELECT * FROM {call}", *parameters)

    def result(self, function: str, /, *leading: object, **named: object) -> Any:
        """Return the one value that retention.function(...) gives."""
        call, parameters = _call_of(function, leading, named)
        return self.value(f"SELECT {call}", *parameters)

    def call(self, procedure: str, /, **named: object) -> None:
        """CALL a procedure that commits, and so cannot be inside a transaction of ours."""
        call, parameters = _call_of(procedure, (), named)
        # Only a backend that is ours alone may keep a setting. A pooler makes up its clients' pids.
        self.connection.execute(
            "SELECT pg_catalog.set_config('client_min_messages', 'notice', false)"
            " WHERE pg_catalog.pg_backend_pid() = %s",
            [self.connection.info.backend_pid],
        )
        self.connection.execute(f"CALL {call}".encode(), parameters or None)

    @contextmanager
    def hearing(self) -> Iterator[list[str | None]]:
        """Collect the SQLSTATE of each notice in the block. The notices are still shown."""
        heard: list[str | None] = []
        show = self.on_notice

        def hear(notice: Diagnostic) -> None:
            heard.append(notice.sqlstate)
            show(notice)

        self.on_notice = hear
        try:
            yield heard
        finally:
            self.on_notice = show

    def cancel(self) -> None:
        """From another thread, cancel the statement that is running, unless it is `uncancelled`."""
        import psycopg

        if self._may_cancel.acquire(blocking=False):
            try:
                with suppress(psycopg.OperationalError):
                    self.connection.cancel_safe(timeout=5)
            finally:
                self._may_cancel.release()

    @contextmanager
    def uncancelled(self) -> Iterator[None]:
        with self._may_cancel:
            yield


def _call_of(routine: str, leading: tuple[object, ...], named: Row) -> tuple[str, list[object]]:
    given = {name: value for name, value in named.items() if value is not None}
    arguments = ["%s"] * len(leading) + [f'"{name}" => %s' for name in given]
    return f"retention.{routine}({', '.join(arguments)})", [*leading, *given.values()]


@contextmanager
def connect(dsn: str | None, *, check_extension: bool = True) -> Iterator[Server]:
    """Connect as libpq does, in autocommit. A database error in the block becomes a Failure."""
    import psycopg

    from pg_retention.managed.installed import installed_in

    try:
        server = Server(dsn or "")
    except psycopg.Error as error:
        raise Failure(
            "could not connect to PostgreSQL",
            detail=str(error).strip(),
            hint="Name the database with --dsn, or with PGHOST, PGDATABASE and the like.",
        ) from error
    try:
        installed = installed_in(server.connection)
        if check_extension:
            _check_extension(server, installed)
        if installed and installed.is_managed and installed.version == __version__:
            server.lend_planner()
        yield server
    except psycopg.Error as error:
        raise as_failure(error) from error
    finally:
        server.close()


def as_failure(error: psycopg.Error) -> Failure:
    from psycopg.errors import Diagnostic

    # As UTF-8, also from a SQL_ASCII database.
    said = Diagnostic(error.pgresult)
    message = said.message_primary or str(error).strip()
    # The server's hints name SQL arguments.
    hint = _ARGUMENT_WITH_OPTION.sub(_as_option, said.message_hint or "")
    if not hint and error.sqlstate == sqlstates.INSUFFICIENT_PRIVILEGE:
        hint = _privilege_hint(message, is_nested=said.context is not None)
    return Failure(message, detail=said.message_detail, hint=hint)


def _as_option(found: re.Match[str]) -> str:
    return f"Pass --{found[1].replace('_', '-')}"


def _privilege_hint(message: str, is_nested: bool) -> str:
    if not (denied := re.fullmatch("permission denied for (.*)", message)):
        return ""
    # The command's own statements name only the extension's objects, and the schemas of tables.
    if denied[1] == "schema retention" or not (is_nested or denied[1].startswith("schema ")):
        return (
            "A superuser gives a role its rights with retention.grant_access(role, level)."
            " In the managed form, the owner does."
        )
    return (
        f"The owner of {denied[1]} gives that privilege with GRANT."
        " A policy runs with the rights of the role that declared it."
    )


def _check_extension(server: Server, installed: Installed | None) -> None:
    if installed is None:
        raise NoExtension(
            f'database "{server.database}" does not have the extension pg_retention',
            hint='Run "pg-retention install" on the server, '
            'then "CREATE EXTENSION pg_retention CASCADE" as a superuser. '
            'On a managed service, run "pg-retention install --managed".',
        )
    if installed.is_managed:
        installed.require_same_version()
    elif installed.version != __version__:
        output.warn(
            f"this command is version {__version__}, "
            f'but the extension in "{server.database}" is version {installed.version}',
            hint=f"Install pg-retention {installed.version}, or bring the extension level with "
            '"pg-retention install" and "ALTER EXTENSION pg_retention UPDATE".',
        )
