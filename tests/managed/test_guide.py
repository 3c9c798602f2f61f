"""The guide's first steps, migrations and schedulers, which need more than running their text."""

import configparser
import shlex
import subprocess
import sys
from pathlib import Path

import forms
import pytest
import yaml
from command import CHECKOUT, with_events
from database import Database
from doc_examples import blocks, blocks_for, run_examples
from running import always_due, count

from pg_retention.errors import WORK_LEFT

GUIDE = list(blocks((CHECKOUT / "docs/guides/managed.md").read_text()))
CREATE = "CREATE TABLE shop_event (at timestamptz)"
# Each applies its migration to the database in argv, in the transaction that creates the table.
APPLYING = {
    "django": f"""
import sys, django, psycopg
from django.conf import settings

place = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
database = {{"ENGINE": "django.db.backends.postgresql", "NAME": place.pop("dbname")}}
settings.configure(DATABASES={{"default": database | {{"OPTIONS": place}}}})
django.setup()
from django.db import connection
from django.db.migrations.state import ProjectState

with connection.schema_editor() as editor:
    editor.execute("{CREATE}")
    Migration("0002", "shop").apply(ProjectState(), editor)
""",
    "alembic": f"""
import sys, psycopg, sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations

place = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
engine = sqlalchemy.create_engine("postgresql+psycopg://", connect_args=place)
with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
    op.execute("{CREATE}")
    upgrade()
""",
}


def block_with(text):
    (code,) = [block.code for block in GUIDE if text in block.code]
    return code


def test_the_first_steps(request, cluster, managed_template, tmp_path):
    """On a database that has nothing yet, as an owner who is no superuser."""
    policy_file, commands = blocks_for(request)
    (tmp_path / "retention.toml").write_text(policy_file.code)
    with Database.created(cluster, "first_steps", "template0", forms.OWNER) as db:
        db.execute("CREATE TABLE events (at timestamptz)")
        run_examples([commands], db, tmp_path)
        assert db.rows("SELECT policy, state FROM retention.status") == [("events", "waiting")]


@pytest.mark.parametrize("framework", APPLYING)
def test_a_migration_declares_on_the_table_that_it_creates(managed_db, framework):
    program = block_with(f"from {framework}") + APPLYING[framework]
    subprocess.run([sys.executable, "-c", program, managed_db.dsn], cwd=CHECKOUT, check=True)
    assert managed_db.column("SELECT target FROM retention.policies") == ["public.shop_event"]


@pytest.fixture
def tick(managed_db, tmp_path):
    """Run a scheduler's command with its environment alone, and with / at tmp_path.

    It must purge, and write the log in the folder that the scheduler keeps.
    """
    always_due(with_events(managed_db))
    program = tmp_path / "opt/pg-retention/bin/pg-retention"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pg_retention "$@"\n')
    program.chmod(0o755)
    place = managed_db.cluster.environment(managed_db.name, managed_db.user)
    secret = {name: place[name] for name in ("PGHOST", "PGPORT", "PGDATABASE", "PGUSER")}

    def moved(word):
        return f"{tmp_path}{word}" if word.startswith("/") else word

    def run(command, variables, lasting_folder):
        (folder := Path(moved(lasting_folder))).mkdir(parents=True)
        environment = {name: moved(value) for name, value in variables.items()} | secret
        environment |= {"PATH": str(program.parent), "PYTHONPATH": str(CHECKOUT)}
        subprocess.run(list(map(moved, command)), env=environment, check=True)
        assert count(managed_db) == 30
        (log,) = folder.iterdir()
        assert "public.events" in log.read_text()

    return run


@pytest.mark.packaging
def test_systemd(request, tick, tmp_path):
    units = {}
    for block in blocks_for(request):
        path = tmp_path / Path(block.code.split()[1]).name
        path.write_text(block.code.replace("ExecStart=", f"ExecStart={tmp_path}"))
        units[path.name] = configparser.ConfigParser()
        units[path.name].read_string(block.code)
    assert list(units) == ["pg-retention.service", "pg-retention.timer"]
    verify = ["systemd-analyze", "verify", "--man=no", *(tmp_path / name for name in units)]
    # It only warns of a line that it ignores.
    said = subprocess.run(verify, capture_output=True, text=True)
    assert said.returncode == 0 and "pg-retention." not in said.stderr, said.stderr

    service = units["pg-retention.service"]["Service"]
    assert service.getint("SuccessExitStatus") == WORK_LEFT
    variables = dict(word.split("=") for word in shlex.split(service["Environment"]))
    tick(shlex.split(service["ExecStart"]), variables, f"/var/lib/{service['StateDirectory']}")


def test_kubernetes(request, tick):
    (block,) = blocks_for(request)
    pod = yaml.safe_load(block.code)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    ((container,), (volume,)) = pod["containers"], pod["volumes"]
    (mount,) = container["volumeMounts"]
    assert mount["name"] == volume["name"] and "persistentVolumeClaim" in volume
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    tick(container["command"], variables, mount["mountPath"])
