"""A purge on Citus beside one distributed DELETE: invoke bench --workloads citus.

The harness copies one server's database for each run. A cluster cannot be copied so, and here
each run fills its table anew.
"""

import time
from collections import defaultdict
from contextlib import closing

from citus_nodes import citus_database, started_nodes
from database import Database

from pg_retention.errors import Failure
from pg_retention.installer import Installation

from . import tables
from .harness import SERVER_SETTINGS, WrongResult
from .model import CUTOFF, HELD, OURS, Ratio, Workload, scaled
from .results import Result

# The default of Citus, and few enough that no batch is cut short by the end of its shard.
SHARDS = (32, 4)
WORK = {OURS: tables.PURGE, "one statement": f"DELETE FROM events WHERE at < {CUTOFF}"}
GOAL = Ratio(OURS, "one statement", at_most=2.5)


def _set_up(db, rows, holds, shards):
    db.execute(f"SET citus.shard_count = {shards}")
    for statement in tables.events(rows, "source"):
        db.execute(statement)
    db.execute("CREATE TABLE events (LIKE source INCLUDING ALL)")
    for table in ("source", "events"):
        db.execute(f"SELECT create_distributed_table('{table}', 'id')")
    db.select("configure", actor="bench", policy_ref="bench")
    for statement in (*tables.holds(holds, rows), tables.delete_policy()):
        db.execute(statement)
    return db.value(f"SELECT count(*) FROM source WHERE at < {CUTOFF} AND {HELD}")


def _run(db, name, rows, held):
    db.execute("TRUNCATE events")
    db.execute("INSERT INTO events SELECT * FROM source")
    db.execute(f"{tables.FREEZE} events")
    for node in (db, *db.workers):
        node.execute("CHECKPOINT")
    audited = "SELECT coalesce(sum(affected), 0) FROM retention._audit"
    before = db.value(audited)
    # A new connection, as under pg_cron: loading the planner on every node is part of the time.
    with closing(Database(db.cluster, db.name)) as fresh:
        began = time.perf_counter()
        fresh.execute(WORK[name])
        seconds = time.perf_counter() - began
    gone = rows - db.value("SELECT count(*) FROM events")
    is_ours = name == OURS
    if (gone, db.value(audited) - before) != (rows // 2 - held * is_ours, gone * is_ours):
        raise WrongResult(f"{name} removed {gone} rows, or audited others")
    return seconds


def _race(nodes, scale, repeats, shards):
    rows, samples = scaled(2_000_000, scale), defaultdict(list)
    with citus_database(nodes) as db:
        held = _set_up(db, rows, scaled(2000, scale), shards)
        print(db.value("SELECT citus_version()"), "with", db.value("SHOW server_version"))
        print(f"Delete {rows // 2} of {rows} rows in {shards} shards on two workers")
        for turn in range(repeats):
            for name in WORK if turn % 2 == 0 else reversed(WORK):
                samples[name].append({"seconds": _run(db, name, rows, held)})
                print(f"  {name}: {samples[name][-1]['seconds']:.3f} s", flush=True)
    return Result(Workload("citus", "", (), (GOAL,)), samples, {})


def run(scale=1.0, repeats=5, pg_config=None):
    if not Installation.find(pg_config).has_extension("citus"):
        raise Failure("this PostgreSQL lacks citus; name another with --pg-config")
    with started_nodes(SERVER_SETTINGS, pg_config) as nodes:
        for shards in SHARDS:
            for row in _race(nodes, scale, repeats, shards).ratios():
                print("  =>", *filter(None, row), sep="  ")
