"""A line of the system log. Lines already written depend on these names."""

from __future__ import annotations

from typing import TypedDict


class Entry(TypedDict):
    """What retention._write_audit() gives for one audit record."""

    audit_id: str
    digest: str
    purged_at: str
    database: str
    # Tells a database from its copies.
    origin: str
    xid: str
    run_id: int | None
    policy: str
    target: str
    partition: str | None
    action: str
    affected: int
    policy_ref: str
    actor: str
    db_user: str


class ReadEntry(TypedDict):
    """The part of a line that is compared with the audit, once it has proved well formed."""

    audit_id: str
    digest: str
    affected: int
    origin: str
    xid: int
    purged_at: str


class Chunk(TypedDict):
    entries: list[ReadEntry]
    # Where to read on from; None at the end of the file.
    position: int | None
