"""What a purge and an erasure do to continuous aggregates, and what doctor says of them."""

import erasing
import psycopg
import pytest
from hypertables import by_user, everyone, readings

pytestmark = pytest.mark.timescaledb
REFRESH = "CALL refresh_continuous_aggregate('daily', NULL, NULL)"


def aggregate(db):
    db.execute("""
        CREATE MATERIALIZED VIEW daily WITH (timescaledb.continuous) AS
        SELECT time_bucket('1 day', at) AS day, user_id, count(*) AS n FROM readings GROUP BY 1, 2
    """)


def findings(db, word):
    return db.rows("SELECT * FROM retention.doctor() WHERE strpos(problem, %s) > 0", word)


@pytest.mark.parametrize("policy", ["set_partition_policy", "set_delete_policy"])
def test_an_aggregate_keeps_its_sums_until_their_times_are_refreshed(db, store, policy):
    readings(db)
    aggregate(db)
    store()
    db.select(policy, "p", "readings", clock="at", keep="1 year")
    db.purge()
    assert by_user(db, "daily") == everyone(4)
    db.execute(REFRESH)
    assert by_user(db, "daily") == everyone(1)


def test_doctor_warns_of_a_refresh_that_reaches_past_the_cutoff(db):
    readings(db)
    aggregate(db)
    db.select("set_partition_policy", "p", "readings", keep="1 year")
    for offset, expected in [(None, 1), ("2 years", 1), ("1 month", 0)]:
        db.execute(
            "SELECT add_continuous_aggregate_policy("
            "'daily', %s::interval, interval '1 day', interval '1 day')",
            offset,
        )
        assert [f.target for f in findings(db, "refresh job")] == ["public.daily"] * expected
        db.execute("SELECT remove_continuous_aggregate_policy('daily')")


def test_doctor_says_how_to_erase_from_an_aggregate(db):
    readings(db)
    aggregate(db)
    erasing.rule(db, "readings", "delete")
    (finding,) = findings(db, "continuous aggregate")
    assert (finding.severity, finding.target) == ("error", "public.daily")
    db.execute(finding.fix)
    assert not findings(db, "continuous aggregate")
    erasing.erase_as_planned(db, 2)
    assert by_user(db, "daily") == everyone(4, but=[2])
    db.execute(REFRESH)
    assert by_user(db, "daily") == everyone(4, but=[2])


def test_doctor_reports_a_retention_job_once_holds_can_reach_its_table(db):
    readings(db, subject=False)
    db.execute("SELECT add_retention_policy('readings', interval '1 year')")
    assert not findings(db, "retention job")
    db.execute("""
        CREATE TABLE devices (id int PRIMARY KEY, owner int);
        INSERT INTO devices SELECT generate_series(0, 9);
        ALTER TABLE readings ADD FOREIGN KEY (user_id) REFERENCES devices ON DELETE CASCADE;
        SELECT retention.set_subject('devices', 'user', 'owner')
    """)
    (finding,) = findings(db, "retention job")
    assert (finding.severity, finding.target) == ("error", "public.readings")
    db.execute(finding.fix)
    assert not findings(db, "retention job")


def test_an_aggregate_gets_a_policy_through_the_table_that_stores_it(db):
    readings(db)
    aggregate(db)
    with pytest.raises(psycopg.errors.WrongObjectType, match="continuous aggregate") as caught:
        db.select("set_partition_policy", "p", "daily", keep="1 year")
    stored_in = caught.value.diag.message_hint.split()[1].rstrip(",")
    db.select("set_partition_policy", "p", stored_in, keep="1 year")
    db.select("set_subject", stored_in, "user", "user_id")
    db.execute("SELECT add_retention_policy('daily', interval '1 year')")
    (finding,) = findings(db, "retention job")
    assert (finding.severity, finding.target) == ("error", "public.daily")
    db.execute(finding.fix)
    db.hold("user", 1)
    db.purge()
    assert by_user(db, "daily") == everyone(1) | {1: 4}
