"""Telling the server that a planner is listening, as retention._reached_at() reads it."""

import hashlib
import re
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

_ANY_MARK = re.compile(r"\+planner:[0-9a-f]{12}$")
_LONGEST_NAME = 63


def address_of(connection: psycopg.Connection[Any]) -> str:
    """Where the client dialled. Nothing inside the server tells some copies from their original."""
    dialled = connection.pgconn
    # Some poolers have one host for all, and choose the server by what follows the role's name.
    role = dialled.parameter_status(b"session_authorization") or b""
    route = dialled.user[len(role) :] if role and dialled.user.startswith(role) else b""
    place = b"%s:%s/%s%s" % (dialled.host, dialled.port, dialled.db, route)
    return place.decode(errors="replace")


class Mark:
    """A mark at the end of a connection's application_name, until `remove`.

    A pooler would leave that name on its backend, for the next client that has none of its own.
    That client would then be asked questions. So behind a pooler the name lasts for a transaction,
    and a statement outside one has the mark in a comment.
    """

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection, self._cursor_factory = connection, connection.cursor_factory
        self._mark = "+planner:" + hashlib.sha256(address_of(connection).encode()).hexdigest()[:12]
        self._name = self._present_name()
        self._marked = _ANY_MARK.sub("", self._name)[: _LONGEST_NAME - len(self._mark)] + self._mark
        # A pooler makes up its clients' pids.
        pid = self._aside(sql.SQL("SELECT pg_catalog.pg_backend_pid()")).fetchone()
        self._is_pooled = pid != (connection.info.backend_pid,)
        if self._is_pooled:
            connection.cursor_factory = self._marking_cursor()
        self._rename(self._marked)

    def remove(self) -> None:
        self._connection.cursor_factory = self._cursor_factory
        # A failed transaction refuses this, and its rollback does the same.
        with suppress(psycopg.Error):
            self._rename(self._name)

    def _present_name(self) -> str:
        return self._connection.info.parameter_status("application_name") or ""

    def _is_idle(self) -> bool:
        return self._connection.info.transaction_status == TransactionStatus.IDLE

    def _run(self, statement: sql.SQL | sql.Composed) -> psycopg.Cursor[tuple[Any, ...]]:
        cursor = psycopg.Cursor(self._connection, row_factory=tuple_row)
        return cursor.execute(statement, prepare=False)

    def _aside(self, statement: sql.SQL | sql.Composed) -> psycopg.Cursor[tuple[Any, ...]]:
        """Run a statement, and leave no transaction open where there was none."""
        was_idle = self._is_idle()
        cursor = self._run(statement)
        if was_idle:
            self._connection.commit()
        return cursor

    def _naming(self, name: str) -> sql.Composed:
        # SET takes no snapshot, so the caller can still choose an isolation level.
        scope = sql.SQL("LOCAL" if self._is_pooled else "SESSION")
        return sql.SQL("SET {} application_name = {}").format(scope, name)

    def _rename(self, name: str) -> None:
        if not (self._is_pooled and self._is_idle()):
            self._aside(self._naming(name))

    def _with_mark(self, query: Any) -> Any:
        if self._connection.autocommit and self._is_idle():
            comment = f"\n/*{self._mark}*/"
            if isinstance(query, sql.Composable):
                return sql.Composed([query, sql.SQL(comment)])
            return query + (comment.encode() if isinstance(query, bytes) else comment)
        has_failed = self._connection.info.transaction_status == TransactionStatus.INERROR
        if not (has_failed or self._present_name().endswith(self._mark)):
            self._run(self._naming(self._marked))
        return query

    def _marking_cursor(self) -> Any:
        base: Any = self._cursor_factory

        def execute(cursor: Any, query: Any, *arguments: Any, **named: Any) -> Any:
            return base.execute(cursor, self._with_mark(query), *arguments, **named)

        def executemany(cursor: Any, query: Any, *arguments: Any, **named: Any) -> Any:
            return base.executemany(cursor, self._with_mark(query), *arguments, **named)

        return type(base.__name__, (base,), {"execute": execute, "executemany": executemany})
