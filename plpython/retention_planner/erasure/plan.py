"""What one rule would do, once the rules before it have done their part."""

from __future__ import annotations

from ..base.sql import all_of, literal
from ..model.facts import Query, RemovalFacts
from ..model.relations import Step
from ..reports.plan import MAX_REMEMBERED_ROWS
from ..rules.cascade import Cascade
from ..rules.effects import Effect, by_table_and_action
from ..rules.removal_scope import RemovalScope
from ..rules.requested_rows import mark
from ..rules.row_sets import IDENTITY, Statement, fetched
from ..rules.verdict import HELD, PROTECTED, judge_for_report, owner_steps

_MOST_NAMED = 5


class RulePlan(Query):
    triggered: list[str]
    # All that could protect its rows.
    protectors: str
    most_remembered: int


class _Marking(Cascade):
    """Also notes, for each table, queries for the marks of the keys that are unset."""

    def __init__(self, statement: Statement, scope: RemovalScope) -> None:
        super().__init__(statement, scope)
        self.marks: dict[int, list[str]] = {}

    def unset(self, effect: Effect, parents: dict[Step, str]) -> None:
        for step, rows in parents.items():
            lose = all_of(fetched(step.target, effect.rows), self.statement.related(step, rows))
            self.marks.setdefault(effect.table.oid, []).extend(
                f"SELECT {mark('t', name)} {self.statement.scan(step.target, lose)}"
                for name in step.edge.unsets
            )


def _protectors(scope: RemovalScope) -> list[str]:
    changed = scope.changed_tables
    owners = [step.target for step in owner_steps(scope, changed)]
    minimums = [m for table in changed for m in scope.minimums_of(table)]
    minimums += [m for table in owners for m in scope.minimums_of(table) if m.children]
    routes = {route.name: route for route in scope.erasing[0].routes.all}
    changes = [(table, scope.written(table)) for table in scope.removed_from]
    changes += [(step.target, step.edge.unsets) for step in scope.steps_that("set_null")]
    awaited = [
        routes[stay.name]
        for stay in scope.stays
        if any(stay.on.family & t.family and not stay.allows(written) for t, written in changes)
    ]
    names = [
        *(f'minimum "{minimum.name}"' for minimum in minimums),
        *(f"the keep rule of {r.table.name}" for r in awaited if r.action == "keep"),
        *(f"rows of {step.target.name}" for step in scope.steps_that("protect")),
        *(f"rows of {r.table.name}" for r in awaited if r.action != "keep"),
    ]
    names = list(dict.fromkeys(names))
    return [*names[:_MOST_NAMED], *(["others"] if len(names) > _MOST_NAMED or not names else [])]


def rule_plan(facts: RemovalFacts) -> RulePlan:
    """A query for rows of retention._erasure_count, the rule's own table first."""
    scope = RemovalScope(facts)
    statement, route = scope.statement(without_given=True), scope.erasing[1]
    candidates = scope.selector.candidates(statement, scope.selector.everything)
    verdict = judge_for_report(statement, scope, candidates)
    cascade, rows = _Marking(statement, scope), list[str]()
    for (table, action), sets in by_table_and_action(cascade.follow(verdict.going)).items():
        places = " UNION ALL ".join(f"SELECT tableoid, ctid FROM {part} AS t" for part in sets)
        changed = statement.add("changed", places)
        first = statement.add("first", f"SELECT * FROM {changed} LIMIT {MAX_REMEMBERED_ROWS}")
        stayed, gone, marks = ["0", "0"], ["NULL::oid[]", "NULL::tid[]"], list[str]()
        if not rows:
            tests = (HELD, f"{PROTECTED} AND NOT {HELD}")
            stayed = [f"SELECT count(*) FROM {verdict.judged} WHERE {test}" for test in tests]
        if action == "clear":
            marks = [f"SELECT {mark('t', n)} FROM {first} AS t" for n in sorted(route.overwritten)]
        elif action == "set_null":
            marks = cascade.marks[table.oid]
        else:
            # Read twice, the set is materialized, and so gives both arrays the same order.
            gone = [f"ARRAY(SELECT {name} FROM {first})" for name in IDENTITY]
        fields = [
            f"{literal(scope.name_of(table))}::text, {literal(action)}::text",
            *(f"({n})::bigint" for n in (f"SELECT count(*) FROM {changed}", *stayed)),
            *gone,
            f"ARRAY({' UNION ALL '.join(marks)})" if marks else "NULL::bigint[]",
        ]
        rows.append(f"SELECT {', '.join(fields)}")
    return {
        "statement": statement.text("\nUNION ALL ".join(rows)),
        "triggered": [scope.name_of(t) for t in scope.changed_tables if t.has_triggers],
        "protectors": " or ".join(_protectors(scope)),
        "most_remembered": MAX_REMEMBERED_ROWS,
        **scope.needs(),
    }
