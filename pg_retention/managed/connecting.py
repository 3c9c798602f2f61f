"""Connections for programs, such as migrations, on which every call works in either form."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from pg_retention.connection import as_conninfo
from pg_retention.managed.answering import Answerer
from pg_retention.managed.installed import installed_in


class Connection(psycopg.Connection[Any]):
    """A psycopg connection that takes the planner's connection with it when it closes."""

    _answerer: Answerer | None = None

    def close(self) -> None:
        super().close()
        if self._answerer:
            self._answerer.close()


def connect(dsn: str = "", *, log_folder: str | Path | None = None, **options: Any) -> Connection:
    """Open a connection as psycopg.connect() does, with the planner if the database needs it."""
    # A pooler may send the next statement to a backend that has not prepared it.
    options.setdefault("prepare_threshold", None)
    connection = Connection.connect(as_conninfo(dsn), **options)
    try:
        connection._answerer = _answerer_for(connection, log_folder)
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def attach(
    connection: psycopg.Connection[Any], *, log_folder: str | Path | None = None
) -> Iterator[None]:
    """Lend the planner to a psycopg connection that is already open, within its transaction."""
    if not isinstance(connection, psycopg.Connection):
        kind = f"{type(connection).__module__}.{type(connection).__name__}"
        raise TypeError(f"pg_retention.attach() needs a connection of psycopg 3, and got {kind}")
    answerer = _answerer_for(connection, log_folder)
    try:
        yield
    finally:
        if answerer:
            answerer.detach()


def _answerer_for(
    connection: psycopg.Connection[Any], folder: str | Path | None
) -> Answerer | None:
    installed = installed_in(connection)
    if not (installed and installed.is_managed):
        return None
    installed.require_same_version()
    return Answerer(connection, Path(folder) if folder else None)
