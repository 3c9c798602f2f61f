"""Putting the extension on a server."""

from invoke.context import Context

from pg_retention import installer, output
from pg_retention.tasks.base import command

_PG_CONFIG = "The server's pg_config. By default $PG_CONFIG, or the one on PATH."


@command(changes=True, pg_config=_PG_CONFIG, destdir="Stage the files under this folder instead.")
def install(context: Context, pg_config: str | None = None, destdir: str | None = None) -> None:
    """Copy the extension's files into a PostgreSQL installation."""
    for path in installer.install(pg_config, destdir):
        output.say(f"Wrote {path}")
    if not destdir:
        output.say("Next, as a superuser in your database: CREATE EXTENSION pg_retention CASCADE;")
