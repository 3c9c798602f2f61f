"""Questions to the planner in the client, and who may answer them."""

import json
import os
import queue
import signal
import uuid

import forms
import psycopg
import pytest
from command import block_deleting, started, wait_until_blocking, with_events
from database import in_background
from outcomes import refused
from running import NEW, OLD, count, expiring, log_lines, operator, problems, role

import pg_retention
from pg_retention.managed import planner
from pg_retention.server import connect

QUESTION = "SELECT retention._ask('run.condition_name', '{\"sqlstate\": \"22012\"}')"


def asking_by_hand(db):
    """A session whose question no planner answers, and the queue that its ticket arrives on."""
    session, tickets = db.plain_session(), queue.Queue()
    session.connection.add_notice_handler(lambda n: tickets.put(n.message_detail.split()[0]))
    session.execute("SET application_name = '+planner:000000000000'")
    return session, tickets


def answer(session, ticket, result):
    reply = json.dumps({"result": result, "refusal": None}).encode()
    session.execute("CALL retention._answer_question(%s, %s, false, NULL)", ticket, reply)


def test_a_purge_needs_no_superuser_and_no_extension(managed_db):
    db = managed_db
    expiring(db)
    db.hold("user", 3)
    planned = db.planned()
    db.purge(batch_size=30)
    assert (db.audited(), count(db), problems(db)) == (planned, NEW + OLD // 10, {})
    assert db.column("SELECT extname FROM pg_extension") == ["plpgsql"]
    assert db.value("SHOW is_superuser") == "off"


def test_another_connection_fails_at_once_and_is_told_the_task(managed_db):
    expiring(managed_db)
    plain = managed_db.plain_session()
    for call, task in [(plain.plan, "plan"), (plain.purge, "purge")]:
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as raised:
            call()
        assert f'"pg-retention {task}"' in raised.value.diag.message_hint
    assert count(managed_db) == OLD + NEW


def test_a_fixed_snapshot_gets_its_answers(managed_db):
    expiring(managed_db)
    managed_db.execute(f"ALTER DATABASE {managed_db.name} SET default_transaction_read_only = on")
    reader = managed_db.session()
    reader.execute("BEGIN ISOLATION LEVEL SERIALIZABLE, READ ONLY; SELECT 1")
    managed_db.execute("DELETE FROM events")
    assert sum(reader.planned().values()) == OLD


def test_an_open_connection_stops_answering_after_an_update(managed_db):
    managed_db.execute(
        "CREATE OR REPLACE FUNCTION retention._installed() RETURNS jsonb"
        " RETURN jsonb_build_object('version', '9.0.0')"
    )
    with refused("updated to version 9.0.0"):
        managed_db.plan()


def test_a_long_question_goes_in_pieces(managed_db):
    with refused("x" * 150_000 + "é"):
        managed_db.select("_ask", "x" * 150_000 + "é", {})


def test_only_the_askers_own_role_can_answer_and_nobody_can_read_the_answer(managed_db):
    other = operator(managed_db)
    asker, tickets = asking_by_hand(managed_db)
    asker.execute("SET pg_retention.planner_timeout = '1 min'")
    asked = in_background(asker.value, QUESTION)
    ticket = tickets.get(timeout=30)
    answer(managed_db, uuid.uuid4(), "to another question")
    answer(managed_db, ticket, "own")
    assert asked.result() == "own"
    answer(other, ticket := uuid.uuid4(), "another role's")
    assert managed_db.value("SELECT retention._reply_to(%s)", ticket) is None
    for statement in ("TABLE retention._reply", "TABLE retention._frozen_reply"):
        with refused("permission denied"):
            other.execute(statement)
    with refused("permission denied"):
        answer(role(managed_db, "auditor"), ticket, "an auditor's")


def test_an_operator_gets_the_planner_only_with_every_authors_rights(managed_db):
    author, other = operator(managed_db), operator(managed_db)
    expiring(author)
    assert author.planned() == managed_db.planned() != {}
    with refused(f'lacks the rights of the author "{author.role}"'):
        other.purge()
    with refused("it is no operator"):
        role(managed_db, "auditor").plan()
    managed_db.execute(f"GRANT {author.role} TO {other.role}")
    other.purge()
    assert count(managed_db) == NEW


@pytest.mark.parametrize(
    ("entry", "arguments"),
    [
        ("log.append_entries", {"path": "../pg_retention-2027-01.jsonl", "entries": [{}]}),
        ("verify.read_entries", {"path": "../other.jsonl", "position": 0}),
        ("log.default_folder", {"log_directory": "."}),
        ("run.Refusal", {}),
    ],
)
def test_the_command_takes_no_path_and_no_unlisted_entry(tmp_path, entry, arguments):
    (tmp_path / "log").mkdir()
    (tmp_path / "other.jsonl").touch()
    question = f"{entry} {json.dumps(arguments)}".encode()
    reply = planner.reply_to(question, pg_retention.__version__, tmp_path / "log")
    assert json.loads(reply)["refusal"]["sqlstate"] in ("42501", "42704")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["log", "other.jsonl"]


def test_nothing_goes_while_the_commands_log_folder_is_missing(managed_db, tmp_path):
    expiring(managed_db)
    folder, purge = tmp_path / "log", "CALL retention.purge(confirm => true)"
    with pg_retention.connect(managed_db.dsn, log_folder=folder, autocommit=True) as connection:
        with refused("could not write the system log"):
            connection.execute(purge)
        assert count(managed_db) == OLD + NEW
        folder.mkdir()
        connection.execute(purge)
    assert sum(line["affected"] for log in folder.iterdir() for line in log_lines(log)) == OLD


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_the_batch_of_a_lost_command_rolls_back_and_frees_its_locks(managed_db, fate):
    db = with_events(managed_db)
    blocker = block_deleting(db, 100)
    dsn = f"{db.dsn} options='-c pg_retention.planner_timeout=1h'"
    # Only once it waits in its batch is the command's patience cut short.
    db.execute(
        "CREATE OR REPLACE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS"
        " 'BEGIN PERFORM pg_advisory_xact_lock_shared(7);"
        " SET pg_retention.planner_timeout = ''50 ms''; RETURN OLD; END'"
    )
    with started(db, "purge", "--confirm", "--batch-size", 1000, "--dsn", dsn) as command:
        wait_until_blocking(db, blocker)
        command.send_signal(fate)
        os.waitid(os.P_PID, command.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        blocker.close()
        db.execute("SET lock_timeout = '30s'")
        db.hold("user", 1)
        db.execute("SELECT FROM events FOR UPDATE")
        assert (count(db), db.audited()) == (100, {})


def test_a_command_that_hangs_between_statements_is_cut_off(managed_db):
    limit = "SHOW idle_in_transaction_session_timeout"
    with connect(managed_db.dsn) as server:
        for transaction in (server.transaction, server.snapshot):
            with transaction():
                assert server.value(limit) == "1min"


def test_an_update_does_not_come_between_a_question_and_its_reply(managed_db):
    asker, tickets = asking_by_hand(managed_db)
    asker.execute("SET pg_retention.planner_timeout = '1 min'")
    asked = in_background(asker.value, QUESTION)
    ticket = tickets.get(timeout=30)
    managed_db.wait_until(
        "count(*) > 0 FROM pg_locks WHERE relation = 'retention._reply'::regclass"
    )
    forms.install_managed(f"{managed_db.dsn} options='-c lock_timeout=10s'")
    answer(managed_db, ticket, "own")
    assert asked.result() == "own"
