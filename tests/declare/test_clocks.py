"""Every way to tell when a row expires."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused

UUID7 = "(lpad(to_hex((extract(epoch FROM {}) * 1000)::bigint), 12, '0') || '7abc8def0123456789ab')"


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
        ("integer", "extract(epoch FROM {})", "0", {"clock_unit": "s"}),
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
    purge_as_planned(db, batch_size=1)
    assert ids(db, "events") == [2, 3, 4]


def test_a_date_expires_once_its_whole_day_is_past(db):
    today = "(now() AT TIME ZONE 'America/Lima')::date"
    table(db, "date", f"{today} - 31", f"{today} - 30")
    db.select("set_delete_policy", "p", "events", clock="at", keep="30d", time_zone="America/Lima")
    purge_as_planned(db)
    assert ids(db, "events") == [2]


def test_a_local_time_in_the_repeated_hour_is_not_taken_for_the_earlier_one(db):
    table(db, "timestamp", "'2025-11-02 01:20'")
    zone = "America/New_York"
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 day", time_zone=zone)
    assert own_row(db, "p", as_of="2025-11-03 05:30+00").affected == 0
    assert own_row(db, "p", as_of="2025-11-03 06:30+00").affected == 1


@pytest.mark.parametrize(
    ("clock_type", "arguments", "message"),
    [
        ("timestamp", {}, "needs a time_zone"),
        ("date", {"time_zone": "+05"}, "not the name of a zone"),
        ("date", {"time_zone": "Mars/Olympus"}, "not the name of a zone"),
        ("bigint", {}, "needs a clock_unit"),
        ("uuid", {"clock_unit": "ms"}, "needs a clock_unit"),
        ("timestamptz", {"clock_unit": "ms"}, "takes no clock_unit"),
        ("text", {}, "needs a clock_unit"),
    ],
)
def test_a_clock_that_could_be_misread_is_refused(db, clock_type, arguments, message):
    table(db, clock_type)
    with refused(message):
        db.select("set_delete_policy", "p", "events", clock="at", keep="1 day", **arguments)


@pytest.mark.parametrize(
    ("clock_type", "value", "unit", "message"),
    [
        ("bigint", "extract(epoch FROM now())", "ms", "would date from 1970"),
        ("bigint", "extract(epoch FROM now()) * 1000", "s", "would date from after"),
        ("uuid", "'01234567-89ab-4def-8123-456789abcdef'", "uuidv7", "not a version 7 UUID"),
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
            (7, {ago(31)}, '1000000 years')""")
    policy = {"clock": "at", "keep": "30 days", "row_keep": "wanted"}
    with refused("row_keep needs min_keep"):
        db.select("set_delete_policy", "p", "events", **policy)
    db.select("set_delete_policy", "p", "events", min_keep="7 days", **policy)
    purge_as_planned(db)
    assert ids(db, "events") == [1, 2, 4, 5]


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
