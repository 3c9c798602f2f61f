"""A small shop whose policy has an archive."""

SHOP = """
CREATE TABLE users (id int PRIMARY KEY, email text);
CREATE TABLE orders (
    id int PRIMARY KEY, user_id int NOT NULL REFERENCES users, placed_at timestamptz, note text);
CREATE TABLE items (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders ON DELETE CASCADE);
CREATE TABLE tickets (id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE SET NULL);
INSERT INTO users VALUES (1, 'a'), (2, 'b');
INSERT INTO orders
SELECT n, 1 + n % 2, CASE WHEN n <= 4 THEN '2001-01-01' ELSE now() END, 'note ' || n
FROM generate_series(1, 6) AS n;
INSERT INTO items SELECT n, 1 + n % 6 FROM generate_series(1, 12) AS n;
INSERT INTO tickets VALUES (1, 1), (2, 6);
SELECT retention.set_subject('users', 'user', 'id');
SELECT retention.set_delete_policy('orders', 'orders', clock => 'placed_at', keep => '1 year');
SELECT retention.set_archive('orders', keep => '7 days');
"""
TABLES = ("users", "orders", "items", "tickets")


def contents(db, *tables):
    return {t: db.column(f"SELECT t::text FROM {t} AS t ORDER BY 1") for t in tables or TABLES}


def ids(db, table):
    return db.column(f"SELECT id FROM {table} ORDER BY 1")


def restore(db, **named):
    """Pause, restore, and return what the call said."""
    db.select("pause", reason="restoring")
    db.notices.clear()
    mode = {} if "dry_run" in named else {"confirm": True}
    db.call("restore", **{**mode, "actor": "dba", "policy_ref": "v1", **named})
    return list(db.notices)


def age_archives(db):
    for table in db.column("SELECT archive FROM retention.archives"):
        db.execute(
            f"UPDATE {table} SET retention_archived_at = retention_archived_at - interval '8 days'"
        )


def erase(db, who="1", again=False):
    """Request an erasure, carry out all that are open, and return this one's state and problem."""
    if not again:
        db.select("request_erasure", "user", who, reason="DSR-1", actor="privacy")
    db.call("erase", confirm=True, actor="dba", policy_ref="v1")
    query = "SELECT state, problem FROM retention.erasures WHERE subject_id = %s"
    return db.rows(f"{query} ORDER BY request_id", who)[-1]


def restored(db, **named):
    """Restore, and return the rows that were put back, by table. None may stay."""
    restore(db, **named)
    run = db.value("SELECT retention.last_run()")
    assert run["outcome"] == "done", run
    return {change["target"]: change["affected"] for change in run["changes"]}
