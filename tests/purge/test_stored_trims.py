"""trim_versions runs from stored statements: it starts no Python, and needs no planner."""

from contextlib import suppress

import psycopg
import pytest
from planners import has_started_python
from running import problems, states

DOCUMENTS = """
    CREATE TABLE versions (team text, doc int, n int, writer int, part int DEFAULT 1)
        PARTITION BY LIST (part);
    CREATE TABLE versions_1 PARTITION OF versions FOR VALUES IN (1);
    INSERT INTO versions SELECT 'a', doc, n, n
        FROM generate_series(1, 5) AS doc, generate_series(1, 4) AS n;
    SELECT retention.set_subject('versions', 'writer', 'writer');
    SELECT retention.set_delete_policy('v', 'versions', keep_newest => 1, per => 'team, doc',
        order_by => 'n')"""


def trim(session, doc, team="a"):
    key = "jsonb_build_array(%s::text, %s::int)::text"
    return session.value(f"SELECT retention.trim_versions('v', {key})", team, doc)


@pytest.fixture(params=["db", "managed_db"])
def documents(request):
    db = request.getfixturevalue(request.param)
    db.execute(DOCUMENTS)
    return db


def test_a_trim_follows_new_holds_and_partitions_without_python(documents):
    app = documents.plain_session(documents.user)
    assert trim(app, 1) == 3
    app.hold("writer", 2)
    assert trim(app, 2) == 2
    documents.plain_session(documents.user).execute(
        "CREATE TABLE versions_2 PARTITION OF versions FOR VALUES IN (2);"
        " INSERT INTO versions VALUES ('a', 3, 0, 0, 2), ('a', 3, -1, 2, 2)"
    )
    assert trim(app, 3) == 3
    assert app.column("SELECT n FROM versions WHERE doc = 3 ORDER BY n") == [-1, 2, 4]
    documents.plain_session(documents.user).select("place_table_hold", "versions", "case", "legal")
    assert trim(app, 4) == 0
    assert not has_started_python(app)
    assert problems(documents) == {}
    documents.select("pause")
    documents.call("maintain")
    assert documents.rows("SELECT FROM retention._log_queue") == []
    assert problems(documents) == {}


def test_a_key_stays_text(documents):
    for team in ("'#key 2'", "\\' OR true --", "é\n#"):
        documents.execute("INSERT INTO versions SELECT %s, 1, generate_series(1, 2)", team)
        assert trim(documents.plain_session(documents.user), 1, team) == 1
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="has 2 columns"):
        documents.select("trim_versions", "v", "[1")


def test_what_no_planner_has_seen_waits_for_the_next_tick(managed_db):
    managed_db.execute(DOCUMENTS)
    managed_db.select("configure", actor="tick", policy_ref="v1")
    app = managed_db.plain_session(managed_db.user)
    app.execute("""
        CREATE TABLE gone (n int);
        INSERT INTO gone VALUES (1);
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN DELETE FROM public.gone; RETURN NULL; END';
        CREATE TRIGGER tidy AFTER DELETE ON versions FOR EACH ROW EXECUTE FUNCTION tidy()""")
    # First the trigger is new, and then the table that it changes.
    for _ in range(2):
        assert trim(app, 1) == 0
        managed_db.call("maintain")
    assert trim(app, 1) == 3


def test_trims_stop_while_their_lines_cannot_be_logged(db):
    db.execute(DOCUMENTS)
    assert trim(db, 1) == 3
    db.execute("ALTER FUNCTION retention._write_log RENAME TO _broken")
    with pytest.raises(psycopg.Error, match="system log"):
        db.call("maintain")
    db.execute("ALTER FUNCTION retention._broken RENAME TO _write_log")
    assert trim(db, 2) == 0
    assert states(db) == {"v": "behind"}
    db.call("maintain")
    assert trim(db, 2) == 3
    assert problems(db) == {}


def test_a_stored_trim_does_not_run_a_replaced_subject(documents):
    define = "CREATE OR REPLACE FUNCTION shift() RETURNS int LANGUAGE sql AS 'SELECT {}'".format
    documents.execute(define(0))
    documents.select("set_subject", "versions", "editor", "writer + shift()")
    documents.hold("editor", 1)
    app, older = (documents.plain_session(documents.user) for _ in range(2))
    assert trim(documents, 1) == 2
    older.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    app.execute(define(100))
    for session in (older, app):
        with suppress(psycopg.errors.ObjectNotInPrerequisiteState):
            trim(session, 2)
        session.connection.commit()
        assert app.value("SELECT count(*) FROM versions WHERE doc = 2") == 4


def test_lines_that_no_tick_writes_show_in_status_and_do_not_pile_up(documents):
    app = documents.plain_session(documents.user)
    app.execute("SET default_transaction_isolation = 'repeatable read'")
    assert trim(app, 1) == 3
    documents.execute("""
        UPDATE retention._trim SET planned_at = planned_at - interval '2 days';
        UPDATE retention._log_queue SET queued_at = queued_at - interval '2 days'""")
    assert "no tick has written" in app.value("SELECT problem FROM retention.status")
    if documents.value("SELECT retention._is_managed()"):
        assert trim(app, 2) == 0
        documents.call("maintain")
    assert trim(app, 2) == 3
    assert states(documents) == {"v": "waiting"}
    assert problems(documents) == {}
