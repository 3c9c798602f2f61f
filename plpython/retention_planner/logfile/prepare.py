"""Making the system log ready, at an install, an update or a restore."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from .write import refusing


class Readiness(TypedDict):
    # Why the log could not be written, if that can be told beforehand.
    obstacle: str | None
    is_in_data_directory: bool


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
