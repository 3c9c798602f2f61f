"""The links that deleting from a table needs, so that no child blocks it or is left behind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from .entries import Entry, entry
from .names import listing
from .schema import Key, Table, reached
from .survey import Survey, Tested


class Visit(NamedTuple):
    table: Table
    # Whether a recursive link further up takes care of the keys to it.
    is_covered: bool


class Links:
    def __init__(self, survey: Survey, people: Container[Table]) -> None:
        self._survey, self._schema, self._people = survey, survey.schema, people
        self._keyless: dict[Table, dict[Table, list[Tested]]] = {}
        self._recursive: dict[Table, set[Table]] = {}
        self._below: dict[Visit, list[Visit]] = {}

    def visits(self, starts: Iterable[Table]) -> list[Visit]:
        """The tables that deleting from these reaches, once all the drafted links are declared."""
        return reached((Visit(table, is_covered=False) for table in starts), self._children)

    def needs_links(self, visit: Visit) -> bool:
        return bool(self.keyless(visit.table) or (self._keys(visit.table) and not visit.is_covered))

    def entries(self, visit: Visit) -> Iterator[Entry]:
        if not visit.is_covered:
            yield from map(self._for_key, self._keys(visit.table))
        for child, tested in self.keyless(visit.table).items():
            yield self._for_keyless(visit.table, child, tested)

    def keepers(self, table: Table) -> list[Table]:
        """Tables of people that require a row of this one. No link is drafted to delete those."""
        keys = self._schema.keys_to[table]
        return [key.child for key in keys if key.blocks and not self._action(key)]

    def keyless(self, parent: Table) -> dict[Table, list[Tested]]:
        """The children that belong to the table without a key."""
        if parent not in self._keyless:
            found = self._keyless[parent] = defaultdict(list)
            for reference, confirmation in self._survey.keyless_children(parent):
                if reference.belongs and reference.child not in self._people:
                    found[reference.child].append((reference, confirmation))
        return self._keyless[parent]

    def _keys(self, table: Table) -> list[Key]:
        return [key for key in self._schema.keys_to[table] if key.blocks and self._action(key)]

    def _action(self, key: Key) -> str | None:
        if key.child in self._people:
            return None if key.is_required else "set_null"
        # `invoice_lines` belong to an invoice, even where the column allows NULL.
        is_part = key.child.noun.startswith(key.parent.noun + "_")
        return "delete" if key.is_required or is_part else "set_null"

    def _children(self, visit: Visit) -> list[Visit]:
        if visit not in self._below:
            table = visit.table
            by_key = [key for key in self._schema.keys_to[table] if key.deletes]
            by_link = [key for key in self._keys(table) if self._action(key) == "delete"]
            matched = [c for c, action in self._schema.matches[table].items() if action == "delete"]
            self._below[visit] = [
                *(Visit(key.child, visit.is_covered) for key in by_key),
                *(Visit(k.child, visit.is_covered or bool(self._recursion(k))) for k in by_link),
                *(Visit(child, is_covered=False) for child in (*matched, *self.keyless(table))),
            ]
        return self._below[visit]

    def _recursion(self, key: Key) -> set[Table]:
        """The tables below the child, if one recursive link can stand for all the links there."""
        child, keys_to = key.child, self._schema.keys_to
        if child not in self._recursive:
            below = reached(
                [child], lambda t: (k.child for k in keys_to[t] if k.blocks or k.deletes)
            )
            actions = {self._action(k) for table in below for k in keys_to[table] if k.blocks}
            self._recursive[child] = set(below[1:]) if actions == {"delete"} else set()
        return set() if key.parent in (child, *self._recursive[child]) else self._recursive[child]

    def _for_key(self, key: Key) -> Entry:
        action, columns = self._action(key), ", ".join(f'"{name}"' for name in key.child_columns)
        evidence = [
            f"Without this, a row stays while {key.child.name} refers to it by {columns}"
            f" ({'RESTRICT' if key.on_delete == 'r' else 'NO ACTION'},"
            f" {'NOT NULL' if key.is_required else 'nullable'})."
        ]
        below = self._recursion(key) if action == "delete" else set()
        if below:
            evidence.append(f"It also deletes from {listing(sorted(t.name for t in below))}.")
        has_rivals = sum(k.parent is key.parent for k in self._schema.keys_from[key.child]) > 1
        arguments = {
            "parent": key.parent.name,
            "child": key.child.name,
            "action": action,
            "foreign_key": key.name if has_rivals else None,
            "recursive": True if below else None,
        }
        return entry(key.parent, "link", arguments, evidence)

    @staticmethod
    def _for_keyless(parent: Table, child: Table, tested: list[Tested]) -> Entry:
        evidence = [f"Without this, rows of {child.name} outlive their parents."]
        for reference, confirmation in tested:
            has = "a type and no key" if reference.only_where else "no key"
            evidence.append(
                f"{reference.columns_named} has {has}; {confirmation.evidence(parent)}."
            )
        if not any(column.not_null for one, _ in tested for column in one.child_columns):
            evidence.append("It is nullable, so check that the rows have no life of their own.")
        arguments = {"parent": parent.name, "child": child.name, "action": "delete"}
        return entry(parent, "link", {**arguments, "match": match_of(tested)}, evidence)


def match_of(tested: list[Tested]) -> str:
    """Two tables have only one link with a match."""
    matches = list(dict.fromkeys(reference.match for reference, _ in tested))
    return matches[0] if len(matches) == 1 else " OR ".join(f"({match})" for match in matches)
