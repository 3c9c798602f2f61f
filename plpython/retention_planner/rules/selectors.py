"""The rows that a removal is about, before holds, minimums and relations are applied.

Each kind of rule is one selector. All that follows on the removal path is the same for each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..base.sql import TRUE, all_of, columns, identifier, is_true, not_true
from ..model.catalog import Table
from ..model.policy import UNWRITTEN_SINCE_PLAN, Policy
from .row_sets import GIVEN, IDENTITY, Statement, among_groups, fetched

RANK = '"#rank"'
_EXPIRED = '"#expired"'


def known(names: Sequence[str]) -> str:
    return all_of(*(f"t.{identifier(name)} IS NOT NULL" for name in names))


class Selector:
    """Selects each row by itself, by its age. The others add a test across rows."""

    # Whether `row_test` is all that there is to it.
    is_by_row = True

    def __init__(self, policy: Policy, table: Table) -> None:
        self.policy, self.table = policy, table

    @property
    def row_test(self) -> str:
        """True for a row `t` that is selected, as far as the row alone can tell."""
        return self.policy.expired(self.table)

    @property
    def everything(self) -> str:
        """The `narrowed` condition for a whole table."""
        return self.row_test

    def candidates(self, statement: Statement, narrowed: str, also: Sequence[str] = ()) -> str:
        """The selected rows among those that meet `narrowed`, which implies `everything`."""
        return statement.add("candidate", statement.select(self.table, narrowed, also=also))

    def among_given(self, statement: Statement, also: Sequence[str] = ()) -> str:
        """The rows that were locked, tested afresh now that they cannot change."""
        given = all_of(fetched(self.table, GIVEN), is_true(self.row_test))
        return statement.add("candidate", statement.select(self.table, given, also=also))


class ByRequest(Selector):
    """Selects the rows that an erasure's rule finds for the requested ids."""

    def __init__(self, policy: Policy, table: Table, pending: Callable[[], str]) -> None:
        super().__init__(policy, table)
        self._pending = pending

    @property
    def row_test(self) -> str:
        return self._pending()


class ByGroup(Selector):
    """Selects the rows of a group once all of them have expired."""

    is_by_row = False

    def candidates(self, statement: Statement, narrowed: str, also: Sequence[str] = ()) -> str:
        table, names = self.table, self.policy.group_by
        keys = f"SELECT {columns('t', names)} {statement.scan(table, narrowed, known(names))}"
        if narrowed != self.everything:
            # PostgreSQL guesses ten elements for an array, and so looks these groups up in the
            # index instead of reading the whole table for every window.
            lists = ", ".join(
                f"pg_catalog.unnest(pg_catalog.array_agg({c})) AS {c}"
                for c in map(identifier, names)
            )
            keys = f"SELECT {lists} FROM (SELECT DISTINCT * FROM ({keys}) AS s) AS s"
        may_go = all_of(is_true(self.row_test), UNWRITTEN_SINCE_PLAN)
        is_member = statement.members(table, names, f"({keys})")
        members = statement.add(
            "member", statement.select(table, is_member, also=[f"{may_go} AS {_EXPIRED}"])
        )
        keeping = f"(SELECT * FROM {members} WHERE NOT {_EXPIRED})"
        is_whole = not_true(among_groups(table, names, keeping))
        return statement.add(
            "candidate", statement.subset(table, members, f"t.{_EXPIRED}", is_whole)
        )


class ByRank(Selector):
    """Selects all but the newest N rows of each key."""

    is_by_row = False

    @property
    def everything(self) -> str:
        # The rows that stay are needed too, to rank the others.
        return TRUE

    def candidates(self, statement: Statement, narrowed: str, also: Sequence[str] = ()) -> str:
        ranks = self.ranked(statement, narrowed)
        return statement.add("candidate", statement.subset(self.table, ranks, self.is_surplus))

    def among_given(self, statement: Statement, also: Sequence[str] = ()) -> str:
        return self.candidates(statement, fetched(self.table, GIVEN))

    @property
    def rankable(self) -> str:
        policy = self.policy
        return all_of(policy.applies(self.table), known(policy.per + policy.order_by))

    @property
    def is_surplus(self) -> str:
        """For a row `t` of `ranked`."""
        return f"t.{RANK} > {self.policy.keep_newest} AND t.{_EXPIRED}"

    def ranked(self, statement: Statement, narrowed: str) -> str:
        policy = self.policy
        partition = f"PARTITION BY {columns('t', policy.per)} " if policy.per else ""
        also = (
            f"row_number() OVER ({partition}ORDER BY {self._by_age('DESC')}) AS {RANK}",
            f"{is_true(policy.old_enough)} AS {_EXPIRED}",
        )
        select = statement.select(self.table, narrowed, self.rankable, also=also)
        return statement.add("ranked", select)

    def both_ends(self, statement: Statement, one_key: str, may_go: str, oldest: int) -> str:
        """Narrow one key to its newest and its oldest versions, to spare ranking all between."""
        table, newest = self.table, self.policy.keep_newest
        ends = (
            f"(SELECT t.tableoid, t.ctid {statement.scan(table, one_key, self.rankable, test)}"
            f" ORDER BY {self._by_age(direction)} LIMIT {count})"
            for test, direction, count in ((TRUE, "DESC", newest), (may_go, "ASC", oldest))
        )
        return fetched(table, statement.add("ends", " UNION ALL ".join(ends)))

    def _by_age(self, direction: str) -> str:
        order = dict.fromkeys(self.policy.order_by + (self.table.primary_key or IDENTITY))
        return ", ".join(f"t.{identifier(name)} {direction}" for name in order)


def selector_of(policy: Policy, table: Table) -> Selector:
    kind = ByRank if policy.keep_newest else ByGroup if policy.group_by else Selector
    return kind(policy, table)


def group_key(policy: Policy) -> str:
    """The row's group as one text, to carry it from one statement to the next."""
    parts = [f"t.{identifier(name)}::text" for name in policy.group_by]
    return parts[0] if len(parts) == 1 else f"ARRAY[{', '.join(parts)}]::text"
