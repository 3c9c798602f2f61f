"""Replacing one form by the other in one transaction, with all that a dump would carry over."""

from pg_retention import builder
from pg_retention.errors import Failure
from pg_retention.managed import installing, removing
from pg_retention.managed.installed import installed_in
from pg_retention.server import Server


def change_form(server: Server, to_managed: bool, owner: str | None) -> None:
    """`owner` is to own the managed form. By default that is the database's owner."""
    with server.transaction("ISOLATION LEVEL READ COMMITTED"):
        server.execute(installing.CLOSE_GATE)
        _check(server, to_managed)
        server.execute(builder.form_change_script())
        server.execute("SELECT pg_temp.set_aside(%s)", to_managed)
        removing.drop(server, is_managed=not to_managed)
        if to_managed:
            server.execute(
                "SELECT set_config('role', coalesce(%s, pg_get_userbyid(datdba)), true)"
                " FROM pg_database WHERE datname = current_database()",
                owner,
            )
            server.execute(builder.managed_script(None))
            server.execute("SET LOCAL ROLE NONE")
        else:
            server.execute("CREATE EXTENSION pg_retention CASCADE")
        server.execute("SELECT pg_temp.put_back()")
        server.execute("DISCARD TEMP")
    installing.review(server, is_managed=to_managed)


def _check(server: Server, to_managed: bool) -> None:
    installed = installed_in(server.connection)
    if installed is None:
        raise Failure(f'database "{server.database}" does not have pg_retention')
    if installed.is_managed == to_managed:
        raise Failure(f'database "{server.database}" has that form already')
    if server.value("SHOW is_superuser") != "on":
        raise Failure(
            "only a superuser can create or drop the extension",
            hint="Change the form on a server of your own, and move the database with pg_dump.",
        )
    available = server.value(
        "SELECT default_version FROM pg_catalog.pg_available_extensions WHERE name = 'pg_retention'"
    )
    if installed.version != builder.version():
        raise Failure(
            f"this command is version {builder.version()}, but the database {installed.version}",
            hint="Bring them to the same version first.",
        )
    if not to_managed and available != installed.version:
        raise Failure(
            f"the server does not have the files of pg_retention {installed.version}",
            hint='Run "pg-retention install" on the server.',
        )
