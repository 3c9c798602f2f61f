"""SQL for the tables, declarations and baselines that several workloads share."""

import subprocess
import sys
from pathlib import Path

from .harness import WrongResult
from .model import CUTOFF, OURS, Contender

PURGE = "CALL retention.purge(confirm => true)"
UUID = "md5(n::text)::uuid"
FREEZE = "VACUUM (FREEZE, ANALYZE)"
_NOT_HELD = "NOT EXISTS (SELECT FROM holds h WHERE h.subject = t.subject)"


def clock(place, count):
    """The first half lie between 180 and 100 days ago, and the second in the last 80 days."""
    days = f"CASE WHEN {place} <= {count // 2} THEN 180 ELSE 160 END - 160.0 * {place} / {count}"
    return f"now() - ({days})::float8 * interval '1 day'"


def events(count, name="events", subject=UUID, place="n", payload="md5(n::text)", indexes=("at",)):
    return (
        f"CREATE TABLE {name} AS SELECT n::bigint AS id, {clock(place, count)} AS at,"
        f" {subject} AS subject, {payload} AS payload FROM generate_series(1, {count}) n",
        f"ALTER TABLE {name} ADD PRIMARY KEY (id), ALTER at SET NOT NULL",
        *(f"CREATE INDEX ON {name} ({columns})" for columns in indexes),
    )


def children(parents, each=5, indexes=("parent_id",)):
    return (
        f"CREATE TABLE children AS SELECT n::bigint AS id,"
        f" (n - 1) / {each} + 1::bigint AS parent_id,"
        f" {clock('n', parents * each)} AS at, md5(n::text) AS payload"
        f" FROM generate_series(1, {parents * each}) n",
        "ALTER TABLE children ADD PRIMARY KEY (id),"
        " ADD FOREIGN KEY (parent_id) REFERENCES events ON DELETE CASCADE",
        *(f"CREATE INDEX ON children ({columns})" for columns in indexes),
    )


def holds(count, among, subject=UUID):
    """Hold subjects spread evenly over the first `among`: here, and in the audited loop's table."""
    return (
        "SELECT retention.set_subject('events', 'user', 'subject')",
        f"CREATE TABLE holds AS SELECT DISTINCT {subject} AS subject"
        f" FROM generate_series(1, {count}) i,"
        f" LATERAL (SELECT i * {among}::bigint / {count}) s (n)",
        "ALTER TABLE holds ADD PRIMARY KEY (subject)",
        "SELECT count(retention.place_hold('user', subject::text, 'case', 'legal')) FROM holds",
        "CREATE TABLE loop_audit AS SELECT subject, 0::bigint AS affected, now() AS purged_at"
        " FROM holds LIMIT 0",
        "CREATE INDEX ON loop_audit (subject)",
        "VACUUM (ANALYZE) holds, retention._hold",
    )


def delete_policy(table="events", clock="at", more=""):
    return (
        f"SELECT retention.set_delete_policy('{table}', '{table}', clock => $${clock}$$,"
        f" keep => '90 days'{more})"
    )


def for_each(count, body):
    """Run PL/pgSQL for each `i`, a transaction each."""
    return f"DO $do$ BEGIN FOR i IN 1..{count} LOOP {body}; COMMIT; END LOOP; END $do$"


def _until_done(statement):
    return f"DO $$ BEGIN LOOP {statement}; EXIT WHEN NOT FOUND; COMMIT; END LOOP; END $$"


def one_statement(start, change="DELETE FROM events t", where=f"at < {CUTOFF}"):
    return Contender("one statement", start, f"{change} WHERE {where}", "blind")


def plain_loop(start, change="DELETE FROM events", where=f"at < {CUTOFF}", batch=5000):
    chosen = f"SELECT id FROM events t WHERE {where} ORDER BY at LIMIT {batch}"
    return Contender("plain loop", start, _until_done(f"{change} WHERE id IN ({chosen})"), "blind")


def audited_loop(start, by_group=False):
    chosen = (
        f"subject IN (SELECT subject FROM events t WHERE {_NOT_HELD}"
        f" GROUP BY subject HAVING max(at) < {CUTOFF} LIMIT 1000)"
        if by_group
        else f"id IN (SELECT id FROM events t WHERE at < {CUTOFF} AND {_NOT_HELD}"
        " ORDER BY at LIMIT 5000)"
    )
    batch = (
        f"WITH gone AS (DELETE FROM events WHERE {chosen} RETURNING subject)"
        " INSERT INTO loop_audit SELECT subject, count(*), now() FROM gone GROUP BY subject"
    )
    return Contender("audited loop", start, _until_done(batch), "careful")


def purge_and_plan(start):
    return (
        Contender(OURS, start, PURGE),
        Contender("plan", start, "SELECT * FROM retention.plan()", "plan"),
    )


def run_program(db, *arguments, allowed=(0,)):
    """Run a client against the database."""
    done = subprocess.run(
        [str(argument) for argument in arguments],
        env=db.cluster.environment(db.name),
        cwd=Path(__file__).parents[2],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if done.returncode not in allowed or "ERROR" in done.stderr.upper():
        raise WrongResult(f"exit status {done.returncode}: {done.stderr}")


def run_command(db, *arguments, allowed=(0,)):
    run_program(db, sys.executable, "-m", "pg_retention", *arguments, allowed=allowed)
