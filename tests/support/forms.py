"""The form of pg_retention that the tests run against, as `pytest --form` chooses it."""

import os
from pathlib import Path

import psycopg

from pg_retention.managed import installing
from pg_retention.managed.planner import LOG_VARIABLE
from pg_retention.server import connect

LEFT_OUT = "tests/extension_only.txt"
# The owner of the fixture managed_db.
OWNER = "service_owner"
# Tests stage their scenes with these. They are granted after the install, which must not need them.
_FOR_SETTING_UP = """
GRANT SET ON PARAMETER session_replication_role, deadlock_timeout, track_activities, track_counts,
    log_statement, log_min_messages, log_min_duration_statement, log_lock_waits TO postgres;
GRANT pg_checkpoint TO postgres
"""

chosen = "extension"


def is_managed():
    return chosen == "managed"


def superuser_name(cluster):
    return getattr(cluster, "_primary", cluster).superuser


def superuser_of(cluster, database="postgres"):
    return psycopg.connect(cluster.dsn(database, superuser_name(cluster)), autocommit=True)


def install(cluster, database):
    """Give the database pg_retention in the chosen form, installed by the role "postgres"."""
    keep_log_with(cluster)
    if is_managed():
        if superuser_name(cluster) == "postgres":
            cluster.imitate_service()
        install_managed(cluster.dsn(database))
        with superuser_of(cluster) as provider:
            provider.execute(_FOR_SETTING_UP)
    else:
        with superuser_of(cluster, database) as superuser:
            superuser.execute("CREATE EXTENSION pg_retention CASCADE")


def keep_log_in(folder):
    """Choose the folder of the managed form's system log, here and in child processes."""
    folder.mkdir(exist_ok=True)
    os.environ[LOG_VARIABLE] = str(folder)


def keep_log_with(cluster):
    # Where tests look for the extension's log. The extension must make that folder itself.
    keep_log_in(cluster.root / ("data_retention_log" if is_managed() else "command_log"))


def install_in(db):
    """Install the chosen form in a test's own database, and return a session that can use it."""
    if is_managed():
        install_managed(db.dsn)
    else:
        db.execute("CREATE EXTENSION pg_retention CASCADE")
    return db.session()


def uninstall_from(db):
    if is_managed():
        db.execute("DROP SCHEMA retention, retention_runner CASCADE")
    else:
        db.execute("DROP EXTENSION pg_retention CASCADE")


def install_managed(dsn):
    with connect(dsn, check_extension=False) as server:
        installing.install(server)


def names_left_out():
    """Each line names a folder, a file, a test or one case of a test, under tests/."""
    lines = (Path(__file__).parents[2] / LEFT_OUT).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def is_named(name, item):
    test = item.nodeid.removeprefix("tests/")
    return test == name or test.startswith((f"{name}/", f"{name}::", f"{name}["))


def left_out(items):
    names = names_left_out() if is_managed() else []
    return [item for item in items if any(is_named(name, item) for name in names)]
