"""The folder of the default system log.

pg_rewind and a new base backup replace all that is in the data directory, so the log goes outside
it wherever the server can write to a place that lasts as long.
"""

from __future__ import annotations

import os
from functools import cache

# Each connection that purges comes here, and pathlib is slow to import.
from os import path

_SUFFIX = "_retention_log"


@cache
def default_folder(log_directory: str) -> str:
    """The choice never depends on the folder being there: a batch must fail if it has gone."""
    # Every server process works in the data directory.
    data, own = os.getcwd(), path.realpath(log_directory)
    if not _is_within(own, data):
        return own
    return _beside(data) or _beside_server_output(data) or log_directory or "."


def _is_within(place: str, folder: str) -> bool:
    return path.commonpath([place, folder]) == folder


def _beside(data: str) -> str | None:
    """Only on the same file system: around a container's volume, nothing outlives the container."""
    device, parent = os.stat(data).st_dev, data
    while parent != "/":
        parent = path.dirname(parent)
        if os.stat(parent).st_dev != device:
            break
        folder = path.join(parent, path.relpath(data, parent).replace("/", "_") + _SUFFIX)
        if _can_be_ours(folder):
            return folder
    return None


def _beside_server_output(data: str) -> str | None:
    """Where `pg_ctl -l` sends the server's own log, as on Debian."""
    output = path.realpath("/proc/self/fd/2")
    if not path.isfile(output) or _is_within(output, data):
        return None
    folder = path.splitext(output)[0] + _SUFFIX
    return folder if _can_be_ours(folder) else None


def _can_be_ours(folder: str) -> bool:
    """In a parent that others can write to, one of them may have taken the name."""
    try:
        return os.lstat(folder).st_uid == os.geteuid()
    except OSError:
        return os.access(path.dirname(folder), os.W_OK | os.X_OK)
