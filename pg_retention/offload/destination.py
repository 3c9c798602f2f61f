"""The files at a destination: how they are named, published and listed in its manifest.

A file is written under STAGING. The database alone knows whether its rows have left, so it says
whether a file there is to be published or discarded, also after a kill.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

from pg_retention import __version__, output
from pg_retention.errors import Failure
from pg_retention.offload.bucket import Bucket
from pg_retention.offload.folder import Folder
from pg_retention.offload.parquet_file import sha256_of
from pg_retention.server import Row, Server

# Readers of Parquet pass over a name that begins with an underscore.
STAGING = "_staging"
MANIFEST = "manifest.json"
_STAGED = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.partial")

Store = Folder | Bucket


def store_at(given: str, endpoint: str | None, region: str | None) -> Store:
    """Check the destination, and touch nothing there."""
    if given.lower().startswith("s3:"):
        return Bucket(given, endpoint, region)
    if not given.strip() or re.match(r"\w[\w+.-]*://", given):
        raise Failure("the destination is neither a folder nor an s3:// address")
    if endpoint or region:
        raise Failure("--endpoint and --region are for an s3:// address")
    return Folder(given)


def staged_name(file_id: str) -> str:
    return f"{STAGING}/{file_id}.partial"


def published_name(database: str, archive: str, file_id: str) -> str:
    moment = datetime.now(UTC)
    return f"{_safe(database)}/{_safe(archive)}/{moment:%Y%m%dT%H%M%S}-{file_id}.parquet"


def _safe(name: str) -> str:
    """A name that had to be changed gets a digest, so that two tables never share a folder."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name) and name not in (MANIFEST, "sha256sums"):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')}-{digest}".lstrip("-")


class Destination:
    def __init__(self, server: Server, store: Store) -> None:
        self._server, self.store = server, store

    def recover(self) -> list[Failure]:
        """Finish or take back what an earlier offload left. Returns what could not be."""
        staged = (_STAGED.fullmatch(name) for name in self.store.names_in(STAGING))
        ids = [found[1] for found in staged if found]
        files, failures = self._settled(ids, self.store.address), []
        for file in files:
            try:
                self._finish(file)
            except Failure as failure:
                failures.append(failure)
        for unknown in sorted(set(ids) - {str(file["file_id"]) for file in files}):
            output.warn(
                f"{self.store.address}/{staged_name(unknown)} was left alone",
                detail="Another database wrote it, and it may have the only copy of its rows.",
                hint="An offload from that database to this destination deals with it.",
            )
        return failures

    def settle(self, file_id: str) -> Row | None:
        """Publish the file and return its record if its rows have left, or else discard it."""
        (file,) = self._settled([file_id])
        self._finish(file)
        return None if file["state"] == "void" else file

    def _settled(self, ids: Sequence[str], address: str | None = None) -> list[Row]:
        with self._server.transaction("ISOLATION LEVEL READ COMMITTED"):
            return self._server.select(
                "_settle_offload", list(map(uuid.UUID, ids)), destination=address
            )

    def _finish(self, file: Row) -> None:
        staged = staged_name(file["file_id"])
        if file["state"] != "void":
            self._publish(staged, file)
            self._server.result("_note_published", file["file_id"], self.store.address)
        self.store.remove(staged)

    def _publish(self, staged: str, file: Row) -> None:
        if self._is_published(file):
            return
        try:
            self.store.publish(staged, file["path"])
        except (Failure, FileNotFoundError):
            # Unless another offload has just published it.
            if self.store.has(staged):
                raise
        if self._is_published(file):
            return
        raise Failure(
            f"{self.store.address}/{file['path']} is missing or damaged",
            detail=f"Its rows have left the database. It was written and checked as {staged}.",
            hint="Offload again from where that file can be reached, or put it back from a backup.",
        )

    def _is_published(self, file: Row) -> bool:
        if not self.store.has(file["path"]):
            return False
        with self.store.reading(file["path"]) as published:
            return bool(sha256_of(published) == file["sha256"])

    def write_manifest(self) -> None:
        """List this database's files, beside those that the manifest has already."""
        known = {entry["file"]: entry for entry in self._listed()}
        for entry in self._server.stream(
            'SELECT file, %s AS database, policy, source, archive, row_count AS "rows", bytes,'
            " sha256, run_id, audit_id, moved_at, expires_at, columns"
            " FROM retention.offloaded_files WHERE is_published AND destination = %s",
            self._server.database,
            self.store.address,
        ):
            known.setdefault(entry["file"], entry)
        files = [known[name] for name in sorted(known)]
        total = sum(entry["rows"] for entry in files)
        manifest = {"format": 1, "pg_retention": __version__, "rows": total, "files": files}
        text = json.dumps(manifest, indent=2, default=output.jsonable) + "\n"
        sums = {entry["file"]: entry["sha256"] for entry in files}
        sums[MANIFEST] = hashlib.sha256(text.encode()).hexdigest()
        self._replace(MANIFEST, text)
        self._replace("SHA256SUMS", "".join(f"{sum_}  {name}\n" for name, sum_ in sums.items()))

    def check_manifest(self) -> None:
        """Refuse a destination whose manifest is not ours, before any row has moved."""
        self._listed()

    def _listed(self) -> list[Row]:
        if not self.store.has(MANIFEST):
            return []
        with self.store.reading(MANIFEST) as file:
            content = file.read()
        try:
            files: list[Row] = json.loads(content)["files"]
            if all({"file", "rows", "sha256", "archive"} <= entry.keys() for entry in files):
                return files
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise Failure(
            f"{self.store.address}/{MANIFEST} is not the manifest of an offload",
            hint="Name another destination. If it is damaged, remove it, and it is made again.",
        )

    def _replace(self, name: str, text: str) -> None:
        staged = f"{STAGING}/{name}-{uuid.uuid4().hex}"
        try:
            with self.store.writing(staged) as file:
                file.write(text.encode())
            self.store.publish(staged, name)
        finally:
            self.store.remove(staged)
