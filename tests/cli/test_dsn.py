"""A connection string that cannot be read is refused, and its password is not shown."""

import psycopg
import pytest
from command import run

from pg_retention.connection import as_conninfo


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql+psycopg://u:hunter2@h/db",
        "postgresql://u:hunter2%ss@h/db",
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
    ],
)
def test_a_password_that_libpq_would_misread_is_refused(dsn):
    with pytest.raises(psycopg.ProgrammingError) as refused:
        as_conninfo(dsn)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    "dsn", ["", "host=@abstract,/run/a@b port=5432,", "postgresql://u:p%40ss@a:1,b:2/db"]
)
def test_a_sound_dsn_is_left_as_it_is(dsn):
    assert as_conninfo(dsn) == dsn
