"""The calendar, the bounds parser and the names, with no database."""

import math
import uuid
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from retention_planner.base.errors import Refusal
from retention_planner.model.time_key import Key, zone_named
from retention_planner.partitions.bounds import parse_bounds
from retention_planner.partitions.layout import read_layout
from retention_planner.partitions.names import claim_name

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)

# Days on which the clocks changed: at night, at midnight, by half an hour, by a whole day.
CHANGES = [
    ("UTC", "2024-02-29"),
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/New_York", "2026-11-01"),
    ("America/Sao_Paulo", "2017-10-15"),
    ("America/Sao_Paulo", "2018-02-18"),
    ("America/Havana", "2026-11-01"),
    ("America/Asuncion", "2023-10-01"),
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Antarctica/Troll", "2026-10-25"),
    ("Asia/Kathmandu", "2026-12-31"),
    ("Pacific/Apia", "2011-12-30"),
]
KINDS = ["timestamptz", "timestamp", "date", "s", "ms", "us", "ns", "uuidv7", "ulid", "ulid_uuid"]
DAY_KINDS = ["date", "yyyymmdd", "iso8601"]
KINDS += DAY_KINDS[1:]
HOURS = ["1 hour", "2 hours", "5 hours", "12 hours", "36 hours"]
DAYS = ["1 day", "3 days", "1 week", "2 weeks", "1 month", "5 months", "1 quarter", "1 year"]


def instant(moment):
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def layout(kind="timestamptz", zone="UTC", every="1 month", premake=5, bounds=()):
    facts = {"kind": kind, "time_zone": zone, "every": every, "premake": premake, "exact": False}
    facts["grows_by_itself"] = False
    return read_layout({**facts, "bounds": list(bounds), "oids": list(range(len(bounds)))})


def printed(key, lower, upper):
    return f"FOR VALUES FROM ({key.literal(lower)}) TO ({key.literal(upper)})"


@st.composite
def policies(draw):
    zone, day = draw(st.sampled_from(CHANGES))
    kind = draw(st.sampled_from(KINDS))
    every = draw(st.sampled_from(DAYS if kind in DAY_KINDS else HOURS * 2 + DAYS))
    minutes = draw(st.integers(-2000, 2000) | st.integers(-(10**7), 10**7))
    return (kind, zone, every, draw(st.integers(1, 40))), instant(
        f"{day}T00Z"
    ) + minutes * 60 * 10**6


@seeded
@given(policies())
def test_periods_start_with_the_current_one_touch_and_have_their_own_names(drawn):
    policy, now = drawn
    table = layout(*policy)
    periods = table.missing(now)
    assert len(periods) == table.premake + 1
    assert periods[0].lower <= table.key.at(now) < periods[0].upper
    assert all(a.lower < a.upper == b.lower for a, b in pairwise(periods))
    assert len({p.label for p in periods}) == len(periods)


@seeded
@given(policies(), st.integers(0, 3000))
def test_a_later_run_finds_the_same_periods(drawn, minutes):
    policy, now = drawn
    table = layout(*policy)
    earlier, later = table.wanted(now), table.wanted(now + minutes * 60 * 10**6)
    shared = (max(earlier[0].lower, later[0].lower), min(earlier[-1].upper, later[-1].upper))
    within = lambda periods: [p for p in periods if p.upper > shared[0] and p.lower < shared[1]]  # noqa: E731
    assert within(earlier) == within(later)


@seeded
@given(policies(), st.lists(st.fractions(-1, 2, max_denominator=60), unique=True, max_size=12))
def test_new_partitions_fill_exactly_what_existing_ones_leave(drawn, cuts):
    policy, now = drawn
    empty = layout(*policy)
    first, last = empty.wanted(now)[0].lower, empty.wanted(now)[-1].upper
    edges = sorted({first + int(cut * (last - first)) for cut in cuts})
    existing = list(zip(edges[::2], edges[1::2], strict=False))
    bounds = [printed(empty.key, *pair) for pair in existing]

    new = [(s.lower, s.upper) for s in layout(*policy, bounds=bounds).missing(now)]

    assert all(first <= lower < upper <= last for lower, upper in new)
    ranges = sorted(r for r in existing + new if r[1] > first and r[0] < last)
    assert ranges[0][0] <= first and ranges[-1][1] >= last
    assert all(a[1] == b[0] for a, b in pairwise(ranges))
    filled = layout(*policy, bounds=bounds + [printed(empty.key, *pair) for pair in new])
    assert filled.missing(now) == []
    assert filled.covered_until(now) >= last


@seeded
@given(policies(), st.integers(0, 3000))
def test_the_partition_that_holds_the_cutoff_has_not_expired(drawn, minutes):
    policy, now = drawn
    empty = layout(*policy)
    table = layout(
        *policy, bounds=[printed(empty.key, s.lower, s.upper) for s in empty.wanted(now)]
    )
    cutoff = now + minutes * 60 * 10**6
    current = empty.wanted(cutoff)[0]
    older = [p for p in table.partitions if p.upper <= current.lower]
    assert set(table.expired(cutoff)) <= set(older)
    # A wall-clock key needs the repeated hours of an autumn night to have passed twice.
    slack = 2 * 3600 * 10**6 if policy[0] == "timestamp" else 0
    assert set(table.expired(cutoff + slack)) >= set(older)


def test_a_day_runs_from_midnight_to_midnight_in_the_zone():
    table = layout(zone="Europe/Berlin", every="1 day", premake=1)
    day = table.wanted(instant("2026-03-29T12:00Z"))[0]
    assert day.label == "2026_03_29"
    assert day.lower == instant(datetime(2026, 3, 29, tzinfo=ZoneInfo("Europe/Berlin")))
    assert day.upper - day.lower == 23 * 3600 * 10**6


@pytest.mark.parametrize(
    ("every", "start"),
    [("1 week", "2026-08-17"), ("1 quarter", "2026-07-01"), ("P1Y", "2026-01-01")],
)
def test_weeks_quarters_and_years_start_with_the_calendar(every, start):
    assert layout(every=every).wanted(instant("2026-08-20T10Z"))[0].lower == instant(f"{start}T00Z")


@pytest.mark.parametrize(
    "every", ["30 minutes", "90 min", "13 months", "2 years", "1 month 1 day", "1", "1m", "0 days"]
)
def test_a_period_off_the_calendar_is_refused(every):
    with pytest.raises(Refusal):
        layout(every=every)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("timestamptz", "'1970-01-01 00:00:01.5+00'", 1_500_000),
        ("timestamp", "'-infinity'", -math.inf),
        ("timestamp", "MINVALUE", -math.inf),
        ("date", "'0001-12-31 BC'", -math.inf),
        ("date", "'12000-01-01'", math.inf),
        ("s", "'-5'", -5),
        ("s", "1700000000", 1700000000),
        ("uuidv7", f"'{uuid.UUID(int=7)}'", 7),
    ],
)
def test_bounds_are_read_as_postgresql_prints_them(kind, text, value):
    assert parse_bounds(f"FOR VALUES FROM ({text}) TO (MAXVALUE)", kind) == (value, math.inf)


@seeded
@given(st.sampled_from(KINDS), st.sampled_from(CHANGES), st.integers(0, 2**57))
def test_a_bound_reads_back_as_it_was_written(kind, change, moment):
    key = Key(kind, zone_named(change[0]))
    value = key.at(moment)
    assert parse_bounds(printed(key, value, value + 1), kind) == (value, value + 1)


@seeded
@given(st.sampled_from(KINDS), st.text() | st.text("0123456789-: .+'BC", max_size=30))
@example("timestamptz", "'2026-01-01 00:00:00+01'")
@example("date", "'01/02/2026'")
@example("date", "'2026-02-30'")
def test_other_text_is_refused_or_is_a_number(kind, text):
    try:
        lower, _ = parse_bounds(f"FOR VALUES FROM ({text}) TO (MAXVALUE)", kind)
    except Refusal as refusal:
        assert "cannot read" in refusal.message
    else:
        assert isinstance(lower, int) or math.isinf(lower)
        assert ":00+01" not in text and "/" not in text


@seeded
@given(st.lists(st.text("aé表😀_", min_size=1, max_size=15), min_size=2, max_size=4, unique=True))
def test_long_parents_get_distinct_names_that_fit(endings):
    parents = [("x" * 63 + end).encode()[-63:].decode() for end in endings]
    names = {claim_name(p, label, set()) for p in parents for label in ("2026_01", "2026_02")}
    assert len(names) == 2 * len(parents)
    assert all(len(name.encode()) <= 63 for name in names)
