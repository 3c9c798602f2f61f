"""Putting the extension on a server, and completion into a shell."""

from invoke.context import Context

from pg_retention import installer, output
from pg_retention.errors import Failure, suggestion
from pg_retention.tasks.base import command

_PG_CONFIG = "The server's pg_config. By default $PG_CONFIG, or the one on PATH."


@command(changes=True, pg_config=_PG_CONFIG, destdir="Stage the files under this folder instead.")
def install(context: Context, pg_config: str | None = None, destdir: str | None = None) -> None:
    """Copy the extension's files into a PostgreSQL installation."""
    for path in installer.install(pg_config, destdir):
        output.say(f"Wrote {path}")
    if not destdir:
        output.say("Next, as a superuser in your database: CREATE EXTENSION pg_retention CASCADE;")


@command(shell="bash, zsh or fish.")
def completion(context: Context, shell: str) -> None:
    """Print a script that makes a shell complete tasks and options.

    For bash or zsh, put this in its start-up file:  eval "$(pg-retention completion bash)"
    For fish:  pg-retention completion fish > ~/.config/fish/completions/pg-retention.fish
    """
    from pg_retention.command_line.completion import SCRIPTS
    from pg_retention.tasks import namespace

    if shell not in SCRIPTS:
        raise Failure(f'there is no completion for "{shell}"', hint=suggestion(shell, SCRIPTS))
    print(SCRIPTS[shell](list(namespace.tasks.values())))
