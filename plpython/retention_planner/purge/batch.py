"""The statements of one batch. Delete, clear, group and keep-newest differ only in their parts."""

from __future__ import annotations

import json
from typing import Any

from ..base.errors import Refusal
from ..base.signals import RACED
from ..base.sql import TRUE, all_of, identifier, is_true, literal, not_true, operator
from ..model.catalog import Json
from ..model.facts import RemovalFacts
from ..rules.candidates import (
    candidates,
    expired,
    given_candidates,
    group_key,
    new_statement,
)
from ..rules.effects import subject_field
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import fetched, in_groups
from ..rules.verdict import judge
from . import window as windows
from .batch_size import first_size
from .change_rows import Change
from .cursor import Progress
from .lock_rows import checksum, lock_related, pick_candidates
from .skip_returning import can_list, children_need_no_lock
from .window import Window


def survey(facts: RemovalFacts) -> dict[str, Any]:
    """What to find out before the first batch."""
    scope = RemovalScope(facts)
    clock = scope.policy.clock
    return {
        "implausible": clock and clock.implausible(scope.table.name),
        "ordered_scan": windows.ordered_scan(scope),
        "referring": [
            {"tables": sorted(step.edge.child.oids), "columns": step.edge.child.columns}
            for step in scope.steps
            if step.edge.is_key
        ],
        **scope.needs(),
    }


def approach(
    facts: RemovalFacts,
    progress: Json,
    surveyed: Json | None,
    extent: Json,
    batch_size: int | None,
    most_rows: int | None,
) -> dict[str, Any]:
    """How to lock the tables and find the end of the next window."""
    scope = RemovalScope(facts)
    state = windows.begun(scope, Progress.of(progress), surveyed, extent)
    if surveyed:
        state = state._replace(size=first_size(batch_size, surveyed["blocks_per_row"]))
    state = state._replace(size=state.rows(most_rows))
    return {
        "progress": state._asdict(),
        "lock_tables": _lock_tables(scope),
        "search": windows.search(scope, state, batch_size, extent),
        **scope.needs(),
    }


def for_window(
    facts: RemovalFacts, progress: Json, extent: Json, batch_size: int | None, found: Json | None
) -> dict[str, Any]:
    scope, state = RemovalScope(facts), Progress.of(progress)
    window = windows.next_window(scope, state, batch_size, extent, found)
    unset = (step.target for step in scope.steps_that("set_null"))
    moves_rows = any(table.family & scope.table.family for table in unset)
    summary = {"end": window.end, "tie": window.tie, "moves_rows": moves_rows}
    return {"window": summary, **statements(scope, window, state, batch_size)}


def for_key(facts: RemovalFacts, key: str) -> dict[str, Any]:
    """The batch for one key of a keep-newest policy. It waits for no row."""
    scope = RemovalScope(facts)
    per = [scope.table.column(name) for name in scope.policy.per]
    values = _key_values(key, len(per)) if len(per) > 1 else [key]
    tests = [
        f"{column.expression.sql} {operator(column.operators, '=')} {literal(value)}::{column.type}"
        for column, value in zip(per, values)
    ]
    window = Window(all_of(*tests), None, tie=True)
    state = Progress(skip_locked=True, size=10_000, reads_ahead=False)
    return {
        "lock_tables": _lock_tables(scope),
        "key": [{"type": column.type, "value": value} for column, value in zip(per, values)],
        **statements(scope, window, state, None, limited=False),
        "reads_unlocked_rows": scope.has_read_unlocked_rows
        or any(expression.reads for expression in scope.policy.expressions),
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


def samples(facts: RemovalFacts, reads_ahead: bool) -> dict[str, Any]:
    """A batch over the whole table, to be shown or checked rather than run."""
    scope = RemovalScope(facts)
    window = Window(TRUE if scope.policy.keep_newest else expired(scope), None)
    state = Progress(reads_ahead=reads_ahead)
    return {"lock_tables": _lock_tables(scope), **statements(scope, window, state, None)}


def _lock_tables(scope: RemovalScope) -> str:
    names = ", ".join(table.name for table in scope.changed_tables)
    return f"LOCK TABLE {names} IN ROW EXCLUSIVE MODE"


def statements(
    scope: RemovalScope,
    window: Window,
    progress: Progress,
    batch_size: int | None,
    limited: bool = True,
) -> dict[str, Any]:
    """Up to four statements, each with a snapshot newer than the last one's locks."""
    policy, table = scope.policy, scope.table
    if scope.changes_run_user_code:
        scope.search_paths.add(policy.search_path)
    narrowed = window.condition
    if progress.skipped_groups:
        skipped = f"ARRAY[{', '.join(map(literal, progress.skipped_groups))}]"
        narrowed = all_of(narrowed, f"NOT {_in_keyed_groups(scope, skipped)}")
    subject = scope.audited_subject(table)
    changed = table.changed_with(policy.overwritten)
    loses_subject = bool(subject and changed & set(subject.id.columns))
    # One statement is safe where the row alone decides: PostgreSQL retests a row that changes.
    has_say = scope.steps and not (progress.reads_ahead and children_need_no_lock(scope))
    row_decides = not (has_say or scope.covering_owners(table) or policy.keep_newest)
    skip_locked = progress.skip_locked and scope.can_lock
    batch: dict[str, Any] = {}
    statement = new_statement(scope, is_batch=True)
    change = Change(statement, scope, reads_ahead=progress.reads_ahead)
    subjects_from = None
    is_one_step = row_decides and not skip_locked and not loses_subject
    if is_one_step:
        where = all_of(narrowed, not_true(scope.matched(table)))
        if policy.group_by:
            going = judge(statement, scope, candidates(statement, scope, narrowed)).going
            retest = all_of(is_true(expired(scope)), not_true(scope.matched(table)))
            where = all_of(fetched(table, going), retest)
    else:
        batch["pick"] = pick_candidates(
            scope, window, narrowed, progress.rows(batch_size), progress, skip_locked
        )
        also = subject_field(scope, table) if loses_subject else ()
        verdict = judge(statement, scope, given_candidates(statement, scope, also))
        if verdict.relied_on:
            batch["lock"] = lock_related(scope)
            change.abort_if(f"{checksum(verdict)} <> ($1 ->> 'checksum')::numeric", RACED)
        where = fetched(table, verdict.going)
        subjects_from = verdict.going if loses_subject else None
    if is_one_step and progress.reads_ahead and can_list(scope):
        change.listed(where)
    elif policy.type == "clear":
        change.clear(where, subjects_from)
    else:
        change.delete(where)
    most_rows = _most_rows(scope, window, progress, batch_size) if limited else None
    batch |= change.statement(most_rows=most_rows, sum_subjects=progress.sum_subjects)
    if policy.group_by:
        batch["remnants"] = _remnants(scope)
    # No key makes the writer of such a child wait for our lock on its parent.
    keyless = {oid for step in scope.steps if not step.edge.is_key for oid in step.target.family}
    # Nor does one stop a new parent from sharing it.
    sharing = (up.target for t in scope.taken_along for up in scope.sharing_parents(t))
    keyless.update(oid for parent in sharing for oid in parent.family)
    return {
        **batch,
        "keyless_children": sorted(keyless),
        "group_tables": sorted(table.family) if policy.group_by else [],
        **scope.needs(),
    }


def _most_rows(
    scope: RemovalScope, window: Window, progress: Progress, batch_size: int | None
) -> int | None:
    """The limit at which a batch is taken back, if it could pass it and could be made smaller."""
    limit, size = batch_size or 2 * progress.budget, progress.rows(batch_size)
    shares_a_time = window.tie and progress.walk == "clock"
    could_pass = size > limit or shares_a_time or scope.policy.group_by or scope.steps
    return limit if could_pass and (size > 1 or shares_a_time) else None


def _in_keyed_groups(scope: RemovalScope, group_keys: str) -> str:
    """True where the row `t` is in a group that an element of the array `group_keys` names."""
    group = [scope.table.column(name) for name in scope.policy.group_by]
    parts = ["k"] if len(group) == 1 else [f"(k::text[])[{n + 1}]" for n in range(len(group))]
    fields = [f"{part}::{c.type} AS {identifier(c.name)}" for part, c in zip(parts, group)]
    keys = f"(SELECT {', '.join(fields)} FROM pg_catalog.unnest({group_keys}) AS k)"
    return in_groups(scope.table, scope.policy.group_by, keys)


def _remnants(scope: RemovalScope) -> str:
    """Those of the groups in $2 that still have a row."""
    remaining = _in_keyed_groups(scope, "(SELECT ($2)[1].texts)")
    return f"SELECT DISTINCT {group_key(scope)} FROM {scope.table.name} AS t WHERE {remaining}"
