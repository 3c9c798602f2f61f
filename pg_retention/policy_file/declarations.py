"""What a policy file says, and the same for what a database has now."""

from dataclasses import dataclass, field

from pg_retention.server import Row, Server

POLICY_TYPES = ("delete", "clear", "partition")


@dataclass
class Declarations:
    """Each row holds the arguments of one SQL call. A policy's row also has its `type`."""

    settings: Row = field(default_factory=dict)
    subjects: list[Row] = field(default_factory=list)
    links: list[Row] = field(default_factory=list)
    policies: dict[str, Row] = field(default_factory=dict)


@dataclass(frozen=True)
class Signature:
    types: dict[str, str]
    required: list[str]


def policy_function(policy_type: str) -> str:
    return f"set_{policy_type}_policy"


def signatures(server: Server) -> dict[str, Signature]:
    """The file's keys are the SQL arguments, so the catalog says which there are."""
    functions = ["configure", "set_subject", "set_link", *map(policy_function, POLICY_TYPES)]
    rows = server.rows(
        """
        SELECT proname, proargnames[:pronargs] AS names, proargtypes::regtype[]::text[] AS types,
            pronargs - pronargdefaults AS required
        FROM pg_catalog.pg_proc
        WHERE pronamespace = 'retention'::regnamespace AND proname = ANY (%s)
        """,
        functions,
    )
    return {
        row["proname"]: Signature(
            dict(zip(row["names"], row["types"], strict=True)), row["names"][: row["required"]]
        )
        for row in rows
    }


def current(server: Server) -> Declarations:
    """Read the database's declarations, leaving out what is at its default."""
    known = signatures(server)

    def arguments(function: str, row: Row) -> Row:
        return {key: row[key] for key in known[function].types if row.get(key) is not None}

    settings = server.rows(
        "SELECT name, value FROM retention.settings WHERE value IS DISTINCT FROM default_value"
    )
    found = Declarations()
    for row in settings:
        sql_type = known["configure"].types[row["name"]]
        found.settings[row["name"]] = server.value(f"SELECT %s::{sql_type}", row["value"])
    for row in server.rows("SELECT * FROM retention.subjects ORDER BY position"):
        found.subjects.append(arguments("set_subject", row | {"audit": row["audit"] and None}))
    for row in server.rows("SELECT * FROM retention.links ORDER BY parent, child, foreign_key"):
        found.links.append(arguments("set_link", row | {"approval": None}))
    for row in server.rows("SELECT * FROM retention.policies ORDER BY name"):
        given = row["arguments"] | {"target": row["target"], "name": None, "approval": None}
        found.policies[row["name"]] = {"type": row["type"]} | arguments(
            policy_function(row["type"]), given
        )
    return found
