"""The shapes in which SQL describes the catalog and the declarations to the planner.

Only the two stored shapes have optional keys, since an earlier release may have written them.
"""

from __future__ import annotations

from typing import TypedDict

from .destination import Destination


class _ParsedExpression(TypedDict):
    sql: str
    type: str


class StoredExpression(_ParsedExpression, total=False):
    """See Expression for the fields."""

    operators: str
    column: str | None
    columns: dict[str, str]
    reads: list[str]
    reads_beside: bool
    calls: bool
    is_volatile: bool
    # The session's settings that gave it its meaning, if any did.
    declared_under: dict[str, str]
    # Those of them that it must switch to while it runs.
    switches: dict[str, str]
    # The parts of a condition, joined by AND, that need no switch.
    unaffected: list[str]
    # For a subject's id: the text that declared it.
    written: str
    # The functions and views that it uses, as rows of retention._definition. Only SQL reads them.
    relies_on: list[object]
    # For a subject's id: the words in the bodies of its functions, if those read tables.
    function_words: list[str]
    # Never stored. SQL adds these to name what has changed its meaning; see doubts.sql.
    replaced: str
    misread: str


class StoredErasure(TypedDict):
    """What makes a policy's shape an erasure's rule."""

    kind: str
    action: str
    # The one subject that it follows.
    subject_table: str
    subject_sql: str
    # In a run: the earlier rules whose rows can only go in one statement with its own.
    takes_along: list[str]


class StoredPolicy(TypedDict, total=False):
    """A policy's arguments once they are checked. One that was not given is left out."""

    clock: StoredExpression
    expires_at: StoredExpression
    clock_unit: str
    time_zone: str
    only_if: StoredExpression
    keep: str
    keep_as_long_as: list[str]
    row_keep: StoredExpression
    min_keep: str
    max_keep: str
    group_by: list[str]
    keep_newest: int
    min_newest: int
    max_newest: int
    per: list[str]
    order_by: list[str]
    columns: list[str]
    set_to: dict[str, StoredExpression]
    stamp: str
    anonymize: bool
    every: str
    premake: int
    exact: bool
    erasure: StoredErasure


class BindingFact(TypedDict):
    name: str
    oid: int | None
    declared_oid: int | None


class ColumnFact(TypedDict):
    name: str
    type: str
    declared_type: str
    operators: str
    collation: str | None
    nondeterministic: bool
    not_null: bool
    generated: bool
    sources: list[str] | None


class Placement(TypedDict):
    """Where the rows of a Citus table are."""

    # The shards of the tables of one group lie side by side.
    group: int
    # The column that it is distributed by. None if it has one shard.
    column: str | None
    # True if every node has a copy.
    is_reference: bool
    # True on a worker, where the facts describe one shard of each table.
    is_shard: bool


class TableFact(TypedDict):
    oid: int
    name: str
    kind: str
    root: int
    parents: list[int]
    rules: list[str]
    can_veto: bool
    has_triggers: bool
    unsupported: str | None
    placement: Placement | None
    is_hypertable: bool
    # None for a partition, which has those of its root.
    primary_key: list[str] | None
    columns: list[ColumnFact] | None


class UnsetColumn(TypedDict):
    name: str
    required: bool
    default: str | None


class KeyFact(TypedDict):
    name: str
    parent: int
    child: int
    # As in pg_constraint.confdeltype.
    on_delete: str
    parent_columns: list[str]
    child_columns: list[str]
    routing_columns: list[str]
    # What a link says instead, if one overrides the key.
    link_action: str | None
    link_author: str | None
    owns: bool
    unset: list[UnsetColumn] | None
    acts: bool
    indexed: bool
    sorted: bool
    operand_types: list[str | None]
    operators: list[str]


class SubjectFact(TypedDict):
    table: BindingFact
    kind: str
    id: StoredExpression
    audit: bool
    author: str
    search_path: str
    declared: bool
    problem: str | None


class LinkFact(TypedDict):
    parent: BindingFact
    child: BindingFact
    action: str
    foreign_key: str | None
    match: StoredExpression | None
    holds: bool
    author: str
    search_path: str


class PolicyFact(TypedDict):
    name: str
    type: str
    compiled: StoredPolicy
    table: BindingFact
    author: str
    search_path: str
    as_of: str
    cutoff: str | None
    # This run's override of the stored number.
    keep_newest: int | None
    archive: Destination | None


class StoredMinimum(StoredPolicy):
    clearable: list[str]
    children: bool


class MinimumFact(TypedDict):
    name: str
    compiled: StoredMinimum
    table: BindingFact
    author: str
    search_path: str
    # None outside a plan or a run.
    as_of: str | None


class ErasureFact(TypedDict):
    kind: str
    rules: list[PolicyFact]
    is_plan: bool


class Facts(TypedDict):
    """What retention._facts_around() returns."""

    tables: list[TableFact]
    keys: list[KeyFact]
    subjects: list[SubjectFact]
    held_readers: list[SubjectFact]
    links: list[LinkFact]
    policies: list[PolicyFact]
    minimums: list[MinimumFact]
    # None outside an erasure.
    erasure: ErasureFact | None
    held_kinds: list[str]
    held_tables: list[BindingFact]
    rights: dict[str, list[str]]


class RemovingPolicy(PolicyFact):
    is_operator: bool
    can_lock: bool


class RemovalFacts(Facts):
    """What retention._facts() returns."""

    policy: RemovingPolicy
    # One partition of the policy's table, to which the removal is narrowed.
    relation: int | None


class Shards(TypedDict):
    """Says that a statement may be on Citus tables, and so has to run on their shards."""

    # That of the policy's table. Statements with different contexts are never joined into one.
    group: int | None
    # The tables that its subqueries read.
    reads: list[str]


class Context(TypedDict):
    """How a statement is run; see run_as_author.sql."""

    role: str
    search_path: str
    may_write: bool
    # True if it runs on this server as it is. Otherwise `shards` says more.
    is_local: bool
    shards: Shards | None


class HeldSlot(TypedDict):
    """One element of a statement's $2: the held ids of a kind, in one field of retention._ids."""

    kind: str
    type: str
    field: str
    # `holds`; for an erasure also `requests`, and in its plan `marks`.
    source: str


class Needs(TypedDict):
    """What every answer that has a statement also has."""

    context: Context
    held: list[HeldSlot]


class Query(Needs):
    statement: str
