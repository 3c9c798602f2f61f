"""The ways to install: the installer, make and a git URL."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from new_machine import offline

from pg_retention import builder
from pg_retention.errors import Failure
from pg_retention.installer import Installation, install

CHECKOUT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def files_under(folder):
    return {
        path.relative_to(folder): (path.read_bytes(), path.stat().st_mode & 0o777)
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree as it stands, less what git ignores."""
    clone = tmp_path / "clone"
    ignored = [line.rstrip("/") for line in (CHECKOUT / ".gitignore").read_text().split()]
    shutil.copytree(CHECKOUT, clone, ignore=shutil.ignore_patterns(".git", *ignored))
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Snapshot"]):
        run(*git, *arguments)
    return clone


@pytest.fixture
def empty_installation(tmp_path):
    """Make the pg_config of an installation whose extension directory is tmp_path/extension."""

    def make(version="PostgreSQL 18beta1", extensions=("plpython3u",)):
        (tmp_path / "extension").mkdir()
        for name in extensions:
            (tmp_path / "extension" / f"{name}.control").touch()
        program = tmp_path / "pg_config"
        program.write_text(f"#!/bin/sh\nprintf '%s\\n' {f'{tmp_path} ' * 3} '{version}'\n")
        program.chmod(0o755)
        return str(program)

    return make


def test_installed_files_are_readable_by_the_server_whatever_the_umask(empty_installation):
    pg_config = empty_installation()
    umask = os.umask(0o077)
    try:
        paths = install(pg_config)
    finally:
        os.umask(umask)
    assert {path.name: path.read_text() for path in paths} == builder.extension_files()
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o644}
    assert install(pg_config) == paths


@pytest.mark.parametrize(
    ("described", "complaint"),
    [
        ({"version": "PostgreSQL 14.12"}, "needs 15 or later"),
        ({"version": "something else"}, "no working pg_config"),
        ({"extensions": ()}, "has no plpython3u.*postgresql-plpython3-18"),
    ],
)
def test_an_unfit_installation_is_refused(empty_installation, tmp_path, described, complaint):
    with pytest.raises(Failure) as refusal:
        install(empty_installation(**described))
    assert re.search(complaint, f"{refusal.value} {refusal.value.hint}")
    assert not list(tmp_path.rglob("pg_retention*"))


def test_a_missing_pg_config_is_named(tmp_path):
    with pytest.raises(Failure, match=r'could not run ".*/absent": No such file'):
        install(str(tmp_path / "absent"))


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Failure, match=r"could not write to .*/file/") as refusal:
        install(destdir=tmp_path / "file")
    assert "sudo" in refusal.value.hint


def test_make_and_the_command_install_the_same_files(clone, tmp_path):
    by_make, by_command = tmp_path / "make", tmp_path / "command"
    pg_config = Installation.find().bindir / "pg_config"
    make = ["make", "-C", clone, f"PG_CONFIG={pg_config}", f"DESTDIR={by_make}"]
    make.append(f"PYTHON={sys.executable}")
    checkout = set(clone.rglob("*"))
    run(*make)
    run(*make, "install")
    # What root's install left here would fail the next make.
    assert set(clone.rglob("*")) == checkout
    run(sys.executable, "-m", "pg_retention", "install", "--destdir", by_command, cwd=clone)
    assert {path.name for path in files_under(by_make)} == set(builder.extension_files())
    assert files_under(by_make) == files_under(by_command)
    (control,) = by_make.rglob("*.control")
    earlier = control.with_name("pg_retention--0.1.0.sql")
    earlier.touch()
    run(*make, "uninstall")
    assert list(control.parent.iterdir()) == [earlier]
    control.write_text("default_version = '0.1.0'\n")
    run(*make, "uninstall")
    assert control.exists()


@pytest.mark.packaging
def test_a_pip_installation_from_git_runs_the_demo_away_from_the_checkout(clone, tmp_path):
    environment = offline(os.environ, tmp_path)
    environment.pop("PYTHONPATH", None)
    elsewhere = {"cwd": tmp_path, "env": environment}
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--no-compile", f"git+{clone.as_uri()}", **elsewhere)
    shutil.rmtree(clone)
    assert builder.version() in run(programs / "pg-retention", "--version", **elsewhere)
    assert "audit" in run(programs / "pg-retention", "demo", **elsewhere).lower()


def test_the_changelog_begins_with_this_version():
    headings = re.findall(r"(?m)^## (\S+)", (CHECKOUT / "CHANGELOG.md").read_text())
    assert headings[0] == builder.version()


def test_ci_names_only_tests_that_exist():
    named = re.findall(r"tests/\S+", (CHECKOUT / ".ci/run").read_text())
    assert named and [path for path in named if not (CHECKOUT / path).exists()] == []


def test_dropping_the_extension_leaves_users_tables_and_it_can_be_created_again(db):
    db.execute("CREATE TABLE events AS SELECT now() - interval '1 year' AS at")
    for _ in range(2):
        db.select("set_delete_policy", "event", "events", clock="at", keep="30 days")
        db.execute("DROP EXTENSION pg_retention")
        assert db.column("SELECT proname FROM pg_proc WHERE proname LIKE 'run\\_%'") == []
        assert db.value("SELECT count(*) FROM events") == 1
        db.execute("CREATE EXTENSION pg_retention")


def test_dev_names_the_packages_when_it_cannot_find_postgresql(tmp_path):
    asked = [CHECKOUT / "dev", "demo", "--pg-config", tmp_path / "absent"]
    result = subprocess.run(asked, capture_output=True, text=True)
    assert result.returncode == 1
    assert "absent was not found" in result.stderr and "postgresql-plpython" in result.stderr
