"""The shapes in which SQL describes a partitioned table. SQL gives NULL for an empty list."""

from __future__ import annotations

from typing import TypedDict


class LayoutFacts(TypedDict):
    """What retention._partition_layout() returns."""

    policy: str
    oid: int | None
    name: str
    # The key's type, or the policy's clock unit.
    kind: str
    time_zone: str
    every: str
    premake: int | None
    exact: bool
    oids: list[int] | None
    bounds: list[str] | None
    # A table that is partitioned by list or hash has no oid and no bounds here. It has partitions
    # that are partitioned by time in turn, and perhaps others.
    tenants: list[LayoutFacts] | None
    undivided: list[int] | None
    # True for a hypertable, which makes a partition when a row needs one.
    grows_by_itself: bool


class Grant(TypedDict):
    # None for PUBLIC.
    role: str | None
    grantable: bool
    privileges: str


class RowPolicy(TypedDict):
    name: str
    permissive: str
    command: str
    roles: list[str | None]
    using: str | None
    check: str | None


class Parent(TypedDict):
    """What retention._parent_template() returns."""

    name: str
    schema: str
    table: str
    quoted_table: str
    key: str
    quoted_columns: list[str]
    stored_columns: list[str]
    owner: str
    author: str
    tablespace: str | None
    replica_identity: str
    row_security: bool
    force_row_security: bool
    row_policies: list[RowPolicy] | None
    grants: list[Grant] | None
    default_grantees: list[str | None] | None
    default: str | None
    # The names that a new partition could collide with.
    taken: list[str] | None


class Sibling(TypedDict):
    """What retention._sibling_template() returns."""

    name: str
    bounds: str
    partition_by: str | None
    access_method: str | None
    options: list[str] | None
    replica_identity: str
    constraints: list[str] | None
    unique_indexes: list[str] | None
    children: list[Sibling] | None


class Index(TypedDict):
    name: str
    is_unique: bool
    # The definition of the constraint that it serves, if any, and its own from USING on.
    constraint: str | None
    definition: str
    options: list[str] | None
    tablespace: str | None
    is_replica_identity: bool
    is_clustered: bool


class ForeignKey(TypedDict):
    name: str
    definition: str


class TunedColumn(TypedDict):
    name: str
    statistics: int | None
    options: list[str] | None


class Original(TypedDict):
    """What retention._original() returns: a partition that a copy is to replace."""

    table: Parent
    parent: str
    bounds: str
    # The bounds as a condition on a row.
    condition: str
    is_unlogged: bool
    options: list[str] | None
    indexes: list[Index]
    foreign_keys: list[ForeignKey]
    tuned_columns: list[TunedColumn]
    comments: list[str]
    # Changes with its file, its columns and its constraints.
    version: str


# The model of a table's first partition.
PLAIN: Sibling = {
    "name": "",
    "bounds": "",
    "partition_by": None,
    "access_method": None,
    "options": None,
    "replica_identity": "d",
    "constraints": None,
    "unique_indexes": None,
    "children": None,
}
