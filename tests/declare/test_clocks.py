"""Every way to tell when a row expires."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused

UUID7 = "(lpad(to_hex((extract(epoch FROM {}) * 1000)::bigint), 12, '0') || '7abc8def0123456789ab')"

ULID = "(lpad(to_hex((extract(epoch FROM {}) * 1000)::bigint), 12, '0') || repeat('f', 20))"
ULID_TEXT = """(SELECT string_agg(substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ',
    ((extract(epoch FROM {}) * 1000)::bigint >> 5 * n & 31)::int + 1, 1), '' ORDER BY n DESC)
    || repeat('Z', 16) FROM generate_series(0, 9) AS n)"""
ISO = """to_char(({{}}) AT TIME ZONE '{}', 'YYYY-MM-DD"T"HH24:MI:SS.MS"{}"')"""


def table(db, clock_type, *values, indexed=False):
    db.execute(f"CREATE TABLE events (id serial PRIMARY KEY, at {clock_type})")
    for value in values:
        db.execute(f"INSERT INTO events (at) VALUES (({value})::{clock_type})")
    if indexed:
        db.execute("CREATE INDEX ON events (at)")


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(
    ("clock_type", "value", "zero", "arguments"),
    [
        ("timestamptz", "{}", "'epoch'", {}),
        ("timestamptz", "{}", "'-infinity'", {}),
        ("timestamptz", "{}", "'0001-01-01'", {}),
        ("timestamp", "({}) AT TIME ZONE 'Asia/Tokyo'", "'epoch'", {"time_zone": "asia/tokyo"}),
        ("timestamptz", "{}", "to_timestamp(extract(epoch FROM now()) / 1000)", {}),
        ("timestamptz", "{}", "to_timestamp(extract(epoch FROM now()) * 1000)", {}),
        ("integer", "extract(epoch FROM {})", "0", {"clock_unit": "s"}),
        (
            "bigint",
            "extract(epoch FROM {}) * 1e3",
            "extract(epoch FROM now())",
            {"clock_unit": "ms"},
        ),
        (
            "bigint",
            "extract(epoch FROM {})",
            "extract(epoch FROM now()) * 1e3",
            {"clock_unit": "s"},
        ),
        ("uuid", ULID, "'00000001-0000-4000-8000-000000000000'", {"clock_unit": "ulid"}),
        ("text", ULID_TEXT, "'01ARZ3NDEK'", {"clock_unit": "ulid"}),
        (
            "text",
            ISO.format("Etc/GMT+12", "-12:00"),
            "'2020-02-30T00:00Z'",
            {"clock_unit": "iso8601"},
        ),
        ("text", ISO.format("Etc/GMT-14", "+14"), "'2020-01-01 00:00'", {"clock_unit": "iso8601"}),
        (
            "varchar",
            ISO.format("Asia/Tokyo", ""),
            "''",
            {"clock_unit": "iso8601", "time_zone": "Asia/Tokyo"},
        ),
        ("bigint", "extract(epoch FROM {}) * 1e3", "0", {"clock_unit": "ms"}),
        ("bigint", "extract(epoch FROM {}) * 1e6", "-1", {"clock_unit": "US"}),
        ("bigint", "extract(epoch FROM {}) * 1e9", "0", {"clock_unit": "ns"}),
        ("uuid", UUID7, "'00000001-0000-4000-8000-000000000000'", {"clock_unit": "uuidv7"}),
    ],
)
def test_only_a_clock_before_the_cutoff_expires(db, clock_type, value, zero, arguments, indexed):
    old, young = (value.format(f"{ago(30)} {sign} interval '10 minutes'") for sign in "-+")
    table(db, clock_type, old, young, "NULL", zero, indexed=indexed)
    db.execute("SET TimeZone = 'Pacific/Kiritimati'; SET DateStyle = 'ISO, DMY'")
    db.select("set_delete_policy", "p", "events", clock="at", keep="30 days", **arguments)
    assert own_row(db, "p").no_clock == 2
    waiting = db.value("SELECT expires_at - now() FROM retention.why('events', 'id = 2')")
    assert 9 * 60 < waiting.total_seconds() <= 10 * 60 + 1
    purge_as_planned(db, batch_size=1)
    assert ids(db, "events") == [2, 3, 4]


@pytest.mark.parametrize(
    ("clock_type", "value", "unit", "unreadable"),
    [
        ("date", "{}", None, "'1900-01-01'"),
        ("integer", "to_char({}, 'YYYYMMDD')", "yyyymmdd", "20210229"),
        ("text", "to_char({}, 'YYYYMMDD')", "yyyymmdd", "'2020010'"),
        ("text", "to_char({}, 'YYYY-MM-DD')", "iso8601", "'01/02/2020'"),
    ],
)
def test_a_date_expires_once_its_whole_day_is_past(db, clock_type, value, unit, unreadable):
    today = "(now() AT TIME ZONE 'America/Lima')::date"
    table(db, clock_type, value.format(f"{today} - 31"), value.format(f"{today} - 30"), unreadable)
    reading = {"clock_unit": unit, "time_zone": "America/Lima"}
    db.select("set_delete_policy", "p", "events", clock="at", keep="30d", **reading)
    assert own_row(db, "p").no_clock == 1
    purge_as_planned(db)
    assert ids(db, "events") == [2, 3]


@pytest.mark.parametrize(
    ("clock_type", "unit"), [("text", "iso8601"), ("text", "ulid"), ("integer", "yyyymmdd")]
)
def test_an_index_on_the_column_serves_the_cutoff(db, clock_type, unit):
    table(db, clock_type, indexed=True)
    zone = None if unit == "ulid" else "UTC"
    db.select(
        "set_delete_policy", "p", "events", clock="at", keep="1d", clock_unit=unit, time_zone=zone
    )
    scan = db.value(
        "SELECT retention._ask('purge.survey', jsonb_build_object('facts',"
        " retention._facts(p, retention._run_parameters()))) ->> 'ordered_scan'"
        " FROM retention._policy AS p"
    )
    db.execute("SET enable_seqscan = off")
    assert any("Index Cond" in line and "at <" in line for line in db.column(f"EXPLAIN {scan}"))


def test_a_local_time_in_the_repeated_hour_is_not_taken_for_the_earlier_one(db):
    table(db, "timestamp", "'2025-11-02 01:20'")
    zone = "America/New_York"
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 day", time_zone=zone)
    assert own_row(db, "p", as_of="2025-11-03 05:30+00").affected == 0
    assert own_row(db, "p", as_of="2025-11-03 06:30+00").affected == 1


@pytest.mark.parametrize(
    ("clock_type", "value", "unit", "message"),
    [
        ("bigint", "extract(epoch FROM now())", "ms", "would date from 1970"),
        ("bigint", "extract(epoch FROM now()) * 1000", "s", "would date from after"),
        ("uuid", "'01234567-89ab-4def-8123-456789abcdef'", "uuidv7", "not a version 7 UUID"),
        ("bigint", "(extract(epoch FROM interval '1 year') * 1000)::bigint << 22", "ns", "to 1990"),
        ("integer", "20240131", "s", "would date from 1970"),
        ("bigint", "20240131120000", "ms", "would date from after"),
        ("text", "'31/01/2024'", "iso8601", "no ISO 8601 time"),
        ("text", "'01arz3ndektsv4rrffq69g5fav'", "ulid", "not a ULID in upper case"),
    ],
)
def test_an_implausible_unit_is_refused_when_declared_and_at_each_run(
    db, clock_type, value, unit, message
):
    table(db, clock_type)
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 day", clock_unit=unit)
    db.execute(f"INSERT INTO events (at) VALUES ({value})")
    with refused(message):
        db.select("set_delete_policy", "q", "events", clock="at", keep="1 day", clock_unit=unit)
    assert message in own_row(db, "p").note
    with refused(message):
        db.purge()
    assert ids(db, "events") == [1]


@pytest.mark.parametrize(
    ("column", "value", "unit", "message"),
    [
        ("bigint", "(3e11::bigint + n << 22) + (7 << 12) + n % 3", "ns", "a snowflake id"),
        ("bigserial", "1e9 + n", "s", "a serial number"),
        ("bigint", "CASE WHEN n < 9000 THEN 1.6e9 ELSE 1.6e12 END", "s", "after 2500 in most"),
        ("uuid", "overlay(md5(n::text) PLACING '018' FROM 1)::uuid", "uuidv7", "not a version 7"),
    ],
)
def test_an_id_is_refused_even_if_some_or_all_values_fall_in_recent_years(
    db, column, value, unit, message
):
    db.execute(f"CREATE TABLE events (at {column})")
    db.execute(f"INSERT INTO events SELECT {value} FROM generate_series(1, 40000) AS n")
    with refused(message):
        db.select("set_delete_policy", "p", "events", clock="at", keep="1 day", clock_unit=unit)


def test_a_stray_value_stops_nothing_even_when_it_is_all_that_is_left(db):
    table(db, "bigint", 1.6e12, 1.6e12, "extract(epoch FROM now())")
    for _ in range(2):
        db.select("set_delete_policy", "p", "events", clock="at", keep="1 day", clock_unit="ms")
        purge_as_planned(db)
        assert (ids(db, "events"), own_row(db, "p").no_clock) == ([3], 1)


def test_values_that_mean_never_say_nothing_against_the_unit(db):
    table(db, "bigint", 1.6e9, 253402300799, 253402300799, 0, 0)
    db.select("set_delete_policy", "p", "events", expires_at="at", clock_unit="s")
    purge_as_planned(db)
    assert ids(db, "events") == [2, 3, 4, 5]


def test_a_row_expires_at_its_own_time(db):
    table(db, "timestamptz", "now() - interval '1 minute'", "now() + interval '1 hour'", "NULL")
    db.select("set_delete_policy", "p", "events", expires_at="at")
    purge_as_planned(db)
    assert ids(db, "events") == [2, 3]


def test_a_clock_can_be_on_a_child_table(db):
    db.execute(f"""
        CREATE TABLE jobs (id int PRIMARY KEY);
        CREATE TABLE steps (job int REFERENCES jobs ON DELETE CASCADE, at timestamptz);
        INSERT INTO jobs VALUES (1), (2), (3);
        INSERT INTO steps VALUES (1, {ago(50)}), (2, {ago(50)}), (2, {ago(1)})""")
    clock = "(SELECT max(at) FROM steps WHERE job = t.id)"
    db.select("set_delete_policy", "p", "jobs", clock=clock, keep="30 days")
    db.execute("SET search_path = ''")
    purge_as_planned(db)
    assert ids(db, "public.jobs") == [2, 3]


def test_a_rows_own_period_is_clamped_between_the_bounds(db):
    db.execute(f"""
        CREATE TABLE events (id int, at timestamptz, wanted interval);
        INSERT INTO events VALUES
            (1, {ago(5)}, '1 day'), (2, {ago(8)}, '-1 day'), (3, {ago(20)}, '15 days'),
            (4, {ago(20)}, '25 days'), (5, {ago(20)}, NULL), (6, {ago(31)}, NULL),
            (7, {ago(31)}, '1000000 years'), (8, {ago(29)}, '0'), (9, {ago(31)}, '0')""")
    policy = {"clock": "at", "keep": "30 days", "row_keep": "wanted"}
    with refused("row_keep needs min_keep"):
        db.select("set_delete_policy", "p", "events", **policy)
    db.select("set_delete_policy", "p", "events", min_keep="7 days", **policy)
    for own in "id = 2", "id = 8":
        period = f"SELECT expires_at - at FROM retention.why('events', %s), events WHERE {own}"
        assert db.value(period, own).days == 30
    purge_as_planned(db)
    assert ids(db, "events") == [1, 2, 4, 5, 8]


def test_a_policy_kept_as_long_as_others_follows_the_longest_with_overrides(db):
    table(db, "timestamptz", ago(15), ago(25), ago(45))
    db.execute("CREATE TABLE other (at timestamptz)")
    for name, keep in ("a", "10 days"), ("b", "20 days"):
        db.select("set_delete_policy", name, "other", clock="at", keep=keep)
    db.select("set_delete_policy", "p", "events", clock="at", keep_as_long_as=["a", "b"])
    assert own_row(db, "p").affected == 2
    purge_as_planned(db, keep={"a": "40 days"})
    assert ids(db, "events") == [1, 2]
    with refused("kept as long as itself"):
        db.select("set_delete_policy", "a", "other", clock="at", keep_as_long_as=["p"])
    with refused('policy "p" is kept as long as policy "a"'):
        db.select("drop_policy", "a")


def test_a_zone_that_lets_texts_without_an_offset_expire_needs_an_approval(db):
    db.execute("CREATE TABLE visits AS SELECT text '2020-01-01T00:00:00Z' AS at")
    policy = {"clock": "at", "keep": "30 days", "clock_unit": "iso8601"}
    db.select("set_delete_policy", "p", "visits", **policy)
    with refused("approval"):
        db.select("set_delete_policy", "p", "visits", time_zone="UTC", **policy)
