"""When one row goes under one policy, or what keeps it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ..base.sql import FALSE, TRUE, all_of, is_true, literal, operator
from ..model.catalog import Table
from ..model.facts import Needs, PolicyFact, RemovalFacts
from ..model.policy import Policy
from ..model.relations import Step
from ..purge.passes import VETOED
from ..rules.cascade import effects_of
from ..rules.effects import Effect, own_action
from ..rules.hold_coverage import holds_on, is_given, label
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import GIVEN, Statement, among, fetched, union
from ..rules.selectors import RANK, ByRank, known
from ..rules.spreading import spread
from ..rules.together import refers, with_referrers
from ..rules.verdict import HELD, PROTECTED, judge_for_report
from .expiry_time import ExpiryFacts, Timing

# Of the rows whose removal would take one row with it, the oldest this many are judged.
MAX_OWNERS = 20


class Queries(Needs):
    roots: str
    verdict: str
    action: str


def why_queries(facts: RemovalFacts, timing: ExpiryFacts, table: int) -> Queries | None:
    """Two queries about the row in $3 and $4; None if the policy cannot reach `table`."""
    scope = RemovalScope(facts)
    asked = scope.catalog.tables.get(table)
    reached = [t for t in scope.removed_from if asked and t.family & asked.family]
    if not reached:
        return None
    times = Timing(scope, timing)
    return {
        "roots": _roots(scope, times, reached),
        "verdict": _verdict(scope, times),
        "action": own_action(scope),
        **scope.needs(),
    }


def _roots(scope: RemovalScope, times: Timing, reached: Sequence[Table]) -> str:
    """The rows of the policy's table that are the given row, or whose removal would take it."""
    statement = scope.statement()
    seeds = {table: [statement.select(table, is_given(table))] for table in reached}
    up = [step.back for step in scope.steps_that("cascade")]
    roots = spread(statement, "root", seeds, up)[scope.table]
    return statement.text(
        "SELECT jsonb_build_object('rel', t.tableoid, 'tid', t.ctid)"
        f" {statement.scan(scope.table, fetched(scope.table, roots))}"
        f" ORDER BY {among(GIVEN)} DESC, {times.counts_from} LIMIT {MAX_OWNERS + 1}"
    )


def _same_as_given(statement: Statement, table: Table, names: Sequence[str]) -> str:
    return all_of(
        *(
            f"{column.expression.sql} {operator(column.operators, '=')}"
            f" (SELECT {column.expression.sql} {statement.scan(table, is_given(table))} LIMIT 1)"
            for column in map(table.column, names)
        )
    )


def _verdict(scope: RemovalScope, times: Timing) -> str:
    policy, table, statement = scope.policy, scope.table, scope.statement()
    selects = [statement.select(table, is_given(table))]
    if policy.group_by:
        selects.append(statement.select(table, _same_as_given(statement, table, policy.group_by)))
    # They are judged whatever their age, so that a hold shows before it makes a difference.
    members = statement.add("asked", union(selects))
    judged = judge_for_report(statement, scope, with_referrers(statement, scope, members)).judged
    effects = effects_of(statement, scope, members)
    touched: dict[Table, list[str]] = {}
    for effect in effects:
        touched.setdefault(effect.table, []).append(effect.rows)

    def of_given(value: str, rows: str) -> str:
        # In a compressed chunk, rows that are equal in every column have one place.
        return f"(SELECT {value} FROM {rows} AS t WHERE {among(GIVEN)} LIMIT 1)"

    narrowed = all_of(is_given(table), scope.selector.row_test, times.partition_has_expired)
    rank = "NULL"
    if isinstance(scope.selector, ByRank):
        narrowed = _same_as_given(statement, table, policy.per)
        rank = of_given(RANK, scope.selector.ranked(statement, narrowed))
    fields = {
        "held": of_given(HELD, judged),
        "protected": of_given(PROTECTED, judged),
        "expired": of_given("true", scope.selector.candidates(statement, narrowed)),
        "rank": rank,
        "holds": holds_on(statement, touched),
        "obstacles": _obstacles(statement, scope, effects),
        # Many drivers cannot read an infinity.
        "expires_at": f"nullif(max({times.expires_at}), 'infinity')",
        "passes": f"bool_and({is_true(policy.only_if.sql if policy.only_if else TRUE)})",
        "applies": f"bool_and({is_true(policy.applies(table))})",
        "keyed": f"bool_and({known(policy.group_by + policy.per + policy.order_by)})",
        "no_clock": f"bool_or({is_true(policy.no_clock(table))})",
    }
    pairs = ", ".join(f"'{name}', {value}" for name, value in fields.items())
    scan = statement.scan(table, fetched(table, members))
    return statement.text(f"SELECT jsonb_build_object({pairs}) {scan} HAVING count(*) > 0")


def _obstacles(statement: Statement, scope: RemovalScope, effects: Sequence[Effect]) -> str:
    """An array with a phrase for each relation that protects one of the rows."""
    selects = []
    for step in scope.steps:
        keeps = refers(scope, step)
        selects += [
            f"SELECT {literal(_obstacle(scope, step))}::text WHERE EXISTS"
            f" (SELECT FROM {effect.rows} AS t WHERE {statement.has_related(step, keeps)})"
            for effect in effects
            if effect.table is step.source and effect.action != "set_null" and keeps != FALSE
        ]
    return f"ARRAY({' UNION '.join(selects)} ORDER BY 1)" if selects else "'{}'::text[]"


def _obstacle(scope: RemovalScope, step: Step) -> str:
    referring = f"a row of {step.target.name} refers to {scope.name_of(step.source)}"
    referring += f" through {label(step.edge)}"
    if step.edge.action == "protect":
        return referring
    names = " or ".join(f'"{policy.name}"' for policy in scope.policies_removing(step.target))
    return f"{referring}, and policy {names} still keeps that row"


class Found(TypedDict):
    """What the verdict query returns."""

    held: bool | None
    protected: bool | None
    expired: bool | None
    rank: int | None
    obstacles: list[str]
    expires_at: str | None
    passes: bool
    applies: bool
    keyed: bool
    no_clock: bool


class Tried(TypedDict):
    # Why the last purge left this very row, if it did.
    reason: str | None
    cause: str | None
    # Why it left any.
    stuck_because: str | None


class Words(TypedDict):
    state: str
    reason: str
    # `holds` or `pause`. SQL adds those, since in SQL_ASCII JSON cannot carry users' text.
    ends_with: str | None
    expires_at: str | None


def why_in_words(
    policy: PolicyFact,
    found: Found | None,
    has_holds: bool,
    minimums: str | None,
    is_paused: bool,
    tried: Tried,
) -> Words:
    """Put what the verdict query found into words."""
    if not found:
        return {
            "ends_with": None,
            "state": "unknown",
            "reason": "the row changed meanwhile; ask again",
            "expires_at": None,
        }
    state, reason = _own_rule(Policy.of(policy), found)
    obstacles = "; ".join([*([minimums] if minimums else []), *found["obstacles"]])
    ends_with = None
    expires_at = found["expires_at"] if state in ("expired", "not_expired") else None
    if found["held"] and state != "cleared":
        state, reason = (
            "held",
            "kept by " + ("" if has_holds else "a hold that has just been released"),
        )
        ends_with = "holds"
    elif found["protected"] and state == "expired":
        state, reason = "protected", obstacles
    elif found["protected"]:
        reason += f"; at present {obstacles}"
    elif state == "expired" and tried["reason"]:
        state = "held" if tried["reason"] == "held" else "stuck"
        reason = f"the last purge left it: {tried['cause']}"
    elif state == "expired" and tried["stuck_because"] == VETOED:
        reason = "the next purge tries it, but at the last one a trigger kept expired rows"
    elif is_paused and state == "expired":
        reason, ends_with = "it has expired, but the policy is paused: ", "pause"
    return {"state": state, "reason": reason, "ends_with": ends_with, "expires_at": expires_at}


def _own_rule(policy: Policy, found: Found) -> tuple[str, str]:
    row = "a row of its group" if policy.group_by else "it"
    if found["expired"]:
        return "expired", "the next purge takes it"
    if not found["passes"]:
        return "excluded", f"{row} does not meet only_if"
    if not found["applies"]:
        return "cleared", "there is nothing left to clear"
    if not found["keyed"]:
        names = " or ".join(policy.group_by + policy.per + policy.order_by)
        return "excluded", f"its {names} is NULL"
    if policy.keep_newest and (found["rank"] or 0) <= policy.keep_newest:
        return "newest", f"it is number {found['rank']} of the newest {policy.keep_newest}"
    if found["no_clock"]:
        return "no_clock", f"{row} has no time in its clock"
    if policy.type == "partition":
        return "not_expired", "it stays until all of its partition has expired"
    newest = "the newest row of its group" if policy.group_by else "it"
    return "not_expired", f"{newest} has not expired yet"
