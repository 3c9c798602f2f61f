"""A statement on a shard sees only the shards beside it. What needs other rows is refused here."""

from __future__ import annotations

from ..base.errors import NOT_SUPPORTED, Refusal
from ..model.catalog import Table
from ..model.edges import Edge
from ..model.expression import conjuncts, tokens_of
from ..model.facts import Placement, Shards
from ..rules.hold_scope import HoldScope
from ..rules.removal_scope import RemovalScope


def shards_for(scope: HoldScope) -> Shards | None:
    """Where the scope's statements must be sent. None if they run where they were planned."""
    expressions = list(scope.expressions_used)
    for edge in dict.fromkeys(scope.edges_used):
        _check_edge(edge)
    group = None
    if isinstance(scope, RemovalScope):
        for step in scope.steps:
            _check_edge(step.edge)
        if not (placement := scope.table.placement):
            return None
        _check_removal(scope, placement)
        if placement["is_shard"]:
            return None
        group = placement["group"]
        expressions += scope.policy.expressions
    reads = {name for e in expressions if not e.reads_beside for name in e.reads}
    return {"group": group, "reads": sorted(reads)}


def _refusal(message: str, detail: str, hint: str) -> Refusal:
    return Refusal(message, detail=detail, hint=hint, sqlstate=NOT_SUPPORTED)


def _check_edge(edge: Edge) -> None:
    parent, child = edge.parent.table, edge.child.table
    above, below = parent.placement, child.placement
    if not (above or below):
        return
    if not (above and below and (above["is_reference"] or above["group"] == below["group"])):
        raise _refusal(
            f"{parent.name} and {child.name} are related, but not co-located",
            "A batch runs on one shard, and would miss the related rows that are elsewhere.",
            "Distribute both by the same key with colocate_with, or drop the link between them.",
        )
    is_whole = not (above["is_reference"] or above["column"])
    if not edge.is_key and not is_whole and "SELECT" in _words(edge.condition):
        raise _refusal(
            f"the {edge.name} has a subquery",
            "On a shard, it would see only a part of its tables.",
            "Match the two tables by their own columns.",
        )
    if above["column"] and not _equates(edge, above["column"], below["column"] or ""):
        raise _refusal(
            f"the {edge.name} does not compare the distribution columns",
            "A parent and its child could be on different shards.",
            f"Add p.{above['column']} = c.{below['column']} to its match, joined by AND.",
        )


def _words(sql: str) -> list[str]:
    """The tokens, with names unquoted, and without parentheses and casts to text."""
    words: list[str] = []
    for kind, token in tokens_of(sql):
        if token == "text" and words[-2:] == [":", ":"]:
            del words[-2:]
        elif kind != "space" and token not in ("(", ")"):
            words.append(token[1:-1].replace('""', '"') if kind == "quoted" else token)
    return words


def _equates(edge: Edge, parent_column: str, child_column: str) -> bool:
    if edge.is_key:
        return (parent_column, child_column) in zip(edge.parent.columns, edge.child.columns)
    parent, child = ["p", ".", parent_column], ["c", ".", child_column]
    wanted = ([*parent, "=", *child], [*child, "=", *parent])
    return any(_words(part) in wanted for part in conjuncts(edge.condition))


def _check_removal(scope: RemovalScope, placement: Placement) -> None:
    table, policy = scope.table, scope.policy
    for changed in scope.changed_tables:
        check_changeable(changed)
    if not (column := placement["column"]):
        return
    for argument, names, applies in (
        ("group_by", policy.group_by, policy.group_by),
        ("per", policy.per, policy.keep_newest),
    ):
        if applies and column not in names:
            raise _refusal(
                f'{argument} lacks "{column}", by which {table.name} is distributed',
                "Rows that are judged together could be on different shards.",
                f"Add {column} to {argument}.",
            )
    written = [(table, policy.overwritten)]
    written += [(step.target, step.edge.unsets) for step in scope.steps_that("set_null")]
    for target, names in written:
        if target.placement and target.placement["column"] in target.changed_with(names):
            raise _refusal(
                f'column "{target.placement["column"]}" of {target.name} cannot be overwritten',
                "The table is distributed by it, so the row would be on the wrong shard.",
                "Leave that column as it is, or delete the rows.",
            )


def check_changeable(table: Table) -> None:
    if table.placement and table.placement["is_reference"]:
        raise _refusal(
            f"{table.name} is a Citus reference table",
            "Every node has a copy of it, and a batch changes rows on one node.",
            "Leave it without a policy. Holds and minimums on it still cover the rows it owns.",
        )
    if table.has_triggers:
        raise _refusal(
            f"{table.name} is a Citus table with a trigger",
            "The trigger runs on a worker, where no hold could stop what it removes.",
            "Drop the trigger, or leave the table without a policy.",
        )
