"""The database owner's pg_dump, and what it takes to drop the extension."""

import subprocess

import forms
import psycopg
import pytest
from database import in_background
from running import NEW, OLD, count, expiring, operator, restored, role


def holds(db):
    return db.rows("SELECT * FROM retention.holds")


def leftovers(db):
    return db.column(
        "SELECT evtname FROM pg_event_trigger WHERE evtname ~ 'watch_' UNION ALL"
        " SELECT proname FROM pg_proc WHERE proname ~ '^pg_retention'"
    )


def test_the_database_owners_dump_has_the_holds_and_restores(db):
    owner, other = role(db), role(db)
    db.execute(f"ALTER DATABASE {db.name} OWNER TO {owner.role}")
    expiring(db, "events", "later")
    db.execute(f"ALTER TABLE events OWNER TO {owner.role}; ALTER TABLE later OWNER TO {owner.role}")
    db.select("guard", "events")
    db.hold("user", 1)
    db.purge(policies=["events"])
    subprocess.check_output([db.cluster.bindir / "pg_dump", "--schema-only", owner.dsn])
    with restored(owner, db.cluster) as copy:
        assert (holds(copy), copy.audited()) == (holds(db), db.audited())
        copy.select("resume")
        copy.purge()
        assert count(copy, "later") == NEW + OLD // 10
    for session, statement in (
        (owner, "DELETE FROM retention._hold"),
        (owner, "SELECT retention.pause()"),
        (other, "SELECT FROM retention._hold"),
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            session.execute(statement)


def test_no_way_of_dropping_the_extension_discards_a_hold_unasked(db):
    installer = role(db)
    db.execute(f"DROP EXTENSION pg_retention; ALTER ROLE {installer.role} SUPERUSER")
    installer.execute("CREATE EXTENSION pg_retention")
    expiring(db)
    db.hold("user", 1)
    for statement in (
        "DROP EXTENSION pg_retention",
        "DROP EXTENSION plpython3u CASCADE",
        "DROP EXTENSION plpgsql CASCADE",
        "DROP SCHEMA retention CASCADE",
        f"DROP OWNED BY {installer.role} CASCADE",
        "DO $$ BEGIN EXECUTE 'DROP EXTENSION pg_' || 'retention'; END $$",
        "SET LOCAL session_replication_role = replica; DROP EXTENSION pg_retention",
    ):
        with pytest.raises(psycopg.errors.ObjectInUse, match="would discard an active hold"):
            db.execute(statement)
    assert (len(holds(db)), leftovers(db)) == (1, [])
    db.execute("SET pg_retention.allow_drop = on; DROP EXTENSION pg_retention")
    assert (db.column("SELECT evtname FROM pg_event_trigger"), leftovers(db)) == ([], [])


def test_the_audit_alone_stops_a_drop_and_a_released_hold_does_not(db):
    expiring(db)
    db.release(db.hold("user", 1))
    with db.connection.transaction(force_rollback=True):
        db.execute("DROP EXTENSION pg_retention")
    db.purge()
    with pytest.raises(psycopg.errors.ObjectInUse, match="would discard the audit"):
        db.execute("DROP EXTENSION pg_retention")


def test_a_drop_yields_to_a_first_hold_that_commits_under_it(db):
    expiring(db)
    legal, dropper = db.session(), db.session()
    with legal.connection.transaction():
        legal.hold("user", 1)
        drop = in_background(dropper.execute, "DROP EXTENSION pg_retention")
        db.wait_until_blocked(dropper)
    assert isinstance(drop.exception(), psycopg.errors.ObjectInUse)


def test_other_drops_go_through_and_leave_nothing_behind(db):
    expiring(db)
    db.hold("user", 1)
    tenant = operator(db)
    db.execute(f"GRANT CREATE ON DATABASE {db.name} TO {tenant.role}")
    for session in (db, tenant):
        session.execute("CREATE SCHEMA mine; DROP SCHEMA mine; DROP SCHEMA IF EXISTS absent")
    db.execute(f"DROP EXTENSION IF EXISTS absent; DROP OWNED BY {tenant.role}")
    assert leftovers(db) == []


@pytest.mark.parametrize(
    ("dumping", "loading"),
    [
        (["--format=custom"], ["pg_restore", "--clean", "--exit-on-error"]),
        (["--clean"], ["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1"]),
    ],
    ids=["pg_restore", "psql"],
)
def test_a_clean_restore_replaces_a_database_that_has_holds(db, dumping, loading):
    expiring(db)
    db.select("guard", "events")
    db.hold("user", 1)
    db.purge()
    before, bindir = (holds(db), db.audited()), db.cluster.bindir
    dump = subprocess.check_output([bindir / "pg_dump", *dumping, db.dsn])
    db.hold("user", 2)
    subprocess.check_output([bindir / loading[0], *loading[1:], "-d", db.dsn], input=dump)
    assert (holds(db), db.audited()) == before
    if not forms.is_managed():
        with pytest.raises(psycopg.errors.ObjectInUse):
            db.execute("DROP EXTENSION pg_retention CASCADE")
