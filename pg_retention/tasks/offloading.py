"""Moving archived rows to Parquet files."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output, stopping
from pg_retention.errors import FAILED, WORK_LEFT, Failure
from pg_retention.offload import require_pyarrow
from pg_retention.progress import Progress
from pg_retention.server import Row, Server, connect
from pg_retention.tasks.base import command, is_dry, require_one_mode
from pg_retention.tasks.confirming import Confirmed
from pg_retention.tasks.periods import seconds_in

if TYPE_CHECKING:
    from pg_retention.offload.destination import Store
    from pg_retention.offload.moving import Options, Outcome

# A file's rows leave in one transaction, which a new hold has to wait for.
FILE_ROWS, MAX_FILE_ROWS = 100_000, 1_000_000
_REASONS_TO_STAY = ("held", "requested", "protected", "recent", "expired")


@command(
    comes_last=True,
    bare=("destination",),
    destination="A folder, or an address such as s3://bucket/prefix.",
    dry_run="Say what would move and what would stay, and change nothing.",
    confirm="Move the rows. No hold, erasure or restore reaches them afterwards.",
    policy="Only the archives of this policy. May be repeated.",
    older_than="Only rows that were archived at least this long ago, such as '30 days'.",
    file_rows=f"The most rows to a file. By default {FILE_ROWS}.",
    endpoint="The URL of an S3 server other than Amazon's. By default, AWS_ENDPOINT_URL.",
    region="The bucket's region. By default, AWS_REGION.",
    max_duration="Begin no file after this long, such as '10 minutes'.",
)
def offload(
    context: Context,
    destination: str,
    dry_run: bool = False,
    confirm: bool = False,
    yes: bool = False,
    policy: list[str] | None = None,
    older_than: str | None = None,
    file_rows: int = FILE_ROWS,
    endpoint: str | None = None,
    region: str | None = None,
    policy_ref: str | None = None,
    actor: str | None = None,
    max_duration: str | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Move archived rows to Parquet files. Needs --dry-run or --confirm."""
    require_one_mode(
        "offload", dry_run, confirm, hint="--dry-run shows what would move; --confirm moves it."
    )
    if not 1 <= file_rows <= MAX_FILE_ROWS:
        raise Failure(f"--file-rows must be between 1 and {MAX_FILE_ROWS}")
    require_pyarrow()
    from pg_retention.offload.destination import store_at
    from pg_retention.offload.moving import Options

    seconds = None if max_duration is None else seconds_in(max_duration, "--max-duration")
    options = Options(policy or None, older_than, file_rows, actor, policy_ref, seconds)
    work = _Offload(store_at(destination, endpoint, region), options, yes=yes, as_json=json)
    with connect(dsn) as server:
        if dry_run or is_dry(context):
            work.rehearse(server)
        else:
            work.work(server, server.database)


@dataclass
class _Offload(Confirmed):
    verb, noun = "offload from", "offload"
    store: Store
    options: Options

    def _plan(self, server: Server) -> list[Row]:
        return server.select("plan_offload", self.options.policies, self.options.older_than)

    def rehearse(self, server: Server) -> None:
        lines = self._plan(server)
        if self.as_json:
            output.json_rows(lines)
        else:
            self._print_plan(lines)
        output.remark("This was a dry run: nothing was changed.")
        if uncounted := [line["archive"] for line in lines if line["affected"] is None]:
            raise Failure(f"the plan is incomplete: it could not count {', '.join(uncounted)}")

    def _print_plan(self, lines: list[Row]) -> None:
        if not lines:
            output.say("There are no archives, so nothing would be offloaded.")
            return
        output.table(
            [line | {why: line[why] or None for why in _REASONS_TO_STAY} for line in lines]
        )
        rows = output.count(sum(line["affected"] or 0 for line in lines), "row")
        output.say()
        output.say(f"An offload would move {rows} to {self.store.address}.")
        output.say("No hold, erasure, expiry or restore reaches a row in a file.")

    def _show_plan(self, server: Server, name: str) -> list[Row]:
        lines = self._plan(server)
        self._print_plan(lines)
        return lines

    def _carry_out(self, server: Server, name: str) -> None:
        from pg_retention.offload.destination import Destination
        from pg_retention.offload.moving import Offload

        shown = self._shown.get(name)
        planned = {line["archive"]: line["affected"] or 0 for line in shown or ()}
        # An archive that was declared since must not move unseen.
        seen = None if shown is None else set(planned)
        with stopping.heeding_signals(), Progress(planned, "all archives") as progress:
            moving = Offload(server, Destination(server, self.store), self.options, progress.reach)
            (outcome,) = stopping.in_parallel([lambda: moving.run(seen)], 1, [server])
        self._report(outcome)

    def _report(self, outcome: Outcome) -> None:
        ending = "failed" if outcome.failures else "stopped" if outcome.unfinished else "done"
        rows = sum(file["rows"] for file in outcome.files)
        if self.as_json:
            output.json_value(
                {
                    "run_id": outcome.run_id,
                    "outcome": ending,
                    "stop_reason": "; ".join(outcome.unfinished) or None,
                    "destination": self.store.address,
                    "rows": rows,
                    "files": outcome.files,
                }
            )
        elif outcome.run_id:
            _print_totals(outcome.files)
            why = f" ({'; '.join(outcome.unfinished)})" if outcome.unfinished else ""
            moved = (
                f"{output.count(rows, 'row')} moved to {output.count(len(outcome.files), 'file')}"
            )
            rest = "" if ending == "done" else " Work is left for the next offload."
            output.say(
                f"Run {outcome.run_id} {ending}{why}: {moved} in {self.store.address}.{rest}"
            )
        for failure in {failure.message: failure for failure in outcome.failures}.values():
            output.error(failure)
        if ending != "done":
            raise Exit(code=FAILED if outcome.failures else WORK_LEFT)


def _print_totals(files: list[Row]) -> None:
    totals: dict[str, Counter[str]] = {}
    for file in files:
        totals.setdefault(file["archive"], Counter()).update(
            rows=file["rows"], files=1, bytes=file["bytes"]
        )
    if totals:
        output.table([{"archive": archive, **total} for archive, total in totals.items()])
        output.say()
