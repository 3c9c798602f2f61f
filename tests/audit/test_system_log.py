import gzip
import os
import shutil

import forms
import psycopg
import pytest
from database import Database, in_background
from running import (
    NEW,
    OLD,
    always_due,
    count,
    expiring,
    log_lines,
    own_log,
    problems,
    states,
)


def default_folder(db):
    return db.cluster.root / "data_retention_log"


def audit_ids(db):
    return db.column("SELECT audit_id FROM retention._audit ORDER BY purged_at")


def tamper(db, statement):
    with db.connection.transaction():
        db.execute("SET LOCAL session_replication_role = replica")
        db.execute(statement)


def assert_nothing_goes(db, complaint):
    always_due(db)
    for attempt in (db.purge, lambda: db.call("maintain")):
        with pytest.raises(psycopg.Error):
            attempt()
        assert (count(db), db.audited(), states(db)) == (OLD + NEW, {}, {"events": "failing"})
        assert complaint in db.value("SELECT problem FROM retention.status")


def assert_a_rerun_finishes(db):
    db.call("maintain")
    assert (count(db), problems(db), states(db)) == (NEW, {}, {"events": "ok"})


def test_each_audit_record_has_a_line_with_its_count_and_no_subject(db):
    expiring(db)
    db.execute("UPDATE events SET user_id = 8675309123456")
    log = own_log(db)
    db.purge(batch_size=30, actor='Zoë "ops"\nforged line')
    lines = log_lines(log)
    assert [line["audit_id"] for line in lines] == list(map(str, audit_ids(db)))
    assert sum(line["affected"] for line in lines) == OLD
    assert {line["actor"] for line in lines} == {'Zoë "ops"\nforged line'}
    assert "8675309123456" not in log.read_text(encoding="utf-8")


def test_databases_share_the_default_log_and_each_verifies_its_own_lines(db):
    with Database.created(db.cluster, "neighbour") as neighbour:
        for each in (db, neighbour):
            expiring(each)
            each.purge()
        logged = {
            line["database"]
            for log in default_folder(db).glob("pg_retention-????-??.jsonl")
            for line in log_lines(log)
        }
        assert {db.name, "neighbour"} <= logged
        assert problems(db) == problems(neighbour) == {}


def test_nothing_goes_while_the_default_folder_is_gone(own_db):
    expiring(own_db)
    folder = default_folder(own_db)
    shutil.rmtree(folder)
    assert_nothing_goes(own_db, "No such file or directory")
    if forms.is_managed():
        folder.mkdir()
    else:
        own_db.select("configure", system_log="monthly")
    assert_a_rerun_finishes(own_db)


def test_nothing_goes_when_the_log_runs_out_of_room_in_the_middle_of_a_line(db):
    # A file size limit fails a write as a full disk does. It must exceed that of a WAL segment.
    limit = 20_000_000
    expiring(db)
    log = own_log(db)
    log.write_bytes(b" " * (limit - 51) + b"\n")
    log.chmod(0o666)
    db.execute(
        "DO LANGUAGE plpython3u"
        f" 'import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({limit}, r.RLIM_INFINITY))'"
    )
    assert_nothing_goes(db, "File too large")
    assert log.stat().st_size == limit
    assert_a_rerun_finishes(db.session())


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("elsewhere")])
def test_a_log_that_is_no_plain_file_is_refused(db, make):
    expiring(db)
    log = own_log(db)
    make(log)
    if log.is_fifo():
        log.chmod(0o666)
    assert_nothing_goes(db, "could not write the system log")


def test_a_log_in_a_missing_folder_is_warned_of_when_chosen(db):
    db.select("configure", system_log=f"file:{db.cluster.root}/absent/purges.jsonl")
    assert "cannot be written" in db.notices[-1]


def test_no_line_is_written_when_the_audit_fails(db):
    expiring(db)
    log = own_log(db)
    db.execute("ALTER TABLE retention._audit ADD CHECK (false)")
    assert_nothing_goes(db, "_audit")
    assert not log.exists()


def test_a_line_is_an_orphan_once_its_transaction_has_failed_and_not_before(db):
    expiring(db)
    log = own_log(db)
    # The batch writes to its stage after the log, and waits there.
    db.execute(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END' SET lock_timeout = 0;"
        "CREATE TRIGGER stall BEFORE UPDATE ON retention._stage"
        " FOR EACH ROW WHEN (NEW.affected > 0) EXECUTE FUNCTION stall();"
        "SELECT pg_advisory_lock(1)"
    )
    purger = db.session()
    purge = in_background(purger.purge)
    db.wait_until_blocked(purger)
    (line,) = log_lines(log)
    assert problems(db) == {}
    db.execute("SELECT pg_terminate_backend(%s, 30000)", purger.pid)
    assert purge.exception()
    assert count(db) == OLD + NEW
    assert [(str(id), problem) for id, problem in problems(db).items()] == [
        (line["audit_id"], "orphan")
    ]


def test_verification_tells_missing_altered_and_removed_records_apart(db):
    expiring(db)
    log = own_log(db)
    db.purge(batch_size=10)
    unlogged, recounted, renamed, removed, *_ = audit_ids(db)
    log.write_text("".join(log.read_text().splitlines(keepends=True)[1:]) + "[1]\n{damaged")
    tamper(db, f"UPDATE retention._audit SET affected = 1 WHERE audit_id = '{recounted}'")
    tamper(db, f"UPDATE retention._audit SET bigint_ids[1] = 77 WHERE audit_id = '{renamed}'")
    tamper(db, f"DELETE FROM retention._audit WHERE audit_id = '{removed}'")
    assert problems(db) == {
        unlogged: "missing",
        recounted: "altered",
        renamed: "altered",
        removed: "orphan",
    }
    assert db.rows("SELECT * FROM retention.verify_audit(since => now())") == []


def test_verification_reads_rotated_logs_and_earlier_destinations(db):
    expiring(db, "a", "b", "c")
    db.purge(policies=["a"])
    log = own_log(db)
    db.purge(policies=["b"])
    # Blank lines put the entry past the first read.
    log.with_suffix(".jsonl.2.gz").write_bytes(gzip.compress(b"\n" * 30_000 + log.read_bytes()))
    log.unlink()
    db.purge(policies=["c"])
    assert len(log_lines(log)) < len(audit_ids(db))
    assert problems(db) == {}


def test_the_digest_does_not_depend_on_the_session(db):
    db.execute("CREATE TABLE notes AS SELECT 'Zoë' AS author, now() - interval '1 year' AS at")
    db.select("set_subject", "notes", "user", "author")
    db.select("set_delete_policy", "note", "notes", clock="at", keep="1 day")
    db.purge()
    db.execute("SET client_encoding = LATIN1; SET timezone = 'Asia/Tokyo'; SET datestyle = German")
    assert db.rows("SELECT audit_id FROM retention.verify_audit()") == []
    assert db.column("SELECT subject_id FROM retention.audit") == ["Zoë"]


def test_the_digest_keeps_the_form_that_old_logs_hold(db):
    record = (
        "(6f9619ff-8b86-d011-b42d-00c04fc964ff,1,p,public.t,delete,,3,user,"
        "{6f9619ff-8b86-d011-b42d-00c04fc964ff},{7},{Zoë},{3},2020-01-01Z,v1,me,,dba,2020-02-01Z,,,f,0)"
    )
    digest = db.value("SELECT retention._digest(%s::retention._audit)", record)
    assert digest == "03d5fabca4461bb427b454021825c157ae92fcb465021dbd8cddfcfa64112ccc"


def test_the_server_log_gets_the_line_whatever_its_threshold(db):
    expiring(db)
    db.select("configure", system_log="server")
    db.execute("SET log_min_messages = panic")
    db.purge()
    assert all(str(id) in db.cluster.log.read_text() for id in audit_ids(db))
    assert problems(db) == {}
    assert "cannot be verified" in db.notices[-1]


def test_a_long_compressed_log_is_read_whole_and_old_months_are_left_unread(db):
    expiring(db)
    folder = own_log(db).parent
    if not forms.is_managed():
        db.select("configure", system_log=f"file:{folder}/")
    db.purge()
    (log,) = folder.glob("pg_retention-*")
    log.with_suffix(".jsonl.1.gz").write_bytes(gzip.compress(b"\n" * 50_000 + log.read_bytes()))
    log.unlink()
    assert problems(db) == {}
    (folder / "pg_retention-2001-01.jsonl.gz").write_bytes(b"damaged")
    assert db.select("verify_audit", since="2002-01-01") == []
    with pytest.raises(psycopg.Error, match="could not read the system log"):
        problems(db)
