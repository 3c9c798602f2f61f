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


def test_more_keys_than_any_real_schema_has_are_refused(db):
    keys = ", ".join(f"k{n} int REFERENCES t0" for n in range(1001))
    db.execute("CREATE TABLE t0 (id int PRIMARY KEY, at timestamptz)")
    for child in "ab":
        db.execute(f"CREATE TABLE {child} ({keys})")
    with refused("among more than 2000 related keys"):
        db.select("set_delete_policy", "p", "t0", clock="at", keep="1 year")
