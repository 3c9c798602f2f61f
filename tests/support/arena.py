"""A small schema in which a removal and a rival meet. Item 1 is contested; item 3 is not."""

import time
from dataclasses import dataclass

import forms
import psycopg
import pytest
from database import in_background

LEVELS = ["read committed", "repeatable read", "serializable"]
OLD = "now() - interval '1 year'"
HELD = 99

TABLES = f"""
CREATE TABLE items (
    id int PRIMARY KEY, batch text, user_id int, owner_id int,
    at timestamptz DEFAULT {OLD}, state text DEFAULT 'done', body text DEFAULT 'payload');
INSERT INTO items VALUES (1, 'a', 1, 1), (2, 'a', 2, 2), (3, 'b', 3, 3), (4, 'b', 4, 4);
SELECT watch('items'), retention.set_subject('items', 'user', 'user_id');
"""


def child_table(name, column, key, first_user):
    return f"""
    CREATE TABLE {name} (id int UNIQUE, {column} int {key}, user_id int, at timestamptz);
    INSERT INTO {name} VALUES (1, 1, {first_user}, {OLD}), (3, 3, {first_user + 2}, {OLD});
    SELECT watch('{name}'), retention.set_subject('{name}', 'user', 'user_id');
    """


def children(key):
    return child_table("children", "item_id", key, 11)


CASCADE = children("REFERENCES items ON DELETE CASCADE")
SET_NULL = children("REFERENCES items ON DELETE SET NULL")
LINKED = children("") + (
    "SELECT retention.set_link('items', 'children', 'delete',"
    " match => 'c.item_id = p.id', approval => 'test');"
)
GRANDCHILDREN = child_table(
    "grandchildren", "child_id", "REFERENCES children (id) ON DELETE CASCADE", 21
)
OWNERS = """
CREATE TABLE owners (id int PRIMARY KEY, user_id int);
INSERT INTO owners VALUES (1, 31), (2, 32), (3, 33), (4, 34), (99, 99);
SELECT retention.set_subject('owners', 'user', 'user_id');
"""
OWNED = "ALTER TABLE items ADD FOREIGN KEY (owner_id) REFERENCES owners ON DELETE CASCADE;"

# What the remover really changed, noted by triggers that know nothing of the audit.
_WITNESS = """
CREATE TABLE witnessed (target text);
CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.witnessed VALUES (TG_ARGV[0]);
    RETURN NULL;
END $$;
CREATE FUNCTION watch(target text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TRIGGER witness AFTER DELETE OR UPDATE ON %I FOR EACH ROW'
        ' WHEN (current_setting(''application_name'') ^@ ''remover'')'
        ' EXECUTE FUNCTION public.witness(%L)', target, 'app.' || target);
END $$;
"""
_WAITING = """
SELECT cardinality(pg_blocking_pids(a.pid)) > 0 AS is_blocked,
    a.wait_event = 'PgSleep' AND NOT EXISTS (
        SELECT FROM pg_locks WHERE pid = a.pid AND relation = to_regclass('retention._reply')
    ) AS is_asleep
FROM pg_stat_get_activity(%s) AS a
"""
_RESET = """
DROP SCHEMA IF EXISTS app CASCADE;
CREATE SCHEMA app;
SET LOCAL session_replication_role = replica;
DELETE FROM witnessed;
DELETE FROM retention._audit;
DELETE FROM retention._covering_key;
DELETE FROM retention._history;
DELETE FROM retention._hold;
DELETE FROM retention._link;
DELETE FROM retention._pause;
DELETE FROM retention._policy;
DELETE FROM retention._policy_state;
DELETE FROM retention._subject;
SET LOCAL session_replication_role = origin;
"""


@dataclass(frozen=True)
class Path:
    name: str
    rule: str = ""
    tables: str = ""

    def policy(self, keep="30 days"):
        kind = "clear" if self.name == "clear" else "delete"
        return (
            f"SELECT retention.set_{kind}_policy('p', 'items', clock => 'at', keep => '{keep}',"
            f" only_if => $$state = 'done'$${self.rule});"
        )


_NEWEST = ", keep_newest => 1, per => 'batch', order_by => 'id'"
PATHS = [
    Path("delete"),
    Path("cascade", tables=CASCADE),
    Path("set_null", tables=SET_NULL),
    Path("link", tables=LINKED),
    Path("clear", ", columns => '{body}'"),
    Path("group", ", group_by => 'batch'"),
    Path("newest", _NEWEST),
    Path("trim", _NEWEST),
]

every_path = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name)
every_purge = pytest.mark.parametrize("path", PATHS[:-1], ids=lambda path: path.name)
every_level = pytest.mark.parametrize("level", LEVELS, ids=lambda level: level.replace(" ", "_"))


def hold(user):
    return f"SELECT retention.place_hold('user', '{user}', reason => 'case', actor => 'legal');"


class Arena:
    """Keeps its database and sessions from race to race: new ones cost more than a race does."""

    def __init__(self, db):
        self.db, self.remover, self.rival = db, db.session(), db.session()
        db.execute(_WITNESS)
        for session in (db, self.remover, self.rival):
            session.execute("SET search_path = app, public")

    def prepare(self, path, level, setup="", lock_timeout="30 seconds"):
        self.path = path
        for name, session in [("rival", self.rival), ("remover", self.remover)]:
            session.connection.rollback()
            session.rename(name)
            session.execute(f"SET default_transaction_isolation = '{level}'")
        self.db.execute(
            f"{_RESET} {TABLES} {path.tables} {setup} {path.policy()} {hold(HELD)}"
            f"SELECT retention.configure(lock_timeout => '{lock_timeout}')"
        )

    def remove(self, **named):
        """Purge or trim, and return the error if there is one."""
        try:
            if self.path.name == "trim":
                self.remover.execute(
                    "SELECT retention.trim_versions('p', batch) FROM unnest('{a,b}'::text[]) batch"
                )
            else:
                self.remover.purge(policies=["p"], **named)
        except psycopg.DatabaseError as error:
            return error
        return None

    def start_removing(self, **named):
        """Return the removal's future, once it has ended or is waiting for someone."""
        removal = in_background(self.remove, **named)
        self.comes_to_wait(self.remover, removal)
        return removal

    def comes_to_wait(self, session, future):
        # A batch sleeps while it waits for uncommitted writers. In the managed form it also sleeps
        # while it waits for the planner, with a lock that we cannot read at the very same moment.
        sleeps_needed, sleeps = 4 if forms.is_managed() else 1, 0
        while not future.done() and sleeps < sleeps_needed:
            ((is_blocked, is_asleep),) = self.db.rows(_WAITING, session.pid)
            if is_blocked:
                break
            sleeps = sleeps + 1 if is_asleep else 0
            time.sleep(0.005 * (sleeps < sleeps_needed))
        return not future.done()

    def intact(self, table="items"):
        return set(self.db.column(f"SELECT id FROM {table} WHERE body IS NOT NULL"))

    def assert_audit_is_exact(self):
        audited = self.db.rows("SELECT target, sum(affected) FROM retention.audit GROUP BY 1")
        witnessed = self.db.rows("SELECT target, count(*) FROM witnessed GROUP BY 1")
        assert dict(audited) == dict(witnessed)
