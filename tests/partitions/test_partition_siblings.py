"""Partitions that are dropped together, or whose fate a sibling decides."""

import pytest
from outcomes import purge_as_planned
from partitioned import (
    DELETED,
    DROPPED,
    add_lines,
    add_month,
    add_notes,
    make_lines,
    month,
    rotate_lines,
    users_left,
)


def drops_by_transaction(db):
    return db.column(
        "SELECT count(DISTINCT partition) FROM retention.audit WHERE action = 'drop_partition'"
        " GROUP BY purged_at ORDER BY purged_at"
    )


def test_small_partitions_go_twenty_to_a_transaction_and_a_large_one_alone(db):
    make_lines(db, months=range(-27, -2))
    db.execute(f"""
        ALTER TABLE lines_ago5 SET (fillfactor = 10);
        INSERT INTO lines (user_id, at) SELECT 1, {month(-5)} FROM generate_series(1, 20000)
    """)
    rotate_lines(db)
    assert purge_as_planned(db) == {DROPPED: 20075}
    assert drops_by_transaction(db) == [20, 2, 1, 2]


def test_a_pinned_partition_keeps_none_of_those_that_would_have_gone_with_it(db):
    make_lines(db, months=[-5, -4, -3])
    add_lines(db, -4, [7])
    rotate_lines(db)
    db.hold("user", 7)
    assert purge_as_planned(db) == {DROPPED: 6, DELETED: 3}
    assert users_left(db) == [7]


@pytest.mark.parametrize("declared_on", ["lines", "lines_ago4"])
def test_partitions_that_go_together_are_each_audited_under_their_own_subjects(db, declared_on):
    make_lines(db, months=[-5, -4, -3])
    db.execute("TRUNCATE lines")
    add_lines(db, -4, [7, 7])
    add_lines(db, -3, [8])
    rotate_lines(db)
    db.select("set_subject", declared_on, "team", "user_id * 10")
    db.purge()
    assert drops_by_transaction(db) == [3]
    assert db.rows("SELECT partition, subject_id, affected FROM retention.audit ORDER BY 1") == [
        ("public.lines_ago3", "8", 1),
        ("public.lines_ago4", "7", 2),
        ("public.lines_ago5", None, 0),
    ]
    of_team = "SELECT partition, affected FROM retention.audit_of('team', %s)"
    assert db.rows(of_team, "70") == [("public.lines_ago4", 2)]
    assert db.rows(of_team, "80") == ([("public.lines_ago3", 1)] if declared_on == "lines" else [])


@pytest.mark.parametrize("kept_by", ["table", "subject", "minimum", "view"])
def test_what_is_declared_on_one_partition_keeps_it_among_others_that_go(db, kept_by):
    make_lines(db, months=[-5, -4, -3])
    rotate_lines(db)
    if kept_by == "table":
        db.execute("TRUNCATE lines_ago4")
        db.select("place_table_hold", "lines_ago4", reason="case", actor="legal")
    elif kept_by == "subject":
        db.select("set_subject", "lines_ago4", "team", "user_id")
        db.hold("team", 1)
    elif kept_by == "minimum":
        db.select("set_minimum", "tax", "lines_ago4", clock="at", keep="7 years")
    else:
        db.execute("CREATE VIEW of_one_month AS TABLE lines_ago4")
    purge_as_planned(db)
    left = "SELECT relname::text FROM pg_class WHERE relname ~ '^lines_ago.$'"
    assert db.column(left) == ["lines_ago4"]


def test_partitions_that_a_key_refers_to_go_one_to_a_transaction(db):
    make_lines(db, months=[-4, -3])
    add_notes(db, "", where="false")
    rotate_lines(db)
    db.purge()
    assert drops_by_transaction(db) == [1, 1]


@pytest.mark.parametrize("held_by", ["table", "subject", "owner"])
def test_a_hold_on_a_sibling_keeps_the_child_that_both_partitions_own(db, held_by):
    make_lines(db, months=[-3, 0])
    db.execute("""
        CREATE TABLE teams AS SELECT generate_series(1, 2) AS id;
        ALTER TABLE teams ADD PRIMARY KEY (id);
        CREATE TABLE pairs (old bigint, old_at timestamptz, new bigint, new_at timestamptz,
            FOREIGN KEY (old, old_at) REFERENCES lines (id, at) ON DELETE CASCADE,
            FOREIGN KEY (new, new_at) REFERENCES lines (id, at) ON DELETE CASCADE);
        INSERT INTO pairs SELECT a.id, a.at, b.id, b.at
        FROM lines_ago3 AS a JOIN lines_in0 AS b USING (user_id) WHERE user_id = 1""")
    rotate_lines(db)
    if held_by == "table":
        db.select("place_table_hold", "lines_in0", reason="case", actor="legal")
    elif held_by == "subject":
        db.select("set_subject", "lines_in0", "team", "user_id")
        db.hold("team", 1)
    else:
        db.execute(
            "ALTER TABLE lines_in0 ADD FOREIGN KEY (user_id) REFERENCES teams ON DELETE CASCADE"
        )
        db.select("set_subject", "teams", "team", "id")
        db.hold("team", 1)
    purge_as_planned(db)
    assert users_left(db, "lines_ago3") == [1]


def test_a_held_owner_in_a_sibling_is_seen_where_the_table_is_itself_a_partition(db):
    db.execute("""
        CREATE TABLE world (id bigserial, user_id int, at timestamptz) PARTITION BY LIST (user_id);
        CREATE TABLE lines PARTITION OF world (UNIQUE (id, at)) DEFAULT PARTITION BY RANGE (at);
        CREATE TABLE pairs (old bigint, old_at timestamptz, new bigint, new_at timestamptz,
            FOREIGN KEY (old, old_at) REFERENCES lines (id, at) ON DELETE CASCADE,
            FOREIGN KEY (new, new_at) REFERENCES lines (id, at) ON DELETE CASCADE)""")
    for offset, user in ((-3, 7), (0, 42)):
        add_month(db, offset)
        add_lines(db, offset, [user])
    db.execute("INSERT INTO pairs SELECT a.id, a.at, b.id, b.at FROM lines_ago3 a, lines_in0 b")
    rotate_lines(db)
    db.hold("user", 42)
    assert purge_as_planned(db) == {}
