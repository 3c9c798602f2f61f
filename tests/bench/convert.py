"""Partitioning a live table, beside pg_partman's copy."""

import threading
import time
from contextlib import closing, contextmanager

from command import run
from database import Database, in_background

from .model import OURS, Contender, Ratio, Start, Workload, scaled
from .tables import FREEZE

_WIDENING = f"{OURS}, building a key"
_SKETCH = """
    ALTER TABLE events RENAME TO events_old;
    CREATE TABLE events (LIKE events_old INCLUDING ALL) PARTITION BY RANGE (at);
    ALTER TABLE events ATTACH PARTITION events_old FOR VALUES
        FROM (MINVALUE) TO (now() + interval '1 month')
"""


def _start(rows, key, with_partman):
    """A year of rows."""
    partman = ("CREATE SCHEMA partman", "CREATE EXTENSION pg_partman SCHEMA partman")
    return Start(
        (
            *(partman if with_partman else ()),
            "CREATE TABLE events (id bigserial, at timestamptz NOT NULL DEFAULT now(),"
            " subject bigint, payload text)",
            f"INSERT INTO events (at, subject, payload)"
            f" SELECT now() - (1 - n / {rows}.0) * interval '365 days',"
            f" n % 10000, md5(n::text) FROM generate_series(1, {rows}) n",
            f"ALTER TABLE events ADD PRIMARY KEY ({key}); CREATE INDEX ON events (at)",
            FREEZE,
        ),
        (
            "SELECT retention.set_subject('events', 'user', 'subject')",
            "SELECT count(retention.place_hold('user', n::text, 'case', 'legal'))"
            " FROM generate_series(1, 100) n",
        ),
        check=f"SELECT count(*) = {rows} AND pg_partition_root('events') IS NOT NULL"
        " FROM events WHERE payload IS NOT NULL",
    )


@contextmanager
def _writing(db):
    """Insert a row every few milliseconds, and yield how long each insert took."""
    waits, stop = [], threading.Event()

    def write():
        while not stop.wait(0.005):
            began = time.perf_counter()
            writer.execute("INSERT INTO events (subject) VALUES (0)")
            waits.append(time.perf_counter() - began)

    with closing(Database(db.cluster, db.name)) as writer:
        # So that it measures waits for locks, and not for the disk.
        writer.execute("SET synchronous_commit = off")
        writing = in_background(write)
        try:
            yield waits
        finally:
            stop.set()
            writing.result()


def _converting(*options):
    def work(db):
        with _writing(db) as waits:
            run(db, "convert", "events", "--by", "at", "--keep", "90 days", *options, "--confirm")
        return {"longest wait": max(waits), "100 ms": 0.1}

    return work


def _copying(db):
    """pg_partman's offline way, which is its fastest. The old rows are missing until it ends."""
    db.execute("""
        ALTER TABLE events RENAME TO events_old;
        CREATE TABLE events (LIKE events_old INCLUDING ALL) PARTITION BY RANGE (at);
        SELECT partman.create_parent('public.events', 'at', 'native', 'monthly', p_premake => 5,
            p_jobmon => false)
    """)
    db.execute(
        "CALL partman.partition_data_proc('public.events',"
        " p_source_table => 'public.events_old', p_wait => 0)"
    )


def workloads(scale, with_partman):
    rows = scaled(1_000_000, scale)
    fitting, narrow = (_start(rows, key, with_partman) for key in ("id, at", "id"))
    return [
        Workload(
            "convert",
            "Partition a live table of 1M rows",
            (
                Contender(OURS, fitting, _converting(), "blind"),
                Contender(_WIDENING, narrow, _converting("--widen-key", "events_pkey"), "blind"),
                Contender("pg_partman", fitting, _copying, "blind", needs="pg_partman"),
                Contender("bare DDL", fitting, _SKETCH, "blind"),
            ),
            (
                Ratio("pg_partman", OURS, 10),
                Ratio("pg_partman", _WIDENING),
                Ratio(f"{OURS}/longest wait", f"{OURS}/100 ms", at_most=1),
                Ratio(f"{_WIDENING}/longest wait", f"{OURS}/100 ms", at_most=1),
            ),
        )
    ]
