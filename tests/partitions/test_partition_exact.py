"""`exact` also deletes the expired rows of the partition that the cutoff falls inside."""

import pytest
from outcomes import purge_as_planned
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
