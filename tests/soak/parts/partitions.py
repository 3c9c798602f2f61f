"""Conversions and shrinks, with pgbench writing and a long reader open."""

import json
import re
import subprocess
from pathlib import Path

from pg_retention.installer import Installation

from ..actors import Actor, Holder
from . import Part

# Each is a policy more for every later purge.
_MOST_FEEDS = 40
_CALLER = "current_schemas(false), current_user"
_REQUEST = {"by": "created_at", "keep": "30 days", "premake": 1}


class Pgbench(Actor):
    has_planner = False

    def act(self, db):
        program = Installation.find(None).bindir / "pgbench"
        options = ["--no-vacuum", "--client=2", "--rate=40", "--time=1", "--file=-"]
        done = subprocess.run(
            [program, *options, self.dsn], input="SELECT feed()", text=True, capture_output=True
        )
        # A lost connection is FATAL, or has no severity.
        self.findings += [f"pgbench got {e}" for e in re.findall(r"ERROR: .*", done.stderr)]
        self.counts["pgbench runs"] += done.returncode == 0


class Reader(Holder):
    """Takes its snapshot well before it reads, so that a swap can fall between the two."""

    def _census(self, db):
        (first,) = db.execute("SELECT max(number) FROM feeds").fetchone()
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        self.dawdle(0.5)
        missed = db.execute(
            "SELECT * FROM never_to_go WHERE target IN ('public.slices', 'public.feed_' || %s)"
            " EXCEPT SELECT * FROM still_there(%s)",
            [first, first],
        ).fetchall()
        if missed:
            self.findings.append(f"a snapshot missed rows that may not go: {missed[:3]}")
        self.dawdle(0.3)
        db.execute("COMMIT")
        # No copy can be frozen while a snapshot is open.
        self.dawdle(2)
        held = "SELECT target, id FROM still_there() WHERE user_id = %s"
        return set(db.execute(held, [self.user]))


def _finish_conversion(db, wait):
    """As the command does. Returns early if `wait`, which is called for a busy table, says so."""
    db.execute("SET default_transaction_isolation = 'read committed'")
    for (number,) in db.execute("SELECT number FROM feeds WHERE NOT is_converted").fetchall():
        table, outcome = f"feed_{number}", None
        request = json.dumps(_REQUEST | {"widen_keys": [f"{table}_pkey"], "policy": table})
        plan = f"SELECT retention._plan_conversion(%s, %s::jsonb, true, {_CALLER})"
        db.execute(plan, [table, request])
        while outcome != "done":
            step = f"SELECT outcome, statement FROM retention._conversion_step(%s, %s, {_CALLER})"
            outcome, statement = db.execute(step, [table, "convert"]).fetchone()
            if statement:
                db.execute(statement)
            if outcome == "busy" and wait(0.05):
                return
        db.execute("UPDATE feeds SET is_converted = true WHERE number = %s", [number])


class Converter(Actor):
    def act(self, db):
        # A declaration stops every run, so they may not come too often.
        db.execute(
            "SELECT begin_feed() FROM feeds HAVING count(*) < %s AND bool_and(is_converted)"
            " AND max(begun_at) < now() - interval '4 seconds'",
            [_MOST_FEEDS],
        )
        _finish_conversion(db, self.stopping.wait)
        self.dawdle(0.5)


class Shrinker(Actor):
    def act(self, db):
        db.execute("SELECT refill(%s)", [self.random.choice([2001, 2002])])
        (feeds,) = db.execute(
            "SELECT ARRAY(SELECT 'feed_' || number FROM feeds WHERE is_converted"
            " ORDER BY number DESC LIMIT 1)"
        ).fetchone()
        db.execute("CALL retention.purge(confirm => true, policies => %s)", [["slice", *feeds]])
        self.dawdle(0.3)


PART = Part(
    schema=Path(__file__).with_suffix(".sql").read_text(),
    actors=(Pgbench, Reader, Converter, Shrinker),
    victims=("converter", "shrinker", "shrinker"),
    settle=lambda db: _finish_conversion(db, lambda _: False),
    gone="""
        SELECT target, 'delete', user_id::text, count(*)
        FROM (SELECT target, id, user_id FROM fed EXCEPT SELECT * FROM still_there()) AS went
        GROUP BY 1, 3""",
    violations={
        "a conversion or a shrink lost an insert or a held row": (
            "TABLE never_to_go EXCEPT SELECT * FROM still_there()"
        ),
        "a conversion or a shrink doubled a row": (
            "SELECT * FROM still_there() EXCEPT ALL SELECT target, id, user_id FROM fed"
        ),
        "a conversion or a shrink left something behind": (
            "SELECT relname FROM pg_class WHERE relname ~ '^pg_retention_(copy|convert)'"
        ),
        "a conversion was not audited exactly once": """
            SELECT number FROM feeds WHERE 1 <> (
                SELECT count(*) FROM retention.audit
                WHERE action = 'convert' AND target = 'public.feed_' || number)""",
    },
    counts={
        "tables converted": "SELECT count(*) FROM feeds WHERE is_converted",
        "partitions swapped": "SELECT count(*) - 2 FROM slice_oids",
    },
)
