"""Beside the real Citus, on a coordinator and a worker. The testing page has the command."""

from contextlib import suppress

import psycopg
import pytest
from database import Database
from partitioned import add_lines, make_lines, rotate_lines
from refusals import assert_stopped, refused
from running import NEW, count, create_table, declare, expiring
from servers import Cluster

from pg_retention.cluster import PORT

pytestmark = pytest.mark.citus
MANAGED = "is managed by Citus"


class Node(Cluster):
    def _own_settings(self):
        return super()._own_settings() | {
            "fsync": "off",
            "shared_preload_libraries": "citus",
            "citus.enable_statistics_collection": "off",
            "citus.shard_count": "2",
            # Nodes reach themselves and each other through their private sockets.
            "citus.local_hostname": str(self.root),
            "citus.node_conninfo": "sslmode=disable",
        }


@pytest.fixture(scope="module")
def nodes():
    with Node() as coordinator, Node() as worker:
        yield coordinator, worker


@pytest.fixture
def worker(nodes):
    with Database.created(nodes[1], "citus") as worker:
        worker.execute("CREATE EXTENSION citus")
        yield worker


@pytest.fixture
def db(nodes, worker):
    with Database.created(nodes[0], "citus") as db:
        db.execute("CREATE EXTENSION citus")
        db.execute(f"SELECT citus_set_coordinator_host('{db.cluster.root}', {PORT})")
        db.execute(f"SELECT citus_add_node('{worker.cluster.root}', {PORT})")
        db.execute("CREATE EXTENSION pg_retention CASCADE")
        yield db


@pytest.mark.parametrize(
    "conversion",
    [
        "create_distributed_table('app.events', 'id')",
        "create_reference_table('app.events')",
        "citus_add_local_table_to_metadata('app.events')",
        "citus_schema_distribute('app')",
    ],
)
def test_each_kind_of_citus_table_stops_its_policy_and_is_refused_another(db, conversion):
    db.execute("CREATE SCHEMA app")
    create_table(db, "app.events")
    db.select("set_delete_policy", "event", "app.events", clock="at", keep="30 days")
    db.execute(f"SELECT {conversion}")
    # Citus may put a new table in the old one's place, which stops the policy too.
    stale = db.value("SELECT target_oid <> 'app.events'::regclass FROM retention._policy")
    assert_stopped(db, "event", "was replaced" if stale else MANAGED, "app.events")
    with refused(MANAGED):
        db.select("set_delete_policy", "again", "app.events", clock="at", keep="30 days")


def test_a_partition_whose_file_is_empty_on_the_coordinator_is_not_dropped(db):
    make_lines(db, [-20])
    rotate_lines(db)
    db.select("set_subject", "lines", "user", "user_id")
    db.hold("user", 1)
    db.execute("SELECT create_distributed_table('lines', 'id')")
    db.execute("SELECT truncate_local_data_after_distributing_table('lines')")
    assert_stopped(db, "line", MANAGED, "lines")


def test_creating_partitions_loses_no_row_of_a_distributed_default_partition(db):
    make_lines(db, [-1], default=True)
    rotate_lines(db)
    add_lines(db, 0)
    db.execute("SELECT create_distributed_table('lines', 'id')")
    with suppress(psycopg.Error):
        db.call("create_partitions")
    assert count(db, "lines") == 6


def test_an_ordinary_table_is_purged_until_a_distributed_one_is_linked_to_it(db):
    expiring(db, "events", "orders")
    db.execute("CREATE TABLE items AS SELECT id FROM orders")
    db.select("set_link", "orders", "items", "delete", match="c.id = p.id", approval="CHG-1")
    db.execute("SELECT create_distributed_table('items', 'id')")
    assert_stopped(db, "orders", f"public.items {MANAGED}", "orders", "items")
    db.purge(policies=["events"])
    assert count(db) == NEW


def test_a_worker_takes_no_hold_and_no_policy_on_a_shard(db, worker):
    create_table(db)
    db.execute("SELECT create_distributed_table('events', 'id')")
    shard = db.value("SELECT min(shard_name) FROM citus_shards")
    for shown in ("", "*"):
        worker.execute(f"SET citus.show_shards_for_app_name_prefixes = '{shown}'")
        with refused("is a shard of a Citus table"):
            worker.select("set_delete_policy", "shard", shard, clock="at", keep="30 days")
    with refused("a hold cannot be placed on a Citus worker"):
        worker.hold("user", 1)
    with refused("a hold cannot be placed on a Citus worker"):
        worker.select("place_table_hold", "events", reason="case", actor="legal")


def test_a_hold_stops_a_drop_of_the_extension_and_of_nothing_else(db, worker):
    create_table(db)
    declare(db)
    db.hold("user", 1)
    db.execute("CREATE SCHEMA tenant")
    db.execute("DROP SCHEMA tenant")
    with pytest.raises(psycopg.errors.ObjectInUse):
        db.execute("DROP EXTENSION pg_retention")
    for node in (db, worker):
        assert node.value("SELECT count(*) FROM pg_extension WHERE extname = 'pg_retention'") == 1
        assert node.column("SELECT proname FROM pg_proc WHERE proname ~ '^pg_retention'") == []
