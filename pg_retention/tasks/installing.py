"""Putting the extension on a server, and completion into a shell."""

from invoke.context import Context

from pg_retention import __version__, installer, output
from pg_retention.errors import Failure, suggestion
from pg_retention.server import connect
from pg_retention.tasks.base import command

_PG_CONFIG = "The server's pg_config. By default $PG_CONFIG, or the one on PATH."


@command(
    changes=True,
    pg_config=_PG_CONFIG,
    destdir="Stage the files under this folder instead.",
    managed="Load or update the routines in a database, with no superuser and no plpython3u.",
)
def install(
    context: Context,
    pg_config: str | None = None,
    destdir: str | None = None,
    managed: bool = False,
    dsn: str | None = None,
) -> None:
    """Copy the extension's files into PostgreSQL, or load the managed form."""
    if managed and (pg_config or destdir):
        raise Failure("--managed writes no files, so it takes neither --pg-config nor --destdir")
    if managed:
        _install_managed(dsn)
        return
    if dsn:
        raise Failure("--dsn goes with --managed", hint="The extension's files need no database.")
    for path in installer.install(pg_config, destdir):
        output.say(f"Wrote {path}")
    if not destdir:
        output.say("Next, as a superuser in your database: CREATE EXTENSION pg_retention CASCADE;")


def _install_managed(dsn: str | None) -> None:
    from pg_retention.managed import installing

    with connect(dsn, check_extension=False) as server:
        before = installing.install(server)
    from pg_retention.managed.system_log import SystemLog

    done = f"Updated pg_retention from {before.version} to" if before else "Installed pg_retention"
    output.say(f'{done} {__version__} in database "{server.database}", in the managed form.')
    output.say(f"This machine keeps the system log in {SystemLog(None).folder}.")
    if not before:
        output.say('Next: "pg-retention apply", and "pg-retention maintain" every minute.')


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
