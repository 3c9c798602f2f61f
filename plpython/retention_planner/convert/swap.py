"""The statements that put a partitioned table in the place of a plain one. None reads a row.

The plain table is renamed first. Every definition that PostgreSQL printed beforehand then names
the new table, and can be run as it is.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..base.sql import identifier, literal
from ..partitions import ddl
from ..partitions.facts import PLAIN, Parent, Sibling
from ..partitions.names import claim_name
from . import keys
from .bound import Bound, admit_no_misfit, drop_counter
from .facts import Index, Lock, Sequence, Table

_FIRST = "_first"
_TRIGGER_STATES = {"D": "DISABLE", "R": "ENABLE REPLICA", "A": "ENABLE ALWAYS"}
_IDENTITY = {"a": "ALWAYS", "d": "BY DEFAULT"}


def exclusive(relation: str) -> Lock:
    statement = f"LOCK TABLE {relation} IN ACCESS EXCLUSIVE MODE"
    return {"relation": relation, "statement": statement, "is_exclusive": True}


def against_writers(relation: str) -> Lock:
    statement = f"LOCK TABLE ONLY {relation} IN SHARE ROW EXCLUSIVE MODE"
    return {"relation": relation, "statement": statement, "is_exclusive": False}


def _by_altering(relation: str, owner: str) -> Lock:
    """LOCK TABLE takes no sequence, and for a view every table under it. This changes nothing."""
    statement = f"ALTER TABLE {relation} OWNER TO {identifier(owner)}"
    return {"relation": relation, "statement": statement, "is_exclusive": True}


class Swap:
    def __init__(self, table: Table, bound: Bound) -> None:
        self.table, self.bound, self.template = table, bound, table["template"]
        self.parent, self.column = self.template["name"], identifier(table["column"]["name"])
        self._taken = {
            *(self.template["taken"] or ()),
            *(name for index in table["indexes"] for name in index["taken"]),
        }
        self._first_name = claim_name(self.template["table"], _FIRST, self._taken)
        self.first = keys.in_schema(table, self._first_name)
        # The parent has every key, so the default partition takes only storage parameters.
        model = table["storage"] or PLAIN
        storage: Sibling = {**model, "constraints": None, "unique_indexes": None}
        (self.default,) = ddl.new_tables(self.template, storage, "_default", self._taken)

    def locks(self) -> list[Lock]:
        """In the order of an INSERT: views, the table, its sequences, and then related tables."""
        table = self.table
        related = [c["locks"] for c in table["constraints"]]
        related += [key["child"] for key in table["incoming_keys"]]
        return [
            *(_by_altering(r["relation"], r["owner"]) for r in table["readers"] if r["relation"]),
            exclusive(self.parent),
            *(_by_altering(s["name"], self.template["owner"]) for s in table["sequences"]),
            *(exclusive(name) for name in dict.fromkeys(related) if name and name != self.parent),
        ]

    def statements(self) -> list[str]:
        table, narrow = self.table, keys.narrow_keys(self.table)
        before = [
            admit_no_misfit(table),
            *(
                f"ALTER TABLE {key['child']} DROP CONSTRAINT {identifier(key['name'])}"
                for key in table["incoming_keys"]
            ),
            f"ALTER TABLE {self.parent} RENAME TO {identifier(self._first_name)}",
            *(f"DROP TRIGGER {identifier(t['name'])} ON {self.first}" for t in table["triggers"]),
        ]
        if self.requires_time:
            before.append(f"ALTER TABLE {self.first} ALTER {self.column} SET NOT NULL")
        indexes = [self._index(index, index in narrow) for index in keys.carried_indexes(table)]
        bounds = f"FROM (MINVALUE) TO ({self.bound.literal})"
        return [
            *before,
            *(statement for on_first, _ in indexes for statement in on_first),
            *self._parent(),
            *(statement for sequence in table["sequences"] for statement in self._move(sequence)),
            f"ALTER TABLE {self.parent} ATTACH PARTITION {self.first} FOR VALUES {bounds}",
            f"ALTER TABLE {self.first} DROP CONSTRAINT {identifier(table['mark'])}",
            *drop_counter(table),
            *(statement for _, on_parent in indexes for statement in on_parent),
            # PostgreSQL adopts the partition's own foreign key, and so checks no row.
            *(
                f"ALTER TABLE {self.parent} ADD CONSTRAINT {identifier(c['name'])}"
                f" {c['definition']}"
                for c in table["constraints"]
                if c["kind"] == "f"
            ),
            *self._triggers(),
            *self._statistics(),
            ddl.create(self.template, self.default),
            f"ALTER TABLE {self.parent} ATTACH PARTITION {self.default.name} DEFAULT",
            *ddl.dress(self.template, self.default),
            *table["comments"],
            *(reader["definition"] for reader in table["readers"]),
            *self._publications(),
        ]

    @property
    def requires_time(self) -> bool:
        """Whether the time column becomes NOT NULL, as part of a key that must have a value."""
        narrow = keys.narrow_keys(self.table)
        is_needed = any(index["kind"] == "p" or index["is_replica_identity"] for index in narrow)
        return is_needed and not self.table["column"]["not_null"]

    def _parent(self) -> Iterator[str]:
        new = ddl.NewTable(self.parent, {**PLAIN, "partition_by": f"RANGE ({self.column})"}, None)
        yield ddl.create({**self.template, "name": self.first}, new)
        yield f"ALTER TABLE {self.parent} DROP CONSTRAINT {identifier(self.table['mark'])}"
        # LIKE copies a check as valid, and the first partition's would then not match.
        for check in self.table["constraints"]:
            name = identifier(check["name"])
            if not check["is_valid"] and check["name"] != self.table["mark"]:
                yield f"ALTER TABLE {self.parent} DROP CONSTRAINT {name}"
                yield f"ALTER TABLE {self.parent} ADD CONSTRAINT {name} {check['definition']}"
        yield from ddl.dress(self.template, new)

    def _index(self, index: Index, is_narrow: bool) -> tuple[list[str], list[str]]:
        """Statements for the first partition and for the parent, which takes over the name."""
        name, full_name = identifier(index["name"]), keys.in_schema(self.table, index["name"])
        own = claim_name(index["name"], _FIRST, self._taken)
        using, constraint = index["using"], index["constraint"]
        if is_narrow:
            using = keys.widened(self.table, using)
            constraint = constraint and keys.widened(self.table, constraint)
            on_first = self._replace(index, own)
        else:
            on_first = [f"ALTER INDEX {full_name} RENAME TO {identifier(own)}"]
        unique = "UNIQUE " * index["is_unique"]
        # With ONLY, an index that does not match is an error, and is never built under the lock.
        on_parent = [
            f"ALTER TABLE ONLY {self.parent} ADD CONSTRAINT {name} {constraint}"
            if constraint
            else f"CREATE {unique}INDEX {name} ON ONLY {self.parent} {using}",
            f"ALTER INDEX {full_name} ATTACH PARTITION {keys.in_schema(self.table, own)}",
        ]
        if index["tablespace"]:
            space = identifier(index["tablespace"])
            on_parent.append(f"ALTER INDEX {full_name} SET TABLESPACE {space}")
        if index["is_replica_identity"]:
            on_parent += [
                f"ALTER TABLE {self.parent} REPLICA IDENTITY USING INDEX {name}",
                f"ALTER TABLE {self.first} REPLICA IDENTITY USING INDEX {identifier(own)}",
            ]
        return on_first, on_parent

    def _replace(self, index: Index, own: str) -> list[str]:
        """Put the wider index, which was built beforehand, in the place of a narrow one."""
        wide = keys.in_schema(self.table, keys.wide_name(self.table, index))
        rename = f"ALTER INDEX {wide} RENAME TO {identifier(own)}"
        if not index["kind"]:
            return [f"DROP INDEX {keys.in_schema(self.table, index['name'])}", rename]
        kind = "PRIMARY KEY" if index["kind"] == "p" else "UNIQUE"
        return [
            f"ALTER TABLE {self.first} DROP CONSTRAINT {identifier(index['name'])}",
            rename,
            f"ALTER TABLE {self.first} ADD {kind} USING INDEX {identifier(own)}",
        ]

    def _move(self, sequence: Sequence) -> Iterator[str]:
        name, column = sequence["name"], identifier(sequence["column"])
        if not sequence["identity"]:
            yield f"ALTER SEQUENCE {name} OWNED BY {self.parent}.{column}"
            return
        # An identity cannot change tables. Renaming its sequence locks it, so its value is final.
        old = f"{self.table['mark']}_{sequence['oid']}"
        yield f"ALTER SEQUENCE {name} RENAME TO {identifier(old)}"
        yield (
            f"ALTER TABLE {self.parent} ALTER {column} ADD"
            f" GENERATED {_IDENTITY[sequence['identity']]}"
            f" AS IDENTITY (SEQUENCE NAME {name} {sequence['options']})"
        )
        source = keys.in_schema(self.table, old)
        yield f"SELECT setval({literal(name)}, last_value, is_called) FROM {source}"
        yield f"ALTER TABLE {self.first} ALTER {column} DROP IDENTITY"
        # PostgreSQL grants on a sequence in the same words as on a table.
        rights: Parent = {
            **self.template,
            "grants": sequence["grants"],
            "default_grantees": sequence["default_grantees"],
            "author": self.template["owner"],
            "row_security": False,
            "force_row_security": False,
            "row_policies": None,
            "replica_identity": "d",
        }
        yield from ddl.dress(rights, ddl.NewTable(name, PLAIN, None))

    def _triggers(self) -> Iterator[str]:
        for trigger in self.table["triggers"]:
            yield trigger["definition"]
            if state := _TRIGGER_STATES.get(trigger["enabled"]):
                yield f"ALTER TABLE {self.parent} {state} TRIGGER {identifier(trigger['name'])}"

    def _statistics(self) -> Iterator[str]:
        statistics = self.table["statistics"]
        for kept in statistics["objects"]:
            own = identifier(claim_name(kept["bare_name"], _FIRST, self._taken))
            yield f"ALTER STATISTICS {kept['name']} RENAME TO {own}"
            yield kept["definition"]
            yield f"ALTER STATISTICS {kept['name']} OWNER TO {identifier(kept['owner'])}"
        for column, target in statistics["targets"].items():
            yield f"ALTER TABLE {self.parent} ALTER {identifier(column)} SET STATISTICS {target}"

    def _publications(self) -> Iterator[str]:
        for publication in self.table["publications"]:
            alter = f"ALTER PUBLICATION {identifier(publication['name'])}"
            # Subscribers know the table by its name, and have none of its partitions.
            if not publication["via_root"]:
                yield f"{alter} SET (publish_via_partition_root = true)"
            if publication["is_listed"]:
                columns = ", ".join(map(identifier, publication["columns"]))
                where = f" WHERE ({publication['filter']})" if publication["filter"] else ""
                yield f"{alter} DROP TABLE {self.first}"
                yield f"{alter} ADD TABLE {self.parent}{columns and f' ({columns})'}{where}"
