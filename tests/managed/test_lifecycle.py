"""Installing, updating, dumping and removing the managed form, and changing the form."""

import shutil
import subprocess

import forms
import pytest
from command import run
from database import Database
from outcomes import refused
from running import NEW, OLD, count, expiring, problems, role

from pg_retention import builder

KEPT = ("holds", "audit", "policies", "subjects", "access", "runs", "erasures", "policy_history")


def in_use(db):
    """A purged table and one that is still to purge, a hold, a request, a level and a guard."""
    expiring(db, "events", "later")
    role(db, "holder")
    db.hold("user", 3)
    db.purge(policies=["events"])
    db.select("set_erasure_rule", "events", "user", "delete")
    db.select("request_erasure", "user", "77", reason="asked", actor="privacy")
    db.select("guard", "later")
    return state(db)


def state(db):
    rows = "SELECT r::text FROM retention.{} AS r ORDER BY 1"
    return {view: db.column(rows.format(view)) for view in KEPT}


def assert_it_works(db):
    with refused("that are on hold"):
        db.plain_session(db.user).execute("DELETE FROM later WHERE user_id = 3")
    db.hold("user", 4)
    db.purge()
    assert (count(db, "later"), problems(db)) == (NEW + 2 * OLD // 10, {})


def test_an_update_adds_and_drops_what_changed_and_keeps_the_rest(
    managed_db, tmp_path, monkeypatch
):
    before = in_use(managed_db)
    managed_db.execute(
        "CREATE VIEW mine AS TABLE retention.holds;"
        "CREATE FUNCTION retention._of_an_earlier_version() RETURNS int RETURN 1"
    )
    for folder in ("sql", "plpython"):
        shutil.copytree(builder.SOURCES / folder, tmp_path / folder)
    (tmp_path / "sql/schema/999_next.sql").write_text("CREATE TABLE retention._next ();")
    script = builder.managed_script
    monkeypatch.setattr(builder, "managed_script", lambda has_run: script(has_run, tmp_path))
    assert "Updated" in run(managed_db, "install", "--managed").out
    assert state(managed_db) == before
    assert managed_db.value("SELECT to_regclass('retention._next') IS NOT NULL")
    assert managed_db.value("SELECT to_regproc('retention._of_an_earlier_version')") is None
    assert count(managed_db, "mine") == 1
    assert_it_works(managed_db)


def test_an_installer_is_told_which_privilege_it_lacks(managed_db):
    managed_db.execute(f"REVOKE TEMPORARY ON DATABASE {managed_db.name} FROM PUBLIC, CURRENT_USER")
    assert "GRANT TEMPORARY ON DATABASE" in run(managed_db, "install", "--managed", status=1).err


def test_a_command_of_another_version_is_refused(managed_db, monkeypatch):
    monkeypatch.setattr(builder, "version", lambda: "0.0.1")
    assert "this command is version 0.0.1" in run(managed_db, "plan", status=1).err
    assert "newer than this command" in run(managed_db, "install", "--managed", status=1).err


def test_its_owner_dumps_and_restores_it_as_the_managed_form(managed_db):
    before, cluster = in_use(managed_db), managed_db.cluster
    dump = subprocess.check_output([cluster.bindir / "pg_dump", "-Fc", managed_db.dsn])
    with Database.created(cluster, "managed_copy", "template0", forms.OWNER) as empty:
        restore = [cluster.bindir / "pg_restore", "--exit-on-error", "-d", empty.dsn]
        subprocess.run(restore, input=dump, check=True)
        copy = empty.session()
        assert state(copy) == before
        with refused("restored"):
            copy.purge()
        run(copy, "resume")
        assert_it_works(copy)


def test_removal_takes_a_deliberate_step_and_nothing_of_the_users(managed_db):
    in_use(managed_db)
    managed_db.execute("CREATE VIEW mine AS TABLE retention.holds")
    removal = ("uninstall", "--managed")
    assert "active holds and the audit" in run(managed_db, *removal, status=1).err
    assert "view public.mine" in run(managed_db, *removal, "--discard", status=1).err
    managed_db.execute("DROP VIEW mine")
    run(managed_db, *removal, "--discard")
    assert managed_db.rows("SELECT FROM pg_namespace WHERE nspname ^@ 'retention'") == []
    assert managed_db.execute("DELETE FROM later").rowcount == OLD + NEW


def test_the_form_changes_both_ways_with_holds_and_audit_whole(managed_db):
    before, superuser = in_use(managed_db), managed_db.superuser
    assert "only a superuser" in run(managed_db, "change-form", "extension", status=1).err
    run(superuser, "change-form", "extension")
    extension = managed_db.plain_session(managed_db.user)
    assert state(extension) == before | {
        "access": sorted([*before["access"], f"({forms.OWNER},operator)"])
    }
    assert sum(extension.planned().values()) == OLD - OLD // 10
    assert "as an extension" in run(superuser, "install", "--managed", status=1).err
    run(superuser, "change-form", "managed")
    owner = managed_db.session()
    assert state(owner) == before
    assert_it_works(owner)


@pytest.mark.parametrize("name", forms.names_left_out())
def test_what_the_managed_form_leaves_out_exists(name):
    path, _, test = name.partition("::")
    place = builder.SOURCES / "tests" / path
    assert place.exists()
    assert not test or f"def {test.partition('[')[0]}(" in place.read_text()
