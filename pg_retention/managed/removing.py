"""Taking either form out of a database, without taking anything of the user's along."""

from pg_retention.errors import Failure
from pg_retention.managed.installed import installed_in
from pg_retention.managed.installing import CLOSE_GATE, become_owner
from pg_retention.server import Server

# Guards are left out. Our own tables all have names that begin with an underscore.
_OTHERS_OBJECTS = """
WITH ours (classid, objid) AS (
    SELECT tableoid, oid FROM pg_proc WHERE pronamespace = 'retention'::regnamespace
    UNION ALL SELECT tableoid, oid FROM pg_class WHERE relnamespace = 'retention'::regnamespace
    UNION ALL SELECT tableoid, oid FROM pg_type WHERE typnamespace = 'retention'::regnamespace
)
SELECT pg_describe_object(d.classid, d.objid, d.objsubid) AS name
FROM ours JOIN pg_depend AS d ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid),
    pg_identify_object_as_address(d.classid, d.objid, 0) AS dependent
WHERE d.deptype = 'n'
    AND split_part(dependent.object_names[1], '.', 1) NOT IN ('retention', 'retention_runner')
    AND NOT (dependent.type = 'trigger' AND d.refclassid = 'pg_proc'::regclass)
    AND dependent.type <> 'event trigger'
UNION
SELECT pg_describe_object(tableoid, oid, 0) FROM pg_class
WHERE relnamespace = 'retention'::regnamespace AND relkind IN ('r', 'p') AND left(relname, 1) <> '_'
ORDER BY 1
"""
_LOSSES = """
SELECT (SELECT count(*) FROM retention._hold WHERE released_at IS NULL) AS holds,
    EXISTS (SELECT FROM retention._audit) AS has_audit
"""


def uninstall(server: Server, discard: bool) -> None:
    with server.transaction("ISOLATION LEVEL READ COMMITTED"):
        server.execute(CLOSE_GATE)
        installed = installed_in(server.connection)
        if not (installed and installed.is_managed):
            raise Failure(
                f'database "{server.database}" does not have the managed form of pg_retention',
                hint='The extension is removed with "DROP EXTENSION pg_retention".',
            )
        become_owner(server)
        (lost,) = server.rows(_LOSSES)
        losses = ["active holds"] * bool(lost["holds"]) + ["the audit"] * lost["has_audit"]
        if losses and not discard:
            raise Failure(
                f"cannot remove pg_retention, because that would discard {' and '.join(losses)}",
                hint="Save what you need with pg_dump. Then pass --discard.",
            )
        drop(server, is_managed=True)


def drop(server: Server, is_managed: bool) -> None:
    """Drop both schemas and the guards, in the caller's transaction."""
    server.execute("SET LOCAL search_path = pg_catalog, pg_temp")
    if others := [row["name"] for row in server.rows(_OTHERS_OBJECTS)]:
        raise Failure(
            "cannot remove pg_retention, because other objects depend on it",
            detail="\n".join(others),
            hint="Drop those first. Nothing was changed.",
        )
    server.execute("SET LOCAL client_min_messages = warning")
    if is_managed:
        server.execute("DROP SCHEMA retention_runner, retention CASCADE")
    else:
        server.execute("SET LOCAL pg_retention.allow_drop = on")
        server.execute("DROP EXTENSION pg_retention CASCADE; DROP SCHEMA retention")
