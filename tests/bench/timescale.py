"""Chunk drops and row purges on TimescaleDB, beside plain SQL.

PG_CONFIG=... python tests/bench/timescale.py [ROWS] [REPEATS]
"""

import statistics
import sys
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[2] / part) for part in (".", "tests/support")]

import forms  # noqa: E402
from database import Database  # noqa: E402
from hypertables import compress, server  # noqa: E402

# Half of the rows have expired, and lie in four chunks.
DATA = """
CREATE TABLE readings (at timestamptz NOT NULL, user_id int, value float8);
SELECT create_hypertable('readings', by_range('at', interval '1 day'));
INSERT INTO readings
SELECT CASE WHEN n < {rows} / 2 THEN '2020-01-01Z' ELSE date_trunc('day', now(), 'UTC') END
    + n % ({rows} / 2) * interval '4 days' / ({rows} / 2), n % 100, random()
FROM generate_series(0, {rows} - 1) AS n;
SELECT retention.set_subject('readings', 'user', 'user_id');
"""
OLD = "at < '2021-01-01'"
DELETE = f"DELETE FROM readings WHERE {OLD} AND user_id <> 1"
# The policy, the user who is held, and the plain SQL.
WORK = {
    "drop chunks": ("partition", 777, "SELECT drop_chunks('readings', date '2021-01-01')"),
    "delete rows": ("delete", 1, DELETE),
}


def timed(cluster, template, policy, held, statement):
    with Database.created(cluster, "run", template) as db:
        db.select("resume")
        db.select(f"set_{policy}_policy", "p", "readings", clock="at", keep="1 year")
        db.hold("user", held)
        staying = db.value(f"SELECT count(*) FROM readings WHERE NOT {OLD} OR user_id = {held}")
        db.execute("CHECKPOINT")
        began = time.perf_counter()
        db.execute(statement) if statement else db.purge()
        seconds = time.perf_counter() - began
        assert db.value("SELECT count(*) FROM readings") == staying
        return seconds


def main(rows="1000000", repeats="3"):
    with server(fsync="on", autovacuum="off", max_wal_size="20GB") as cluster:
        for form, source in [("plain", "template1"), ("compressed", "plain")]:
            with forms.superuser_of(cluster) as admin:
                admin.execute(f"CREATE DATABASE {form} TEMPLATE {source}")
            db = Database(cluster, form)
            db.execute(DATA.format(rows=int(rows))) if form == "plain" else compress(db)
            db.execute("VACUUM ANALYZE")
            db.close()
            for name, (policy, held, plain_sql) in WORK.items():
                pairs = [
                    [timed(cluster, form, policy, held, work) for work in (None, plain_sql)]
                    for _ in range(int(repeats))
                ]
                ours, theirs = map(statistics.median, zip(*pairs, strict=True))
                print(f"{name}, {form}: purge {ours:.3f} s, plain SQL {theirs:.3f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
