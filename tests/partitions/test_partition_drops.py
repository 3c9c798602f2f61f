import threading
from datetime import timedelta

import psycopg
import pytest
from database import in_background
from outcomes import purge_as_planned
from partitioned import (
    DELETED,
    DROPPED,
    add_lines,
    add_month,
    add_notes,
    bounds,
    exists,
    make_lines,
    month,
    partition_of_month,
    rotate_lines,
    users_left,
)


def plan_row(db, action, **arguments):
    (row,) = (row for row in db.plan(**arguments) if row.action == action)
    return row


def listed(db, partition):
    return db.rows("SELECT * FROM retention.partitions WHERE partition = %s", partition)[0]


def test_expired_months_are_dropped_with_counts_by_subject(db):
    make_lines(db, months=[-4, -3])
    add_month(db, -5)
    add_lines(db, -3, [None])
    rotate_lines(db)
    assert purge_as_planned(db) == {DROPPED: 7}
    assert db.rows(
        "SELECT partition, subject_id, affected FROM retention.audit ORDER BY 1 DESC, 2"
    ) == [
        ("public.lines_ago5", None, 0),
        ("public.lines_ago4", "1", 1),
        ("public.lines_ago4", "2", 2),
        ("public.lines_ago3", "1", 1),
        ("public.lines_ago3", "2", 2),
        ("public.lines_ago3", None, 1),
    ]
    assert db.select("verify_audit") == []
    assert len(bounds(db)) == 6


def test_the_month_of_the_cutoff_is_kept_whole_and_the_plan_says_until_when(db):
    make_lines(db, months=[-3, -2])
    db.execute(f"INSERT INTO lines (user_id, at) VALUES (7, {month(-2)})")
    rotate_lines(db, keep="2 months")
    until = db.value(f"SELECT to_char({month(1)} AT TIME ZONE 'UTC', 'YYYY-MM-DD')")
    assert f"lines_ago2 is kept whole until {until} 00:00" in plan_row(db, "drop_partition").note
    assert purge_as_planned(db) == {DROPPED: 3}
    assert users_left(db) == [1, 2, 2, 7]
    drops_at = listed(db, "public.lines_ago2").drops_at
    assert db.planned(as_of=drops_at - timedelta(microseconds=1)) == {}
    assert db.planned(as_of=drops_at) == {DROPPED: 4}


def test_the_current_partition_stays_however_short_the_period(db):
    make_lines(db, months=[-1, 0])
    rotate_lines(db, keep="1 second")
    db.purge()
    assert users_left(db, "lines_in0") == users_left(db) == [1, 2, 2]


def test_the_plan_lists_what_would_be_created_and_changes_nothing(db):
    make_lines(db, months=[-3])
    rotate_lines(db)
    assert [row.action for row in db.plan()] == ["drop_partition"]
    db.execute("BEGIN READ ONLY")
    row = plan_row(db, "create_partition", as_of=db.value(f"SELECT {month(1)}"))
    db.execute("COMMIT")
    assert row.note.endswith(partition_of_month(db, 6).removeprefix("lines_p"))
    assert plan_row(db, "drop_partition").bytes == listed(db, "public.lines_ago3").bytes > 0


def test_only_a_held_customers_rows_stay_and_their_months_go_on_release(db):
    make_lines(db, months=[-4, -3])
    add_month(db, -5)
    add_lines(db, -5, [2])
    rotate_lines(db)
    hold = db.hold("user", 1)
    assert plan_row(db, "delete").held == 2
    assert purge_as_planned(db) == {DROPPED: 1, DELETED: 4}
    assert users_left(db) == [1, 1]
    row = listed(db, "public.lines_ago3")
    assert (row.rows, row.pinned_by) == (1, "1 row held")
    db.release(hold)
    assert purge_as_planned(db) == {DROPPED: 2}
    assert len(bounds(db)) == 6


def test_a_table_hold_keeps_the_partitions_that_it_covers_even_if_empty(db):
    make_lines(db, months=[-4, -3])
    add_month(db, -5)
    rotate_lines(db)
    for table in ("lines_ago5", "lines_ago4"):
        db.select("place_table_hold", table, reason="case", actor="legal")
    assert purge_as_planned(db) == {DROPPED: 3}
    assert [exists(db, f"lines_ago{n}") for n in (5, 4, 3)] == [True, True, False]


def test_a_hold_on_an_owner_keeps_its_rows_and_the_outgoing_key_survives(db):
    make_lines(db, months=[-4, -3])
    db.execute(f"""
        CREATE TABLE users (id int PRIMARY KEY, tenant text);
        INSERT INTO users VALUES (1, 'acme'), (2, 'other');
        ALTER TABLE lines ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE;
        DELETE FROM lines WHERE user_id = 1 AND at < {month(-3)}
    """)
    db.select("set_subject", "users", "tenant", "tenant")
    rotate_lines(db)
    db.hold("tenant", "acme")
    assert purge_as_planned(db) == {DROPPED: 2, DELETED: 2}
    assert users_left(db) == [1]
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        add_lines(db, 5, [3])


def test_referenced_rows_stay_and_the_incoming_key_survives(db):
    make_lines(db, months=[-4, -3])
    add_notes(db, "", f"user_id = 1 AND at > {month(-3)}")
    rotate_lines(db)
    assert purge_as_planned(db) == {DROPPED: 3, DELETED: 2}
    assert listed(db, "public.lines_ago3").pinned_by == "1 row referenced"
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        db.execute("INSERT INTO notes VALUES (-1, now())")
    db.execute("DELETE FROM notes")
    assert purge_as_planned(db) == {DROPPED: 1}


@pytest.mark.parametrize(("rule", "action"), [("CASCADE", "cascade"), ("SET NULL", "set_null")])
def test_rows_with_children_are_deleted_first_and_the_partition_goes_in_that_run(db, rule, action):
    make_lines(db, months=[-3])
    add_notes(db, f"ON DELETE {rule}", "user_id = 2")
    rotate_lines(db)
    assert purge_as_planned(db) == {DELETED: 3, ("line", "public.notes", action): 2}
    assert not exists(db, "lines_ago3")


def test_a_delete_trigger_fires_for_every_row_before_the_drop(db):
    make_lines(db, months=[-3])
    db.execute("""
        CREATE TABLE archive (user_id int);
        CREATE FUNCTION save() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO archive VALUES (OLD.user_id); RETURN OLD; END';
        CREATE TRIGGER save AFTER DELETE ON lines FOR EACH ROW EXECUTE FUNCTION save()
    """)
    rotate_lines(db)
    assert purge_as_planned(db) == {DELETED: 3}
    assert users_left(db, "archive") == [1, 2, 2]
    assert not exists(db, "lines_ago3")


def test_a_partition_that_a_view_needs_is_emptied_and_reported(db):
    make_lines(db, months=[-3])
    db.execute("CREATE VIEW old AS TABLE lines_ago3; ALTER TABLE lines ADD CHECK (user_id > 0)")
    rotate_lines(db)
    assert purge_as_planned(db) == {DELETED: 3}
    assert any("view public.old depends on it" in notice for notice in db.notices)
    db.execute("DROP VIEW old")
    db.purge()
    assert not exists(db, "lines_ago3")


def test_a_row_with_no_clock_keeps_an_open_ended_partition(db):
    make_lines(db)
    db.execute(f"""
        CREATE TABLE past PARTITION OF lines FOR VALUES FROM (MINVALUE) TO ({month(-3)});
        INSERT INTO lines (user_id, at) VALUES (1, '-infinity'), (2, 'epoch'), (3, '2001-01-01')
    """)
    rotate_lines(db)
    assert purge_as_planned(db) == {DELETED: 1}
    assert listed(db, "public.past").pinned_by == "2 rows with no clock"


def test_rows_that_an_earlier_policy_cascades_into_are_counted_once(db):
    make_lines(db, months=[-3])
    db.execute("""
        CREATE TABLE users (id int PRIMARY KEY, seen timestamptz);
        INSERT INTO users VALUES (1, '2001-01-01'), (2, now());
        ALTER TABLE lines ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE
    """)
    db.select("set_delete_policy", "user", "users", clock="seen", keep="1 year")
    rotate_lines(db)
    assert purge_as_planned(db)[DROPPED] == 2


def test_holds_and_counts_cover_every_leaf_and_new_months_get_the_same_shape(db):
    make_lines(db)
    db.execute("ALTER TABLE lines DROP CONSTRAINT lines_id_at_key")
    for ago in (4, 3):
        add_month(db, -ago, suffix="PARTITION BY LIST (user_id)")
        db.execute(f"""
            CREATE TABLE one{ago} PARTITION OF lines_ago{ago} FOR VALUES IN (1, 9);
            CREATE TABLE rest{ago} PARTITION OF lines_ago{ago} DEFAULT PARTITION BY HASH (id);
            CREATE TABLE a{ago} PARTITION OF rest{ago} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE b{ago} PARTITION OF rest{ago} FOR VALUES WITH (MODULUS 2, REMAINDER 1)
        """)
        add_lines(db, -ago, [1, *[ago] * 10])
    rotate_lines(db)
    db.hold("user", 3)
    assert purge_as_planned(db) == {DROPPED: 11, DELETED: 1}
    assert users_left(db) == [3] * 10
    shape = """SELECT level, pg_get_partkeydef(oid), pg_get_expr(relpartbound, oid)
        FROM pg_partition_tree(%s) JOIN pg_class ON oid = relid WHERE level > 0 ORDER BY 1, 2, 3"""
    assert db.rows(shape, partition_of_month(db, 5)) == db.rows(shape, "lines_ago3")


@pytest.mark.parametrize("subjects", [7, 250_000])
def test_a_partition_of_many_block_ranges_is_counted_exactly(db, subjects):
    make_lines(db)
    db.execute("ALTER TABLE lines DROP CONSTRAINT lines_id_at_key")
    add_month(db, -3, suffix="WITH (fillfactor = 50, autovacuum_enabled = off)")
    db.execute(f"""
        INSERT INTO lines SELECT n, n % {subjects}, {month(-3)} FROM generate_series(1, 280000) AS n;
        CREATE TABLE expected AS SELECT user_id::text, count(*) FROM lines GROUP BY 1
    """)  # noqa: E501
    rotate_lines(db)
    db.purge()
    assert db.audited() == {DROPPED: 280_000}
    assert not db.rows(
        "TABLE expected EXCEPT SELECT subject_id, sum(affected) FROM retention.audit GROUP BY 1"
    )


def test_a_failed_audit_write_takes_the_drop_back(db):
    make_lines(db, months=[-3])
    rotate_lines(db)
    db.execute("ALTER TABLE retention._audit ADD CHECK (false)")
    with pytest.raises(psycopg.Error, match="failed"):
        db.purge()
    assert users_left(db) == [1, 2, 2]


def test_the_plan_warns_that_subscribers_do_not_get_a_drop(db):
    make_lines(db, months=[-3], default=True)
    rotate_lines(db)
    assert "subscribers" not in plan_row(db, "drop_partition").note
    db.execute("CREATE PUBLICATION feed FOR TABLE lines")
    assert "subscribers of publication feed" in plan_row(db, "drop_partition").note
    # It has no replica identity, which only a DELETE needs.
    rotate_lines(db)
    assert purge_as_planned(db) == {DROPPED: 3}


def test_status_counts_only_rows_that_could_go_as_overdue(db):
    make_lines(db, months=[-4, -3])
    rotate_lines(db)
    horizon = "SELECT covered_until, state, overdue_by FROM retention.status"
    before = db.rows(horizon)[0]
    assert before[:2] == (db.value(f"SELECT {month(6)}"), "waiting")
    assert before.overdue_by > timedelta(days=70)
    db.hold("user", 1), db.hold("user", 2)
    db.execute(f"DROP TABLE {partition_of_month(db, 1)}")
    assert db.rows(horizon) == [(db.value(f"SELECT {month(1)}"), "behind", timedelta(0))]


def test_a_long_reader_defers_the_drop_and_no_insert_or_held_row_is_lost(db):
    make_lines(db, months=[-4, -3], default=True)
    db.execute(f"DELETE FROM lines WHERE user_id = 1 AND at < {month(-3)}")
    rotate_lines(db)
    db.hold("user", 1)
    reader, writer, stop = db.session(), db.session(), threading.Event()
    # A stall behind a waiting DROP would fail the writer.
    writer.execute("SET lock_timeout = '2s'")

    def write():
        written = 0
        while not stop.wait(0.002):
            add_lines(writer, 0, [5])
            written += 1
        return written

    writing = in_background(write)
    try:
        with reader.connection.transaction():
            reader.execute("SELECT FROM lines")
            db.purge()
            assert db.value("SELECT retention.last_run() #>> '{policies,0,outcome}'") == "deferred"
            assert db.audited() == {DELETED: 2}
        db.execute(f"DROP TABLE {partition_of_month(db, 5)}")
        db.call("create_partitions")
        db.purge()
    finally:
        stop.set()
    written = writing.result()
    assert users_left(db) == [1] + [5] * written
    assert not exists(db, "lines_ago4")


@pytest.mark.pg_partman
def test_a_table_that_pg_partman_set_up_is_adopted_and_rotated(db):
    make_lines(db)
    db.superuser.execute("""
        CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
        GRANT ALL ON SCHEMA partman TO postgres;
        GRANT ALL ON ALL TABLES IN SCHEMA partman TO postgres
    """)
    db.execute("""
        ALTER TABLE lines ALTER at SET NOT NULL;
        SET timezone = 'America/New_York';
        SELECT partman.create_parent('public.lines', 'at', 'native', 'monthly', p_premake => 3);
        DELETE FROM partman.part_config WHERE parent_table = 'public.lines';
        RESET timezone
    """)
    for offset in (-30, -3, 0, 4):
        add_lines(db, offset)
    rotate_lines(db, time_zone="America/New_York")
    assert purge_as_planned(db) == {DROPPED: 3, DELETED: 3}
    assert users_left(db, "lines_default") == []
    assert users_left(db, partition_of_month(db, 4)) == [1, 2, 2]
    assert db.value("SELECT count(*) FROM retention.partitions WHERE upper_bound > now()") == 6


def test_explain_shows_the_count_that_precedes_a_drop(db):
    make_lines(db)
    rotate_lines(db)
    explained = db.value("SELECT retention.explain_policy('line')")
    assert "'drop_partition'" in explained and "DELETE FROM" in explained
