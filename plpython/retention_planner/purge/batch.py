"""The statements of one batch. Delete, clear, group and keep-newest differ only in their parts."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TypedDict

from ..base.errors import Refusal
from ..base.signals import RACED
from ..base.sql import all_of, identifier, literal, operator
from ..model.facts import Needs, RemovalFacts
from ..rules.effects import audited_columns, subject_field
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import fetched
from ..rules.selectors import group_key
from ..rules.verdict import judge
from .change_rows import Change
from .cursor import Progress
from .lock_rows import checksum, lock_related, pick_candidates
from .skip_returning import can_list, children_need_no_lock
from .window import Window


class ChangedTable(TypedDict):
    tables: list[int]
    # PostgreSQL updates a row once for each of these keys that it unsets.
    unsetting_keys: int


class Batch(Needs):
    """The type retention._batch. A statement that is not needed is None."""

    lock_tables: str
    pick: str | None
    lock: str | None
    listing: str | None
    change: str
    remnants: str | None
    # What the change did, if it returns only its row count.
    row_count_is: dict[str, str] | None
    # By name, the tables whose rows are counted and then deleted by their foreign key.
    left_to_keys: dict[str, list[int]] | None
    keyless_children: list[int]
    group_tables: list[int]
    # By name, the tables that are changed, if a trigger or a function could change more.
    beside_user_code: dict[str, ChangedTable] | None


class KeyPart(TypedDict):
    type: str
    value: str


class KeyBatch(TypedDict):
    batch: Batch
    key: list[KeyPart]
    reads_unlocked_rows: bool


def for_key(facts: RemovalFacts, key: str, one_after: int | None) -> KeyBatch:
    """The batch for one key of a keep-newest policy. It waits for no row.

    With `one_after`, it takes only the version that follows so many of the oldest.
    """
    scope = RemovalScope(facts)
    per = [scope.table.column(name) for name in scope.policy.per]
    values = _key_values(key, len(per)) if len(per) > 1 else [key]
    tests = [
        f"{column.expression.sql} {operator(column.operators, '=')} {literal(value)}::{column.type}"
        for column, value in zip(per, values)
    ]
    window = Window(all_of(*tests), None, tie=True)
    state = Progress(skip_locked=True, size=10_000, reads_ahead=False)
    if one_after is not None:
        state = state._replace(size=1, staying=one_after)
    return {
        "key": [{"type": column.type, "value": value} for column, value in zip(per, values)],
        "batch": statements(scope, window, state, None, limited=False),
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


def samples(facts: RemovalFacts, reads_ahead: bool) -> Mapping[str, object]:
    """A batch over the whole table, to be shown or checked rather than run."""
    scope = RemovalScope(facts)
    window = Window(scope.selector.everything, None)
    state = Progress(reads_ahead=reads_ahead)
    batch = statements(scope, window, state, None)
    return {name: part for name, part in batch.items() if part is not None}


def table_locks(scope: RemovalScope) -> str:
    names = ", ".join(table.name for table in scope.changed_tables)
    return f"LOCK TABLE {names} IN ROW EXCLUSIVE MODE"


def statements(
    scope: RemovalScope,
    window: Window,
    progress: Progress,
    batch_size: int | None,
    limited: bool = True,
) -> Batch:
    """Up to four statements, each with a snapshot newer than the last one's locks."""
    policy, table = scope.policy, scope.table
    if scope.changes_run_user_code:
        scope.search_paths.add(policy.search_path)
    narrowed = window.condition
    if progress.skipped_groups:
        skipped = f"ARRAY[{', '.join(map(literal, progress.skipped_groups))}]"
        narrowed = all_of(narrowed, f"NOT {_in_keyed_groups(scope, skipped)}")
    changed = table.changed_with(policy.overwritten)
    loses_subject = bool(changed & audited_columns(scope, table))
    # One statement is safe where the row alone decides: PostgreSQL retests a row that changes.
    needs_children = scope.steps and not (progress.reads_ahead and children_need_no_lock(scope))
    row_decides = not (needs_children or scope.covering_owners(table) or policy.keep_newest)
    skip_locked = progress.skip_locked and scope.can_lock
    pick = lock = None
    statement = scope.statement(is_batch=True)
    change = Change(statement, scope, reads_ahead=progress.reads_ahead)
    subjects_from = None
    is_one_step = row_decides and not skip_locked and not loses_subject
    if is_one_step:
        where = all_of(narrowed, scope.not_kept)
        if policy.group_by:
            going = judge(statement, scope, scope.selector.candidates(statement, narrowed)).going
            retest = scope.may_go
            where = all_of(fetched(table, going), retest)
    else:
        pick = pick_candidates(
            scope, window, narrowed, progress.rows(batch_size), progress, skip_locked
        )
        also = subject_field(scope, table) if loses_subject else ()
        verdict = judge(statement, scope, scope.selector.among_given(statement, also))
        if verdict.relied_on:
            lock = lock_related(scope)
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
    changing = change.statement(most_rows=most_rows, sum_subjects=progress.sum_subjects)
    # No key makes the writer of such a child wait for our lock on its parent.
    keyless = {oid for step in scope.steps if not step.edge.is_key for oid in step.target.family}
    # Nor does one stop a new parent from sharing it.
    sharing = (up.target for t in scope.taken_along for up in scope.sharing_parents(t))
    keyless.update(oid for parent in sharing for oid in parent.family)
    return {
        "lock_tables": table_locks(scope),
        "pick": pick,
        "lock": lock,
        "listing": changing.listing,
        "change": changing.change,
        "remnants": _remnants(scope) if policy.group_by else None,
        "row_count_is": changing.row_count_is,
        "left_to_keys": changing.left_to_keys,
        "beside_user_code": _beside_user_code(scope),
        "keyless_children": sorted(keyless),
        "group_tables": sorted(table.family) if policy.group_by else [],
        **scope.needs(),
    }


def _beside_user_code(scope: RemovalScope) -> dict[str, ChangedTable] | None:
    has_triggers = any(table.has_triggers for table in scope.changed_tables)
    if not (has_triggers or scope.needs()["context"]["may_write"]):
        return None
    unset = [step.target for step in scope.steps_that("set_null")]
    return {
        scope.name_of(table): {
            "tables": sorted(table.family),
            "unsetting_keys": sum(other.root == table.root for other in unset),
        }
        for table in scope.changed_tables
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
    return scope.statement().members(scope.table, scope.policy.group_by, keys)


def _remnants(scope: RemovalScope) -> str:
    """Those of the groups in $2 that still have a row."""
    remaining = _in_keyed_groups(scope, "(SELECT ($2)[1].texts)")
    return (
        f"SELECT DISTINCT {group_key(scope.policy)} FROM {scope.table.name} AS t WHERE {remaining}"
    )
