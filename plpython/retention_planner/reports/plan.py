"""The plan's query: the verdict that a batch reaches, over a whole table and with no change."""

from __future__ import annotations

from ..base.sql import identifier, literal
from ..model.facts import Query, RemovalFacts
from ..model.policy import Policy
from ..model.relations import Step
from ..rules.cascade import effects_of
from ..rules.effects import Effect, by_table_and_action
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import IDENTITY, Statement
from ..rules.verdict import HELD, PROTECTED, judge, judge_for_report
from .plan_accuracy import depends_on_batches, subqueries

# Rows that one policy removes are handed to the next, to be left out of its counts. Past this many
# that would take too much memory, and the next one's counts are marked as estimates.
MAX_REMEMBERED_ROWS = 5_000_000

# Rows that an export fetches with one statement.
_LISTED_AT_ONCE = 5000

_BYTES = '"#bytes"'
_CLOCK = '"#clock"'


def _lines(statement: Statement, scope: RemovalScope, going: str) -> list[Effect]:
    """One effect for each table and action, the policy's own first."""
    lines = []
    for (table, action), sets in by_table_and_action(effects_of(statement, scope, going)).items():
        places = " UNION ALL ".join(f"SELECT tableoid, ctid FROM {rows} AS t" for rows in sets)
        lines.append(Effect(table, action, f"({places})" if len(sets) > 1 else sets[0]))
    return lines


def _by_clock(statement: Statement, scope: RemovalScope, also: tuple[str, ...]) -> tuple[str, str]:
    """The set of candidates, and a query that counts the rows with no clock."""
    policy, table, clock = scope.policy, scope.table, scope.policy.clock
    is_by_clock_alone = scope.selector.is_by_row and not policy.row_keep
    if clock and clock.value.reads and policy.cutoff and is_by_clock_alone:
        # No index serves a subquery, so it runs once for each row and both tests share it.
        fields = (*also, f"{clock.value.sql} AS {_CLOCK}")
        timed = statement.add("timed", statement.select(table, policy.applies(table), also=fields))
        stored = clock.read_from(f"t.{_CLOCK}")
        old = f"SELECT * FROM {timed} AS t WHERE {stored.before(policy.cutoff)}"
        missing = f"SELECT count(*) FROM {timed} AS t WHERE {stored.missing}"
        return statement.add("candidate", old), missing
    missing = f"SELECT count(*) {statement.scan(table, policy.no_clock(table))}" if clock else "0"
    return scope.selector.candidates(statement, scope.selector.everything, also), missing


class PlanQuery(Query):
    # Why the counts may differ from the purge's.
    estimate: str | None
    # A policy that could free protected rows later in the same purge.
    freed_by: str | None
    # The policies that overwrite a column by which this one selects its rows.
    overwritten_by: list[str]
    # The changed tables that have triggers.
    triggered: list[str]
    most_remembered: int
    # The tables whose rows decide the counts, and those that a subquery reads.
    judged: list[int]
    reads: list[str]


def plan_query(
    facts: RemovalFacts, underestimated: list[int], after_others: bool, remember: bool
) -> PlanQuery:
    """Return a query for rows of retention._count.

    `after_others` leaves out the rows in $3 and $4; `remember` returns the rows that would go.
    """
    scope = RemovalScope(facts, underestimated=underestimated)
    policy, table = scope.policy, scope.table
    statement = scope.statement(without_given=after_others)
    sizes = [
        f"coalesce(pg_catalog.pg_column_size(t.{identifier(c)}), 0)"
        for c in (*policy.columns, *policy.set_to)
    ]
    also = (f"{' + '.join(sizes)} AS {_BYTES}",) if sizes else ()
    expired, no_clock = _by_clock(statement, scope, also)
    verdict = judge_for_report(statement, scope, expired)
    own, *others = _lines(statement, scope, verdict.going)

    def row(effect: Effect, source: str, *counts: str) -> str:
        remembered = ["NULL::oid[]", "NULL::tid[]"]
        if remember and effect.action in ("delete", "cascade"):
            # Read twice, the set is materialized, and so gives both arrays the same order.
            first = f"SELECT tableoid, ctid FROM {effect.rows} AS t LIMIT {MAX_REMEMBERED_ROWS}"
            gone = statement.add("gone", first)
            remembered = [f"ARRAY(SELECT {name} FROM {gone})" for name in IDENTITY]
        fields = [_heading(scope, effect), *(f"({n})::bigint" for n in counts), *remembered]
        return f"SELECT {', '.join(fields)} FROM {source} AS t"

    held = f"count(*) FILTER (WHERE {HELD})"
    protected = f"count(*) FILTER (WHERE {PROTECTED} AND NOT {HELD})"
    going = f"count(*) - {held} - {protected}"
    rows = [
        row(
            own,
            verdict.judged,
            going if own.rows == verdict.going else f"SELECT count(*) FROM {own.rows} AS t",
            held,
            protected,
            no_clock,
            f"coalesce(sum({_BYTES}) FILTER (WHERE NOT ({HELD} OR {PROTECTED})), 0)"
            if sizes
            else "NULL",
        ),
        *(row(effect, effect.rows, "count(*)", "0", "0", "0", "NULL") for effect in others),
    ]
    return {
        "statement": statement.text("\nUNION ALL ".join(rows)),
        "estimate": depends_on_batches(scope),
        "freed_by": min((p.name for s in scope.steps for p in _freeing(scope, s)), default=None),
        "overwritten_by": [p.name for p in scope.policies_overwriting(table, policy.columns_read)],
        "triggered": [scope.name_of(t) for t in scope.changed_tables if t.has_triggers],
        "most_remembered": MAX_REMEMBERED_ROWS,
        "judged": sorted({table.root, *(step.target.root for step in scope.steps)}),
        "reads": sorted({name for e in subqueries(scope) for name in e.reads}),
        **scope.needs(),
    }


def _freeing(scope: RemovalScope, step: Step) -> list[Policy]:
    """The policies that take the step's children, even through a link, or clear their key."""
    edges = scope.graph.edges_into(step.target) if step.edge.waits else ()
    linked = (edge.parent.table for edge in edges if edge.action == "cascade" and not edge.waits)
    return [
        *scope.must_go_first(step),
        *(p for table in linked for p in scope.policies_removing(table) if p is not scope.policy),
        *scope.policies_overwriting(step.target, step.edge.child.columns),
    ]


def export_query(facts: RemovalFacts, after_others: bool) -> Query:
    """Like `plan_query`, but each row of retention._count names a few rows of one table."""
    scope = RemovalScope(facts)
    statement = scope.statement(without_given=after_others)
    verdict = judge(
        statement, scope, scope.selector.candidates(statement, scope.selector.everything)
    )
    chunk = f"pg_catalog.row_number() OVER () / {_LISTED_AT_ONCE} AS chunk"
    rows = [
        f"SELECT {_heading(scope, effect)}, count(*), 0::bigint, 0::bigint, 0::bigint, 0::bigint,"
        " ARRAY[t.tableoid], pg_catalog.array_agg(t.ctid)"
        f" FROM (SELECT t.tableoid, t.ctid, {chunk} FROM {effect.rows} AS t) AS t"
        " GROUP BY t.tableoid, t.chunk"
        for effect in _lines(statement, scope, verdict.going)
    ]
    return {"statement": statement.text("\nUNION ALL ".join(rows)), **scope.needs()}


def _heading(scope: RemovalScope, effect: Effect) -> str:
    name = literal(scope.name_of(effect.table))
    return f"{name}::text, {effect.table.oid}::oid, '{effect.action}'::text"
