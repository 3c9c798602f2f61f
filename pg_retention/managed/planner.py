"""The planner, as it runs in the command. It ships in the package, beside the SQL."""

import json
import os
import sys
import threading
from pathlib import Path

from pg_retention import __version__, builder

LOG_VARIABLE = "PG_RETENTION_LOG_DIR"
# The planner was written for one connection, and keeps caches.
_one_at_a_time = threading.Lock()


def make_importable() -> None:
    if (folder := str(builder.SOURCES / "plpython")) not in sys.path:
        sys.path.append(folder)


def log_folder() -> Path:
    """Where this machine keeps the system log."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(os.environ.get(LOG_VARIABLE) or Path(state, "pg_retention")).absolute()


def reply_to(question: bytes, version: str, chosen_folder: Path | None) -> bytes:
    """Answer a question, which is an entry's name and its arguments as JSON.

    Whatever goes wrong becomes a refusal, since the server is waiting with its locks held.
    """
    make_importable()
    from retention_planner import api
    from retention_planner.base.errors import WRONG_STATE, Refusal

    from pg_retention.managed.system_log import SystemLog, touches_the_disk

    entry = ""
    try:
        if version != __version__:
            raise Refusal(
                f"the database was updated to version {version} while this connection was open",
                hint=f"Connect again with pg-retention {version}.",
                sqlstate=WRONG_STATE,
            )
        entry, _, arguments = question.decode().partition(" ")
        if touches_the_disk(api.entry_named(entry)):
            result = SystemLog(chosen_folder).answer(entry, json.loads(arguments))
            return json.dumps({"result": result, "refusal": None}, ensure_ascii=False).encode()
        with _one_at_a_time:
            return api.dispatch(entry, arguments).encode()
    except Refusal as refused:
        refusal = refused
    except Exception as error:
        refusal = Refusal(
            f'the planner failed in "{entry}": {type(error).__name__}: {error}',
            hint="Check that the command and the database have the same version of pg_retention.",
            sqlstate="XX000",
        )
    reply = json.dumps({"result": None, "refusal": refusal.as_json()}, ensure_ascii=False)
    return reply.encode(errors="replace")
