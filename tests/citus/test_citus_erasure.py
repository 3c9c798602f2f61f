"""Erasure and archives over distributed tables."""

import psycopg
import pytest
from citus_nodes import create_shop
from erasing import erase, erase_as_planned, request, rule, states
from running import count

pytestmark = pytest.mark.citus


@pytest.fixture
def shop(db):
    create_shop(db)
    # This user has ordered from every tenant, so her rows are on every shard.
    db.execute("UPDATE orders SET user_id = 7 WHERE id IN (1, 16)")
    return db


def test_a_subject_is_erased_from_every_shard(shop):
    rule(shop, "orders", "delete")
    done = erase_as_planned(shop, 7)
    assert done == {("public.orders", "delete"): 16, ("public.items", "cascade"): 32}
    assert states(shop) == ["done"] and count(shop, "orders WHERE user_id = 7") == 0


def test_an_erasure_is_blocked_by_a_hold_on_one_shard_until_that_is_released(shop):
    shop.select("set_subject", "tenants", "tenant", "id")
    rule(shop, "orders", "delete")
    hold = shop.hold("tenant", 3)
    assert erase_as_planned(shop, 7)["public.orders", "delete"] == 14
    assert states(shop) == ["blocked"]
    receipt = str(shop.select("receipt", "user", "7")[0][0])
    assert "'affected': 2" in receipt or "'rows': 2" in receipt
    shop.release(hold)
    erase(shop)
    assert states(shop) == ["done"]


def test_one_erasure_spans_tables_that_do_not_lie_together(shop):
    shop.execute("CREATE TABLE logins AS SELECT 7::bigint AS user_id, 'here' AS place")
    shop.execute("CREATE TABLE posts (id text, user_id int, body text)")
    shop.execute("INSERT INTO posts VALUES ('a', 6, 'hi'), ('b', 7, 'hi')")
    shop.execute("SELECT create_distributed_table('posts', 'id')")
    for table in ("logins", "posts"):
        shop.select("set_subject", table, "user", "user_id")
    rule(shop, "orders", "delete")
    rule(shop, "logins", "delete")
    request(shop, 7)
    erase(shop)
    assert states(shop) == ["incomplete"]
    rule(shop, "posts", "clear", columns=["body"])
    erase(shop)
    assert states(shop) == ["done"]
    assert (count(shop, "logins"), count(shop, "posts WHERE body IS NULL")) == (0, 1)


def archive(db):
    db.select("set_delete_policy", "order", "orders", clock="at", keep="30 days")
    db.execute("CREATE SCHEMA archive")
    db.select("set_archive", "order", schema="archive", keep="7 days")


def test_removed_rows_are_copied_on_their_own_node_where_holds_and_erasure_reach_them(shop):
    archive(shop)
    shop.execute("ALTER TABLE orders ADD COLUMN added int DEFAULT 5")
    shop.purge()
    assert (count(shop, "archive.orders WHERE added = 5"), count(shop, "archive.items")) == (
        96,
        192,
    )
    rule(shop, "orders", "delete")
    erase_as_planned(shop, 7)
    assert states(shop) == ["done"] and count(shop, "archive.orders") == 88
    assert count(shop, "archive.items") == 176
    shop.hold("user", 21)
    for table in ("orders", "items"):
        shop.execute(f"UPDATE archive.{table} SET retention_archived_at = '2001-01-01'")
    shop.purge()
    assert (count(shop, "archive.orders"), count(shop, "archive.items")) == (5, 10)


def test_an_archive_that_was_left_on_the_coordinator_stops_its_policy(db):
    db.execute("CREATE TABLE orders AS SELECT 1 AS id, timestamptz '2001-01-01' AS at")
    archive(db)
    db.execute("SELECT create_distributed_table('orders', 'id')")
    with pytest.raises(psycopg.Error, match="orders is not distributed as"):
        db.purge()
    db.execute("SELECT create_distributed_table('archive.orders', 'id', colocate_with => 'orders')")
    db.purge()
    assert (count(db, "orders"), count(db, "archive.orders")) == (0, 1)
