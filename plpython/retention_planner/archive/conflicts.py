"""Why an archived row cannot be put back. A restore overwrites nothing, and leaves such a row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..base.sql import FALSE, TRUE, all_of, any_of, identifier, literal, not_true, operator
from ..model.catalog import Table
from ..model.destination import ARCHIVED_AT, WROTE, digest
from ..model.edges import Edge
from ..model.expression import with_aliases
from ..rules.row_sets import Statement, among, among_groups, has_partner, padded
from ..rules.verdict import covered_through_owners
from .stored_rows import StoredRows


def same(table: Table, names: Sequence[str], left: str, right: str) -> str:
    return all_of(
        *(
            f"{left}.{identifier(c.name)} {operator(c.operators, '=')} {right}.{identifier(c.name)}"
            for c in map(table.column, names)
        )
    )


def is_as_left(archive: StoredRows, names: Sequence[str], live: str, old: str) -> str:
    """True while the live row still has what the removal wrote over these columns."""
    tests = []
    for name in names:
        value, slot = f"{live}.{identifier(name)}", literal(archive.slots[name])
        is_same = f"{digest(value)} IS NOT DISTINCT FROM {old}.{WROTE} ->> {slot}"
        default = archive.source_fact["defaults"].get(name)
        if archive.action == "set_null" and default:
            # That is what a key with SET DEFAULT wrote.
            is_same = any_of(is_same, f"{value}::text = ({default})::text")
        tests.append(any_of(f"NOT {archive.was_written(old, [name])}", is_same))
    return all_of(*tests)


def of_batch(batch: str | None) -> str:
    # A place can have come to mean another row since it was listed.
    return f"t.{ARCHIVED_AT} = {literal(batch)}" if batch else TRUE


class Conflicts:
    """For the given rows, on the assumption that all the others among them are put back too."""

    def __init__(
        self, statement: Statement, archives: Sequence[StoredRows], batch: str | None
    ) -> None:
        """The statement's scope has the erased subjects in the place of the held ones."""
        self._statement, self._graph = statement, statement.scope.graph
        self._archives, only = archives, of_batch(batch)
        # Later batches have returned, so with this an index finds the few rows that have stayed.
        self._not_earlier = f"t.{ARCHIVED_AT} >= {literal(batch)}" if batch else TRUE
        self.given = {a: statement.add("given", padded(a.rows(a.is_given, only))) for a in archives}

    def _deleted_from(self, table: Table) -> list[StoredRows]:
        return [a for a in self._archives if a.source.oid == table.root and a.action == "delete"]

    def sorting(self, archive: StoredRows, written: Sequence[str]) -> str:
        """A query for rows of retention._sorted_rows."""
        # Each test has a set of its own, since EXISTS can become a join only in a WHERE clause.
        cases = [
            f"WHEN {among(self._statement.add('conflicting', rows))} THEN {literal(reason)}"
            for reason, test in self._tests(archive, written)
            if test != FALSE
            for rows in [f"SELECT t.tableoid, t.ctid FROM {self.given[archive]} AS t WHERE {test}"]
        ]
        reason = f"CASE {' '.join(cases)} END" if cases else "NULL"
        return (
            f"SELECT t.tableoid, {reason}::text, pg_catalog.array_agg(t.ctid)"
            f" FROM {self.given[archive]} AS t GROUP BY 1, 2"
        )

    def _tests(self, archive: StoredRows, written: Sequence[str]) -> Iterator[tuple[str, str]]:
        source = archive.source
        yield "its subject has asked to be erased", self._is_erased(archive)
        if archive.action == "delete":
            for key in archive.source_fact["unique_keys"]:
                yield "a newer row has its key", _exists(source.name, same(source, key, "s", "t"))
        elif not source.primary_key:
            yield "its table has no primary key to find it by", TRUE
        elif not written:
            yield "its columns have been dropped", TRUE
        else:
            is_it = same(source, source.primary_key, "s", "t")
            deleted = (self.given[a] for a in self._deleted_from(source))
            places = [
                _exists(source.name, is_it),
                *(among_groups(source, source.primary_key, rows) for rows in deleted),
            ]
            yield "the row is gone", all_of(*(f"NOT ({test})" for test in places))
            differs = not_true(is_as_left(archive, written, "s", "t"))
            yield "it has a newer value", _exists(source.name, all_of(is_it, differs))
        for edge in self._graph.edges_into(source):
            if edge.parent.table.oid not in {a.table.oid for a in self._archives}:
                yield from self._parent_tests(archive, edge)

    def _parent_tests(self, archive: StoredRows, edge: Edge) -> Iterator[tuple[str, str]]:
        parent, columns = edge.parent.table, edge.child.columns
        self._statement.scope.rely_on(edge)
        joined = with_aliases(edge.condition, {"p": "s", "c": "t"})
        copies = self._deleted_from(parent)
        # As a join, this could compare every given child with every given parent.
        returning = (has_partner(edge, self.given[copy], down=True) for copy in copies)
        needs_live = all_of(
            archive.was_written("t", columns), *(f"NOT ({test})" for test in returning)
        )
        # Whether a key of only some partitions applies to a row is left to PostgreSQL.
        if edge.is_key and self._graph.catalog.has_all_rows(edge.child.oids, archive.source.family):
            is_set = [f"t.{identifier(name)} IS NOT NULL" for name in columns]
            is_gone = f"NOT {_exists(parent.name, joined)}"
            yield f"its parent is not in {parent.name}", all_of(needs_live, *is_set, is_gone)
        if edge.is_key or edge.action == "cascade":
            # The parent went with the row or after it, so a live row with that key is another one.
            is_later = all_of(joined, f"s.{ARCHIVED_AT} >= t.{ARCHIVED_AT}")
            orphans = padded(f"(SELECT t.* FROM {self.given[archive]} AS t WHERE {needs_live})")
            for copy in copies:
                later = padded(copy.rows(self._not_earlier))
                found = f"FROM {orphans} AS t WHERE {_exists(later, is_later)}"
                stays = self._statement.add("staying", f"SELECT t.tableoid, t.ctid {found}")
                yield f"its parent stays in {copy.table.name}", among(stays)

    def _is_erased(self, archive: StoredRows) -> str:
        statement, table = self._statement, archive.table
        if not statement.scope.is_coverable(table):
            return FALSE
        given = statement.add("asked", statement.select(table, archive.is_given))
        covered = covered_through_owners(statement, {table: [given]})[1].get(table)
        return among(covered) if covered else FALSE


def _exists(rows: str, condition: str) -> str:
    return f"EXISTS (SELECT FROM {rows} AS s WHERE {condition})" if condition != FALSE else FALSE
