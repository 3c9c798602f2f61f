"""Loading the managed form into a database, and bringing it up to date."""

from pg_retention import builder
from pg_retention.errors import Failure
from pg_retention.installer import OLDEST_SERVER
from pg_retention.managed.installed import Installed, installed_in
from pg_retention.server import HANG_LIMIT, Server

# The first of the gate's locks in holds/gate.sql. It keeps batches, and other installs, out.
CLOSE_GATE = f"{HANG_LIMIT}; SELECT pg_catalog.pg_advisory_xact_lock(1919251557, 0)"


def install(server: Server) -> Installed | None:
    """Install or update in one transaction, and return what was there before."""
    if server.connection.info.server_version < OLDEST_SERVER * 10000:
        raise Failure(f"pg_retention needs PostgreSQL {OLDEST_SERVER} or later")
    with server.transaction("ISOLATION LEVEL READ COMMITTED"):
        server.execute(CLOSE_GATE)
        before = installed_in(server.connection)
        if before:
            _check_update(server, before)
            become_owner(server)
        elif server.value("SELECT pg_catalog.to_regnamespace('retention')"):
            raise Failure(
                f'database "{server.database}" already has a schema "retention"',
                hint="Rename it, or drop it if it is what a dropped extension has left.",
            )
        _check_privileges(server)
        server.execute(builder.managed_script(before.schema_files if before else None))
    review(server, is_managed=True)
    return before


def review(server: Server, is_managed: bool) -> None:
    if is_managed:
        server.lend_planner()
    with server.transaction("ISOLATION LEVEL READ COMMITTED"):
        server.execute("SET LOCAL search_path = pg_catalog, pg_temp")
        server.execute(builder.review_script())


def become_owner(server: Server) -> None:
    """What an update adds must belong to the role that owns the rest."""
    (schema,) = server.rows(
        "SELECT nspowner::regrole::text AS owner, pg_catalog.pg_has_role(nspowner, 'MEMBER') AS may"
        " FROM pg_catalog.pg_namespace WHERE nspname = 'retention'"
    )
    if not schema["may"]:
        raise Failure(
            f"pg_retention belongs to role {schema['owner']} here",
            hint="Connect as that role, or as a member of it.",
        )
    server.execute(f"SET LOCAL ROLE {schema['owner']}")


def _check_privileges(server: Server) -> None:
    (role,) = server.rows(
        "SELECT quote_ident(current_user) AS name, quote_ident(current_database()) AS database,"
        " (SELECT string_agg(p, ', ') FROM unnest('{CREATE, TEMPORARY}'::text[]) AS p"
        "  WHERE NOT has_database_privilege(current_database(), p)) AS lacks"
    )
    if role["lacks"]:
        grant = f"GRANT {role['lacks']} ON DATABASE {role['database']} TO {role['name']}"
        raise Failure(
            f'role {role["name"]} lacks {role["lacks"]} on database "{server.database}"',
            hint=f"Connect as the database's owner, or have it run: {grant};",
        )


def _check_update(server: Server, before: Installed) -> None:
    if not before.is_managed:
        raise Failure(
            f'database "{server.database}" has pg_retention as an extension',
            hint='Update it with "ALTER EXTENSION pg_retention UPDATE",'
            ' or change its form with "pg-retention change-form managed".',
        )
    if _numbers(before.version) > _numbers(builder.version()):
        raise Failure(
            f"the database has version {before.version}, which is newer than this command",
            hint=f"Install pg-retention {before.version} or later.",
        )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]
