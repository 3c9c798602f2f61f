"""Holds, writers, shard moves and crashes, each at the worst moment of a batch."""

from contextlib import contextmanager, suppress

import psycopg
import pytest
from citus_nodes import create_shop, move_shard, on_audit, shards_of
from database import in_background
from erasing import erase, request, rule, states
from partitioned import DROPPED, exists, make_lines, rotate_lines
from running import count, last_run

from pg_retention.cluster import PORT

pytestmark = pytest.mark.citus
DELETED = ("order", "public.orders", "delete")
CASCADED = ("order", "public.items", "cascade")


def declare(db):
    db.select("set_delete_policy", "order", "orders", clock="at", keep="30 days")
    db.select("configure", lock_timeout="30 seconds")


@pytest.fixture
def shop(db):
    create_shop(db)
    declare(db)
    return db


@contextmanager
def open_batch(db):
    """A purge that stands still in its first batch, and runs to its end afterwards."""
    on_audit(db, "pg_advisory_xact_lock_shared(1)")
    keeper, purger = db.session(), db.session()
    keeper.execute("SELECT pg_advisory_lock(1)")
    purge = in_background(purger.purge)
    db.wait_until_blocked(purger)
    yield
    keeper.execute("SELECT pg_advisory_unlock(1)")
    purge.result()


def assert_audit_is_exact(db):
    audited = db.audited()
    gone = [sum(n for key, n in audited.items() if key[2] == a) for a in ("delete", "cascade")]
    assert gone == [128 - count(db, "orders"), 256 - count(db, "items")]


def test_a_hold_waits_for_the_open_batch_and_binds_the_next(shop):
    holder = shop.session()

    def hold_everything():
        with holder.connection.transaction():
            holder.select("place_table_hold", "orders", reason="case", actor="legal")
            return count(holder, "orders")

    with open_batch(shop):
        held = in_background(hold_everything)
        shop.wait_until_blocked(holder)
    assert 32 < held.result() == count(shop, "orders") < 128
    assert_audit_is_exact(shop)


def test_a_batch_waits_for_a_hold_that_has_not_committed(shop):
    purger = shop.session()
    with shop.connection.transaction():
        shop.hold("user", 21)
        purge = in_background(purger.purge)
        shop.wait_until_blocked(purger)
    purge.result()
    assert count(shop, "orders") == 32 + 6


def wait_for_a_blocked_worker(db):
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    db.wait_until("bool_or(result <> '0') FROM run_command_on_workers(%s)", waiting)


@pytest.mark.parametrize(
    ("change", "staying"),
    [
        ("UPDATE orders SET user_id = 7 WHERE (tenant_id, id) = (3, 1)", 1),
        ("UPDATE orders SET at = now() WHERE (tenant_id, id) = (3, 1)", 1),
        ("INSERT INTO items VALUES (3, 1, 7)", 1),
        ("UPDATE tenants SET region = 'held' WHERE id = 3", 12),
    ],
)
def test_a_row_stays_that_becomes_held_or_young_while_its_batch_waits(shop, change, staying):
    shop.select("set_subject", "items", "seller", "seller_id")
    shop.select("set_subject", "tenants", "region", "region")
    for kind, held in (("user", 7), ("seller", 7), ("region", "held")):
        shop.hold(kind, held)
    writer = shop.session()
    with writer.connection.transaction():
        writer.execute(change)
        purge = in_background(shop.session().purge)
        wait_for_a_blocked_worker(shop)
    purge.result()
    assert count(shop, "orders") == 32 + staying
    assert shop.audited()[DELETED] == 96 - staying


def test_a_group_stays_whole_that_a_writer_is_adding_to(db):
    create_shop(db)
    db.execute("DELETE FROM orders WHERE id > 12")
    by_user = {"clock": "at", "keep": "30 days", "group_by": "tenant_id, user_id"}
    db.select("set_delete_policy", "order", "orders", **by_user)
    db.select("configure", lock_timeout="20 ms")
    writer = db.session()
    with writer.connection.transaction():
        writer.execute("INSERT INTO orders VALUES (3, 99, 31, now())")
        db.purge()
    db.purge()
    assert db.column("SELECT user_id FROM orders") == [31] * 7


def test_a_move_waits_for_the_open_batch_and_brings_no_row_back(shop):
    mover = shop.session()
    with open_batch(shop):
        move = in_background(move_shard, mover, shards_of(shop, "orders")[0])
        shop.wait_until_blocked(mover)
    move.result()
    assert shop.audited() == {DELETED: 96, CASCADED: 192}
    assert_audit_is_exact(shop)


def test_a_pass_follows_shards_that_are_split_or_isolated_between_its_runs(shop):
    shop.hold("user", 21)
    for _ in range(4):
        shop.purge(batch_size=5, max_duration="1 ms")
    assert 0 < shop.audited()[DELETED] < 90
    for tenant in (1, 2, 3):
        shop.execute(
            f"SELECT isolate_tenant_to_new_shard('orders', {tenant}, 'CASCADE', 'block_writes')"
        )
    shop.purge(max_duration="1 hour")
    assert count(shop, "orders") == 32 + 6
    assert shop.value("SELECT held FROM retention.status") == 6
    assert_audit_is_exact(shop)


def test_a_node_that_has_lost_its_part_of_the_anchor_is_still_purged(shop):
    shop.purge(keep={"order": "1 year"})
    host = str(shop.workers[0].cluster.root)
    for shard in shards_of(shop, "retention_citus.anchor"):
        if shard.nodename == host:
            move_shard(shop, shard)
    draining = f"SELECT citus_set_node_property('{host}', {PORT}, 'shouldhaveshards', %s)"
    shop.execute(draining, False)
    try:
        shop.purge()
    finally:
        shop.execute(draining, True)
    assert last_run(shop).outcome == "stopped" and 32 < count(shop, "orders") < 128
    assert "should have no shards" in shop.value("SELECT problem FROM retention.status")
    shop.purge()
    assert count(shop, "orders") == 32


@contextmanager
def commits_that_hang(node):
    """A transaction that asks for a standby then waits for ever, once its commit is on disk."""

    def configure(standby, commit):
        node.cluster.configure({"synchronous_standby_names": standby, "synchronous_commit": commit})
        node.cluster.run("pg_ctl", "reload", "-D", str(node.cluster.data))

    configure("absent", "local")
    node.wait_until("current_setting('synchronous_standby_names') = 'absent'")
    # The checkpointer is the one to tell the others, and it reads the settings before it works.
    node.execute("CHECKPOINT")
    try:
        yield lambda: configure("", "on")
    finally:
        node.cluster.configure({"synchronous_standby_names": "", "synchronous_commit": "on"})


def half_committed_batch(db):
    """Start a purge, and return once its first batch is committed here and on no worker."""
    on_audit(db, "set_config('synchronous_commit', 'on', true)")
    purger = db.session()
    purge = in_background(purger.purge)
    db.wait_until("wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = %s", purger.pid)
    return purge


def prepared(db):
    return sum(count(worker.session(), "pg_prepared_xacts") for worker in db.workers)


@pytest.mark.parametrize(
    ("is_tenant", "isolation"), [(False, "read committed"), (True, "repeatable read")]
)
def test_after_a_crash_a_hold_is_confirmed_only_once_the_prepared_batch_is_over(
    db, is_tenant, isolation
):
    if is_tenant:
        db.execute("CREATE SCHEMA acme")
        db.execute("SELECT citus_schema_distribute('acme')")
        db.execute("SET search_path = acme")
    create_shop(db, distribute=not is_tenant)
    declare(db)
    with commits_that_hang(db):
        purge = half_committed_batch(db)
        db.cluster.stop("immediate")
    db.cluster.start()
    assert isinstance(purge.exception(), psycopg.OperationalError)
    db, crashed = db.session(), db
    db.execute("SET search_path = acme, public")
    assert prepared(crashed) and db.audited() and count(db, "orders") == 128
    assert any("still prepared on Citus node" in row.problem for row in db.select("doctor"))
    db.execute(f"SET default_transaction_isolation = '{isolation}'")
    db.select("place_table_hold", "orders", reason="case", actor="legal")
    assert not prepared(crashed)
    assert_audit_is_exact(db)


def test_no_hold_is_confirmed_while_a_dead_worker_has_a_prepared_batch(shop):
    worker = shop.workers[0].cluster
    with commits_that_hang(shop) as let_commit:
        purge = half_committed_batch(shop)
        worker.stop("immediate")
        try:
            let_commit()
            assert purge.exception() is not None
            with pytest.raises(psycopg.Error, match="a batch may still be prepared"):
                shop.hold("user", 21)
            shop.select("pause", reason="a worker is down")
        finally:
            worker.start()
    shop = shop.session()
    shop.hold("user", 21)
    assert_audit_is_exact(shop)


def test_a_worker_that_dies_in_a_batch_takes_the_whole_batch_back(shop):
    worker = shop.workers[0].cluster
    with suppress(psycopg.Error), open_batch(shop):
        worker.stop("immediate")
    try:
        assert shop.audited() == {}
        with pytest.raises(psycopg.Error):
            shop.purge()
        shop.execute("SELECT recover_prepared_transactions()")
        assert shop.value("SELECT state FROM retention.status") != "ok"
        errors = [row.problem for row in shop.select("doctor") if row.severity == "error"]
        assert any(f"{worker.root}:{PORT} does not answer" in error for error in errors)
        assert shop.column("SELECT bytes FROM retention.inventory") == [None] * 3
        shop.hold("user", 21)
    finally:
        worker.start()
    shop = shop.session()
    assert count(shop, "orders") == 128
    shop.purge()
    assert count(shop, "orders") == 32 + 6
    assert_audit_is_exact(shop)


def test_a_drop_that_a_crash_cuts_short_is_finished_by_recovery(db):
    make_lines(db, [-20, 0])
    db.execute("SELECT create_distributed_table('lines', 'id')")
    rotate_lines(db)
    db.call("create_partitions")
    with commits_that_hang(db):
        half_committed_batch(db)
        db.cluster.stop("immediate")
    db.cluster.start()
    db, crashed = db.session(), db
    assert prepared(crashed) and db.audited() == {DROPPED: 3}
    db.execute("SELECT recover_prepared_transactions()")
    assert count(db, "lines") == 3 and not exists(db, "lines_ago20")


def test_no_erasure_is_done_while_a_worker_is_down(shop):
    rule(shop, "orders", "delete")
    request(shop, 31)
    request(shop, 21)
    worker = shop.workers[0].cluster
    worker.stop()
    try:
        with pytest.raises(psycopg.Error):
            erase(shop)
        assert "done" not in states(shop)
    finally:
        worker.start()
    shop = shop.session()
    erase(shop)
    assert states(shop) == ["done", "done"] and count(shop, "orders") == 128 - 16
