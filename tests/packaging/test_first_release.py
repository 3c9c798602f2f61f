"""A database made by the real 0.1.0, updated in place or restored from its dump."""

import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from database import Database
from first_release import check_out
from running import problems
from servers import Cluster
from test_update import CATALOG

LEVELS = {"dba": "operator", "legal": "holder", "inspector": "auditor", "app": "trimmer"}
TABLES = (
    *("orders", "lines", "notes", "refunds", "sessions", "journal", "revisions", "messages"),
    *("attachments", "payloads", "metrics", "frozen"),
)
RUNNERS = """
SELECT concat(pg_get_functiondef(oid), proowner::regrole, proacl)
FROM pg_proc WHERE pronamespace = 'retention_runner'::regnamespace AND proname ~ '^run_'
"""


def released_script(folder):
    """The install script, as that commit's own builder makes it from that commit's sources."""
    paths = ["pg_retention/builder.py", "sql", "plpython"]
    check_out(folder, *paths)
    subprocess.check_output([sys.executable, "-I", folder / paths[0], folder / "built"])
    return folder / "built" / "pg_retention--0.1.0.sql"


def psql(db, script):
    command = [db.cluster.bindir / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "-d", db.dsn]
    result = subprocess.run([*command, "-f", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def dump(db):
    return subprocess.check_output([db.cluster.bindir / "pg_dump", "--format=custom", db.dsn])


def restore(db, dumped):
    file = db.cluster.root / "dump"
    file.write_bytes(dumped)
    options = ["--exit-on-error", "--jobs=4", "-d", db.dsn]
    subprocess.run([db.cluster.bindir / "pg_restore", *options, file], check=True)


def stored(db, columns):
    return {
        table: sorted(db.column(f"SELECT ({', '.join(names)})::text FROM {table}"))
        for table, names in columns.items()
    }


@pytest.fixture(scope="module")
def both_versions(tmp_path_factory):
    script = released_script(tmp_path_factory.mktemp("released"))
    with Cluster(settings={"fsync": "off"}) as cluster:
        (cluster.extension_directory / script.name).write_bytes(script.read_bytes())
        yield cluster


@pytest.fixture(scope="module")
def old(both_versions):
    """The database "postgres", where pg_cron lives, as 0.1.0 left it."""
    db = Database(both_versions, "postgres")
    db.execute("CREATE EXTENSION pg_retention VERSION '0.1.0' CASCADE")
    for name, level in LEVELS.items():
        db.execute(f"CREATE ROLE {name} LOGIN")
        db.select("grant_access", name, level)
    db.execute("GRANT CREATE ON SCHEMA public TO dba")
    psql(db.session("dba"), Path(__file__).with_name("first_release.sql"))
    # Stands for any change to a runner's definition since that release.
    runner = db.value("SELECT retention._runner_name('dba')")
    db.execute(f"ALTER FUNCTION {runner} COST 7")
    db.has_cron = both_versions.installation.has_extension("pg_cron")
    if db.has_cron:
        db.execute("CREATE EXTENSION pg_cron")
        db.select("schedule", "0 0 29 2 *")
    db.execute("CREATE SCHEMA monitoring")
    db.execute("CREATE VIEW monitoring.planned AS SELECT * FROM retention.plan()")
    for view in db.column("SELECT viewname FROM pg_views WHERE schemaname = 'retention'"):
        db.execute(f"CREATE VIEW monitoring.{view} AS TABLE retention.{view}")
    db.columns = dict(
        db.rows(
            "SELECT attrelid::regclass::text, array_agg(quote_ident(attname)) FROM pg_attribute"
            " JOIN pg_class AS c ON c.oid = attrelid AND relkind = 'r'"
            " JOIN pg_extension AS e ON c.oid = ANY (extconfig) AND extname = 'pg_retention'"
            " WHERE attnum > 0 GROUP BY 1"
        )
    )
    db.stored, db.dumped = stored(db, db.columns), dump(db)
    yield db
    db.close()


@pytest.fixture(scope="module")
def fresh(old):
    with Database.created(old.cluster, "fresh") as db:
        db.execute("CREATE EXTENSION pg_retention CASCADE")
        for name, level in LEVELS.items():
            db.select("grant_access", name, level)
        db.execute("SELECT retention._make_runner('dba')")
        yield db


@pytest.fixture(scope="module", params=["updated", "restored"])
def new(request, old):
    if request.param == "updated":
        old.execute("ALTER EXTENSION pg_retention UPDATE")
        old.found = stored(old, old.columns)
        yield old
        return
    with Cluster(settings={"fsync": "off"}) as cluster:
        db = Database(cluster, "postgres")
        for name in LEVELS:
            db.execute(f"CREATE ROLE {name} LOGIN")
        restore(db, old.dumped)
        db.found = stored(db, old.columns)
        # As the manual says, the log moves with the database.
        folder = (cluster.data / db.value("SELECT retention._log_path(now())")).parent
        for log in (old.cluster.data / "log").iterdir():
            shutil.chown(shutil.copy(log, folder), cluster.data.owner())
        db.session("dba").select("resume")
        yield db
        db.close()


def test_everything_that_was_stored_is_there(old, new):
    assert len([table for table, rows in old.stored.items() if rows]) >= 13
    assert new.found == old.stored
    if old.has_cron:
        assert new.column("SELECT schedule FROM cron.job") == ["0 0 29 2 *"]


def test_a_users_view_on_any_of_its_views_still_works(new):
    views = new.column("SELECT viewname FROM pg_views WHERE schemaname = 'monitoring'")
    rows = {view: len(new.rows(f"TABLE monitoring.{view}")) for view in views}
    assert rows["status"] == rows["policies"] > 0
    assert all(rows[view] for view in ("subjects", "inventory", "planned"))


def test_it_equals_a_fresh_install(new, fresh):
    for objects in (CATALOG, RUNNERS):
        assert set(new.column(objects)) ^ set(fresh.column(objects)) == set()


def test_the_levels_work_and_the_audit_agrees_with_the_log(new):
    inspector, legal = new.session("inspector"), new.session("legal")
    assert problems(inspector) == {}
    states = dict(inspector.rows("SELECT policy, state FROM retention.status"))
    assert len(states) == 9 and "broken" not in states.values()
    legal.release(legal.hold("user", 9))
    assert new.session("app").select("trim_versions", "revision", "7") == [(0,)]


def test_the_old_log_outlives_the_data_directory(new):
    earlier = new.cluster.data / "log"
    earlier.mkdir(exist_ok=True)
    aside = earlier.rename(new.cluster.root / "aside")
    assert problems(new) == {}
    aside.rename(earlier)


def test_the_guard_still_keeps_a_held_row(new):
    with pytest.raises(psycopg.Error, match="hold"):
        new.session("dba").execute("DELETE FROM orders WHERE user_id = 1")


def test_the_first_purge_takes_what_has_expired_and_nothing_else(new):
    def rows(condition):
        return {t: new.value(f"SELECT count(*) FROM {t} WHERE {condition}") for t in TABLES}

    staying = rows("fate = 'stays'")
    assert all(staying.values()) and sum(rows("fate = 'goes'").values()) > 20
    dba = new.session("dba")
    dba.select("resume")
    dba.purge()
    assert rows("fate = 'stays'") == staying
    assert set(rows("fate = 'goes'").values()) == {0}
    assert new.column("SELECT DISTINCT (fate, body)::text FROM payloads ORDER BY 1") == [
        "(cleared,)",
        "(stays,secret)",
    ]
    assert problems(new) == {}


def test_a_dump_of_it_has_every_privilege_of_the_levels(new):
    privileges = (
        "SELECT concat_ws(' ', object, ARRAY(SELECT unnest(acl)::text ORDER BY 1))"
        " FROM retention._grantable()"
    )
    assert b"GRANT USAGE ON SCHEMA retention TO dba" in subprocess.check_output(
        [new.cluster.bindir / "pg_dump", "--schema-only", new.dsn]
    )
    dumped = subprocess.check_output(
        [new.cluster.bindir / "pg_dump", "-Fc", "--schema-only", "-N", "cron", new.dsn]
    )
    with Database.created(new.cluster, "again") as again:
        command = [new.cluster.bindir / "pg_restore", "-d", again.dsn]
        # It complains of pg_cron, which lives in one database only.
        subprocess.run(command, input=dumped, capture_output=True)
        assert sorted(again.column(privileges)) == sorted(new.column(privileges)) != []


def test_a_server_that_began_as_a_backup_is_not_paused_by_the_update(both_versions):
    label = both_versions.data / "backup_label.old"
    label.write_text("START WAL LOCATION: 0/2000028")
    label.chmod(0o644)
    try:
        with Database.created(both_versions, "former_standby") as db:
            db.execute("CREATE EXTENSION pg_retention VERSION '0.1.0' CASCADE")
            db.execute("CREATE TABLE events (at timestamptz)")
            db.select("set_delete_policy", "event", "events", clock="at", keep="1 day")
            db.execute("ALTER EXTENSION pg_retention UPDATE")
            assert db.value("SELECT state FROM retention.status") != "paused"
            label.write_text("START WAL LOCATION: 0/4000028")
            assert db.value("SELECT state FROM retention.status") == "paused"
    finally:
        label.unlink()
