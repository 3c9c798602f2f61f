"""The cost of a purge follows the number of keys, and not the number of paths through them."""

import pytest
from outcomes import purge_as_planned, refused


def create(db, parents_of, tables, indexed=False):
    for number in range(tables):
        keys = [f"k{parent}" for parent in parents_of(number)]
        columns = "".join(f", {key} int REFERENCES t{key[1:]} ON DELETE CASCADE" for key in keys)
        db.execute(f"""CREATE TABLE t{number} (id int PRIMARY KEY, at timestamptz{columns});
            INSERT INTO t{number} SELECT n, '2020-01-01'{", n" * len(keys)}
            FROM generate_series(1, 5) AS n;
            {"".join(f"CREATE INDEX ON t{number} ({key});" for key in keys if indexed)}""")
    db.select("set_subject", f"t{tables - 1}", "user", "id")
    db.select("set_delete_policy", "p", "t0", clock="at", keep="1 year")


def statement_length(db):
    return db.value("SELECT length(retention.explain_policy('p'))")


@pytest.mark.parametrize("indexed", [False, True])
def test_tables_with_keys_to_all_earlier_ones(db, indexed):
    create(db, range, 14, indexed)
    db.hold("user", 2)
    # There are 91 keys, and 8,191 paths.
    assert statement_length(db) < 91 * 2000
    assert set(purge_as_planned(db).values()) == {4}


def test_one_table_with_many_children(db):
    create(db, lambda number: [0] if number else [], 61)
    db.hold("user", 2)
    assert statement_length(db) < 60 * 1000
    assert set(purge_as_planned(db).values()) == {4}


@pytest.mark.parametrize("owner", ["key", "link"])
def test_the_search_for_rows_that_never_go_climbs_a_tree(db, owner):
    db.execute("""
        CREATE TABLE events (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE notes (id int PRIMARY KEY, parent int, event int REFERENCES events);
        INSERT INTO events VALUES (1, '2020-01-01');
        INSERT INTO notes VALUES (1, NULL, 1), (2, 1, 1);
        CREATE TABLE topics (id int PRIMARY KEY, at timestamptz);
        ALTER TABLE notes ADD topic int REFERENCES topics ON DELETE CASCADE""")
    if owner == "key":
        db.execute("ALTER TABLE notes ADD FOREIGN KEY (parent) REFERENCES notes ON DELETE CASCADE")
    else:
        db.select("set_link", "notes", "notes", "delete", match="c.parent = p.id")
    for table in ("events", "topics"):
        db.select("set_delete_policy", table, table, clock="at", keep="1 year")
    db.execute("SET statement_timeout = '20s'")
    db.purge()
    state = "SELECT state FROM retention.status WHERE policy = 'events'"
    assert db.value(state) == "behind"
    db.execute("INSERT INTO topics VALUES (1, now()); UPDATE notes SET topic = 1 WHERE id = 1")
    db.purge()
    assert db.value(state) == "ok"


def test_more_keys_than_any_real_schema_has_are_refused(db):
    keys = ", ".join(f"k{n} int REFERENCES t0" for n in range(1001))
    db.execute("CREATE TABLE t0 (id int PRIMARY KEY, at timestamptz)")
    for child in "ab":
        db.execute(f"CREATE TABLE {child} ({keys})")
    with refused("among more than 2000 related keys"):
        db.select("set_delete_policy", "p", "t0", clock="at", keep="1 year")
