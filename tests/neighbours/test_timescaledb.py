"""Beside the real TimescaleDB. docs/contributing/testing.md has the command."""

import pytest
from database import Database
from refusals import assert_stopped, refused
from running import NEW, count, expiring
from servers import Cluster

pytestmark = pytest.mark.timescaledb
HYPERTABLE = "public.readings is a TimescaleDB hypertable"
SETTINGS = {
    "fsync": "off",
    "shared_preload_libraries": "timescaledb",
    "timescaledb.telemetry_level": "off",
    "timescaledb.max_background_workers": "0",
}


@pytest.fixture(scope="module")
def server():
    with Cluster(settings=SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def db(server):
    with Database.created(server, "timescale") as db:
        db.execute("CREATE EXTENSION timescaledb")
        db.execute("""
            CREATE EXTENSION pg_retention CASCADE;
            CREATE TABLE readings (id int, at timestamptz NOT NULL, PRIMARY KEY (id, at));
            INSERT INTO readings SELECT n, '2020-01-15' FROM generate_series(1, 100) AS n
        """)
        yield db


def convert(db):
    db.execute("SELECT create_hypertable('readings', 'at', migrate_data => true)")


def add_notes(db):
    db.execute("""
        CREATE TABLE notes (id int, at timestamptz, customer int,
                            FOREIGN KEY (id, at) REFERENCES readings ON DELETE CASCADE);
        INSERT INTO notes SELECT id, at, id % 10 FROM readings
    """)


def test_a_hypertable_a_chunk_and_a_child_of_a_held_one_are_refused_a_policy(db):
    convert(db)
    add_notes(db)
    db.select("place_table_hold", "readings", reason="case", actor="legal")
    chunk = db.value("SELECT show_chunks('readings')::text")
    for target in ("readings", chunk, "notes"):
        with refused("TimescaleDB hypertable"):
            db.select("set_delete_policy", "reading", target, clock="at", keep="1 year")


def test_held_children_stay_when_their_parent_becomes_a_hypertable(db):
    db.select("set_delete_policy", "reading", "readings", clock="at", keep="1 year")
    convert(db)
    add_notes(db)
    db.select("set_subject", "notes", "customer", "customer")
    db.hold("customer", 1)
    assert_stopped(db, "reading", HYPERTABLE, "readings", "notes")


def test_an_ordinary_table_is_purged_until_a_hypertable_refers_to_it(db):
    expiring(db, "events", "devices")
    convert(db)
    db.execute("ALTER TABLE readings ADD FOREIGN KEY (id) REFERENCES devices ON DELETE CASCADE")
    assert_stopped(db, "devices", HYPERTABLE, "devices", "readings")
    db.purge(policies=["events"])
    assert count(db) == NEW
