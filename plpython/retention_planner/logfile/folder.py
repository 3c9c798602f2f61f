"""The folder of the default system log.

pg_rewind and a new base backup replace all that is in the data directory, so the log goes outside
it wherever the server can write to a place that lasts as long.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypedDict

from .write import refusing

_SUFFIX = "_retention_log"


class Readiness(TypedDict):
    # Why the log could not be written, if that can be told beforehand.
    obstacle: str | None
    is_in_data_directory: bool


@cache
def default_folder(log_directory: str) -> str:
    """The choice never depends on the folder being there: a batch must fail if it has gone."""
    # Every server process works in the data directory.
    data = Path.cwd()
    own = (data / log_directory).resolve()
    if not own.is_relative_to(data):
        return str(own)
    return str(_beside(data) or _beside_server_output(data) or log_directory or ".")


def _beside(data: Path) -> Path | None:
    """Only on the same file system: around a container's volume, nothing outlives the container."""
    device = data.stat().st_dev
    for parent in data.parents:
        if parent.stat().st_dev != device:
            break
        folder = parent / ("_".join(data.relative_to(parent).parts) + _SUFFIX)
        if _can_be_ours(folder):
            return folder
    return None


def _beside_server_output(data: Path) -> Path | None:
    """Where `pg_ctl -l` sends the server's own log, as on Debian."""
    output = Path("/proc/self/fd/2").resolve()
    if not output.is_file() or output.is_relative_to(data):
        return None
    folder = output.with_name(output.stem + _SUFFIX)
    return folder if _can_be_ours(folder) else None


def _can_be_ours(folder: Path) -> bool:
    """In a parent that others can write to, one of them may have taken the name."""
    try:
        return folder.lstat().st_uid == os.geteuid()
    except OSError:
        return os.access(folder.parent, os.W_OK | os.X_OK)


def prepare_log(path: str, is_default: bool, log_directory: str) -> Readiness:
    file = Path(path).absolute()
    if is_default:
        with suppress(OSError):
            file.parent.mkdir(0o750)
    obstacle = obstacle_to(file, writer="The server's user")
    is_inside = file.parent.resolve().is_relative_to(Path.cwd())
    if is_default and not obstacle:
        _copy_earlier_logs(Path(log_directory), file.parent)
    return {"obstacle": obstacle, "is_in_data_directory": is_inside}


def obstacle_to(file: Path, writer: str) -> str | None:
    if not os.path.isdir(file.parent):
        return f'The folder "{file.parent}" does not exist.'
    if os.path.islink(file) or (os.path.exists(file) and not os.path.isfile(file)):
        return "It is not a regular file."
    if not os.access(file if os.path.exists(file) else file.parent, os.W_OK):
        return f"{writer} may not write there."
    return None


def _copy_earlier_logs(source: Path, folder: Path) -> None:
    """Save what 0.1.0 left in the data directory. Other databases may still be adding to it."""
    if source.resolve() == folder.resolve():
        return
    for earlier in source.glob("pg_retention-????-??.jsonl*"):
        with refusing("copy", str(earlier)):
            content = earlier.read_bytes()
            # Named as a rotated file, so that verify_audit reads it, and so as to replace no other.
            mark = hashlib.sha256(content).hexdigest()[:8]
            copy = folder / earlier.name.replace(".jsonl", f".jsonl.{mark}", 1)
            if not copy.exists() or copy.stat().st_size != len(content):
                copy.write_bytes(content)
