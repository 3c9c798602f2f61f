"""Putting pg_retention on a server or into a database, and completion into a shell."""

from invoke.context import Context

from pg_retention import __version__, installer, output
from pg_retention.errors import Failure, suggestion
from pg_retention.managed.planner import log_folder
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command

_FORMS = ("managed", "extension")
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
    done = f"Updated pg_retention from {before.version} to" if before else "Installed pg_retention"
    output.say(f'{done} {__version__} in database "{server.database}", in the managed form.')
    output.say(f"This machine keeps the system log in {log_folder()}.")
    if not before:
        output.say('Next: "pg-retention apply", and "pg-retention maintain" every minute.')


@command(
    changes=True,
    comes_last=True,
    managed="Required: only the managed form is removed in this way.",
    discard="Go ahead although active holds or the audit are lost.",
)
def uninstall(
    context: Context, managed: bool = False, discard: bool = False, dsn: str | None = None
) -> None:
    """Remove the managed form from a database, with its policies and guards."""
    from pg_retention.managed import removing

    if not managed:
        raise Failure(
            "uninstall needs --managed",
            hint='The extension is removed with "DROP EXTENSION pg_retention".',
        )
    with connect(dsn, check_extension=False) as server:
        removing.uninstall(server, discard)
    output.say(f'Removed pg_retention from database "{server.database}". Its system log stays.')


@command(
    changes=True,
    comes_last=True,
    form="managed or extension.",
    owner="The role that is to own the managed form. By default, the database's owner.",
)
def change_form(
    context: Context, form: str, owner: str | None = None, dsn: str | None = None
) -> None:
    """Turn the extension into the managed form, or back. Needs a superuser."""
    from pg_retention.managed import changing_form

    if form not in _FORMS:
        raise Failure(f'there is no form "{form}"', hint=suggestion(form, _FORMS))
    if owner and form != "managed":
        raise Failure("--owner goes with the managed form")
    with connect(dsn, check_extension=False) as server:
        before = _log_location(server)
        changing_form.change_form(server, form == "managed", owner)
        after = _log_location(server)
    output.say(f'Database "{server.database}" now has the {form} form.')
    output.say(f"Copy the files of the system log from {before} to {after}.")
    runner = '"pg-retention maintain"' if form == "managed" else '"pg-retention schedule"'
    output.say(f"Purges are scheduled with {runner} in this form.")


def _log_location(server: Server) -> str:
    from pg_retention.managed.installed import installed_in

    installed = installed_in(server.connection)
    if not installed or installed.is_managed or server.value("SHOW is_superuser") != "on":
        return f"{log_folder()} on the command's machine"
    path = server.value("SELECT retention._log_path(now())")
    return f"{path.rpartition('/')[0]} on the server" if path else "the server's own log"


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
