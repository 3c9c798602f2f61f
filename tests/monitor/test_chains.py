"""A live row keeps the expired rows behind it, and for ever if the chain goes on growing."""

import pytest
from running import states


def readings(db, count):
    """One every 20 days, each of which refers to the one before."""
    db.execute(f"""
        CREATE TABLE readings (id int PRIMARY KEY, at timestamptz, prev int REFERENCES readings);
        INSERT INTO readings SELECT n, now() - ({count} - n) * interval '20 days', nullif(n - 1, 0)
        FROM generate_series(1, {count}) AS n""")
    db.select("set_delete_policy", "readings", "readings", clock="at", keep="30 days")


def chain_findings(db):
    return [row for row in db.select("doctor") if "refer to each other" in row.problem]


def test_a_chain_that_outlives_twice_its_period_is_a_stall(db):
    readings(db, 9)
    db.purge()
    assert states(db) == {"readings": "behind"}
    (found,) = chain_findings(db)
    assert found.severity == "error"
    db.execute(found.fix.replace(");", ", approval => 'CHG-1');"))
    db.purge()
    assert db.column("SELECT id FROM readings ORDER BY id") == [8, 9]
    assert states(db) == {"readings": "ok"}


@pytest.mark.parametrize("reason", ["short", "minimum"])
def test_a_chain_that_may_yet_end_or_has_to_stay_is_none(db, reason):
    readings(db, 4 if reason == "short" else 9)
    if reason == "minimum":
        db.select("set_minimum", "tax", "readings", clock="at", keep="7 years")
    db.purge()
    assert (states(db), chain_findings(db)) == ({"readings": "ok"}, [])
