"""Kills, damaged files, and what happens between the listing of a file's rows and their removal."""

import resource
import signal

import pytest
from archived import ids
from command import block_deleting, finished, started, wait_until_blocking
from database import in_background
from offloading import (
    SIGNED,
    archived_events,
    assert_nothing_lost_or_doubled,
    assert_tidy,
    in_files,
    kill_after,
    offload,
)

from pg_retention.offload import parquet_file
from pg_retention.offload.moving import Offload

ALL = list(range(1, 41))
STEPS = (
    "moving:Offload._list",
    "parquet_file:_Summing.write",
    "parquet_file.write",
    "parquet_file.reads_back_as",
    "moving:Offload._call",
    # The next two die while they finish the work of the one before.
    "folder:Folder.publish",
    "destination:Destination._publish",
    "destination:Destination.settle",
    "destination:Destination._replace",
)


def test_a_kill_after_any_step_loses_no_row_and_a_rerun_doubles_none(db, tmp_path):
    archived_events(db)
    for step in STEPS:
        kill_after(db, step, tmp_path)
        assert_nothing_lost_or_doubled(db, tmp_path)

    offload(db, tmp_path)

    assert in_files(tmp_path, "archive.events") == ALL
    assert_tidy(db, tmp_path)
    assert db.value("SELECT count(*) FROM retention._offload_rows") == 0


@pytest.mark.parametrize("ending", ["kill", "interrupt", "lost connection"])
def test_an_end_during_the_removal_leaves_each_row_in_one_place(db, tmp_path, ending):
    blocker = block_deleting(archived_events(db), 5, "archive.events")
    with started(db, "offload", tmp_path, "--confirm", "--file-rows", 3, *SIGNED) as process:
        wait_until_blocking(db, blocker)
        if ending == "lost connection":
            db.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE %s = ANY (pg_blocking_pids(pid))",
                blocker.pid,
            )
        else:
            process.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGINT)
        ran = finished(process)
    assert ran.status == {"kill": -signal.SIGKILL, "interrupt": 3, "lost connection": 1}[ending]
    assert "Traceback" not in ran.err and in_files(tmp_path, "archive.events") == [1, 2, 3]
    if ending == "kill":
        # The server goes on with the removal, and the next offload must wait for its outcome.
        rerun = in_background(offload, db, tmp_path)
        db.wait_until("count(*) > 0 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted")
        blocker.close()
        rerun.result()
    else:
        blocker.close()
        offload(db, tmp_path)

    assert in_files(tmp_path, "archive.events") == ALL
    assert_tidy(db, tmp_path)


def once_written(monkeypatch, action):
    """Act when the first file has been written and checked, and its rows have not left."""
    write, pending = Offload._write, [action]

    def write_and_act(*arguments):
        written = write(*arguments)
        while pending:
            pending.pop()()
        return written

    monkeypatch.setattr(Offload, "_write", write_and_act)


HOLD = "SELECT retention.place_hold('user', '2', reason => 'case', actor => 'legal')"
REQUEST = "SELECT retention.request_erasure('user', '2', reason => 'DSR', actor => 'dpo')"


@pytest.mark.parametrize("keeper", [HOLD, REQUEST], ids=["hold", "request"])
@pytest.mark.parametrize("is_open", [False, True], ids=["committed", "open"])
def test_what_arrives_after_a_file_is_written_wins(db, tmp_path, monkeypatch, keeper, is_open):
    rival = archived_events(db).session()
    db.select("configure", lock_timeout="900 ms")
    once_written(monkeypatch, lambda: rival.execute(f"BEGIN; {keeper}" if is_open else keeper))

    running = in_background(offload, db, tmp_path)
    if is_open:
        wait_until_blocking(db, rival)
        rival.execute("COMMIT")
    running.result()

    assert ids(db, "archive.events") == [2]
    assert in_files(tmp_path, "archive.events") == [n for n in ALL if n != 2]
    assert_tidy(db, tmp_path)


CHANGES = {
    "update": ["UPDATE archive.events SET note = 'new' WHERE id = 2"],
    "same place": [
        "DELETE FROM archive.events WHERE id = 2",
        "VACUUM archive.events",
        "INSERT INTO archive.events VALUES (2, 2, '2001-01-01', 'new', 1, '2002-01-01')",
    ],
    "rewrite": [
        "CREATE INDEX backwards ON archive.events (id DESC)",
        "CLUSTER archive.events USING backwards",
    ],
    "column": ["ALTER TABLE archive.events ADD extra text DEFAULT 'new'"],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_is_written_again_if_its_rows_have_changed(db, tmp_path, monkeypatch, change):
    archived_events(db, 6)
    columns, now = f"id, {'extra' if change == 'column' else 'note'}", []

    def alter():
        for statement in CHANGES[change]:
            db.execute(statement)
        now.extend(db.rows(f"SELECT {columns} FROM archive.events ORDER BY 1"))

    once_written(monkeypatch, alter)
    offload(db, tmp_path, "--file-rows", 3)

    assert in_files(tmp_path, "archive.events", columns) == now
    assert_tidy(db, tmp_path)


def test_an_archive_that_stays_locked_is_left_to_the_next_offload(db, tmp_path):
    rival = archived_events(db).session()
    db.select("configure", lock_timeout="10 ms")
    rival.execute("BEGIN; LOCK TABLE archive.events")

    assert "archive.events stayed locked" in offload(db, tmp_path, status=3).out

    rival.execute("ROLLBACK")
    assert ids(db, "archive.events") == ALL


def test_a_pause_stops_a_file_that_is_already_written(db, tmp_path, monkeypatch):
    archived_events(db)
    once_written(monkeypatch, lambda: db.select("pause", "restoring", ["events"]))

    assert "(restoring)" in offload(db, tmp_path, status=3).out

    assert ids(db, "archive.events") == ALL
    assert_tidy(db, tmp_path)


def test_a_removal_is_on_disk_before_its_file_is_published(db, tmp_path):
    archived_events(db).execute(
        f"ALTER DATABASE {db.name} SET synchronous_commit = off; CREATE TABLE seen (setting text);"
        "CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " INSERT INTO public.seen VALUES (current_setting('synchronous_commit'));"
        " RETURN NULL; END $$;"
        # The batch has made all constraints immediate, and this is to run at its commit.
        "CREATE FUNCTION defer() RETURNS boolean LANGUAGE plpgsql"
        " AS 'BEGIN SET CONSTRAINTS ALL DEFERRED; RETURN true; END';"
        "CREATE CONSTRAINT TRIGGER see AFTER UPDATE ON retention._offload_file INITIALLY DEFERRED"
        " FOR EACH ROW WHEN (NEW.state = 'moved' AND defer()) EXECUTE FUNCTION see()"
    )

    offload(db, tmp_path)

    assert db.column("TABLE seen") == ["local"]


def test_two_offloads_at_once_move_each_row_once(db, tmp_path, monkeypatch):
    archived_events(db)
    # The second has no rows to move, but it discards the first one's file.
    once_written(monkeypatch, lambda: offload(db, tmp_path, "--older-than", "1 day"))

    offload(db, tmp_path)

    assert in_files(tmp_path, "archive.events") == ALL
    assert_tidy(db, tmp_path)


@pytest.mark.parametrize("damage", ["bytes", "values"])
def test_no_row_leaves_for_a_file_that_does_not_read_back(db, tmp_path, monkeypatch, damage):
    archived_events(db)
    write, write_table = parquet_file.write, parquet_file.pq.ParquetWriter.write_table

    def with_other_bytes(file, *arguments):
        written = write(file, *arguments)
        file.seek(0)
        file.write(b"?")
        return written

    if damage == "bytes":
        monkeypatch.setattr(parquet_file, "write", with_other_bytes)
    else:
        monkeypatch.setattr(
            parquet_file.pq.ParquetWriter,
            "write_table",
            lambda writer, table, **named: write_table(writer, table.take([0] * 40), **named),
        )

    assert "did not read back" in offload(db, tmp_path, status=1).err

    assert ids(db, "archive.events") == ALL
    assert_tidy(db, tmp_path)


def test_no_row_leaves_when_the_disk_is_full(db, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    words = ("offload", tmp_path, "--confirm", *SIGNED)
    with started(archived_events(db), *words, preexec_fn=limit) as process:
        assert "Check its free space" in finished(process).err

    assert ids(db, "archive.events") == ALL
    assert_tidy(db, tmp_path)


def test_a_missing_file_is_reported_until_it_is_back_and_a_strangers_is_kept(db, tmp_path):
    folder = tmp_path / "cold"
    kill_after(archived_events(db), "moving:Offload._call", folder)
    (staged,) = folder.glob("_staging/*")
    stranger = staged.rename(staged.with_name("00000000-0000-0000-0000-000000000000.partial"))

    said = offload(db, folder, status=1).err

    assert "is missing or damaged" in said and "was left alone" in said
    stranger.rename(staged)
    offload(db, folder)
    assert in_files(folder, "archive.events") == ALL
    assert_tidy(db, folder)
