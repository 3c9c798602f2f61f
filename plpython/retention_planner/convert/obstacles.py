"""All that a conversion would break, lose or weaken, and so refuses."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ..base.errors import NOT_SUPPORTED, UNDEFINED_OBJECT, Refusal
from ..base.sql import identifier, literal
from ..model.triggers import assigns
from . import keys
from .facts import Request, Table

_INSTEAD = "A delete policy works on the table as it is."


class Obstacle(NamedTuple):
    problem: str
    mend: str


def check_convertible(table: Table, request: Request) -> None:
    """Name every obstacle at once, so that the operator need not find them one by one."""
    name = table["template"]["name"]
    _check_named(name, "unique key to widen", request["widen_keys"], _narrow_names(table))
    incoming = [key["name"] for key in table["incoming_keys"]]
    _check_named(name, "incoming foreign key", request["drop_keys"], incoming)
    obstacles = [
        *(Obstacle(f"It {trait}.", _INSTEAD) for trait in table["traits"]),
        *_of_indexes(table, request),
        *_of_incoming_keys(table, request),
        *_of_constraints(table),
        *_of_triggers(table),
        *_of_dependents(table),
    ]
    if obstacles:
        raise Refusal(
            f"table {name} cannot be partitioned as it is",
            detail="\n".join(obstacle.problem for obstacle in obstacles),
            hint="\n".join(dict.fromkeys(obstacle.mend for obstacle in obstacles)),
            sqlstate=NOT_SUPPORTED,
        )


def _narrow_names(table: Table) -> list[str]:
    return [index["name"] for index in keys.narrow_keys(table)]


def _check_named(table: str, what: str, named: list[str], known: list[str]) -> None:
    for name in named:
        if name not in known:
            hint = f"It has: {', '.join(known)}." if known else "Leave that option out."
            message = f'table {table} has no {what} named "{name}"'
            raise Refusal(message, hint=hint, sqlstate=UNDEFINED_OBJECT)


def _of_indexes(table: Table, request: Request) -> Iterator[Obstacle]:
    column = table["column"]["name"]
    for index in keys.carried_indexes(table):
        if index["kind"] == "x":
            problem = f'Exclusion constraint "{index["name"]}" could not span partitions.'
            yield Obstacle(problem, _INSTEAD)
    for index in keys.narrow_keys(table):
        name = index["name"]
        if index["is_deferrable"]:
            yield Obstacle(
                f'Unique key "{name}" lacks "{column}", and a deferrable key cannot be rebuilt'
                " without being checked at once in the meantime.",
                f'Add "{column}" to "{name}" first.',
            )
        elif name not in request["widen_keys"]:
            yield Obstacle(
                f'Unique key "{name}" lacks "{column}". With it added, two rows that differ only'
                f' in "{column}" would be accepted, and ON CONFLICT would have to name it too.',
                f"To accept the weaker key, pass --widen-key {shlex.quote(name)}.",
            )
        for view in index["needed_by"]:
            yield Obstacle(
                f'The GROUP BY of {view} relies on "{name}" as it is.',
                "Group by every column that it selects.",
            )


def _of_incoming_keys(table: Table, request: Request) -> Iterator[Obstacle]:
    parent = table["template"]["name"]
    for key in table["incoming_keys"]:
        named = f'Foreign key "{key["name"]}" of {key["child"]}'
        if key["name"] not in request["drop_keys"]:
            yield Obstacle(
                f"{named} refers to it, and cannot stay. PostgreSQL would no longer check those"
                " rows, or act on them when their parent is deleted.",
                f"To go without it, pass --drop-key {shlex.quote(key['name'])}.",
            )
        elif not key["is_ours"]:
            yield _not_ours(f"table {key['child']}")
        elif key["owns"] and keys.action_of(key) != "delete":
            link = f"retention.set_link({literal(parent)}, {literal(key['child'])}"
            yield Obstacle(
                f"{named} passes holds on to its rows, which without a key only a delete link can.",
                f"If they go with their parent, call {link}, 'delete'). If holds need not reach"
                f" them, call {link}, 'protect', holds => false, approval => ...).",
            )
    for child, its in keys.keys_by_child(table).items():
        if its[0]["has_match_link"] or len({keys.action_of(key) for key in its}) > 1:
            yield Obstacle(
                f"One link cannot stand for all the relations between it and {child}.",
                "Give their keys one action with retention.set_link(), and no match beside them.",
            )


def _of_constraints(table: Table) -> Iterator[Obstacle]:
    for constraint in table["constraints"]:
        name = constraint["name"]
        if not constraint["is_inherited"]:
            yield Obstacle(f'Constraint "{name}" is NO INHERIT.', "Create it again without that.")
        elif not constraint["is_valid"] and constraint["kind"] != "c":
            yield Obstacle(
                f'Constraint "{name}" is not valid, and would be checked while writers wait.',
                f"Run: ALTER TABLE {table['template']['name']}"
                f" VALIDATE CONSTRAINT {identifier(name)}.",
            )


def _of_triggers(table: Table) -> Iterator[Obstacle]:
    column = table["column"]["name"]
    for trigger in table["triggers"]:
        if trigger["has_row_transitions"]:
            yield Obstacle(
                f'Row trigger "{trigger["name"]}" cannot have a transition table on partitions.',
                "Make it a statement trigger.",
            )
        source = trigger["before_insert"]
        if source is not None and assigns(source, trigger["arguments"], column):
            yield Obstacle(
                f'Trigger "{trigger["name"]}" sets "{column}" before an INSERT. The partition is'
                " chosen before the trigger runs, so those inserts would fail.",
                f'Give "{column}" a default instead.',
            )


def _not_ours(what: str) -> Obstacle:
    return Obstacle(
        f"It takes a change to {what}, which another role owns.",
        "Convert it as a role that is a member of every such owner.",
    )


def _of_dependents(table: Table) -> Iterator[Obstacle]:
    for bound in table["bound_objects"]:
        yield Obstacle(
            f"The {bound} would stay bound to the first partition.",
            "Drop what would stay bound, and create it again after the conversion.",
        )
    yield from (_not_ours(reader["name"]) for reader in table["readers"] if not reader["is_ours"])
    for publication in table["publications"]:
        name = publication["name"]
        if publication["has_partitioned"]:
            yield Obstacle(
                f'Publication "{name}" sends partitions under their own names, which subscribers'
                " lack. Changing that would affect its other partitioned tables.",
                f"If its subscribers allow, run: ALTER PUBLICATION {identifier(name)}"
                " SET (publish_via_partition_root = true).",
            )
        elif not publication["is_ours"] and (
            publication["is_listed"] or not publication["via_root"]
        ):
            yield _not_ours(f'publication "{name}"')
