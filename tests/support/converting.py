"""The table that the conversion tests share, and ways to look at it."""

import json
import subprocess

from command import run

BY_AT = ("--by", "at", "--keep", "30 days")
WIDER = ("--widen-key", "events_pkey")


def make_events(db, key="PRIMARY KEY (id, at)"):
    """100 rows of ten users, a day apart, of which 70 are older than 30 days."""
    db.execute(f"""
        CREATE TABLE events (gone int, id bigserial, user_id int,
            at timestamptz NOT NULL DEFAULT now(), body text,
            {key});
        -- So that the new table's columns have other numbers.
        ALTER TABLE events DROP gone;
        INSERT INTO events (user_id, at) SELECT n % 10, now() - (n - 0.5) * interval '24 hours'
        FROM generate_series(1, 100) AS n
    """)


def convert(db, *words, table="events", keep="30 days", status=0):
    options = ("--by", "at", "--keep", keep, *words, "--confirm")
    return run(db, "convert", table, *options, status=status)


def begin(db, **request):
    db.execute(
        "SELECT retention._plan_conversion('events', %s::jsonb, true,"
        " current_schemas(false), current_user)",
        json.dumps({"by": "at", "keep": "30 days"} | request),
    )


def step(db, goal="convert"):
    """Take one step as the command does."""
    (done,) = db.rows(
        "SELECT * FROM retention._conversion_step('events', %s,"
        " current_schemas(false), current_user)",
        goal,
    )
    if done.statement:
        db.execute(done.statement)
    return done


def step_until(db, words):
    """Stop after the step whose description begins so."""
    for _ in range(500):
        done = step(db)
        if done.outcome != "busy" and done.description.startswith(words):
            return
    raise AssertionError(f"no step began with {words!r}")


def is_partitioned(db, table="events"):
    return db.value("SELECT relkind = 'p' FROM pg_class WHERE oid = %s::regclass", table)


def count(db, table="events"):
    return db.value(f"SELECT count(*) FROM {table}")


def schema_of(db):
    dump = subprocess.check_output(
        [db.cluster.bindir / "pg_dump", "--schema-only", "--schema=public", db.dsn], text=True
    )
    return [line for line in dump.splitlines() if not line.startswith("\\")]
