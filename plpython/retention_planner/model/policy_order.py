"""The order in which policies run, so that one round takes all that can go."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TypedDict

from .relations import reachable


class Placed(TypedDict):
    name: str
    type: str
    table: int


class Relation(TypedDict):
    parent: int
    child: int
    removes: bool
    protects: bool


class Slot(TypedDict):
    policy: str
    follows: list[str]
    followed: bool
    # A later policy whose removals could free rows that this one has to leave.
    freed_by: str | None
    # The tables in which it can change rows, if those were asked for.
    changes: list[int]


def order_policies(
    policies: list[Placed], relations: list[Relation], with_changes: bool = False
) -> list[Slot]:
    """Deletes come before clears, a parent before what it takes along, and after what protects it.

    A slot `follows` the earlier ones that touch its tables, and is `followed` by any later one.
    """
    children: dict[int, list[int]] = {}
    removes: dict[int, list[int]] = {}
    protectors: dict[int, list[int]] = {}
    for relation in relations:
        children.setdefault(relation["parent"], []).append(relation["child"])
        if relation["removes"] or relation["protects"]:
            by_parent = removes if relation["removes"] else protectors
            by_parent.setdefault(relation["parent"], []).append(relation["child"])
    removing = {p["table"] for p in policies if p["type"] != "clear"}
    removed = {table: reachable([table], removes).keys() for table in removing}
    frees = _frees(removed, protectors)
    leads: dict[int, list[int]] = {table: list(freed) for table, freed in frees.items()}
    below = {
        table: {c for t in reached for c in children.get(t, ()) if c not in protectors.get(t, ())}
        for table, reached in removed.items()
    }
    for table, changed_too in below.items():
        leads.setdefault(table, []).extend(changed_too)
    tables = {policy["table"] for policy in policies}
    # Where two tables each have a reason to come first, the parent does.
    rank, depth = _depths(tables, leads), _depths(tables, children)

    def touched(policy: Placed) -> set[int]:
        if policy["type"] == "clear":
            return {policy["table"]}
        reached = removed[policy["table"]]
        return {*reached, *(child for table in reached for child in children.get(table, ()))}

    def changed(policy: Placed) -> set[int]:
        table = policy["table"]
        return {table} if policy["type"] == "clear" else {*removed[table], *below[table]}

    def precedence(policy: Placed) -> tuple[bool, int, int, bool, str]:
        kind, table = policy["type"], policy["table"]
        return kind == "clear", rank[table], depth[table], kind != "partition", policy["name"]

    slots: dict[str, Slot] = {}
    touching: dict[int, list[str]] = {}
    earlier: dict[int, list[str]] = {}
    for policy in sorted(policies, key=precedence):
        name, mine = policy["name"], touched(policy)
        follows = sorted({other for table in mine for other in touching.get(table, ())})
        for other in follows:
            slots[other]["followed"] = True
        for table in mine:
            touching.setdefault(table, []).append(name)
        slots[name] = {
            "policy": name,
            "follows": follows,
            "followed": False,
            "freed_by": None,
            "changes": sorted(changed(policy)) if with_changes else [],
        }
        if policy["type"] != "clear":
            for other in (o for t in frees.get(policy["table"], ()) for o in earlier.get(t, ())):
                slots[other]["freed_by"] = name
            earlier.setdefault(policy["table"], []).append(name)
    return list(slots.values())


def _frees(
    removed: Mapping[int, Collection[int]], protectors: Mapping[int, list[int]]
) -> dict[int, set[int]]:
    """For each policy's table, those whose rows are protected by rows that it removes."""
    removers: dict[int, list[int]] = {}
    for start, reached in removed.items():
        for table in reached:
            removers.setdefault(table, []).append(start)
    frees: dict[int, set[int]] = {}
    for start, reached in removed.items():
        for protector in {child for table in reached for child in protectors.get(table, ())}:
            for remover in removers.get(protector, ()):
                frees.setdefault(remover, set()).add(start)
    return frees


def _depths(tables: set[int], following: Mapping[int, list[int]]) -> dict[int, int]:
    """How many of `tables` lead to each."""
    depths = dict.fromkeys(tables, 0)
    for table in tables:
        for later in reachable([table], following).keys() & tables:
            depths[later] += 1
    return depths
