"""Opening a psycopg connection that works alike through a pooler and in any encoding."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import Diagnostic
from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

Connection = psycopg.Connection[dict[str, Any]]

# libpq ends a URI's password at its first @ or /. What follows, up to the real @, would be taken
# for the host, the port or the database.
_UP_TO_QUERY = re.compile(r"postgres(?:ql)?://(?P<user>[^@/]*@)?(?P<place>[^?]*)")
_USER_AND_PASSWORD = re.compile(r":.*@", re.DOTALL)
# One value has swallowed a URI, or the next parameter, as after "user= " or a wrong separator.
_SWALLOWED = re.compile(r"://.*@|password\s*=", re.DOTALL | re.IGNORECASE)


def as_conninfo(dsn: str) -> str:
    """A bare word is a database's name, as for psql.

    Errors quote the host, the user and the database. So a DSN is refused, and not quoted, if a part
    of its password could have slipped into one of those.
    """
    parameters = None
    with suppress(psycopg.ProgrammingError, UnicodeError):
        is_bare = dsn and "=" not in dsn and "://" not in dsn
        conninfo = make_conninfo(dbname=dsn) if is_bare else dsn
        if not (_USER_AND_PASSWORD.search(dsn) if is_bare else _has_stray_at_sign(dsn)):
            parameters = conninfo_to_dict(conninfo)
    if parameters is None or not _are_sound(parameters):
        raise psycopg.ProgrammingError(
            "the DSN is no connection string, URI or database name. Write host=HOST dbname=NAME, or"
            " postgresql://USER:PASSWORD@HOST:PORT/NAME with any %, @ or / in the user, the"
            " password or the name as %25, %40 or %2F."
        )
    if "dbname" not in parameters and _SWALLOWED.search(os.environ.get("PGDATABASE", "")):
        raise psycopg.ProgrammingError(
            "PGDATABASE takes only a database's name. Give a URI or a connection string as the DSN."
        )
    return conninfo


def may_have_password(word: str) -> bool:
    return bool(_USER_AND_PASSWORD.search(word) or _SWALLOWED.search(word))


def _has_stray_at_sign(dsn: str) -> bool:
    uri = _UP_TO_QUERY.match(dsn)
    if not uri:
        return False
    before, at_sign, _ = uri["place"].rpartition("@")
    return bool(at_sign) and ":" in (uri["user"] or "") + before


def _are_sound(parameters: dict[str, Any]) -> bool:
    shown = (value for key, value in parameters.items() if not key.endswith("password"))
    has_port = re.fullmatch(r"[\d\s,+]*", parameters.get("port", ""))
    return bool(has_port) and not any(map(_SWALLOWED.search, shown))


def open_connection(dsn: str, on_notice: Callable[[Diagnostic], None]) -> Connection:
    connection = _connect(dsn, "UTF8")
    if connection.info.parameter_status("server_encoding") == "SQL_ASCII":
        # Such a database holds any bytes, and refuses to send one that is not UTF-8 as UTF-8.
        connection.close()
        connection = _connect(dsn, "SQL_ASCII")
        _pass_bytes_through(connection)
    connection.adapters.register_dumper(dict, _JsonbDumper)
    connection.adapters.register_loader("timestamptz", _TimeLoader)
    # psycopg's own handlers would read the notices of a SQL_ASCII database as ASCII.
    connection.pgconn.notice_handler = lambda result: on_notice(Diagnostic(result))
    return connection


def _connect(dsn: str, encoding: str) -> Connection:
    return psycopg.connect(
        as_conninfo(dsn),
        autocommit=True,
        row_factory=dict_row,
        # A pooler may send the next statement to a backend that has not prepared it.
        prepare_threshold=None,
        client_encoding=encoding,
        fallback_application_name="pg-retention",
    )


def _pass_bytes_through(connection: Connection) -> None:
    for type_name in ("text", "varchar", "bpchar", "name", '"char"', 0):
        connection.adapters.register_loader(type_name, _TextLoader)
    connection.adapters.register_dumper(str, _TextDumper)
    set_json_loads(lambda data: json.loads(_decoded(data)), connection)


# Python keeps a stray byte in a command's arguments in the same way, so an id can be typed back in.
def _decoded(data: Buffer | str) -> str:
    return data if isinstance(data, str) else bytes(data).decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return _decoded(data)


class _TextDumper(Dumper):
    def dump(self, obj: str) -> bytes:
        if "\0" in obj:
            raise psycopg.DataError("PostgreSQL text fields cannot contain NUL (0x00) bytes")
        return _encoded(obj)


class _JsonbDumper(Dumper):
    oid = psycopg.postgres.types["jsonb"].oid

    def dump(self, obj: object) -> bytes:
        # A SQL_ASCII database cannot read JSON's \u escapes.
        return _encoded(json.dumps(obj, ensure_ascii=False))


class _TimeLoader(Loader):
    def load(self, data: Buffer) -> datetime | str:
        text = _decoded(data)
        # Infinity and years BC have no datetime.
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        return text
