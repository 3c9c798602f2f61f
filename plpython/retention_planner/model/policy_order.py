"""The order in which policies run: deletes before clears, and parents before children."""

from __future__ import annotations

from typing import TypedDict

from .relations import reachable


class Placed(TypedDict):
    name: str
    type: str
    table: int


class Relation(TypedDict):
    parent: int
    child: int
    owns: bool


class Turn(TypedDict):
    policy: str
    follows: list[str]
    followed: bool


def order_policies(policies: list[Placed], relations: list[Relation]) -> list[Turn]:
    """Give each policy the earlier ones that touch its tables, and say if a later one does."""
    children: dict[int, list[int]] = {}
    owned: dict[int, list[int]] = {}
    for relation in relations:
        children.setdefault(relation["parent"], []).append(relation["child"])
        if relation["owns"]:
            owned.setdefault(relation["parent"], []).append(relation["child"])
    tables = {policy["table"] for policy in policies}
    depth = dict.fromkeys(tables, 0)
    for table in tables:
        for below in reachable([table], children).keys() & tables:
            depth[below] += 1

    def touched(policy: Placed) -> set[int]:
        if policy["type"] == "clear":
            return {policy["table"]}
        removed = reachable([policy["table"]], owned)
        return {*removed, *(child for table in removed for child in children.get(table, ()))}

    def precedence(policy: Placed) -> tuple[bool, int, bool, str]:
        kind = policy["type"]
        return kind == "clear", depth[policy["table"]], kind != "partition", policy["name"]

    ordered: dict[str, Turn] = {}
    touching: dict[int, list[str]] = {}
    for policy in sorted(policies, key=precedence):
        mine = touched(policy)
        follows = sorted({name for table in mine for name in touching.get(table, ())})
        for name in follows:
            ordered[name]["followed"] = True
        for table in mine:
            touching.setdefault(table, []).append(policy["name"])
        ordered[policy["name"]] = {"policy": policy["name"], "follows": follows, "followed": False}
    return list(ordered.values())
