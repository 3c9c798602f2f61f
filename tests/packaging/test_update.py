"""Updates from a pretended release, made of today's sources, to a pretended next version."""

import shutil
import subprocess

import psycopg
import pytest
from database import Database
from servers import Cluster

from pg_retention import builder

RELEASED, NEXT = builder.version(), "99.0.0"

OLD_DEFINITIONS = """
CREATE OR REPLACE FUNCTION retention._replaced() RETURNS text LANGUAGE sql RETURN 'old';
CREATE OR REPLACE FUNCTION retention._removed() RETURNS text LANGUAGE sql RETURN 'old';
CREATE OR REPLACE PROCEDURE retention._removed_procedure() LANGUAGE sql AS '';
CREATE OR REPLACE FUNCTION retention._widened(a int) RETURNS int LANGUAGE sql RETURN a;
CREATE OR REPLACE FUNCTION retention._renamed(a int) RETURNS int LANGUAGE sql RETURN a;
CREATE OR REPLACE FUNCTION retention._retyped() RETURNS int LANGUAGE sql RETURN 1;
CREATE OR REPLACE VIEW retention._over_retyped AS SELECT retention._retyped()::text AS a;
CREATE OR REPLACE FUNCTION retention._of_view(v retention._over_retyped)
    RETURNS text LANGUAGE sql RETURN v.a;
CREATE OR REPLACE VIEW retention._grown AS SELECT 1 AS a;
CREATE OR REPLACE VIEW retention._shrunk AS SELECT 1 AS a, 2 AS b;
CREATE OR REPLACE VIEW retention._removed_view AS SELECT retention._removed();
"""
NEW_DEFINITIONS = """
CREATE OR REPLACE FUNCTION retention._replaced() RETURNS text LANGUAGE sql RETURN 'new';
CREATE OR REPLACE FUNCTION retention._widened(a int, b int = 0) RETURNS int LANGUAGE sql RETURN a;
COMMENT ON FUNCTION retention._widened IS 'This name would be ambiguous beside the old one.';
CREATE OR REPLACE FUNCTION retention._renamed(b int) RETURNS int LANGUAGE sql RETURN b;
CREATE OR REPLACE FUNCTION retention._retyped() RETURNS text LANGUAGE sql RETURN 'one';
CREATE OR REPLACE VIEW retention._over_retyped AS SELECT retention._retyped()::text AS a;
CREATE OR REPLACE FUNCTION retention._of_view(v retention._over_retyped)
    RETURNS text LANGUAGE sql RETURN v.a;
CREATE OR REPLACE VIEW retention._grown AS SELECT 1 AS a, 2 AS b;
CREATE OR REPLACE VIEW retention._shrunk AS SELECT 1 AS a;
CREATE OR REPLACE VIEW retention._added AS SELECT note FROM retention._new_table;
"""
OLD_SCHEMA = "CREATE FUNCTION retention._made_once() RETURNS int LANGUAGE sql RETURN 1;"
NEW_SCHEMA = """
CREATE TABLE retention._new_table (note text PRIMARY KEY);
SELECT pg_catalog.pg_extension_config_dump('retention._new_table', '');
"""

CATALOG = """
WITH relation AS (SELECT * FROM pg_class WHERE relnamespace = 'retention'::regnamespace)
SELECT concat_ws(' ', pg_get_functiondef(oid), obj_description(oid, 'pg_proc'),
                 ARRAY(SELECT unnest(proacl)::text ORDER BY 1))
FROM pg_proc WHERE pronamespace = 'retention'::regnamespace
UNION ALL
SELECT concat_ws(' ', relname, relkind, relpersistence, relreplident, reloptions,
                 ARRAY(SELECT unnest(relacl)::text ORDER BY 1), obj_description(oid, 'pg_class'),
                 pg_get_viewdef(oid), pg_get_indexdef(oid)) FROM relation
UNION ALL
SELECT concat_ws(' ', relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull)
FROM relation JOIN pg_attribute ON attrelid = oid
UNION ALL
SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'retention'::regnamespace
UNION ALL
SELECT concat(pg_get_triggerdef(t.oid), tgenabled)
FROM pg_trigger AS t JOIN relation ON relation.oid = tgrelid WHERE NOT tgisinternal
UNION ALL
SELECT 'member ' || pg_describe_object(classid, objid, 0) FROM pg_depend
WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_retention')
UNION ALL
SELECT concat_ws(' ', evtname, evtevent, evtfoid::regproc, evtenabled, evttags)
FROM pg_event_trigger WHERE oid IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
UNION ALL
SELECT 'dumped ' || unnest(extconfig)::regclass FROM pg_extension WHERE extname = 'pg_retention'
UNION ALL
SELECT 'schema ' || nspname FROM pg_namespace WHERE nspname LIKE 'retention%'
"""


SAMPLE_ENTRIES = "plpython/retention_planner/api/guard.py"


def entry_saying(word):
    return f"__all__ = ['age']\ndef age():\n    return {word!r}\n"


def write(sources, path, text):
    (sources / path).write_text(text)


def set_version(sources, version):
    control = sources / "sql/pg_retention.control"
    control.write_text(control.read_text().replace(f"'{RELEASED}'", f"'{version}'"))


def release_into(sources):
    for folder in ("sql", "plpython"):
        shutil.copytree(builder.SOURCES / folder, sources / folder)
    write(sources, "sql/releases.json", "{}")
    write(sources, "sql/schema/800_sample.sql", OLD_SCHEMA)
    write(sources, "sql/views/sample.sql", OLD_DEFINITIONS)
    write(sources, SAMPLE_ENTRIES, entry_saying("old"))
    builder.freeze(sources)
    return sources


@pytest.fixture
def released(tmp_path):
    return release_into(tmp_path)


@pytest.fixture(scope="module")
def two_versions(tmp_path_factory):
    sources = release_into(tmp_path_factory.mktemp("sources"))
    with Cluster(settings={"fsync": "off"}, sources=sources) as cluster:
        set_version(sources, NEXT)
        write(sources, "sql/schema/900_sample.sql", NEW_SCHEMA)
        write(sources, "sql/views/sample.sql", NEW_DEFINITIONS)
        write(sources, SAMPLE_ENTRIES, entry_saying("new"))
        builder.write_extension(cluster.extension_directory, sources)
        yield cluster


@pytest.fixture
def old(two_versions):
    with Database.created(two_versions, "old") as database:
        database.execute(f"CREATE EXTENSION pg_retention VERSION '{RELEASED}' CASCADE")
        yield database


@pytest.fixture
def empty(two_versions):
    with Database.created(two_versions, "empty") as database:
        yield database


def update(db):
    db.execute("ALTER EXTENSION pg_retention UPDATE")


def set_up_events(db):
    db.execute("""
        CREATE TABLE events (id int PRIMARY KEY, user_id int, at timestamptz);
        INSERT INTO events SELECT n, n, now() - interval '1 year' FROM generate_series(1, 3) AS n
    """)
    db.select("set_delete_policy", "event", "events", clock="at", keep="30 days")
    db.select("set_subject", "events", "user", "user_id")


def test_an_updated_database_equals_a_fresh_one(old, empty):
    empty.execute("CREATE EXTENSION pg_retention CASCADE")
    assert sorted(old.column(CATALOG)) != sorted(empty.column(CATALOG))
    update(old)
    assert sorted(old.column(CATALOG)) == sorted(empty.column(CATALOG))


def test_policies_holds_and_audit_survive_and_bind_a_session_that_stayed_open(old):
    set_up_events(old)
    old.hold("user", 2)
    old.purge()
    views = ("policies", "subjects", "holds", "audit", "policy_history")
    before = {view: old.rows(f"SELECT v::text FROM retention.{view} AS v") for view in views}
    assert all(before.values())

    update(old.session())

    for view, rows in before.items():
        assert sorted(old.rows(f"SELECT v::text FROM retention.{view} AS v")) == sorted(rows)
    old.execute("INSERT INTO events VALUES (4, 4, now() - interval '1 year')")
    old.purge()
    assert old.column("SELECT id FROM events") == [2]
    assert old.audited() == {("event", "public.events", "delete"): 3}
    assert old.select("verify_audit") == []


def test_an_open_session_runs_the_new_routines_and_the_new_planner(old):
    ages = "SELECT retention._replaced(), retention._ask('guard.age', '{}') #>> '{}'"
    assert old.execute(ages).fetchone() == ("old", "old")
    update(old.session())
    assert old.execute(ages).fetchone() == ("new", "new")


def test_what_users_built_on_the_extension_survives(old):
    old.execute("""
        CREATE VIEW mine AS SELECT g.a, retention._replaced() FROM retention._grown AS g;
        CREATE VIEW my_audit AS SELECT * FROM retention.audit
    """)
    update(old)
    assert old.rows("SELECT * FROM mine") == [(1, "new")]
    assert old.rows("SELECT * FROM my_audit") == []


def test_a_users_view_on_a_removed_routine_stops_the_update_and_is_named(old):
    old.execute("CREATE VIEW mine AS SELECT * FROM retention._removed_view")
    before = sorted(old.column(CATALOG))
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="mine depends on view"):
        update(old)
    assert sorted(old.column(CATALOG)) == before


def test_access_survives_an_update_and_a_dump_after_it(old, empty):
    old.execute("CREATE ROLE inspector LOGIN")
    old.select("grant_access", "inspector", "auditor")
    update(old)
    bindir = old.cluster.bindir
    dump = subprocess.check_output([bindir / "pg_dump", "--format=custom", old.dsn])
    subprocess.run([bindir / "pg_restore", "--dbname", empty.dsn], input=dump, check=True)
    for database in (old, empty):
        assert database.session("inspector").rows("SELECT * FROM retention.audit") == []


@pytest.mark.parametrize(
    ("version", "name", "complaint"),
    [
        (NEXT, "800_sample.sql", "800_sample.sql was changed or removed after the release"),
        (NEXT, "700_early.sql", "700_early.sql sorts before a file of release"),
        (RELEASED, "900_late.sql", "is released, and sql/schema has new files"),
    ],
)
def test_a_released_schema_is_frozen(released, version, name, complaint):
    set_version(released, version)
    write(released, f"sql/schema/{name}", "SELECT;")
    for attempt in (builder.extension_files, builder.freeze):
        with pytest.raises(builder.BuildError, match=complaint):
            attempt(released)


def test_every_release_gets_a_script_with_only_the_schema_files_that_it_lacks(released):
    set_version(released, "98.0.0")
    write(released, "sql/schema/900_sample.sql", NEW_SCHEMA)
    builder.freeze(released)
    control = released / "sql/pg_retention.control"
    control.write_text(control.read_text().replace("98.0.0", NEXT))
    files = builder.extension_files(released)
    assert NEW_SCHEMA in files[f"pg_retention--{RELEASED}--{NEXT}.sql"]
    assert NEW_SCHEMA not in files[f"pg_retention--98.0.0--{NEXT}.sql"]


def test_a_checkout_with_crlf_line_ends_builds_the_same_files(released):
    before = builder.extension_files(released)
    for path in released.rglob("*"):
        if path.suffix in (".sql", ".py", ".control", ".json"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert builder.extension_files(released) == before
