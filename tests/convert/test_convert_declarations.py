"""Policies, subjects, links, holds, minimums and guards go on meaning the whole table."""

import forms
import psycopg
import pytest
from converting import WIDER, convert, count, make_events

LATER = "INSERT INTO events (user_id, at) VALUES (%s, now() + '3 months')"


def test_every_declaration_that_keeps_a_tables_oid_is_rebound(db):
    """A new kind of declaration needs a line in retention._table_bindings()."""
    stored = db.rows(
        "SELECT relname::text, attname::text FROM pg_class c JOIN pg_attribute ON attrelid = c.oid"
        " WHERE c.oid IN (SELECT retention._dumped_relations()) AND attnum > 0"
        " AND atttypid = 'oid'::regtype"
        " AND relname NOT IN ('_guard_check', '_guard_name', '_guard_role', '_renamed', '_shrink')"
    )
    assert set(stored) == set(db.select("_table_bindings"))


def test_holds_minimums_links_and_policies_bind_as_before(db):
    make_events(db)
    db.execute("CREATE TABLE notes AS SELECT id AS event_id FROM events WHERE id = 100")
    db.select("set_subject", "events", "user", "user_id")
    db.select("set_link", "events", "notes", "protect", match="c.event_id = p.id")
    db.select("set_minimum", "tax", "events", clock="at", keep="7 years", only_if="user_id = 2")
    db.select("set_delete_policy", "events", "events", clock="at", keep="30 days")
    db.hold("user", 1)
    ((whole,),) = db.select("place_table_hold", "events", reason="case", actor="legal")

    assert 'Policy "events" stays in force' in convert(db).err

    db.purge()
    assert count(db) == 100
    db.release(whole)
    db.purge()
    assert count(db) == 30 + 7 + 7 + 1
    db.execute("DELETE FROM notes")
    db.purge()
    states = db.rows("SELECT policy, state FROM retention.status ORDER BY 1")
    assert states == [("events", "ok"), ("events_partitions", "ok")]


def test_a_guard_covers_every_partition_and_still_follows_migrations(db):
    make_events(db)
    db.select("set_subject", "events", "user", "user_id")
    db.select("guard", "events")
    db.hold("user", 1)

    convert(db)

    db.execute(LATER, 1)
    db.execute("INSERT INTO events (user_id, at) VALUES (1, 'infinity')")
    with_held = db.column("SELECT DISTINCT tableoid::regclass::text FROM events WHERE user_id = 1")
    assert len(with_held) == 3
    for table in ("events", *with_held):
        # Only an event trigger can refuse a DROP.
        removal = "TRUNCATE" if forms.is_managed() else "DROP TABLE"
        for statement in (f"DELETE FROM {table} WHERE user_id = 1", f"{removal} {table}"):
            with pytest.raises(psycopg.errors.RestrictViolation):
                db.execute(statement)
    assert db.execute("DELETE FROM events WHERE user_id = 2").rowcount == 10
    assert db.rows("SELECT target, complete FROM retention.guards") == [("public.events", True)]
    db.select("unguard", "events")
    assert db.execute("DELETE FROM events WHERE user_id = 1").rowcount == 12


def test_the_guard_of_an_owner_reaches_the_new_partitions(db):
    make_events(db)
    db.execute("""
        CREATE TABLE users AS SELECT generate_series(0, 10) AS id;
        ALTER TABLE users ADD PRIMARY KEY (id);
        ALTER TABLE events ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE
    """)
    db.select("set_subject", "events", "tenant", "body")
    db.select("guard", "users")
    db.hold("tenant", "held")

    convert(db)

    db.execute("INSERT INTO events (user_id, at, body) VALUES (10, now() + '3 months', 'held')")
    with pytest.raises(psycopg.errors.RestrictViolation):
        db.execute("DELETE FROM users WHERE id = 10")
    db.execute("DELETE FROM users WHERE id = 2")


def test_holds_and_purges_follow_a_dropped_key_as_they_did(db):
    make_events(db, key="PRIMARY KEY (id)")
    db.execute("""
        CREATE TABLE parts (event_id bigint CONSTRAINT part_of REFERENCES events ON DELETE CASCADE,
            at timestamptz DEFAULT '2020-01-01');
        CREATE TABLE notes (event_id bigint CONSTRAINT about REFERENCES events,
            at timestamptz DEFAULT '2020-01-01');
        INSERT INTO parts SELECT id FROM events; INSERT INTO notes VALUES (95), (96)
    """)
    db.select("set_subject", "events", "user", "user_id")
    db.select("set_subject", "events", "event", "id")
    db.hold("user", 1)
    db.hold("event", 95)

    convert(db, *WIDER, "--drop-key", "part_of", "--drop-key", "about")

    db.purge()
    assert count(db) == count(db, "parts") == 30 + 7 + 2
    for child in ("parts", "notes"):
        db.select("set_delete_policy", child, child, clock="at", keep="1 day")
    db.purge(policies=["parts", "notes"])
    assert db.column("SELECT event_id FROM notes") == [95]
    assert count(db, "parts") == 10 + 1


def test_a_key_from_the_table_to_itself_becomes_a_link(db):
    make_events(db, key="PRIMARY KEY (id), up bigint CONSTRAINT reply REFERENCES events")
    db.execute("UPDATE events SET up = 100 WHERE id = 1")
    db.execute("COMMENT ON CONSTRAINT reply ON events IS 'x'")

    convert(db, *WIDER, "--drop-key", "reply")

    db.purge()
    assert db.column("SELECT id FROM events WHERE id > 30") == [100]


def test_an_archive_is_carried_over_and_mixes_up_no_column(db):
    make_events(db)
    db.select("set_delete_policy", "old", "events", clock="at", keep="30 days")
    db.select("set_archive", "old", schema="archive", keep="2 years")
    db.execute("UPDATE events SET body = 'row ' || id; ALTER TABLE events RENAME body TO note")

    assert 'copies them to schema "archive"' in convert(db, keep="20 days").err

    db.purge(policies=["old"])
    db.purge()
    new = "FROM retention.archives WHERE policy = 'events'"
    ((archive, keep),) = db.rows(f"SELECT archive, keep {new}")
    assert (count(db, archive), keep) == (10, "2 years")
    assert count(db, "archive.events WHERE note = 'row ' || id AND user_id = id % 10") == 70
    assert "is an archive" in convert(db, table="archive.events", status=1).err


def test_a_conversion_cannot_undercut_an_approved_bound(db):
    make_events(db)
    db.select("set_delete_policy", "old", "events", clock="at", keep="90 days", min_keep="60 days")

    assert "Pass --approval" in convert(db, status=1).err
    convert(db, "--approval", "CHG-2")
