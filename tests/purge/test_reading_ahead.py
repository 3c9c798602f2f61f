"""Rows that are listed or counted before they go. A trigger rules that out, so none is here."""

import pytest
from database import in_background
from outcomes import ago, ids, purge_as_planned

ITEMS = f"""
CREATE TABLE items (id int PRIMARY KEY, user_id int, at timestamptz DEFAULT {ago(365)});
INSERT INTO items SELECT n, n FROM generate_series(1, 3) AS n;
SELECT retention.set_subject('items', 'user', 'user_id');
SELECT retention.place_hold('user', '99', reason => 'case', actor => 'legal');
SELECT retention.configure(lock_timeout => '30 seconds');
"""
PARTS = """
INSERT INTO items VALUES (4, 4, now());
CREATE TABLE parts (id int, item_id int REFERENCES items ON DELETE CASCADE);
INSERT INTO parts VALUES (1, 1), (2, 1), (3, 2);
"""


def declare(db, **named):
    db.select("set_delete_policy", "p", "items", clock="at", keep="30 days", **named)


def purge_across(db, change):
    """Commit `change` once the purge has read the rows and is waiting to delete them."""
    rival, remover = db.session(), db.session()
    rival.execute(f"BEGIN; {change}")
    purge = in_background(remover.purge)
    db.wait_until_blocked(remover)
    rival.execute("COMMIT")
    purge.result()


def audited_subjects(db):
    return db.column("SELECT subject_id::int FROM retention.audit ORDER BY 1")


@pytest.mark.parametrize(
    ("change", "left", "audited"),
    [
        pytest.param("UPDATE items SET user_id = 7", [], [2, 3, 7], id="subject_changed"),
        pytest.param("UPDATE items SET user_id = 99", [1], [2, 3], id="moved_to_a_held_subject"),
        pytest.param("UPDATE items SET at = now()", [1], [2, 3], id="made_live"),
        pytest.param("DELETE FROM items", [], [2, 3], id="deleted"),
    ],
)
def test_the_audit_names_the_rows_that_went_and_not_those_listed(db, change, left, audited):
    db.execute(ITEMS)
    declare(db)
    assert "-- listing" in db.value("SELECT retention.explain_policy('p')")
    purge_across(db, f"{change} WHERE id = 1")
    assert (ids(db, "items"), audited_subjects(db)) == (left, audited)


def test_rows_written_since_an_open_transaction_began_still_go(db):
    db.execute(ITEMS)
    declare(db)
    db.session().execute("BEGIN; SELECT pg_current_xact_id()")
    db.execute("INSERT INTO items VALUES (4, 4)")
    purge_as_planned(db)
    assert audited_subjects(db) == [1, 2, 3, 4]


def test_a_volatile_filter_is_asked_once_for_each_row(db):
    db.execute(f"{ITEMS} INSERT INTO items SELECT n, n FROM generate_series(100, 400) AS n")
    declare(db, only_if="random() < 0.5")
    assert "-- listing" not in db.value("SELECT retention.explain_policy('p')")
    before = ids(db, "items")
    db.purge(batch_size=2)
    assert sorted(audited_subjects(db) + ids(db, "items")) == before


@pytest.mark.parametrize("track_counts", ["on", "off"])
@pytest.mark.parametrize(
    ("change", "items", "parts"),
    [
        pytest.param("DELETE FROM parts WHERE id = 1", 3, 2, id="deleted"),
        pytest.param("UPDATE parts SET item_id = 4 WHERE id = 1", 3, 2, id="moved"),
        pytest.param("INSERT INTO parts VALUES (9, 3)", 3, 4, id="added"),
        pytest.param("UPDATE items SET at = now() WHERE id = 1", 2, 1, id="parent_made_live"),
        pytest.param("UPDATE items SET user_id = 99 WHERE id = 1", 2, 1, id="parent_held"),
    ],
)
def test_the_audit_counts_the_children_that_went_and_not_those_counted(
    db, change, items, parts, track_counts
):
    db.execute(f"{ITEMS} {PARTS} ALTER DATABASE {db.name} SET track_counts = {track_counts}")
    declare(db)
    assert "DELETE FROM public.parts" not in db.value("SELECT retention.explain_policy('p')")
    purge_across(db, change)
    assert db.audited() == {
        ("p", "public.items", "delete"): items,
        ("p", "public.parts", "cascade"): parts,
    }
    assert len(ids(db, "items")) == 4 - items


def test_a_parent_whose_clock_is_on_its_children_sees_one_that_replaces_another(db):
    db.execute(f"{ITEMS} {PARTS} ALTER TABLE parts ADD at timestamptz DEFAULT {ago(365)}")
    newest = "(SELECT max(x.at) FROM parts AS x WHERE x.item_id = t.id)"
    db.select("set_delete_policy", "p", "items", clock=newest, keep="30 days")
    purge_across(db, "DELETE FROM parts WHERE id = 1; INSERT INTO parts VALUES (9, 1, now())")
    assert ids(db, "parts") == [2, 9]


def test_a_clear_audits_the_subject_that_a_row_has_when_it_is_cleared(db):
    db.execute(f"{ITEMS} ALTER TABLE items ADD body text DEFAULT 'payload'")
    db.select("set_clear_policy", "p", "items", clock="at", keep="30 days", columns=["body"])
    assert "-- listing" in db.value("SELECT retention.explain_policy('p')")
    purge_across(db, "UPDATE items SET user_id = 7 WHERE id = 1")
    assert audited_subjects(db) == [2, 3, 7]


def test_without_statistics_a_first_child_that_arrives_late_is_still_audited(db):
    db.execute(
        f"{ITEMS} {PARTS} DELETE FROM parts; ALTER DATABASE {db.name} SET track_counts = off"
    )
    declare(db)
    purge_across(db, "INSERT INTO parts VALUES (9, 3)")
    assert db.audited()["p", "public.parts", "cascade"] == 1


def test_a_child_that_also_inherits_from_its_parent_is_counted_once(db):
    db.execute(f"""{ITEMS} DELETE FROM items WHERE id > 1;
        CREATE TABLE replies (item_id int REFERENCES items ON DELETE CASCADE) INHERITS (items);
        INSERT INTO replies (id, item_id) VALUES (2, 1);
        SELECT retention.release_hold(1, 'closed', 'legal');
        SELECT retention.drop_subject('items', 'user', 'user_id');
        SELECT retention.set_link('items', 'replies', 'delete')""")
    declare(db)
    db.purge()
    assert sum(db.audited().values()) == 2


def make_large_families(db, parts):
    """So many items, with so few to a user, that later batches count their parts in key order."""
    db.execute(f"""
        CREATE TABLE items (id int PRIMARY KEY, user_id int, at timestamptz DEFAULT {ago(365)});
        INSERT INTO items SELECT n, nullif(n * 2 / 3, 9000) FROM generate_series(1, 15000) AS n;
        CREATE TABLE parts (item_id bigint REFERENCES items ON DELETE CASCADE);
        INSERT INTO parts SELECT id FROM items, generate_series(1, {parts});
        CREATE INDEX ON parts (item_id); ANALYZE""")
    db.select("set_subject", "items", "user", "user_id")
    declare(db)


def test_children_counted_in_key_order_are_audited_under_their_parents_subjects(db):
    make_large_families(db, parts="id % 3")
    db.hold("user", 9500)
    expected = db.rows("""SELECT user_id::text AS id, count(*) FROM items JOIN parts ON item_id = id
        WHERE user_id IN (1, 8000, 8001, 9999) GROUP BY 1 ORDER BY 1""")
    total = db.value("SELECT count(*) FROM parts")
    db.purge(batch_size=6000)
    audited = "SELECT sum(affected) FROM retention.audit_of('user', %s) WHERE action = 'cascade'"
    assert [(row.id, db.value(audited, row.id)) for row in expected] == expected
    assert db.audited()["p", "public.parts", "cascade"] == total - db.value(
        "SELECT count(*) FROM parts"
    )
    assert db.column("SELECT DISTINCT user_id FROM items") == [9500]


def test_a_batch_counted_in_key_order_is_taken_back_when_its_children_are_too_many(db):
    make_large_families(db, parts="CASE WHEN id BETWEEN 13000 AND 13100 THEN 500 ELSE 0 END")
    db.purge(batch_size=6000)
    batches = db.column("SELECT sum(affected) FROM retention._audit GROUP BY purged_at")
    assert (sum(batches), max(batches) <= 6000) == (15000 + 101 * 500, True)
