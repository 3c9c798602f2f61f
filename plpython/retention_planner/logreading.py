"""Finding the system log's files, and reading them back to verify the audit."""

from __future__ import annotations

import glob
import gzip
import json
import os
import re
from datetime import datetime
from uuid import UUID

from .logfile import refusing

# Keeps the memory of a verification flat.
LINES_PER_READ = 20_000


def find(paths: list[str]) -> list[str]:
    """Return the files at `paths`, those of other months, and what logrotate made of them."""
    patterns = {re.sub(r"-\d{4}-\d\d\.jsonl$", "-????-??.jsonl", glob.escape(p)) for p in paths}
    names = (name for p in patterns for suffix in ("", "[.-]*") for name in glob.glob(p + suffix))
    return sorted({os.path.realpath(name) for name in names if os.path.isfile(name)})


def read(path: str, position: int) -> dict[str, object]:
    """Return the next entries, and the position after them, which is None at the end."""
    opener = gzip.open if path.endswith(".gz") else open
    with refusing("read", path), opener(path, "rb") as file:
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
