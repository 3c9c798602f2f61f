"""`pg-retention sql`, and declaring from a migration."""

import io
import sys

import psycopg
import pytest
from command import run, with_events
from outcomes import refused
from running import count, role

import pg_retention
from pg_retention import output

DECLARE = "SELECT retention.set_delete_policy('e', 'events', clock => 'at', keep => '90 days')"


def test_sql_runs_procedures_and_prints_what_statements_return(managed_db):
    db = with_events(managed_db)
    plan = "SELECT affected, '1 day'::interval AS a, true AS a FROM retention.plan()"
    assert run(db, "sql", plan, "--json").json == [{"affected": 70, "a": "1 day", "a_3": True}]
    assert run(db, "sql", "CALL retention.purge(confirm => true)").out == "CALL\n"
    several = run(db, "sql", "SELECT '%s\x1b' AS text; SELECT 1 WHERE false").out
    assert several.splitlines() == ["text", "%s\\x1b", "(0 rows)"]
    assert "left open" in run(db, "sql", "BEGIN; DELETE FROM events", status=1).err
    assert "division by zero" in run(db, "sql", "SELECT 1 / 0", status=1).err
    assert count(db) == 30


def test_attach_stays_in_the_callers_transaction_and_leaves_no_trace(managed_db):
    with psycopg.connect(managed_db.dsn, application_name="migrate") as connection:
        connection.execute("CREATE TABLE events (at timestamptz)")
        with pg_retention.attach(connection):
            connection.execute(DECLARE)
        assert connection.info.parameter_status("application_name") == "migrate"
        with refused("needs the planner"):
            connection.execute("SELECT retention.plan()")
        connection.rollback()
    assert count(managed_db, "retention.policies") == 0
    with pytest.raises(TypeError, match="psycopg 3"), pg_retention.attach(object()):
        pass


def test_an_eraser_on_a_terminal_is_asked_although_she_gets_no_plan(managed_db, monkeypatch):
    with_events(managed_db).select("set_erasure_rule", "events", "user", "delete")
    monkeypatch.setattr(output, "is_interactive", lambda: True)
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"no\n{managed_db.name}\n"))
    privacy = role(managed_db, "eraser")
    erase = ("erase", "user", "3", "--confirm", "--grace", "1 day", "--reason", "r", "--actor", "a")
    assert "was not confirmed" in run(privacy, *erase, status=1).err
    assert "the erasure of user 3" in run(privacy, *erase).err
    assert managed_db.column("SELECT subject_id FROM retention.erasures") == ["3"]
