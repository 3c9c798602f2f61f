"""The plan of one policy, subject by subject."""

from __future__ import annotations

from typing import Any

from ..candidates import candidates, everything, group_key, new_statement
from ..catalog import Json
from ..rowsets import among
from ..scene import Scene
from ..sql import all_of, literal
from ..verdicts import judge
from .timing import Timing


def listing(facts: Json, timing: Json) -> dict[str, Any]:
    """Return a query for rows of retention._candidate."""
    scene = Scene(facts)
    table, times, statement = scene.table, Timing(scene, timing), new_statement(scene)
    narrowed = all_of(everything(scene), times.partition_has_expired)
    going = judge(statement, scene, candidates(statement, scene, narrowed)).going
    kind, name = "NULL", "NULL"
    if subject := scene.audited_subject(table):
        kind, name = literal(subject.kind), scene.subject_id(subject, table).sql
    elif scene.policy.group_by and not scene.catalog.subjects_of(table):
        name = group_key(scene)
    final = (
        f"SELECT {kind}::text, ({name})::text, count(*), max({times.counts_from}),"
        f" max({times.expires_at}) {statement.scan(table, narrowed, among(going))}"
        " GROUP BY 2 ORDER BY 5, 2"
    )
    return {"statement": statement.text(final), **scene.needs()}
