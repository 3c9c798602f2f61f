"""The statements of one batch. Delete, clear, group and keep-newest differ only in their parts."""

from __future__ import annotations

import json
from typing import Any

from . import windows
from .ahead import can_list, children_need_no_lock
from .candidates import (
    candidates,
    expired,
    given_candidates,
    group_key,
    new_statement,
)
from .catalog import Json
from .changes import RACED, Change
from .effects import subject_field
from .errors import Refusal
from .locking import lock_related, pick_candidates, signature
from .pacing import first_size
from .progress import Progress
from .rowsets import fetched, in_groups
from .scene import Scene
from .sql import TRUE, all_of, identifier, is_true, literal, not_true, operator
from .verdicts import judge
from .windows import Window


def survey(facts: Json) -> dict[str, Any]:
    """What to find out before the first batch."""
    scene = Scene(facts)
    clock = scene.policy.clock
    return {
        "implausible": clock and clock.implausible(scene.table.name),
        "ordered_scan": windows.ordered_scan(scene),
        "referring": [
            {"tables": sorted(step.edge.child.scope), "columns": step.edge.child.columns}
            for step in scene.steps
            if step.edge.is_key
        ],
        **scene.needs(),
    }


def approach(
    facts: Json,
    progress: Json,
    surveyed: Json | None,
    layout: Json,
    batch_size: int | None,
    most_rows: int | None,
) -> dict[str, Any]:
    """How to lock the tables and find the end of the next window."""
    scene = Scene(facts)
    state = windows.begun(scene, Progress.of(progress), surveyed, layout)
    if surveyed:
        state = state._replace(size=first_size(batch_size, surveyed["blocks_per_row"]))
    state = state._replace(size=state.rows(most_rows))
    return {
        "progress": state._asdict(),
        "lock_tables": _lock_tables(scene),
        "search": windows.search(scene, state, batch_size, layout),
        **scene.needs(),
    }


def for_window(
    facts: Json, progress: Json, layout: Json, batch_size: int | None, found: Json | None
) -> dict[str, Any]:
    scene, state = Scene(facts), Progress.of(progress)
    window = windows.next_window(scene, state, batch_size, layout, found)
    unset = (step.target for step in scene.steps_that("set_null"))
    moves_rows = any(table.family & scene.table.family for table in unset)
    summary = {"end": window.end, "tie": window.tie, "moves_rows": moves_rows}
    return {"window": summary, **statements(scene, window, state, batch_size)}


def for_key(facts: Json, key: str) -> dict[str, Any]:
    """The batch for one key of a keep-newest policy. It waits for no row."""
    scene = Scene(facts)
    per = [scene.table.column(name) for name in scene.policy.per]
    values = _key_values(key, len(per)) if len(per) > 1 else [key]
    tests = [
        f"{column.expression.sql} {operator(column.operators, '=')} {literal(value)}::{column.type}"
        for column, value in zip(per, values)
    ]
    window = Window(all_of(*tests), None, tie=True)
    state = Progress(skip_locked=True, size=10_000, reads_ahead=False)
    return {
        "lock_tables": _lock_tables(scene),
        "key": [{"type": column.type, "value": value} for column, value in zip(per, values)],
        **statements(scene, window, state, None, limited=False),
        "reads_unlocked_rows": scene.has_read_unlocked_rows
        or any(expression.reads for expression in scene.policy.expressions),
    }


def _key_values(key: str, count: int) -> list[str]:
    try:
        values = json.loads(key, parse_int=str, parse_float=str)
    except ValueError:
        values = None
    if not isinstance(values, list) or [type(value) for value in values] != [str] * count:
        raise Refusal(
            f"the key of this policy has {count} columns",
            hint='Pass a JSON array with a string or a number for each, such as ["acme", 17].',
        )
    return values


def samples(facts: Json, reads_ahead: bool) -> dict[str, Any]:
    """A batch over the whole table, to be shown or checked rather than run."""
    scene = Scene(facts)
    window = Window(TRUE if scene.policy.keep_newest else expired(scene), None)
    state = Progress(reads_ahead=reads_ahead)
    return {"lock_tables": _lock_tables(scene), **statements(scene, window, state, None)}


def _lock_tables(scene: Scene) -> str:
    names = ", ".join(table.name for table in scene.changed_tables)
    return f"LOCK TABLE {names} IN ROW EXCLUSIVE MODE"


def statements(
    scene: Scene, window: Window, progress: Progress, batch_size: int | None, limited: bool = True
) -> dict[str, Any]:
    """Up to four statements, each with a snapshot newer than the last one's locks."""
    policy, table = scene.policy, scene.table
    if scene.changes_run_user_code:
        scene.search_paths.add(policy.search_path)
    narrowed = window.condition
    if progress.skipped_groups:
        skipped = f"ARRAY[{', '.join(map(literal, progress.skipped_groups))}]"
        narrowed = all_of(narrowed, f"NOT {_in_keyed_groups(scene, skipped)}")
    subject = scene.audited_subject(table)
    changed = table.changed_with(policy.overwritten)
    loses_subject = bool(subject and changed & set(subject.id.columns))
    # One statement is safe where the row alone decides: PostgreSQL retests a row that changes.
    has_say = scene.steps and not (progress.reads_ahead and children_need_no_lock(scene))
    row_decides = not (has_say or scene.covering_owners(table) or policy.keep_newest)
    skip_locked = progress.skip_locked and scene.can_lock
    batch: dict[str, Any] = {}
    statement = new_statement(scene)
    change = Change(statement, scene, reads_ahead=progress.reads_ahead)
    subjects_from = None
    is_one_step = row_decides and not skip_locked and not loses_subject
    if is_one_step:
        where = all_of(narrowed, not_true(scene.matched(table)))
        if policy.group_by:
            going = judge(statement, scene, candidates(statement, scene, narrowed)).going
            retest = all_of(is_true(expired(scene)), not_true(scene.matched(table)))
            where = all_of(fetched(table, going), retest)
    else:
        batch["pick"] = pick_candidates(
            scene, window, narrowed, progress.rows(batch_size), progress, skip_locked
        )
        also = subject_field(scene, table) if loses_subject else ()
        verdict = judge(statement, scene, given_candidates(statement, scene, also))
        if verdict.relied_on:
            batch["lock"] = lock_related(scene)
            change.abort_if(f"{signature(verdict)} <> ($1 ->> 'signature')::numeric", RACED)
        where = fetched(table, verdict.going)
        subjects_from = verdict.going if loses_subject else None
    if is_one_step and progress.reads_ahead and can_list(scene):
        change.listed(where)
    elif policy.type == "clear":
        change.clear(where, subjects_from)
    else:
        change.delete(where)
    most_rows = _most_rows(scene, window, progress, batch_size) if limited else None
    batch |= change.statement(most_rows=most_rows, sum_subjects=progress.sum_subjects)
    if policy.group_by:
        batch["remnants"] = _remnants(scene)
    # No key makes the writer of such a child wait for our lock on its parent.
    keyless = {oid for step in scene.steps if not step.edge.is_key for oid in step.target.family}
    return {
        **batch,
        "keyless_children": sorted(keyless),
        "group_tables": sorted(table.family) if policy.group_by else [],
        **scene.needs(),
    }


def _most_rows(
    scene: Scene, window: Window, progress: Progress, batch_size: int | None
) -> int | None:
    """The limit at which a batch is taken back, if it could pass it and could be made smaller."""
    limit, size = batch_size or 2 * progress.budget, progress.rows(batch_size)
    shares_a_time = window.tie and progress.walk == "clock"
    could_pass = size > limit or shares_a_time or scene.policy.group_by or scene.steps
    return limit if could_pass and (size > 1 or shares_a_time) else None


def _in_keyed_groups(scene: Scene, group_keys: str) -> str:
    """True where the row `t` is in a group that an element of the array `group_keys` names."""
    group = [scene.table.column(name) for name in scene.policy.group_by]
    parts = ["k"] if len(group) == 1 else [f"(k::text[])[{n + 1}]" for n in range(len(group))]
    fields = [f"{part}::{c.type} AS {identifier(c.name)}" for part, c in zip(parts, group)]
    keys = f"(SELECT {', '.join(fields)} FROM pg_catalog.unnest({group_keys}) AS k)"
    return in_groups(scene.table, scene.policy.group_by, keys)


def _remnants(scene: Scene) -> str:
    """Those of the groups in $2 that still have a row."""
    remaining = _in_keyed_groups(scene, "(SELECT ($2)[1].texts)")
    return f"SELECT DISTINCT {group_key(scene)} FROM {scene.table.name} AS t WHERE {remaining}"
