"""What a policy removes or changes is copied in the same statement."""

import psycopg
import pytest
from archived import SHOP, age_archives, contents, ids, restore, restored
from database import in_background

EVENTS = """
CREATE TABLE events (id int PRIMARY KEY, who int, at timestamptz, body text);
INSERT INTO events SELECT n, n % 3, CASE WHEN n <= 6 THEN '2001-01-01' ELSE now() END, 'body ' || n
FROM generate_series(1, 9) AS n;
"""


def test_children_and_unset_keys_are_archived_as_planned(db):
    db.execute(SHOP)
    notes = {row.target: row.note for row in db.plan(policies=["orders"])}
    assert notes["public.items"].startswith("archived in archive.items (about ")
    sizes = {
        row.target: row.archived_bytes for row in db.plan(policies=["orders", "archive.items"])
    }
    assert 0 < sizes["public.items"] <= db.value("SELECT pg_table_size('items')")
    assert sizes["archive.items"] is None
    db.purge()
    assert ids(db, "archive.orders") == [1, 2, 3, 4]
    assert len(ids(db, "archive.items")) == 8
    assert db.rows("SELECT id, order_id, retention_run_id FROM archive.tickets") == [(1, 1, 1)]
    assert db.column("SELECT name FROM retention.policies") == ["orders"]


@pytest.mark.parametrize("has_subject", [False, True])
@pytest.mark.parametrize("kind", ["delete", "clear"])
def test_the_fast_paths_archive_too(db, kind, has_subject):
    db.execute(EVENTS)
    before = contents(db, "events")
    if has_subject:
        db.select("set_subject", "events", "user", "who")
    how = {"set_to": {"body": "'gone'"}} if kind == "clear" else {}
    db.select(f"set_{kind}_policy", "p", "events", clock="at", keep="1 year", **how)
    db.select("set_archive", "p")
    db.purge()
    assert db.column("SELECT body FROM archive.events ORDER BY id") == [
        f"body {n}" for n in range(1, 7)
    ]
    assert db.audited() == {("p", "public.events", kind): 6}
    assert restored(db, run_id=1) == {"public.events": 6}
    assert contents(db, "events") == before


def test_a_value_written_while_a_clear_waits_is_the_one_archived(db):
    db.execute(EVENTS)
    db.select("set_clear_policy", "p", "events", clock="at", keep="1 year", columns=["body"])
    db.select("set_archive", "p")
    db.select("configure", lock_timeout="20 seconds")
    writer, purger = db.session(), db.session()
    writer.execute("BEGIN; UPDATE events SET body = 'newer' WHERE id = 1")
    purging = in_background(purger.purge)
    db.wait_until_blocked(purger)
    writer.execute("COMMIT")
    purging.result()
    assert db.column("SELECT body FROM archive.events WHERE id = 1") == ["newer"]


@pytest.mark.parametrize("has_subject", [False, True])
def test_a_row_that_changes_between_its_copy_and_its_delete_is_copied_again(db, has_subject):
    db.execute(EVENTS)
    if has_subject:
        db.select("set_subject", "events", "user", "who")
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 year")
    db.select("set_archive", "p")
    db.select("configure", lock_timeout="20 seconds")
    writer, purger = db.session(), db.session()
    writer.execute("BEGIN; UPDATE events SET body = 'newer' WHERE id = 1")
    purge = in_background(purger.purge)
    db.wait_until_blocked(purger)
    writer.execute("COMMIT")
    purge.result()
    assert ids(db, "archive.events") == [1, 2, 3, 4, 5, 6]
    assert db.value("SELECT body FROM archive.events WHERE id = 1") == "newer"


def test_a_trim_archives_in_its_callers_transaction(db):
    db.execute(EVENTS)
    db.select("set_delete_policy", "p", "events", keep_newest=1, per="who", order_by="id")
    db.select("set_archive", "p")
    db.execute("ALTER TABLE events ADD extra int DEFAULT 7")
    with db.connection.transaction(force_rollback=True):
        db.select("trim_versions", "p", "1")
    assert ids(db, "archive.events") == []
    db.select("trim_versions", "p", "1")
    assert db.rows("SELECT id, extra FROM archive.events ORDER BY 1") == [(1, 7), (4, 7)]
    assert restored(db, policy="p") == {"public.events": 2}


def test_a_table_that_a_migration_adds_is_archived_and_names_are_told_apart(db):
    db.execute(SHOP)
    db.execute(
        "CREATE SCHEMA other;"
        "CREATE TABLE other.items (id int REFERENCES orders ON DELETE CASCADE);"
        "INSERT INTO other.items VALUES (1)"
    )
    db.purge()
    assert ids(db, "archive.other_items") == [1]


def test_no_row_goes_while_its_archive_lags_behind_a_migration(db):
    db.execute(SHOP + "ALTER TABLE items ADD extra int")
    assert "WHEN true THEN 'RT005'" in db.value("SELECT retention.explain_policy('orders')")


def test_archived_rows_expire_as_planned_unless_held(db):
    db.execute(SHOP)
    db.purge()
    assert db.planned() == {}
    age_archives(db)
    hold = db.hold("user", 2)
    planned = db.planned()
    db.purge()
    assert planned == {key: n for key, n in db.audited().items() if key[0] != "orders"}
    assert ids(db, "archive.orders") == [1, 3]
    assert db.column("SELECT DISTINCT order_id FROM archive.items ORDER BY 1") == [1, 3]
    covered = {row.target: row.covered for row in db.select("hold_coverage", hold)}
    assert covered["archive.items"] == 4
    assert "archive.orders" in {row.target for row in db.select("audit_of", "user", "1")}
    assert {row.state for row in db.select("why", "archive.items", "order_id = 1")} == {"held"}
    db.release(hold)
    db.purge()
    assert ids(db, "archive.orders") == ids(db, "archive.items") == []


@pytest.mark.parametrize(
    "reason",
    [
        "set_minimum('tax', 'orders', clock => 'placed_at', keep => '100 years')",
        "place_table_hold('orders', reason => 'case', actor => 'legal')",
    ],
)
def test_what_is_declared_later_keeps_archived_rows_and_their_children(db, reason):
    db.execute(SHOP)
    db.purge()
    age_archives(db)
    db.execute(f"SELECT retention.{reason}")
    db.purge()
    assert (len(ids(db, "archive.orders")), len(ids(db, "archive.items"))) == (4, 8)


def test_a_hold_reaches_an_archived_child_through_a_link_to_a_live_parent(db):
    db.execute(EVENTS + "CREATE TABLE people (id int, name text)")
    db.execute("INSERT INTO people VALUES (0, 'cy'), (1, 'ann'), (2, 'bo')")
    db.select("set_subject", "people", "name", "name")
    db.select("set_link", "people", "events", "delete", match="c.who = p.id")
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 year")
    db.select("set_archive", "p", keep="7 days")
    db.purge()
    age_archives(db)
    db.hold("name", "ann")
    db.purge()
    assert ids(db, "archive.events") == [1, 4]


def test_an_archive_is_no_easier_to_read_than_its_source(db):
    reader = f"reader_{db.name}"
    db.execute(f"CREATE ROLE {reader}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}")
    db.execute(
        EVENTS + f"REVOKE ALL ON events FROM {reader}; ALTER TABLE events ENABLE ROW LEVEL SECURITY"
    )
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 year")
    db.select("set_archive", "p")
    assert not db.value("SELECT has_table_privilege(%s, 'archive.events', 'SELECT')", reader)
    assert db.value("SELECT relrowsecurity FROM pg_class WHERE oid = 'archive.events'::regclass")


def test_an_operator_archives_and_restores_with_her_own_rights(db):
    role = f"operator_{db.name}"
    db.execute(EVENTS + f"CREATE ROLE {role} LOGIN; GRANT ALL ON events TO {role}")
    db.select("grant_access", role, "operator")
    own = db.session(role)
    own.select("set_delete_policy", "p", "events", clock="at", keep="1 year")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="may not create it"):
        own.select("set_archive", "p")
    db.execute(f"CREATE SCHEMA archive AUTHORIZATION {role}")
    own.select("set_archive", "p", keep="1 day")
    own.purge()
    assert own.column("SELECT archive FROM retention.archives") == ["archive.events"]
    assert restore(own, run_id=1, dry_run=True) == ["would restore 6 rows in public.events"]
    assert restored(own, run_id=1) == {"public.events": 6}


def test_keeping_less_needs_an_approval(db):
    db.execute(SHOP)
    db.purge()
    for weaken in ("set_archive('orders', keep => '1 day'", "drop_archive('orders'"):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="needs an approval"):
            db.execute(f"SELECT retention.{weaken})")
        db.execute(f"SELECT retention.{weaken}, approval => 'CHG-9')")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="expiry of the archive"):
        db.select("drop_policy", "archive.orders")
    assert db.rows("SELECT DISTINCT keep, is_active FROM retention.archives") == [("1 day", False)]
    db.execute("UPDATE orders SET placed_at = '2001-01-01'")
    db.purge()
    assert (ids(db, "orders"), ids(db, "archive.orders")) == ([], [1, 2, 3, 4])


def test_what_cannot_be_archived_whole_is_refused(db):
    db.execute(EVENTS)
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 year")
    db.select("set_archive", "p")
    db.execute("CREATE TABLE special (secret text) INHERITS (events)")
    with pytest.raises(psycopg.Error, match="inherits or is inherited from"):
        db.purge(policies=["p"])
    assert len(ids(db, "events")) == 9


def test_children_that_could_be_left_to_their_key_are_archived(db):
    db.execute(EVENTS + "CREATE TABLE parts (id int REFERENCES events ON DELETE CASCADE)")
    db.execute("INSERT INTO parts VALUES (1), (9)")
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 year")
    db.select("set_archive", "p")
    db.purge()
    assert (ids(db, "archive.parts"), ids(db, "parts")) == ([1], [9])
