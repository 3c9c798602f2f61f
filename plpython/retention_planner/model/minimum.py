"""A minimum period, and what it means for one row `t`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from datetime import datetime
from typing import NamedTuple

from ..base.sql import all_of, is_true, not_true
from .catalog import Binding, Table
from .clock import Clock, timestamp
from .expression import Expression
from .facts import MinimumFact


class Minimum(NamedTuple):
    name: str
    table: Binding
    author: str
    search_path: str
    clock: Clock
    keep: str
    only_if: Expression | None
    clearable: frozenset[str]
    # Whether it also keeps all that its rows own.
    children: bool
    # The present, as SQL. A statement that is stored has to ask for it.
    moment: str

    @classmethod
    def of(cls, fact: MinimumFact) -> Minimum:
        compiled, as_of = fact["compiled"], fact["as_of"]
        only_if = compiled.get("only_if")
        return cls(
            name=fact["name"],
            table=Binding(**fact["table"]),
            author=fact["author"],
            search_path=fact["search_path"],
            clock=Clock(
                Expression.of(compiled["clock"]),
                compiled.get("clock_unit"),
                compiled.get("time_zone"),
            ),
            keep=compiled["keep"],
            only_if=Expression.of(only_if) if only_if else None,
            clearable=frozenset(compiled["clearable"]),
            children=compiled["children"],
            moment=timestamp(datetime.fromisoformat(as_of)) if as_of else "pg_catalog.now()",
        )

    @property
    def expressions(self) -> list[Expression]:
        return [self.clock.value, *([self.only_if] if self.only_if else [])]

    def check_fits(self, table: Table) -> None:
        if self.table.is_stale:
            raise self.table.refusal(f'Declare minimum "{self.name}" again, or drop it.')
        for expression in self.expressions:
            table.check_fits(expression, f'minimum "{self.name}"')
            if expression.replaced:
                expression.check_meaning(f'minimum "{self.name}"')

    def allows(self, written: Collection[str] | None) -> bool:
        """Whether a change to these columns leaves a row whole enough. None is a delete."""
        return written is not None and self.clearable.issuperset(written)

    @property
    def keeps(self) -> str:
        """True, and never NULL, until the row's time is up. A NULL clock or filter keeps it."""
        cutoff = f"({self.moment} AT TIME ZONE 'UTC' - interval '{self.keep}') AT TIME ZONE 'UTC'"
        applies = f"({self.only_if.sql}) IS NOT FALSE" if self.only_if else None
        return all_of(not_true(f"{self.clock.as_time} < ({cutoff})"), applies)

    @property
    def ends_at(self) -> str:
        """When the row's time is up; NULL if it has no clock."""
        return (
            f"({self.clock.as_time} AT TIME ZONE 'UTC' + interval '{self.keep}') AT TIME ZONE 'UTC'"
        )


class Stay(NamedTuple):
    """A further reason, in an erasure, for a row to stay. It binds only the row itself."""

    # The route that it is there for.
    name: str
    on: Table
    # Returns the test of a row `t`. It is asked only where needed, since it may need more rights.
    test: Callable[[], str]
    against_delete: bool
    # The columns that may not be overwritten; None for all.
    columns: frozenset[str] | None

    def allows(self, written: Collection[str] | None) -> bool:
        if written is None:
            return not self.against_delete
        return self.columns is not None and self.columns.isdisjoint(self.on.changed_with(written))

    @property
    def keeps(self) -> str:
        return is_true(self.test())
