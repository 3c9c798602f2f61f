"""A database with archives comes through pg_dump whole."""

from archived import SHOP, age_archives, contents, erase, ids, restore
from running import restored as restored_from_dump


def test_archives_work_on_after_a_dump_and_a_restore(db):
    db.execute(SHOP + "ALTER TABLE orders DROP note, ADD remark text DEFAULT 'kept'")
    db.execute("""
        CREATE TABLE logs (id int, user_id int REFERENCES users, at timestamptz)
            PARTITION BY RANGE (at);
        CREATE TABLE logs_2001 PARTITION OF logs FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
        INSERT INTO logs VALUES (1, 1, '2001-02-03'), (2, 2, '2001-02-03');
        SELECT retention.set_partition_policy('logs', 'logs', keep => '1 year');
        SELECT retention.set_archive('logs', keep => '7 days');
        ALTER TABLE archive.items RENAME TO old_items""")
    tables = ("orders", "items", "tickets", "logs")
    before = contents(db, *tables)
    db.purge()
    with restored_from_dump(db, db.cluster) as copy:
        copy.select("resume")
        restore(copy, run_id=1)
        assert contents(copy, *tables) == before
        copy.select("resume")
        copy.purge()
        for table in ("orders", "logs"):
            copy.select("set_erasure_rule", table, "user", "delete")
        copy.select("set_erasure_rule", "users", "user", "delete")
        assert erase(copy, "1") == ("done", None)
        age_archives(copy)
        copy.hold("user", 2)
        copy.purge()
        assert (ids(copy, "archive.orders"), ids(copy, "archive.logs")) == ([1, 3], [2])
        assert copy.column("SELECT DISTINCT order_id FROM archive.old_items ORDER BY 1") == [1, 3]

    db.execute("ALTER TABLE archive.old_items RENAME TO older_items")
    with restored_from_dump(db, db.cluster) as copy:
        copy.select("resume")
        assert "archive.old_items was not found" in str(copy.select("plan_erasure", "user", "1"))
