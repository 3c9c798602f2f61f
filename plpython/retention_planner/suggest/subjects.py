"""The subjects of a draft, and the erasure rules that go with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from . import personal
from .entries import Entry, entry
from .names import having, listing
from .people import Holder, Kind, People, is_bystander
from .schema import Table
from .survey import Survey

# Records that the law often requires to be kept, whoever asks.
_ACCOUNTING = having("invoice|payment|payout|ledger|refund|tax")


class Subject(NamedTuple):
    kind: str
    # A column's name, or an expression.
    id: str
    # Whether a key deletes the row with the person.
    cascades: bool = False


class Subjects:
    def __init__(self, survey: Survey, people: People, tables: list[Table]) -> None:
        self._survey, self._people = survey, people
        self.entries: dict[Table, list[Entry]] = defaultdict(list)
        # Those that each table would have, with the ones that are declared or follow a key.
        self._of: dict[Table, list[Subject]] = defaultdict(list)
        for table, facts in survey.schema.subjects.items():
            self._of[table] += [
                self._subject(table, s["kind"], s["column"] or s["id"]) for s in facts
            ]
        for kind in people.kinds:
            self._add_list_of(kind)
        for table in tables:
            for holder in people.holders(table, survey):
                self._add_holder(holder)

    def _subject(self, table: Table, kind: str, column: str) -> Subject:
        keys = self._survey.schema.keys_from[table]
        return Subject(kind, column, any(k.deletes and column in k.child_columns for k in keys))

    def _add_list_of(self, kind: Kind) -> None:
        if not kind.table or not kind.id or kind.author:
            return
        followers = self._people.through_keys([(kind.table, kind.id.name)])[1:]
        evidence = [f'By its name and columns, each row is one "{kind.name}".']
        if followers:
            names = listing(sorted({table.name for table, _ in followers}), most=5)
            evidence.append(f"This also covers each column with a key to it, in {names}.")
        self._add(kind.table, kind, kind.id.name, evidence, is_sure=True)

    def _add_holder(self, holder: Holder) -> None:
        confirmation = holder.confirmation
        is_refuted = bool(confirmation and confirmation.is_refuted)
        evidence = [f'"{holder.column.name}" has no key; {holder.evidence}.']
        if is_refuted:
            evidence.append("That is too few, unless the others come from another system.")
        if holder.is_by_another_id:
            evidence.append("It is not the id that a hold names, so this looks that one up.")
        self._add(holder.table, holder.kind, holder.id, evidence, holder.is_sure)

    def _add(self, table: Table, kind: Kind, id: str, evidence: list[str], is_sure: bool) -> None:
        if any((known.kind, known.id) == (kind.name, id) for known in self._of[table]):
            return
        is_personal = self._is_personal(table, id) or bool(
            kind.table and kind.id and self._is_personal(kind.table, kind.id.name)
        )
        if is_personal:
            evidence.append("The ids are personal data themselves, so they stay out of the audit.")
        arguments = {"target": table.name, "kind": kind.name, "id": id}
        # Declaring a subject takes the right to read its table.
        is_active = is_sure and not self._survey.profile(table).problem
        self.entries[table].append(
            entry(
                table,
                "subject",
                {**arguments, "audit": False if is_personal or not kind.is_audited else None},
                evidence,
                is_active=is_active,
            )
        )
        for holder, column in self._people.through_keys([(table, id)]) if is_sure else ():
            subject = self._subject(holder, kind.name, column)
            if subject not in self._of[holder]:
                self._of[holder].append(subject)

    def _is_personal(self, table: Table, name: str) -> bool:
        column = table.columns.get(name)
        return bool(column and personal.what_it_holds(column, self._survey.profile(table)))

    def personal_data(self, table: Table) -> dict[str, str]:
        is_person = table in self._people.tables
        return personal.personal_columns(table, self._survey.profile(table), is_person)

    def has_subject(self, table: Table) -> bool:
        return bool(self._of[table])

    def is_erased(self, table: Table) -> bool:
        """Whether a drafted rule deletes its rows, which then need links as under a policy."""
        actions = (self._action(table, subject)[0] for subject in self._of[table])
        return table not in self._people.tables and "delete" in actions

    def erasure_rules(self, table: Table) -> Iterator[Entry]:
        subjects = self._of[table]
        for subject in subjects:
            if subject.cascades:
                continue
            action, evidence = self._action(table, subject)
            has_rivals = sum(other.kind == subject.kind for other in subjects) > 1
            arguments = {
                "target": table.name,
                "kind": subject.kind,
                "action": action,
                "id": subject.id if has_rivals else None,
                "columns": [subject.id] if action == "clear" else None,
                # A blank reason is refused, so the rule cannot be declared unread.
                "reason": "" if action == "keep" else None,
            }
            yield entry(table, "erasure", arguments, [evidence, *self._instead(table, action)])

    def _action(self, table: Table, subject: Subject) -> tuple[str, str]:
        column, own = table.columns.get(subject.id), self._people.tables.get(table)
        named = f'"{subject.id}"' if column else "Its subject"
        if own and own.id and (own.name, own.id.name) == (subject.kind, subject.id):
            return "delete", f'The "{subject.kind}" itself, which goes last.'
        if _ACCOUNTING.search(table.noun):
            return "keep", "By its name these are accounting records. Give the reason to keep them."
        is_another_s = (own and column and not column.not_null) or is_bystander(subject.id)
        if not column or not is_another_s:
            return "delete", f"{named} says whose the row is."
        if column.not_null or column.is_generated:
            return "keep", f"{named} names someone who only acted on the row, and cannot be NULL."
        return "clear", f"{named} names someone who only acted on the row."

    def _instead(self, table: Table, action: str) -> list[str]:
        columns = [table.columns[name] for name in self.personal_data(table)]
        if action == "clear" or not columns:
            return []
        nullable = [f'"{c.name}"' for c in columns if not c.not_null and not c.is_generated]
        required = [f'"{c.name}"' for c in columns if c.not_null and not c.is_generated]
        ways = [
            *([f"columns for {listing(nullable, 20)}"] if nullable else []),
            *([f"set_to for {listing(required, 20)}"] if required else []),
        ]
        return [
            f'To keep the row without its personal data, use "clear" with {", and ".join(ways)}.'
        ]
