"""A row's times, for people to read. Whether it has expired is decided elsewhere."""

from __future__ import annotations

import json
from typing import TypedDict

from ..base.sql import TRUE, literal
from ..model.clock import microseconds
from ..model.cutoffs import periods_in_force
from ..model.facts import StoredPolicy
from ..model.policy import own_period
from ..partitions.facts import LayoutFacts
from ..partitions.layout import range_tables, read_layout
from ..rules.removal_scope import RemovalScope

_NO_TIME = "NULL::timestamptz"


class ExpiryFacts(TypedDict):
    """What retention._expiry_facts() returns."""

    policies: dict[str, StoredPolicy]
    keep: dict[str, str | int]
    layout: LayoutFacts | None


class Timing:
    def __init__(self, scope: RemovalScope, given: ExpiryFacts) -> None:
        self._policy = policy = scope.policy
        self._periods = periods_in_force(policy.name, given["policies"], given["keep"])
        # For each table in a partition: when the partition ends.
        self._ends: dict[int, str] = {}
        self._unexpired: list[int] = []
        if not given["layout"] or not policy.cutoff or given["layout"]["exact"]:
            return
        for layout in map(read_layout, range_tables(given["layout"])):
            expired = set(layout.expired(microseconds(policy.cutoff)))
            for partition in layout.partitions:
                family = scope.catalog.tables[partition.oid].family
                end = layout.key.moment(partition.upper) or "infinity"
                self._ends.update(dict.fromkeys(family, end))
                self._unexpired.extend(() if partition in expired else family)

    @property
    def partition_has_expired(self) -> str:
        """False for a row that must wait for the rest of its partition."""
        if not self._unexpired:
            return TRUE
        return f"t.tableoid <> ALL ('{{{','.join(map(str, self._unexpired))}}}'::oid[])"

    @property
    def counts_from(self) -> str:
        return self._policy.clock.as_time if self._policy.clock else _NO_TIME

    @property
    def expires_at(self) -> str:
        policy, start = self._policy, self.counts_from
        if self._ends:
            end = f"({literal(json.dumps(self._ends))}::jsonb ->> t.tableoid::text)::timestamptz"
            start = f"coalesce({end}, {start})"
        if not self._periods:
            return start
        latest = ", ".join(f"{start} + interval '{period}'" for period in self._periods)
        if not (policy.row_keep and policy.min_keep):
            return f"greatest({latest})"
        floor = f"{start} + interval '{policy.min_keep}'"
        return f"greatest({floor}, least({latest}, {start} + {own_period(policy.row_keep)}))"
