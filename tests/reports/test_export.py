import hashlib
import json
import stat
import subprocess
import tracemalloc
from collections import Counter

import psycopg
import pytest
from command import finished, load_example, run, started, wait_until_blocking, with_events

SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ"
# Exporting a "slow" value waits for whoever has advisory lock 7.
SLOW_COLUMN = """
    CREATE TYPE slow AS ENUM ('slow');
    CREATE FUNCTION slowly(slow) RETURNS json LANGUAGE sql
        AS 'SELECT to_json(pg_advisory_xact_lock_shared(7)::text)';
    CREATE CAST (slow AS json) WITH FUNCTION slowly(slow);
    ALTER TABLE a_first ADD pace slow DEFAULT 'slow'
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "evidence"


def lines(folder, file):
    return (folder / file["file"]).read_bytes().decode().split("\n")[:-1]


def counted(manifest):
    counts = Counter()
    for file in manifest["files"]:
        counts[file["policy"], file["target"], file["action"]] += file["rows"]
    return counts


def contents(db, table):
    return Counter(db.column(f"SELECT (t.*)::text FROM {table} AS t"))


def loaded(db, folder, file):
    row = f"json_populate_record(NULL::{file['stored_in']}, line::json)"
    query = f"SELECT {row}::text FROM unnest(%s::text[]) AS line"
    return Counter(db.column(query, lines(folder, file)))


@pytest.mark.parametrize("example", ["platform", "operations"])
def test_an_export_holds_the_very_rows_that_its_plan_then_takes(db, folder, example):
    load_example(db, example)
    tables = db.column("SELECT target FROM retention.inventory")
    before = {table: contents(db, table) for table in tables}

    manifest = run(db, "export", folder, "--json").json
    db.purge(plan_id=manifest["plan_id"])

    assert counted(manifest) == db.audited() != {}
    for table in tables:
        files = [file for file in manifest["files"] if file["stored_in"] == table]
        saved = {row for file in files for row in loaded(db, folder, file)}
        assert saved == set(before[table] - contents(db, table)), table


def test_loading_an_export_back_restores_the_tables(db, folder):
    db.execute(
        r"""
        CREATE TABLE "Odd/name" (id int PRIMARY KEY, at timestamptz, t text, n numeric, f float8,
            b bytea, j jsonb, a int[], i interval, r tstzrange);
        INSERT INTO "Odd/name" SELECT n, now() - n * interval '1 day', E'a\n"é\\\u2028',
            1e30 + n / 7.0, CASE n WHEN 40 THEN 'NaN' ELSE n / 3::float8 END, '\x00ff',
            '{"k": [1.10, null]}', '{1,NULL}', '-1 mon 2 s', tstzrange(now(), NULL)
        FROM generate_series(1, 6000) n;
        CREATE TABLE part (of int REFERENCES "Odd/name" ON DELETE CASCADE, ctid_like text);
        CREATE INDEX ON part (of);
        INSERT INTO part SELECT id FROM "Odd/name", generate_series(1, 2)
        """
    )
    db.execute(f"ALTER DATABASE {db.name} SET extra_float_digits = -10")
    db.select("set_delete_policy", "../odd", '"Odd/name"', clock="at", keep="30 days")
    before = contents(db, '"Odd/name"'), contents(db, "part")

    manifest = run(db, "export", folder, "--json").json
    db.purge(plan_id=manifest["plan_id"])
    assert db.value("SELECT count(*) FROM part") == 58
    for file in manifest["files"]:
        db.execute(
            f"INSERT INTO {file['stored_in']} SELECT r.* FROM unnest(%s::json[]) AS line,"
            f" json_populate_record(NULL::{file['stored_in']}, line) AS r",
            lines(folder, file),
        )

    assert (contents(db, '"Odd/name"'), contents(db, "part")) == before


def test_the_manifest_checks_the_files_and_only_their_owner_reads_them(db, folder):
    with_events(db).hold("user", 3)
    db.execute("ALTER TABLE events ADD doc json DEFAULT E'{\\r\\n\"a\": 1\\n}'")

    run(db, "export", folder)

    manifest = json.loads((folder / "manifest.json").read_text())
    (file,) = manifest["files"]
    rows = [json.loads(line) for line in lines(folder, file)]
    assert (file["rows"], manifest["exact"], manifest["plan"][0]["held"]) == (63, True, 7)
    assert {row["id"] for row in rows} == {n for n in range(31, 101) if n % 10 != 3}
    assert file["sha256"] == hashlib.sha256((folder / file["file"]).read_bytes()).hexdigest()
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_a_shorter_period_can_be_exported_before_it_is_approved(db, folder):
    manifest = run(with_events(db), "export", folder, "--keep", "events=10 days", "--json").json

    assert (manifest["rows"], db.value("SELECT count(*) FROM events")) == (90, 100)


def test_a_row_that_will_be_set_to_null_is_saved_as_it_was(db, folder):
    with_events(db).execute(
        "CREATE TABLE notes (event_id int REFERENCES events ON DELETE SET NULL);"
        "INSERT INTO notes VALUES (1), (99)"
    )

    files = {file["action"]: file for file in run(db, "export", folder, "--json").json["files"]}

    assert lines(folder, files["set_null"]) == ['{"event_id":99}']


def test_an_export_that_differs_from_its_plan_is_not_kept(db, folder):
    with_events(db).execute(
        "CREATE FUNCTION fickle() RETURNS bigint STABLE LANGUAGE sql"
        " AS $$SELECT CASE WHEN current_query() LIKE 'COPY%' THEN 50 ELSE 0 END$$"
    )
    db.select(
        "set_delete_policy", "events", "events", "at", "30 days", "id > fickle()", approval="A"
    )

    assert "does not match its plan" in run(db, "export", folder, status=1).err
    assert list(folder.parent.iterdir()) == []


def test_an_inheritance_child_keeps_its_own_columns(db, folder):
    with_events(db).execute(
        "CREATE TABLE special (extra text) INHERITS (events);"
        "INSERT INTO special VALUES (0, 0, now() - interval '1 year', 'mine')"
    )

    files = {file["stored_in"]: file for file in run(db, "export", folder, "--json").json["files"]}

    assert [json.loads(line)["extra"] for line in lines(folder, files["public.special"])] == [
        "mine"
    ]


def test_rows_are_read_with_the_callers_rights_and_row_security_fails(db, folder):
    role = f"exporter_{db.name}"
    with_events(db).execute(f"CREATE ROLE {role} LOGIN")
    db.select("grant_access", role, "operator")
    exporter = db.session(role)

    assert "permission denied for table events" in run(exporter, "export", folder, status=1).err
    db.execute(
        f"GRANT SELECT ON events TO {role}; ALTER TABLE events ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY some_rows ON events USING (user_id = 1)"
    )
    assert "row-level security" in run(exporter, "export", folder, status=1).err
    assert list(folder.parent.iterdir()) == []
    db.execute("ALTER TABLE events DISABLE ROW LEVEL SECURITY")
    assert run(exporter, "export", folder, "--json").json["rows"] == 70


def test_a_right_on_a_partitioned_table_is_enough_for_its_partitions(db, folder):
    role = f"exporter_{db.name}"
    db.execute(
        f"CREATE ROLE {role} LOGIN; CREATE TABLE log (at timestamptz) PARTITION BY RANGE (at);"
        "CREATE TABLE log_a PARTITION OF log FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');"
        "CREATE TABLE log_rest PARTITION OF log DEFAULT;"
        f"INSERT INTO log VALUES ('2020-01-05'), ('2019-01-01'); GRANT SELECT ON log TO {role}"
    )
    db.select("set_partition_policy", "log", "log", keep="30 days")
    db.select("grant_access", role, "operator")

    manifest = run(db.session(role), "export", folder, "--json").json

    years = {f["action"]: json.loads(*lines(folder, f))["at"][:4] for f in manifest["files"]}
    assert years == {"drop_partition": "2020", "delete": "2019"}


def test_a_broken_policy_or_an_existing_folder_is_refused(db, folder):
    with_events(db)
    assert "already exists" in run(db, "export", folder.parent, status=1).err
    db.execute("ALTER TABLE events DROP at")

    assert 'policy "events" cannot be exported' in run(db, "export", folder, status=1).err
    assert list(folder.parent.iterdir()) == []


def test_sql_export_needs_one_snapshot_and_sees_no_later_change(db):
    with pytest.raises(psycopg.errors.InvalidTransactionState, match="one snapshot"):
        with_events(db).select("export")
    db.execute(f"{SNAPSHOT}; SELECT 1")
    db.session().execute("DELETE FROM events")

    assert len(db.select("export")) == 70


def test_a_table_rewritten_since_the_snapshot_is_not_taken_for_empty(db):
    with_events(db).execute(f"{SNAPSHOT}; SELECT 1")
    db.session().execute("ALTER TABLE events ALTER id TYPE bigint")

    with pytest.raises(psycopg.errors.SerializationFailure, match="rewritten"):
        db.select("export")


def test_a_running_export_pins_its_tables_and_a_killed_one_has_no_manifest(db, folder):
    with_events(with_events(db, "a_first"), "b_second").execute(SLOW_COLUMN)
    blocker = db.session()
    blocker.execute("SELECT pg_advisory_lock(7)")

    with started(db, "export", folder) as process:
        wait_until_blocking(db, blocker)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            db.execute("BEGIN; LOCK b_second NOWAIT")
        process.kill()
        finished(process)

    (left,) = folder.parent.iterdir()
    assert ".partial-" in left.name
    assert not (left / "manifest.json").exists()


def test_the_command_does_not_hold_the_rows_in_memory(db, folder):
    with_events(db).execute(
        "ALTER TABLE events ADD body text; UPDATE events SET body = repeat('x', 400000)"
    )
    tracemalloc.start()
    try:
        manifest = run(db, "export", folder, "--json").json
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < manifest["files"][0]["bytes"] / 4
