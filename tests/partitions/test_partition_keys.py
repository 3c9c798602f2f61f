"""Keys that are not timestamps, stray values in them, and periods that are not the calendar's."""

import pytest
from outcomes import own_row, purge_as_planned
from partitioned import bounds, exists

# For each kind of key: the bounds of January 2020, a value in it, and one that is no time.
KEYS = {
    "ms": ("bigint", "1577836800000", "1580515200000", "1578000000000", "5000"),
    "yyyymmdd": ("integer", "20200101", "20200201", "20200115", "20191399"),
    "iso8601": ("text", "2020-01", "2020-02-01T00:00:00Z", "2020-01-15T10:00:00Z", "(none)"),
    "ulid": ("text", "01DXF6DT00", "01DZZ0SV00", "01DYH5V9G0" + "Z" * 16, "00"),
    "ULID": (
        "uuid",
        "016f5e66e800" + "0" * 20,
        "016ffe0c0c00" + "0" * 20,
        "016f70000000" + "f" * 20,
        "0" * 31 + "1",
    ),
}


@pytest.mark.parametrize("unit", KEYS)
def test_partitions_rotate_around_a_stray_value_in_the_default_one(db, unit):
    key_type, lower, upper, old, stray = KEYS[unit]
    db.execute(f"""
        CREATE TABLE logs (at {key_type}) PARTITION BY RANGE (at);
        CREATE TABLE logs_default PARTITION OF logs DEFAULT;
        CREATE TABLE logs_old PARTITION OF logs FOR VALUES FROM ('{lower}') TO ('{upper}');
        INSERT INTO logs VALUES ('{old}'), ('{old}'), ('{stray}')""")
    db.select("set_partition_policy", "p", "logs", "30 days", clock_unit=unit, time_zone="UTC")
    assert purge_as_planned(db) == {("p", "public.logs", "drop_partition"): 2}
    assert not exists(db, "logs_old")
    db.select("set_partition_policy", "p", "logs", "30 days", "1 month", 6, unit, "UTC")
    purge_as_planned(db)
    assert db.value("SELECT count(*) FROM logs_default") == 1
    assert sum(row.no_clock for row in db.plan()) == 1
    months = db.rows(
        "SELECT lower_bound = date_trunc('month', now(), 'UTC') AS is_current"
        " FROM retention.partitions WHERE lower_bound IS NOT NULL ORDER BY lower_bound"
    )
    assert [month.is_current for month in months] == [True] + [False] * 6


def test_a_partition_keeps_a_value_that_is_no_time_and_loses_the_others(db):
    db.execute("""
        CREATE TABLE logs (at bigint) PARTITION BY RANGE (at);
        CREATE TABLE logs_old PARTITION OF logs FOR VALUES FROM (MINVALUE) TO (1580515200000);
        INSERT INTO logs VALUES (1578000000000), (1578000000001), (extract(epoch FROM now()))""")
    db.select("set_partition_policy", "p", "logs", keep="30 days", clock_unit="ms")
    purge_as_planned(db)
    assert db.value("SELECT bool_and(at < 1e10) AND count(*) = 1 FROM logs_old")
    assert not own_row(db, "p").affected


def test_a_text_bound_is_spelt_as_its_neighbour_spells_it(db):
    end = db.value("SELECT to_char(now() + interval '1 month', 'YYYY-MM-01\"T00:00:00Z\"')")
    db.execute(f"""
        CREATE TABLE logs (at text) PARTITION BY RANGE (at);
        CREATE TABLE logs_now PARTITION OF logs FOR VALUES FROM (MINVALUE) TO ('{end}')""")
    db.select("set_partition_policy", "p", "logs", "1 year", premake=1, clock_unit="iso8601")
    assert any(bound.startswith(f"FOR VALUES FROM ('{end}')") for bound in bounds(db, "logs"))


@pytest.mark.parametrize(
    ("every", "first_day", "pattern", "expected"),
    [
        ("1 year", "2020-04-01", "MM-DD", {"04-01"}),
        ("1 year", "2020-04-06", "MM-DD", {"04-06"}),
        ("3 months", "2020-02-01", "MM-DD", {"02-01", "05-01", "08-01", "11-01"}),
        ("1 week", "2020-01-05", "Dy", {"Sun"}),
    ],
)
def test_new_partitions_continue_from_the_newest_one(db, every, first_day, pattern, expected):
    db.execute(f"""
        CREATE TABLE ledger (day date) PARTITION BY RANGE (day);
        CREATE TABLE ledger_first PARTITION OF ledger
        FOR VALUES FROM ('{first_day}') TO (date '{first_day}' + interval '{every}')""")
    db.select("set_partition_policy", "p", "ledger", "50 years", every, time_zone="UTC")
    ends = "SELECT to_char(upper_bound AT TIME ZONE 'UTC', %s) FROM retention.partitions"
    assert len(db.column(ends, pattern)) == 7
    assert set(db.column(ends, pattern)) == expected
    db.execute("INSERT INTO ledger VALUES ((now() AT TIME ZONE 'UTC')::date)")
