"""Make a file's declarations in one transaction, and either commit it or measure and undo it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import psycopg

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.policy_file import changes
from pg_retention.policy_file.changes import Change, Key
from pg_retention.policy_file.declarations import Declarations, current, policy_function
from pg_retention.server import Row, Server, as_failure

# Stands in for an approval in a transaction that is rolled back.
_PREVIEW_APPROVAL = "preview"
_PAUSE_REASON = "switched off in the deployment's environment"


@dataclass(frozen=True)
class Request:
    declared: Declarations
    approval: str | None = None
    drop_missing: bool = False
    enabled: bool | None = None


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    # What the database has and the file lacks.
    missing: list[Key] = field(default_factory=list)


@dataclass(frozen=True)
class _Call:
    key: Key
    function: str
    arguments: Row


def preview(server: Server, request: Request, count_seconds: int) -> Outcome:
    """Try the changes, count what would then have expired, and roll back."""
    # The server would announce partitions that are about to be rolled back.
    server.on_notice = lambda notice: None
    try:
        with server.connection.transaction(force_rollback=True):
            outcome = _declare(server, request, previewing=True)
            matters = any(c.object not in ("setting", "pause") for c in outcome.changes)
            after = _expired(server, count_seconds) if matters and count_seconds else None
    finally:
        server.on_notice = output.notice
    if after is not None:
        _add_counts(outcome, _expired(server, count_seconds), after)
    return outcome


def commit(server: Server, request: Request) -> Outcome:
    with server.connection.transaction():
        return _declare(server, request, previewing=False)


def _declare(server: Server, request: Request, previewing: bool) -> Outcome:
    before = current(server)
    wanted = changes.by_key(_qualified(server, request.declared))
    missing = {
        key: row
        for key, row in changes.by_key(before).items()
        if key not in wanted and key[0] != "setting"
    }
    unapproved = set()
    for call in _calls(request, wanted, missing if request.drop_missing else {}):
        try:
            if not previewing:
                server.select(call.function, **call.arguments)
            elif _needs_approval(server, call):
                unapproved.add(call.key)
        except psycopg.Error as error:
            failure = as_failure(error)
            failure.message = f"{' '.join(call.key).strip()}: {failure.message}"
            raise failure from error
    found = list(changes.between(before, current(server)))
    for change in found:
        change.needs_approval = (change.object, change.name) in unapproved
    return Outcome(
        [*found, *_switch(server, request.enabled)], [] if request.drop_missing else [*missing]
    )


def _needs_approval(server: Server, call: _Call) -> bool:
    """Make the call, and say whether it took an approval that it did not have."""
    if call.arguments.get("approval", "not taken") is None:
        try:
            with server.connection.transaction():
                server.select(call.function, **call.arguments)
            return False
        except psycopg.Error:
            # Any other fault is raised again here.
            server.select(call.function, **call.arguments | {"approval": _PREVIEW_APPROVAL})
            return True
    server.select(call.function, **call.arguments)
    return False


def _qualified(server: Server, declared: Declarations) -> Declarations:
    """Name the tables of subjects and links as the server does, to compare them with its own."""

    def qualify(row: Row, *keys: str) -> Row:
        query = "SELECT (pg_identify_object('pg_class'::regclass, %s::regclass, 0)).identity"
        return row | {key: server.value(query, row[key]) for key in keys}

    return Declarations(
        declared.settings,
        [qualify(subject, "target") for subject in declared.subjects],
        [qualify(link, "parent", "child") for link in declared.links],
        declared.policies,
    )


def _calls(request: Request, wanted: dict[Key, Row], dropped: dict[Key, Row]) -> Iterator[_Call]:
    def approved(row: Row) -> Row:
        return row | {"approval": request.approval or row.get("approval")}

    def of(kind: str, rows: dict[Key, Row]) -> dict[Key, Row]:
        return {key: row for key, row in rows.items() if key[0] == kind}

    def policy_drops(partitioned: bool) -> Iterator[_Call]:
        for key in reversed(_followed_first(of("policy", dropped))):
            if (dropped[key]["type"] == "partition") == partitioned:
                yield _Call(key, "drop_policy", {"name": key[1]})

    for key, row in of("setting", wanted).items():
        yield _Call(key, "configure", approved({key[1]: row["value"]}))
    for key, row in of("subject", wanted).items():
        yield _Call(key, "set_subject", row)
    for key, row in of("link", dropped).items():
        yield _Call(key, "drop_link", {"parent": row["parent"], "child": row["child"]})
    for key, row in of("link", wanted).items():
        yield _Call(key, "set_link", approved(row))
    # A table has room for one partition policy, so the old one must make way.
    yield from policy_drops(partitioned=True)
    for key in _followed_first(of("policy", wanted)):
        row = dict(wanted[key])
        yield _Call(key, policy_function(row.pop("type")), approved({"name": key[1], **row}))
    # Last, when whatever takes their place is there.
    yield from policy_drops(partitioned=False)
    for key, row in of("subject", dropped).items():
        yield _Call(key, "drop_subject", {name: row[name] for name in ("target", "kind", "id")})


def _followed_first(policies: dict[Key, Row]) -> list[Key]:
    """Order the policies so that each comes after those that its keep_as_long_as names."""
    followed = {
        key: [("policy", name) for name in row.get("keep_as_long_as", ())]
        for key, row in policies.items()
    }
    try:
        return [key for key in TopologicalSorter(followed).static_order() if key in policies]
    except CycleError as error:
        circle = ", ".join(name for _, name in error.args[1])
        raise Failure(f"keep_as_long_as goes round in a circle: {circle}") from None


def _switch(server: Server, enabled: bool | None) -> Iterator[Change]:
    """Pause, or lift that very pause. A deployment must not undo a person's."""
    if enabled is None:
        return
    reason = server.value("SELECT reason FROM retention.pauses WHERE policy IS NULL")
    if not enabled and reason is None:
        server.select("pause", reason=_PAUSE_REASON)
        yield Change("pause", "every policy", "add")
    elif enabled and reason == _PAUSE_REASON:
        server.select("resume", only_reason=_PAUSE_REASON)
        yield Change("pause", "every policy", "drop")


def _expired(server: Server, seconds: int) -> dict[str, int | None] | None:
    """Count each policy's rows. Holds wait while a preview is open, so its time is limited."""
    try:
        with server.connection.transaction(force_rollback=True):
            server.execute("SELECT set_config('statement_timeout', %s, true)", f"{seconds}s")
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


def _add_counts(
    outcome: Outcome, before: dict[str, int | None] | None, after: dict[str, int | None]
) -> None:
    listed = {change.name for change in outcome.changes if change.object == "policy"}
    # A link, a subject or another policy's period can move the count of an unchanged policy.
    outcome.changes += [
        Change("policy", name, "affected")
        for name, rows in after.items()
        if before and name not in listed and before.get(name) != rows
    ]
    for change in outcome.changes:
        if change.object == "policy":
            change.expired_before = None if before is None else before.get(change.name, 0)
            change.expired_after = after.get(change.name, 0)
