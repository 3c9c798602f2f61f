"""What an offload moves, what it leaves, and what it says."""

import json
import stat
import sys

import pyarrow.parquet
import pytest
from archived import age_archives, erase, ids, restore
from command import on_terminal, run
from offloading import SIGNED, archived_shop, assert_tidy, duck, in_files, offload
from running import log_lines, operator, own_log, problems, role

from pg_retention.offload import moving

ITEMS = [1, 2, 3, 6, 7, 8, 9, 12]


def planned(db, *words):
    lines = run(db, "offload", "unused", "--dry-run", "--json", *words).json
    return {line.pop("archive"): {k: v for k, v in line.items() if v} for line in lines}


@pytest.mark.parametrize("form", ["db", "managed_db"])
def test_rows_move_to_checked_files_with_their_audit(form, request, tmp_path):
    db, folder = archived_shop(request.getfixturevalue(form)), tmp_path / "cold"
    assert planned(db) == {
        "archive.items": {"affected": 8},
        "archive.tickets": {"affected": 1},
        "archive.orders": {"affected": 4},
    }

    said = offload(db, folder, "--file-rows", 3).out

    assert "13 rows moved to 6 files" in said
    assert in_files(folder, "archive.orders", "id, user_id, note, retention_run_id") == [
        (n, 1 + n % 2, f"note {n}", 1) for n in (1, 2, 3, 4)
    ]
    assert in_files(folder, "archive.items") == ITEMS
    assert ids(db, "archive.orders") == ids(db, "archive.items") == []
    assert ids(db, "orders") == [5, 6]
    assert_tidy(db, folder)
    assert db.rows("SELECT started_by, outcome FROM retention.runs WHERE run_id > 1") == [
        ("offload", "done")
    ]
    assert not any(
        path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in folder.rglob("*")
    )
    assert offload(db, folder, "--json").json["files"] == []
    assert_tidy(db, folder)


def test_each_file_is_in_the_system_log_and_none_leaves_without_it(db, tmp_path):
    log = own_log(archived_shop(db))
    log.mkdir()
    offload(db, tmp_path, status=1)
    assert ids(db, "archive.items") == ITEMS
    assert_tidy(db, tmp_path)

    log.rmdir()
    offload(db, tmp_path)

    logged = {line["audit_id"]: line["affected"] for line in log_lines(log)}
    assert logged == dict(
        db.rows("SELECT audit_id::text, row_count FROM retention.offloaded_files")
    )
    assert not logged.keys() & set(map(str, problems(db)))


KEEPERS = {
    "held": "SELECT retention.place_hold('user', '2', reason => 'case', actor => 'legal')",
    "requested": "SELECT retention.request_erasure('user', '2', reason => 'DSR', actor => 'dpo')",
    "protected": "SELECT retention.set_minimum('tax', 'orders', clock => 'placed_at',"
    " keep => '90 years', only_if => 'user_id = 2')",
}


@pytest.mark.parametrize("why", KEEPERS)
def test_a_kept_row_stays_with_all_that_it_owns(db, tmp_path, why):
    archived_shop(db).execute(KEEPERS[why])
    plan = planned(db)

    offload(db, tmp_path)

    assert plan["archive.orders"] == {"affected": 2, why: 2}
    assert plan["archive.items"] == {"affected": 4, why: 4}
    assert (ids(db, "archive.orders"), in_files(tmp_path, "archive.orders")) == ([1, 3], [2, 4])
    assert in_files(tmp_path, "archive.items", "DISTINCT order_id") == [2, 4]


def test_a_parent_stays_while_it_owns_an_archived_row(db, tmp_path):
    archived_shop(db, "SELECT retention.set_subject('items', 'item', 'id')").hold("item", 2)
    assert planned(db)["archive.orders"] == {"affected": 3, "protected": 1}

    offload(db, tmp_path)

    assert (ids(db, "archive.items"), ids(db, "archive.orders")) == ([2], [3])


def test_a_row_with_no_known_owner_stays_while_anybody_is_to_be_erased(db, tmp_path):
    archived_shop(db).execute("DELETE FROM archive.orders WHERE id = 1;" + KEEPERS["requested"])

    offload(db, tmp_path)

    assert in_files(tmp_path, "archive.items", "DISTINCT order_id") == [2, 4]


def test_a_restore_says_that_rows_are_in_files(db, tmp_path):
    archived_shop(db).hold("user", 2)
    offload(db, tmp_path)

    def warns(**which):
        return any("have been offloaded" in said for said in restore(db, dry_run=True, **which))

    assert warns(run_id=1) and warns(kind="user", id="1")
    assert not warns(run_id=2) and not warns(kind="user", id="2")


def test_rows_that_own_each_other_leave_from_the_leaves_up(db, tmp_path):
    db.execute(
        "CREATE TABLE posts (id int PRIMARY KEY, parent int REFERENCES posts ON DELETE CASCADE,"
        " at timestamptz DEFAULT '2001-01-01');"
        "INSERT INTO posts VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 5),"
        " (6, NULL), (7, 6), (8, 6);"
        "INSERT INTO posts VALUES (9, NULL, now());"
        "SELECT retention.set_subject('posts', 'post', 'id');"
        "SELECT retention.set_delete_policy('posts', 'posts', clock => 'at', keep => '1 year');"
        "SELECT retention.set_archive('posts')"
    )
    db.purge()
    db.hold("post", 7)
    assert planned(db) == {"archive.posts": {"affected": 6, "held": 1, "protected": 1}}

    offload(db, tmp_path, "--file-rows", 2)

    assert ids(db, "archive.posts") == [6, 7]
    assert in_files(tmp_path, "archive.posts") == [1, 2, 3, 4, 5, 8]


def test_recent_and_expired_rows_and_those_of_a_paused_policy_stay(db, tmp_path):
    archived_shop(db)
    assert planned(db, "--older-than", "1 day")["archive.orders"] == {"recent": 4}
    offload(db, tmp_path, "--older-than", "1 day")
    db.select("pause", "restoring", ["orders"])
    assert "paused: restoring" in offload(db, tmp_path, status=3).out
    db.select("pause", "incident")
    assert "paused: incident" in offload(db, tmp_path, status=1).err
    db.select("resume")
    age_archives(db)
    assert planned(db)["archive.orders"] == {"expired": 4}
    offload(db, tmp_path)

    assert ids(db, "archive.items") == ITEMS
    assert list(tmp_path.rglob("*.parquet")) == []


def test_archived_partitions_move_and_are_dropped_once_empty(db, tmp_path):
    db.execute(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);"
        "CREATE TABLE jobs (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users);"
        "INSERT INTO jobs VALUES (1, 1), (2, 2);"
        "CREATE TABLE logs (id int, job int NOT NULL REFERENCES jobs, at date)"
        " PARTITION BY RANGE (at);"
        "CREATE TABLE logs_a (at date, job int NOT NULL, id int);"
        "ALTER TABLE logs ATTACH PARTITION logs_a FOR VALUES FROM ('2001-01-01') TO ('2001-02-01');"
        "CREATE TABLE logs_b PARTITION OF logs FOR VALUES FROM ('2001-02-01') TO ('2001-03-01');"
        "INSERT INTO logs VALUES (1, 1, '2001-01-05'), (2, 1, '2001-01-06'),"
        " (3, 1, '2001-02-05'), (4, 2, '2001-02-06');"
        "SELECT retention.set_subject('users', 'user', 'id');"
        "SELECT retention.set_partition_policy('logs', 'logs', keep => '1 year',"
        " time_zone => 'UTC');"
        "SELECT retention.set_archive('logs')"
    )
    db.purge()
    db.hold("user", 2)
    members = "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = %s::regclass"
    assert len(db.column(members, "archive.logs")) == 2

    offload(db, tmp_path)

    assert in_files(tmp_path, "archive.logs", "id, job") == [(1, 1), (2, 1), (3, 1)]
    assert (ids(db, "archive.logs"), db.column(members, "archive.logs")) == (
        [4],
        ["archive.logs_b"],
    )
    (receipt,) = db.select("receipt", "user", "1")[0]
    assert [file["affected"] for file in receipt["files"]] == [2, 1]


def test_a_receipt_names_the_files_of_its_subject_and_nothing_of_others(db, tmp_path):
    archived_shop(db, "SELECT retention.set_erasure_rule('users', 'user', 'delete')")
    db.select("set_erasure_rule", "orders", "user", "delete")
    offload(db, tmp_path / "cold", "--file-rows", 1)
    assert erase(db, "2").state == "done"
    db.select("configure", audit_keep="1 ms", purge_interval="1 ms", approval="CHG-1")
    db.select("configure", actor="system", policy_ref="v1")
    db.call("maintain")
    assert db.value("SELECT count(*) FROM retention.audit WHERE run_id = 1") == 0

    files = run(db, "receipt", "user", "2", "--json").json["files"]

    def orders_in(file):
        column = "id" if file["target"] == "public.orders" else "order_id"
        path = f"{file['destination']}/{file['file']}"
        return duck().execute(f"SELECT {column} FROM read_parquet(?)", [path]).fetchall()

    assert sorted(row[0] for file in files for row in orders_in(file)) == [1, 1, 1, 3, 3, 3]
    assert {key for file in files for key in file} == {
        *("destination", "file", "target", "affected", "moved_at")
    }
    assert "It does not reach the files listed below" in run(db, "receipt", "user", "2").out
    run(db, "receipt", "user", "2", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert files[0]["file"] in page and str(tmp_path) not in page


def test_a_receipt_lists_the_files_that_the_audit_cannot_rule_out(db, tmp_path):
    archived_shop(db, "SELECT retention.set_subject('orders', 'note', 'note', audit => false)")
    offload(db, tmp_path)
    db.select("set_subject", "items", "item", "id")

    def files(kind, id_):
        (receipt,) = db.select("receipt", kind, id_)[0]
        return [(file["target"], file["affected"]) for file in receipt["files"]]

    assert files("note", "note 1") == [("public.items", None), ("public.orders", None)]
    assert files("item", "1") == [("public.items", None)]
    assert files("user", "99") == []


def test_a_receipt_lists_a_file_whose_rows_had_lost_their_parent(db, tmp_path):
    archived_shop(db).execute("DELETE FROM archive.orders WHERE user_id = 2")
    offload(db, tmp_path)

    (receipt,) = db.select("receipt", "user", "2")[0]

    assert ("public.items", None) in [(f["target"], f["affected"]) for f in receipt["files"]]


def test_an_archive_that_cannot_be_judged_stays_and_stops_no_other(db, tmp_path):
    archived_shop(db).execute("DROP TABLE tickets")

    assert "public.tickets, which is gone" in offload(db, tmp_path, status=1).err

    assert (ids(db, "archive.tickets"), in_files(tmp_path, "archive.items")) == ([1], ITEMS)


def test_only_a_role_that_may_read_and_delete_the_rows_offloads_them(db, tmp_path):
    archived_shop(db)
    reader, auditor = operator(db), role(db, "auditor")
    db.execute(f"GRANT USAGE ON SCHEMA archive TO {reader.role}")
    db.execute(f"GRANT SELECT ON orders, items, tickets TO {reader.role}")
    assert "may not offload archive.items" in offload(reader, tmp_path, status=1).err
    assert "permission denied" in offload(auditor, tmp_path, status=1).err

    db.execute(f"GRANT DELETE ON orders, items, tickets TO {reader.role}")
    db.execute("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in offload(reader, tmp_path, status=1).err
    assert (ids(db, "archive.items"), in_files(tmp_path, "archive.items")) == (ITEMS, [])

    db.execute("ALTER TABLE items DISABLE ROW LEVEL SECURITY")
    db.execute("ALTER TABLE archive.items DISABLE ROW LEVEL SECURITY")
    offload(reader, tmp_path)
    assert in_files(tmp_path, "archive.items") == ITEMS


def test_a_terminal_is_asked_and_shown_progress(db, tmp_path):
    archived_shop(db)
    words = ("offload", tmp_path / "cold", "--confirm", *SIGNED)
    with on_terminal(db, *words) as terminal:
        terminal.wait_for("Type the name of the database")
        terminal.type("no\n")
        terminal.wait_for("was not confirmed")
    assert "would move 13 rows" in terminal.screen and not (tmp_path / "cold").exists()

    with on_terminal(db, *words) as terminal:
        terminal.wait_for("Type the name of the database")
        terminal.type(f"{db.name}\n")
        terminal.wait_for("13 rows moved")
    assert "all archives" in terminal.screen and "100%" in terminal.screen


def test_a_file_is_written_a_row_group_at_a_time(db, tmp_path, monkeypatch):
    monkeypatch.setattr(moving, "GROUP_BYTES", 1)
    offload(archived_shop(db), tmp_path)

    (path,) = tmp_path.glob("*/archive.items/*")
    assert pyarrow.parquet.ParquetFile(path).num_row_groups == len(ITEMS)


def test_bad_input_gets_its_cause_and_moves_nothing(db, tmp_path, monkeypatch):
    archived_shop(db)
    (tmp_path / "file").touch()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/manifest.json").write_text(json.dumps({"files": [{"file": "theirs"}]}))
    cold = tmp_path / "cold"
    refusals = {
        (tmp_path / "file",): "is not a folder",
        (tmp_path / "a/b",): "there is no folder",
        (tmp_path / "other",): "is not the manifest of an offload",
        ("gs://bucket",): "neither a folder nor an s3:// address",
        (cold, "--dry-run"): "exactly one of",
        (cold, "--file-rows", 0): "must be between",
        (cold, "--policy", "nope"): 'policy "nope" has no archive',
        (cold, "--older-than", "30"): "has no unit",
        (cold, "--region", "x"): "are for an s3:// address",
    }
    for words, cause in refusals.items():
        assert cause in offload(db, *words, status=1).err
    assert not cold.exists()
    assert "Pass --actor" in run(db, "offload", cold, "--confirm", status=1).err
    monkeypatch.setattr(pyarrow, "__version__", "21.0.0")
    assert "a newer pyarrow than 21.0.0" in offload(db, cold, status=1).err
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install 'pyarrow" in offload(db, cold, status=1).err
    assert ids(db, "archive.items") == ITEMS
