"""The estimate of the disk that a purge has freed and not returned."""

import pytest

SPACE = "SELECT bytes, free_bytes, reclaim_with FROM retention.inventory"


def settled(db, statement):
    db.execute("SELECT pg_stat_force_next_flush()")
    db.execute(statement)
    return db.rows(SPACE)[0]


@pytest.mark.parametrize(
    ("rows", "width", "policy", "arguments"),
    [(40_000, 200, "delete", {}), (500, 16_000, "clear", {"columns": ["body"]})],
    ids=["rows", "long values"],
)
def test_the_estimate_is_near_what_its_statement_returns(db, rows, width, policy, arguments):
    db.execute(f"""
        CREATE TABLE events (id int PRIMARY KEY, at timestamptz, body text)
            WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off);
        ALTER TABLE events ALTER body SET STORAGE EXTERNAL;
        INSERT INTO events SELECT n, now() - n % 5 * interval '1 year', repeat('x', {width})
        FROM generate_series(1, {rows}) AS n
    """)
    db.select(f"set_{policy}_policy", "old", "events", clock="at", keep="30 days", **arguments)
    full = settled(db, "VACUUM ANALYZE events")
    assert full.free_bytes < full.bytes / 10 and full.reclaim_with is None

    db.purge()

    purged, vacuumed = settled(db, "SELECT"), settled(db, "VACUUM ANALYZE events")
    (finding,) = [f for f in db.select("doctor") if "free inside" in f.problem]
    returned = vacuumed.bytes - settled(db, finding.fix).bytes
    assert purged.free_bytes == pytest.approx(returned, rel=0.15)
    assert vacuumed.free_bytes == pytest.approx(returned, rel=0.15)
    assert db.select("_examine_space") == []


def test_doctor_sees_the_free_space_of_a_table_that_was_never_vacuumed(db):
    db.execute("""CREATE TABLE events (at timestamptz, body text) WITH (autovacuum_enabled = off);
        INSERT INTO events SELECT now() - n % 5 * interval '1 year', repeat('x', 200)
        FROM generate_series(1, 40000) AS n""")
    db.select("set_delete_policy", "old", "events", clock="at", keep="30 days")
    db.purge()
    settled(db, "SELECT")
    assert [f.target for f in db.select("doctor") if "free inside" in f.problem] == [
        "public.events"
    ]
