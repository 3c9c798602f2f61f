"""Whether a partition is free: deleting its rows would remove them all, and nothing else."""

from __future__ import annotations

from typing import Any

from ..base.signals import PINNED, RACED
from ..base.sql import FALSE, TRUE, any_of
from ..model.facts import RemovalFacts
from ..model.relations import Graph
from ..rules.effects import subject_field
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement
from ..rules.verdict import HELD, judge
from .audit_records import audit_records
from .lock_rows import checksum

_IN_BLOCKS = "t.ctid >= ($1 ->> 'from')::tid AND t.ctid < ($1 ->> 'to')::tid"


def tallies(facts: RemovalFacts, partitions: list[int | None]) -> list[dict[str, Any]]:
    graph = Graph(facts)
    return [_tally(RemovalScope({**facts, "relation": oid}, graph)) for oid in partitions]


def _tally(scope: RemovalScope) -> dict[str, Any]:
    """Statements for one range of blocks: `tally` returns a retention._change, after any `lock`."""
    statement, batch = scope.statement(), {}
    rows, checks = _free_rows(statement, scope, _IN_BLOCKS, subject_field(scope, scope.table))
    if scope.covering_owners(scope.table):
        # The lock on the partition does not stop an owner from passing to a held subject.
        locking = scope.statement()
        locked = judge(locking, scope, scope.selector.candidates(locking, _IN_BLOCKS), lock=True)
        batch["lock"] = locking.text(f"SELECT {checksum(locked)}")
        verdict = judge(statement, scope, scope.selector.candidates(statement, _IN_BLOCKS))
        checks.append((f"{checksum(verdict)} <> ($1 ->> 'checksum')::numeric", RACED))
    (report,) = audit_records(scope, {(scope.table, "drop_partition"): [rows]}, sum_subjects=True)
    # DETACH checks the foreign keys once more. A link without one has only this lock.
    keyless = {s.target.name for s in scope.steps if s.source is scope.table and not s.edge.is_key}
    return {
        **batch,
        "tally": statement.text(f"SELECT * FROM ({report}) AS tally WHERE {_passed(checks)}"),
        "keyless_children": ", ".join(sorted(keyless)) or None,
        "is_referenced": any(_shares_rows(scope, key["parent"]) for key in scope.catalog.keys),
        "is_related": bool(scope.graph.edges),
        "is_held": _is_held(scope),
        **scope.needs(),
    }


def count_partition(facts: RemovalFacts, after_others: bool) -> dict[str, Any]:
    """The plan's form of the tally: the whole partition, and no subjects."""
    scope = RemovalScope(facts)
    statement = scope.statement(without_given=after_others)
    rows, checks = _free_rows(statement, scope, TRUE, ())
    return {
        "count": statement.text(f"SELECT (SELECT count(*) FROM {rows}) WHERE {_passed(checks)}"),
        "is_held": _is_held(scope),
        **scope.needs(),
    }


def check_partition(facts: RemovalFacts) -> dict[str, Any]:
    """A query with all of the tally's expressions, which reads no partition."""
    scope = RemovalScope(facts)
    statement = scope.statement()
    rows, _ = _free_rows(statement, scope, "NULL", subject_field(scope, scope.table))
    return {"statement": statement.text(f"SELECT * FROM {rows}"), **scope.needs()}


def _free_rows(
    statement: Statement, scope: RemovalScope, narrowed: str, fields: tuple[str, ...]
) -> tuple[str, list[tuple[str, str]]]:
    """The rows, as a set that fails at one that must stay, and the tests across tables."""
    table = scope.table
    may_go = scope.may_go
    or_abort = f"CASE WHEN {may_go} THEN true ELSE retention._abort_batch('{PINNED}') END"
    rows = statement.add(
        "free", f"SELECT {', '.join(fields)} {statement.scan(table, narrowed, or_abort)}"
    )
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


def _is_held(scope: RemovalScope) -> bool:
    """A hold on a table keeps even its empty partitions."""
    return any(
        scope.catalog.oids_of(held) & scope.table.family for held in scope.catalog.held_tables
    )
