"""Moving an archive to Parquet files, against a COPY and a DELETE that check and record nothing."""

import os
import tempfile
from pathlib import Path

from command import started

from . import tables
from .harness import WrongResult
from .model import OURS, Contender, Ratio, Start, Workload, scaled


def _offload(db):
    with (
        tempfile.TemporaryDirectory() as folder,
        started(db, "offload", folder, "--confirm") as process,
    ):
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*.parquet"))
    if status:
        raise WrongResult(said)
    print(f"  the command took {usage.ru_maxrss / 1e3:.0f} MB, and wrote {size / 1e6:.0f} MB")


def _by_hand(db):
    with tempfile.TemporaryFile() as file, db.connection.transaction():
        with db.connection.cursor().copy("COPY archive.events TO STDOUT (FORMAT csv)") as copy:
            file.writelines(copy)
        file.flush()
        os.fsync(file.fileno())
        db.execute("DELETE FROM archive.events")


def _archived(data, check):
    """The purge takes the older half of the rows. The holds come too late for it."""
    return Start(
        data,
        (
            tables.delete_policy(),
            "SELECT retention.set_archive('events', keep => '7 years')",
            tables.PURGE,
            *tables.holds(100, 1000),
            tables.FREEZE,
        ),
        check=check,
    )


def _rows(name, count):
    check = "SELECT count(*) IN (0, 100) FROM archive.events"
    start = _archived(tables.events(2 * count), check)
    return Workload(
        name,
        f"Move {count:,} archived rows to Parquet files",
        (Contender(OURS, start, _offload), Contender("COPY and DELETE", start, _by_hand, "blind")),
        (Ratio(OURS, "COPY and DELETE"),),
    )


def _with_children(parents):
    check = "SELECT count(*) = 500 FROM archive.children"
    start = _archived((*tables.events(2 * parents), *tables.children(2 * parents)), check)
    title = f"Move {parents:,} archived rows with five children each to Parquet files"
    return Workload("offload-cascade", title, (Contender(OURS, start, _offload),))


def workloads(scale):
    return [
        _rows("offload-rows", scaled(1_000_000, scale)),
        _rows("offload-tenth", scaled(100_000, scale)),
        _with_children(scaled(200_000, scale)),
    ]
