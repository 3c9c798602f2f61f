"""Evidence: the rows that a purge would take, a report for an auditor, and receipts."""

from pathlib import Path

from invoke.context import Context

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.server import connect
from pg_retention.tasks.base import command, is_dry
from pg_retention.tasks.periods import Overrides
from pg_retention.text_file import write_private

MAX_REPORT_DAYS = 36_500


@command(
    changes=True,
    folder="A new folder for the rows and their manifest.",
    plan_id="Export the plan that had this id, with its cutoffs.",
    kind="With --subject: the kind of subject, such as user.",
    subject="Export every row of the subject with this id instead, for an access request.",
)
def export(
    context: Context,
    folder: str,
    policy: list[str] | None = None,
    keep: list[str] | None = None,
    plan_id: str | None = None,
    dsn: str | None = None,
    json: bool = False,
    kind: str | None = None,
    subject: str | None = None,
    **days: str | None,
) -> None:
    """Save the rows that a purge would take, or those of one subject, as JSON Lines."""
    from pg_retention.export import write

    if kind is not None or subject is not None:
        if kind is None or subject is None:
            raise Failure(
                "--kind and --subject go together", hint="Write --kind user --subject 42."
            )
        if policy or keep or plan_id or any(days.values()):
            raise Failure(
                "--subject takes no --policy, --keep, --NAME-days or --plan-id",
                detail="It exports all rows of the subject, whatever their age.",
            )
        _export_subject(folder, kind, subject, dsn, json)
        return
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


def _export_subject(folder: str, kind: str, subject: str, dsn: str | None, as_json: bool) -> None:
    from pg_retention.export import write_subject

    with connect(dsn) as server:
        manifest = write_subject(server, Path(folder), kind, subject)
    if as_json:
        output.json_value(manifest)
        return
    if manifest["files"]:
        output.table(manifest["files"], "target rows bytes file", spare="file bytes")
        output.say()
    output.say(f"Exported {output.count(manifest['rows'], 'row')} of {kind} {subject} to {folder}.")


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
    with connect(dsn) as server:
        page = render(gather(server, days))
    _save_page(page, file)


@command(
    kind="The kind of subject, such as user.",
    id="The subject's id.",
    html="Write a self-contained page to this file, or with - to standard output.",
)
def receipt(
    context: Context,
    kind: str,
    id: str,
    html: str | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Show what went of one subject, what stays and why, and its holds."""
    from pg_retention.receipt import page, sections

    if html is not None and json:
        raise Failure("--html and --json do not go together")
    with connect(dsn) as server, server.snapshot():
        found = server.result("receipt", kind, id)
    if json:
        output.json_value(found)
    elif html is None:
        for line in (sections.title(found), sections.origin(found), sections.verdict(found)):
            output.say(line)
        for name, rows, empty in sections.sections(found, is_for_subject=False):
            output.say()
            output.say(f"{name}:")
            output.show(rows, as_json=False, empty=empty, spare="first_at under")
        for note in found["notes"]:
            output.say()
            output.say(note)
    elif is_dry(context) and html != "-":
        output.remark(f"--dry: {html} was not written.")
    else:
        _save_page(page.render(found), html)


def _save_page(page: str, file: str) -> None:
    page = page.encode("ascii", "xmlcharrefreplace").decode()
    if file == "-":
        print(page, end="", flush=True)
        return
    write_private(Path(file), page)
    output.say(f"Wrote {file}.")
