"""How a purge grows with rows and holds, and what it costs those around it."""

import tempfile
import time
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path

from database import in_background

from . import tables
from .harness import WrongResult
from .model import OURS, Contender, Ratio, Start, Workload, scaled
from .rows import CLEAR_POLICY, deleting
from .tables import FREEZE, PURGE

_THROTTLE = 20_000
# The index that doctor gives for a clear policy.
_PARTIAL = "CREATE INDEX ON events (at) WHERE payload IS NOT NULL"


def _idle(rows, *indexes):
    """The older half was cleared before, and nothing is old enough to delete."""
    payload = f"CASE WHEN n > {rows // 2} THEN 'x' END"
    return Start(
        (*tables.events(rows, subject="n", payload=payload), *indexes, FREEZE),
        (tables.delete_policy().replace("90 days", "1 year"), CLEAR_POLICY, PURGE),
        check="SELECT NOT EXISTS (SELECT FROM retention.audit WHERE affected > 0)",
    )


def _pgbench(db, rows, transactions):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.sql")
        script.write_text(
            f"\\set id random(1, {rows})\n"
            "UPDATE events SET payload = md5(payload) WHERE id = :id;\n"
            f"SELECT * FROM events WHERE id = {rows} - :id / 2;\n"
        )
        options = (
            "-n",
            "-c2",
            f"-t{transactions}",
            "-f",
            script,
            "-l",
            f"--log-prefix={folder}/log",
        )
        began = time.perf_counter()
        tables.run_program(db, db.cluster.bindir / "pgbench", *options)
        seconds = time.perf_counter() - began
        lines = [line for log in Path(folder).glob("log*") for line in log.read_text().splitlines()]
    return {"seconds": seconds, "worst stall": max(int(line.split()[2]) for line in lines) / 1e6}


def _beside_purge(db, rows, transactions):
    purge = in_background(db.session().execute, PURGE)
    db.wait_until("EXISTS (SELECT FROM retention._audit)")
    figures = _pgbench(db, rows, transactions)
    ended_early = purge.done()
    db.select("pause")
    # Whether a paused purge raises or returns, the harness checks what it left.
    wait([purge])
    if ended_early:
        raise WrongResult(f"the purge ended before pgbench did: {purge.exception()}")
    timeout = "SELECT extract(epoch FROM retention._setting('lock_timeout')::interval)::float8"
    return {**figures, "lock_timeout": db.value(timeout)}


def _holding_during_purge(db):
    purge = in_background(db.session().execute, PURGE)
    waits = []
    while not waits or wait([purge], timeout=0.05).not_done:
        began = time.perf_counter()
        db.hold("user", f"{len(waits):032x}")
        waits.append(time.perf_counter() - began)
    purge.result()
    longest = db.value(
        "SELECT extract(epoch FROM max(longest_batch))::float8 FROM retention._stage"
    )
    return {"worst wait": max(waits), "longest batch": longest}


def _beside_pgbench(scale):
    usual = deleting(scale)
    throttle = f"SELECT retention.configure(max_rows_per_second => {scaled(_THROTTLE, scale)})"
    start = replace(usual, declarations=(*usual.declarations, throttle))
    size = (scaled(2_000_000, scale), scaled(5000, scale))
    return Workload(
        "pgbench",
        f"pgbench on the same table, under a purge of {_THROTTLE:,} rows a second",
        (
            Contender("alone", start, lambda db: _pgbench(db, *size), "part"),
            Contender("beside", start, lambda db: _beside_purge(db, *size), "part"),
        ),
        (
            Ratio("alone", "beside", 0.8),
            Ratio("beside/worst stall", "beside/lock_timeout", at_most=2),
        ),
    )


def workloads(scale):
    usual = deleting(scale)
    return [
        Workload(
            "tenfold",
            "Ten times the rows",
            (
                Contender("200,000 rows", deleting(scale, rows=200_000), PURGE),
                Contender("2M rows", usual, PURGE),
            ),
            (
                Ratio("2M rows", "200,000 rows", at_most=12),
                Ratio("2M rows/memory", "200,000 rows/memory"),
            ),
        ),
        Workload(
            "many-holds",
            "100,000 active holds",
            (
                Contender("2,000 holds", usual, PURGE),
                Contender("100,000 holds", deleting(scale, holds=100_000), PURGE),
            ),
            (Ratio("100,000 holds", "2,000 holds", at_most=1.5),),
        ),
        Workload(
            "hold-wait",
            "Placing holds during a purge",
            (Contender(OURS, usual, _holding_during_purge),),
            # The wait also has the batch's commit and the hold's own in it.
            (Ratio(f"{OURS}/worst wait", f"{OURS}/longest batch", at_most=1.25),),
        ),
        _beside_pgbench(scale),
        Workload(
            "idle",
            "A purge with nothing to do, half the rows cleared earlier",
            (
                Contender("1M rows", _idle(scaled(1_000_000, scale)), PURGE, "call"),
                Contender("10M rows", _idle(scaled(10_000_000, scale)), PURGE, "call"),
                Contender("1M, partial", _idle(scaled(1_000_000, scale), _PARTIAL), PURGE, "call"),
                Contender(
                    "10M, partial", _idle(scaled(10_000_000, scale), _PARTIAL), PURGE, "call"
                ),
            ),
            # "The same", within the noise of a short run.
            (
                Ratio("10M rows", "1M rows", at_most=1.25),
                Ratio("10M, partial", "1M, partial", at_most=1.25),
            ),
        ),
    ]
