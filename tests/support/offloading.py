"""Offloading in tests, and reading the files with DuckDB, which is not what wrote them."""

import hashlib
import json
import signal

import duckdb
from archived import SHOP, ids
from command import finished, run, started

SIGNED = ("--actor", "dba", "--policy-ref", "v1")


def archived_shop(db, *more):
    """Orders 1 to 4 are archived, with 8 items and ticket 1. User 2 has the odd ones."""
    db.execute(";".join([SHOP, *more]))
    db.purge()
    return db


def offload(db, destination, *words, status=0):
    return run(db, "offload", destination, "--confirm", *SIGNED, *words, status=status)


def duck():
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**offline, "threads": 1})


def in_files(folder, table, columns="id"):
    """The rows of an archive table in all published files, as a reader would find them."""
    files = [str(path) for path in folder.glob(f"*/{table}/*.parquet")]
    if not files:
        return []
    query = f"SELECT {columns} FROM read_parquet(?, union_by_name => true) ORDER BY ALL"
    rows = duck().execute(query, [files]).fetchall()
    return [row[0] for row in rows] if rows and len(rows[0]) == 1 else rows


def assert_tidy(db, folder):
    """The folder, its manifest, its checksums, the view and the audit all tell the same."""
    there = {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
    sums = dict(reversed(line.split("  ")) for line in there.pop("SHA256SUMS").open().readlines())
    assert {name.strip(): digest for name, digest in sums.items()} == {
        name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in there.items()
    }
    manifest = json.loads(there.pop("manifest.json").read_text())
    count = "SELECT count(*) FROM read_parquet(?)"
    rows = {name: duck().execute(count, [str(path)]).fetchone()[0] for name, path in there.items()}
    assert {entry["file"]: entry["rows"] for entry in manifest["files"]} == rows
    assert dict(db.rows("SELECT file, row_count FROM retention.offloaded_files")) == rows
    assert db.value("SELECT bool_and(is_published) IS NOT false FROM retention.offloaded_files")
    audited = "SELECT coalesce(sum(affected), 0) FROM retention.audit WHERE action = 'offload'"
    assert db.value(audited) == manifest["rows"] == sum(rows.values())


def archived_events(db, rows=40):
    """Rows 1 and up, each of a user with the same number, all in archive.events."""
    db.execute(
        "CREATE TABLE events AS SELECT n AS id, n AS user_id, timestamptz '2001-01-01' AS at,"
        f" 'row ' || n AS note FROM generate_series(1, {rows}) AS n;"
        "SELECT retention.set_subject('events', 'user', 'user_id');"
        "SELECT retention.set_delete_policy('events', 'events', clock => 'at', keep => '1 year');"
        "SELECT retention.set_archive('events')"
    )
    db.purge()
    return db


def kill_after(db, step, destination):
    """Offload in files of three rows, until the process has finished this step."""
    words = (step, "offload", destination, "--confirm", "--file-rows", 3, *SIGNED)
    with started(db, *words, module="tests.offload.dying") as process:
        ran = finished(process)
    assert ran.status == -signal.SIGKILL, ran


def assert_nothing_lost_or_doubled(db, folder, rows=40):
    """Each row is in the archive, in a published file, or in one that waits for its name."""
    published = in_files(folder, "archive.events")
    waiting = [
        row[0]
        for (file_id, path) in db.rows(
            "SELECT file_id, path FROM retention._offload_file WHERE state = 'moved'"
        )
        if not (folder / path).exists()
        for row in duck()
        .execute("SELECT id FROM read_parquet(?)", [f"{folder}/_staging/{file_id}.partial"])
        .fetchall()
    ]
    assert sorted(ids(db, "archive.events") + published + waiting) == list(range(1, rows + 1))
