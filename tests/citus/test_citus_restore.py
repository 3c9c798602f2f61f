"""Undoing a purge on distributed tables and tenant schemas, and archived rows with no owner."""

from contextlib import suppress

import psycopg
import pytest
from archived import contents, restore
from citus_nodes import create_shop, move_shard, on_audit, shards_of
from database import in_background
from erasing import erase, problem, request, rule, states
from partitioned import exists, make_lines, rotate_lines
from refusals import refused
from running import count, last_run, operator

pytestmark = pytest.mark.citus


def archive_orders(db, schema="archive"):
    db.select("set_delete_policy", "order", "orders", clock="at", keep="30 days")
    db.select("set_archive", "order", schema=schema, keep="7 days")


@pytest.fixture
def shop(db):
    create_shop(db)
    archive_orders(db)
    db.before = contents(db, "orders", "items")
    db.purge()
    return db


def planned(db, **named):
    return {(r.target, r.stays_because): r.affected for r in db.select("plan_restore", **named)}


def restored(db):
    return {key[1]: rows for key, rows in db.audited().items() if key[2] == "restore"}


def test_a_run_is_undone_exactly_and_audited_by_subject(shop):
    run = last_run(shop).run_id
    with pytest.raises(psycopg.Error, match="would take these rows again"):
        shop.call("restore", confirm=True, run_id=run, actor="dba", policy_ref="v1")
    assert planned(shop, run_id=run) == {("public.orders", None): 96, ("public.items", None): 192}
    restore(shop, run_id=run)
    assert contents(shop, "orders", "items") == shop.before
    assert restored(shop) == {"public.orders": 96, "public.items": 192}
    assert count(shop, "archive.orders") == count(shop, "archive.items") == 0
    hers = "SELECT sum(affected) FROM retention.audit_of('user', '31') WHERE action = 'restore'"
    assert shop.value(f"{hers} AND target = 'public.orders'") == 6


def test_one_subject_returns_alone(shop):
    restore(shop, kind="user", id="31")
    assert restored(shop) == {"public.orders": 6, "public.items": 12}
    assert shop.column("SELECT DISTINCT user_id FROM orders WHERE id <= 12") == [31]


def test_nothing_newer_is_overwritten_and_nobody_erased_returns(shop):
    shop.execute("INSERT INTO orders VALUES (2, 1, 99, now(), 'newer')")
    shop.execute("DELETE FROM orders WHERE tenant_id = 5")
    shop.execute("DELETE FROM tenants WHERE id = 5")
    request(shop, 31, grace="1 day")
    plan = planned(shop, policy="order")
    assert {why: n for (table, why), n in plan.items() if table == "public.orders"} == {
        None: 77,
        "a newer row has its key": 1,
        "its parent is not in public.tenants": 12,
        "its subject has asked to be erased": 6,
    }
    with suppress(psycopg.Error):
        restore(shop, policy="order")
    assert restored(shop) == {table: n for (table, why), n in plan.items() if not why}
    assert (count(shop, "archive.orders"), count(shop, "archive.items")) == (19, 38)
    assert shop.value("SELECT note FROM orders WHERE (tenant_id, id) = (2, 1)") == "newer"


def test_a_row_that_a_check_rejects_stays_and_stops_no_other(shop):
    shop.execute("ALTER TABLE orders ADD CHECK (tenant_id <> 3 OR id <> 1)")
    with suppress(psycopg.Error):
        restore(shop, policy="order")
    assert shop.rows("SELECT tenant_id, id FROM archive.orders") == [(3, 1)]
    assert restored(shop) == {"public.orders": 95, "public.items": 190}


def test_cleared_columns_return_with_their_authors_rights(db):
    create_shop(db)
    author = operator(db)
    db.execute(f"CREATE SCHEMA archive AUTHORIZATION {author.role}")
    for table in ("orders", "items", "tenants"):
        db.execute(f"ALTER TABLE {table} OWNER TO {author.role}")
    author.select("set_subject", "orders", "user", "user_id")
    author.select(
        "set_clear_policy", "note", "orders", clock="at", keep="30 days", columns=["note"]
    )
    author.select("set_archive", "note")
    author.purge()
    db.execute("UPDATE orders SET note = 'newer' WHERE (tenant_id, id) = (2, 1)")
    with suppress(psycopg.Error):
        restore(author, policy="note")
    assert dict(db.rows("SELECT note, count(*) FROM orders GROUP BY 1")) == {"x": 127, "newer": 1}


def test_an_operators_archive_follows_migrations_before_a_purge_and_before_a_restore(db):
    author = operator(db)
    db.execute(f"GRANT CREATE ON DATABASE {db.name} TO {author.role}")
    create_shop(author)
    archive_orders(author)
    author.execute("ALTER TABLE orders ADD COLUMN added int DEFAULT 5")
    author.execute("ALTER TABLE items RENAME seller_id TO vendor_id")
    author.execute("CREATE TABLE notes (tenant_id int, order_id int)")
    author.execute("SELECT create_distributed_table('notes', 'tenant_id')")
    author.execute(
        "ALTER TABLE notes ADD FOREIGN KEY (tenant_id, order_id)"
        " REFERENCES orders ON DELETE CASCADE"
    )
    author.execute("INSERT INTO notes SELECT tenant_id, id FROM orders")
    author.purge()
    assert (count(db, "archive.orders WHERE added = 5"), count(db, "archive.notes")) == (96, 96)
    author.execute("ALTER TABLE orders RENAME note TO remark")
    author.execute("ALTER TABLE orders ALTER added TYPE bigint, ADD COLUMN later int DEFAULT 6")
    restore(author, policy="order")
    assert count(db, "orders WHERE (remark, added, later) = ('x', 5, 6)") == 128
    assert (count(db, "items WHERE vendor_id > 0"), count(db, "notes")) == (256, 128)


def test_a_tenant_is_archived_and_restored_in_its_own_schema(db):
    db.execute("CREATE SCHEMA acme")
    db.execute("SELECT citus_schema_distribute('acme')")
    db.execute("SET search_path = acme")
    create_shop(db, distribute=False)
    with refused("can be archived only in its own tenant schema"):
        archive_orders(db)
    archive_orders(db, schema="acme")
    before = contents(db, "orders", "items")
    db.purge()
    assert count(db, "orders") == 32
    restore(db, policy="order")
    assert contents(db, "orders", "items") == before


def test_a_dropped_partition_is_made_again(db):
    make_lines(db, [-20, -19, 0])
    db.execute("SELECT create_distributed_table('lines', 'id')")
    rotate_lines(db)
    db.select("set_archive", "line")
    before = contents(db, "lines")
    db.purge()
    assert not exists(db, "lines_ago20") and count(db, "archive.lines") == 6
    restore(db, policy="line")
    assert contents(db, "lines") == before and count(db, "lines_ago20") == 3


def test_a_shard_that_moves_during_a_restore_is_left_to_the_next(shop):
    """A move packs the rows, so the places that were listed for one user become another's."""
    shop.execute("DELETE FROM archive.items WHERE order_id IN (1, 12)")
    shop.execute("DELETE FROM archive.orders WHERE id IN (1, 12)")
    shop.select("pause", reason="restoring")
    holder, restorer = shop.session(), shop.session()
    arguments = {"kind": "user", "id": "31", "actor": "dba", "policy_ref": "v1"}
    shop.select("configure", lock_timeout="30 seconds")
    with holder.connection.transaction():
        holder.hold("user", 999)
        call = in_background(restorer.call, "restore", confirm=True, **arguments)
        shop.wait_until_blocked(restorer)
        for shard in shards_of(shop, "orders"):
            move_shard(shop, shard)
    call.exception()
    assert "moved or removed" in str(last_run(shop)) + str(restorer.notices)
    assert restored(shop) == {}
    restore(shop, **arguments)
    assert shop.column("SELECT user_id FROM orders WHERE id <= 12") == [31] * 5


def test_a_restore_that_fails_on_the_coordinator_leaves_the_workers_unchanged(shop):
    on_audit(shop, "1 / (random() * 0)::int")
    with pytest.raises(psycopg.Error):
        restore(shop, policy="order")
    assert (count(shop, "orders"), count(shop, "archive.orders")) == (32, 96)


def test_an_archive_that_is_distributed_by_another_column_is_refused(shop):
    shop.execute(
        "SELECT alter_distributed_table('archive.orders', 'id', colocate_with => 'orders')"
    )
    with refused("archive.orders is not distributed as public.orders is"):
        planned(shop, policy="order")
    shop.execute("UPDATE orders SET at = '2001-01-01'")
    with pytest.raises(psycopg.Error, match="is not distributed as"):
        shop.purge(policies=["order"])
    assert count(shop, "orders") == 32


def test_an_archived_child_whose_parent_is_gone_may_be_anybodys(shop):
    shop.execute("DELETE FROM archive.orders WHERE id = 1")
    rule(shop, "orders", "delete")
    request(shop, 31)
    erase(shop)
    assert states(shop) == ["incomplete"] and "whose parent in public.orders is gone" in problem(
        shop
    )
    hold = shop.hold("user", 21)
    for table in ("orders", "items"):
        shop.execute(f"UPDATE archive.{table} SET retention_archived_at = '2001-01-01'")
    shop.purge()
    assert count(shop, "archive.items") == 16 + 10
    shop.release(hold)
    shop.purge()
    erase(shop)
    assert count(shop, "archive.items") == 0 and states(shop) == ["done"]
