"""Logical replication FOR ALL TABLES, which takes in the extension's own tables."""

from running import NEW, count, expiring


def test_everything_can_be_stopped_and_changed_under_a_publication(db):
    db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    expiring(db, "events", "bodies")
    db.select("guard", "events")
    for _ in range(2):
        db.select("pause", reason="incident")
    db.select("resume")
    for action in ("protect", "delete"):
        db.select("set_link", "events", "bodies", action, match="c.id = p.id", approval="CHG-1")
    db.select("drop_policy", "bodies", approval="CHG-1")
    db.purge()
    assert count(db) == count(db, "bodies") == NEW
