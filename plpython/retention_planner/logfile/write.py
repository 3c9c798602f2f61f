"""Writing the system log."""

from __future__ import annotations

import json
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EDQUOT, ENOSPC

from ..base.errors import Refusal
from .entry import Entry

_IO_ERROR = "58030"
_DISK_FULL = "53100"
_REPAIR = (
    "Repair the log, or choose another with retention.configure(system_log => ...)."
    " Choosing 'monthly' again makes its folder anew."
)


def append_entries(path: str, entries: list[Entry]) -> None:
    """Put the entries on disk, or refuse. The file is opened anew each time, for log rotation."""
    lines = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries).encode()
    # O_NONBLOCK, or a FIFO would hang the batch before it can be refused.
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with refusing("write", path), _opened(path, flags) as file:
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


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o640)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def refusing(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Refusal(
            f'could not {verb} the system log "{os.path.abspath(path)}": {cause}',
            hint=_REPAIR if verb == "write" else "",
            sqlstate=_DISK_FULL if getattr(error, "errno", 0) in (ENOSPC, EDQUOT) else _IO_ERROR,
        ) from None
