"""What a database has declared, in a policy file's terms."""

from dataclasses import dataclass
from functools import cached_property

from pg_retention.policy_file.sections import (
    POLICY_TYPES,
    SECTIONS,
    SETTINGS,
    Declarations,
    Section,
)
from pg_retention.server import Row, Server

# The table may be gone. to_regclass would need a privilege on a schema that is named.
_FULL_NAME = """
SELECT coalesce(
    (pg_identify_object('pg_class'::regclass, coalesce(root, rel), 0)).identity,
    (SELECT string_agg(quote_ident(part), '.') FROM unnest(parts) AS part))
FROM (SELECT %s::text) AS given (name), parse_ident(name, false) AS parts,
    LATERAL (SELECT CASE cardinality(parts) WHEN 1 THEN to_regclass(name)::oid ELSE (
        SELECT c.oid FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE n.nspname = parts[cardinality(parts) - 1]::name
            AND c.relname = parts[cardinality(parts)]::name) END) AS found (rel),
    LATERAL (SELECT CASE WHEN %s THEN pg_partition_root(rel)::oid END) AS above (root)
"""


@dataclass(frozen=True)
class Signature:
    types: dict[str, str]
    required: list[str]
    # The defaults of the boolean arguments.
    defaults: dict[str, bool]


class Stored:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._tables: dict[tuple[str, bool], str] = {}

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        """The file's keys are the SQL arguments, so the catalog says which there are."""
        functions = {
            function
            for section in SECTIONS.values()
            for kind in POLICY_TYPES
            for function in (section.setter_of({"type": kind}), section.dropper)
            if function
        }
        rows = self.server.rows(
            """
            SELECT proname, proargnames[:pronargs] AS names,
                proargtypes::regtype[]::text[] AS types, pronargs - pronargdefaults AS required,
                ARRAY(SELECT pg_get_function_arg_default(oid, generate_series(1, pronargs)))
                    AS defaults
            FROM pg_catalog.pg_proc
            WHERE pronamespace = 'retention'::regnamespace AND proname = ANY (%s)
            """,
            list(functions),
        )
        return {
            row["proname"]: Signature(
                dict(zip(row["names"], row["types"], strict=True)),
                row["names"][: row["required"]],
                {
                    name: default == "true"
                    for name, default in zip(row["names"], row["defaults"], strict=True)
                    if default in ("true", "false")
                },
            )
            for row in rows
        }

    def declarations(self) -> Declarations:
        found = {key: self.entries(section) for key, section in SECTIONS.items()}
        return {key: entries for key, entries in found.items() if entries}

    def entries(self, section: Section) -> list[Row]:
        """Read one section's entries, leaving out what is at its default."""
        rows = self.server.rows(section.stored)
        if section is SETTINGS:
            return [dict(map(self._setting, rows))] if rows else []
        return [self._entry(section, row.get("arguments", {}) | row) for row in rows]

    def _setting(self, row: Row) -> tuple[str, object]:
        sql_type = self.signatures[SETTINGS.setter].types[row["name"]]
        return row["name"], self.server.value(f"SELECT %s::{sql_type}", row["value"])

    def _entry(self, section: Section, row: Row) -> Row:
        signature = self.signatures[section.setter_of(row)]
        keys = ["type"] * ("{type}" in section.setter) + [*signature.types]
        return {
            key: row[key]
            for key in keys
            if key != "approval" and row.get(key) not in (None, signature.defaults.get(key))
        }

    def approvals(self) -> set[tuple[str, tuple[object, ...], str]]:
        """Return the section, identity and reference of each change that had an approval."""
        found = set()
        for row in self.server.rows(
            "SELECT * FROM retention.policy_history WHERE (approval, after) IS NOT NULL"
        ):
            if row["object"] == "setting":
                found.add((SETTINGS.key, self.identity(SETTINGS, {}), row["approval"]))
            elif section := SECTIONS.get(row["object"]):
                keys = row["after"] | {"name": row["name"], "policy": row["name"]}
                found.add((section.key, self.identity(section, keys), row["approval"]))
        return found

    def missing(self, section: Section, declared: Declarations) -> list[Row]:
        """Return the entries that the database has and the file lacks."""
        if not section.dropper or (section.is_optional and section.key not in declared):
            return []
        wanted = {self.identity(section, keys) for keys in declared.get(section.key, ())}
        return [k for k in self.entries(section) if self.identity(section, k) not in wanted]

    def identity(self, section: Section, keys: Row) -> tuple[object, ...]:
        """Two tables have only one link with a match, whatever it says."""
        named = {key: keys[key] for key in section.identity if key in keys}
        same = self.respelled(section, named) | {"match": "match" in keys}
        return tuple(same.get(key) for key in section.identity)

    def respelled(self, section: Section, keys: Row) -> Row:
        """Spell an entry's tables and kind in one way, so that entries can be compared."""
        tables = {k: self._table(keys[k], section.is_of_root) for k in section.tables if k in keys}
        return keys | tables | ({"kind": keys["kind"].strip().lower()} if "kind" in keys else {})

    def _table(self, name: str, as_root: bool) -> str:
        if (name, as_root) not in self._tables:
            self._tables[name, as_root] = self.server.value(_FULL_NAME, name, as_root)
        return self._tables[name, as_root]
