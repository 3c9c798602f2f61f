"""Missing or stale statistics never make a statement compare every row with every other."""

import json

import pytest
from outcomes import ago

EXPLAINING = (
    "session_preload_libraries = auto_explain",
    "auto_explain.log_min_duration = 0",
    "auto_explain.log_nested_statements = on",
    "auto_explain.log_analyze = on",
    "auto_explain.log_timing = off",
    "auto_explain.log_format = json",
    "auto_explain.log_level = notice",
)
ROWS = 1500
COLUMNS = "id int PRIMARY KEY, at timestamptz, who int, parent int"
# The keys of the tables p and c, and how the policy on p differs from the plain one.
SHAPES = {
    "self": (
        "ALTER TABLE p ADD FOREIGN KEY (parent) REFERENCES p ON DELETE SET NULL;"
        " CREATE INDEX ON p (parent)",
        {},
    ),
    "protect": ("ALTER TABLE c ADD FOREIGN KEY (parent) REFERENCES p", {}),
    "cascade": ("ALTER TABLE c ADD FOREIGN KEY (parent) REFERENCES p ON DELETE CASCADE", {}),
    "link": ("SELECT retention.set_link('p', 'c', 'delete', match => 'c.parent = p.id')", {}),
    "group": ("CREATE INDEX ON p (who)", {"group_by": "who"}),
}


def fill(db, first, last, at):
    for table in "pc":
        db.execute(f"""INSERT INTO {table} (id, at, who, parent)
            SELECT n, {at}, n, n FROM generate_series({first}, {last}) AS n""")


def never_analyzed(db):
    """With this many such columns PostgreSQL guesses that the table has no rows."""
    wide = ", ".join(f"ADD text_{n} varchar(255)" for n in range(16))
    db.execute(f"ALTER TABLE p {wide}; ALTER TABLE c {wide}")


def analyzed_before_any_row_expired(db):
    fill(db, -200, 0, "now()")
    db.execute("ANALYZE p, c")


def analyzed_when_emptied(db):
    fill(db, -200, 0, "now()")
    db.execute("DELETE FROM c; DELETE FROM p")
    db.execute("ANALYZE p, c")


def compared_in_vain(node):
    own = node.get("Rows Removed by Join Filter", 0) * node.get("Actual Loops", 0)
    return own + sum(map(compared_in_vain, node.get("Plans", ())))


def explaining(db):
    """A new session, which is sent the plan of each statement that it runs."""
    for setting in EXPLAINING:
        db.superuser.execute(f"ALTER DATABASE {db.name} SET {setting}")
    return db.session()


def most_compared_in_vain(db, text):
    """In any one of the statements that have this text."""
    plans = [json.loads(notice[notice.index("{") :]) for notice in db.notices if text in notice]
    return max(compared_in_vain(plan["Plan"]) for plan in plans)


@pytest.mark.parametrize(
    ("shape", "history"),
    [
        ("self", never_analyzed),
        ("cascade", never_analyzed),
        ("protect", analyzed_before_any_row_expired),
        ("link", analyzed_before_any_row_expired),
        *((shape, analyzed_when_emptied) for shape in ("protect", "link", "group")),
    ],
)
def test_rows_are_not_compared_in_pairs(db, shape, history):
    relation, arguments = SHAPES[shape]
    for table in "pc":
        db.execute(f"CREATE TABLE {table} ({COLUMNS}) WITH (autovacuum_enabled = off)")
    db.execute(relation)
    history(db)
    fill(db, 1, ROWS, ago(40))
    db.select("set_subject", "c", "user", "who")
    db.select("set_delete_policy", "old", "p", clock="at", keep="30 days", **arguments)
    db.hold("user", 1)
    db = explaining(db)
    planned = db.planned()
    db.purge()
    assert planned == db.audited()
    assert most_compared_in_vain(db, "FROM public.p AS t") < 10 * ROWS


def test_a_restore_does_not_compare_children_and_parents_in_pairs(db):
    for table in "pc":
        db.execute(f"CREATE TABLE {table} ({COLUMNS}) WITH (autovacuum_enabled = off)")
    db.execute(SHAPES["cascade"][0] + "; CREATE INDEX ON c (parent)")
    fill(db, 1, ROWS, ago(40))
    db.select("set_delete_policy", "old", "p", clock="at", keep="30 days")
    db.select("set_archive", "old")
    db.purge()
    db.select("pause")
    # These parents cannot return, and so neither can their children.
    db.execute(f"INSERT INTO p (id) SELECT generate_series(1, {ROWS}, 2)")
    db = explaining(db)
    db.call("restore", confirm=True, policy="old", actor="dba", policy_ref="v1")
    assert db.value("SELECT count(*) FROM c") == ROWS / 2
    assert most_compared_in_vain(db, "FROM archive.c AS") < 10 * ROWS
