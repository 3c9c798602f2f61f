"""Drafting a policy file for a database that nobody has described yet."""

from datetime import timedelta

from invoke.context import Context

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.policy_file.drafting import as_draft
from pg_retention.policy_file.reading import MAX_FILE_BYTES
from pg_retention.server import connect
from pg_retention.tasks.base import command

SAMPLE_ROWS = 1000
SECONDS = 45


@command(
    table="Only this table, and what deleting from it needs. May be repeated.",
    schema="Only the tables of this schema. May be repeated.",
    sample_rows=f"How many rows of each table to look at. By default {SAMPLE_ROWS}.",
    seconds=f"The time allowed for sampling. By default {SECONDS}; 0 reads only the catalog.",
)
def suggest(
    context: Context,
    table: list[str] | None = None,
    schema: list[str] | None = None,
    sample_rows: int = SAMPLE_ROWS,
    seconds: int = SECONDS,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Print a draft of a policy file, with the evidence for each part."""
    if not 0 <= seconds <= timedelta(days=1).total_seconds():
        raise Failure("--seconds must be from 0 to 86,400")
    with connect(dsn) as server, server.transaction("READ ONLY"):
        rows = server.rows(
            "SELECT * FROM retention.suggest(%s::text[]::regclass[], %s, %s::integer, %s)",
            *(table or None, schema or None, sample_rows, timedelta(seconds=seconds)),
        )
    if json:
        output.json_rows(rows)
    elif not rows:
        output.remark("No tables.")
    else:
        draft = as_draft(rows)
        print(draft, end="", flush=True)
        if len(draft.encode()) > MAX_FILE_BYTES:
            output.warn(
                f"the draft is larger than the {MAX_FILE_BYTES // 1024:,} kB that apply reads",
                hint="Cut what you do not want, or draft a part with --table or --schema.",
            )
