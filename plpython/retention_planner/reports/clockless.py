"""Policies that can never take most of their rows, since those lack a clock or a key.

No catalog tells a clock that has not started from one that never will. So such rows are a stall,
until the policy's only_if leaves them out.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..base.sql import FALSE, TRUE, all_of, any_of, columns, identifier, is_true, literal, not_true
from ..model.clock import EPOCH, TEXTS, Clock
from ..model.expression import Expression, checked_expression
from ..model.facts import Query, RemovalFacts
from ..model.policy import Policy
from ..model.relations import stored_in
from ..model.time_key import ID_KINDS
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, among_groups
from ..rules.selectors import known
from .findings import ERROR, Finding, finding
from .sampling import BLOCKS_READ, ROWS_JUDGED, sampled_table

_DELETION = ("delet", "discard", "remov", "trash", "archiv", "deactivat", "revok")
_CLOCK, _WEIGHT = 't."#clock"', '"#weight"'
# A purge leaves mostly the rows without a clock. So those that it has lately `removed` count too.
_COUNTS = ("seen", "keyless", "absent", "unset", "garbled", "removed")
# A share of fewer rows than this says little about the table.
FEWEST_ROWS = 100

# As they were written in the declaration.
Arguments = Mapping[str, object]


class Stall(NamedTuple):
    # True if the finding applies.
    test: str
    finding: Finding


class Check(Query):
    """Its statement returns a JSON object of counts, which can be added up over shards."""

    # A query for the places in `findings` that apply. $1 has the counts, and "removed".
    verdict: str
    findings: list[Finding]
    # Whether it could read far more than its sample, for want of an index.
    looks_up: bool


def clock_check(
    facts: RemovalFacts, arguments: Arguments, blocks: int, defaults: list[str], is_thorough: bool
) -> Check | None:
    """`defaults` are a partition policy's default partitions.

    If `is_thorough`, the whole table is read where a sample finds too few of the policy's rows.
    """
    scope = RemovalScope(facts)
    statement, policy = scope.statement(), scope.policy
    stalls = _stalls(_Wording(scope, arguments, defaults))
    if not stalls or (not is_thorough and _may_take_any_time(policy)):
        return None
    counts = _counts(statement, scope, blocks, is_thorough)
    found = ", ".join(f"CASE WHEN {stall.test} THEN {n} END" for n, stall in enumerate(stalls))
    given = ", ".join(f"{name} numeric" for name in _COUNTS)
    return {
        "statement": statement.text(f"SELECT pg_catalog.to_jsonb(c) FROM {counts} AS c"),
        "verdict": f"SELECT unnest(ARRAY[{found}]) FROM jsonb_to_record($1) AS c ({given})",
        "findings": [stall.finding for stall in stalls],
        "looks_up": bool(policy.group_by) or scope.has_read_unlocked_rows or _is_dear(policy),
        **scope.needs(),
    }


def clock_stalls(
    statement: Statement, scope: RemovalScope, arguments: Arguments, blocks: int
) -> list[Stall]:
    """The tests of `clock_check` as part of another statement, by the rows that are there alone."""
    stalls = _stalls(_Wording(scope, arguments, ()))
    if not stalls:
        return []
    counts = f"{_counts(statement, scope, blocks, is_thorough=False)}, (SELECT 0 AS removed) AS r"
    return [Stall(f"(SELECT {test} FROM {counts})", found) for test, found in stalls]


def _stalls(wording: _Wording) -> list[Stall]:
    """Each test reads `_COUNTS`."""
    policy = wording.scope.policy
    stalls = list(_of_clock(policy, policy.clock, wording)) if policy.clock else []
    if keys := _nullable_keys(wording.scope):
        stalls.append(Stall("2 * keyless > seen + removed", wording.keyless(keys)))
    return stalls


def _counts(statement: Statement, scope: RemovalScope, blocks: int, is_thorough: bool) -> str:
    """A set of one row, with estimates for the whole table."""
    policy, table, clock = scope.policy, scope.table, scope.policy.clock
    rows = _sample(statement, scope, blocks, is_thorough)
    tests = {"seen": TRUE, "keyless": not_true(known(_nullable_keys(scope)))}
    tests.update(_kinds_of_missing(clock) if clock else {})
    if clock and policy.group_by:
        # One row without a clock keeps all of its group.
        is_member = statement.members(table, policy.group_by, rows)
        mates = statement.add(
            "mate", _select(scope, f"{table.name} AS t", is_member, clock.missing)
        )
        for name in _kinds_of_missing(clock):
            such = f"(SELECT * FROM {mates} AS t WHERE {tests[name]})"
            tests[name] = among_groups(table, policy.group_by, such)
    each = (
        f"coalesce(sum({_WEIGHT}) FILTER (WHERE {t}), 0) AS {name}" for name, t in tests.items()
    )
    return statement.add("clockless", f"SELECT {', '.join(each)} FROM {rows} AS t")


def wrong_unit(scope: RemovalScope, blocks: int) -> list[Stall]:
    """The one test that is cheap enough for each call of `status`."""
    policy, clock = scope.policy, scope.policy.clock
    if not (clock and clock.unit) or clock.value.reads:
        return []
    is_garbled = all_of(_is_written(clock), clock.missing)
    counted = all_of(
        policy.applies(scope.table), scope.not_kept, any_of(is_garbled, not_true(clock.missing))
    )
    test = (
        f"(SELECT 2 * count(*) FILTER (WHERE {is_true(is_garbled)}) > count(*)"
        f" FROM {sampled_table(scope.table, blocks)} WHERE {counted})"
    )
    return [Stall(test, _Wording(scope, {}, ()).garbled(clock))]


def _select(scope: RemovalScope, source: str, *tests: str, weight: str = "1") -> str:
    """The keys and the clock of the rows that the policy is about."""
    policy, table, clock = scope.policy, scope.table, scope.policy.clock
    fields = ["t.ctid", columns("t", _keys(policy)), clock and f'{clock.value.sql} AS "#clock"']
    fields.append(f"{weight} AS {_WEIGHT}")
    where = all_of(*tests, policy.applies(table), not_true(scope.held(table)), _is_its_own(scope))
    return f"SELECT {', '.join(filter(None, fields))} FROM {source} WHERE {where}"


def _sample(statement: Statement, scope: RemovalScope, blocks: int, is_thorough: bool) -> str:
    policy, whole = scope.policy, f"{scope.table.name} AS t"
    sampled = sampled_table(scope.table, blocks)
    rows = statement.add("timed", _weighed(scope, sampled, max(blocks / BLOCKS_READ, 1)))
    if not is_thorough or blocks <= BLOCKS_READ:
        return rows
    # The clock's index tells at once if there is nothing to find.
    lacks = any_of(policy.no_clock(scope.table), not_true(known(_nullable_keys(scope))))
    is_needed = statement.add(
        "needed",
        f"SELECT FROM {whole} WHERE (SELECT count(*) FROM {rows}) < {FEWEST_ROWS}"
        f" AND {all_of(lacks, policy.applies(scope.table))} LIMIT 1",
    )
    every = _weighed(scope, whole, 1, f"EXISTS (TABLE {is_needed})")
    return statement.add(
        "timed", f"SELECT * FROM {rows} WHERE NOT EXISTS (TABLE {is_needed}) UNION ALL ({every})"
    )


def _weighed(scope: RemovalScope, source: str, weight: float, *tests: str) -> str:
    """The policy's rows, or some if they are dear to judge, each with how many it stands for."""
    if not (scope.policy.group_by or _is_dear(scope.policy)):
        # OFFSET has the clock computed once for each row.
        return f"{_select(scope, source, *tests, weight=f'{weight}::numeric')} OFFSET 0"
    stands_for = f"{weight} * greatest(count(*) OVER () / {ROWS_JUDGED}.0, 1)"
    some = f"ORDER BY hashtid(t.ctid) LIMIT {ROWS_JUDGED}"
    return f"{_select(scope, source, *tests, weight=stands_for)} {some}"


def _keys(policy: Policy) -> list[str]:
    """A row stays if one of these is NULL."""
    return list(dict.fromkeys((*policy.group_by, *policy.per, *policy.order_by)))


def _nullable_keys(scope: RemovalScope) -> list[str]:
    return [name for name in _keys(scope.policy) if not scope.table.column(name).not_null]


def _is_dear(policy: Policy) -> bool:
    return any(
        e and (e.reads or e.calls) for e in (policy.only_if, policy.clock and policy.clock.value)
    )


def _may_take_any_time(policy: Policy) -> bool:
    """EXPLAIN cannot tell how long a function takes, and holds may be waiting for a declaration."""
    expressions = (policy.only_if, policy.clock and policy.clock.value)
    return any(e and (e.calls or e.is_volatile) for e in expressions)


def _is_its_own(scope: RemovalScope) -> str:
    """A partition policy has no only_if. It leaves a partition to a delete policy of its own."""
    if scope.policy.type != "partition":
        return TRUE
    others = (p for p in scope.policies_removing(scope.table) if p.type == "delete")
    theirs = (stored_in("t", scope.table, scope.catalog.oids_of(p.table)) for p in others)
    return not_true(any_of(FALSE, *theirs))


def _kinds_of_missing(clock: Clock) -> dict[str, str]:
    """A value that is `unset` means "not yet", and a `garbled` one was meant as a time."""
    read = clock.read_from(_CLOCK)
    return {
        "absent": f"{_CLOCK} IS NULL",
        "unset": all_of(
            not_true(any_of(_has_begun(read, _CLOCK), _is_written(read))), read.missing
        ),
        "garbled": all_of(is_true(_is_written(read)), read.missing),
    }


def _is_written(clock: Clock) -> str:
    return f"({clock.is_written})" if clock.unit else _has_begun(clock, clock.value.sql)


def _has_begun(clock: Clock, value: str) -> str:
    """Not true for NULL, for zero and for the placeholders before it."""
    if not clock.unit:
        return f"{value} > '1970-01-02'"
    if clock.unit in ID_KINDS:
        return f"{value} > {clock.constant(EPOCH)}"
    return f"{value} >= '1971'" if clock.value.type in TEXTS else f"{value} > 0"


def _is_soft_delete(policy: Policy, clock: Clock) -> bool:
    """A row with no deleted_at is in use, unless an only_if like is_deleted says that it is not."""
    said = policy.only_if.sql if policy.only_if else ""
    return _speaks_of_deletion(clock.value.column or "") and not _speaks_of_deletion(said)


def _speaks_of_deletion(text: str) -> bool:
    return any(stem in text.lower() for stem in _DELETION)


def _of_clock(policy: Policy, clock: Clock, wording: _Wording) -> Iterator[Stall]:
    """At most one of them applies."""
    is_garbled = "2 * garbled > seen - unset" if not policy.group_by else "2 * garbled > seen"
    yield Stall(is_garbled, wording.garbled(clock))
    if _is_soft_delete(policy, clock):
        return
    is_unset = f"NOT {is_garbled} AND 2 * (garbled + unset) > seen + removed"
    # Leaving out the NULLs is enough if most of the other rows have a time.
    is_absent = "2 * (garbled + unset - absent) <= seen - absent"
    written = wording.written(clock.value, "clock", "expires_at")
    yield Stall(f"{is_unset} AND {is_absent}", wording.unset(clock, f"{written} IS NOT NULL"))
    yield Stall(f"{is_unset} AND NOT {is_absent}", wording.unset(clock, _has_begun(clock, written)))


class _Wording(NamedTuple):
    scope: RemovalScope
    arguments: Arguments
    defaults: Sequence[str]

    def written(self, expression: Expression, *names: str) -> str:
        """An expression as its author wrote it, in a form that others can be joined to."""
        if expression.column:
            return expression.sql
        text = next(str(self.arguments[name]) for name in names if name in self.arguments)
        return f"({checked_expression(text, names[0]).strip()})"

    def garbled(self, clock: Clock) -> Finding:
        unit = f' as "{clock.unit}"' if clock.unit else ""
        mend = "mend the values, or declare another clock, clock_unit or only_if"
        shown = ", ".join(f"t.{identifier(name)}" for name in clock.value.columns)
        such = all_of(_is_written(clock), clock.missing)
        look = f"SELECT {shown} FROM {self.scope.table.name} AS t WHERE {such} LIMIT 10;"
        return self._finding(self._clock(f"cannot be read{unit}"), mend, look)

    def unset(self, clock: Clock, condition: str) -> Finding:
        cause = self._clock("is not set")
        if self.scope.policy.type == "partition":
            mend = "give their partition a delete policy, by another clock if they should go"
            return self._finding(cause, mend, self._policies_for_defaults(clock, condition))
        return self._unless_meant(cause, "declare a clock that they have", condition)

    def keyless(self, keys: list[str]) -> Finding:
        policy = self.scope.policy
        verb = "groups" if policy.group_by else "ranks"
        cause = f'{" or ".join(map(identifier, keys))}, by which policy "{policy.name}" {verb},'
        condition = " AND ".join(known([key]) for key in keys)
        return self._unless_meant(f"{cause} is NULL", "declare other columns", condition)

    def _clock(self, fault: str) -> str:
        policy = self.scope.policy
        where = " for some member of the group" if policy.group_by else ""
        return f'the clock of policy "{policy.name}" {fault}{where}'

    def _finding(self, cause: str, mend: str, fix: str | None) -> Finding:
        name = self.scope.table.name
        return finding(
            ERROR, name, f"{cause} in most rows of {name}, so they never expire; {mend}", fix
        )

    def _unless_meant(self, cause: str, otherwise: str, condition: str) -> Finding:
        policy = self.scope.policy
        changed = {"only_if": condition}
        if policy.only_if:
            before = self.written(policy.only_if, "only_if")
            changed = {"only_if": f"{before} AND {condition}", "approval": "REFERENCE"}
        fix = _declaration(
            policy.type, policy.name, policy.table.name, {**self.arguments, **changed}
        )
        mend = f"{otherwise}, or if they are meant to stay, add to only_if: {condition}"
        return self._finding(cause, mend, fix)

    def _policies_for_defaults(self, clock: Clock, condition: str) -> str | None:
        name = self.scope.policy.name
        arguments = {
            "clock": self.arguments["clock"],
            "clock_unit": self.arguments.get("clock_unit"),
            "time_zone": clock.zone if clock.uses_zone else None,
            "keep_as_long_as": [name],
            "only_if": condition,
        }
        lines = (_declaration("delete", table, table, arguments) for table in self.defaults)
        return "\n".join(lines) or None


def _declaration(kind: str, name: str, table: str, arguments: Arguments) -> str:
    named = ", ".join(f"{key} => {_constant(v)}" for key, v in arguments.items() if v is not None)
    return (
        f"SELECT retention.set_{kind}_policy({literal(name)}, {literal(table)}, {named});"
        " -- only if those rows are meant to stay"
    )


def _constant(value: object) -> str:
    if isinstance(value, list):
        return f"ARRAY[{', '.join(map(_constant, value))}]::text[]"
    return literal(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
