"""A year in the life of a database, on a real server whose clock is set forward.

After every step, and straight after each trouble is mended, a policy must be unhealthy if its table
has a row that expired more than two intervals ago. Only a hold within that time excuses a
row: a child, a trigger, a pause or a missing or unreadable clock does not, nor does their end. From
three days after a mend until the next trouble, no row may be overdue and no policy unhealthy.

YEAR_SEEDS=1,2,3 runs those seeds, each for a whole year. Without it, one seed runs for five weeks.
"""

import os
import random
from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest
from database import Database
from faked_clock import faked_cluster

SEEDS = [int(seed) for seed in os.environ.get("YEAR_SEEDS", "1").split(",")]
DAYS = 365 if "YEAR_SEEDS" in os.environ else 35
HOURS_A_STEP = 11

SCHEMA = """
    CREATE TABLE events (id serial PRIMARY KEY, user_id int, at timestamptz DEFAULT now(),
                         made timestamptz DEFAULT now());
    CREATE TABLE notes (event_id int REFERENCES events ON DELETE CASCADE, at timestamptz,
                        is_spam bool);
    CREATE TABLE beats (user_id int, ms bigint);
    CREATE TABLE lines (user_id int, at timestamptz) PARTITION BY RANGE (at);
    CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
    SELECT retention.configure(actor => 'system', policy_ref => 'v1');
    SELECT retention.set_subject(t, 'user', 'user_id')
    FROM unnest('{events, beats, lines}'::regclass[]) AS t"""
DECLARE = """
    SELECT retention.set_delete_policy('events', 'events', clock => 'at', keep => '3 days');
    SELECT retention.set_delete_policy('beats', 'beats', clock => 'ms', clock_unit => 'ms',
                                       keep => '3 days');
    SELECT retention.set_partition_policy('lines', 'lines', every => '1 week', keep => '3 days')"""
# When each row should go. An old writer's seconds are times too, which no purge can read.
EXPIRES = {
    "events": "made + interval '3 days'",
    "beats": "to_timestamp(CASE WHEN ms > 1e11 THEN ms / 1000 ELSE ms END) + interval '3 days'",
    "lines": "date_trunc('week', at, 'UTC') + interval '10 days'",
}
# How each trouble begins and ends.
TROUBLES = {
    "outage": ("SELECT", "SELECT"),
    "pause": ("SELECT retention.pause('incident')", "SELECT retention.resume()"),
    "one paused": ("SELECT retention.pause('incident', '{lines}')", "SELECT retention.resume()"),
    "switched off": ("SELECT retention.set_enabled(false)", "SELECT retention.set_enabled(true)"),
    "renamed": ("ALTER TABLE beats RENAME TO moved", "ALTER TABLE moved RENAME TO beats"),
    "no actor": (
        "SELECT retention.configure(reset => '{actor}')",
        "SELECT retention.configure(actor => 'system')",
    ),
    "veto": (
        "CREATE TRIGGER veto BEFORE DELETE ON events FOR EACH ROW EXECUTE FUNCTION veto()",
        "DROP TRIGGER veto ON events",
    ),
    "error": (
        "CREATE TRIGGER fail BEFORE DELETE ON lines FOR EACH ROW EXECUTE FUNCTION fail()",
        "DROP TRIGGER fail ON lines",
    ),
    "new child": (
        "CREATE TABLE bills (event_id int REFERENCES events);"
        "INSERT INTO bills SELECT id FROM events",
        "DROP TABLE bills",
    ),
    "child's filter": (
        "SELECT retention.set_delete_policy('spam', 'notes', clock => 'at', keep => '1 day',"
        " only_if => 'is_spam', approval => 'A')",
        "SELECT retention.drop_policy('spam', approval => 'A')",
    ),
    "no clock": (
        "ALTER TABLE events ALTER at DROP DEFAULT",
        "ALTER TABLE events ALTER at SET DEFAULT now(); UPDATE events SET at = made",
    ),
    "other unit": (
        "UPDATE beats SET ms = ms / 1000",
        "UPDATE beats SET ms = ms * 1000 WHERE ms < 1e11",
    ),
}


class Year:
    def __init__(self, db, seed):
        self.db, self.random = db, random.Random(seed)
        self.trouble, self.holds, self.released = None, {}, {}
        db.execute(SCHEMA)
        db.execute(DECLARE)

    def table(self, policy):
        return "moved" if (policy, self.trouble) == ("beats", "renamed") else policy

    def step(self):
        """Some hours of the application's writes, its deployments and its legal cases."""
        db, user = self.db, self.random.randrange(4)
        db.cluster.advance(hours=HOURS_A_STEP)
        beat = f"extract(epoch FROM now()) * {1 if self.trouble == 'other unit' else 1000}"
        db.execute(f"""
            WITH e AS (INSERT INTO events (user_id) VALUES ({user}) RETURNING id)
            INSERT INTO notes SELECT id, now(), false FROM e;
            INSERT INTO {self.table("beats")} VALUES ({user}, {beat});
            INSERT INTO lines VALUES ({user}, now())""")
        if self.trouble != "outage":
            with suppress(*[psycopg.DatabaseError] * bool(self.trouble)):
                db.call("maintain")
        if self.random.random() < 0.35 and self.trouble not in ("renamed", "switched off"):
            self.deploy()
        if self.random.random() < 0.1 and self.trouble != "renamed":
            self.change_hold(user)
        return self.check()

    def deploy(self):
        self.db.select("set_enabled", False)
        self.db.execute(f"ALTER TABLE events ADD COLUMN c{self.random.getrandbits(60)} int")
        with suppress(*[psycopg.DatabaseError] * (self.trouble == "other unit")):
            self.db.execute(DECLARE)
        self.db.select("set_enabled", True)

    def change_hold(self, user):
        if user in self.holds:
            self.db.release(self.holds.pop(user))
            self.released[user] = self.db.cluster.ahead
        else:
            self.holds[user] = self.db.hold("user", user)

    def is_overdue(self, policy):
        """Whether a row expired over two intervals ago, and has had no hold in that time."""
        lately = self.db.cluster.ahead - timedelta(days=2)
        excused = [*self.holds, *(user for user, at in self.released.items() if at > lately)]
        return self.db.value(
            f"SELECT count(*) > 0 FROM {self.table(policy)}"
            f" WHERE {EXPIRES[policy]} < now() - interval '2 days' AND user_id <> ALL (%s::int[])",
            excused,
        )

    def unhealthy(self):
        return dict(
            self.db.rows(
                "SELECT policy, problem FROM retention.status"
                " WHERE state IN ('behind', 'failing', 'broken')"
            )
        )

    def check(self):
        overdue, unhealthy = set(filter(self.is_overdue, EXPIRES)), self.unhealthy()
        assert overdue <= set(unhealthy), (self.trouble, self.db.cluster.ahead)
        return overdue, unhealthy

    def live(self, days, must_be_healthy=False):
        """Return whether some row was overdue."""
        seen = False
        for _ in range(days * 24 // HOURS_A_STEP):
            overdue, unhealthy = self.step()
            assert not (must_be_healthy and (overdue or unhealthy)), (overdue, unhealthy)
            seen |= bool(overdue)
        return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_status_fails_whenever_a_row_is_overdue_and_not_when_all_is_well(seed):
    with faked_cluster() as cluster, Database.created(cluster, "year") as db:
        # A short run has time for only a few troubles, and the quietest is always one of them.
        year, troubles, stalled = Year(db, seed), ["no clock"], 0
        year.live(6, must_be_healthy=True)
        while cluster.ahead < timedelta(days=DAYS):
            troubles = troubles or year.random.sample(sorted(TROUBLES), len(TROUBLES))
            year.trouble = troubles.pop()
            begin, end = TROUBLES[year.trouble]
            db.execute(begin)
            stalled += year.live(year.random.randint(4, 12))
            db.execute(end)
            year.trouble = None
            year.check()
            year.live(3)
            year.live(year.random.randint(1, 4), must_be_healthy=True)
        assert stalled
