"""A destination on a disk. Only its owner can read what is put there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pg_retention.errors import Failure
from pg_retention.text_file import sync


class Folder:
    def __init__(self, given: str) -> None:
        self._root = Path(given).resolve()
        self.address = str(self._root)
        if self._root.exists() and not self._root.is_dir():
            raise Failure(f'"{given}" is not a folder', hint="Name a folder, or an s3:// address.")
        if not self._root.parent.is_dir():
            raise Failure(f'there is no folder "{self._root.parent}" to put "{given}" in')

    def prepare(self) -> None:
        self._make(self._root)
        if not os.access(self._root, os.W_OK | os.X_OK):
            raise Failure(f'folder "{self._root}" cannot be written')

    def names_in(self, folder: str) -> list[str]:
        return sorted(os.listdir(self._root / folder)) if self.has(folder) else []

    def has(self, name: str) -> bool:
        return (self._root / name).exists()

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        path = self._root / name
        self._make(path.parent)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            # So that it is read back from the disk, and not from memory.
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        sync(path.parent)

    @contextmanager
    def reading(self, name: str) -> Iterator[BinaryIO]:
        with open(self._root / name, "rb") as file:
            yield file

    def publish(self, staged: str, name: str) -> None:
        path = self._root / name
        self._make(path.parent)
        os.replace(self._root / staged, path)
        sync(path.parent)

    def remove(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def _make(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make(folder.parent)
            folder.mkdir(0o700, exist_ok=True)
            sync(folder.parent)
