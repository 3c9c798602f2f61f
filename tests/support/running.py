"""Set-up shared by the tests of unattended running."""

import itertools
import json
import subprocess
from contextlib import closing, suppress

import forms
import psycopg
from database import Database

OLD, NEW = 100, 10
_numbers = itertools.count()


def create_table(db, name="events"):
    """OLD expired rows and NEW live ones, of ten users."""
    db.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, user_id bigint, at timestamptz)")
    db.execute(
        f"INSERT INTO {name} SELECT i, i % 10, now() - interval '99 days' * (i <= {OLD})::int"
        f" FROM generate_series(1, {OLD + NEW}) AS i"
    )


def declare(db, name="events"):
    db.select("set_subject", name, "user", "user_id")
    db.select("set_delete_policy", name, name, clock="at", keep="30 days")


def expiring(db, *names):
    """Tables as create_table makes them, each under a policy of its own name."""
    db.select("configure", actor="system:retention", policy_ref="v1")
    for name in names or ["events"]:
        create_table(db, name)
        declare(db, name)


def count(db, table="events"):
    return db.value(f"SELECT count(*) FROM {table}")


def always_due(db):
    db.select("configure", purge_interval="1 ms")


def let_pass(db, period):
    """Move the scheduler's memory back, as if that much time had gone by."""
    remembered = {
        "_policy_state": ("declared_at", "waits_from", "put_off_at", "last_success"),
        "_pause": ("paused_at",),
    }
    for table, columns in remembered.items():
        earlier = ", ".join(f"{column} = {column} - interval '{period}'" for column in columns)
        db.execute(f"UPDATE retention.{table} SET {earlier}")


def states(db):
    return dict(db.rows("SELECT policy, state FROM retention.status"))


def last_run(db):
    return db.rows("SELECT * FROM retention.runs ORDER BY run_id DESC LIMIT 1")[0]


def role(db, *levels):
    """A session of a new role that is no superuser."""
    name = f"user_{next(_numbers)}"
    db.execute(f"CREATE ROLE {name} LOGIN")
    for level in levels:
        db.select("grant_access", name, level)
    session = db.session(name)
    session.role = name
    return session


def operator(db):
    """An operator that may make tables of its own."""
    session = role(db, "operator")
    db.execute(f"GRANT CREATE ON SCHEMA public TO {session.role}")
    return session


def own_log(db):
    """Give the database a log in a folder of its own, and return the file's path."""
    folder = db.cluster.root / f"log_of_{db.name}"
    folder.mkdir()
    folder.chmod(0o777)
    if forms.is_managed():
        forms.keep_log_in(folder)
        return folder / db.value("SELECT retention._log_path(now())")
    db.select("configure", system_log=f"file:{folder}/purges.jsonl")
    return folder / "purges.jsonl"


def log_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def problems(db):
    return {row.audit_id: row.problem for row in db.select("verify_audit")}


def restored(db, cluster, *options, user="postgres"):
    """A handle on a new database in `cluster`, loaded from a dump of `db`."""
    name = f"restored_{next(_numbers)}"
    with closing(Database(cluster, "postgres")) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0")
    dump = subprocess.check_output([cluster.bindir / "pg_dump", "-Fc", db.dsn])
    into = cluster.dsn(name, user)
    restore = [cluster.bindir / "pg_restore", "--exit-on-error", "-d", into, *options]
    subprocess.run(restore, input=dump, check=True)
    return closing(Database(cluster, name))


def try_to_purge(db, **named):
    """For tests that judge a purge by the rows it leaves, whether or not it is refused."""
    with suppress(psycopg.errors.ObjectNotInPrerequisiteState):
        db.purge(**named)
