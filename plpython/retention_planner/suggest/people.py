"""Whom rows belong to: the tables of people, and the columns that hold their ids."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .keyless import stem
from .names import endings, having, noun
from .references import Confirmation, Reference, can_refer, confirm
from .samples import Sampler
from .schema import Column, Schema, Table, reached
from .survey import Survey

# In the order in which they are tried for a column such as `author_id`.
KINDS = [
    *("user", "person", "customer", "member", "employee", "patient", "student", "subscriber"),
    *("contact", "client", "account", "tenant", "organization", "organisation"),
]
# These are subjects even where another system keeps the list of them.
_EVEN_UNLISTED = ("user", "person", "customer", "patient", "tenant")
# Words for someone whose row it is, and for someone who only acted on it.
_OWNER = "owner|author|sender|recipient|receiver|requester|actor|buyer|payer"
_BYSTANDER = "creator|assignee|approver|reviewer|editor|moderator|inviter|manager|[a-z]+_by"
_ROLE = having(f"({_OWNER}|{_BYSTANDER})(_id|_uuid)?$")
_IS_BYSTANDER = having(f"({_BYSTANDER})(_user)?(_id|_uuid)?$")
_LOGIN = having("(e_?mail|user_?name|login)$")


class Kind(NamedTuple):
    """A kind of subject. It has no table where its ids come from another system."""

    name: str
    # What columns call it.
    noun: str
    table: Table | None
    id: Column | None
    schema: str
    # Who declared it, if it is declared.
    author: str | None = None
    is_audited: bool = True


class Holder(NamedTuple):
    """A column without a key that looks as if it holds the ids of a kind."""

    kind: Kind
    table: Table
    column: Column
    # None for a kind that has no table.
    reference: Reference | None
    confirmation: Confirmation | None
    # Whether its name has the kind's own word, rather than one such as "author".
    is_named: bool

    @property
    def is_confirmed(self) -> bool:
        return bool(self.confirmation and self.confirmation.is_confirmed)

    @property
    def is_by_another_id(self) -> bool:
        """Whether it holds a login name, say, where holds name the person by number."""
        return bool(self.reference and self.reference.parent_columns[0] != self.kind.id)

    @property
    def is_sure(self) -> bool:
        """Whether the values agree, or there are none and the name and the type both do."""
        tested, typed = self.confirmation, self.reference and self.reference.only_where
        # A subquery limits what policies may do to the table that it reads.
        if self.is_by_another_id or (typed and typed.reads):
            return False
        is_alike = not self.kind.id or self.kind.id.family == self.column.family
        is_untested = not (tested and (tested.values or tested.problem))
        return self.is_confirmed or (is_alike and is_untested)

    @property
    def id(self) -> str:
        """The subject's `id`."""
        table, key = self.kind.table, self.kind.id
        if self.reference and self.reference.only_where:
            return f"CASE WHEN {self.reference.only_where.on('t')} THEN {self.column.of('t')} END"
        if not (table and key and self.reference and self.is_by_another_id):
            return self.column.name
        other = self.reference.parent_columns[0]
        cast = "" if other.family == self.column.family else "::text"
        return (
            f"(SELECT {key.of('p')} FROM {table.name} AS p"
            f" WHERE {other.of('p')}{cast} = {self.column.of('t')})"
        )

    @property
    def evidence(self) -> str:
        if self.confirmation and self.kind.table:
            return self.confirmation.evidence(self.kind.table)
        return f'by name only, since no table lists each "{self.kind.name}"'


def is_bystander(column: str) -> bool:
    """Whether the column names someone who acted on a row that is another's."""
    return bool(_IS_BYSTANDER.search(noun(column)))


def declared_kinds(schema: Schema) -> list[Kind]:
    found: dict[str, Kind] = {}
    for table, subjects in schema.subjects.items():
        for subject in filter(lambda s: s["is_declared"], subjects):
            name, column = subject["kind"], table.columns.get(subject["column"] or "")
            own = column and stem(column)
            is_list = column in table.ids and own in (None, *endings(table.noun))
            word = endings(table.noun)[-1] if is_list else own or noun(name)
            if name not in found or (is_list and not found[name].table):
                # Of `tenant_7_user` or `approver`, the word by which columns would know the kind.
                word = next((e for e in endings(noun(name)) if e in KINDS), word)
                home = table if is_list else None
                found[name] = Kind(
                    name, word, home, column, table.schema, subject["author"], subject["audit"]
                )
    return list(found.values())


def likely_kinds(schema: Schema) -> list[Kind]:
    """The declared kinds, and one for each schema's table of users, of customers and so on."""
    mentioned = {
        (table.schema, endings(name)[-1])
        for table in schema.tables.values()
        for name in filter(None, map(stem, table.columns.values()))
    }
    declared = declared_kinds(schema)
    listed = {kind.table for kind in declared}
    found = [kind for kind in _lists_of_people(schema, mentioned) if kind.table not in listed]
    # A declared kind keeps its name when the table that lists it is found.
    for other in [kind for kind in declared if not kind.table]:
        for place, kind in enumerate(found):
            if (other.noun, other.schema) == (kind.noun, kind.schema):
                found[place] = kind._replace(name=other.name, is_audited=other.is_audited)
                declared.remove(other)
    # User 7 of one tenant is not user 7 of another.
    uses = Counter(kind.name for kind in (*declared, *found))
    found = [k._replace(name=f"{k.schema}_{k.name}") if uses[k.name] > 1 else k for k in found]
    known = {kind.noun for kind in (*declared, *found)}
    places = {word: place for place, word in sorted(mentioned) if word in _EVEN_UNLISTED}
    unlisted = [Kind(w, w, None, None, place) for w, place in places.items() if w not in known]
    return sorted([*declared, *found, *unlisted], key=lambda kind: (_rank(kind), kind.name))


def _lists_of_people(schema: Schema, mentioned: set[tuple[str, str]]) -> Iterator[Kind]:
    """`mentioned` has each schema with the words before `_id` in its columns."""
    rivals: dict[tuple[str, str], list[Table]] = defaultdict(list)
    for table in schema.tables.values():
        word = endings(table.noun)[-1]
        if _own_id(table, schema) and (word in KINDS or _has_logins(table, schema)):
            rivals[table.schema, word].append(table)
    for (place, word), tables in rivals.items():
        table = min(tables, key=lambda t: (t.noun != word, -len(schema.keys_to[t]), len(t.noun)))
        if schema.keys_to[table] or (place, word) in mentioned or _has_logins(table, schema):
            yield Kind(word, word, table, _own_id(table, schema), place)


def _rank(kind: Kind) -> int:
    return KINDS.index(kind.noun) if kind.noun in KINDS else len(KINDS)


def _own_id(table: Table, schema: Schema) -> Column | None:
    """The id that most keys refer to. A table such as `banned_users` only borrows its id."""
    referred = Counter(name for key in schema.keys_to[table] for name in key.parent_columns)
    ids = [c for c in table.ids if c.family in ("number", "text", "uuid")]
    best = max(ids, key=lambda column: referred[column.name], default=None)
    if not best or best.name in schema.keyed_columns(table):
        return None
    return best if stem(best) in (None, *endings(table.noun)) else None


def _has_logins(table: Table, schema: Schema) -> bool:
    has_login = any(_LOGIN.search(column.words) for column in table.ids)
    return has_login and (bool(schema.keys_to[table]) or endings(table.noun)[-1] in KINDS)


class People:
    def __init__(self, schema: Schema, kinds: list[Kind]) -> None:
        self._schema, self.kinds = schema, kinds
        self.tables = {kind.table: kind for kind in reversed(kinds) if kind.table}
        self._by_noun: dict[str, list[Kind]] = defaultdict(list)
        for kind in kinds:
            self._by_noun[kind.noun].append(kind)

    def near(self, table: Table) -> list[Kind]:
        """The kinds that this table may mean: its own schema's, or those that only one has."""
        return [
            kind
            for rivals in self._by_noun.values()
            for kind in rivals
            if len(rivals) == 1 or kind.schema == table.schema
        ]

    def holders(self, table: Table, survey: Survey) -> Iterator[Holder]:
        """Questions run with the rights of a declared kind's author, or else the caller's."""
        kinds, own = self.near(table), self.tables.get(table)
        known = self._schema.keyed_columns(table)
        known |= {subject["column"] or "" for subject in self._schema.subjects[table]}
        for kind in kinds:
            for reference, confirmation in survey.polymorphic_references(table, kind.author):
                (column,) = reference.child_columns
                known.add(column.name)
                if reference.parent is kind.table and reference.parent_columns == (kind.id,):
                    yield Holder(kind, table, column, reference, confirmation, is_named=False)
        for column in table.columns.values():
            if column.name in known or column.family not in ("number", "text", "uuid"):
                continue
            rivals = [
                holder
                for kind in kinds
                if not (kind is own and column in table.ids)
                for holder in _readings(kind, table, column, survey.sampler)
            ]
            named = [holder for holder in rivals if holder.is_named]
            confirmed = [holder for holder in rivals if holder.is_confirmed]
            if named or confirmed:
                yield max(named or confirmed, key=_strength)

    def through_keys(self, starts: list[tuple[Table, str]]) -> list[tuple[Table, str]]:
        """These id columns, and every column whose foreign key leads to one."""
        return reached(
            starts,
            lambda column: (
                (key.child, key.child_columns[key.parent_columns.index(column[1])])
                for key in self._schema.keys_to[column[0]]
                if column[1] in key.parent_columns
            ),
        )


def _strength(holder: Holder) -> tuple[bool, float]:
    share = holder.confirmation.share if holder.confirmation else 0
    return holder.is_confirmed, round(share, 1) * holder.is_confirmed


def _readings(kind: Kind, table: Table, column: Column, sampler: Sampler) -> Iterator[Holder]:
    name = stem(column) or noun(column.name)
    # `last_user_id` holds a user, but a column that is just `is_user` or `max_users` does not.
    is_named = kind.noun in (endings(name) if stem(column) else [column.words])
    is_named |= bool(kind.id and column.words == f"{kind.noun}_{kind.id.words}")
    is_login = None if is_named else _LOGIN.search(column.words)
    if not kind.table or not kind.id:
        if is_named and stem(column) and (not kind.id or can_refer(column, kind.id)):
            yield Holder(kind, table, column, None, None, is_named=True)
        return
    if is_login:
        last = is_login[0].strip("_").replace("_", "")
        keys = [key for key in kind.table.ids if key.words.replace("_", "").endswith(last)]
    elif is_named or _ROLE.search(column.words):
        # Numbers match by chance, so only the kind's own id is tried for them.
        others = [key for key in kind.table.ids if key.family == column.family != "number"]
        keys = [kind.id, *(key for key in others if key != kind.id)]
    else:
        return
    for key in keys:
        if can_refer(column, key):
            reference = Reference(kind.table, (key,), table, (column,))
            confirmation = confirm(reference, sampler, kind.author)
            if key == kind.id or confirmation.is_confirmed:
                yield Holder(kind, table, column, reference, confirmation, is_named)
