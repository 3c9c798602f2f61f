"""The database's tables, keys and declarations, as SQL describes them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, TypedDict, TypeVar

from ..base.sql import identifier
from .names import noun, words

Node = TypeVar("Node")

_FAMILIES = {
    **dict.fromkeys(("smallint", "integer", "bigint", "numeric"), "number"),
    **dict.fromkeys(("text", "character varying", "bpchar", "citext"), "text"),
}


class ColumnFact(TypedDict):
    name: str
    # The type under any domain, and the schema of its operators.
    type: str
    operators: str
    collation: str | None
    not_null: bool
    has_default: bool
    is_generated: bool
    # Whether an index begins with it.
    is_indexed: bool
    # The labels of an enum.
    labels: list[str] | None
    # The CHECK constraints on this column alone.
    checks: str | None


class TableFact(TypedDict):
    oid: int
    name: str
    schema: str
    bare_name: str
    columns: list[ColumnFact]
    # The columns of each unique index, the primary key first.
    unique: list[list[str]]
    partition_key: list[str]
    is_range_partitioned: bool


class SizeFact(TypedDict):
    oid: int
    rows: int
    blocks: int
    bytes: int
    # Why no policy can work on it, in words that can follow its name.
    unsupported: str | None


class KeyFact(TypedDict):
    name: str
    parent: int
    child: int
    parent_columns: list[str]
    child_columns: list[str]
    # pg_constraint.confdeltype, and the action of the link that overrides it.
    on_delete: str
    link_action: str | None
    owns: bool


class PolicyFact(TypedDict):
    name: str
    type: str
    table: int | None
    author: str


class SubjectFact(TypedDict):
    table: int
    kind: str
    id: str
    # None for an expression.
    column: str | None
    audit: bool
    author: str
    is_declared: bool


class MatchFact(TypedDict):
    """A link that stands in for a key."""

    parent: int
    child: int
    action: str


class SchemaFacts(TypedDict):
    # Microseconds since 1970.
    now: int
    tables: list[TableFact]
    sizes: list[SizeFact]
    keys: list[KeyFact]
    policies: list[PolicyFact]
    subjects: list[SubjectFact]
    matches: list[MatchFact]


class Column(NamedTuple):
    name: str
    type: str
    operators: str
    collation: str | None
    not_null: bool
    has_default: bool
    is_generated: bool
    is_indexed: bool
    labels: list[str] | None
    checks: str | None

    @property
    def words(self) -> str:
        return words(self.name)

    @property
    def family(self) -> str:
        """Columns of one family can be compared."""
        return _FAMILIES.get(self.type.rpartition(".")[2], self.type)

    @property
    def sql(self) -> str:
        return f"t.{identifier(self.name)}"

    def of(self, alias: str) -> str:
        """The column as a person would write it. After a dot, no word is reserved."""
        is_plain = re.fullmatch("[a-z_][a-z0-9_]*", self.name)
        return f"{alias}.{self.name if is_plain else identifier(self.name)}"


class Table:
    """A table, standing also for its partitions and for the tables that inherit from it."""

    def __init__(self, fact: TableFact) -> None:
        self.oid, self.name, self.schema = fact["oid"], fact["name"], fact["schema"]
        self.bare_name, self.noun = fact["bare_name"], noun(fact["bare_name"])
        self.columns = {column["name"]: Column(**column) for column in fact["columns"]}
        self.partition_key = fact["partition_key"]
        self.is_range_partitioned = fact["is_range_partitioned"]
        self._unique = fact["unique"]

    @cached_property
    def identities(self) -> list[tuple[Column, ...]]:
        """The sets of columns by which another table could name one of its rows."""
        # A partitioned table's unique indexes must include its partition key, needed or not.
        shortened = [[n for n in names if n not in self.partition_key] for names in self._unique]
        found = dict.fromkeys(map(tuple, [*filter(None, shortened), *self._unique]))
        if "id" in self.columns:
            found.setdefault(("id",))
        return [tuple(self.columns[name] for name in names) for names in found]

    @cached_property
    def ids(self) -> list[Column]:
        """The identities that are a single column."""
        return [columns[0] for columns in self.identities if len(columns) == 1]


class Key(NamedTuple):
    name: str
    parent: Table
    child: Table
    parent_columns: list[str]
    child_columns: list[str]
    on_delete: str
    link_action: str | None
    owns: bool

    @property
    def is_required(self) -> bool:
        return all(self.child.columns[name].not_null for name in self.child_columns)

    @property
    def deletes(self) -> bool:
        return self.link_action == "delete" if self.link_action else self.on_delete == "c"

    @property
    def blocks(self) -> bool:
        """Whether a child keeps its parent only because nobody has said otherwise."""
        return self.on_delete in "ar" and not self.link_action


class Schema:
    def __init__(self, facts: SchemaFacts) -> None:
        self.now = facts["now"]
        sizes = {size["oid"]: size for size in facts["sizes"]}
        tables = sorted(
            (Table(fact) for fact in facts["tables"] if fact["oid"] in sizes),
            key=lambda table: (-sizes[table.oid]["bytes"], table.name),
        )
        # Largest first.
        self.tables = {table.oid: table for table in tables}
        self.sizes = {table: sizes[table.oid] for table in tables}
        self.policy_names = {policy["name"] for policy in facts["policies"]}
        self.policies: dict[Table, list[PolicyFact]] = defaultdict(list)
        self.subjects: dict[Table, list[SubjectFact]] = defaultdict(list)
        self.matches: dict[Table, dict[Table, str]] = defaultdict(dict)
        self.keys_to: dict[Table, list[Key]] = defaultdict(list)
        self.keys_from: dict[Table, list[Key]] = defaultdict(list)
        for policy in facts["policies"]:
            if policy["table"] and policy["table"] in self.tables:
                self.policies[self.tables[policy["table"]]].append(policy)
        for subject in facts["subjects"]:
            if subject["table"] in self.tables:
                self.subjects[self.tables[subject["table"]]].append(subject)
        for match in facts["matches"]:
            if match["parent"] in self.tables and match["child"] in self.tables:
                parent, child = self.tables[match["parent"]], self.tables[match["child"]]
                self.matches[parent][child] = match["action"]
        for key in facts["keys"]:
            self._add_key(key)

    def _add_key(self, fact: KeyFact) -> None:
        parent, child = self.tables.get(fact["parent"]), self.tables.get(fact["child"])
        if parent and child:
            key = Key(
                *(fact["name"], parent, child, fact["parent_columns"], fact["child_columns"]),
                *(fact["on_delete"], fact["link_action"], fact["owns"]),
            )
            self.keys_to[parent].append(key)
            self.keys_from[child].append(key)

    def keyed_columns(self, table: Table) -> set[str]:
        return {name for key in self.keys_from[table] for name in key.child_columns}

    def removing_policies(self, table: Table) -> list[PolicyFact]:
        return [policy for policy in self.policies[table] if policy["type"] != "clear"]

    def deleted_with(self, table: Table) -> list[Table]:
        """The children that go with a row, by the keys and links that exist."""
        linked = [child for child, action in self.matches[table].items() if action == "delete"]
        return [key.child for key in self.keys_to[table] if key.deletes] + linked

    def owners_of(self, table: Table) -> list[Table]:
        return [key.parent for key in self.keys_from[table] if key.owns]

    def owned_by(self, table: Table) -> list[Table]:
        """The children that a hold on a row covers."""
        linked = [child for child, action in self.matches[table].items() if action == "delete"]
        return [key.child for key in self.keys_to[table] if key.owns] + linked


def reached(starts: Iterable[Node], children: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """These and all below them, nearest first."""
    queue = list(dict.fromkeys(starts))
    seen = set(queue)
    for table in queue:
        for child in children(table):
            if child not in seen:
                seen.add(child)
                queue.append(child)
    return queue
