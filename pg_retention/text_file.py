"""Reading and writing a text file that a user names."""

import io
import os
import tempfile
from pathlib import Path

from pg_retention.errors import Failure


def read_text(path: str, max_bytes: int) -> str:
    """Return the file's UTF-8 text, with no byte order mark and with plain line breaks."""
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise Failure(f'could not read "{path}": {error.strerror}') from None
    if len(content) > max_bytes:
        raise Failure(f'"{path}" is larger than the limit of {max_bytes // 1024:,} kB')
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Failure(
            f'"{path}" is not UTF-8 text at line {line}', hint="Save it as UTF-8."
        ) from None


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner may read. An older one stays until this one is whole."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise Failure(f'"{path}" is no place for a file', hint="Name a file in an existing folder.")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.touch(0o600)
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Flush a file, or the names in a folder, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
