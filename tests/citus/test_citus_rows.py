"""Row policies on distributed tables. The shop has 96 expired orders and 32 live ones."""

import psycopg
import pytest
from citus_nodes import create_shop
from database import Database
from running import always_due, count, last_run, operator, problems, states

pytestmark = pytest.mark.citus
DELETED = ("order", "public.orders", "delete")
CASCADED = ("order", "public.items", "cascade")


@pytest.fixture
def shop(db):
    create_shop(db)
    return db


def declare(db, **arguments):
    db.select(
        "set_delete_policy", "order", "orders", **{"clock": "at", "keep": "30 days", **arguments}
    )


def purge_as_planned(db, **named):
    plan = db.planned()
    db.purge(**named)
    assert db.audited() == plan
    assert db.planned() == {}
    return plan


@pytest.mark.parametrize("batch_size", [None, 10])
def test_expired_rows_go_with_their_children_and_are_audited_by_subject(shop, batch_size):
    declare(shop)
    assert purge_as_planned(shop, batch_size=batch_size) == {DELETED: 96, CASCADED: 192}
    assert (count(shop, "orders"), count(shop, "items")) == (32, 64)
    by_table = shop.rows(
        "SELECT target, sum(affected)::int FROM retention.audit_of('user', '31') GROUP BY 1"
    )
    assert dict(by_table) == {"public.orders": 6, "public.items": 12}
    # The log also has the entries of earlier tests.
    assert set(problems(shop).values()) <= {"orphan"}
    assert states(shop) == {"order": "ok"}
    for worker in shop.workers:
        assert count(worker, "retention._audit") == count(worker, "retention._policy") == 0


def test_holds_bind_on_the_row_its_child_and_the_reference_table_that_owns_it(shop):
    shop.select("set_subject", "items", "seller", "seller_id")
    shop.select("set_subject", "tenants", "region", "region")
    declare(shop)
    shop.hold("user", 21)
    shop.hold("seller", 4003)
    region = shop.hold("region", "region 1")
    covered = {row.target: row.covered for row in shop.select("hold_coverage", region)}
    assert covered == {"public.tenants": 4, "public.orders": 64, "public.items": 128}
    held = 4 * 12 + 6 + 1
    assert shop.plan()[0].held == held
    assert purge_as_planned(shop)[DELETED] == 96 - held
    expired = "orders WHERE id <= 12 AND"
    assert count(shop, f"{expired} (user_id = 21 OR (tenant_id, id) = (4, 3))") == 7
    assert count(shop, f"{expired} tenant_id % 2 = 1") == 48
    assert shop.value("SELECT held FROM retention.status") == held
    shop.release(region)
    shop.purge()
    assert count(shop, "orders") == 32 + 7


def test_a_minimum_and_a_table_hold_keep_rows(shop):
    declare(shop)
    shop.select("set_minimum", "tax", "orders", clock="at", keep="1 year", only_if="id = 1")
    hold = shop.select("place_table_hold", "tenants", reason="case", actor="legal")[0][0]
    assert purge_as_planned(shop) == {}
    shop.release(hold)
    assert purge_as_planned(shop)[DELETED] == 96 - 8


def test_a_clear_policy_overwrites_columns(shop):
    shop.select("set_clear_policy", "note", "orders", clock="at", keep="30 days", columns=["note"])
    shop.hold("user", 10)
    assert purge_as_planned(shop) == {("note", "public.orders", "clear"): 90}
    assert count(shop, "orders WHERE note IS NULL") == 90


def test_a_group_goes_whole_or_not_at_all(shop):
    shop.execute("DELETE FROM orders WHERE id > 12 AND user_id IN (10, 51)")
    declare(shop, group_by="tenant_id, user_id")
    assert purge_as_planned(shop, batch_size=4)[DELETED] == 12
    assert count(shop, "orders WHERE user_id IN (10, 51)") == 0


def test_the_newest_rows_of_each_key_stay(shop):
    shop.select(
        "set_delete_policy", "order", "orders", keep_newest=3, per="tenant_id", order_by="id"
    )
    assert purge_as_planned(shop)[DELETED] == 8 * 13
    assert set(shop.column("SELECT id FROM orders")) == {14, 15, 16}


def test_a_link_that_compares_the_distribution_columns_takes_children_along(shop):
    shop.execute("CREATE TABLE notes (owner int, order_id int)")
    shop.execute("SELECT create_distributed_table('notes', 'owner', colocate_with => 'orders')")
    shop.execute("INSERT INTO notes SELECT tenant_id, id FROM orders")
    match = "c.order_id = p.id AND p.tenant_id = c.owner"
    shop.select("set_link", "orders", "notes", "delete", match=match)
    declare(shop)
    assert purge_as_planned(shop)["order", "public.notes", "cascade"] == 96
    assert count(shop, "notes") == 32


def test_an_expression_may_read_a_reference_table(shop):
    shop.execute("UPDATE tenants SET days = 365 WHERE id <= 3")
    declare(shop, only_if="(SELECT days FROM tenants WHERE tenants.id = tenant_id) < 99")
    assert purge_as_planned(shop)[DELETED] == 5 * 12


def test_a_tenant_schema_is_purged_with_keys_groups_and_subqueries_of_any_kind(db):
    db.execute('CREATE SCHEMA "Acme %"')
    db.execute("""SELECT citus_schema_distribute('"Acme %"')""")
    db.execute('SET search_path = "Acme %"')
    create_shop(db, distribute=False)
    declare(db, only_if="EXISTS (SELECT FROM tenants AS x WHERE x.id = tenant_id AND x.id > 1)")
    db.hold("user", 21)
    assert purge_as_planned(db)["order", '"Acme %".orders', "delete"] == 96 - 12 - 6
    assert count(db, "items") == 2 * (32 + 18)


def test_a_table_that_is_distributed_later_is_picked_up(db):
    create_shop(db, distribute=False)
    db.execute("ALTER TABLE orders DROP CONSTRAINT orders_tenant_id_fkey")
    db.execute("DROP TABLE items")
    declare(db)
    db.hold("user", 10)
    db.execute("SELECT create_distributed_table('orders', 'tenant_id')")
    assert purge_as_planned(db) == {DELETED: 90}
    assert count(db, "orders") == 38


def test_a_schema_that_is_distributed_later_keeps_the_keys_that_a_hold_passes_through(db):
    db.execute("CREATE SCHEMA acme")
    db.execute("SET search_path = acme")
    create_shop(db, distribute=False)
    db.select("set_subject", "tenants", "tenant", "id")
    declare(db)
    db.hold("tenant", 3)
    db.execute("SELECT citus_schema_distribute('acme')")
    assert purge_as_planned(db)["order", "acme.items", "cascade"] == 2 * (96 - 12)


def test_a_table_and_its_policy_can_be_made_in_one_transaction(db):
    with db.connection.transaction():
        db.execute("SET LOCAL citus.multi_shard_modify_mode = sequential")
        create_shop(db)
        declare(db)
    assert purge_as_planned(db)[DELETED] == 96


def test_statements_run_with_their_authors_rights(shop):
    author = operator(shop)
    for table in ("orders", "items", "tenants"):
        shop.execute(f"GRANT ALL ON {table} TO {author.role}")
    declare(author)
    shop.execute(f"REVOKE DELETE ON orders FROM {author.role}")
    with pytest.raises(psycopg.Error, match=r"permission denied|insufficient priv"):
        shop.purge()
    assert count(shop, "orders") == 128
    shop.execute(f"GRANT DELETE ON orders TO {author.role}")
    author.purge()
    assert count(shop, "orders") == 32


def test_a_row_that_fails_its_batch_is_left_and_named_by_its_shard(shop):
    declare(shop, only_if="1 / (100 * tenant_id + id - 305) IS NOT NULL")
    with pytest.raises(psycopg.Error, match=r"division by zero.*in shard public.orders_"):
        shop.purge()
    assert shop.rows("SELECT tenant_id, id FROM orders WHERE id <= 12") == [(3, 5)]
    assert shop.audited()[DELETED] == 95


def test_plan_why_status_and_doctor_read_the_shards(shop):
    declare(shop)
    shop.hold("user", 21)
    shop.execute("ANALYZE orders")
    size = shop.value("SELECT citus_total_relation_size('orders')")
    assert shop.plan()[0].bytes == pytest.approx(size * 90 / 128, rel=0.01)
    why = shop.select("why", "orders", "tenant_id IN (2, 3) AND id IN (1, 13)")
    assert {row.row_key: row.state for row in why} == {
        "tenant_id = 2, id = 1": "held",
        "tenant_id = 2, id = 13": "held",
        "tenant_id = 3, id = 1": "expired",
        "tenant_id = 3, id = 13": "not_expired",
    }
    child = shop.select("why", "items", "tenant_id = 3 AND order_id = 1")
    assert [(row.action, row.state) for row in child] == [("cascade", "expired")] * 2
    assert sum(row.affected for row in shop.select("plan_subjects", "order")) == 90
    assert shop.value("SELECT overdue_by > '60 days' FROM retention.status")
    shop.purge()
    assert shop.rows("SELECT state, overdue_by > '0' FROM retention.status") == [("ok", False)]
    assert not [
        row for row in shop.select("doctor") if row.severity == "error" and "order" in str(row)
    ]
    (line,) = shop.rows("SELECT * FROM retention.inventory WHERE target = 'public.orders'")
    assert line.bytes == shop.value("SELECT citus_total_relation_size('orders')")


def test_a_function_in_an_expression_runs_on_the_workers(shop):
    shop.execute("CREATE SCHEMA app")
    shop.execute("CREATE FUNCTION app.is_odd(n int) RETURNS boolean IMMUTABLE RETURN n % 2 = 1")
    declare(shop, only_if="app.is_odd(id)")
    assert purge_as_planned(shop)[DELETED] == 48


def test_a_clock_in_another_unit_is_judged_on_all_shards_together(db):
    db.execute("CREATE TABLE ticks (id int, at bigint)")
    db.execute("SELECT create_distributed_table('ticks', 'id')")
    db.execute("INSERT INTO ticks SELECT n, 1000000000 + n FROM generate_series(1, 50) AS n")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="in most rows"):
        db.select("set_delete_policy", "tick", "ticks", clock="at", keep="30 days", clock_unit="ms")
    db.select("set_delete_policy", "tick", "ticks", clock="at", keep="30 days", clock_unit="s")
    assert purge_as_planned(db) == {("tick", "public.ticks", "delete"): 50}


def test_a_tick_purges_and_notes_the_real_size(shop):
    declare(shop)
    shop.select("configure", actor="system:retention", policy_ref="v1")
    always_due(shop)
    shop.call("maintain")
    assert last_run(shop).outcome == "done" and count(shop, "orders") == 32
    assert shop.value("SELECT max(bytes) FROM retention.trend") >= 4 * 8192


def test_a_cluster_of_one_node_is_purged_too(citus_cluster):
    with Database.created(citus_cluster.cluster, "alone") as db:
        db.execute("CREATE EXTENSION citus")
        db.execute("SELECT citus_set_coordinator_host(%s)", str(db.cluster.root))
        db.execute(
            "SELECT citus_set_node_property(nodename, nodeport, 'shouldhaveshards', true)"
            " FROM pg_dist_node"
        )
        db.execute("CREATE EXTENSION pg_retention CASCADE")
        create_shop(db)
        declare(db)
        db.hold("user", 21)
        assert purge_as_planned(db) == {DELETED: 90, CASCADED: 180}
