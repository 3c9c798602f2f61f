"""Whether a partition is free: deleting its rows would remove them all, and nothing else."""

from __future__ import annotations

from ..base.signals import PINNED, RACED
from ..base.sql import FALSE, TRUE, all_of, any_of, not_true
from ..model.facts import Needs, Query, RemovalFacts
from ..model.relations import Graph
from ..rules.effects import subject_field
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement
from ..rules.verdict import HELD, judge
from .audit_records import audit_records
from .lock_rows import checksum

IN_BLOCKS = "t.ctid >= ($1 ->> 'from')::tid AND t.ctid < ($1 ->> 'to')::tid"


class Tally(Needs):
    """The statements for one range of blocks."""

    # Locks the rows' owners, where a hold could reach the rows through them.
    lock: str | None
    # Returns a retention._change, or fails if the partition is not free.
    tally: str
    keyless_children: str | None
    is_referenced: bool
    is_related: bool
    is_held: bool


class Count(Needs):
    count: str
    is_held: bool


def tallies(facts: RemovalFacts, partitions: list[int | None]) -> list[Tally]:
    graph = Graph(facts)
    scopes = (RemovalScope({**facts, "relation": oid}, graph) for oid in partitions)
    return [tally_of(scope, "drop_partition") for scope in scopes]


def tally_of(scope: RemovalScope, action: str, stays: str = FALSE) -> Tally:
    """The rows that meet `stays` are neither judged nor counted."""
    statement, lock = scope.statement(), None
    fields = subject_field(scope, scope.table)
    rows, checks = _free_rows(statement, scope, IN_BLOCKS, fields, stays)
    if scope.covering_owners(scope.table):
        # The lock on the partition does not stop an owner from passing to a held subject.
        locking, going = scope.statement(), all_of(IN_BLOCKS, not_true(stays))
        locked = judge(locking, scope, scope.selector.candidates(locking, going), lock=True)
        lock = locking.text(f"SELECT {checksum(locked)}")
        verdict = judge(statement, scope, scope.selector.candidates(statement, going))
        checks.append((f"{checksum(verdict)} <> ($1 ->> 'checksum')::numeric", RACED))
    (report,) = audit_records(scope, {(scope.table, action): [rows]}, sum_subjects=True)
    # DETACH checks the foreign keys once more. A link without one has only this lock.
    keyless = {s.target.name for s in scope.steps if s.source is scope.table and not s.edge.is_key}
    return {
        "lock": lock,
        "tally": statement.text(f"SELECT * FROM ({report}) AS tally WHERE {_passed(checks)}"),
        "keyless_children": ", ".join(sorted(keyless)) or None,
        "is_referenced": any(_shares_rows(scope, key["parent"]) for key in scope.catalog.keys),
        "is_related": bool(scope.graph.edges),
        "is_held": is_held(scope),
        **scope.needs(),
    }


def count_partition(facts: RemovalFacts, after_others: bool) -> Count:
    """The plan's form of the tally: the whole partition, and no subjects."""
    scope = RemovalScope(facts)
    statement = scope.statement(without_given=after_others)
    rows, checks = _free_rows(statement, scope, TRUE, ())
    return {
        "count": statement.text(f"SELECT (SELECT count(*) FROM {rows}) WHERE {_passed(checks)}"),
        "is_held": is_held(scope),
        **scope.needs(),
    }


def check_partition(facts: RemovalFacts) -> Query:
    """A query with all of the tally's expressions, which reads no partition."""
    scope = RemovalScope(facts)
    statement = scope.statement()
    rows, _ = _free_rows(statement, scope, "NULL", subject_field(scope, scope.table))
    return {"statement": statement.text(f"SELECT * FROM {rows}"), **scope.needs()}


def _free_rows(
    statement: Statement,
    scope: RemovalScope,
    narrowed: str,
    fields: tuple[str, ...],
    stays: str = FALSE,
) -> tuple[str, list[tuple[str, str]]]:
    """The rows, as a set that fails at one that must stay, and the tests across tables."""
    table = scope.table
    passed_over = "" if stays == FALSE else f"WHEN {stays} THEN false "
    abort = "retention._abort_at_pinned_row(t.ctid)"
    or_abort = f"CASE {passed_over}WHEN {scope.may_go} THEN true ELSE {abort} END"
    rows = statement.add(
        "free", f"SELECT {', '.join(fields)} {statement.scan(table, narrowed, or_abort)}"
    )
    narrowed = all_of(narrowed, not_true(stays))
    obstacles = [
        f"EXISTS (SELECT {statement.scan(table, narrowed, statement.has_related(step))})"
        for step in scope.steps
        if step.source is table
    ]
    if scope.covering_owners(table):
        judged = judge(statement, scope, scope.selector.candidates(statement, narrowed)).judged
        obstacles.append(f"EXISTS (SELECT FROM {judged} WHERE {HELD})")
    return rows, [(any_of(*obstacles), PINNED)]


def _passed(checks: list[tuple[str, str]]) -> str:
    cases = " ".join(f"WHEN {test} THEN '{code}'" for test, code in checks if test != FALSE)
    return f"(SELECT retention._abort_batch(CASE {cases} END))" if cases else TRUE


def _shares_rows(scope: RemovalScope, oid: int) -> bool:
    return not scope.catalog.tables[oid].family.isdisjoint(scope.table.family)


def is_held(scope: RemovalScope) -> bool:
    """A hold on a table keeps even its empty partitions."""
    return any(
        scope.catalog.oids_of(held) & scope.table.family for held in scope.catalog.held_tables
    )
