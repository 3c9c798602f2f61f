"""The facts that SQL gathers about a policy's tables, as typed values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from ..base.errors import NOT_SUPPORTED, UNDEFINED_COLUMN, WRONG_STATE, Refusal
from ..base.sql import identifier
from .expression import Expression
from .facts import Facts, Placement, SubjectFact, TableFact

_OF_AN_HEIR = (
    " If only a table that inherits from it has this one, declare the policy on that table."
)


class Column(NamedTuple):
    name: str
    # The type under any domain, without its modifier.
    type: str
    declared_type: str
    operators: str
    collation: str | None
    nondeterministic: bool
    not_null: bool
    generated: bool
    # The columns that it is generated from.
    sources: Sequence[str] | None

    @property
    def expression(self) -> Expression:
        sql = f"t.{identifier(self.name)}"
        return Expression(sql, self.type, self.operators, self.name, {self.name: self.type})


class Table(NamedTuple):
    oid: int
    name: str
    kind: str
    columns: Mapping[str, Column]
    primary_key: tuple[str, ...]
    # The commands that a rule rewrites.
    rules: tuple[str, ...]
    # Whether a BEFORE DELETE trigger could keep a row.
    can_veto: bool
    has_triggers: bool
    # The top of its partition tree, or itself.
    root: int
    # Itself and every table whose rows a scan of it returns.
    family: frozenset[int]
    # A scan of its root misses it already, though its own keys still act.
    is_detaching: bool
    # Why its rows are not where a purge assumes, in words that can follow its name.
    unsupported: str | None
    placement: Placement | None
    is_hypertable: bool

    def __hash__(self) -> int:
        return self.oid

    def column(self, name: str) -> Column:
        if name not in self.columns:
            has_heirs = self.kind == "r" and len(self.family) > 1
            raise Refusal(
                f'column "{name}" of table {self.name} does not exist',
                hint=f"Its columns are: {', '.join(self.columns)}.{_OF_AN_HEIR * has_heirs}",
                sqlstate=UNDEFINED_COLUMN,
            )
        return self.columns[name]

    def changed_with(self, names: Iterable[str]) -> set[str]:
        """These columns, and those that are generated from them."""
        written = set(names)
        return written | {c.name for c in self.columns.values() if written & set(c.sources or ())}

    def check_fits(self, expression: Expression, declare_again: str) -> None:
        for name, declared in expression.columns.items():
            if name not in self.columns or self.columns[name].type != declared:
                raise Refusal(
                    f'column "{name}" of table {self.name} is gone or has changed its type',
                    hint=f"Declare the {declare_again} again.",
                    sqlstate=WRONG_STATE,
                )


class Binding(NamedTuple):
    """A table named in a declaration: what the name means now, and what it meant then."""

    name: str
    oid: int | None
    declared_oid: int | None

    @property
    def is_stale(self) -> bool:
        return self.oid is None or self.declared_oid not in (None, self.oid)

    def refusal(self, hint: str) -> Refusal:
        what = "was dropped or renamed" if self.oid is None else "was replaced by another table"
        return Refusal(f"table {self.name} {what}", hint=hint, sqlstate=WRONG_STATE)


class Subject(NamedTuple):
    table: Binding
    kind: str
    id: Expression
    audit: bool
    author: str
    search_path: str
    # False for one that follows a foreign key. `problem` says why that cannot be relied on.
    declared: bool = True
    problem: str | None = None
    written: str | None = None

    @classmethod
    def of(cls, fact: SubjectFact) -> Subject:
        return cls(
            table=Binding(**fact["table"]),
            kind=fact["kind"],
            id=Expression.of(fact["id"]),
            audit=fact["audit"],
            author=fact["author"],
            search_path=fact["search_path"],
            declared=fact["declared"],
            problem=fact["problem"],
            written=fact["id"].get("written"),
        )


class Catalog:
    def __init__(self, facts: Facts) -> None:
        self.tables = tables_of(facts["tables"])
        self.has_shards = any(table.placement for table in self.tables.values())
        self.keys = facts["keys"]
        self.links = facts["links"]
        self.policies = facts["policies"]
        self.subjects = [Subject.of(subject) for subject in facts["subjects"]]
        # Subjects of any table, with an active hold, whose subqueries read one of these tables.
        self.held_readers = [Subject.of(subject) for subject in facts["held_readers"]]
        self.minimums = facts["minimums"]
        self.erasure = facts["erasure"]
        self.held_kinds = frozenset(facts["held_kinds"])
        self.held_tables = [Binding(**table) for table in facts["held_tables"]]
        # For each author, the roles whose rights it has.
        self.rights: Mapping[str, list[str]] = facts["rights"]

    @cached_property
    def _referenced(self) -> set[tuple[int, str]]:
        return {
            (self.tables[key["parent"]].root, column)
            for key in self.keys
            if key["parent"] in self.tables
            # A row that moves out of a referenced partition is deleted from it, and that cascades.
            for column in key["parent_columns"] + key["routing_columns"]
        }

    def is_referenced(self, table: Table, column: str) -> bool:
        roots = {self.tables[oid].root for oid in table.family}
        changed = table.changed_with([column])
        return any((root, name) in self._referenced for root in roots for name in changed)

    def oids_of(self, binding: Binding) -> frozenset[int]:
        """Every table whose rows a declaration could be about, under either meaning of its name."""
        now, then = (self.tables.get(oid or 0) for oid in (binding.oid, binding.declared_oid))
        if now and then and now is not then:
            return now.family | then.family
        table = now or then
        return table.family if table else frozenset()

    def check_storage(self, table: Table) -> None:
        for member in (self.tables[oid] for oid in sorted(table.family)):
            if member.unsupported:
                raise Refusal(
                    f"{member.name} {member.unsupported}",
                    detail="Its rows could not be locked, counted and audited in one transaction.",
                    hint="Leave it and its related tables without a policy in this database.",
                    sqlstate=NOT_SUPPORTED,
                )

    def has_all_rows(self, oids: frozenset[int], of: frozenset[int]) -> bool:
        return all(self.tables[oid].kind == "p" for oid in of - oids)

    @cached_property
    def _subjects_by_table(self) -> dict[int, list[int]]:
        numbers = defaultdict(list)
        for number, subject in enumerate(self.subjects):
            for oid in self.oids_of(subject.table):
                numbers[oid].append(number)
        return numbers

    def subjects_of(self, table: Table) -> list[Subject]:
        numbers = {n for oid in table.family for n in self._subjects_by_table.get(oid, ())}
        found = [self.subjects[number] for number in sorted(numbers)]
        for subject in found:
            if subject.table.is_stale:
                raise subject.table.refusal("Declare its subjects again, or drop them.")
        return found


def being_detached(name: str) -> Refusal:
    return Refusal(
        f"partition {name} is being detached",
        hint="Complete that with ALTER TABLE ... DETACH PARTITION ... FINALIZE.",
        sqlstate=WRONG_STATE,
    )


def tables_of(facts: list[TableFact]) -> dict[int, Table]:
    by_oid = {fact["oid"]: fact for fact in facts}
    children = defaultdict(list)
    for fact in facts:
        for parent in fact["parents"]:
            children[parent].append(fact["oid"])

    def family(oid: int) -> frozenset[int]:
        return frozenset({oid}).union(*map(family, children.get(oid, ())))

    @cache
    def root(stated: int) -> int:
        top = by_oid[stated]
        if top["columns"] is not None:
            return int(top["oid"])
        # During DETACH CONCURRENTLY a partition is its own root, yet still has a parent.
        if top["parents"][0] not in by_oid:
            raise being_detached(top["name"])
        return root(by_oid[top["parents"][0]]["root"])

    # Partitions share their root's columns, which are sent once.
    columns = {
        fact["oid"]: {column["name"]: Column(**column) for column in fact["columns"]}
        for fact in facts
        if fact["columns"] is not None
    }
    vetoing = {fact["oid"] for fact in facts if fact["can_veto"]}
    triggered = {fact["oid"] for fact in facts if fact["has_triggers"]}
    tables = {}
    for oid, fact in by_oid.items():
        members, top = family(oid), root(fact["root"])
        tables[oid] = Table(
            oid=oid,
            name=fact["name"],
            kind=fact["kind"],
            columns=columns[top],
            primary_key=tuple(by_oid[top]["primary_key"] or ()),
            rules=tuple(fact["rules"]),
            can_veto=not members.isdisjoint(vetoing),
            has_triggers=not members.isdisjoint(triggered),
            root=top,
            family=members,
            is_detaching=top != fact["root"],
            unsupported=fact["unsupported"],
            placement=fact["placement"],
            is_hypertable=fact["is_hypertable"],
        )
    return tables
