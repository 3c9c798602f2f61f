"""One removal among its tables: what it reaches, and whose policies make it wait."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property, partial

from ..base.errors import NOT_PERMITTED, TOO_LARGE, Refusal
from ..base.sql import FALSE, all_of, any_of, is_true, not_true
from ..model.catalog import Subject, Table
from ..model.facts import RemovalFacts
from ..model.policy import UNWRITTEN_SINCE_PLAN, Policy
from ..model.relations import Graph, Step, by_target, reachable, stored_in
from .forbidden_changes import check_fit_to_change
from .hold_scope import HoldScope
from .row_sets import Statement
from .selectors import ByRequest, selector_of

# Real schemas stay under ten; each level is another join in every batch.
MAX_DEPTH = 64
# The largest schemas have a few hundred around one table, and each takes memory in every batch.
MAX_RELATIONS = 2000


class RemovalScope(HoldScope):
    def __init__(
        self, facts: RemovalFacts, graph: Graph | None = None, underestimated: Collection[int] = ()
    ) -> None:
        """`graph` saves reading the same facts again."""
        self.policy = policy = Policy.of(facts["policy"])
        super().__init__(graph or Graph(facts), policy.author)
        self.underestimated = frozenset(underestimated)
        policy.check_bound()
        if not facts["policy"]["is_operator"]:
            raise Refusal(
                f'its author, role "{policy.author}", is no longer an operator',
                hint=f'Declare policy "{policy.name}" again as an operator.',
                sqlstate=NOT_PERMITTED,
            )
        self.declared_table = self.catalog.tables[policy.table.oid or 0]
        # The table to scan: the policy's own, or one of its partitions.
        self.table = self.catalog.tables[facts["relation"] or self.declared_table.oid]
        self.selector = selector_of(policy, self.table)
        if policy.is_erasure:
            from .erasing import take_part  # A purge should not pay for loading it.

            self.erasing = rows, route = take_part(self, policy)
            self.selector = ByRequest(policy, self.table, partial(rows.pending, route))
            # A window outlives its scope, so the ids that it reads must always get the same slots.
            _ = self.may_go
        self.can_lock: bool = facts["policy"]["can_lock"]
        policy.check_fits(self.table)
        for expression in policy.expressions:
            self._note_calls(expression, policy.search_path)
        self.steps = [] if policy.type == "clear" else self._follow_removals()
        self._arriving = by_target(self.steps)
        check_fit_to_change(self)

    def statement(self, *, without_given: bool = False, is_batch: bool = False) -> Statement:
        carried = {self.table: (*self.policy.group_by, *self.policy.per)}
        return Statement(self, carried, without_given=without_given, is_batch=is_batch)

    @property
    def not_kept(self) -> str:
        """True where no hold or minimum names the row `t`. Other rows may yet keep it."""
        return not_true(self.matched(self.table))

    @property
    def may_go(self) -> str:
        """All that the row `t` alone can tell of whether it goes. Each shortcut uses this."""
        return all_of(is_true(self.selector.row_test), self.not_kept)

    def written(self, table: Table) -> Collection[str] | None:
        policy = self.policy
        if policy.type != "clear" or table is not self.table:
            return None
        # A stamp loses nothing, but it could end a minimum that reads it.
        read = {c for m in self.minimums_of(table) for e in m.expressions for c in e.columns}
        stamp = [policy.stamp] if policy.stamp and read & table.changed_with([policy.stamp]) else []
        return (*policy.columns, *policy.set_to, *stamp)

    def steps_that(self, action: str) -> list[Step]:
        return [step for step in self.steps if step.edge.action == action]

    def steps_into(self, table: Table) -> list[Step]:
        return self._arriving[table]

    @cached_property
    def parent_tables(self) -> frozenset[Table]:
        return frozenset(step.source for step in self.steps)

    @cached_property
    def read_after_removal(self) -> frozenset[int]:
        """The tables in which the walk down the relations must tell removed rows from others."""
        tables = [step.target for step in self.steps_that("set_null")]
        tables += [up.target for table in self.taken_along for up in self.sharing_parents(table)]
        return frozenset().union(*(table.family for table in tables))

    @cached_property
    def surely_taken_along(self) -> frozenset[Table]:
        """The tables that cascades reach, past no child that another parent could keep."""
        cascades = self.steps_that("cascade")
        children: dict[Table, list[Table]] = {}
        for step in cascades:
            children.setdefault(step.source, []).append(step.target)
        shared = reachable([step.target for step in cascades if not step.edge.is_key], children)
        return frozenset(self.taken_along).difference(shared)

    def sharing_parents(self, table: Table) -> list[Step]:
        """The steps up to every parent that a delete link without a key could match to a row."""
        parents = self.graph.parents(table)
        return [step for step in parents if step.edge.action == "cascade" and not step.edge.is_key]

    @cached_property
    def taken_along(self) -> list[Table]:
        return list(dict.fromkeys(step.target for step in self.steps_that("cascade")))

    @cached_property
    def removed_from(self) -> list[Table]:
        return list(dict.fromkeys([self.table, *self.taken_along]))

    @cached_property
    def changed_tables(self) -> list[Table]:
        nulled = [step.target for step in self.steps_that("set_null")]
        return list(dict.fromkeys(self.removed_from + nulled))

    @property
    def changes_run_user_code(self) -> bool:
        """An UPDATE also runs checks, index expressions and generated columns."""
        updates = self.policy.type == "clear" or bool(self.steps_that("set_null"))
        return updates or any(table.has_triggers for table in self.removed_from)

    def name_of(self, table: Table) -> str:
        return self.declared_table.name if table is self.table else table.name

    def possible_owners(self, table: Table) -> str | None:
        """The table's rows to which a changed row can belong. None if that is all of them."""
        return None

    def audited_subject(self, table: Table) -> Subject | None:
        subjects = [subject for subject in self.catalog.subjects_of(table) if not subject.problem]
        return subjects[0] if subjects and subjects[0].audit else None

    def still_kept(self, step: Step) -> str:
        """True for a child `t` that its own policy keeps, and whose parent must wait."""
        if not step.edge.waits:
            return FALSE
        governed, expired, exempt = [], [], FALSE
        for policy in self.policies_removing(step.target):
            governed.append(stored_in("t", step.target, self.catalog.oids_of(policy.table)))
            expired.append(all_of(governed[-1], self._may_go_with_parent(policy, step)))
            # Otherwise each live row would keep the expired one before it, and that the next.
            if policy is self.policy and step.edge.action == "set_null":
                exempt = FALSE if _reads_what_is_unset(policy, step) else governed[-1]
        return all_of(any_of(*governed), not_true(any_of(exempt, *expired)))

    def must_go_first(self, step: Step) -> list[Policy]:
        """The other policies whose rows keep their parents until they are gone, expired or not."""
        policies = self.policies_removing(step.target) if step.edge.waits else ()
        others = (policy for policy in policies if policy is not self.policy)
        return [policy for policy in others if self._may_go_with_parent(policy, step) == FALSE]

    def policies_removing(self, table: Table) -> list[Policy]:
        return [p for p in self._removing_policies if self.catalog.oids_of(p.table) & table.family]

    def policies_overwriting(self, table: Table, columns: Collection[str]) -> list[Policy]:
        """The other policies that change any of these columns."""
        return [
            policy
            for policy in self._other_policies
            if self.catalog.oids_of(policy.table) & table.family
            and not table.changed_with(policy.overwritten).isdisjoint(columns)
        ]

    @cached_property
    def _other_policies(self) -> list[Policy]:
        return [Policy.of(p) for p in self.catalog.policies if p["name"] != self.policy.name]

    @cached_property
    def _removing_policies(self) -> list[Policy]:
        if self.policy.is_erasure:
            # A request does not wait for any row to expire.
            return []
        return [policy for policy in (self.policy, *self._other_policies) if policy.type != "clear"]

    def _may_go_with_parent(self, policy: Policy, step: Step) -> str:
        # Ranks, and groups that could span parents, are judged by their own policy alone.
        if policy.keep_newest or (policy.group_by and not self._takes_whole_groups(policy, step)):
            return FALSE
        if _reads_what_is_unset(policy, step):
            return FALSE
        try:
            policy.check_fits(step.target)
        except Refusal:
            return FALSE
        for expression in policy.expressions:
            self.sql(expression, policy.author, policy.search_path)
        keyed = (f"{step.target.column(c).expression.sql} IS NOT NULL" for c in policy.group_by)
        unwritten = UNWRITTEN_SINCE_PLAN if policy.group_by else None
        return all_of(policy.expired(step.target), *keyed, unwritten)

    def _takes_whole_groups(self, policy: Policy, step: Step) -> bool:
        child = step.edge.child
        return set(child.columns) <= set(policy.group_by) and self.catalog.has_all_rows(
            child.oids, self.catalog.oids_of(policy.table)
        )

    def _steps_from(self, table: Table) -> list[Step]:
        steps = self.graph.children(table)
        if not self.policy.takes_along:
            return steps
        from .erasing import through_cycles

        return [part for s in steps for part in through_cycles(self.erasing[0], self.policy, s)]

    def _follow_removals(self) -> list[Step]:
        steps, depths, queue = [], {self.table: 0}, [self.table]
        for table in queue:
            for step in self._steps_from(table):
                steps.append(step)
                if step.edge.action == "cascade" and step.target not in depths:
                    depths[step.target] = depths[table] + 1
                    queue.append(step.target)
        if len(self.graph.edges) > MAX_RELATIONS:
            raise Refusal(
                f"{self.table.name} is among more than {MAX_RELATIONS} related keys and links",
                hint="Cut the graph with protect links, and give its lower parts policies.",
                sqlstate=TOO_LARGE,
            )
        if max(depths.values()) > MAX_DEPTH:
            raise Refusal(
                f"deleting from {self.table.name} cascades more than {MAX_DEPTH} tables deep",
                hint="Cut the chain with a protect link, and give its lower part a policy.",
                sqlstate=TOO_LARGE,
            )
        return steps


def _reads_what_is_unset(policy: Policy, step: Step) -> bool:
    """Once its key is unset, such a child might never count as expired again."""
    return not policy.columns_read.isdisjoint(step.target.changed_with(step.edge.unsets))
