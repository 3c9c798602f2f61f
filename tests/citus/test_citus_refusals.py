"""What a batch on one shard could not get right is refused with the reason."""

import psycopg
import pytest
from citus_nodes import create_shop
from command import run
from converting import convert
from refusals import assert_stopped, refused
from running import NEW, count, create_table, declare, expiring

pytestmark = pytest.mark.citus
BY_AGE = {"clock": "at", "keep": "30 days"}


@pytest.mark.parametrize(
    ("conversion", "reason"),
    [
        ("create_reference_table('events')", "is a Citus reference table"),
        ("citus_add_local_table_to_metadata('events')", "is a local table that Citus manages"),
        ("create_distributed_table('events', 'id')", "has shards that Citus replicates"),
    ],
)
def test_other_kinds_of_citus_table_stop_their_policy_and_are_refused_another(
    db, conversion, reason
):
    create_table(db)
    declare(db)
    db.execute("SET citus.shard_replication_factor = 2")
    db.execute(f"SELECT {conversion}")
    # Citus may put a new table in the old one's place, which stops the policy too.
    stale = db.value("SELECT target_oid <> 'events'::regclass FROM retention._policy")
    assert_stopped(db, "events", "was replaced" if stale else reason, "events")
    with refused(reason):
        db.select("set_delete_policy", "again", "events", **BY_AGE)


@pytest.mark.parametrize(
    ("distributed", "reason"),
    [
        ({"items": "id"}, "not co-located"),
        ({"orders": "id"}, "not co-located"),
        ({"orders": "id", "items": "big"}, "not co-located"),
        ({"orders": "id", "items": "other"}, "does not compare the distribution columns"),
    ],
)
def test_a_link_stops_its_policy_once_its_rows_can_be_apart(db, distributed, reason):
    expiring(db, "events", "orders")
    db.execute("CREATE TABLE items AS SELECT id, -id AS other, id::bigint AS big FROM orders")
    db.select("set_link", "orders", "items", "delete", match="c.id = p.id", approval="CHG-1")
    for table, column in distributed.items():
        db.execute(f"SELECT create_distributed_table('{table}', '{column}')")
    assert_stopped(db, "orders", reason, "orders", "items")
    db.purge(policies=["events"])
    assert count(db) == NEW


def test_a_hold_that_would_have_to_be_looked_up_on_another_node_stops_the_policy(db):
    create_table(db)
    db.execute("CREATE TABLE cases AS SELECT 1 AS event_id, 7 AS number")
    db.select("set_subject", "cases", "case", "number")
    db.select("set_link", "cases", "events", "delete", match="c.id = p.event_id")
    declare(db)
    db.hold("case", 7)
    db.execute("SELECT create_distributed_table('events', 'id')")
    assert_stopped(db, "events", "not co-located", "events")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({**BY_AGE, "group_by": "user_id"}, 'group_by lacks "tenant_id"'),
        ({"keep_newest": 3, "per": "user_id", "order_by": "id"}, 'per lacks "tenant_id"'),
        ({"keep_newest": 3, "order_by": "id"}, 'per lacks "tenant_id"'),
        (
            {**BY_AGE, "only_if": "NOT EXISTS (SELECT FROM items AS i WHERE i.seller_id = t.id)"},
            "public.items cannot be read from a shard",
        ),
        (
            {**BY_AGE, "only_if": "id < (SELECT max(id) FROM orders)"},
            "public.orders cannot be read from a shard",
        ),
        (
            {**BY_AGE, "only_if": "id NOT IN (SELECT id FROM plain)"},
            "public.plain cannot be read from a shard",
        ),
    ],
)
def test_a_policy_that_needs_rows_of_other_shards_is_refused(db, arguments, reason):
    create_shop(db)
    db.execute("CREATE TABLE plain (id int)")
    with refused(reason):
        db.select("set_delete_policy", "order", "orders", **arguments)


def test_the_distribution_column_is_not_cleared(db):
    db.execute("CREATE TABLE notes (owner int, at timestamptz)")
    db.execute("SELECT create_distributed_table('notes', 'owner')")
    with refused('column "owner" of public.notes cannot be overwritten'):
        db.select("set_clear_policy", "note", "notes", columns=["owner"], **BY_AGE)


def test_a_trigger_on_the_shards_stops_the_policy(db):
    create_shop(db)
    db.select("set_delete_policy", "order", "orders", **BY_AGE)
    db.execute("SET citus.enable_unsafe_triggers = on")
    db.execute(
        "CREATE TRIGGER quiet BEFORE UPDATE ON items"
        " FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
    )
    assert_stopped(db, "order", "public.items is a Citus table with a trigger", "orders", "items")


def test_a_function_that_deletes_on_a_worker_takes_its_batch_back(db):
    create_shop(db)
    db.execute("CREATE SCHEMA app")
    db.execute("""
        CREATE FUNCTION app.tidy(beside oid) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            IF NOT current_setting('transaction_read_only')::boolean THEN
                EXECUTE format('DELETE FROM %s WHERE id = 16', beside::regclass);
            END IF;
            RETURN true;
        END $$
    """)
    db.select("set_delete_policy", "order", "orders", only_if="app.tidy(t.tableoid)", **BY_AGE)
    with pytest.raises(psycopg.Error, match="a function changed rows"):
        db.purge()
    assert count(db, "orders") == 128


def test_what_runs_in_the_applications_transaction_is_refused(db):
    create_shop(db)
    db.select("set_delete_policy", "order", "orders", keep_newest=3, per="tenant_id", order_by="id")
    with refused("trim_versions is not supported on public.orders"):
        db.select("trim_versions", "order", "1")
    with refused("a guard is not supported on public.orders"):
        db.select("guard", "orders")
    db.execute("SET default_transaction_isolation = 'repeatable read'")
    with refused("an export is not supported on public."):
        db.select("export")
    assert count(db, "orders") == 128


def test_an_offload_and_a_conversion_are_refused(db, tmp_path):
    create_shop(db)
    db.select("set_delete_policy", "order", "orders", **BY_AGE)
    db.select("set_archive", "order")
    db.purge()
    for mode in (["--dry-run"], ["--confirm", "--actor", "dba", "--policy-ref", "v1"]):
        ran = run(db, "offload", tmp_path / "cold", *mode, status=1)
        assert "offload is not supported on archive." in ran.out + ran.err
    assert count(db, "archive.orders") == 96 and not list(tmp_path.rglob("*.parquet"))
    assert "Citus" in convert(db, table="orders", status=1).err


def test_a_worker_takes_no_hold_and_no_policy(db):
    create_shop(db)
    worker = db.workers[0]
    shard = db.value(
        "SELECT min(shard_name) FROM citus_shards"
        " WHERE nodename = %s AND table_name = 'orders'::regclass",
        str(worker.cluster.root),
    )
    for shown in ("", "*"):
        worker.execute(f"SET citus.show_shards_for_app_name_prefixes = '{shown}'")
        with refused("is a shard of a Citus table"):
            worker.select("set_delete_policy", "shard", shard, **BY_AGE)
    with refused("this is not the coordinator"):
        worker.select("set_delete_policy", "order", "orders", **BY_AGE)
    with refused("a hold cannot be placed on a Citus worker"):
        worker.hold("user", 1)
    with refused("a hold cannot be placed on a Citus worker"):
        worker.select("place_table_hold", "orders", reason="case", actor="legal")


def test_a_hold_stops_a_drop_of_the_extension_and_of_nothing_else(db):
    create_table(db)
    declare(db)
    db.hold("user", 1)
    db.execute("CREATE SCHEMA tenant")
    db.execute("DROP SCHEMA tenant")
    with pytest.raises(psycopg.errors.ObjectInUse):
        db.execute("DROP EXTENSION pg_retention")
    for node in (db, *db.workers):
        assert node.value("SELECT count(*) FROM pg_extension WHERE extname = 'pg_retention'") == 1
        assert node.column("SELECT proname FROM pg_proc WHERE proname ~ '^pg_retention'") == []
