"""The shapes in which SQL describes a table to convert, and in which it gets the steps."""

from __future__ import annotations

from typing import TypedDict

from ..partitions.facts import Grant, Parent, Sibling


class Request(TypedDict):
    policy: str
    by: str
    keep: str
    every: str
    premake: int
    # The unique keys and incoming foreign keys whose change the operator has named.
    widen_keys: list[str]
    drop_keys: list[str]


class Progress(TypedDict):
    """Instants are microseconds since 1970."""

    now: int
    # How far in the future the newest row was dated.
    seconds_ahead: int
    # The bound of the check constraint that was added last.
    first_until: int | None
    is_premade: bool
    other_policies: list[str]
    # The schema of the archive that the new policy takes over.
    archive: str | None


class Column(TypedDict):
    name: str
    number: int
    not_null: bool


class Index(TypedDict):
    oid: int
    name: str
    is_valid: bool
    is_unique: bool
    is_deferrable: bool
    is_replica_identity: bool
    # Whether the time column is among its keys.
    has_key: bool
    # The definition from USING on.
    using: str
    tablespace: str | None
    # Of the constraint that it serves: "p", "u" or "x".
    kind: str | None
    constraint: str | None
    # The views that group by the constraint.
    needed_by: list[str]
    taken: list[str]


class Constraint(TypedDict):
    name: str
    kind: str
    definition: str
    is_valid: bool
    is_inherited: bool
    # The table that a foreign key refers to, if the caller may lock it.
    locks: str | None


class Trigger(TypedDict):
    name: str
    definition: str
    enabled: str
    has_row_transitions: bool
    # The source of its function, if it fires for each row before an INSERT.
    before_insert: str | None
    arguments: list[str]


class Sequence(TypedDict):
    oid: int
    name: str
    column: str
    # "a" for always and "d" for by default; None for a serial column.
    identity: str | None
    options: str
    grants: list[Grant] | None
    default_grantees: list[str | None] | None


class StatisticsObject(TypedDict):
    name: str
    bare_name: str
    definition: str
    owner: str


class Statistics(TypedDict):
    objects: list[StatisticsObject]
    targets: dict[str, int]


class IncomingKey(TypedDict):
    name: str
    child: str
    child_oid: int
    is_ours: bool
    on_delete: str
    link_action: str | None
    holds: bool
    owns: bool
    is_recursive: bool
    has_match_link: bool
    match: str


class Reader(TypedDict):
    """A view, a routine or another table's row policy that reads the table."""

    name: str
    definition: str
    # What running the definition locks.
    relation: str | None
    owner: str
    is_ours: bool


class Publication(TypedDict):
    name: str
    is_ours: bool
    via_root: bool
    # False if it takes the table with all others, or with its schema.
    is_listed: bool
    filter: str | None
    columns: list[str]
    has_partitioned: bool


class Counter(TypedDict):
    """A sequence and a function of one name, which count the rows that break our constraint."""

    name: str
    exists: bool


class Table(TypedDict):
    """What retention._conversion_facts() returns."""

    template: Parent
    # None once it is partitioned.
    storage: Sibling | None
    is_partitioned: bool
    column: Column
    traits: list[str]
    # The name of our check constraint, and the start of the names of the indexes that we build.
    mark: str
    counter: Counter
    indexes: list[Index]
    constraints: list[Constraint]
    triggers: list[Trigger]
    sequences: list[Sequence]
    statistics: Statistics
    comments: list[str]
    incoming_keys: list[IncomingKey]
    readers: list[Reader]
    publications: list[Publication]
    bound_objects: list[str]


class Lock(TypedDict):
    relation: str
    statement: str
    # Whether it has to wait for readers too.
    is_exclusive: bool


class Link(TypedDict):
    """What takes over from the foreign keys of one child."""

    child: str
    child_oid: int
    action: str
    match: str
    holds: bool
    is_recursive: bool


class Step(TypedDict):
    action: str
    # Its strongest lock and what it does, for the operator.
    lock: str
    description: str
    locks: list[Lock]
    statements: list[str]
    first_until: str | None
    # The first partition and the default one.
    partitions: list[str]
    links: list[Link]


class Plan(TypedDict):
    target: str
    policy: str
    steps: list[Step]
    changes: list[str]
