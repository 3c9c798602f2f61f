"""Moving rows to an archive, against one statement and a loop that does no more than that."""

from . import tables
from .model import CUTOFF, OURS, Contender, Fate, Ratio, Start, Workload, scaled
from .partitions import _one_large
from .rows import deleting


def _moving(which):
    return (
        f"WITH gone AS (DELETE FROM events WHERE {which} RETURNING *)"
        " INSERT INTO archive.events SELECT * FROM gone"
    )


def _rows(scale):
    data, fates = deleting(scale).data, (Fate("events", held="false"),)
    check = f"SELECT count(*) = {scaled(2_000_000, scale) // 2} FROM archive.events"
    ours = Start(
        data, (tables.delete_policy(), "SELECT retention.set_archive('events')"), fates, check
    )
    by_hand = Start(
        data, ("CREATE SCHEMA archive", "CREATE TABLE archive.events (LIKE events)"), fates, check
    )
    batch = _moving(f"id IN (SELECT id FROM events WHERE at < {CUTOFF} ORDER BY at LIMIT 5000)")
    loop = f"DO $$ BEGIN LOOP {batch}; EXIT WHEN NOT FOUND; COMMIT; END LOOP; END $$"
    return Workload(
        "archive",
        "Move 1M of 2M rows to an archive",
        (
            Contender(OURS, ours, tables.PURGE),
            Contender("one statement", by_hand, _moving(f"at < {CUTOFF}"), "blind"),
            Contender("plain loop", by_hand, loop, "blind"),
        ),
        (Ratio(OURS, "one statement", at_most=1.25), Ratio("plain loop", OURS)),
    )


def _partition(scale):
    rows = scaled(2_000_000, scale)
    data, fates = _one_large(rows)[1], (Fate("events", held="false"),)
    policy = (
        "SELECT retention.set_subject('events', 'user', 'subject')",
        "SELECT retention.set_partition_policy('events', 'events', keep => '90 days')",
    )
    check = f"SELECT count(*) = {rows} FROM archive.old"
    archiving = Start(data, (*policy, "SELECT retention.set_archive('events')"), fates, check)
    return Workload(
        "archive-partition",
        "Move a partition of 2M rows to an archive, against dropping it",
        (
            Contender(OURS, archiving, tables.PURGE),
            Contender("dropping it", Start(data, policy, fates), tables.PURGE),
        ),
        (Ratio(OURS, "dropping it", at_most=1.2),),
    )


def _restore(scale):
    parents = scaled(200_000, scale)
    data = (*tables.events(parents), *tables.children(parents, each=2), tables.FREEZE)
    archived = (
        "SELECT retention.set_subject('events', 'user', 'subject')",
        tables.delete_policy(),
        "SELECT retention.set_archive('events')",
        tables.PURGE,
        "SELECT retention.drop_policy('events')",
        tables.FREEZE,
    )
    start = Start(data, archived, check=f"SELECT count(*) = {2 * parents} FROM children")
    by_hand = ";".join(
        f"WITH back AS (DELETE FROM archive.{table} RETURNING id, {columns}, payload)"
        f" INSERT INTO {table} SELECT * FROM back"
        for table, columns in (("events", "at, subject"), ("children", "parent_id, at"))
    )
    restore = "CALL retention.restore(confirm => true, run_id => 1)"
    return Workload(
        "restore",
        "Restore 100,000 archived rows and their 200,000 children",
        (Contender(OURS, start, restore), Contender("one statement", start, by_hand, "blind")),
        (Ratio(OURS, "one statement"),),
    )


def workloads(scale):
    return [_rows(scale), _partition(scale), _restore(scale)]
