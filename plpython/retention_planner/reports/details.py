"""The shapes in which SQL tells status and doctor what the facts leave out."""

from __future__ import annotations

from typing import TypedDict

# As much of EXPLAIN (FORMAT JSON) as is read. PostgreSQL leaves "Plans" out of a leaf.
PlanNode = TypedDict("PlanNode", {"Node Type": str, "Plans": list["PlanNode"]}, total=False)


class IndexDetail(TypedDict):
    # None for an expression.
    first: str | None
    reads: list[str]
    predicate: list[str]


class TriggerDetail(TypedDict):
    name: str
    is_before: bool
    is_for_each_row: bool
    source: str
    commands: list[str]
    columns: list[str]
    arguments: list[str]


class TableDetail(TypedDict):
    """An element of retention._table_details()."""

    oid: int
    indexes: list[IndexDetail]
    triggers: list[TriggerDetail]
    # By command: DELETE and UPDATE.
    publications: dict[str, list[str]]
    has_identity: bool
    # Computed when read, and so not allowed in an index.
    virtual_columns: list[str]
