"""The system log on the command's machine. The server names files in it, and never a path."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from retention_planner.base.errors import NOT_PERMITTED, Refusal
from retention_planner.logfile import read, write
from retention_planner.logfile.entry import Chunk, Entry
from retention_planner.logfile.prepare import Readiness, obstacle_to

from pg_retention.managed.planner import LOG_VARIABLE, log_folder

_MONTHLY = re.compile(r"pg_retention-\d{4}-\d\d\.jsonl")
# Reading keeps a file open from one question to the next.
_one_reader = threading.Lock()


def touches_the_disk(entry: Callable[..., object]) -> bool:
    return entry.__module__.startswith("retention_planner.logfile.")


class SystemLog:
    def __init__(self, chosen: Path | None) -> None:
        self._is_default = not (chosen or os.environ.get(LOG_VARIABLE))
        self.folder = chosen.absolute() if chosen else log_folder()

    def answer(self, entry: str, arguments: dict[str, Any]) -> object:
        match entry.partition(".")[2]:
            case "append_entries":
                self._append(arguments["path"], arguments["entries"])
                return None
            case "prepare_log":
                return self.prepare()
            case "find_logs":
                return self._names(arguments["first_month"])
            case "read_entries":
                return self._read(arguments["path"], arguments["position"])
        raise Refusal(f'the command does not answer "{entry}"', sqlstate=NOT_PERMITTED)

    def prepare(self) -> Readiness:
        """Make the default folder. A batch never does, since it must fail if that has gone."""
        if self._is_default:
            with suppress(OSError):
                self.folder.mkdir(0o750, parents=True)
        current = self.folder / f"pg_retention-{datetime.now(UTC):%Y-%m}.jsonl"
        obstacle = obstacle_to(current, writer="The command's user")
        return {"obstacle": obstacle, "is_in_data_directory": False}

    def _append(self, name: str, entries: list[Entry]) -> None:
        if not _MONTHLY.fullmatch(name):
            raise _not_ours(name)
        try:
            write.append_entries(str(self.folder / name), entries)
        except Refusal as refusal:
            refusal.hint = f"Make or repair that folder, or name a lasting one in {LOG_VARIABLE}."
            raise

    def _names(self, first_month: str | None) -> list[str]:
        """Every log in the folder, those that were brought from the extension included."""
        files = (path for path in self.folder.glob("*.jsonl*") if path.is_file())
        return sorted(path.name for path in files if not read.is_before(path.name, first_month))

    def _read(self, name: str, position: int) -> Chunk:
        if name not in self._names(None):
            raise _not_ours(name)
        with _one_reader:
            return read.read_entries(str(self.folder / name), position)


def _not_ours(name: str) -> Refusal:
    return Refusal(f'"{name}" is no file of the system log', sqlstate=NOT_PERMITTED)
