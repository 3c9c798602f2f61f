"""The file of `erasures --save`: the requests, and all that limits what they may erase."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.policy_file.sections import ERASURE, LINK, MINIMUM, SUBJECT
from pg_retention.policy_file.stored import Stored
from pg_retention.server import Row, Server
from pg_retention.text_file import read_text, write_private

FORMAT = "pg_retention erasures 1"
MAX_SAVED_BYTES = 1024 * 1024 * 1024
# The declarations that decide which rows an erasure takes.
BINDING = (SUBJECT, LINK, MINIMUM, ERASURE)
_REQUEST_KEYS = (
    "request_id, kind, subject_id, id_digest, state, requested_at, starts_at, due_at, reason,"
    " actor, cancel_reason, cancelled_by"
)
_HOLD_KEYS = "kind, subject_id, target, category, reason, placed_by"


@dataclass(frozen=True)
class Saved:
    format: str
    database: str
    # When the database's first declaration was made. Its backups share that, and others do not.
    origin: str | None
    saved_at: str
    declarations: dict[str, list[Row]]
    holds: list[Row]
    requests: list[Row]


def of_database(server: Server) -> Saved:
    """Read in JSON's own types, so that a database can be compared with a file."""

    def rows(query: str) -> list[Row]:
        return [row["r"] for row in server.rows(f"SELECT to_json(r) AS r FROM ({query}) AS r")]

    stored = Stored(server)
    server.execute("SET LOCAL TimeZone = 'UTC'")
    return Saved(
        FORMAT,
        server.database,
        server.value("SELECT to_json(min(changed_at)) FROM retention.policy_history"),
        server.value("SELECT to_json(now())"),
        {section.key: stored.entries(section) for section in BINDING},
        rows(f"SELECT {_HOLD_KEYS} FROM retention.holds WHERE active ORDER BY hold_id"),
        rows(f"SELECT {_REQUEST_KEYS} FROM retention.erasures ORDER BY request_id"),
    )


def identity(request: Row) -> tuple[str, str, str]:
    """A request's number is no identity, since a restored database hands it out again."""
    return request["kind"], request["id_digest"], request["requested_at"]


def read(path: str) -> Saved:
    try:
        saved = Saved(**json.loads(read_text(path, MAX_SAVED_BYTES)))
        is_whole = (
            saved.format == FORMAT
            and all(_has(request, _REQUEST_KEYS) for request in saved.requests)
            and all(_has(hold, _HOLD_KEYS) for hold in saved.holds)
            and all(isinstance(saved.declarations[section.key], list) for section in BINDING)
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        is_whole = False
    if not is_whole:
        raise Failure(f'"{path}" is not a whole file from "pg-retention erasures --save"')
    return saved


def _has(row: Row, keys: str) -> bool:
    return set(keys.split(", ")) <= set(row)


def _tally(holds: list[Row]) -> Counter[tuple[object, ...]]:
    """A replay changes a hold's time, and a rename its table. So holds that look alike add up."""
    return Counter((h["kind"], h["subject_id"], h["reason"], h["placed_by"]) for h in holds)


def save(server: Server, path: str) -> Saved:
    with server.snapshot():
        now = of_database(server)
        every_hold = server.rows(f"SELECT {_HOLD_KEYS} FROM retention.holds")
    # A job that goes on saving after a restore would destroy the only record of what to replay.
    if Path(path).is_file() and Path(path).stat().st_size:
        old = read(path)
        lost = {
            "request": len({*map(identity, old.requests)} - {*map(identity, now.requests)}),
            "hold": (_tally(old.holds) - _tally(every_hold)).total(),
        }
        if what := " and ".join(output.count(n, noun) for noun, n in lost.items() if n):
            raise Failure(
                f'"{path}" has {what} that the database lacks, so it was left as it is',
                hint="If the database was restored, replay the file. Then move the file away.",
            )
    write_private(Path(path), json.dumps(asdict(now), indent=1) + "\n")
    return now
