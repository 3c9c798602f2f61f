"""Writes the rows of a plan or a subject to a folder, which gets its name only once it is whole."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO

from pg_retention import __version__, output
from pg_retention.errors import Failure
from pg_retention.server import Row, Server
from pg_retention.text_file import sync

# The columns that say which file a row goes to.
_PLAN_KEY = ("policy", "target", "action", "stored_in")
_SUBJECT_KEY = ("target", "stored_in")


class _Part:
    """One file: a subject's rows in one table, or those that one policy takes in one way."""

    def __init__(self, number: int, names: Sequence[str], key: tuple[bytes, ...]) -> None:
        self.key = dict(
            zip(names, (field.decode(errors="backslashreplace") for field in key), strict=True)
        )
        words = (self.key[name] for name in ("policy", "stored_in", "action") if name in names)
        safe = "-".join(re.sub(r"[^\w.]+", "_", word, flags=re.ASCII)[:70] for word in words)
        self.name = f"{number:03}-{safe}.jsonl"
        self.rows = self.bytes = 0
        self.digest = hashlib.sha256()

    def append(self, folder: Path, rows: Iterator[bytes]) -> None:
        with _private_file(folder / self.name) as file:
            for row in rows:
                # Only the white space in a json column can be a raw line break.
                line = row.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"
                self.bytes += file.write(line)
                self.digest.update(line)
                self.rows += 1

    def entry(self) -> Row:
        totals = {"rows": self.rows, "bytes": self.bytes, "sha256": self.digest.hexdigest()}
        return {"file": self.name, **self.key, **totals}


def write(server: Server, folder: Path, scope: Row) -> Row:
    """Export the plan that `scope` (policies, keep, plan_id) names, and return the manifest."""
    with _folder_when_whole(folder) as partial, server.snapshot():
        if scope["plan_id"] is None:
            named = {"policies": scope["policies"], "keep": scope["keep"]}
            scope = scope | {"plan_id": server.result("new_plan_id", **named)}
        plan = server.select("plan", **scope)
        arguments = scope["policies"], scope["keep"], scope["plan_id"]
        files = _write_rows(server, partial, "export(%s, %s, %s)", arguments, _PLAN_KEY)
        _check_against(plan, files)
        exact = not any("estimate: " in (line["note"] or "") for line in plan)
        manifest = _manifest(server, scope | {"exact": exact}, files) | {"plan": plan}
        _write_manifest(partial, manifest)
    return manifest


def write_subject(server: Server, folder: Path, kind: str, subject_id: str) -> Row:
    """Export every row that a hold on the subject would cover, and return the manifest."""
    with _folder_when_whole(folder) as partial, server.snapshot():
        call = "export_subject(%s, %s)"
        files = _write_rows(server, partial, call, (kind, subject_id), _SUBJECT_KEY)
        manifest = _manifest(server, {"kind": kind, "subject_id": subject_id}, files)
        _write_manifest(partial, manifest)
    return manifest


def _manifest(server: Server, scope: Row, files: list[Row]) -> Row:
    return {
        "format": 1,
        "pg_retention": __version__,
        "database": server.database,
        "exported_by": server.value("SELECT session_user"),
        "taken_at": server.value("SELECT now()"),
        **scope,
        "rows": sum(file["rows"] for file in files),
        "files": files,
    }


def _write_rows(
    server: Server, folder: Path, call: str, arguments: Sequence[object], names: Sequence[str]
) -> list[Row]:
    parts: dict[tuple[bytes, ...], _Part] = {}
    query = f"SELECT {', '.join(names)}, data FROM retention.{call}"
    with server.connection.cursor().copy(
        f"COPY ({query}) TO STDOUT (FORMAT binary)".encode(), arguments
    ) as copy:
        # As bytes: a number that passed through Python could lose digits.
        copy.set_types(["bytea"] * (len(names) + 1))
        for key, rows in groupby(copy.rows(), itemgetter(slice(-1))):
            if key not in parts:
                parts[key] = _Part(len(parts) + 1, names, key)
            parts[key].append(folder, map(itemgetter(-1), rows))
    return [part.entry() for part in parts.values()]


def _check_against(plan: list[Row], files: list[Row]) -> None:
    line_of = itemgetter("policy", "target", "action")
    planned, written = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for line in plan:
        planned[line_of(line)] += line["affected"] or 0
    for file in files:
        written[line_of(file)] += file["rows"]
    for key in planned | written:
        if planned[key] != written[key]:
            raise Failure(
                f'the export of policy "{key[0]}" does not match its plan, and was not kept',
                detail=f"For {key[2]} in {key[1]}, the plan counts {planned[key]}"
                f" and {written[key]} were read.",
                hint="Look for an expression in the policy whose value changes from call to call.",
            )


def _write_manifest(folder: Path, manifest: Row) -> None:
    text = (json.dumps(manifest, indent=2, default=output.jsonable) + "\n").encode()
    sums = {file["file"]: file["sha256"] for file in manifest["files"]}
    sums["manifest.json"] = hashlib.sha256(text).hexdigest()
    with _private_file(folder / "SHA256SUMS") as file:
        file.write("".join(f"{digest}  {name}\n" for name, digest in sums.items()).encode())
    with _private_file(folder / "manifest.json") as file:
        file.write(text)


def _private_file(path: Path) -> BinaryIO:
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


@contextmanager
def _folder_when_whole(folder: Path) -> Iterator[Path]:
    if os.path.lexists(folder):
        raise Failure(f'"{folder}" already exists', hint="Name a new folder for the export.")
    if not folder.parent.is_dir():
        raise Failure(f'there is no folder "{folder.parent}" to put the export in')
    # mkdtemp's mode 0700 keeps the rows private.
    partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial-", dir=folder.parent))
    try:
        yield partial
        # The rows may be purged as soon as we return.
        for path in (*partial.iterdir(), partial):
            sync(path)
        partial.rename(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
