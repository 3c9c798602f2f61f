"""An offload, a file at a time. The server chooses the rows and removes them; this carries them."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field

import psycopg
import pyarrow as pa
from psycopg.errors import Diagnostic

from pg_retention import output, sqlstates, stopping
from pg_retention.errors import Failure
from pg_retention.offload import parquet_file
from pg_retention.offload.columns import SETTINGS, Layout
from pg_retention.offload.destination import Destination, published_name, staged_name
from pg_retention.server import Row, Server, as_failure

# So much of COPY's text makes one row group. It is what bounds the memory.
GROUP_BYTES = 16 << 20


@dataclass(frozen=True)
class Options:
    policies: list[str] | None
    older_than: str | None
    file_rows: int
    actor: str | None
    policy_ref: str | None
    seconds: float | None


@dataclass
class Outcome:
    run_id: int | None = None
    files: list[Row] = field(default_factory=list)
    # Why work is left for the next offload.
    unfinished: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


class _Stopped(Exception):
    """The whole offload is to end here. Its text says why."""


class Offload:
    def __init__(
        self,
        server: Server,
        destination: Destination,
        options: Options,
        on_progress: Callable[[str, int], None],
    ) -> None:
        self._server, self._destination, self._options = server, destination, options
        self._on_progress = on_progress
        self._call_id = uuid.uuid4()
        self._deadline = time.monotonic() + (options.seconds or float("inf"))
        self._moved = Counter[str]()
        self._outcome = Outcome()

    def run(self, only: set[str] | None) -> Outcome:
        outcome, destination = self._outcome, self._destination
        self._server.on_notice = _unless_summary
        tables = [table for table in self._tables() if only is None or table["archive"] in only]
        destination.store.prepare()
        destination.check_manifest()
        try:
            outcome.failures += destination.recover()
            self._begin()
            self._move_all(tables)
        except _Stopped as stopped:
            outcome.unfinished.append(str(stopped))
        except (psycopg.Error, Failure, OSError) as error:
            self._note(error)
        try:
            with self._server.uncancelled():
                destination.write_manifest()
        except (psycopg.Error, Failure, OSError) as error:
            if not outcome.failures:
                self._note(error)
        return outcome

    def _note(self, error: psycopg.Error | Failure | OSError) -> None:
        if isinstance(error, psycopg.errors.QueryCanceled) and stopping.requested.is_set():
            self._outcome.unfinished.append("interrupted")
        elif isinstance(error, psycopg.Error):
            self._outcome.failures.append(as_failure(error))
        elif isinstance(error, Failure):
            self._outcome.failures.append(error)
        else:
            failure = Failure(
                f"could not use {self._destination.store.address}",
                detail=str(error),
                hint="Check its free space and its permissions, and offload again.",
            )
            self._outcome.failures.append(failure)

    def _tables(self) -> list[Row]:
        return self._server.select(
            "_offload_tables", self._options.policies, self._options.older_than
        )

    def _begin(self) -> None:
        options = self._options
        limit = options.seconds and f"{max(round(options.seconds * 1000), 1)} ms"
        self._call(actor=options.actor, policy_ref=options.policy_ref, max_duration=limit)
        self._outcome.run_id = self._server.result("last_run", self._call_id)["run_id"]

    def _call(self, **arguments: object) -> None:
        self._server.call("_offload", call_id=self._call_id, **arguments)

    def _move_all(self, tables: list[Row]) -> None:
        """Children come first. Rows that wait for others of a cycle get another round."""
        self._outcome.unfinished += [
            f"{table['archive']} is paused: {table['paused']}"
            for table in tables
            if table["paused"]
        ]
        tables = [table for table in tables if not table["paused"]]
        while tables:
            before, waiting = self._moved.total(), []
            for table in tables:
                if sum(self._move_table(table["archive"], rel) for rel in table["rels"]):
                    waiting.append(table)
            tables = waiting if self._moved.total() > before else []

    def _move_table(self, archive: str, rel: int) -> int:
        """Return how many rows stay because they own others."""
        after, protected, attempts = "(0,0)", 0, 0
        while after:
            self._check_time()
            try:
                listed = self._list(archive, rel, after)
            except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                listed = None
            except psycopg.Error as error:
                if self._server.connection.closed or stopping.requested.is_set():
                    raise
                # One archive's trouble does not stop the others.
                self._note(error)
                return 0
            if listed and (not listed.get("file_id") or self._move_file(archive, rel, listed)):
                after, protected, attempts = listed["after"], protected + listed["protected"], 0
            elif not self._back_off(attempts := attempts + 1):
                self._outcome.unfinished.append(
                    f"{archive} stayed locked, or its rows kept changing"
                )
                return 0
        return protected

    def _back_off(self, attempts: int) -> bool:
        """Wait after a locked table or a changed row. False if it is time to give the table up."""
        with self._server.transaction("ISOLATION LEVEL READ COMMITTED"):
            seconds = self._server.value("SELECT retention._offload_back_off(%s)", attempts)
        if seconds is not None:
            stopping.requested.wait(seconds)
        return seconds is not None

    def _list(self, archive: str, rel: int, after: str) -> Row:
        with self._server.transaction("ISOLATION LEVEL READ COMMITTED"):
            listed: Row = self._server.value(
                "SELECT retention._list_offload("
                "current_user, %s, %s, %s, %s::bigint::oid, %s, %s, %s)",
                self._call_id,
                self._destination.store.address,
                archive,
                rel,
                after,
                self._options.older_than,
                self._options.file_rows,
            )
        return listed

    def _check_time(self) -> None:
        if stopping.requested.is_set():
            raise _Stopped("interrupted")
        if time.monotonic() >= self._deadline:
            raise _Stopped("max_duration")

    def _move_file(self, archive: str, rel: int, listed: Row) -> bool:
        """False if the rows have not left, so that they have to be listed again."""
        file_id = listed["file_id"]
        try:
            written = self._write(archive, rel, listed)
            if written:
                self._call(written=written)
        except BaseException:
            # If this fails too, the next offload does it.
            with suppress(psycopg.Error, Failure, OSError):
                self._settle(archive, file_id)
            raise
        has_moved = self._settle(archive, file_id)
        run = self._server.result("last_run", self._call_id)
        for stage in run["policies"]:
            if stage["outcome"] != "done":
                raise _Stopped(stage["problem"] or run["stop_reason"])
        return has_moved

    def _settle(self, archive: str, file_id: str) -> bool:
        with self._server.uncancelled():
            file = self._destination.settle(file_id)
        if file:
            self._moved[archive] += file["row_count"]
            self._outcome.files.append(
                {"archive": archive, "file": file["path"], "rows": file["row_count"]}
                | {name: file[name] for name in ("bytes", "sha256")}
            )
        self._on_progress(archive, self._moved[archive])
        return bool(file)

    def _write(self, archive: str, rel: int, listed: Row) -> Row | None:
        """Write the file and read it back. None if some of its rows are gone."""
        server, store = self._server, self._destination.store
        encoding = server.connection.info.parameter_status("server_encoding")
        layout = Layout(listed["columns"], has_encoding=encoding != "SQL_ASCII")
        about = {"database": server.database, "archive": archive, "columns": layout.described}
        schema = layout.schema.with_metadata({"pg_retention": json.dumps(about)})
        staged = staged_name(listed["file_id"])
        try:
            with (
                store.writing(staged) as file,
                closing(self._groups(archive, rel, listed, layout)) as groups,
            ):
                written = parquet_file.write(file, schema, groups)
            if written.rows != listed["rows"]:
                return None
            with store.reading(staged) as file:
                is_whole = parquet_file.reads_back_as(file, written)
        except FileNotFoundError:
            # Another offload has discarded it.
            return None
        except pa.ArrowException as error:
            raise Failure(
                f"rows of {archive} could not be written as Parquet ({type(error).__name__})",
                detail="The original message is withheld, since it may quote row content.",
                hint="They stay in the archive. Try a smaller --file-rows.",
            ) from None
        if not is_whole:
            raise Failure(
                f"a file in {store.address} did not read back as it was written",
                detail=f"It was discarded, and its rows stay in {archive}.",
                hint="Check the disk or the object store.",
            )
        return {
            "file_id": listed["file_id"],
            "path": published_name(server.database, archive, listed["file_id"]),
            "bytes": written.bytes,
            "sha256": written.sha256,
            "columns": layout.described,
        }

    def _groups(
        self, archive: str, rel: int, listed: Row, layout: Layout
    ) -> Generator[pa.Table, None, None]:
        """The listed rows, read with the caller's own rights."""
        server, lines, done = self._server, bytearray(), self._moved[archive]
        query = (
            f"COPY (SELECT {layout.select_list} FROM {listed['read_from']} AS t"
            f" WHERE t.tableoid = {rel} AND t.ctid = ANY ((SELECT '{listed['tids']}')::tid[]))"
            " TO STDOUT (FORMAT csv)"
        )
        with server.transaction("READ ONLY", may_idle=True):
            server.execute(
                f"{SETTINGS}; SET LOCAL row_security = off; SET LOCAL enable_seqscan = off;"
                " SET LOCAL jit = off"
            )
            with server.connection.cursor().copy(query.encode(errors="surrogateescape")) as copy:
                # Each message of COPY is one whole row.
                for line in copy:
                    lines += line
                    if len(lines) >= GROUP_BYTES:
                        yield (group := layout.parse(lines))
                        lines, done = bytearray(), done + len(group)
                        self._on_progress(archive, done)
        if lines:
            yield layout.parse(lines)


def _unless_summary(notice: Diagnostic) -> None:
    if notice.sqlstate not in (sqlstates.SUMMARY, sqlstates.PROGRESS):
        output.notice(notice)
