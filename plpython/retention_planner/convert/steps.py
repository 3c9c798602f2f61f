"""The steps that a conversion has left, and those that take it back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..base.errors import WRONG_STATE, Refusal
from ..base.sql import identifier
from ..model.facts import StoredPolicy
from ..partitions.calendar import grid_of
from ..partitions.layout import check_premake
from . import changes, keys
from .bound import (
    Bound,
    add_constraint,
    clock_of,
    drop_counter,
    first_bound,
    key_of,
    newest_row_query,
)
from .facts import Index, Plan, Progress, Request, Step, Table
from .obstacles import check_convertible
from .swap import Swap, against_writers, exclusive

_GENTLE = "SHARE UPDATE EXCLUSIVE"
_BRIEF = "ACCESS EXCLUSIVE, briefly"


class Survey(TypedDict):
    # None once the table is partitioned.
    query: str | None
    reads_zone: bool


def _step(action: str, lock: str, description: str, *statements: str) -> Step:
    return {
        "action": action,
        "lock": lock,
        "description": description,
        "locks": [],
        "statements": list(statements),
        "first_until": None,
        "partitions": [],
        "links": [],
    }


def survey(table: Table, request: Request, policy: StoredPolicy, progress: Progress) -> Survey:
    """Refuse what can be refused without reading the table, and say how to read it."""
    grid_of(key_of(policy), request["every"])
    check_premake(request["premake"])
    query = None
    if not table["is_partitioned"]:
        check_convertible(table, request)
        query = newest_row_query(table, policy, progress["now"])
    return {"query": query, "reads_zone": clock_of(policy).uses_zone}


def plan(table: Table, request: Request, policy: StoredPolicy, progress: Progress) -> Plan:
    steps, said = [], list(changes.of_the_policy(request, progress))
    if not table["is_partitioned"]:
        check_convertible(table, request)
        swap = Swap(table, first_bound(table, request, policy, progress))
        steps = [*_index_steps(table), *_bound_steps(table, swap.bound), _swap_step(swap)]
        said += changes.of_the_table(swap)
    name = table["template"]["name"]
    if not progress["is_premade"]:
        steps.append(_premake_step(table, request))
    # Autovacuum never gathers statistics for a partitioned table.
    declare = f'Analyze the table, and declare policy "{request["policy"]}".'
    steps.append(_step("declare", _GENTLE, declare, f"ANALYZE {name}"))
    return {"target": name, "policy": request["policy"], "steps": steps, "changes": said}


def undo_steps(table: Table) -> list[Step]:
    name = table["template"]["name"]
    if table["is_partitioned"]:
        raise Refusal(
            f"table {name} is partitioned already, which cannot be abandoned",
            hint="If it has no partition policy yet, run the conversion again to finish it.",
            sqlstate=WRONG_STATE,
        )
    steps = []
    if removal := _bound_removal(table):
        steps.append(_bound_step(table, "Remove the check constraint.", *removal))
    ours = [index for index in table["indexes"] if keys.is_built_by_us(table, index)]
    return steps + [_drop_step(table, index) for index in ours]


def _drop_step(table: Table, index: Index) -> Step:
    drop = f"DROP INDEX CONCURRENTLY IF EXISTS {keys.in_schema(table, index['name'])}"
    return _step("index", _GENTLE, f'Drop index "{index["name"]}", from an earlier try.', drop)


def _index_steps(table: Table) -> Iterator[Step]:
    wanted = {keys.wide_name(table, index): index for index in keys.narrow_keys(table)}
    for index in table["indexes"]:
        if index["is_valid"] and index["name"] in wanted:
            del wanted[index["name"]]
        elif keys.is_built_by_us(table, index):
            yield _drop_step(table, index)
    for name, index in wanted.items():
        using = keys.in_tablespace(index, keys.widened(table, index["using"]))
        yield _step(
            "index",
            _GENTLE,
            f'Build an index for "{index["name"]}" with "{table["column"]["name"]}" added.',
            f"CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS {identifier(name)}"
            f" ON {table['template']['name']} {using}",
        )


def _bound_removal(table: Table) -> list[str]:
    drop = f"ALTER TABLE {table['template']['name']} DROP CONSTRAINT {identifier(table['mark'])}"
    checks = [drop for check in table["constraints"] if check["name"] == table["mark"]]
    return checks + (drop_counter(table) if table["counter"]["exists"] else [])


def _bound_step(table: Table, description: str, *statements: str) -> Step:
    step = _step("bound", _BRIEF, description, *statements)
    return {**step, "locks": [exclusive(table["template"]["name"])]}


def _bound_steps(table: Table, bound: Bound) -> Iterator[Step]:
    alter, mark = f"ALTER TABLE {table['template']['name']}", identifier(table["mark"])
    name = table["column"]["name"]
    if not bound.is_set:
        step = _bound_step(
            table,
            f'Add a check constraint that notes any "{name}" from {bound.shown} on.',
            *_bound_removal(table),
            *add_constraint(table, bound),
        )
        yield {**step, "first_until": bound.key.moment(bound.value)}
    is_valid = any(c["name"] == table["mark"] and c["is_valid"] for c in table["constraints"])
    if not (bound.is_set and is_valid):
        validate = f"{alter} VALIDATE CONSTRAINT {mark}"
        yield _step("validate", _GENTLE, "Read the table to validate the constraint.", validate)


def _premake_step(table: Table, request: Request) -> Step:
    lock = f"SHARE ROW EXCLUSIVE, briefly, and on the default partition {_BRIEF}"
    step = _step("premake", lock, f"Create the coming partitions, each for {request['every']}.")
    # Attaching a partition locks the tables that its foreign keys refer to.
    tables = [table["template"]["name"], *(c["locks"] for c in table["constraints"])]
    return {**step, "locks": [against_writers(name) for name in dict.fromkeys(tables) if name]}


def _swap_step(swap: Swap) -> Step:
    locks = swap.locks()
    others = [lock["relation"] for lock in locks if lock["relation"] != swap.parent]
    step = _step(
        "swap",
        _BRIEF + (f", also on {', '.join(others)}" if others else ""),
        f"Swap in a partitioned table, with this one as its partition {changes.shown(swap.first)}.",
        *swap.statements(),
    )
    return {
        **step,
        "locks": locks,
        "partitions": [swap.first, swap.default.name],
        "links": keys.links_for_keys(swap.table),
    }
