"""The SQL for clocks, periods and session settings, with no database."""

import re
from datetime import UTC, date, datetime, timedelta

import pytest
from retention_planner.model.clock import TIMESTAMP, TIMESTAMPTZ, Clock
from retention_planner.model.expression import Expression, conjuncts
from retention_planner.model.period import parse_period
from retention_planner.model.policy import own_period
from retention_planner.model.session_settings import may_have_been_misread

CUTOFF = datetime(2024, 3, 1, 2, 30, tzinfo=UTC)


def clock(type_name, unit=None, zone=None):
    return Clock(Expression("t.at", type_name), unit, zone)


@pytest.mark.parametrize(
    ("kept_as", "constant"),
    [
        (clock(TIMESTAMPTZ), "timestamptz '2024-03-01 02:30:00+00'"),
        (clock(TIMESTAMP, zone="Asia/Tokyo"), "timestamp '2024-03-01 11:30:00'"),
        (clock("date", zone="America/Lima"), "date '2024-02-29'"),
        (clock("integer", "s"), "1709260200"),
        (clock("bigint", "ns"), "1709260200000000000"),
        (clock("integer", "yyyymmdd", "America/Lima"), "20240229"),
        (clock("text", "yyyymmdd", "UTC"), "'20240301'"),
        (clock("uuid", "uuidv7"), f"'{1709260200000:012x}{'0' * 20}'"),
    ],
)
def test_the_cutoff_is_converted_and_the_column_is_left_bare_for_its_index(kept_as, constant):
    assert kept_as.before(CUTOFF).startswith(f"(t.at < {constant} AND ")


def test_a_ulid_is_spelt_as_in_its_specification():
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=1469918176385)
    assert clock("text", "ulid").constant(moment) == f"'01ARYZ6S41{'0' * 16}'"


def test_a_cutoff_in_the_repeated_hour_takes_the_earlier_reading():
    first_time_round = datetime(2025, 11, 2, 5, 30, tzinfo=UTC)
    local = clock(TIMESTAMP, zone="America/New_York")
    assert local.constant(first_time_round) == "timestamp '2025-11-02 00:30:00'"


def test_a_number_is_a_time_only_from_1990_to_2500():
    assert clock("bigint", "s").missing == (
        "(t.at IS NULL OR t.at < 631152000 OR t.at >= 16725225600)"
    )


def test_exactly_the_days_that_exist_are_read_as_yyyymmdd():
    pattern = re.compile(re.search(r"~ '(.*)'", clock("integer", "yyyymmdd", "UTC").missing)[1])
    first = date(1971, 1, 1)
    days = {f"{first + timedelta(n):%Y%m%d}" for n in range((date(2500, 1, 1) - first).days)}
    written = (f"{y}{m:02}{d:02}" for y in range(1960, 2510) for m in range(14) for d in range(33))
    assert set(filter(pattern.match, written)) == days


def test_a_costly_clock_is_computed_once_for_a_row():
    costly = Clock(Expression("(SELECT at FROM other)", "bigint", reads=["other"]), "s", None)
    for sql in costly.before(CUTOFF), costly.missing, costly.as_time:
        assert sql.count("FROM other") == 1


@pytest.mark.parametrize(
    ("period", "cutoff"),
    [("1 month", "2024-02-29"), ("1 year 1 month", "2023-02-28"), ("31 days", "2024-02-29")],
)
def test_a_period_that_ends_in_a_shorter_month_takes_its_last_day(period, cutoff):
    moment = parse_period(period).before(datetime(2024, 3, 31, tzinfo=UTC))
    assert clock("date", zone="UTC").constant(moment) == f"date '{cutoff}'"


def test_a_rows_own_period_of_zero_or_less_is_the_longest():
    assert own_period(Expression("t.own", "interval")) == (
        "least(nullif(greatest(t.own, interval '0'), interval '0'), interval '1000 years')"
    )


def test_an_expression_switches_a_setting_and_then_puts_it_back():
    stored = {"sql": "((t.x)::date)", "type": "date", "switches": {"DateStyle": "ISO, DMY"}}
    sql = Expression.of(stored).sql
    assert sql.index("'ISO, DMY'") < sql.index("(t.x)::date") < sql.index("'ISO, MDY'")


@pytest.mark.parametrize(
    ("sql", "parts"),
    [
        ("(((t.a = 1) AND (t.b = ' AND ')))", ["(t.a = 1)", "(t.b = ' AND ')"]),
        ("((((t.a = 1) AND t.b) OR t.c))", ["(((t.a = 1) AND t.b) OR t.c)"]),
    ],
)
def test_a_condition_splits_only_at_its_own_and(sql, parts):
    assert conjuncts(sql) == parts


@pytest.mark.parametrize(
    ("sql", "column", "zone", "expected"),
    [
        ("((t.x)::date)", "text", "UTC", True),
        ("(((t.x ->> 'at'::text))::timestamp with time zone)", "jsonb", None, True),
        ("((t.x)::date)", TIMESTAMPTZ, "Asia/Tokyo", True),
        ("((t.x)::date)", TIMESTAMPTZ, "UTC", False),
        ("((t.x)::date)", TIMESTAMP, "Asia/Tokyo", False),
        ("((t.x < now()))", TIMESTAMP, None, True),
        ("(date_trunc('day'::text, t.x))", TIMESTAMPTZ, None, True),
        ("(to_timestamp(t.x, 'YYYY-MM-DD HH24:MI'::text))", "text", None, True),
        ("(to_timestamp(((t.x / 1000))::double precision))", "bigint", None, False),
        ("((t.x < (now() - '1 day'::interval)))", TIMESTAMPTZ, None, False),
        ("((t.x < '2020-01-01'::date))", "date", None, False),
        ("((t.x = '(a)::date'::text))", "text", None, False),
    ],
)
def test_an_expression_with_no_stored_settings_is_judged_by_its_text(sql, column, zone, expected):
    assert may_have_been_misread(sql, "boolean", {"x": column}, False, zone) is expected
