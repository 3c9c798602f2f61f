"""What a policy will leave behind, though its author probably expects it to go."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..base.sql import literal
from ..model.facts import Facts
from ..model.relations import Step
from .reach import Declared, Reach


class Warned(TypedDict):
    message: str
    detail: str
    hint: str


class Change(TypedDict):
    """A table that a policy changes; `columns` is None where whole rows go."""

    oid: int
    columns: list[str] | None


class Leftovers(TypedDict):
    blocked_parents: list[Warned]
    changes: list[Change]


def leftovers(facts: Facts, name: str) -> Leftovers:
    """About the policy of this name, as a parent's or as a child's."""
    reach = Reach(facts)
    (policy,) = (p for p in reach.policies if p.name == name)
    cleared = [*policy.compiled.get("columns", ()), *policy.compiled.get("set_to", ())]
    below = (s.target.oid for s in reach.steps(policy) if s.edge.action == "cascade")
    return {
        "blocked_parents": list({w["hint"]: w for w in _blocked_parents(reach, name)}.values()),
        "changes": [
            {"oid": oid, "columns": cleared or None}
            for oid in dict.fromkeys([policy.table or 0, *below])
        ],
    }


def _blocked_parents(reach: Reach, name: str) -> Iterator[Warned]:
    for parent in reach.policies:
        for step in reach.steps(parent):
            # A child may go with its parent once any one of its policies has expired it.
            children = reach.removing(step.edge.child.oids) if step.edge.waits else []
            is_selective = all({"only_if", "keep_newest"} & c.compiled.keys() for c in children)
            others = [child for child in children if child is not parent]
            if others and is_selective and name in (parent.name, *(c.name for c in others)):
                yield _blocked(parent, others[0], step)


def _blocked(parent: Declared, child: Declared, step: Step) -> Warned:
    above, below = step.source.name, step.target.name
    kept = "is among the newest" if "keep_newest" in child.compiled else "does not meet its only_if"
    action = "delete" if step.edge.action == "cascade" else "set_null"
    return {
        "message": f'policy "{child.name}" can keep rows of {above} for ever',
        "detail": f'Policy "{parent.name}" waits for each row of {below} to expire, and a row'
        f" that {kept} never does.",
        "hint": f"To stop waiting, call retention.set_link({literal(above)}, {literal(below)},"
        f" '{action}', foreign_key => {literal(step.edge.name)}, approval => 'REFERENCE').",
    }
