"""The soak on hypertables, whose chunks are compressed and decompressed all the while.

HYPERTABLE_SOAK_FAULTS sets the number of faults.
"""

import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypertables import DIVIDE, SETTINGS
from psycopg import errors
from servers import Cluster

from soak import parts, run
from soak.actors import Actor, Holder

pytestmark = pytest.mark.timescaledb
FAULTS = int(os.environ.get("HYPERTABLE_SOAK_FAULTS", 24))
_SOME_CHUNK = """
SELECT format('%I.%I', chunk_schema, chunk_name), is_compressed
FROM timescaledb_information.chunks JOIN timescaledb_information.hypertables
    USING (hypertable_schema, hypertable_name)
WHERE compression_enabled ORDER BY random() LIMIT 1
"""
_WENT = "(SELECT * FROM supplied_readings WHERE id NOT IN (SELECT id FROM readings)) AS went"


class Compressor(Actor):
    has_planner = False

    def act(self, db):
        db.execute("SET default_transaction_isolation = 'read committed'")
        self.dawdle(0.2)
        # A purge may have dropped or decompressed the chunk since it was listed.
        with suppress(errors.UndefinedTable, errors.InvalidParameterValue, errors.DuplicateObject):
            for chunk, is_compressed in db.execute(_SOME_CHUNK).fetchall():
                job = "decompress" if is_compressed and self.random.random() < 0.3 else "compress"
                db.execute(f"SELECT {job}_chunk(%s)", [chunk])
                self.counts[f"chunks {job}ed"] += 1


class Sensor(Actor):
    has_planner = False

    def act(self, db):
        db.execute("SELECT supply_readings(%s)", [self.random.randrange(8)])
        self.dawdle(0.3)


class Rotator(Actor):
    def act(self, db):
        db.execute("CALL retention.purge(confirm => true, policies => '{reading}')")
        self.dawdle(1)


class Keeper(Holder):
    def _census(self, db):
        return set(db.execute("SELECT id FROM readings WHERE user_id = %s", [self.user]))


PART = parts.Part(
    schema=f"CREATE EXTENSION timescaledb; {DIVIDE};"
    + Path(__file__).with_name("hypertables.sql").read_text(),
    actors=(Compressor, Sensor, Rotator, Keeper),
    victims=("compressor", "rotator", "rotator"),
    gone=f"SELECT 'public.readings', 'delete', user_id::text, count(*) FROM {_WENT} GROUP BY 3",
    violations={
        "a held or live reading was lost": (
            f"SELECT * FROM {_WENT} WHERE user_id = 0 OR created_at > '2021-01-01'"
        ),
        "a reading was doubled": "TABLE readings EXCEPT ALL TABLE supplied_readings",
    },
    counts={
        "chunks dropped": "SELECT count(DISTINCT partition) FROM retention.audit"
        " WHERE target = 'public.readings' AND action = 'drop_partition'",
    },
)


def test_the_guarantees_hold_on_hypertables_through_faults_and_compression(monkeypatch):
    monkeypatch.setattr(run, "Cluster", lambda settings: Cluster(settings=settings | SETTINGS))
    monkeypatch.setattr(parts, "load", lambda: [PART])
    # A query that overlaps compress_chunk can find the chunk empty. Nothing here restores a row,
    # so one that was really lost is missing every time.
    monkeypatch.setattr(Holder, "looks", 4)
    counts, findings = run.soak(most_faults=FAULTS, most_seconds=4 * FAULTS, seed=1)
    print(*(f"{count:>9}  {name}" for name, count in counts.items()), sep="\n")
    assert findings == []
    wanted = ["faults: crash", "held rows checked", "chunks dropped", "chunks compressed"]
    assert all(counts[name] for name in [*wanted, "rows changed", "rows erased"])
