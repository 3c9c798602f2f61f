"""Hearing the questions that one connection asks of the planner, and replying over a second."""

import base64
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from pg_retention import sqlstates
from pg_retention.managed import planner
from pg_retention.managed.marking import Mark

_logger = logging.getLogger("pg_retention")


class _Piece(NamedTuple):
    """One message of retention._exchange()."""

    ticket: str
    start: int
    total: int
    has_one_snapshot: bool
    version: str
    content: bytes


class Answerer:
    """Lends the planner to a connection, until `close`."""

    def __init__(self, connection: psycopg.Connection[Any], log_folder: Path | None = None) -> None:
        self._asker = connection
        self._log_folder = log_folder
        self._conninfo = _same_place(connection)
        self._second: psycopg.Connection[Any] | None = None
        self._question = bytearray()
        self._last_ticket: str | None = None
        # Not in libpq's callback, where a Ctrl-C would be swallowed.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="pg_retention planner")
        self._other_notices = connection.pgconn.notice_handler
        self._mark = Mark(connection)
        connection.pgconn.notice_handler = self._hear

    def detach(self) -> None:
        """Close, and leave the connection as it was found."""
        self.close()
        self._asker.pgconn.notice_handler = self._other_notices
        self._mark.remove()

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        if self._second and not self._second.closed:
            with suppress(psycopg.Error), self._second:
                self._send(None, b"", has_one_snapshot=False)

    def _hear(self, notice: PGresult) -> None:
        if notice.error_field(DiagnosticField.SQLSTATE) == sqlstates.QUESTION.encode():
            detail = notice.error_field(DiagnosticField.MESSAGE_DETAIL) or b""
            message = notice.error_field(DiagnosticField.MESSAGE_PRIMARY) or b""
            self._worker.submit(self._answer, detail, message)
        elif self._other_notices:
            self._other_notices(notice)

    def _answer(self, detail: bytes, message: bytes) -> None:
        try:
            ticket, start, total, is_fixed, version = detail.decode().split()
            content = base64.b64decode(message)
            self._reply(
                _Piece(ticket, int(start), int(total), is_fixed == "true", version, content)
            )
        except (psycopg.Error, ValueError) as error:
            # The server can report this only as a timeout.
            _logger.warning("could not reply to the database: %s", str(error).strip())

    def _reply(self, piece: _Piece) -> None:
        # A question that was cancelled halfway is overwritten by the next.
        self._question[piece.start :] = piece.content
        reply = b""
        if len(self._question) == piece.total:
            reply = planner.reply_to(bytes(self._question), piece.version, self._log_folder)
        try:
            self._send(piece.ticket, reply, piece.has_one_snapshot)
        except psycopg.Error:
            if not (self._second and self._second.broken):
                raise
            # An idle connection may have been cut since the last question.
            self._send(piece.ticket, reply, piece.has_one_snapshot)

    def _send(self, ticket: str | None, reply: bytes, has_one_snapshot: bool) -> None:
        if self._second is None or self._second.closed:
            self._second = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)
        # As parameters, since others can read a statement's text in pg_stat_activity.
        self._second.execute(
            "CALL retention._answer_question(%s, %b, %s, %s)",
            [ticket, reply, has_one_snapshot, self._last_ticket],
        )
        self._last_ticket = ticket


def _same_place(connection: psycopg.Connection[Any]) -> str:
    """The connection's own parameters, with only the server that it reached of those it named."""
    reached = connection.pgconn
    given = {option.keyword: option.val for option in reached.info if option.val is not None}
    given |= {
        b"host": reached.host,
        b"hostaddr": reached.hostaddr,
        b"port": reached.port,
        b"application_name": b"pg-retention planner",
        b"client_encoding": b"UTF8",
    }
    given.setdefault(b"connect_timeout", b"10")
    return psycopg.conninfo.make_conninfo(
        **{key.decode(): value.decode(errors="surrogateescape") for key, value in given.items()}
    )
