"""Whether some rows are covered only through a key that a migration is about to drop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ..model.facts import Facts, Query
from ..rules.hold_coverage import covered_rows
from ..rules.row_sets import Statement
from .guard_facts import LostSubject, Roles, fitted
from .guard_rows import GuardScope


class Given(TypedDict):
    facts: Facts
    reader: str
    table: int
    roles: Roles
    lost: Sequence[LostSubject]


def uncovered_query(before: Given, after: Given, kind: str | None) -> Query:
    """Whether fewer rows are covered after, by holds of one kind or else by all other reasons."""
    scope, later = (_scope(given, kind) for given in (before, after))
    later.share_held_ids(scope)
    counts = []
    for each in (scope, later):
        statement = Statement(each)
        table = each.catalog.tables[before["table"]]
        # A row may be kept by a minimum of its own, and pass on only what its owner gives it.
        each.minimums = [minimum for minimum in each.minimums if minimum.children]
        rows = covered_rows(statement, table)
        counts.append(f"({statement.text(f'SELECT count(*) FROM {rows}')})" if rows else "0")
    return {"statement": f"SELECT {' > '.join(counts)}", **scope.needs()}


def _scope(given: Given, kind: str | None) -> GuardScope:
    facts = fitted(given["facts"], given["reader"], given["roles"], given["lost"])
    facts["held_kinds"] = [kind] if kind else []
    if kind:
        facts["minimums"], facts["held_tables"] = [], []
    return GuardScope(facts, given["reader"])
