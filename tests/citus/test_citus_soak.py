"""Purges, writers and holds at once, while shards move or split and nodes crash.

SOAK_FAULTS sets the number of faults, and SOAK_SEED chooses other ones.
"""

import itertools
import os
import random
import threading
import time
from collections import Counter
from contextlib import closing, suppress

import psycopg
import pytest
from citus_nodes import move_shard, shards_of
from database import Database, in_background

pytestmark = pytest.mark.citus
FAULTS = int(os.environ.get("SOAK_FAULTS", 8))
SEED = int(os.environ.get("SOAK_SEED", 0))
TENANTS = 12

# Each order is also written to the ledger, which no policy touches.
TABLES = """
CREATE TABLE tenants (id int PRIMARY KEY);
CREATE TABLE orders (
    tenant_id int NOT NULL, id bigint, user_id bigint, at timestamptz, PRIMARY KEY (tenant_id, id));
CREATE TABLE items (
    tenant_id int, order_id bigint, n int, PRIMARY KEY (tenant_id, order_id, n),
    FOREIGN KEY (tenant_id, order_id) REFERENCES orders ON DELETE CASCADE);
CREATE TABLE ledger (LIKE orders INCLUDING ALL)
"""
ROWS_OF = "SELECT id, n FROM orders JOIN items USING (tenant_id) WHERE order_id = id AND {}"


class Soak:
    def __init__(self, db):
        self.nodes = [db.cluster, *(worker.cluster for worker in db.workers)]
        self.name, self.random = db.name, random.Random(SEED)
        self.is_over, self.done = threading.Event(), Counter()
        self._numbers = itertools.count(0, 20)
        # The hold that is in place: its id, a test for its orders, and the rows that it found.
        self._hold = None

    def connect(self):
        return closing(Database(self.nodes[0], self.name))

    def repeat(self, action, pause):
        while not self.is_over.is_set():
            with suppress(psycopg.Error), self.connect() as db:
                while not self.is_over.wait(pause):
                    action(db)
                    self.done[action.__name__] += 1
            self.is_over.wait(0.2)

    def write(self, db):
        tenant, first = self.random.randint(1, TENANTS), next(self._numbers)
        with db.connection.transaction():
            for statement in writes(tenant, first):
                db.execute(statement)

    def purge(self, db):
        db.purge(batch_size=self.random.choice([None, 60]))

    def hold(self, db):
        """Check the last hold and release it, or else place one."""
        if self._hold:
            hold_id, test, rows = self._hold
            assert rows <= set(db.rows(ROWS_OF.format(test))), f"hold {hold_id} lost rows"
            self.done["held rows checked"] += len(rows)
            self._hold = None
            db.release(hold_id)
            return
        tenant = self.random.randint(1, TENANTS)
        kind, held = self.random.choice([("user", tenant * 10), ("tenant", tenant)])
        hold_id, test = db.hold(kind, held), f"{kind}_id = {held}"
        self._hold = hold_id, test, set(db.rows(ROWS_OF.format(test)))

    def move(self, db):
        mode = self.random.choice(["block_writes", "force_logical"])
        move_shard(db, self.random.choice(shards_of(db, "orders")), mode)

    def split(self, db):
        tenant = self.random.randint(1, TENANTS)
        db.execute(
            f"SELECT isolate_tenant_to_new_shard('orders', {tenant}, 'CASCADE', 'block_writes')"
        )

    def _crash(self, db, node):
        """In the middle of a batch, if one shows itself soon."""
        with suppress(AssertionError):
            is_recording = "relation = 'retention._audit'::regclass AND mode = 'RowExclusiveLock'"
            db.wait_until(f"EXISTS (SELECT FROM pg_locks WHERE {is_recording})", seconds=3)
        time.sleep(self.random.random() / 100)
        node.crash_and_recover()

    def crash_worker(self, db):
        self._crash(db, self.random.choice(self.nodes[1:]))

    def crash_coordinator(self, db):
        self._crash(db, self.nodes[0])

    def cause_faults(self):
        faults = itertools.cycle([self.move, self.crash_worker, self.split, self.crash_coordinator])
        for fault in itertools.islice(faults, FAULTS):
            time.sleep(1)
            with self.connect() as db:
                self.done["recovered"] += db.value("SELECT recover_prepared_transactions()")
                try:
                    fault(db)
                except psycopg.Error as error:
                    self.done[f"failed {fault.__name__}: {error.diag.message_primary}"] += 1
                else:
                    self.done[fault.__name__] += 1


def writes(tenant, first):
    orders = (
        f"SELECT {tenant}, n, {tenant} * 10 + n % 3, now() - interval '99 days' * (n % 5 > 0)::int"
        f" FROM generate_series({first}, {first + 19}) AS n"
    )
    yield f"INSERT INTO orders {orders}"
    yield f"INSERT INTO ledger {orders}"
    yield (
        f"INSERT INTO items SELECT {tenant}, n, generate_series(1, 2)"
        f" FROM generate_series({first}, {first + 19}) AS n"
    )


def set_up(db):
    db.execute(TABLES)
    db.execute("SELECT create_reference_table('tenants')")
    for table in ("orders", "items", "ledger"):
        db.execute(f"SELECT create_distributed_table('{table}', 'tenant_id')")
    db.execute("ALTER TABLE orders ADD FOREIGN KEY (tenant_id) REFERENCES tenants")
    db.execute(f"INSERT INTO tenants SELECT generate_series(1, {TENANTS})")
    db.select("set_subject", "orders", "user", "user_id")
    db.select("set_subject", "tenants", "tenant", "id")
    db.select("set_delete_policy", "order", "orders", clock="at", keep="30 days")


def by_user(db, query):
    return Counter(dict(db.rows(query)))


def test_no_held_row_is_lost_and_the_audit_is_exact(db):
    set_up(db)
    soak = Soak(db)
    pauses = [(soak.write, 0.15), (soak.purge, 0.3), (soak.purge, 1), (soak.hold, 0.4)]
    actors = [in_background(soak.repeat, *each) for each in pauses]
    try:
        soak.cause_faults()
    finally:
        soak.is_over.set()
    for actor in actors:
        actor.result()
    with soak.connect() as db:
        db.execute("SELECT recover_prepared_transactions()")
        for hold_id in db.column("SELECT hold_id FROM retention.holds WHERE released_at IS NULL"):
            db.release(hold_id)
        db.purge()
        young = "SELECT id FROM ledger WHERE at > now() - interval '30 days' ORDER BY id"
        assert db.column("SELECT id FROM orders ORDER BY id") == db.column(young)
        gone = by_user(db, "SELECT user_id::text, count(*) FROM ledger WHERE id % 5 > 0 GROUP BY 1")
        audited = "SELECT subject_id, sum(affected) FROM retention.audit WHERE action = 'delete'"
        assert by_user(db, f"{audited} GROUP BY 1") == gone
        assert db.audited()["order", "public.items", "cascade"] == 2 * gone.total()
    print(dict(soak.done), gone.total(), "orders removed")
    assert all(soak.done[what] for what in ("move", "split", "hold", "held rows checked", "purge"))
