"""The whole draft: for each table what it is, a policy, links, subjects and erasure rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from .entries import Entry, entry, rows, size
from .links import Links, Visit
from .names import listing
from .people import People, likely_kinds
from .policies import Policies
from .polymorphic import pairs_of
from .samples import Answer, Question
from .schema import SchemaFacts, Table, reached
from .subjects import Subjects
from .survey import Survey


class Draft(TypedDict):
    # What the entries still lack an answer to.
    questions: list[Question]
    entries: list[Entry]


def draft(
    facts: SchemaFacts, answers: dict[str, Answer], chosen: list[int] | None, sample_rows: int
) -> Draft:
    """`chosen` are the tables to draft for, or None for all. Those that they need come too."""
    survey = Survey(facts, answers, sample_rows)
    wanted = set(survey.schema.tables if chosen is None else chosen)
    tables = [table for table in survey.schema.tables.values() if table.oid in wanted]
    entries = list(_Drafter(survey, tables).entries())
    return {"questions": survey.sampler.questions, "entries": entries}


class _Drafter:
    def __init__(self, survey: Survey, tables: list[Table]) -> None:
        self._survey, self._schema, self._chosen = survey, survey.schema, set(tables)
        self._people = People(self._schema, likely_kinds(self._schema))
        self._policies = Policies(survey, tables)
        self._links = Links(survey, self._people.tables)
        self._clocks = {
            table: clock
            for table in tables
            if not self._schema.removing_policies(table)
            and not self._schema.sizes[table]["unsupported"]
            and (clock := self._policies.clock_for(table, table in self._people.tables))
        }
        # A hold on a child or on an owner also keeps a row, so their subjects are wanted too.
        below = [visit.table for visit in self._links.visits(filter(self._has_policy, tables))]
        self._around = set(reached([*tables, *below], self._schema.owners_of))
        around = [table for table in self._schema.tables.values() if table in self._around]
        self._subjects = Subjects(survey, self._people, around)
        self._visits: dict[Table, Visit] = {}
        for visit in self._links.visits(filter(self._is_deleted_from, tables)):
            self._visits[visit.table] = min(
                visit, self._visits.get(visit.table, visit), key=lambda v: v.is_covered
            )
        holders = filter(self._subjects.has_subject, self._schema.tables.values())
        self._owned = set(reached(holders, self._owned_by))

    def _has_policy(self, table: Table) -> bool:
        return table in self._clocks or bool(self._schema.removing_policies(table))

    def _is_deleted_from(self, table: Table) -> bool:
        return self._has_policy(table) or self._subjects.is_erased(table)

    def _owned_by(self, table: Table) -> list[Table]:
        keyless = self._links.keyless(table) if table in self._visits else ()
        return [*self._schema.owned_by(table), *keyless]

    def entries(self) -> Iterator[Entry]:
        for table in self._schema.tables.values():
            visit = self._visits.get(table)
            links = list(self._links.entries(visit)) if visit else []
            if table in self._chosen:
                yield entry(table, "table", None, [self._size(table), *self._remarks(table)])
                if table in self._clocks:
                    yield self._policies.entry(table, self._clocks[table], self._reach(table))
                yield from links
                yield from self._subjects.entries[table]
                yield from self._subjects.erasure_rules(table)
            elif needed := [*links, *self._needed_subjects(table)]:
                yield entry(table, "table", None, ["Only what the chosen tables need of it."])
                yield from needed

    def _needed_subjects(self, table: Table) -> list[Entry]:
        """Of a table that was not chosen, those by which a hold could keep a chosen one's rows."""
        kind = self._people.tables.get(table)
        followers = self._people.through_keys([(table, kind.id.name)]) if kind and kind.id else []
        is_needed = self._around.intersection([table, *(holder for holder, _ in followers)])
        return self._subjects.entries[table] if is_needed else []

    def _size(self, table: Table) -> str:
        problem = self._survey.profile(table).problem
        is_exact = self._survey.sampler.share(table) == 1 and not problem
        counted = rows(self._survey.rows(table), is_exact)
        stated = f"{counted[0].upper()}{counted[1:]}, {size(self._schema.sizes[table]['bytes'])}."
        return f"{stated} Not sampled, since {problem}." if problem else stated

    def _remarks(self, table: Table) -> Iterator[str]:
        if policies := self._schema.policies[table]:
            yield f"It has the policy {listing([_quoted(policy['name']) for policy in policies])}."
        elif table not in self._clocks and not self._schema.sizes[table]["unsupported"]:
            yield (
                "Its rows do not seem to be of a kind that expires, so no policy is drafted."
                if self._policies.clocks[table]
                else "No column looks like a clock."
            )
        if not self._survey.polymorphic_references(table):
            for pair in list(pairs_of(table, self._schema))[:1]:
                yield (
                    f'"{pair.type.name}" and "{pair.id.name}" may name a parent, but no sampled'
                    " values showed which."
                )
        if found := self._subjects.personal_data(table):
            named = [f'"{name}" ({what})' for name, what in found.items()]
            yield f"Likely personal data: {listing(named, most=20)}."
            if table not in self._owned:
                yield "No subject reaches it, so neither a hold nor an erasure would find it."
        if table not in self._people.tables:
            linked = self._links.keyless(table) if table in self._visits else {}
            others = [
                f"{reference.child.name} ({reference.columns_named})"
                for reference, confirmation in self._survey.keyless_children(table)
                if reference.child not in linked
                and (confirmation.is_confirmed or table in self._visits)
            ]
            if others:
                yield f"Referred to with no key, and no link drafted, by {listing(others)}."

    def _reach(self, table: Table) -> list[str]:
        visits = self._links.visits([table])
        children = list(dict.fromkeys(v.table.name for v in visits if v.table is not table))
        linking = [v.table for v in visits if self._links.needs_links(v)]
        places = ["below" if t is table else f"under {t.name}" for t in dict.fromkeys(linking)]
        keepers = {keeper.name for v in visits for keeper in self._links.keepers(v.table)}
        return [
            *(
                [f"Rows of {listing(children)} would go too, and are not counted."]
                if children
                else []
            ),
            *([f"It needs the links {listing(places, most=20)}."] if places else []),
            *([f"A row stays while {listing(sorted(keepers))} requires it."] if keepers else []),
        ]


def _quoted(name: str) -> str:
    return f'"{name}"'
