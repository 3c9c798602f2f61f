"""The sessions that work while faults strike. Each connects again and goes on."""

import random
import threading
from collections import Counter

import psycopg

import pg_retention

LEVELS = ["read committed", "repeatable read", "serializable"]
# A cancel, a shutdown, a serialization failure, a deadlock.
_EXPECTED = {"57014", "57P01", "57P02", "57P03", "40001", "40P01"}

_SUPPLY = """
WITH item AS (INSERT INTO items SELECT FROM generate_series(1, 20) RETURNING id),
child AS (INSERT INTO children (item_id) SELECT id FROM item, generate_series(1, 2))
INSERT INTO mentions (item_id) SELECT id FROM item;
WITH ping AS (INSERT INTO pings SELECT FROM generate_series(1, 20) RETURNING id)
INSERT INTO notes (ping_id) SELECT id FROM ping WHERE id % 7 = 0;
WITH operation AS MATERIALIZED (SELECT nextval('tick') AS id FROM generate_series(1, 6))
INSERT INTO events (operation) SELECT id FROM operation, generate_series(1, 3);
INSERT INTO versions SELECT FROM generate_series(1, 10);
WITH visit AS (INSERT INTO visits SELECT FROM generate_series(1, 20) RETURNING user_id),
basket AS (INSERT INTO baskets SELECT FROM generate_series(1, 5) RETURNING id),
good AS (INSERT INTO goods (basket_id) SELECT id FROM basket, generate_series(1, 3) RETURNING id)
INSERT INTO ledger SELECT 'visits', user_id, 1 FROM visit
UNION ALL SELECT 'baskets', NULL, 1 FROM basket UNION ALL SELECT 'goods', NULL, 1 FROM good
"""
_APPEND = """
INSERT INTO events (operation, user_id, created_at)
SELECT DISTINCT operation, 10, now() - interval '1 year'
FROM (SELECT operation FROM events ORDER BY operation DESC LIMIT 100) AS latest
"""


def _recent(table, condition="true"):
    """One of the rows that a purge is likely to want next."""
    latest = f"SELECT * FROM {table} WHERE user_id >= 10 AND {condition} ORDER BY id DESC LIMIT 60"
    return f"SELECT * FROM ({latest}) AS latest ORDER BY random() LIMIT 1"


def _saving(part, change):
    return f"WITH r AS ({change} RETURNING id) INSERT INTO promised SELECT '{part}', id FROM r"


def _update(table, assignment, part=None, condition="true"):
    chosen = f"SELECT id FROM ({_recent(table, condition)}) AS chosen"
    change = f"UPDATE {table} SET {assignment} WHERE id = ({chosen}) AND {condition}"
    return _saving(part or table, change)


def _held_child(table):
    parent = f"SELECT id FROM ({_recent('items')}) AS chosen"
    locked = f"SELECT 0, id FROM items WHERE id = ({parent}) FOR KEY SHARE"
    return _saving(table, f"INSERT INTO {table} (user_id, item_id) {locked}")


_OLD_VISIT = f"""
SELECT id, user_id FROM visits WHERE id = (SELECT id FROM ({_recent("visits")}) AS chosen)
    AND user_id >= 10 AND created_at < now() - interval '30 days' FOR UPDATE
"""
# What makes a count that was taken ahead wrong.
_UNSETTLING = [
    f"""WITH was AS ({_OLD_VISIT}), moved AS (
        UPDATE visits SET user_id = 10 + (was.user_id + 1) % 50 FROM was WHERE visits.id = was.id
        RETURNING was.user_id AS giver, visits.user_id AS taker)
    INSERT INTO ledger SELECT 'visits', unnest(ARRAY[giver, taker]), unnest(ARRAY[-1, 1]) FROM moved
    """,
    f"""WITH was AS ({_OLD_VISIT}), gone AS (
        DELETE FROM visits WHERE id IN (SELECT id FROM was) RETURNING user_id)
    INSERT INTO ledger SELECT 'visits', user_id, -1 FROM gone""",
    """WITH gone AS (DELETE FROM goods WHERE id = (SELECT max(id) FROM goods) RETURNING id)
    INSERT INTO ledger SELECT 'goods', NULL, -1 FROM gone""",
]
_WRITES = [
    *_UNSETTLING * 2,
    _update("visits", "created_at = now()"),
    *(_update(table, "created_at = now()") for table in ("items", "pings", "events", "lines")),
    *(_update(table, "user_id = 0") for table in ("items", "children", "pings", "events")),
    _update("items", "created_at = now()", "body", "body IS NOT NULL"),
    _update("items", "owner_id = 0", condition="owner_id >= 10"),
    _update("mentions", "user_id = 0", condition="item_id IS NOT NULL"),
    _update("versions", "user_id = 0"),
    _update("notes", "user_id = 0"),
    _saving(
        "notes", f"INSERT INTO notes (user_id, ping_id) SELECT 0, id FROM ({_recent('pings')}) AS p"
    ),
    _held_child("children"),
    _held_child("mentions"),
    *[_APPEND] * 3,
    "SELECT supply_partition()",
    *["SELECT retention.trim_versions('version', some_user()::text)"] * 3,
]


class Actor(threading.Thread):
    # Whether it has the planner in the managed form. The application does not.
    has_planner = True

    def __init__(self, dsn, seed):
        super().__init__(daemon=True)
        self.dsn, self.random = dsn, random.Random(seed)
        self.role = type(self).__name__.lower()
        self.stopping = threading.Event()
        self.counts, self.findings = Counter(), []

    def run(self):
        connect = pg_retention.connect if self.has_planner else psycopg.connect
        while not self.stopping.is_set():
            try:
                with connect(self.dsn, autocommit=True, application_name=self.role) as db:
                    self._work(db)
            except psycopg.Error as error:
                self._judge(error)
                self.stopping.wait(0.05)

    def _work(self, db):
        while not self.stopping.is_set():
            try:
                db.rollback()
                db.execute(f"SET default_transaction_isolation = '{self.random.choice(LEVELS)}'")
                self.act(db)
            except psycopg.Error as error:
                if db.closed:
                    raise
                self._judge(error)

    def _judge(self, error):
        lost_connection = isinstance(error, psycopg.OperationalError) and error.sqlstate is None
        if not lost_connection and error.sqlstate not in _EXPECTED:
            self.findings.append(f"a {self.role} got {error.sqlstate}: {error}")

    def dawdle(self, seconds):
        self.stopping.wait(self.random.uniform(0, seconds))


class Writer(Actor):
    has_planner = False

    def act(self, db):
        if self.random.random() < 0.2:
            db.execute(_SUPPLY)
        db.execute("BEGIN; " + self.random.choice(_WRITES))
        self.dawdle(0.04)
        db.execute("COMMIT")
        self.counts["writes"] += 1
        self.dawdle(0.02)


class Holder(Actor):
    """Whatever a hold covers once it is placed must still be there when it is released."""

    has_planner = False
    user = covered = None
    # How often a row must be missing to count as lost.
    looks = 1

    def act(self, db):
        if self.covered is None:
            self._release_all(db)
            self.dawdle(0.1)
            self.user = self.random.randint(1, 9)
            db.execute("SELECT retention.place_hold('user', %s, 'case', %s)", self._own())
            self.covered = self._census(db)
            self.dawdle(0.6)
        lost = self.covered
        for _ in range(self.looks):
            lost = lost and lost - self._census(db)
        if lost:
            self.findings.append(f"rows of held user {self.user} were lost: {sorted(lost)[:5]}")
        self.counts.update({"holds": 1, "held rows checked": len(self.covered)})
        self.covered = None

    def _own(self):
        return str(self.user), self.name

    def _census(self, db):
        return set(db.execute("SELECT part, id FROM intact WHERE user_id = %s", [self.user]))

    def _release_all(self, db):
        db.execute(
            "SELECT retention.release_hold(hold_id, 'closed', placed_by) FROM retention.holds"
            " WHERE placed_by = %s AND released_at IS NULL",
            [self.name],
        )


class Purger(Actor):
    def act(self, db):
        batch_size = self.random.choice([None, 40, 200])
        max_duration = self.random.choice([None, "1 second"])
        # One at a time, or the faults would seldom let a run get to the later ones.
        policies = self.random.choice(
            [None, ["item", "body"], ["ping"], ["event"], ["version"], ["line"]]
        )
        db.execute(
            "CALL retention.purge(confirm => true, policies => %s, batch_size => %s,"
            " max_duration => %s)",
            [policies, batch_size, max_duration],
        )


class Eraser(Actor):
    """Asks for some members to be erased. Others are held, withdraw, or never ask."""

    def act(self, db):
        why = "reason => 'soak', actor => 'soak'"
        for fate in ("asks", "asks", "is held", "withdraws", "stays"):
            # One transaction, so that no erasure sees the request without its hold or its cancel.
            with db.transaction():
                member = str(db.execute("SELECT enrol()").fetchone()[0])
                if fate == "is held":
                    db.execute(f"SELECT retention.place_hold('member', %s, {why})", [member])
                if fate != "stays":
                    asking = f"SELECT retention.request_erasure('member', %s, {why})"
                    (request,) = db.execute(asking, [member]).fetchone()
                if fate == "withdraws":
                    db.execute(f"SELECT retention.cancel_erasure(%s, {why})", [request])
        batch_size = self.random.choice([None, 4])
        db.execute("CALL retention.erase(confirm => true, batch_size => %s)", [batch_size])
        self.dawdle(0.5)
