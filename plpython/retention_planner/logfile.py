"""The system log's files: the only module here that touches the disk. No other imports it."""

from __future__ import annotations

import glob
import gzip
import json
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from errno import EDQUOT, ENOSPC
from uuid import UUID

from .errors import Refusal

# Keeps the memory of a verification flat.
LINES_PER_READ = 20_000

_IO_ERROR = "58030"
_DISK_FULL = "53100"
_REPAIR = "Repair the log, or choose another with retention.configure(system_log => ...)."


def append(path: str, entries: list[dict[str, object]]) -> None:
    """Put the entries on disk, or refuse. The file is opened anew each time, for log rotation."""
    lines = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries).encode()
    # O_NONBLOCK, or a FIFO would hang the batch before it can be refused.
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with _refusing("write", path), _opened(path, flags) as file:
        found = os.fstat(file)
        if not stat.S_ISREG(found.st_mode):
            raise OSError("it is not a regular file")
        if found.st_size == 0:
            with _opened(os.path.dirname(path), os.O_RDONLY) as folder:
                os.fsync(folder)
        elif os.pread(file, 1, found.st_size - 1) != b"\n":
            # A full disk left half a line.
            lines = b"\n" + lines
        while lines:
            lines = lines[os.write(file, lines) :]
        os.fsync(file)


def prepare(path: str, make_folder: bool) -> str | None:
    """Return why the log could not be written at `path`, if that can be told beforehand."""
    folder = os.path.dirname(path)
    if make_folder:
        with suppress(OSError):
            os.mkdir(folder, 0o750)
    if not os.path.isdir(folder):
        return f'The folder "{os.path.abspath(folder)}" does not exist.'
    if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        return "It is not a regular file."
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        return "The server's user may not write there."
    return None


def find(paths: list[str]) -> list[str]:
    """Return the files at `paths`, those of other months, and what logrotate made of them."""
    patterns = {re.sub(r"-\d{4}-\d\d\.jsonl$", "-????-??.jsonl", glob.escape(p)) for p in paths}
    names = (name for p in patterns for suffix in ("", "[.-]*") for name in glob.glob(p + suffix))
    return sorted({os.path.realpath(name) for name in names if os.path.isfile(name)})


def read(path: str, position: int) -> dict[str, object]:
    """Return the next entries, and the position after them, which is None at the end."""
    opener = gzip.open if path.endswith(".gz") else open
    with _refusing("read", path), opener(path, "rb") as file:
        file.seek(position)
        lines = [line for _, line in zip(range(LINES_PER_READ), file)]
        return {
            "entries": [entry for entry in map(_entry, lines) if entry],
            "position": file.tell() if len(lines) == LINES_PER_READ else None,
        }


def _entry(line: bytes) -> dict[str, object] | None:
    """A damaged line is no entry; if its batch was committed, it is reported as missing."""
    try:
        fields = json.loads(line)
        return {
            "audit_id": str(UUID(fields["audit_id"])),
            "digest": bytes.fromhex(fields["digest"]).hex(),
            "affected": int(fields["affected"]),
            "origin": ascii(fields["origin"])[1:-1],
            "xid": int(fields["xid"]),
            "purged_at": datetime.fromisoformat(fields["purged_at"]).isoformat(),
        }
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o640)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _refusing(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Refusal(
            f'could not {verb} the system log "{os.path.abspath(path)}": {cause}',
            hint=_REPAIR if verb == "write" else "",
            sqlstate=_DISK_FULL if getattr(error, "errno", 0) in (ENOSPC, EDQUOT) else _IO_ERROR,
        ) from None
