"""What a guard adds to the application's one-row DELETE, at few holds and at many."""

import time
from contextlib import closing
from statistics import median

from database import Database

from .harness import WrongResult
from .model import Contender, Ratio, Start, Workload, scaled


def _start(rows, holds, guarded):
    return Start(
        (
            "CREATE TABLE orders AS SELECT n AS id, n::bigint AS customer"
            f" FROM generate_series(1, {rows}) n",
            "ALTER TABLE orders ADD PRIMARY KEY (id)",
            "VACUUM (FREEZE, ANALYZE) orders",
        ),
        (
            "SELECT retention.set_subject('orders', 'customer', 'customer')",
            # Of the table's rows, only the last is held.
            f"SELECT retention.place_hold('customer', '{rows}', 'case', 'legal')",
            # The other holds are copies of that one, since a million calls would take minutes.
            "INSERT INTO retention._hold (kind, subject_id, fits, category, reason, placed_by)"
            f" SELECT kind, ({rows} + n)::text, fits, category, reason, placed_by"
            f" FROM retention._hold, generate_series(1, {holds - 1}) n",
            "VACUUM (ANALYZE) retention._hold",
            *(["SELECT retention.guard('orders')"] if guarded else []),
        ),
    )


def _deleting(count):
    def run(db):
        """Each DELETE is rolled back, so that the disk's time to commit hides nothing."""
        seconds = []
        with closing(Database(db.cluster, db.name)) as application:
            cursor = application.connection.cursor()
            for row in range(1, count + 1):
                cursor.execute("BEGIN")
                began = time.perf_counter()
                cursor.execute(f"DELETE FROM orders WHERE id = {row}")
                seconds.append(time.perf_counter() - began)
                if cursor.rowcount != 1:
                    raise WrongResult(f"row {row} did not go")
                cursor.execute("ROLLBACK")
        return {"each": median(seconds), "first": seconds[0]}

    return run


def workloads(scale):
    rows, many = max(scaled(100_000, scale), 20), scaled(1_000_000, scale)
    work = _deleting(min(rows - 1, 2000))
    starts = {
        "unguarded": _start(rows, 1, guarded=False),
        "one hold": _start(rows, 1, guarded=True),
        "many holds": _start(rows, many, guarded=True),
    }
    return [
        Workload(
            "guarded-delete",
            f"A one-row DELETE under a guard, with one hold and with {many:,}",
            tuple(Contender(name, start, work, "call") for name, start in starts.items()),
            tuple(
                Ratio(f"{name}/each", "unguarded/each", at_most=5)
                for name in ("one hold", "many holds")
            ),
        )
    ]
