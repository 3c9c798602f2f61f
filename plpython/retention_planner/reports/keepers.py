"""A search of a whole table for late rows whose children will never let them go."""

from __future__ import annotations

from datetime import timedelta
from typing import TypedDict

from ..base.errors import Refusal
from ..base.sql import FALSE, TRUE, all_of, any_of, identifier, is_true, not_true
from ..model.catalog import Table
from ..model.facts import Query, RemovalFacts
from ..model.policy import Policy
from ..model.relations import Step, by_target, reachable, stored_in
from ..purge import chains
from ..rules.hold_scope import HoldScope
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import GIVEN, Statement, among, union_all
from ..rules.spreading import along
from ..rules.verdict import judge
from .findings import ERROR, Finding
from .overdue import late_rows_below, waited_for
from .rings import is_in_ring, returns
from .stalls import chain_finding, keeper_finding, keeping_steps, ring_finding

# So many children of one relation are passed on to a statement of their own policy's author.
MOST_CHILDREN = 1_000_000

_PLACES = "pg_catalog.array_agg(t.tableoid), pg_catalog.array_agg(t.ctid)"


class Suspect(TypedDict):
    """A relation whose children may stay for ever."""

    finding: Finding
    # Each returns, as a retention._keeping, the given children that one policy never takes.
    sieves: list[Query]


class Search(Query):
    """Its statement returns a retention._keeping for each suspect that has children."""

    suspects: list[Suspect]


def keeper_search(facts: RemovalFacts, late_seconds: float, readable: list[int]) -> Search | None:
    """None if no child can stay for ever. The policy's author may read the `readable` tables."""
    scope = RemovalScope(facts)
    statement = scope.statement()
    suspects: list[Suspect] = []
    conditions: list[tuple[Step, str]] = []
    for step, policies in keeping_steps(scope):
        untaken, sieves = _never_taken(scope, step, policies)
        keeps = all_of(
            scope.still_kept(step) if step.edge.waits else TRUE,
            not_true(_has_owner_that_goes(statement, scope, step, readable)),
        )
        if (condition := all_of(untaken, keeps)) != FALSE:
            conditions.append((step, condition))
            finding = keeper_finding(scope, step, policies, ERROR)
            suspects.append({"finding": finding, "sieves": sieves})
        in_ring = is_in_ring(statement, scope, step, readable) if policies else FALSE
        if (condition := all_of(in_ring, keeps)) != FALSE:
            conditions.append((step, condition))
            suspects.append({"finding": ring_finding(scope, step), "sieves": []})
    late = timedelta(seconds=late_seconds)
    if scope.policy.cutoff:
        # Nobody knows whether a chain will stop growing. It is given one more period to do so.
        period = scope.policy.as_of - scope.policy.cutoff
        for step in chains.links(scope):
            is_old = all_of(scope.selector.row_test, waited_for(scope, period + late))
            conditions.append((step, all_of(is_old, scope.not_kept)))
            suspects.append({"finding": chain_finding(scope, step), "sieves": []})
    if not suspects:
        return None
    rows = scope.selector.candidates(statement, scope.selector.everything)
    verdict = judge(statement, scope, rows)
    reach = late_rows_below(statement, scope, verdict.judged, waited_for(scope, late))
    selects = []
    for place, (step, condition) in enumerate(conditions):
        scan = statement.scan(step.target, statement.related(step, reach[step.source]), condition)
        children = statement.add("keeping", f"SELECT t.tableoid, t.ctid {scan}")
        most = MOST_CHILDREN if suspects[place]["sieves"] else 1
        first = f"SELECT * FROM {children} LIMIT {most}"
        selects.append(f"SELECT {place}, {_PLACES} FROM ({first}) AS t HAVING count(*) > 0")
    if scope.policy.keep_newest and (own_keys := chains.keys_to_itself(scope)):
        # These rows count as free, but a batch takes only the versions of its own keys.
        in_ring = returns(statement, scope.table, [step.back for step in own_keys])
        first = f"SELECT * FROM {verdict.going} AS t WHERE {in_ring} LIMIT 1"
        selects.append(f"SELECT {len(suspects)}, {_PLACES} FROM ({first}) AS t HAVING count(*) > 0")
        suspects.append({"finding": ring_finding(scope, own_keys[0]), "sieves": []})
    text = statement.text(" UNION ALL ".join(selects))
    return {"statement": text, "suspects": suspects, **scope.needs()}


def _has_owner_that_goes(
    statement: Statement, scope: RemovalScope, keeping: Step, readable: list[int]
) -> str:
    """True for a child `t` with an owner that a policy can remove, at any height.

    Where that cannot be told, it is assumed. The owners are walked from row to row, because
    PostgreSQL's memory doubles with each level of nested EXISTS tests.
    """
    tables, steps = [keeping.target], []
    for table in tables:
        for step in scope.graph.parents(table):
            # Such an owner waits for the row's own policy, and so is no other way for it to go.
            waits = step.edge.waits and scope.policies_removing(table)
            if step.edge.action == "cascade" and step.edge != keeping.edge and not waits:
                steps.append(step)
                if step.target not in tables:
                    tables.append(step.target)
    goes = {step: _can_go(scope, step) for step in steps}
    below = {table: [step.source for step in into] for table, into in by_target(steps).items()}
    on_the_way = reachable((step.source for step in steps if goes[step] != FALSE), below)
    useful = [step for step in steps if goes[step] != FALSE or step.target in on_the_way]
    moves = [
        f"SELECT {tables.index(step.target)}, t.tableoid, t.ctid, {is_true(goes[step])}"
        f" {along(statement, step)} AND known.n = {tables.index(step.source)}"
        if step.target.oid in readable
        else "SELECT known.n, known.tableoid, known.ctid, true"
        f" WHERE known.n = {tables.index(step.source)}"
        for step in useful
    ]
    if not moves:
        return FALSE
    return (
        "EXISTS (WITH RECURSIVE owners AS (SELECT 0 AS n, t.tableoid, t.ctid, false AS goes UNION"
        f" SELECT moved.* FROM owners AS known, LATERAL ({union_all(moves)} OFFSET 0) AS moved)"
        " SELECT FROM owners WHERE goes)"
    )


def _can_go(scope: RemovalScope, step: Step) -> str:
    """True for a row `t` of the step's target that its own policy may take one day."""
    policies = scope.policies_removing(step.target)
    untaken, sieves = _never_taken(scope, step, policies)
    return TRUE if sieves or any(p.keep_newest for p in policies) else not_true(untaken)


def _never_taken(
    scope: RemovalScope, step: Step, policies: list[Policy]
) -> tuple[str, list[Query]]:
    """A test of a child `t`, and a sieve for each policy whose test needs its author's rights."""
    tests, sieves = [], []
    for policy in policies:
        try:
            policy.check_fits(step.target)
        except Refusal:
            # That policy is broken, which shows by itself.
            return FALSE, []
        leaves = _leaves(policy, step.target)
        is_foreign = policy.author != scope.policy.author
        if leaves not in (TRUE, FALSE) and any(
            e.calls or (is_foreign and not e.column) for e in policy.expressions
        ):
            sieves.append(_sieve(scope, policy, leaves))
        else:
            is_its_row = stored_in("t", step.target, scope.catalog.oids_of(policy.table))
            tests.append(any_of(leaves, not_true(is_its_row)))
    return all_of(*tests), sieves


def _leaves(policy: Policy, table: Table) -> str:
    """True for a row `t` that the policy leaves, however old it grows."""
    if policy.keep_newest:
        return TRUE
    tests = [not_true(policy.only_if.sql)] if policy.only_if else []
    tests += [f"t.{identifier(n)} IS NULL" for n in policy.group_by if not table.column(n).not_null]
    clock = policy.clock
    if clock and policy.type != "partition":
        tests.append(is_true(clock.missing))
    return any_of(*tests)


def _sieve(scope: RemovalScope, policy: Policy, leaves: str) -> Query:
    theirs = HoldScope(scope.graph, policy.author)
    for expression in policy.expressions:
        theirs.sql(expression, policy.author, policy.search_path)
    taken = (
        f"(SELECT t.tableoid, t.ctid FROM {policy.table.name} AS t"
        f" WHERE t.ctid = ANY ($4) AND {not_true(leaves)})"
    )
    statement = f"SELECT 0, {_PLACES} FROM {GIVEN} AS t WHERE {not_true(among(taken))}"
    return {"statement": statement, **theirs.needs()}
