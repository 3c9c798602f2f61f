"""The SQL calls that bring a database to a file's declarations, in an order that works."""

from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from pg_retention.errors import Failure
from pg_retention.policy_file.sections import (
    PATTERN,
    POLICY,
    SCHEDULE,
    SECTIONS,
    SUBJECT,
    Declarations,
    Section,
)
from pg_retention.policy_file.stored import Stored
from pg_retention.server import Row

# These two have their own turns: the record of what was declared, and a job outside the database.
_ORDINARY = [section for section in SECTIONS.values() if section not in (PATTERN, SCHEDULE)]


@dataclass(frozen=True)
class Request:
    declared: Declarations
    approval: str | None = None
    drop_missing: bool = False
    enabled: bool | None = None


@dataclass(frozen=True)
class Call:
    about: str
    function: str
    arguments: Row


class Calls:
    """Make each call before asking for the next, since what to drop depends on earlier ones."""

    def __init__(self, stored: Stored, request: Request) -> None:
        self._stored, self._request = stored, request
        self._spent = stored.approvals()

    def declarations(self) -> Iterator[Call]:
        # First, since a new tenant stops the policies around it until it is on record.
        yield from self._synchronise([PATTERN])
        yield from self._synchronise([s for s in _ORDINARY if not s.locks_tables])
        if self._request.drop_missing:
            # Again, to forget the dropped tenants whose declarations have just gone.
            yield from self._sets(PATTERN)
        if self._request.enabled is not None:
            yield Call("the switch", "set_enabled", {"enabled": self._request.enabled})

    def table_changes(self) -> Iterator[Call]:
        """The calls that block the application's writes, and so should come last."""
        yield from self._synchronise([s for s in _ORDINARY if s.locks_tables])

    def schedule(self) -> Call | None:
        """Return the call for pg_cron, unless its job is as the file says."""
        for keys in self._request.declared.get(SCHEDULE.key, ()):
            if not self._stored.server.result("is_scheduled", **keys):
                return Call(SCHEDULE.key, SCHEDULE.setter, keys)
        return None

    def _synchronise(self, sections: list[Section]) -> Iterator[Call]:
        for section in sections:
            if section is POLICY:
                # A table has room for one partition policy, so an old one must make way.
                old = [keys for keys in self._unwanted(POLICY) if keys["type"] == "partition"]
                yield from self._drops(POLICY, old)
            yield from self._sets(section)
            if section is SUBJECT:
                # One whose table was renamed would stop the declarations that follow.
                yield from self._thin(section)
        # The other drops come last, when whatever takes their place is there.
        for section in reversed(sections):
            yield from self._thin(section)

    def _thin(self, section: Section) -> Iterator[Call]:
        unwanted = self._unwanted(section)
        yield from self._drops(section, unwanted)
        # drop_link takes every link between two tables, and a subject may be spelled in two ways.
        if unwanted and section.shape == "list":
            yield from self._sets(section)

    def _unwanted(self, section: Section) -> list[Row]:
        request = self._request
        return self._stored.missing(section, request.declared) if request.drop_missing else []

    def _sets(self, section: Section) -> Iterator[Call]:
        stored, entries = self._stored, self._request.declared.get(section.key, [])
        rows = stored.server.rows(section.settled) if entries and section.settled else []
        settled = {stored.identity(section, row) for row in rows}
        for keys in _followed_first(section, entries):
            if keys and not (settled and stored.identity(section, keys) in settled):
                yield self._call(section, section.setter_of(keys), keys)

    def _drops(self, section: Section, entries: list[Row]) -> Iterator[Call]:
        made: list[Row] = []
        for keys in reversed(_followed_first(section, entries)):
            call = self._call(section, str(section.dropper), keys)
            if call.arguments not in made:
                made.append(call.arguments)
                yield call

    def _call(self, section: Section, function: str, keys: Row) -> Call:
        takes = self._stored.signatures[function].types
        arguments = keys | {"approval": self._request.approval or self._own_approval(section, keys)}
        return Call(
            section.about(keys), function, {k: v for k, v in arguments.items() if k in takes}
        )

    def _own_approval(self, section: Section, keys: Row) -> str | None:
        """An approval in the file was given for one change, and not for later edits."""
        approval: str | None = keys.get("approval")
        if (
            approval
            and (section.key, self._stored.identity(section, keys), approval.strip()) in self._spent
        ):
            return None
        return approval


def _followed_first(section: Section, entries: list[Row]) -> list[Row]:
    """Order policies so that each comes after those that its keep_as_long_as names."""
    if section is not POLICY:
        return entries
    by_name = {keys["name"]: keys for keys in entries}
    followed = {name: keys.get("keep_as_long_as", ()) for name, keys in by_name.items()}
    try:
        return [by_name[n] for n in TopologicalSorter(followed).static_order() if n in by_name]
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise Failure(f"keep_as_long_as goes round in a circle: {circle}") from None
