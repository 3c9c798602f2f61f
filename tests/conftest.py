"""Fixtures on the PostgreSQL that $PG_CONFIG names (by default, the pg_config on PATH)."""

import itertools
import os

import forms
import pytest
from arena import Arena
from database import Database
from servers import Cluster

from pg_retention.installer import Installation
from pg_retention.managed.planner import LOG_VARIABLE

# A test that needs one of these extensions carries the marker of that name.
OPTIONAL_EXTENSIONS = ("pg_cron", "pg_partman", "pgtap", "plpgsql_check", "citus", "timescaledb")

_numbers = itertools.count()


def _missing_extensions():
    installation = Installation.find()
    return [name for name in OPTIONAL_EXTENSIONS if not installation.has_extension(name)]


def pytest_addoption(parser):
    parser.addoption(
        "--extension",
        action="append",
        default=[],
        choices=OPTIONAL_EXTENSIONS,
        help="Run only the tests that need this extension, and fail if it is not installed.",
    )
    parser.addoption(
        "--form",
        default="extension",
        choices=("extension", "managed"),
        help="With managed, tests run as the owner of an imitated service, who is no superuser.",
    )


def pytest_configure(config):
    forms.chosen = config.option.form
    os.environ.pop(LOG_VARIABLE, None)
    for name in OPTIONAL_EXTENSIONS:
        config.addinivalue_line("markers", f"{name}: needs the {name} extension")
    required = set(config.option.extension)
    if required:
        config.option.markexpr = " or ".join(required)
    # CI names what it may go without, so that a lost package fails instead of thinning the suite.
    if "MAY_LACK_EXTENSIONS" in os.environ:
        required |= set(OPTIONAL_EXTENSIONS) - set(os.environ["MAY_LACK_EXTENSIONS"].split())
    if lost := [name for name in _missing_extensions() if name in required]:
        raise pytest.UsageError(f"this PostgreSQL lacks {', '.join(lost)}")


def pytest_collection_modifyitems(config, items):
    missing = _missing_extensions()
    left_out = [item for item in items if any(map(item.get_closest_marker, missing))]
    left_out += forms.left_out(items)
    if left_out:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter):
    if forms.is_managed():
        terminalreporter.write_line(f"NOT RUN: the tests named in {forms.LEFT_OUT}", yellow=True)
    for name in _missing_extensions():
        terminalreporter.write_line(
            f"NOT RUN: the tests marked {name}, which this PostgreSQL lacks", yellow=True
        )


@pytest.fixture(autouse=True)
def _log_folder(request, monkeypatch, tmp_path_factory):
    """The managed form's system log is never the developer's, and a test's choice ends with it."""
    unused = str(tmp_path_factory.getbasetemp())
    monkeypatch.setenv(LOG_VARIABLE, os.environ.get(LOG_VARIABLE, unused))
    if "cluster" in request.fixturenames:
        forms.keep_log_with(request.getfixturevalue("cluster"))


@pytest.fixture(scope="session")
def cluster():
    with Cluster(settings={"fsync": "off"}) as cluster:
        forms.install(cluster, "template1")
        yield cluster


@pytest.fixture
def db(cluster):
    """A new database that has pg_retention and nothing else."""
    forms.keep_log_with(cluster)
    with Database.created(cluster, f"test_{next(_numbers)}") as database:
        yield database


@pytest.fixture(scope="session")
def managed_template(cluster):
    with forms.superuser_of(cluster) as provider:
        provider.execute(f"CREATE ROLE {forms.OWNER} LOGIN CREATEDB CREATEROLE IN ROLE pg_monitor")
        provider.execute(f"CREATE DATABASE managed_template TEMPLATE template0 OWNER {forms.OWNER}")
    forms.install_managed(cluster.dsn("managed_template", forms.OWNER))
    return "managed_template"


@pytest.fixture
def managed_db(cluster, managed_template):
    """A new database in the managed form, whatever --form says, as its owner."""
    forms.keep_log_with(cluster)
    name = f"test_{next(_numbers)}"
    with Database.created(cluster, name, managed_template, forms.OWNER) as database:
        yield database


@pytest.fixture(scope="session")
def arena(cluster):
    """Three sessions for a race; `prepare` gives it new tables."""
    with Database.created(cluster, "arena") as database:
        yield Arena(database)


@pytest.fixture
def own_db():
    """The database "postgres" of a cluster that no other test shares, where pg_cron can live.

    Use it to crash the server, to change its settings or to give it a standby.
    """
    with Cluster(settings={"fsync": "off"}) as cluster:
        forms.install(cluster, "postgres")
        database = Database(cluster, "postgres")
        yield database
        database.close()
