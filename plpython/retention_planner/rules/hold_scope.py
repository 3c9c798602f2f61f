"""Some tables with their relations, and the holds and minimums that can keep their rows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from ..base.errors import NOT_PERMITTED, WRONG_STATE, Refusal
from ..base.sql import all_of, any_of, is_true, operator
from ..model.catalog import Subject, Table
from ..model.edges import Edge
from ..model.expression import Expression
from ..model.facts import Context, HeldSlot, Needs, Shards
from ..model.minimum import Minimum, Stay
from ..model.relations import Graph, Step, reachable, stored_in

_PACKED_TYPES = {"uuid": "uuid", "smallint": "bigint", "integer": "bigint", "bigint": "bigint"}


def packed_type(id_type: str) -> str:
    """The type of the array in which such ids are passed to a statement, and kept in the audit."""
    return _PACKED_TYPES.get(id_type, "text")


class HoldScope:
    """Some tables with their relations and holds. Notes what the SQL it hands out will need."""

    def __init__(self, graph: Graph, author: str) -> None:
        self.graph, self.catalog = graph, graph.catalog
        # Those that a function or a trigger may rely on.
        self.search_paths: set[str] = set()
        self._may_write = False
        self._authors = {author: None}
        self._held_slots: list[HeldSlot] = []
        self._owners: dict[Table, list[Step]] = {}
        self.minimums = [Minimum.of(fact) for fact in self.catalog.minimums]
        self.stays: list[Stay] = []
        # Through a subquery, or a relation that has no foreign key.
        self.has_read_unlocked_rows = False
        self.expressions_used: list[Expression] = []
        self.edges_used: list[Edge] = []
        # What retention._underestimated() returns. It changes plans, and never a result.
        self.underestimated: frozenset[int] = frozenset()

    def is_underestimated(self, table: Table) -> bool:
        """Whether PostgreSQL may take the table for nearly empty, though it is not."""
        return len(table.family) == 1 and table.oid in self.underestimated

    def sql(self, expression: Expression, author: str, search_path: str) -> str:
        if not expression.column:
            self._authors[author] = None
        self._note_calls(expression, search_path)
        self.has_read_unlocked_rows |= bool(expression.reads)
        self.expressions_used.append(expression)
        return expression.sql

    def _note_calls(self, expression: Expression, search_path: str) -> None:
        self._may_write |= expression.calls or expression.is_volatile
        if expression.calls:
            self.search_paths.add(search_path)

    def on(self, step: Step, source: str = "s", target: str = "t") -> str:
        self.rely_on(step.edge)
        return step.on(source, target)

    def rely_on(self, edge: Edge) -> None:
        self.edges_used.append(edge)
        if edge.author:
            self._authors[edge.author] = None
        if edge.search_path:
            self.search_paths.add(edge.search_path)
            self._may_write = True
        self.has_read_unlocked_rows |= not edge.is_key

    def subject_id(self, subject: Subject, table: Table) -> Expression:
        """A column is compared in the type it has now; an expression must fit as declared."""
        if subject.problem:
            hint = "Declare the subject on its new column, and drop the old one."
            raise Refusal(subject.problem, hint=hint, sqlstate=WRONG_STATE)
        if subject.id.column:
            return table.column(subject.id.column).expression
        named = f'subject "{subject.kind}" of {subject.table.name}'
        table.check_fits(subject.id, named)
        subject.id.check_meaning(named)
        self.sql(subject.id, subject.author, subject.search_path)
        return subject.id

    def matched(self, table: Table) -> str:
        """True, and never NULL, where a hold or a minimum names the row `t` itself."""
        return self.frozen(table, self.written(table))

    def written(self, table: Table) -> Collection[str] | None:
        """The columns that are to be overwritten, where the table's rows are not to be deleted."""
        return None

    def frozen(self, table: Table, written: Collection[str] | None) -> str:
        """As `matched`, for a change to these columns."""
        binding = (minimum for minimum in self.minimums_of(table) if not minimum.allows(written))
        return any_of(self._held_or_kept(table, binding), self.staying(table, written))

    def staying(self, table: Table, written: Collection[str] | None) -> str:
        """True where an erasure leaves the row `t` for a keep rule, or for another rule's sake."""
        stays = (stay for stay in self._stays_on(table) if not stay.allows(written))
        return any_of(*(all_of(stored_in("t", table, s.on.family), s.keeps) for s in stays))

    def _stays_on(self, table: Table) -> list[Stay]:
        return [stay for stay in self.stays if stay.on.family & table.family]

    def keeps_alone(self, table: Table) -> bool:
        """Whether a row can be kept and yet not keep all that it owns."""
        return bool(self.minimums_of(table) or self._stays_on(table))

    def passed_on(self, table: Table) -> str:
        """As `matched`, where that also keeps all that the row owns."""
        return self._held_or_kept(table, (m for m in self.minimums_of(table) if m.children))

    def _held_or_kept(self, table: Table, minimums: Iterable[Minimum]) -> str:
        is_held = is_true(self.held(table, for_index=False))
        return any_of(is_held, self.kept_by_minimum(table, minimums))

    def minimums_of(self, table: Table) -> list[Minimum]:
        return [m for m in self.minimums if self.catalog.oids_of(m.table) & table.family]

    def kept_by_minimum(self, table: Table, minimums: Iterable[Minimum]) -> str:
        tests = []
        for minimum in minimums:
            minimum.check_fits(table)
            for expression in minimum.expressions:
                self.sql(expression, minimum.author, minimum.search_path)
            is_its_row = stored_in("t", table, self.catalog.oids_of(minimum.table))
            tests.append(all_of(is_its_row, minimum.keeps))
        return any_of(*tests)

    @contextmanager
    def only_holds(self) -> Iterator[None]:
        """The SQL that is handed out meanwhile knows of no minimum."""
        before = self.minimums, self._owners
        self.minimums, self._owners = [], {}
        try:
            with self.without_stays():
                yield
        finally:
            self.minimums, self._owners = before

    @contextmanager
    def without_stays(self) -> Iterator[None]:
        before, self.stays = self.stays, []
        try:
            yield
        finally:
            self.stays = before

    def held(self, table: Table, for_index: bool = True) -> str:
        """Whether a hold names the row `t`. It can be NULL, so that an index can serve it."""
        catalog = self.catalog
        scopes = [catalog.oids_of(held) for held in catalog.held_tables]
        tests = [stored_in("t", table, oids) for oids in scopes if oids & table.family]
        as_constant = not for_index and len(table.family) == 1
        for subject in catalog.subjects_of(table):
            if subject.kind in catalog.held_kinds:
                value = self.subject_id(subject, table)
                is_held = self._is_held(subject.kind, value, as_constant)
                tests.append(all_of(stored_in("t", table, catalog.oids_of(subject.table)), is_held))
        return any_of(*tests)

    def held_ids(self, kind: str, type_: str, field: str, source: str = "holds") -> str:
        """An array of the held ids of a kind that are values of a type."""
        slot: HeldSlot = {"kind": kind, "type": type_, "field": field, "source": source}
        if slot not in self._held_slots:
            self._held_slots.append(slot)
        return f"($2)[{self._held_slots.index(slot) + 1}].{field}"

    def _is_held(self, kind: str, value: Expression, as_constant: bool) -> str:
        field = f"{packed_type(value.type)}s"
        ids = self.held_ids(kind, value.type, field)
        # Through one text, the type's input function reads each id, and no cast of its owner's.
        ids += f"{'::text' if field == 'texts' else ''}::{value.type}[]"
        if field != "texts" and as_constant:
            # A constant array is probed fastest, but every partition would get a copy of it.
            # COALESCE spares PostgreSQL from estimating each id.
            return f"coalesce({value.sql} = ANY ({ids}), false)"
        # Inside a subquery PostgreSQL guesses few ids, and so always hashes them.
        listed = f"SELECT pg_catalog.unnest((SELECT {ids}))"
        return f"{value.sql} {operator(value.operators, '=')} ANY ({listed})"

    def _held_subjects(self, table: Table) -> list[Subject]:
        return [s for s in self.catalog.subjects_of(table) if s.kind in self.catalog.held_kinds]

    def _has_table_hold(self, table: Table) -> bool:
        return any(self.catalog.oids_of(held) & table.family for held in self.catalog.held_tables)

    def covering_owners(self, table: Table) -> list[Step]:
        """The steps up from `table` to a hold or a minimum that the row itself does not show."""
        if table not in self._owners:
            self._find_covering_owners(table)
        for step in self._owners[table]:
            self.catalog.check_storage(step.target)
        return self._owners[table]

    def _find_covering_owners(self, table: Table) -> None:
        # Asking for each table's owners also refuses a stale link, at which the way up would end.
        above, queue = {table: self.graph.owners(table)}, [table]
        leading_to: dict[Table, list[Table]] = {}
        for source in queue:
            for step in above[source]:
                leading_to.setdefault(step.target, []).append(source)
                if step.target not in above and step.target not in self._owners:
                    above[step.target] = self.graph.owners(step.target)
                    queue.append(step.target)
        telling = {s for steps in above.values() for s in steps if self._owner_tells_more(s)}
        known = [owner for owner in leading_to if self._owners.get(owner)]
        has_owners = reachable([*known, *(step.source for step in telling)], leading_to)
        for source, steps in above.items():
            self._owners[source] = [s for s in steps if s in telling or s.target in has_owners]

    def _owner_tells_more(self, step: Step) -> bool:
        """Whether the owner can be kept for another reason than an id that the row has too."""
        catalog, edge = self.catalog, step.edge
        copied: set[tuple[str, str | None]] = set()
        if edge.operator:
            partner = dict(zip(edge.child.columns, edge.parent.columns))
            copied = {
                (subject.kind, partner[subject.id.column])
                for subject in self._held_subjects(step.source)
                if subject.id.column in partner
                and edge.child.oids & step.source.family <= catalog.oids_of(subject.table)
            }
        has_minimum = any(minimum.children for minimum in self.minimums_of(step.target))
        return (
            has_minimum
            or self._has_table_hold(step.target)
            or any(
                (subject.kind, subject.id.column) not in copied
                for subject in self._held_subjects(step.target)
            )
        )

    def is_coverable(self, table: Table) -> bool:
        can_match = (
            self._held_subjects(table) or self._has_table_hold(table) or self.keeps_alone(table)
        )
        return bool(can_match or self.covering_owners(table))

    def _shards(self) -> Shards | None:
        # Imported here, so that plain PostgreSQL never loads it.
        from ..citus.colocation import shards_for

        return shards_for(self)

    def needs(self) -> Needs:
        """Whom to run as and which held ids to pass, for all the SQL handed out so far."""
        rights = self.catalog.rights
        path = _common_path(self.search_paths)
        for role in self._authors:
            if all(role == author or role in rights.get(author, ()) for author in self._authors):
                shards = self._shards() if self.catalog.has_shards else None
                context: Context = {
                    "role": role,
                    "search_path": path,
                    "may_write": self._may_write,
                    "is_local": shards is None,
                    "shards": shards,
                }
                return {"context": context, "held": list(self._held_slots)}
        raise Refusal(
            "no one role may run all the expressions that are needed",
            detail=f"They were declared by {', '.join(self._authors)}, whose rights differ.",
            hint="Declare the policies, subjects and links of related tables as one role.",
            sqlstate=NOT_PERMITTED,
        )


def _common_path(search_paths: set[str]) -> str:
    """The longest, if each of the others finds there what it would find by itself."""
    # Whoever can create in a schema on the path could overload a function that we call.
    paths = sorted(path.removesuffix("pg_temp") for path in search_paths) or ["pg_catalog, "]
    for path in paths:
        if not paths[-1].startswith(path):
            raise Refusal(
                "no one search_path serves all the functions and triggers that are needed",
                detail=f"They were declared with {path}pg_temp and with {paths[-1]}pg_temp.",
                hint="Declare the policies, subjects and links of related tables with one.",
                sqlstate=WRONG_STATE,
            )
    return paths[-1] + "pg_temp"
