"""Finding the system log's files, and reading them back to verify the audit."""

from __future__ import annotations

import glob
import gzip
import json
import os
import re
from contextlib import ExitStack
from datetime import datetime
from io import BufferedIOBase
from itertools import islice
from uuid import UUID

from .entry import Chunk, ReadEntry
from .write import refusing

# Keeps the memory of a verification flat.
LINES_PER_READ = 20_000
# Where the last read stopped. A compressed file could only seek there by starting over.
_open_at: dict[tuple[str, int], BufferedIOBase] = {}


def find_logs(paths: list[str], first_month: str | None) -> list[str]:
    """Return the files at `paths`, those of other months, and what logrotate made of them."""
    patterns = {re.sub(r"-\d{4}-\d\d\.jsonl$", "-????-??.jsonl", glob.escape(p)) for p in paths}
    names = (name for p in patterns for suffix in ("", "[.-]*") for name in glob.glob(p + suffix))
    wanted = (name for name in names if not is_before(name, first_month))
    return sorted({os.path.realpath(name) for name in wanted if os.path.isfile(name)})


def is_before(name: str, month: str | None) -> bool:
    monthly = re.match(r"pg_retention-(\d{4}-\d\d)\.jsonl", os.path.basename(name))
    return bool(month and monthly and monthly[1] < month)


def read_entries(path: str, position: int) -> Chunk:
    with refusing("read", path), ExitStack() as closing:
        file = _open_at.pop((path, position), None)
        while _open_at:
            _open_at.popitem()[1].close()
        file = closing.enter_context(file or _open(path))
        file.seek(position)
        lines = list(islice(file, LINES_PER_READ))
        following = file.tell() if len(lines) == LINES_PER_READ else None
        if following:
            _open_at[path, following] = file
            closing.pop_all()
    return {"entries": [entry for entry in map(_entry, lines) if entry], "position": following}


def _open(path: str) -> BufferedIOBase:
    return gzip.open(path, "rb") if path.endswith(".gz") else open(path, "rb")


def _entry(line: bytes) -> ReadEntry | None:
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
