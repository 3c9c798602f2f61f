"""The guide's migrations and schedulers, which need more than running their text."""

import configparser
import subprocess
import sys

import pytest
import yaml
from command import CHECKOUT, run, with_events
from doc_examples import blocks
from running import always_due, count

from pg_retention.managed.planner import LOG_VARIABLE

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


def systemd_service():
    unit = configparser.ConfigParser()
    unit.read_string(block_with("[Service]"))
    service = unit["Service"]
    assert service["Environment"] == f"{LOG_VARIABLE}=/var/lib/{service['StateDirectory']}"
    return service["ExecStart"].split()


def cron_job():
    job = yaml.safe_load(block_with("kind: CronJob"))["spec"]["jobTemplate"]
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["env"] == [
        {"name": LOG_VARIABLE, "value": container["volumeMounts"][0]["mountPath"]}
    ]
    return container["command"]


@pytest.mark.parametrize("framework", APPLYING)
def test_a_migration_declares_on_the_table_that_it_creates(managed_db, framework):
    program = block_with(f"from {framework}") + APPLYING[framework]
    subprocess.run([sys.executable, "-c", program, managed_db.dsn], cwd=CHECKOUT, check=True)
    assert managed_db.column("SELECT target FROM retention.policies") == ["public.shop_event"]


@pytest.mark.parametrize("scheduler", [systemd_service, cron_job])
def test_a_scheduler_purges_and_keeps_the_log_in_its_lasting_folder(managed_db, scheduler):
    always_due(with_events(managed_db))
    run(managed_db, *scheduler()[1:])
    assert count(managed_db) == 30
