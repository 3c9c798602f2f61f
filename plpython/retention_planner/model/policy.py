"""A policy, and what "expired" means for one row `t` under it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from ..base.sql import FALSE, TRUE, all_of, any_of, identifier, not_true
from .catalog import Binding, Table
from .clock import Clock, timestamp
from .destination import Destination
from .expression import Expression
from .facts import PolicyFact, StoredExpression
from .period import MAX_YEARS, parse_period

# A visible row was written after the plan if its xmin lies between the plan's horizon and now. The
# upper limit keeps frozen rows from before a wraparound out of it. With no horizon in $1, none was.
UNWRITTEN_SINCE_PLAN = not_true(
    "age(t.xmin) <= (SELECT age(($1 ->> 'horizon')::xid8::xid))"
    " AND age(t.xmin) > (SELECT age(pg_snapshot_xmax(pg_current_snapshot())::xid))"
)


class Policy(NamedTuple):
    name: str
    type: str
    table: Binding
    author: str
    search_path: str
    as_of: datetime
    # None where there is no age rule, or the policy may not act now.
    cutoff: datetime | None
    clock: Clock | None
    only_if: Expression | None
    row_keep: Expression | None
    min_keep: str | None
    group_by: tuple[str, ...]
    keep_newest: int | None
    per: tuple[str, ...]
    order_by: tuple[str, ...]
    columns: tuple[str, ...]
    set_to: Mapping[str, Expression]
    stamp: str | None
    anonymize: bool
    archive: Destination | None
    # True for an erasure's rule, whose rows are requested and never expire.
    is_erasure: bool
    takes_along: tuple[str, ...]

    @classmethod
    def of(cls, fact: PolicyFact) -> Policy:
        compiled = fact["compiled"]

        def expression(stored: StoredExpression | None) -> Expression | None:
            return Expression.of(stored) if stored else None

        time = expression(compiled.get("clock") or compiled.get("expires_at"))
        erasure = compiled.get("erasure")
        unit, zone = compiled.get("clock_unit"), compiled.get("time_zone")
        return cls(
            name=fact["name"],
            type=fact["type"],
            table=Binding(**fact["table"]),
            author=fact["author"],
            search_path=fact["search_path"],
            as_of=datetime.fromisoformat(fact["as_of"]),
            cutoff=datetime.fromisoformat(fact["cutoff"]) if fact["cutoff"] else None,
            clock=Clock(time, unit, zone) if time else None,
            only_if=expression(compiled.get("only_if")),
            row_keep=expression(compiled.get("row_keep")),
            min_keep=compiled.get("min_keep"),
            group_by=tuple(compiled.get("group_by", ())),
            keep_newest=fact["keep_newest"] or compiled.get("keep_newest"),
            per=tuple(compiled.get("per", ())),
            order_by=tuple(compiled.get("order_by", ())),
            columns=tuple(compiled.get("columns", ())),
            set_to={name: Expression.of(e) for name, e in compiled.get("set_to", {}).items()},
            stamp=compiled.get("stamp"),
            anonymize=compiled.get("anonymize", False),
            archive=fact["archive"],
            is_erasure=bool(erasure),
            takes_along=tuple(erasure["takes_along"]) if erasure else (),
        )

    @property
    def expressions(self) -> Iterator[Expression]:
        clock = self.clock and self.clock.value
        yield from filter(None, (clock, self.only_if, self.row_keep, *self.set_to.values()))

    @property
    def columns_read(self) -> set[str]:
        """Those of its own table, by which it selects rows."""
        in_expressions = (name for expression in self.expressions for name in expression.columns)
        return {*self.group_by, *self.per, *self.order_by, *in_expressions}

    @property
    def overwritten(self) -> tuple[str, ...]:
        return (*self.columns, *self.set_to, *([self.stamp] if self.stamp else []))

    def check_bound(self) -> None:
        if self.table.is_stale:
            raise self.table.refusal(f'Declare policy "{self.name}" again, or drop it.')

    def check_fits(self, table: Table) -> None:
        self.check_bound()
        for expression in self.expressions:
            table.check_fits(expression, f'policy "{self.name}"')
            expression.check_meaning(f'policy "{self.name}"', self.clock and self.clock.zone)
        for name in (*self.group_by, *self.per, *self.order_by, *self.overwritten):
            table.column(name)

    @property
    def old_enough(self) -> str:
        if not self.clock:
            return FALSE if self.is_erasure else TRUE
        if not self.cutoff:
            return FALSE
        if not (self.row_keep and self.min_keep):
            return self.clock.before(self.cutoff)
        return all_of(
            self.clock.before(parse_period(self.min_keep).before(self.as_of)),
            any_of(
                self.clock.before(self.cutoff),
                f"{self.clock.as_time} < {self.row_cutoff}",
            ),
        )

    @property
    def row_cutoff(self) -> str:
        """The cutoff for the row `t`, as a timestamptz."""
        if not self.cutoff:
            return "NULL::timestamptz"
        if not (self.row_keep and self.min_keep):
            return timestamp(self.cutoff)
        own = own_period(self.row_keep)
        latest = timestamp(parse_period(self.min_keep).before(self.as_of))
        earliest = timestamp(self.cutoff)
        return f"least(greatest({timestamp(self.as_of)} - {own}, {earliest}), {latest})"

    def applies(self, table: Table) -> str:
        """True for the rows that the policy is about, whatever their age."""
        uncleared = self.uncleared(table) if self.type == "clear" else None
        return all_of(self.only_if.sql if self.only_if else None, uncleared)

    def expired(self, table: Table) -> str:
        """The test of one row. Groups and ranks add tests across rows."""
        return all_of(self.old_enough, self.applies(table))

    def no_clock(self, table: Table) -> str:
        return all_of(self.clock.missing, self.applies(table)) if self.clock else FALSE

    @property
    def implausible(self) -> str | None:
        """See Clock.implausible. It judges the whole table, even where one partition is purged."""
        among = self.only_if.sql if self.only_if else TRUE
        return self.clock.implausible(self.table.name, among) if self.clock else None

    def uncleared(self, table: Table) -> str:
        """True while there is something to clear, so that an empty row is never stamped."""
        return any_of(*self.uncleared_columns(table).values())

    def uncleared_columns(self, table: Table) -> dict[str, str]:
        tests = {name: has_value(name) for name in self.columns}
        for name, replacement in self.set_to.items():
            if self.stamp and (replacement.columns or replacement.sql.count("(") > 1):
                # A computed value need not come out the same twice, so the stamp decides.
                differs = f"t.{identifier(self.stamp)} IS NULL"
            else:
                # As text, since json has no equality.
                new = self.replacement(table, name)
                differs = f"t.{identifier(name)}::text IS DISTINCT FROM {new}::text"
            tests[name] = all_of(has_value(name), differs)
        return tests

    def replacement(self, table: Table, name: str) -> str:
        return f"CAST({self.set_to[name].sql} AS {table.column(name).declared_type})"


def own_period(row_keep: Expression) -> str:
    """The row's period before min_keep and keep clamp it. NULL, zero or less give the longest."""
    # People write zero or -1 for "no limit". The upper limit keeps any value from overflowing.
    positive = f"nullif(greatest({row_keep.sql}, interval '0'), interval '0')"
    return f"least({positive}, interval '{MAX_YEARS} years')"


def has_value(column: str) -> str:
    # Unlike IS NOT NULL, this also holds for a composite value with some NULL fields.
    return f"t.{identifier(column)} IS DISTINCT FROM NULL"
