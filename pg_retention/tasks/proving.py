"""Evidence: the rows that a purge would take, and a report for an auditor."""

import os
import tempfile
from pathlib import Path

from invoke.context import Context

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.server import connect
from pg_retention.tasks.base import command
from pg_retention.tasks.periods import Overrides

MAX_REPORT_DAYS = 36_500


@command(
    changes=True,
    folder="A new folder for the rows and their manifest.",
    plan_id="Export the plan that had this id, with its cutoffs.",
)
def export(
    context: Context,
    folder: str,
    policy: list[str] | None = None,
    keep: list[str] | None = None,
    plan_id: str | None = None,
    dsn: str | None = None,
    json: bool = False,
    **days: str | None,
) -> None:
    """Save the rows that a purge would remove or change, as JSON Lines."""
    from pg_retention.export import write

    overrides = Overrides(keep, days)
    with connect(dsn) as server:
        scope = {"policies": policy or None, "keep": overrides.periods(server), "plan_id": plan_id}
        manifest = write(server, Path(folder), scope)
    if not manifest["exact"]:
        output.warn(
            "a purge may take rows that are not in this export",
            detail='The plan in manifest.json marks some of its counts "estimate".',
            hint="To be sure, export and purge one policy at a time.",
        )
    if json:
        output.json_value(manifest)
        return
    if manifest["files"]:
        output.table(manifest["files"], "policy target action rows bytes file", spare="file bytes")
        output.say()
    output.say(f"Exported {output.count(manifest['rows'], 'row')} to {folder}.")
    output.say(f"plan_id: {manifest['plan_id']}")


@command(
    changes=True,
    file="The HTML file to write, or - for standard output.",
    days="How many days to look back (default: 365).",
)
def report(context: Context, file: str, days: int = 365, dsn: str | None = None) -> None:
    """Write one self-contained HTML page for an auditor."""
    from pg_retention.report.facts import gather
    from pg_retention.report.page import render

    if not 1 <= days <= MAX_REPORT_DAYS:
        raise Failure(f"--days must be between 1 and {MAX_REPORT_DAYS}")
    path = Path(file)
    if file != "-" and (not path.parent.is_dir() or (path.exists() and not path.is_file())):
        raise Failure(f'"{file}" is no place for a file', hint="Name a file in an existing folder.")
    with connect(dsn) as server:
        page = render(gather(server, days)).encode("ascii", "xmlcharrefreplace").decode()
    if file == "-":
        print(page, end="", flush=True)
        return
    # Private, as it names the subjects on hold. An older report stays until this one is whole.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "report")
        draft.touch(0o600)
        draft.write_text(page, "ascii")
        os.replace(draft, path)
    output.say(f"Wrote {file}.")
