"""A Citus coordinator with two workers. They listen on no port, and talk over private sockets."""

from contextlib import ExitStack, closing, contextmanager

from database import Database
from servers import Cluster

from pg_retention.cluster import PORT

SHARDS = 4
RESET = """
SET LOCAL session_replication_role = replica;
DO $$ DECLARE own regclass; BEGIN
    FOR own IN SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_retention'
        INTERSECT SELECT oid FROM pg_class WHERE relkind = 'r' AND relname <> '_erasure_key'
    LOOP
        EXECUTE format('DELETE FROM %s', own);
    END LOOP;
END $$;
DELETE FROM retention._left_row
"""
OWN_SCHEMAS = """
SELECT oid::regnamespace::text FROM pg_namespace
WHERE nspname !~ '^(pg_|citus|columnar|retention|public$|information_schema$)'
"""
OWN_TABLES = """
SELECT oid::regclass::text FROM pg_class
WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
ORDER BY oid DESC
"""
SHOP = """
CREATE TABLE tenants (id int PRIMARY KEY, region text, days int);
CREATE TABLE orders (
    tenant_id int NOT NULL, id int, user_id bigint, at timestamptz, note text,
    PRIMARY KEY (tenant_id, id));
CREATE TABLE items (
    tenant_id int NOT NULL, order_id int NOT NULL, seller_id bigint,
    FOREIGN KEY (tenant_id, order_id) REFERENCES orders ON DELETE CASCADE)
"""
SHOP_ROWS = """
INSERT INTO tenants SELECT n, 'region ' || n % 2, 30 FROM generate_series(1, 8) AS n;
INSERT INTO orders
SELECT t, n, 10 * t + n % 2, now() - interval '99 days' * (n <= 12)::int - n * interval '1 s', 'x'
FROM generate_series(1, 8) AS t, generate_series(1, 16) AS n;
INSERT INTO items SELECT t, n, 1000 * t + n
FROM generate_series(1, 8) AS t, generate_series(1, 16) AS n, generate_series(1, 2)
"""


class Node(Cluster):
    def _own_settings(self):
        return super()._own_settings() | {
            "fsync": "off",
            "shared_preload_libraries": "citus",
            "wal_level": "logical",
            "max_worker_processes": "16",
            "citus.enable_statistics_collection": "off",
            "citus.shard_count": str(SHARDS),
            "citus.local_hostname": str(self.root),
            "citus.node_conninfo": "sslmode=disable",
            # The tests decide when prepared transactions are recovered.
            "citus.recover_2pc_interval": "-1",
        }


@contextmanager
def started_nodes(settings=None, pg_config=None):
    with ExitStack() as stack:
        yield [stack.enter_context(Node(pg_config, settings)) for _ in range(3)]


@contextmanager
def citus_database(nodes, name="citus"):
    """The coordinator's database. Its `workers` are the same database on the other nodes."""
    with ExitStack() as stack:
        db, *workers = (stack.enter_context(Database.created(node, name)) for node in nodes)
        for node in (db, *workers):
            node.execute("CREATE EXTENSION citus")
        db.execute("SELECT citus_set_coordinator_host(%s, %s)", str(db.cluster.root), int(PORT))
        for worker in workers:
            db.execute("SELECT citus_add_node(%s, %s)", str(worker.cluster.root), int(PORT))
        db.execute("CREATE EXTENSION pg_retention CASCADE")
        db.workers = workers
        yield db
        # A database that has a prepared transaction cannot be dropped.
        db.session().execute("SELECT recover_prepared_transactions()")


@contextmanager
def emptied(original):
    """New connections to that database, after all that a test may have made is removed."""
    with ExitStack() as stack:
        db, *workers = (
            stack.enter_context(closing(Database(node.cluster, node.name)))
            for node in (original, *original.workers)
        )
        db.workers = workers
        db.execute("SELECT recover_prepared_transactions()")
        db.execute(RESET)
        for schema in db.column(OWN_SCHEMAS):
            db.execute(f"DROP SCHEMA {schema} CASCADE")
        for table in db.column(OWN_TABLES):
            db.execute(f"DROP TABLE IF EXISTS {table} CASCADE")
        yield db


def create_shop(db, distribute=True):
    """Eight tenants with two users each. Each user has six expired orders and two live ones.

    Every order has two items. Tenants are a reference table, and all else is distributed by them.
    """
    db.execute(SHOP)
    if distribute:
        db.execute("SELECT create_reference_table('tenants')")
        for table in ("orders", "items"):
            db.execute(f"SELECT create_distributed_table('{table}', 'tenant_id')")
    db.execute("ALTER TABLE orders ADD FOREIGN KEY (tenant_id) REFERENCES tenants")
    db.execute(SHOP_ROWS)
    db.select("set_subject", "orders", "user", "user_id")


def shards_of(db, table):
    """The id and the host of each shard."""
    return db.rows(
        "SELECT shardid, nodename FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid)"
        " WHERE logicalrelid = %s::regclass ORDER BY shardminvalue::bigint",
        table,
    )


def move_shard(db, shard, mode="block_writes"):
    """Move a shard, with those beside it, to the other worker."""
    target = db.value(
        "SELECT nodename FROM pg_dist_node WHERE groupid <> 0 AND nodename <> %s", shard.nodename
    )
    db.execute(
        f"SELECT citus_move_shard_placement(%s, %s, {PORT}, %s, {PORT}, '{mode}')",
        shard.shardid,
        shard.nodename,
        target,
    )


def on_audit(db, action):
    """Do this in each batch, when the workers have deleted its rows and nobody has committed."""
    db.execute(f"""
        SET LOCAL citus.enable_ddl_propagation = off;
        CREATE SCHEMA probe;
        CREATE FUNCTION probe.act() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM {action}; RETURN NULL; END $$;
        CREATE TRIGGER act AFTER INSERT ON retention._audit EXECUTE FUNCTION probe.act()
    """)
