"""Bring a restored database's requests and holds up to a saved file."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from pg_retention.erasure.saved import BINDING, Saved, identity, of_database
from pg_retention.errors import Failure
from pg_retention.server import Row, Server

# The requests that agree in these are made in one call.
_TERMS = ("kind", "reason", "actor", "requested_at", "starts_at", "due_at")


@dataclass
class Replay:
    # Holds that were placed since the backup.
    holds: list[Row] = field(default_factory=list)
    # Requests that are open in the backup, and were cancelled since.
    cancellations: list[Row] = field(default_factory=list)
    # Requests that were made since, each with its subject's id.
    requests: list[Row] = field(default_factory=list)
    # Requests that were made since for subjects with no rows in the backup. A restore winds
    # sequences back, so such an id may be given to somebody new, who must not be erased.
    passed_over: list[Row] = field(default_factory=list)
    # Requests that have only a digest, whose key was made after the backup.
    unmatched: list[Row] = field(default_factory=list)
    # Holds that are active in the backup, and were released since. They are left to a person.
    released_holds: list[Row] = field(default_factory=list)


def replay(server: Server, saved: Saved, confirmed: bool) -> Replay:
    """Work out what is missing and, if confirmed, store all of it or nothing."""
    with server.transaction("ISOLATION LEVEL READ COMMITTED"):
        now = of_database(server)
        _require_same_rules(saved, now)
        work = _difference(server, saved, now)
        if confirmed:
            _store(server, work)
    return work


def _require_same_rules(saved: Saved, now: Saved) -> None:
    if saved.origin != now.origin:
        raise Failure(
            f'database "{now.database}" is no copy of the one that the file was saved from',
            detail=f'The file is from "{saved.database}". Its ids may mean other people here.',
        )
    lacking = [
        section.about(keys)
        for section in BINDING
        for keys in saved.declarations[section.key]
        if keys not in now.declarations[section.key]
    ]
    if lacking:
        raise Failure(
            "the database lacks declarations that the requests were made under",
            detail=f"These are missing or differ: {'; '.join(lacking)}.",
            hint=f"First apply the policy file that was in force at {saved.saved_at}.",
        )


def _difference(server: Server, saved: Saved, now: Saved) -> Replay:
    work = Replay(
        holds=[hold for hold in saved.holds if hold not in now.holds],
        released_holds=[hold for hold in now.holds if hold not in saved.holds],
    )
    present = {identity(request): request for request in now.requests}
    missing = []
    for request in saved.requests:
        here = present.get(identity(request))
        if request["state"] != "cancelled" and not here:
            missing.append(request)
        elif request["state"] == "cancelled" and here and _is_open(here):
            work.cancellations.append(request | {"request_id": here["request_id"]})
    # A subject has one open request at most, and that will erase her.
    cancelled = {request["request_id"] for request in work.cancellations}
    covered = {
        identity(request)[:2]
        for request in now.requests
        if _is_open(request) and request["request_id"] not in cancelled
    }
    first_of: dict[tuple[str, str], Row] = {}
    for request in missing:
        if identity(request)[:2] not in covered:
            first_of.setdefault(identity(request)[:2], request)
    for kind in dict.fromkeys(kind for kind, _ in first_of):
        _find_subjects(server, kind, [r for r in first_of.values() if r["kind"] == kind], work)
    return work


def _is_open(request: Row) -> bool:
    return request["state"] not in ("done", "cancelled")


def _find_subjects(server: Server, kind: str, requests: list[Row], work: Replay) -> None:
    import psycopg

    ids = [r["subject_id"] for r in requests if r["subject_id"] is not None]
    digests = [r["id_digest"] for r in requests if r["subject_id"] is None]
    rows = server.select("find_subjects", kind, ids)
    try:
        with server.transaction():
            rows += server.select("find_subjects", kind, [], digests)
    except psycopg.errors.InvalidParameterValue:
        work.unmatched += [r for r in requests if r["subject_id"] is None]
        requests = [r for r in requests if r["subject_id"] is not None]
    found = {row["given"]: row["subject_id"] for row in rows}
    for request in requests:
        if subject_id := found.get(request["subject_id"] or request["id_digest"]):
            work.requests.append(request | {"subject_id": subject_id})
        else:
            work.passed_over.append(request)


def _store(server: Server, work: Replay) -> None:
    for hold in work.holds:
        terms = {"reason": hold["reason"], "actor": hold["placed_by"], "category": hold["category"]}
        if hold["target"] is None:
            server.result("place_hold", hold["kind"], hold["subject_id"], **terms)
        else:
            server.result("place_table_hold", hold["target"], **terms)
    for request in work.cancellations:
        signed = {"reason": request["cancel_reason"], "actor": request["cancelled_by"]}
        server.result("cancel_erasure", request["request_id"], **signed)
    alike = defaultdict(list)
    for request in work.requests:
        alike[tuple(request[key] for key in _TERMS)].append(request["subject_id"])
    for (kind, reason, actor, made, starts, due), ids in alike.items():
        # The grace of a reopened request may end after its due time.
        periods = {"grace": _period(made, starts), "due": _period(made, max(starts, due))}
        server.result("request_erasures", kind, ids, reason, actor, requested_at=made, **periods)


def _period(start: str, end: str) -> str:
    length = datetime.fromisoformat(end) - datetime.fromisoformat(start)
    return f"{length.total_seconds():.0f} seconds"
