"""Every other call, through psql, the command and pg_cron."""

import tempfile
from contextlib import closing
from hashlib import md5
from uuid import UUID

from database import Database

from . import tables
from .harness import WrongResult
from .model import Contender, Start, Workload, scaled
from .tables import FREEZE, PURGE, for_each

_VERSIONS_EACH = 25
_GONE = str(UUID(md5(b"1").hexdigest()))
_NOBODY = str(UUID(int=1))
# The SQL, and the command's arguments.
_CALLS = {
    "start-up": ("SELECT 1", ["--help"]),
    "plan": ("SELECT * FROM retention.plan()", ["plan"]),
    "plan_subjects": (
        "SELECT * FROM retention.plan_subjects('events')",
        ["plan", "--subjects", "--policy", "events", "--json"],
    ),
    "why": (
        "SELECT * FROM retention.why('events', 't.id = {id}')",
        ["why", "events", "t.id = {id}"],
    ),
    "status": ("SELECT * FROM retention.status", ["status"]),
    "doctor": ("SELECT * FROM retention.doctor()", ["doctor"]),
    "place_hold": (
        f"SELECT retention.place_hold('user', '{_NOBODY}', 'case', 'legal')",
        ["hold", "user", _NOBODY, "--reason", "case", "--actor", "legal"],
    ),
    "trim_versions": (
        "SELECT retention.trim_versions('versions', nextval('documents')::text)",
        None,
    ),
    "audit look-up": (
        f"SELECT * FROM retention.audit WHERE subject_id = '{_GONE}'",
        ["audit", "--subject", _GONE],
    ),
    "verify_audit": ("SELECT * FROM retention.verify_audit()", ["audit", "--verify"]),
    "maintain": ("CALL retention.maintain()", None),
    "export": (None, ["export", "{folder}/export"]),
    "report": (None, ["report", "{folder}/report.html"]),
}


def _start(rows, more_data=(), more_declarations=()):
    """A quarter of the rows were purged before and are in the audit; another quarter are due."""
    versions = (
        f"CREATE TABLE versions AS SELECT n AS id, n / {_VERSIONS_EACH} AS document"
        f" FROM generate_series(1, {max(rows // 10, 100)}) n",
        "ALTER TABLE versions ADD PRIMARY KEY (id)",
        "CREATE INDEX ON versions (document, id)",
        "CREATE SEQUENCE documents",
    )
    return Start(
        (*tables.events(rows), *versions, *more_data, FREEZE),
        (
            *tables.holds(min(2000, rows // 10), rows),
            tables.delete_policy().replace("90 days", "140 days"),
            PURGE,
            "VACUUM (ANALYZE) events",
            tables.delete_policy(more=", approval => 'bench'"),
            "SELECT retention.set_delete_policy('versions', 'versions', keep_newest => 20,"
            " per => 'document', order_by => 'id')",
            *more_declarations,
        ),
    )


def _psql(sql):
    return lambda db: tables.run_program(db, db.cluster.bindir / "psql", "-X", "-At", "-c", sql)


def _command(arguments, row_id):
    def run(db):
        with tempfile.TemporaryDirectory() as folder:
            filled = [argument.format(id=row_id, folder=folder) for argument in arguments]
            # status exits with 1 for the rows that are due.
            tables.run_command(db, *filled, allowed=(0, 1) if filled == ["status"] else (0,))

    return run


def _through_pg_cron(db):
    with closing(Database(db.cluster, "postgres")) as home:
        home.execute("CREATE EXTENSION IF NOT EXISTS pg_cron")
        job = home.value(
            "SELECT cron.schedule_in_database('bench', '* * * * *', %s, %s)", PURGE, db.name
        )
        ended = "FROM cron.job_run_details WHERE jobid = %s AND status IN ('succeeded', 'failed')"
        home.wait_until(f"pg_sleep(0.1) IS NOT NULL AND EXISTS (SELECT {ended})", job, seconds=600)
        status, message, seconds = home.rows(
            f"SELECT status, return_message, extract(epoch FROM end_time - start_time) {ended}", job
        )[0]
        home.execute("SELECT cron.unschedule(%s::bigint)", job)
    if status != "succeeded":
        raise WrongResult(message)
    return {"seconds": float(seconds)}


def _workload(name, title, start, row_id):
    contenders = []
    for call, (sql, arguments) in _CALLS.items():
        if sql:
            contenders.append(
                Contender(f"{call}, psql", start, _psql(sql.format(id=row_id)), "call")
            )
        if arguments:
            contenders.append(
                Contender(f"{call}, command", start, _command(arguments, row_id), "call")
            )
    return Workload(name, title, (*contenders, Contender("purge, psql", start, _psql(PURGE))))


def with_policies(rows, count):
    table = (
        "EXECUTE format($$CREATE TABLE t%s AS SELECT n AS id, md5(n::text)::uuid AS subject,"
        f" {tables.clock('n', 100)} AS at FROM generate_series(1, 100) n;"
        " ALTER TABLE t%1$s ADD PRIMARY KEY (id); CREATE INDEX ON t%1$s (at)$$, i)"
    )
    policy = (
        "PERFORM retention.set_subject(('t' || i)::regclass, 'user', 'subject'),"
        " retention.set_delete_policy('t' || i, ('t' || i)::regclass, 'at', '90 days')"
    )
    return _start(rows, (for_each(count, table),), (for_each(count, policy),))


def _with_partitions(rows, count):
    day = "date_trunc('day', now()) - (i - 1) * interval '1 day'"
    partition = (
        "EXECUTE format('CREATE TABLE lines_%s PARTITION OF lines FOR VALUES FROM (%L) TO (%L);"
        " INSERT INTO lines_%1$s SELECT %2$L, md5(n::text)::uuid FROM generate_series(1, 10) n',"
        f" i, {day}, {day} + interval '1 day')"
    )
    return _start(
        rows,
        (
            "CREATE TABLE lines (at timestamptz NOT NULL, subject uuid) PARTITION BY RANGE (at)",
            for_each(count, partition),
        ),
        (
            "SELECT retention.set_subject('lines', 'user', 'subject')",
            "SELECT retention.set_partition_policy('lines', 'lines', every => '1 day',"
            f" keep => '{max(count * 95 // 100, 1)} days')",
        ),
    )


def workloads(scale, rows):
    rows, few = max(scaled(rows, scale), 100), max(scaled(10_000, scale), 100)
    policies, partitions = scaled(500, scale), scaled(2000, scale)
    cron = Contender("purge, pg_cron", _start(rows), _through_pg_cron, needs="pg_cron")
    return [
        _workload("calls-rows", f"Calls at {rows:,} rows", _start(rows), rows // 3),
        Workload("calls-cron", "A purge through pg_cron; each run waits for the minute", (cron,)),
        _workload(
            "calls-policies", "Calls with 500 policies", with_policies(few, policies), few // 3
        ),
        _workload(
            "calls-partitions",
            "Calls with 2,000 partitions",
            _with_partitions(few, partitions),
            few // 3,
        ),
    ]
