"""Make a file's declarations in one transaction, and either commit it or measure and undo it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import psycopg

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.policy_file.calls import Call, Calls, Request
from pg_retention.policy_file.sections import ERASURE, SCHEDULE, SECTIONS
from pg_retention.policy_file.stored import Stored
from pg_retention.server import Row, Server, as_failure

# Stands in for an approval in a transaction that is rolled back.
_PREVIEW_APPROVAL = "preview"
# These need an approval only if rows would go that stay now, or if that cannot be told in time.
_JUDGED_BY_COUNTING = ("drop_policy", "drop_link")
_REMOVE_NO_ROW = ("setting", "pause", "pattern", "erasure_rule")

# By policy, the rows that its plan covers, cascades included; None where it could not be counted.
_Counts = dict[str, int | None]


@dataclass
class Change:
    """A row of retention.policy_history, or a policy that is only `affected` by the others."""

    object: str
    name: str
    change: str
    before: Any = None
    after: Any = None
    needs_approval: bool = False
    # Why it may remove more.
    reasons: list[str] | None = None
    expired_before: int | None = None
    expired_after: int | None = None


@dataclass
class Preview:
    changes: list[Change]
    # The object and name of what the database has and the file lacks.
    missing: list[tuple[str, str]]


def preview(stored: Stored, request: Request, count_seconds: int) -> Preview:
    """Make the changes, count what has then expired, and roll back."""
    server, calls = stored.server, Calls(stored, request)
    changes, after = [], None
    # pg_cron may live in another database, where a job could not be rolled back.
    scheduling = [_schedule_change(stored, call) for call in [calls.schedule()] if call]
    # The server would announce partitions that are about to be rolled back.
    server.on_notice = lambda notice: None
    with _transaction(server, commit=False):
        for call in calls.declarations():
            changes += _try(server, call, count_seconds)
        if count_seconds and any(change.object not in _REMOVE_NO_ROW for change in changes):
            after = _expired(server, count_seconds)
        for call in calls.table_changes():
            changes += _try(server, call, count_seconds)
        missing = [
            (section.key, section.name_of(keys))
            for section in SECTIONS.values()
            for keys in stored.missing(section, request.declared)
        ]
    server.on_notice = output.notice
    if after is not None:
        changes = _counted(changes, _expired(server, count_seconds), after)
    return Preview(changes + scheduling, missing)


def commit(stored: Stored, request: Request) -> None:
    calls = Calls(stored, request)
    scheduling = filter(None, [calls.schedule()])
    with _transaction(stored.server, commit=True):
        for call in chain(calls.declarations(), calls.table_changes(), scheduling):
            _make(stored.server, call)


def _schedule_change(stored: Stored, call: Call) -> Change:
    has_job = stored.server.result("is_scheduled")
    last = next(iter(stored.entries(SCHEDULE) if has_job else ()), {})
    before = {key: value for key, value in last.items() if key in call.arguments}
    return Change(SCHEDULE.key, "", "changed" if has_job else "set", before or None, call.arguments)


@contextmanager
def _transaction(server: Server, commit: bool) -> Iterator[None]:
    # Under a stricter default, a hold placed meanwhile would make the declarations fail.
    with server.transaction("ISOLATION LEVEL READ COMMITTED", commit=commit):
        yield


@contextmanager
def _time_limit(server: Server, seconds: int) -> Iterator[None]:
    """Holds and purges wait while a preview is open, so nothing in it may count for long."""
    with server.transaction():
        server.execute("SELECT set_config('statement_timeout', %s, true)", f"{seconds}s")
        yield
        server.execute("SET LOCAL statement_timeout TO DEFAULT")


def _make(server: Server, call: Call, **instead: str) -> None:
    try:
        server.select(call.function, **call.arguments | instead)
    except psycopg.Error as error:
        failure = as_failure(error)
        failure.message = f"{call.about}: {failure.message}"
        raise failure from error


def _try(server: Server, call: Call, seconds: int) -> list[Change]:
    """Make the call, with a stand-in if it lacks an approval, and return what it changed."""
    last = server.value("SELECT coalesce(max(change_id), 0) FROM retention.policy_history")
    is_unapproved = "approval" in call.arguments and not call.arguments["approval"]
    frees_rows = False
    if not is_unapproved:
        _make(server, call)
    elif call.function in _JUDGED_BY_COUNTING:
        try:
            with _time_limit(server, seconds or 1):
                _make(server, call)
        except Failure:
            # Any other fault is raised again here.
            _make(server, call, approval=_PREVIEW_APPROVAL)
            frees_rows = True
    else:
        _make(server, call, approval=_PREVIEW_APPROVAL)
    history = server.rows(
        "SELECT * FROM retention.policy_history WHERE change_id > %s ORDER BY change_id", last
    )
    return [
        Change(
            *(row["object"], _name(row), row["change"], row["before"], row["after"]),
            needs_approval=frees_rows or (is_unapproved and bool(row["removes_more"])),
            reasons=row["removes_more"],
        )
        for row in history
    ]


def _name(recorded: Row) -> str:
    if recorded["object"] in ("subject", "link"):
        return SECTIONS[recorded["object"]].name_of(recorded["after"] or recorded["before"])
    if recorded["object"] == "erasure_rule":
        return ERASURE.name_of(recorded["after"] or recorded["before"])
    if recorded["object"] == "guard":
        return f"on {recorded['name']}"
    return recorded["name"] or "of every policy"


def _expired(server: Server, seconds: int) -> _Counts | None:
    try:
        with _time_limit(server, seconds):
            rows = server.select("plan")
    except psycopg.errors.QueryCanceled:
        output.warn(
            f"the expired rows were not counted within {seconds} s",
            hint="Allow longer with --count-seconds. Holds and purges wait meanwhile.",
        )
        return None
    totals = Counter[str]()
    for row in rows:
        totals[row["policy"]] += row["affected"] or 0
    return {**totals, **{row["policy"]: None for row in rows if row["affected"] is None}}


def _counted(changes: list[Change], before: _Counts | None, after: _Counts) -> list[Change]:
    listed = {change.name for change in changes if change.object == "policy"}
    # A link, a subject or another policy's period can move the count of an unchanged policy.
    changes = changes + [
        Change("policy", name, "affected")
        for name, rows in after.items()
        if before and name not in listed and before.get(name) != rows
    ]
    for change in changes:
        if change.object == "policy":
            change.expired_before = None if before is None else before.get(change.name, 0)
            change.expired_after = after.get(change.name, 0)
    return changes
