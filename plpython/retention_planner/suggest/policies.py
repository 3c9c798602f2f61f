"""A policy for one table, with all but its period."""

from __future__ import annotations

from collections import Counter
from datetime import timedelta

from ..base.sql import all_of
from . import clocks, states
from .clocks import Candidate
from .entries import UNDECIDED, Entry, entry, rows, size
from .names import having, listing, words
from .samples import counting
from .schema import Table
from .survey import Survey

DAYS = (30, 90, 365)
# The part of a database's clocks that must share a unit for it to be the usual one.
_USUAL = 0.8
# Without its record of migrations, an application would run them again.
_MIGRATIONS = having("migration$")


class Policies:
    def __init__(self, survey: Survey, tables: list[Table]) -> None:
        self._survey = survey
        self.clocks = {table: clocks.candidates(table, survey.profile(table)) for table in tables}
        units = Counter(
            clock.unit
            for found in self.clocks.values()
            for clock in found
            if clock.unit and clock.column.type == "bigint"
        )
        # An application writes its times one way, which tells something of its empty tables.
        most = sum(units.values()) * _USUAL
        self._usual_unit = next((unit for unit, count in units.items() if count >= most), None)
        self._names = set(survey.schema.policy_names)

    def clock_for(self, table: Table, is_people: bool) -> Candidate | None:
        """People are not removed for their age, only once they were marked as deleted."""
        found = [] if _MIGRATIONS.search(table.noun) else self.clocks[table]
        return next((c for c in found if not is_people or c.meaning == clocks.DELETION), None)

    def entry(self, table: Table, clock: Candidate, remarks: list[str]) -> Entry:
        state = states.finished(table, self._survey.profile(table))
        only_if = state.only_if if state else None
        unit, evidence = self._unit(clock)
        evidence.insert(
            0, "; ".join([f'"{clock.column.name}" is {clock.meaning}', *clock.evidence]) + "."
        )
        if others := [f'"{c.column.name}"' for c in self.clocks[table] if c is not clock]:
            evidence.append(f"Other clocks: {listing(others)}.")
        needs_zone = clock.clock.uses_zone
        if needs_zone:
            evidence.append("Its values may not say their time zone: check that it is UTC.")
        evidence += [state.evidence] if state else []
        drops = table.is_range_partitioned and table.partition_key == [clock.column.name]
        expires = clock.meaning == clocks.EXPIRY and not drops
        drops = drops and not only_if
        if drops:
            evidence.append("A partition goes whole, once all of its range is that old.")
            evidence.append('New ones are monthly, unless you add a key such as every = "1 day".')
        would_remove, counted = self._would_remove(table, clock, only_if, expires)
        arguments = {
            "name": self._new_name(table),
            "type": "partition" if drops else "delete",
            "target": table.name,
            "expires_at" if expires else "clock": None if drops else clock.column.name,
            "clock_unit": unit,
            "time_zone": "UTC" if needs_zone else None,
            "only_if": only_if,
            "keep": None if expires else f"{UNDECIDED} days",
        }
        evidence += counted + remarks
        return entry(table, "policy", arguments, evidence, would_remove=would_remove)

    def _unit(self, clock: Candidate) -> tuple[str | None, list[str]]:
        if clock.unit or not clock.needs_unit:
            return clock.unit, []
        if clock.column.type == "integer":
            return "s", []
        if self._usual_unit:
            return self._usual_unit, [f"Most other tables' clocks are in {self._usual_unit}."]
        return UNDECIDED, []

    def _new_name(self, table: Table) -> str:
        short = (words(table.bare_name).encode("ascii", "ignore").decode() or "table")[:40]
        long = f"{words(table.schema).encode('ascii', 'ignore').decode()[:20]}_{short}"
        short, long = (name if name[0].isalpha() else f"t_{name}" for name in (short, long))
        name = short if table.schema == "public" else long
        if name in self._names:
            name = next(f"{name}_{n}" for n in range(2, 10**6) if f"{name}_{n}" not in self._names)
        self._names.add(name)
        return name

    def _would_remove(
        self, table: Table, clock: Candidate, only_if: str | None, expires: bool
    ) -> tuple[list[int] | None, list[str]]:
        survey = self._survey
        if not survey.profile(table).of("rows") or (clock.needs_unit and not clock.unit):
            return None, []
        ages = (0, *DAYS) if expires else DAYS
        tests = {
            str(days): all_of(clock.clock.before(survey.now - timedelta(days=days)), only_if)
            for days in ages
        }
        source = survey.sampler.blocks_of(table)
        counts = survey.sampler.ask(counting({"rows": "true", **tests}, source), table)
        if counts.problem:
            return None, [f"What would go was not counted, since {counts.problem}."]
        shares = {days: counts.of(str(days)) / max(counts.of("rows"), 1) for days in ages}
        removed = {days: round(share * survey.rows(table)) for days, share in shares.items()}
        is_exact, whole = survey.sampler.share(table) == 1, survey.schema.sizes[table]["bytes"]
        said = {
            days: rows(removed[days], is_exact)
            + (f" ({share:.0%}, {size(share * whole)})" if share else "")
            for days, share in shares.items()
        }
        first, *rest = DAYS
        sentence = f"{first} days would remove {said[first]}; "
        sentence += "; ".join(f"{days} days, {said[days]}" for days in rest) + "."
        if expires:
            sentence = f"Expired now: {said[0]}. As a clock, {sentence}"
        return [removed[days] for days in DAYS], [sentence]
