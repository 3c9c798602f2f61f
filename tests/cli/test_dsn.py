"""A connection string that cannot be read is refused, and its password is not shown."""

import psycopg
import pytest
from command import run

from pg_retention.connection import as_conninfo


@pytest.fixture(autouse=True)
def no_server(monkeypatch, tmp_path):
    """The commands here name no host, so one that is not refused finds only an empty folder."""
    monkeypatch.setenv("PGHOST", str(tmp_path))
    for name in ("PGHOSTADDR", "PGSERVICE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql+psycopg://u:hunter2@/db",
        "postgresql://u:hunter2%ss@/db",
        "password=my hunter2",
    ],
)
def test_the_command_does_not_quote_a_malformed_dsn(dsn):
    ran = run(None, "report", "-", "--dsn", dsn, status=1)
    assert "hunter2" not in ran.out + ran.err
    assert "no connection string" in ran.err


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://u:my@hunter2@h/db",
        "postgresql://u:hunter2/x@h/db",
        "postgresql://u:hunter2%ff@h/db",
        "postgresql://u:my@@hunter2@h/db",
        "postgresql://u:123/hunter2@h/db",
        "postgresql://u:/hunter2@h/db",
        "postgresql://u:my@own/hunter2@h/db",
        "postgresql://u:my@own/hunter2@h/db?sslmode=require",
        "postgresql:/u:hunter2@h/db",
        "u:hunter2@h/db",
        "dbname=postgresql://u:hunter2@h/db",
        "postgresql://h/db&password=hunter2",
        "host=h;Password=hunter2",
        "user= password=hunter2",
    ],
)
def test_a_password_that_libpq_would_misread_is_refused(dsn):
    with pytest.raises(psycopg.ProgrammingError) as refused:
        as_conninfo(dsn)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    "line",
    [
        "status postgresql://u:hunter2@/db",
        "--dsn=postgresql://u:hunter2@/db status",
        "status --dsn user=u password=hunter2",
    ],
)
def test_a_dsn_in_the_wrong_place_is_not_quoted(line):
    ran = run(None, *line.split(), status=1)
    assert "hunter2" not in ran.out + ran.err
    assert "out of place" in ran.err


def test_a_uri_in_pgdatabase_is_refused_unless_the_dsn_names_a_database(monkeypatch):
    monkeypatch.setenv("PGDATABASE", "postgresql://u:hunter2@h/db")
    with pytest.raises(psycopg.ProgrammingError, match="PGDATABASE") as refused:
        as_conninfo("host=h")
    assert "hunter2" not in str(refused.value)
    assert as_conninfo("shop") == "dbname=shop"


@pytest.mark.parametrize(
    "dsn",
    [
        "",
        "host=@abstract,/run/a@b port=5432,",
        "dbname=a:b@c password='password=a://b:c@d'",
        "postgresql://u:p%40ss@a:1,b:2/db",
        "postgresql://u:a?b:c@[::1]:1/d%40b",
        "postgresql://h/d@b",
        "postgresql://h:1/db?user=me@server&password=a@b",
    ],
)
def test_a_sound_dsn_is_left_as_it_is(dsn):
    assert as_conninfo(dsn) == dsn
