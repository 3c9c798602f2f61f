"""What is known of each table, worked out when first wanted. The draft and doctor share it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property

from ..model.clock import EPOCH
from . import polymorphic
from .keyless import Names, best_reading, stem
from .references import Confirmation, Reference
from .samples import Answer, Counts, Sampler
from .schema import Schema, SchemaFacts, Table

Tested = tuple[Reference, Confirmation]


class Survey:
    def __init__(self, facts: SchemaFacts, answers: Mapping[str, Answer], sample_rows: int) -> None:
        self.schema = Schema(facts)
        self.sampler = Sampler(self.schema, answers, sample_rows)
        self.now = EPOCH + timedelta(microseconds=self.schema.now)
        self._names = Names(self.schema)
        self._profiles: dict[Table, Counts] = {}
        self._polymorphic: dict[tuple[Table, str | None], list[Tested]] = {}
        self._by_parent: dict[str | None, dict[Table, list[Tested]]] = {}

    def profile(self, table: Table) -> Counts:
        from .profile import profile  # Doctor should not pay for loading it.

        if table not in self._profiles:
            self._profiles[table] = profile(table, self.sampler, self.now)
        return self._profiles[table]

    def rows(self, table: Table) -> int:
        counts = self.profile(table)
        if counts.problem:
            return self.schema.sizes[table]["rows"]
        return self.sampler.estimated_rows(table, counts.of("seen"))

    def keyless_children(self, parent: Table, role: str | None = None) -> list[Tested]:
        """What refers to the table with neither a key nor a link, unless its values say no."""
        found = []
        for rivals in self._rivals.get(parent, ()):
            reference, confirmation = best_reading(rivals, self.sampler, role)
            if reference.parent is parent and self._is_credible(reference, confirmation):
                found.append((self._unless_pointer(reference), confirmation))
        found += self._polymorphic_children(role).get(parent, ())
        return [pair for pair in found if pair[0].child not in self.schema.matches[parent]]

    def polymorphic_references(self, child: Table, role: str | None = None) -> list[Tested]:
        if (child, role) not in self._polymorphic:
            self._polymorphic[child, role] = [
                tested
                for pair in polymorphic.pairs_of(child, self.schema)
                for tested in polymorphic.references(pair, self._names, self.sampler, role)
            ]
        return self._polymorphic[child, role]

    def _polymorphic_children(self, role: str | None) -> dict[Table, list[Tested]]:
        """By parent. Only the values tell which that is, so every such table is sampled."""
        if role not in self._by_parent:
            found = self._by_parent[role] = defaultdict(list)
            for child in self.schema.tables.values():
                for reference, confirmation in self.polymorphic_references(child, role):
                    found[reference.parent].append((reference, confirmation))
        return self._by_parent[role]

    @cached_property
    def _rivals(self) -> dict[Table, list[list[Reference]]]:
        found = defaultdict(list)
        for child in self.schema.tables.values():
            for rivals in self._names.references_from(child):
                for parent in dict.fromkeys(reference.parent for reference in rivals):
                    found[parent].append(rivals)
        return found

    @staticmethod
    def _is_credible(reference: Reference, confirmation: Confirmation) -> bool:
        """Where there are no values to go by, the types must agree as well as the names."""
        pairs = zip(reference.parent_columns, reference.child_columns)
        is_alike = all(parent.family == child.family for parent, child in pairs)
        is_named = any(stem(column) or column.name == "id" for column in reference.child_columns)
        return confirmation.is_confirmed or (is_alike and is_named and not confirmation.is_refuted)

    def _unless_pointer(self, reference: Reference) -> Reference:
        """An optional column only points, if its table is a parent in its own right."""
        parent, child = reference.parent, reference.child
        is_part = child.noun.startswith(parent.noun + "_")
        is_parent = bool(self.schema.keys_to[child]) or any(
            rivals[0].child is parent and rivals[0].belongs
            for rivals in self._rivals.get(child, ())
        )
        is_optional = not all(column.not_null for column in reference.child_columns)
        points = is_optional and is_parent and not is_part
        return reference._replace(belongs=False) if points else reference
