"""Which databases a task is for, and what to call each in results."""

import os
from collections import Counter
from dataclasses import dataclass, replace

from pg_retention.errors import Failure
from pg_retention.server import connect


@dataclass(frozen=True)
class Member:
    name: str
    dsn: str
    # Nobody named it, so it is passed over if it lacks the extension.
    is_found: bool = False
    # Why it is out of reach, if that is known already.
    failure: Failure | None = None


def members(dsns: list[str], all_databases: bool) -> list[Member]:
    from psycopg.conninfo import make_conninfo

    if len(dsns) > 1 and not all(dsn.strip() for dsn in dsns):
        raise Failure("one --dsn is empty")
    places = [_parameters(dsn) for dsn in dsns or [""]]
    has_one_server = len(set(map(_server_of, places))) == 1
    found: dict[str, Member] = {}
    for place in places:
        prefix = "" if has_one_server else f"{_server_of(place)}/"
        try:
            databases = _databases_of(place) if all_databases else [place.get("dbname", "")]
        except Failure as failure:
            found[make_conninfo(**place)] = Member(f"{prefix}*", "", failure=failure)
            continue
        for database in databases:
            dsn = make_conninfo(**place | ({"dbname": database} if database else {}))
            name = database or place.get("service") or os.environ.get("PGDATABASE") or "default"
            found[dsn] = Member(prefix + name, dsn, is_found=all_databases)
    return _told_apart(list(found.values()))


def _parameters(dsn: str) -> dict[str, str]:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    from pg_retention.connection import as_conninfo

    try:
        return {key: str(value) for key, value in conninfo_to_dict(as_conninfo(dsn)).items()}
    except psycopg.Error as error:
        raise Failure("could not read a --dsn", detail=str(error)) from None


def _server_of(place: dict[str, str]) -> str:
    host = place.get("host") or place.get("hostaddr") or place.get("service") or "default"
    return ":".join(filter(None, (host, place.get("port"))))


def _databases_of(place: dict[str, str]) -> list[str]:
    from psycopg.conninfo import make_conninfo

    # As psql --list does, since there may be no database with the user's name.
    is_named = {"dbname", "service"} & place.keys() or {"PGDATABASE", "PGSERVICE"} & {*os.environ}
    dsn = make_conninfo(**place | ({} if is_named else {"dbname": "postgres"}))
    with connect(dsn, check_extension=False) as server:
        rows = server.rows(
            # A limit of -2 marks what an interrupted DROP DATABASE has left.
            "SELECT datname FROM pg_catalog.pg_database"
            " WHERE datallowconn AND NOT datistemplate AND datconnlimit <> -2 ORDER BY 1"
        )
    return [row["datname"] for row in rows]


def _told_apart(found: list[Member]) -> list[Member]:
    seen: Counter[str] = Counter()
    named = []
    for member in found:
        seen[member.name] += 1
        number = seen[member.name]
        named.append(replace(member, name=f"{member.name}#{number}") if number > 1 else member)
    return named
