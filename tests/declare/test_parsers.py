"""Properties of the parsers that the project wrote, with PostgreSQL as the judge."""

import re
from datetime import UTC, datetime

import psycopg
import pytest
from database import Database
from hypothesis import example, given, settings
from hypothesis import strategies as st
from psycopg.rows import tuple_row
from retention_planner.base.errors import TOO_LARGE, Refusal
from retention_planner.base.sql import identifier
from retention_planner.model import expression as expressions
from retention_planner.model import period as periods
from retention_planner.model import plan_id as tokens


def cases(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def joined(*pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def accepted(parse, *arguments):
    """The result, or None for a refusal. Any other exception fails the test."""
    try:
        return parse(*arguments)
    except Refusal:
        return None


@pytest.fixture(scope="module")
def server(cluster):
    with Database.created(cluster, "parsers") as database:
        database.execute("SET timezone = 'UTC'")
        yield database


UNITS = [
    ["ms", "msecs", "millisecond"],
    ["s", "sec", "seconds"],
    ["min", "minutes"],
    ["h", "hr", "Hours"],
    ["d", "day", "DAYS"],
    ["w", "weeks"],
    ["mon", "months"],
    ["y", "yrs", "year"],
]
COUNTS = st.integers(1, 400)
MOMENTS = st.datetimes(datetime(1990, 1, 1), datetime(2110, 1, 1), timezones=st.just(UTC))
PERIODS = st.builds(
    periods.Period, st.integers(0, 1200), st.integers(0, 10**6).map(lambda n: n * 999_001)
).filter(str)


@st.composite
def written_periods(draw):
    if draw(st.booleans()):
        units = draw(st.lists(st.sampled_from(UNITS), min_size=1, max_size=4, unique_by=str))
        space = draw(st.sampled_from(["", " ", "\t "]))
        return " ".join(f"{draw(COUNTS)}{space}{draw(st.sampled_from(u))}" for u in units)
    date, time = (
        "".join(f"{draw(COUNTS)}{unit}" for unit in units if draw(st.booleans()))
        for units in ("YMWD", "HMS")
    )
    return f"P{date}T{time}" if time else f"P{date or '1.5D'}"


def same_interval(server, period, text):
    """Equal as intervals, and in months too: PostgreSQL takes a month to equal 30 days."""
    return server.value(
        "SELECT i = %s::interval AND extract(year FROM i) * 12 + extract(month FROM i) = %s"
        " FROM CAST(%s AS interval) AS i",
        str(period),
        period.months,
        text,
    )


@cases(300)
@given(written_periods(), MOMENTS)
@example("1 month", datetime(2024, 3, 31, tzinfo=UTC))
@example("1 year 1 day", datetime(2024, 2, 29, tzinfo=UTC))
def test_a_period_means_what_postgresql_takes_it_to(server, text, moment):
    period = periods.parse_period(text)
    assert same_interval(server, period, text)
    assert period.before(moment) == server.value("SELECT %s - %s::interval", moment, text)


@cases(1500)
@given(joined(*"0123.-+:, ", "60", "p", "t", "m", "d", "h", "s", "y", "w", "mon", " ago", most=7))
@example("1.5 years")
@example("1.01:02:03")
@example("1d 1.01:02:03")
@example("1,5d")
@example("1d,5h")
def test_no_text_is_read_as_another_period_than_postgresql_reads(server, text):
    if period := accepted(periods.parse_period, text):
        assert period.months > 0 or period.milliseconds > 0
        try:
            assert same_interval(server, period, text.strip().upper())
        except psycopg.DataError:
            # A few more spellings are allowed here, but each number has a unit of its own.
            assert not re.search(r"[0-9][-+, ]+[0-9]|\.[0-9]+:", text)


@cases(200)
@given(PERIODS)
def test_a_period_survives_printing_here_and_in_postgresql(server, period):
    assert periods.parse_period(str(period)) == period
    assert periods.parse_period(server.value("SELECT %s::interval::text", str(period))) == period


@cases(150)
@given(st.integers(1, 130), st.integers(0, 130), st.integers(-4, 4))
@example(60, 0, -1)
def test_a_period_can_be_shorter_exactly_if_it_is_on_some_day(server, months, fewer, days):
    fewer = min(fewer, months - 1)
    one = periods.parse_period(f"{months} months")
    other = periods.parse_period(f"{fewer} months {round((months - fewer) * 30.44) + days} days")
    for new, old in ((one, other), (other, one)):
        assert new.can_be_shorter_than(old) == server.value(
            "SELECT bool_or(day - %s::interval > day - %s::interval)"
            " FROM generate_series(timestamp '2027-01-01', '2035-01-01', '1 day') AS day",
            str(new),
            str(old),
        )


@cases(300)
@given(st.text(max_size=30))
def test_any_text_gets_an_answer_or_a_refusal(text):
    for parse in (periods.parse_period, tokens.read_plan_id, expressions.column_names):
        accepted(parse, text)
    accepted(expressions.checked_expression, text, "only_if")


NAMES = st.text("abc", min_size=1, max_size=2)
PLANS = st.fixed_dictionaries(
    {
        "basis": NAMES,
        "keep": st.dictionaries(NAMES, st.sampled_from(["7 days", "1 year"]), max_size=2),
        "selected": st.none() | st.lists(NAMES, max_size=3),
    }
)
TIMES, HORIZONS = st.integers(0, 2**55), st.integers(0, 2**59)


@cases(200)
@given(TIMES, HORIZONS, PLANS, PLANS)
def test_a_plan_id_fits_its_own_plan_and_no_other(as_of, horizon, plan, other):
    plan_id = tokens.issue_plan_id(as_of, horizon, **plan)
    assert tokens.read_plan_id(plan_id) == {"as_of": as_of, "horizon": horizon}
    tokens.check_plan_id(f" {plan_id.upper()}\r\n", **plan)
    for name, value in other.items():
        is_same = value == plan[name]
        if name == "selected":
            is_same = plan[name] is None or (value is not None and {*value} == {*plan[name]})
        if is_same:
            tokens.check_plan_id(plan_id, **plan | {name: value})
        else:
            with pytest.raises(Refusal, match="no longer applies"):
                tokens.check_plan_id(plan_id, **plan | {name: value})


@cases(300)
@given(TIMES, HORIZONS, PLANS, st.data())
def test_a_mistyped_plan_id_is_refused(as_of, horizon, plan, data):
    plan_id = tokens.issue_plan_id(as_of, horizon, **plan)
    start = data.draw(st.integers(0, len(plan_id)))
    end = start + data.draw(st.integers(0, 2))
    mistyped = plan_id[:start] + data.draw(st.text("019af-x", max_size=2)) + plan_id[end:]
    if mistyped != plan_id:
        with pytest.raises(Refusal):
            tokens.check_plan_id(mistyped, **plan)


# Openings of strings, names and comments, each with closings that may or may not close it.
QUOTES = {
    "'": ["'", "\\'", "''"],
    "E'": ["'", "\\'", "\\\\'", "''", "'\n'\\'", "' --\n'\\'"],
    "U&'": ["'", "\\'"],
    "N'": ["'", "\\'"],
    "$$": ["$$", "$"],
    "$é$": ["$é$", "$$", "$É$"],
    "'' /*": ["*/", "/* */", "/*/", "/**/*/"],
    "'' --": ["\n", "\r", "\f", "\u2028"],
    "(SELECT '' AS \"": ['")', '\\")', '"")'],
    "(SELECT '' AS a$$": [")", "$$)"],
}
WAYS_OUT = ["", ")", "(", ";", ") || (''", "), (''", "); SELECT (''", " || '')) --", "'", '"']


@st.composite
def nearly_expressions(draw):
    """Text that is valid often, and whose parentheses hide wherever a scanner could go wrong."""

    def operand(opening):
        inside, after = draw(st.sampled_from(WAYS_OUT)), draw(st.sampled_from([""] * 20 + WAYS_OUT))
        return opening + inside + draw(st.sampled_from(QUOTES[opening])) + after

    openings = draw(st.lists(st.sampled_from(list(QUOTES)), min_size=1, max_size=3))
    return draw(st.sampled_from([" || ", "||\n", "\n"])).join(map(operand, openings))


def parsed(server, expression):
    """PostgreSQL's reading of it, and its complaint if it has none."""
    try:
        with server.connection.transaction(force_rollback=True):
            # Binary results need the extended protocol, which takes only a single statement.
            server.connection.execute(f"CREATE VIEW v AS SELECT {expression} AS a", binary=True)
            return server.value("SELECT pg_get_viewdef('v')"), ""
    except psycopg.Error as error:
        return None, error.diag.message_primary


@cases(1200)
@given(nearly_expressions() | joined(*"()';\"$\\\n e1", "--", "/*", "*/", "||", "E'", most=8))
@example("'') || (''")
@example("''); SELECT (''")
@example("E'\\'")
@example("E'\\'' ) || ( '\\'")
@example("E''\n'\\' || ' ) || ( '\\' || '")
def test_what_passes_the_check_stays_inside_its_parentheses(server, text):
    if checked := accepted(expressions.checked_expression, text, "only_if"):
        meaning, complaint = parsed(server, f"({checked})")
        assert not re.search("multiple commands|unterminated", complaint)
        # Text that closed the parenthesis would meet a bracket here.
        assert meaning is None or parsed(server, f"ARRAY[{checked}]")[0]


@cases(600)
@given(nearly_expressions())
@example("'a'\n'b'")
@example("E'a' -- and\n'\\''")
def test_a_single_expression_passes_the_check_with_its_meaning(server, text):
    if parsed(server, f"ARRAY[{text}\n]")[0]:
        checked = expressions.checked_expression(text, "only_if")
        assert parsed(server, f"({checked})") == parsed(server, f"({text}\n)")


@cases(150)
@given(st.lists(st.text("aZé É\"',.$1", min_size=1, max_size=4), min_size=1, max_size=3), st.data())
def test_a_list_of_columns_is_read_as_postgresql_reads_it(server, names, data):
    bare = [name for name in names if re.fullmatch(r"[aZéÉ][aZéÉ$1]*", name)]
    spelt = [n if n in bare and data.draw(st.booleans()) else identifier(n) for n in names]
    cursor = server.connection.cursor(row_factory=tuple_row)
    cursor.execute("SELECT " + ", ".join(f"1 AS {name}" for name in spelt))
    assert expressions.column_names(" ,\n".join(spelt)) == [c.name for c in cursor.description]


def test_input_past_a_limit_is_refused_before_it_is_scanned():
    longest = "1" + " " * (expressions.MAX_LENGTH - 1)
    assert expressions.checked_expression(longest, "clock").strip() == "1"
    with pytest.raises(Refusal, match="longer than 20000 characters") as refusal:
        expressions.checked_expression("')" + longest[1:], "clock")
    assert refusal.value.sqlstate == TOO_LARGE
    assert expressions.column_names("a" + " " * expressions.MAX_LENGTH + ", b") is None
    with pytest.raises(Refusal, match="longer than 100 characters"):
        periods.parse_period("1d" * 10**6)
    assert periods.parse_period("1000 years").months == 12_000
    for text in ("1000 years 1 ms", "365001 days", "9" * 90 + "d"):
        with pytest.raises(Refusal, match="longer than 1000 years"):
            periods.parse_period(text)
    with pytest.raises(Refusal, match="is not a plan id") as refusal:
        tokens.read_plan_id("f" * 10**6)
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize(
    "piece", ["E''\n", "E'\\", "''\n'", "' --\n", "/*", "$a", "(", '"""', "1d "]
)
def test_the_longest_input_that_invites_backtracking_is_refused(piece):
    """A pattern that backtracked over these would never finish."""
    text = "E'" + piece * (expressions.MAX_LENGTH // len(piece) - 4) + " ("
    assert accepted(expressions.checked_expression, text, "clock") is None
    assert accepted(periods.parse_period, (piece * 100)[:99] + "!") is None
