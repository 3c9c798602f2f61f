"""The plan's query: the verdict that a batch reaches, over a whole table and with no change."""

from __future__ import annotations

from typing import Any

from ..base.sql import identifier, literal, not_true
from ..model.facts import RemovalFacts
from ..rules.candidates import candidates, everything, new_statement
from ..rules.effects import Effect, in_own_turn, own_action, set_to_null
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement, among_any, fetched
from ..rules.verdict import HELD, PROTECTED, judge
from .plan_accuracy import depends_on_batches, subqueries

# Rows that one policy removes are handed to the next, to be left out of its counts. Past this many
# that would take too much memory, and the next one's counts are marked as estimates.
MAX_REMEMBERED_ROWS = 5_000_000

# Rows that an export fetches with one statement.
_LISTED_AT_ONCE = 5000

_BYTES = '"#bytes"'
_CLOCK = '"#clock"'


def effects_of(statement: Statement, scope: RemovalScope, going: str) -> list[Effect]:
    """Every set of rows that removing `going` would change, each row in one set only."""
    table, cascades = scope.table, scope.steps_that("cascade")
    reach = statement.spread("removed", {table: [statement.subset(table, going)]}, cascades)
    effects: list[Effect] = []
    earlier: list[tuple[Any, str]] = []
    for other, rows in reach.items():
        first_time = not_true(among_any(other, earlier))
        if other is not table:
            effects.append(
                Effect(other, "cascade", f"({statement.subset(other, rows, first_time)})")
            )
        elif any(step.target is table for step in cascades):
            for action, test in (
                ("delete", in_own_turn(scope)),
                ("cascade", not_true(in_own_turn(scope))),
            ):
                select = statement.select(table, fetched(table, rows), test)
                effects.append(Effect(table, action, statement.add("removed", select)))
        else:
            effects.append(Effect(table, own_action(scope), going))
        earlier.append((other, rows))
    return effects + set_to_null(statement, scope, earlier)


def _by_clock(statement: Statement, scope: RemovalScope, also: tuple[str, ...]) -> tuple[str, str]:
    """The set of candidates, and a query that counts the rows with no clock."""
    policy, table, clock = scope.policy, scope.table, scope.policy.clock
    is_by_clock_alone = not (policy.group_by or policy.keep_newest or policy.row_keep)
    if clock and clock.value.reads and policy.cutoff and is_by_clock_alone:
        # No index serves a subquery, so it runs once for each row and both tests share it.
        fields = (*also, f"{clock.value.sql} AS {_CLOCK}")
        timed = statement.add("timed", statement.select(table, policy.applies(table), also=fields))
        stored = clock.read_from(f"t.{_CLOCK}")
        old = f"SELECT * FROM {timed} AS t WHERE {stored.before(policy.cutoff)}"
        missing = f"SELECT count(*) FROM {timed} AS t WHERE {stored.missing}"
        return statement.add("candidate", old), missing
    missing = f"SELECT count(*) {statement.scan(table, policy.no_clock(table))}" if clock else "0"
    return candidates(statement, scope, everything(scope), also), missing


def plan_query(facts: RemovalFacts, after_others: bool, remember: bool) -> dict[str, Any]:
    """Return a query for rows of retention._count.

    `after_others` leaves out the rows in $3 and $4; `remember` returns the rows that would go.
    """
    scope = RemovalScope(facts)
    policy, table = scope.policy, scope.table
    statement = new_statement(scope, without_given=after_others)
    sizes = [
        f"coalesce(pg_catalog.pg_column_size(t.{identifier(c)}), 0)"
        for c in (*policy.columns, *policy.set_to)
    ]
    also = (f"{' + '.join(sizes)} AS {_BYTES}",) if sizes else ()
    expired, no_clock = _by_clock(statement, scope, also)
    verdict = judge(statement, scope, expired)
    own, *others = effects_of(statement, scope, verdict.going)

    def row(effect: Effect, affected: str, *rest: str) -> str:
        remembered = "NULL::oid[], NULL::tid[]"
        source = ""
        if remember and effect.action in ("delete", "cascade"):
            rows = f"SELECT tableoid, ctid FROM {effect.rows} AS t LIMIT {MAX_REMEMBERED_ROWS}"
            remembered = "gone.*"
            source = (
                ", (SELECT pg_catalog.array_agg(tableoid), pg_catalog.array_agg(ctid)"
                f" FROM ({rows}) AS t) AS gone"
            )
        fields = ", ".join(f"({value})::bigint" for value in (affected, *rest))
        return (
            f"SELECT {_heading(scope, effect)}, counts.*, {remembered}"
            f" FROM (SELECT {fields}{f' FROM {verdict.judged} AS t' if effect is own else ''})"
            f" AS counts{source}"
        )

    def count(rows: str) -> str:
        return f"SELECT count(*) FROM {rows} AS t"

    held = f"count(*) FILTER (WHERE {HELD})"
    protected = f"count(*) FILTER (WHERE {PROTECTED} AND NOT {HELD})"
    rows = [
        row(
            own,
            f"count(*) - {held} - {protected}" if own.rows == verdict.going else count(own.rows),
            held,
            protected,
            no_clock,
            f"coalesce(sum({_BYTES}) FILTER (WHERE NOT {HELD}), 0)" if sizes else "NULL",
        ),
        *(row(effect, count(effect.rows), "0", "0", "0", "NULL") for effect in others),
    ]
    return {
        "statement": statement.text("\nUNION ALL ".join(rows)),
        "estimate": depends_on_batches(scope),
        "most_remembered": MAX_REMEMBERED_ROWS,
        "judged": sorted({table.root, *(step.target.root for step in scope.steps)}),
        "reads": sorted({name for e in subqueries(scope) for name in e.reads}),
        **scope.needs(),
    }


def export_query(facts: RemovalFacts, after_others: bool) -> dict[str, Any]:
    """Like `plan`, but each row of retention._count names a few rows of one table or partition."""
    scope = RemovalScope(facts)
    statement = new_statement(scope, without_given=after_others)
    verdict = judge(statement, scope, candidates(statement, scope, everything(scope)))
    chunk = f"pg_catalog.row_number() OVER () / {_LISTED_AT_ONCE} AS chunk"
    rows = [
        f"SELECT {_heading(scope, effect)}, count(*), 0::bigint, 0::bigint, 0::bigint, 0::bigint,"
        " ARRAY[t.tableoid], pg_catalog.array_agg(t.ctid)"
        f" FROM (SELECT t.tableoid, t.ctid, {chunk} FROM {effect.rows} AS t) AS t"
        " GROUP BY t.tableoid, t.chunk"
        for effect in effects_of(statement, scope, verdict.going)
    ]
    return {"statement": statement.text("\nUNION ALL ".join(rows)), **scope.needs()}


def _heading(scope: RemovalScope, effect: Effect) -> str:
    name = literal(scope.name_of(effect.table))
    return f"{name}::text, {effect.table.oid}::oid, '{effect.action}'::text"
