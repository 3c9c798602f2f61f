"""`exact` also deletes the expired rows of the partition that the cutoff falls inside."""

import pytest
from outcomes import purge_as_planned, refused
from partitioned import DELETED, DROPPED, exists, make_lines, rotate_lines, users_left


@pytest.fixture
def lines(db):
    """One expired partition, and one with two expired rows and a live one."""
    make_lines(db, months=[-9])
    db.execute("""
        CREATE TABLE lines_wide PARTITION OF lines
            FOR VALUES FROM (now() - interval '99 days') TO (now() + interval '1 day');
        INSERT INTO lines (user_id, at) VALUES
            (3, now() - interval '30 days'), (4, now() - interval '15 days'),
            (5, now() - interval '13 days')
    """)
    return db


def test_exact_takes_the_expired_rows_and_keeps_their_partition(lines):
    rotate_lines(lines, exact=True)
    lines.hold("user", 3)
    assert "kept whole" not in lines.plan()[0].note
    states = {n: lines.select("why", "lines", f"user_id = {n}")[0].state for n in (3, 4, 5)}
    assert states == {3: "held", 4: "expired", 5: "not_expired"}
    assert purge_as_planned(lines) == {DROPPED: 3, DELETED: 1}
    assert users_left(lines) == [3, 5]
    assert lines.rows("SELECT state, held FROM retention.status") == [("ok", 1)]


def test_an_emptied_partition_that_has_not_expired_stays(lines):
    rotate_lines(lines, exact=True, keep="1 day")
    lines.purge()
    assert users_left(lines) == []
    assert exists(lines, "lines_wide")


def test_export_lists_the_rows_that_exact_takes(lines):
    rotate_lines(lines, exact=True)
    lines.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    exported = [(row.action, row.data["user_id"]) for row in lines.select("export")]
    assert sorted(exported)[:2] == [("delete", 3), ("delete", 4)]


def test_status_counts_overdue_rows_only_under_exact(lines):
    rotate_lines(lines)
    lines.purge()
    assert lines.value("SELECT overdue_by = '0' FROM retention.status")
    rotate_lines(lines, exact=True, approval="CHG-1")
    assert lines.value("SELECT overdue_by > '15 days' FROM retention.status")


def test_turning_exact_on_needs_an_approval(lines):
    rotate_lines(lines)
    with refused("approval"):
        rotate_lines(lines, exact=True)
