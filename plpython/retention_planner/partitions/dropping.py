"""Whether a partition is free: deleting its rows would remove them all, and nothing else."""

from __future__ import annotations

from typing import Any

from ..candidates import candidates, expired, new_statement
from ..catalog import Json
from ..changes import RACED, Change
from ..effects import subject_field
from ..graph import Graph
from ..locking import signature
from ..rowsets import Statement
from ..scene import Scene
from ..sql import FALSE, TRUE, all_of, any_of, is_true, not_true
from ..verdicts import HELD, judge

# The SQLSTATE with which a count ends at the first row that keeps the partition.
PINNED = "RT009"

_IN_BLOCKS = "t.ctid >= ($1 ->> 'from')::tid AND t.ctid < ($1 ->> 'to')::tid"


def tallies(facts: Json, partitions: list[int | None]) -> list[dict[str, Any]]:
    graph = Graph(facts)
    return [_tally(Scene({**facts, "relation": oid}, graph)) for oid in partitions]


def _tally(scene: Scene) -> dict[str, Any]:
    """Statements for one range of blocks: `tally` returns a retention._change, after any `lock`."""
    statement, batch = new_statement(scene), {}
    rows, checks = _free_rows(statement, scene, _IN_BLOCKS, subject_field(scene, scene.table))
    if scene.covering_owners(scene.table):
        # The lock on the partition does not stop an owner from passing to a held subject.
        locking = new_statement(scene)
        locked = judge(locking, scene, candidates(locking, scene, _IN_BLOCKS), lock=True)
        batch["lock"] = locking.text(f"SELECT {signature(locked)}")
        verdict = judge(statement, scene, candidates(statement, scene, _IN_BLOCKS))
        checks.append((f"{signature(verdict)} <> ($1 ->> 'signature')::numeric", RACED))
    report = Change(statement, scene).report(scene.table, "drop_partition", [rows], True)
    # DETACH checks the foreign keys once more. A link without one has only this lock.
    keyless = {s.target.name for s in scene.steps if s.source is scene.table and not s.edge.is_key}
    return {
        **batch,
        "tally": statement.text(f"SELECT * FROM ({report}) AS tally WHERE {_passed(checks)}"),
        "keyless_children": ", ".join(sorted(keyless)) or None,
        "is_referenced": any(_shares_rows(scene, key["parent"]) for key in scene.catalog.keys),
        "is_related": bool(scene.graph.edges),
        "is_held": _is_held(scene),
        **scene.needs(),
    }


def count(facts: Json, after_others: bool) -> dict[str, Any]:
    """The plan's form of the tally: the whole partition, and no subjects."""
    scene = Scene(facts)
    statement = new_statement(scene, without_given=after_others)
    rows, checks = _free_rows(statement, scene, TRUE, ())
    return {
        "count": statement.text(f"SELECT (SELECT count(*) FROM {rows}) WHERE {_passed(checks)}"),
        "is_held": _is_held(scene),
        **scene.needs(),
    }


def check(facts: Json) -> dict[str, Any]:
    """A query with all of the tally's expressions, which reads no partition."""
    scene = Scene(facts)
    statement = new_statement(scene)
    rows, _ = _free_rows(statement, scene, "NULL", subject_field(scene, scene.table))
    return {"statement": statement.text(f"SELECT * FROM {rows}"), **scene.needs()}


def _free_rows(
    statement: Statement, scene: Scene, narrowed: str, fields: tuple[str, ...]
) -> tuple[str, list[tuple[str, str]]]:
    """The rows, as a set that fails at one that must stay, and the tests across tables."""
    table = scene.table
    may_go = all_of(is_true(expired(scene)), not_true(scene.matched(table)))
    or_abort = f"CASE WHEN {may_go} THEN true ELSE retention._abort_batch('{PINNED}') END"
    rows = statement.add(
        "free", f"SELECT {', '.join(fields)} {statement.scan(table, narrowed, or_abort)}"
    )
    obstacles = [
        f"EXISTS (SELECT {statement.scan(table, narrowed, statement.has_related(step))})"
        for step in scene.steps
        if step.source is table
    ]
    if scene.covering_owners(table):
        judged = judge(statement, scene, candidates(statement, scene, narrowed)).judged
        obstacles.append(f"EXISTS (SELECT FROM {judged} WHERE {HELD})")
    return rows, [(any_of(*obstacles), PINNED)]


def _passed(checks: list[tuple[str, str]]) -> str:
    cases = " ".join(f"WHEN {test} THEN '{code}'" for test, code in checks if test != FALSE)
    return f"(SELECT retention._abort_batch(CASE {cases} END))" if cases else TRUE


def _shares_rows(scene: Scene, oid: int) -> bool:
    return not scene.catalog.tables[oid].family.isdisjoint(scene.table.family)


def _is_held(scene: Scene) -> bool:
    """A hold on a table keeps even its empty partitions."""
    return any(scene.catalog.scope(held) & scene.table.family for held in scene.catalog.held_tables)
