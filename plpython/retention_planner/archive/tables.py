"""An archive table beside its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ..model.catalog import Catalog
from ..model.facts import BindingFact


class ArchiveColumn(TypedDict):
    """The type retention._archive_column."""

    name: str
    source: str | None
    number: int | None
    slot: int
    is_retired: bool
    added_at: str | None


class FormerSubject(TypedDict):
    """A column that was a subject's id until the source dropped it."""

    column: str
    kind: str
    audit: bool
    is_held: bool


class ArchiveFact(TypedDict):
    oid: int
    owner: str
    # None if that table is gone.
    source: int | None
    source_name: str
    policy: str
    action: str
    columns: list[ArchiveColumn]
    # The slots in which a NULL has been accepted to mean that a row has no such owner.
    accepted: list[int]
    # The source's columns that a policy or an erasure rule sets to NULL.
    emptied: list[str]
    former_subjects: list[FormerSubject]


class Archive:
    def __init__(self, catalog: Catalog, fact: ArchiveFact) -> None:
        self.table, self.source = catalog.tables[fact["oid"]], catalog.tables[fact["source"] or 0]
        self.policy, self.action = fact["policy"], fact["action"]
        self.owner, self.emptied, self._accepted = fact["owner"], fact["emptied"], fact["accepted"]
        self.former_subjects = fact["former_subjects"]
        self.columns = [c for c in fact["columns"] if c["name"] in self.table.columns]
        self.binding: BindingFact = {
            "name": self.table.name,
            "oid": self.table.oid,
            "declared_oid": self.table.oid,
        }

    def versions(self, column: str) -> list[str]:
        """The columns that have a source column's values: the present one, then any retired."""
        return [c["name"] for c in self.columns if c["source"] == column]

    def present(self, columns: Sequence[str]) -> list[str] | None:
        """Their names here. None if one is too new to have been archived."""
        versions = [self.versions(column) for column in columns]
        return [names[0] for names in versions] if all(versions) else None

    def was_added(self, column: str) -> bool:
        """Whether a migration added it to the source after this archive was made."""
        return any(c["added_at"] for c in self.columns if c["source"] == column)

    def are_accepted(self, columns: Sequence[str]) -> bool:
        return all(c["slot"] in self._accepted for c in self.columns if c["source"] in columns)


def archives_among(catalog: Catalog, facts: Sequence[ArchiveFact]) -> list[Archive]:
    """Those whose source still exists."""
    return [Archive(catalog, fact) for fact in facts if fact["source"] in catalog.tables]
