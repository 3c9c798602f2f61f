import psycopg
import pytest
from partitioned import (
    add_lines,
    exists,
    make_lines,
    partition_of_month,
    rotate_lines,
    users_left,
)

REFERENCE = """
    CREATE TABLE notes (line_id bigint, at timestamptz,
        FOREIGN KEY (line_id, at) REFERENCES lines (id, at) {});
    INSERT INTO notes SELECT id, at FROM lines WHERE user_id = {}
"""


def test_rows_move_out_when_their_period_is_created_and_old_ones_expire(db):
    make_lines(db, default=True)
    for offset in (-30, 0, 2, 20):
        add_lines(db, offset)
    db.execute("INSERT INTO lines (user_id, at) VALUES (8, NULL), (9, '-infinity')")
    rotate_lines(db, keep="60 days")
    assert users_left(db, partition_of_month(db, 0)) == [1, 2, 2]
    assert users_left(db, partition_of_month(db, 2)) == [1, 2, 2]
    db.hold("user", 1)

    (row,) = (r for r in db.plan() if r.action == "delete")
    db.purge()

    assert (row.affected, row.held, row.no_clock) == (2, 1, 2)
    assert db.audited() == {("line", "public.lines", "delete"): 2}
    assert users_left(db, "lines_default") == [1, 1, 2, 2, 8, 9]


def test_rows_do_not_move_past_a_hold_that_is_being_placed_on_their_partition(db):
    make_lines(db, default=True)
    rotate_lines(db)
    db.execute(f"DROP TABLE {partition_of_month(db, 5)}")
    add_lines(db, 5)
    holder = db.session()
    with holder.connection.transaction():
        holder.select("place_table_hold", "lines_default", reason="case", actor="legal")
        db.call("create_partitions")
    assert users_left(db, "lines_default") == [1, 2, 2]


def test_a_move_keeps_every_value_and_fires_no_insert_trigger(db):
    db.execute("""
        CREATE TABLE t (gone int, id int GENERATED ALWAYS AS IDENTITY, at timestamptz,
            twice int GENERATED ALWAYS AS (id * 2) STORED) PARTITION BY RANGE (at);
        ALTER TABLE t DROP gone;
        CREATE TABLE t_default PARTITION OF t DEFAULT;
        INSERT INTO t (at) VALUES (now()), (now());
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE $$fired$$; END';
        CREATE TRIGGER fail BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION fail()
    """)
    before = db.rows("TABLE t ORDER BY id")
    db.select("set_partition_policy", "p", "t", keep="1 year")
    assert db.rows(f"TABLE {partition_of_month(db, 0, 't')} ORDER BY id") == before


@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "INITIALLY DEFERRED"])
def test_rows_that_nothing_refers_to_move_under_a_foreign_key(db, action):
    make_lines(db, default=True)
    add_lines(db, 1)
    db.execute(REFERENCE.format(action, 99))
    rotate_lines(db)
    assert users_left(db, partition_of_month(db, 1)) == [1, 2, 2]


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        (REFERENCE.format("ON DELETE CASCADE", 1), "a foreign key refers to them"),
        (
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';"
            " CREATE TRIGGER f AFTER DELETE ON lines FOR EACH ROW EXECUTE FUNCTION f()",
            "a DELETE trigger",
        ),
        ("CREATE PUBLICATION p FOR TABLE lines", "subscribers"),
        ("SELECT retention.place_table_hold('lines_default', reason => 'r', actor => 'a')", "hold"),
    ],
)
def test_rows_whose_deletion_has_effects_stay_and_are_reported(db, obstacle, reason):
    make_lines(db, default=True)
    add_lines(db, 1)
    db.execute(obstacle)
    rotate_lines(db)
    assert any(reason in notice for notice in db.notices)
    with pytest.raises(psycopg.Error, match=reason):
        db.call("create_partitions")
    assert users_left(db, "lines_default") == [1, 2, 2]
    created = [exists(db, partition_of_month(db, offset)) for offset in range(6)]
    assert created == [True, False, True, True, True, True]


def test_a_large_move_waits_for_the_operator(db):
    make_lines(db, default=True)
    rotate_lines(db)
    name = partition_of_month(db, 1)
    db.execute(f"DROP TABLE {name}")
    add_lines(db, 1)
    with pytest.raises(psycopg.Error, match="more than 2"):
        db.call("create_partitions", max_moved=2)
    db.call("create_partitions", max_moved=3)
    assert users_left(db, name) == [1, 2, 2]


def test_referenced_rows_of_the_current_period_fail_no_tick(db):
    make_lines(db, default=True)
    add_lines(db, -5)
    add_lines(db, 0)
    db.execute(REFERENCE.format("ON DELETE CASCADE", 1))
    rotate_lines(db)
    db.select("configure", actor="dba", policy_ref="v1", purge_interval="1 ms")
    db.call("maintain")
    assert users_left(db, "lines_default") == [1, 2, 2]
    db.select("configure", purge_interval="1 day")
    assert db.rows("SELECT state, problem FROM retention.status") == [("ok", None)]
