"""Running a cluster: the workers' replicas, tenants that come and move, and what doctor finds."""

from contextlib import closing

import pytest
from citus_nodes import SHOP, SHOP_ROWS, create_shop
from command import run
from database import Database, in_background
from erasing import erase_as_planned, rule, states
from running import count, last_run

from pg_retention.cluster import PORT

pytestmark = pytest.mark.citus
BY_AGE = {"clock": "at", "keep": "30 days"}


def found(db, text):
    return [row for row in db.select("doctor") if text in row.problem]


def test_a_purge_waits_for_the_replica_of_a_worker(db):
    create_shop(db)
    db.select("set_delete_policy", "order", "orders", **BY_AGE)
    db.select("configure", max_replica_lag="1 MB")
    worker = db.workers[0]
    like_its_primary = {"shared_preload_libraries": "citus", "max_worker_processes": "16"}
    replica = worker.cluster.standby(like_its_primary)
    with replica as cluster, closing(Database(cluster, "postgres")) as standby:
        worker.wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')")
        standby.execute("SELECT pg_wal_replay_pause()")
        standby.wait_until("pg_get_wal_replay_pause_state() = 'paused'")
        worker.execute("SELECT pg_logical_emit_message(true, 'load', repeat('x', 2000000))")
        purge = in_background(db.session().purge)
        reason = f"on Citus node {worker.cluster.root}:{PORT}, replica % is more than 1 MB behind"
        db.wait_until("EXISTS (SELECT FROM retention.runs WHERE waiting_for LIKE %s)", reason)
        # The other worker is not held up.
        elsewhere = (
            "SELECT count(*) FROM orders WHERE id <= 12 AND tenant_id = ANY (%s)",
            db.column(
                "SELECT t FROM generate_series(1, 8) AS t JOIN pg_dist_shard_placement"
                " ON shardid = get_shard_id_for_distribution_column('orders', t)"
                " WHERE nodename <> %s",
                str(worker.cluster.root),
            ),
        )
        db.wait_until(f"({elsewhere[0]}) = 0", elsewhere[1])
        assert count(db, "orders") == 128 - 12 * len(elsewhere[1]) > 32
        standby.execute("SELECT pg_wal_replay_resume()")
        purge.result()
    assert last_run(db).outcome == "done" and count(db, "orders") == 32


def create_tenant(db, name):
    db.execute(f"CREATE SCHEMA {name}")
    db.execute(f"SELECT citus_schema_distribute('{name}')")
    db.execute(f"SET search_path = {name}")
    db.execute(SHOP)
    db.execute(SHOP_ROWS)
    db.execute("RESET search_path")
    db.select("set_subject", f"{name}.orders", "user", "user_id")


def test_tenant_schemas_are_cleared_trimmed_and_erased_wherever_they_move(db):
    for tenant in ("acme", "zenith"):
        create_tenant(db, tenant)
        rule(db, f"{tenant}.orders", "delete")
    db.select("set_clear_policy", "note", "acme.orders", columns=["note"], **BY_AGE)
    db.select("set_delete_policy", "last", "zenith.orders", keep_newest=100, order_by="at")
    db.hold("user", 21)
    db.purge(batch_size=5, max_duration="1 ms")
    for tenant in ("acme", "zenith"):
        host = db.value(
            "SELECT nodename FROM pg_dist_node WHERE groupid <> 0 EXCEPT"
            " SELECT nodename FROM citus_shards WHERE table_name = %s::regclass",
            f"{tenant}.orders",
        )
        db.execute(f"SELECT citus_schema_move('{tenant}', %s, {PORT}, 'block_writes')", host)
    db.purge()
    assert db.planned() == {} and count(db, "acme.orders WHERE note IS NULL") == 90
    assert count(db, "zenith.orders WHERE user_id = 21") == 8
    assert 100 <= count(db, "zenith.orders") <= 106
    assert erase_as_planned(db, 31)["acme.orders", "delete"] == 8
    assert states(db) == ["done"] and count(db, "zenith.orders WHERE user_id = 31") == 0


PATTERN = """
[[subject]]
target = "tenant_*.orders"
kind = "user"
id = "user_id"

[policy."{schema}_orders"]
type = "delete"
target = "tenant_*.orders"
clock = "at"
keep = "30 days"
"""


def test_the_command_applies_a_pattern_to_tenant_schemas_and_reports(db, tmp_path):
    for tenant in ("tenant_a", "tenant_b"):
        create_tenant(db, tenant)
    (file := tmp_path / "retention.toml").write_text(PATTERN)
    run(db, "apply", file, "--confirm", "--approval", "CHG-1")
    db.hold("user", 21)
    run(db, "purge", "--confirm", "--actor", "dba", "--policy-ref", "v1")
    assert count(db, "tenant_a.orders") == count(db, "tenant_b.orders") == 32 + 6
    assert "tenant_b_orders" in run(db, "status").out
    run(db, "report", tmp_path / "report.html")
    assert "tenant_b.orders" in (tmp_path / "report.html").read_text()


def test_a_hold_on_a_reference_table_reaches_into_a_tenant_schema(db):
    db.execute(
        "CREATE TABLE users AS SELECT n::bigint AS id, n / 10 AS org FROM generate_series(1, 99) n"
    )
    db.execute("ALTER TABLE users ADD PRIMARY KEY (id)")
    db.execute("SELECT create_reference_table('users')")
    create_tenant(db, "acme")
    db.execute("ALTER TABLE acme.orders ALTER user_id SET NOT NULL")
    db.execute("ALTER TABLE acme.orders ADD FOREIGN KEY (user_id) REFERENCES users")
    db.select("set_subject", "users", "org", "org")
    db.select("set_delete_policy", "order", "acme.orders", group_by="id", **BY_AGE)
    hold = db.hold("org", 3)
    db.purge()
    assert count(db, "acme.orders") == 128
    db.release(hold)
    db.purge()
    assert count(db, "acme.orders") == 32


def test_doctor_finds_the_rows_that_distributing_left_on_the_coordinator(db):
    db.execute("CREATE TABLE notes AS SELECT 1 AS id, timestamptz '2001-01-01' AS at")
    db.select("set_delete_policy", "note", "notes", **BY_AGE)
    assert not found(db, "coordinator")
    db.execute("SELECT create_distributed_table('notes', 'id')")
    (finding,) = found(db, "the coordinator still has")
    assert finding.target == "public.notes"
    db.execute(finding.fix)
    assert not found(db, "coordinator") and count(db, "notes") == 1


def test_lists_of_tables_have_the_sizes_of_the_shards(db):
    db.execute("CREATE TABLE notes (id int, user_id int, at timestamptz, body text)")
    db.execute("SELECT create_distributed_table('notes', 'id')")
    db.execute(
        "INSERT INTO notes SELECT n, n, now() - interval '99 days' * (n > 1000)::int,"
        " repeat('x', 1000) FROM generate_series(1, 10000) AS n"
    )
    db.execute("ANALYZE notes")
    db.select("set_subject", "notes", "user", "user_id")
    rule(db, "notes", "delete")
    db.select("set_delete_policy", "note", "notes", **BY_AGE)
    db.select("set_archive", "note")
    assert found(db, "no index finds its rows by user_id")
    assert db.plan()[0].archived_bytes == pytest.approx(1e7, rel=0.2)
    assert "10,000 rows" in str(db.select("suggest"))
    db.purge()
    for table in ("notes", "archive.notes"):
        db.execute(f"VACUUM (ANALYZE, TRUNCATE false) {table}")
    size = "SELECT citus_total_relation_size(%s)"
    (line,) = db.rows("SELECT * FROM retention.inventory WHERE target = 'public.notes'")
    assert line.bytes == db.value(size, "notes") and line.free_bytes > line.bytes / 2
    assert 1000 <= line.rows <= 11000 and found(db, "are free inside its files")
    (archive,) = db.rows("SELECT * FROM retention.archives")
    assert archive.bytes == db.value(size, "archive.notes") and archive.estimated_rows >= 9000


def test_a_table_that_citus_has_rebuilt_waits_to_be_declared_again(db):
    create_shop(db)
    db.select("set_delete_policy", "order", "orders", **BY_AGE)
    db.hold("user", 21)
    db.execute(
        "SELECT alter_distributed_table('orders', shard_count => 6, cascade_to_colocated => true)"
    )
    assert "was replaced" in db.value("SELECT problem FROM retention.status")
    db.select("set_subject", "orders", "user", "user_id", approval="CHG-1")
    db.select("set_delete_policy", "order", "orders", approval="CHG-1", **BY_AGE)
    db.purge()
    assert count(db, "orders") == 32 + 6
