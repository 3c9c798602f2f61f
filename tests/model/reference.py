"""What a policy may do to rows held in memory, written from the guarantees and not the planner.

A state maps each row's serial number to the row: a dict of its columns, and its table's name.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

NO_CLOCK = (None, "epoch", "-infinity")
PART_AGES = (500, 50)
SHORTEST_ROW_KEEP = 7


class Place(NamedTuple):
    """A table, or one part of a partitioned or inherited table."""

    table: str
    part: int | None = None

    def has(self, row):
        return row["table"] == self.table and self.part in (None, row["part"])

    def overlaps(self, other):
        return self.table == other.table and (None in (self.part, other.part) or self == other)


@dataclass
class Relation:
    name: str
    parent: Place
    child: Place
    columns: dict  # the child's column -> the parent's
    on_delete: str | None  # None where there is no foreign key
    link: str | None = None
    deferred: bool = False
    resets: tuple = ()  # the columns that SET NULL or SET DEFAULT changes
    default: int | None = None  # what they become
    can_reset: bool = True  # False if that would be refused, or one of them is referenced
    required: bool = False  # whether all the key's columns are NOT NULL
    holds: bool = True  # False if its link stops them

    @property
    def owns(self):
        is_required_key = self.required and self.on_delete is not None
        return self.holds and (
            self.on_delete == "CASCADE" or self.link == "delete" or is_required_key
        )

    @property
    def effect(self):
        if self.link:
            return self.link.replace("set_null", "reset")
        if self.on_delete in ("SET NULL", "SET DEFAULT") and self.can_reset:
            return "reset"
        return "delete" if self.on_delete == "CASCADE" else "protect"

    @property
    def insists(self):
        """Whether the child keeps its parent even if a cascade would take it along."""
        return bool(self.link) or self.on_delete == "RESTRICT"

    def joins(self, parent, child):
        return (
            self.parent.has(parent)
            and self.child.has(child)
            and all(child[c] is not None and child[c] == parent[p] for c, p in self.columns.items())
        )

    def other_end(self, table):
        """The table at the other end, and each column there with its partner in `table`."""
        if table == self.parent.table:
            return self.child.table, list(self.columns.items())
        return self.parent.table, [(p, c) for c, p in self.columns.items()]

    def links_from(self, table, row, other):
        name, pairs = self.other_end(table)
        return other["table"] == name and all(other[o] == row[r] is not None for o, r in pairs)


@dataclass
class Policy:
    name: str
    target: Place
    days: int | None = None  # a row's "at" is its age in days
    rotates: bool = False  # a partition policy, whose clock is the part
    only_live: bool = False
    only_without: Relation | None = None  # only rows with no live row at its other end
    row_keep: bool = False
    group_by: tuple = ()
    keep_newest: int | None = None
    per: tuple = ()
    clears: dict = field(default_factory=dict)  # column -> what it becomes
    stamps: bool = False

    def age(self, row):
        return PART_AGES[row["part"]] if self.rotates else row["at"]


class Subject(NamedTuple):
    target: Place
    kind: str
    column: str
    audit: bool = True


class Minimum(NamedTuple):
    target: Place
    days: int
    only_live: bool
    clearable: tuple
    children: bool

    def keeps(self, row):
        is_young = row["at"] in NO_CLOCK or row["at"] < self.days
        return self.target.has(row) and is_young and not (self.only_live and row["live"] is False)


@dataclass
class Rules:
    relations: list
    policies: list
    subjects: list
    holds: list  # (kind, id)
    table_holds: list
    inherited: frozenset = frozenset()  # the tables whose part 0 is the table itself
    minimums: list = field(default_factory=list)

    @cached_property
    def all_subjects(self):
        """Those declared, and each column whose key refers to a subject's column."""
        found = list(self.subjects)
        for subject in found:
            for key in self.relations:
                if key.on_delete and key.holds and key.parent.overlaps(subject.target):
                    is_heir = key.child.table in self.inherited and key.child.part == 1
                    place = key.child if is_heir else Place(key.child.table)
                    found += [
                        derived
                        for column, referenced in key.columns.items()
                        if referenced == subject.column
                        and (derived := Subject(place, subject.kind, column, subject.audit))
                        not in found
                    ]
        return found


class Judge:
    """Every verdict on one state."""

    def __init__(self, rules, state):
        self.rules, self.state = rules, state
        self.children = {
            n: [(r, m) for r in rules.relations for m in state if r.joins(state[n], state[m])]
            for n in state
        }
        matches = {n for n, row in state.items() if self.matches_a_hold(row)}
        self.covered = self.reach(matches, lambda relation: relation.owns)
        owned = {
            m
            for n, row in state.items()
            if any(minimum.children and minimum.keeps(row) for minimum in rules.minimums)
            for relation, m in self.children[n]
            if relation.owns
        }
        self.owned_by_kept = self.reach(owned, lambda relation: relation.owns)

    def is_kept(self, n, written=None):
        """Whether a minimum forbids deleting the row, or overwriting these of its columns."""
        return n in self.owned_by_kept or any(
            minimum.keeps(self.state[n])
            and not (written and set(written) <= set(minimum.clearable))
            for minimum in self.rules.minimums
        )

    def matches_a_hold(self, row):
        return any(place.has(row) for place in self.rules.table_holds) or any(
            # Ids are compared in the column's type, so "01" is 1 but not "1".
            row[subject.column] == type(row[subject.column])(held)
            for subject in self.rules.all_subjects
            for kind, held in self.rules.holds
            if kind == subject.kind and subject.target.has(row) and row[subject.column] is not None
        )

    def reach(self, start, follows):
        found, fresh = set(), set(start)
        while fresh:
            found |= fresh
            fresh = {m for n in fresh for r, m in self.children[n] if follows(r)} - found
        return found

    def goes_with(self, rows):
        return self.reach(rows, lambda relation: relation.effect == "delete")

    def removed_with(self, rows):
        """As goes_with, but a child that no key ties to one parent waits for the last of them."""
        going = self.goes_with(rows)
        while True:
            shared = {
                m
                for n in self.state.keys() - going
                for r, m in self.children[n]
                if r.effect == "delete" and not r.on_delete
            }
            found, fresh = set(), set(rows)
            while fresh:
                found |= fresh
                pairs = [pair for n in fresh for pair in self.children[n]]
                fresh = {
                    m for r, m in pairs if r.effect == "delete" and (r.on_delete or m not in shared)
                } - found
            if found == going:
                return going
            going = found

    def rows_of(self, policy):
        return {n for n, row in self.state.items() if policy.target.has(row)}

    def peers(self, policy, n, columns):
        """The rows that share these columns with row n; none if it has a NULL there."""
        values = [self.state[n][column] for column in columns]
        rows = () if None in values else self.rows_of(policy)
        return {m for m in rows if [self.state[m][column] for column in columns] == values}

    def passes(self, policy, n):
        row, relation = self.state[n], policy.only_without
        if policy.clears and all(row[c] in (None, new) for c, new in policy.clears.items()):
            return False
        if relation and any(
            other["live"] and relation.links_from(policy.target.table, row, other)
            for other in self.state.values()
        ):
            return False
        return not policy.only_live or row["live"] is True

    def is_old(self, policy, n):
        row, days = self.state[n], policy.days
        if policy.row_keep and row["wish"] is not None:
            days = max(SHORTEST_ROW_KEEP, min(row["wish"], days))
        return days is None or (policy.age(row) not in NO_CLOCK and policy.age(row) > days)

    def is_surplus(self, policy, n):
        def rank(m):
            return [self.state[m][column] for column in ("ord", "id", "part")]

        ranked = {
            m
            for m in self.peers(policy, n, policy.per)
            if self.passes(policy, m) and self.state[m]["ord"] is not None
        }
        return n in ranked and sum(rank(m) > rank(n) for m in ranked) >= policy.keep_newest

    def unit(self, policy, n):
        """The rows that go together with row n, or not at all."""
        return self.peers(policy, n, policy.group_by) if policy.group_by else {n}

    def has_expired(self, policy, n):
        unit = self.unit(policy, n)
        return (
            n in unit
            and all(self.passes(policy, m) and self.is_old(policy, m) for m in unit)
            and not (policy.group_by and any(self.state[m]["written"] for m in unit))
            and (policy.keep_newest is None or self.is_surplus(policy, n))
        )

    def protects(self, policy, relation, child):
        if relation.effect == "protect":
            return True
        is_own = relation.effect == "reset" and policy.target.has(self.state[child])
        if is_own and not self.reads_what_is_reset(policy, relation):
            return False
        own = [p for p in self.rules.policies if not p.clears and p.target.has(self.state[child])]
        if relation.link or not own:
            return False
        return not any(self.lets_go(other, relation, child) for other in own)

    def lets_go(self, policy, relation, child):
        """Whether the child's own policy lets a parent take it along."""
        takes_whole_group = (
            relation.effect == "delete"
            and set(relation.columns) <= set(policy.group_by)
            and relation.child.part in (None, policy.target.part)
        )
        if policy.keep_newest or (policy.group_by and not takes_whole_group):
            return False
        if relation.effect == "reset" and self.reads_what_is_reset(policy, relation):
            return False
        return self.has_expired(policy, child)

    def reads_what_is_reset(self, policy, relation):
        """The child might no longer count as expired afterwards, and so stay for ever."""
        read = {*policy.group_by, *policy.per}
        if policy.only_without:
            table, pairs = policy.only_without.other_end(policy.target.table)
            read |= {own for _, own in pairs}
            read |= {other for other, _ in pairs if Place(table) == policy.target}
        return bool(read & set(relation.resets))

    def is_a_default(self, n):
        """Whether a key falls back on this row when its parent goes."""
        row = self.state[n]
        return any(
            key.effect == "reset" and key.parent.has(row) and row[column] == key.default is not None
            for key in self.rules.relations
            for column in key.columns.values()
        )

    def verdict(self, policy, n, together=frozenset()):
        """`together` are the rows of the policy's table that go in the same statement."""
        if not self.has_expired(policy, n):
            return "stays"
        if policy.clears:
            free = "protected" if self.is_kept(n, policy.clears) else "goes"
            return "held" if n in self.covered else free
        going = self.goes_with(self.unit(policy, n))
        below = [pair for m in going for pair in self.children[m]]
        if (going | {m for relation, m in below if relation.effect == "reset"}) & self.covered:
            return "held"
        unset = [(m, relation.resets) for relation, m in below if relation.effect == "reset"]
        if any(map(self.is_kept, going)) or any(self.is_kept(*change) for change in unset):
            return "protected"
        along = self.removed_with(together)
        obstacles = [
            m
            for relation, m in below
            if self.protects(policy, relation, m)
            and m not in together
            and (m not in along or relation.insists or relation.effect == "delete")
        ]
        return "protected" if obstacles or any(map(self.is_a_default, going)) else "goes"

    def free_together(self, policy, rows):
        """The most of these rows that can go at once. None of them is then in another's way."""
        rows = {n for n in rows if policy.target.has(self.state[n])}
        while stuck := {
            n
            for n in rows
            if self.verdict(policy, n, rows) != "goes" or not self.unit(policy, n) <= rows
        }:
            rows -= stuck
        return rows

    def with_verdict(self, policy, verdict):
        return {n for n in self.rows_of(policy) if self.verdict(policy, n) == verdict}

    def without_clock(self, policy):
        rows = self.rows_of(policy) if policy.days else ()
        return {n for n in rows if self.passes(policy, n) and policy.age(self.state[n]) in NO_CLOCK}

    def after(self, policy, rows):
        """The state once the policy has dealt with these rows, and the rest of their groups."""
        state = {n: dict(row) for n, row in self.state.items()}
        if policy.clears:
            for n in rows:
                state[n] |= policy.clears | {"written": True}
                state[n] |= {"stamp": True} if policy.stamps else {}
            return state
        going = self.removed_with({m for n in rows for m in self.unit(policy, n)})
        for relation, child in (pair for n in going for pair in self.children[n]):
            if relation.effect == "reset":
                state[child] |= dict.fromkeys(relation.resets, relation.default) | {"written": True}
        return {n: row for n, row in state.items() if n not in going}
