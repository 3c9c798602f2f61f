"""A small shop whose users can be erased, and short ways to do that."""

SHOP = """
CREATE TABLE users (
    id bigint PRIMARY KEY, email text, invited_by bigint REFERENCES users ON DELETE SET NULL);
CREATE TABLE sessions (user_id bigint NOT NULL REFERENCES users ON DELETE CASCADE);
CREATE TABLE orders (id int PRIMARY KEY, user_id bigint REFERENCES users, at timestamptz);
CREATE TABLE items (order_id int NOT NULL REFERENCES orders ON DELETE CASCADE, note text);
CREATE TABLE comments (id int, author_id bigint REFERENCES users ON DELETE CASCADE, body text);
INSERT INTO users SELECT n, n || '@example.com', nullif(n - 1, 0) FROM generate_series(1, 3) AS n;
INSERT INTO sessions SELECT id FROM users, generate_series(1, 2);
INSERT INTO orders SELECT 10 * id + n, id, now() - n * interval '5 years'
FROM users, generate_series(1, 2) AS n;
INSERT INTO items SELECT id, 'gift' FROM orders;
INSERT INTO comments SELECT id, id, 'hello' FROM users;
SELECT retention.set_subject('users', 'user', 'id');
"""
RULES = """
SELECT retention.set_erasure_rule('users', 'user', 'delete', id => 'id');
SELECT retention.set_erasure_rule('orders', 'user', 'delete');
SELECT retention.set_erasure_rule('comments', 'user', 'clear', ARRAY['author_id', 'body']);
"""


def rule(db, target, action, kind="user", **named):
    db.select("set_erasure_rule", target, kind, action, **named)


def request(db, subject_id, kind="user", **named):
    named = {"reason": "DSR-1", "actor": "privacy", **named}
    return db.select("request_erasure", kind, str(subject_id), **named)[0][0]


def cancel(db, request_id):
    db.select("cancel_erasure", request_id, reason="withdrawn", actor="privacy")


def erase(db, **named):
    db.call("erase", **{"confirm": True, "actor": "dba", "policy_ref": "v1", **named})


def states(db):
    return db.column("SELECT state FROM retention.erasures ORDER BY request_id")


def problem(db):
    return db.value("SELECT problem FROM retention.erasures")


def planned(db, *subject_ids, kind="user"):
    """Rows that erasing these subjects would change, by (target, action)."""
    lines = db.rows(
        "SELECT target, action, sum(affected)::bigint FROM retention.plan_erasures(%s, %s)"
        " WHERE affected > 0 GROUP BY 1, 2",
        kind,
        list(map(str, subject_ids)),
    )
    return {(target, action): affected for target, action, affected in lines}


def audited(db):
    lines = db.rows(
        "SELECT target, action, sum(affected)::bigint FROM retention.audit"
        " GROUP BY 1, 2 HAVING sum(affected) > 0"
    )
    return {(target, action): affected for target, action, affected in lines}


def erase_as_planned(db, *subject_ids, kind="user", **named):
    """Request and erase, check that the audit grew by what the plan showed, and return that."""
    plan, before = planned(db, *subject_ids, kind=kind), audited(db)
    for subject_id in subject_ids:
        request(db, subject_id, kind)
    erase(db, **named)
    done = {line: n - before.get(line, 0) for line, n in audited(db).items()}
    assert {line: n for line, n in done.items() if n} == plan
    return plan
