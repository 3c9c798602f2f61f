"""An expression means what it meant in the session that declared it, whoever runs the purge."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused

LOS_ANGELES, TOKYO = "America/Los_Angeles", "Asia/Tokyo"


def local(hours_ago, zone):
    return f"((now() - interval '{hours_ago} hours') AT TIME ZONE '{zone}')::text"


def author(db, **settings):
    session = db.session()
    for name, value in settings.items():
        session.execute("SELECT set_config(%s, %s, false)", name, value)
    return session


@pytest.mark.parametrize("by_argument", [True, False])
@pytest.mark.parametrize("clock", ["at::timestamptz", "parsed(at)", "(TABLE newest)"])
def test_a_local_time_in_text_is_read_in_the_declared_zone(db, clock, by_argument):
    db.execute(f"""
        CREATE TABLE events (id int, at text);
        INSERT INTO events VALUES (1, {local(23, LOS_ANGELES)}), (2, {local(25, LOS_ANGELES)});
        CREATE FUNCTION inner_cast(text) RETURNS timestamptz IMMUTABLE RETURN $1::timestamptz;
        CREATE FUNCTION parsed(text) RETURNS timestamptz IMMUTABLE RETURN inner_cast($1);
        CREATE TABLE copies AS TABLE events;
        CREATE VIEW times AS SELECT id, at::timestamptz FROM copies""")
    clock = clock.replace("TABLE newest", "SELECT at FROM times WHERE id = t.id")
    session = author(db, TimeZone=TOKYO if by_argument else LOS_ANGELES)
    zone = LOS_ANGELES if by_argument else None
    session.select("set_delete_policy", "p", "events", clock=clock, keep="1 day", time_zone=zone)
    purge_as_planned(db)
    assert ids(db, "events") == [1]


@pytest.mark.parametrize(
    ("settings", "column", "values", "only_if"),
    [
        ({"DateStyle": "ISO, DMY"}, "text", "'01/02/03', '02/01/03'", "x::date = '2003-02-01'"),
        ({"DateStyle": "ISO, MDY"}, "text", "'01/02/03', '02/01/03'", "x::date = '2003-01-02'"),
        ({"DateStyle": "ISO, DMY"}, "date", "'2003-02-01', '2003-01-02'", "x = '01/02/03'"),
        (
            {"TimeZone": TOKYO},
            "timestamptz",
            "'2020-01-01 16:00Z', '2020-01-02 16:00Z'",
            "extract(day FROM x) = 2 AND id > 0",
        ),
        (
            {"TimeZone": TOKYO},
            "timestamp",
            "'2020-01-01 09:00', '2020-01-01 00:00'",
            "x = timestamptz '2020-01-01 00:00Z'",
        ),
        ({"IntervalStyle": "iso_8601"}, "interval", "'1 day', '2 days'", "concat(x) = 'P1D'"),
        ({"bytea_output": "escape"}, "bytea", "'a', 'b'", "x::text = 'a'"),
        ({"extra_float_digits": "-14"}, "float8", "0.11, 0.2", "x::text = '0.1'"),
        (
            {"default_text_search_config": "simple"},
            "text",
            "'the', 'cat'",
            "to_tsvector(x) @@ 'the'::tsquery",
        ),
    ],
    ids=lambda value: "".join(value) if isinstance(value, dict) else "",
)
def test_a_condition_selects_the_rows_that_it_did_for_its_author(
    db, settings, column, values, only_if
):
    db.execute(f"""CREATE TABLE events AS
        SELECT id::int, x, {ago(9)} AS at
        FROM unnest(ARRAY[{values}]::{column}[]) WITH ORDINALITY AS v (x, id)""")
    session = author(db, **settings)
    assert session.column(f"SELECT id FROM events WHERE {only_if}") == [1]
    session.select("set_delete_policy", "p", "events", clock="at", keep="1 day", only_if=only_if)
    db.execute("SET default_text_search_config = english; BEGIN")
    assert own_row(db, "p").affected == 1
    db.execute("COMMIT")
    purge_as_planned(db)
    assert ids(db, "events") == [2]


def test_one_statement_serves_declarations_from_three_zones(db):
    """A parent, a child under its own policy, and a subject, with the audit still in UTC."""
    db.execute(f"""
        CREATE TABLE parents (id int PRIMARY KEY, at text, day text);
        CREATE TABLE children (id int REFERENCES parents ON DELETE CASCADE, at text);
        INSERT INTO parents SELECT id, {local(25, TOKYO)}, '0' || id || '/12/2020'
        FROM generate_series(1, 3) AS id;
        INSERT INTO parents VALUES (4, {local(23, TOKYO)}, '04/12/2020');
        INSERT INTO children VALUES (1, {local(25, LOS_ANGELES)}), (2, {local(23, LOS_ANGELES)})""")
    for table, zone in ("parents", TOKYO), ("children", LOS_ANGELES):
        author(db, TimeZone=zone).select(
            "set_delete_policy", table, table, clock="at::timestamptz", keep="1 day"
        )
    author(db, DateStyle="German, DMY").select("set_subject", "parents", "day", "day::date")
    db.hold("day", "2020-12-03")
    purge_as_planned(db, batch_size=1)
    assert ids(db, "parents") == [2, 3, 4]
    audited = "SELECT subject_id FROM retention.audit WHERE target = 'public.parents'"
    assert db.column(audited) == ["2020-12-01"]


def test_a_link_matches_as_declared_and_its_plain_part_can_still_be_joined_on(db):
    db.execute(f"""
        CREATE TABLE parents (id int, day date, at timestamptz DEFAULT {ago(9)});
        CREATE TABLE children (id int, parent int, day text);
        INSERT INTO parents VALUES (1, '2003-02-01');
        INSERT INTO children VALUES (1, 1, '01/02/03'), (2, 1, '02/01/03')""")
    match = "c.parent = p.id AND c.day::date = p.day"
    author(db, DateStyle="ISO, DMY").select("set_link", "parents", "children", "delete", match)
    db.select("set_link", "parents", "children", "delete", match)
    assert db.value("SELECT compiled -> 'unaffected' FROM retention._link") == ["(c.parent = p.id)"]
    db.select("set_delete_policy", "p", "parents", clock="at", keep="1 day")
    purge_as_planned(db)
    assert ids(db, "children") == [2]


def test_a_replacement_is_converted_to_its_columns_type_as_declared(db):
    db.execute(f"""CREATE TABLE people AS SELECT {ago(9)} AS at, current_date AS born,
        'x' AS note, ARRAY[current_date] AS days, '01/02/03' AS written""")
    set_to = {"born": "'01/02/03'", "days": "ARRAY[written::date]", "note": "'01/02/03'"}
    author(db, DateStyle="ISO, DMY").select(
        "set_clear_policy", "p", "people", clock="at", keep="1 day", set_to=set_to
    )
    purge_as_planned(db)
    assert db.rows("SELECT born::text, days::text, note FROM people") == [
        ("2003-02-01", "{2003-02-01}", "01/02/03")
    ]


def test_a_rows_own_period_and_expiry_time_are_read_as_declared(db):
    db.execute(f"""
        CREATE TABLE events (id int, at timestamptz DEFAULT {ago(9)}, period text, ends text);
        INSERT INTO events (id, period, ends) VALUES
            (1, '-1 2:00:00', {local(-1, LOS_ANGELES)}),
            (2, '-20 1:00:00', {local(1, LOS_ANGELES)})""")
    session = author(db, IntervalStyle="sql_standard", TimeZone=LOS_ANGELES)
    session.select("set_delete_policy", "ends", "events", expires_at="ends::timestamptz")
    assert own_row(db, "ends").affected == 1
    own = {"clock": "at", "keep": "1 year", "min_keep": "1 hour", "row_keep": "-period::interval"}
    session.select("set_delete_policy", "own", "events", approval="A", **own)
    wait = "SELECT (expires_at - at)::text FROM retention.why('events', 'id = 1'), events"
    assert db.value(f"{wait} WHERE policy = 'own' AND id = 1") == "1 day 02:00:00"


def test_declaring_again_keeps_the_meaning_until_a_new_approval_changes_it(db):
    db.execute(
        "CREATE TABLE events AS SELECT 1 AS id, '2020-01-01'::timestamptz AS at, '01/02/03' x"
    )
    policy = {
        "clock": "at",
        "keep": "1 day",
        "only_if": "x::date = '01/02/2003' AND x::date > '2003-01-20'",
    }
    author(db, DateStyle="ISO, DMY").select(
        "set_delete_policy", "p", "events", approval="A", **policy
    )
    for approval in None, "A":
        db.select("set_delete_policy", "p", "events", approval=approval, **policy)
        assert 'under DateStyle "ISO, DMY"' in db.notices.pop()
    assert own_row(db, "p").affected == 1
    assert db.column("SELECT change FROM retention.policy_history WHERE name = 'p'") == ["set"]
    with refused("needs an approval"):
        db.select(
            "set_delete_policy", "p", "events", **policy | {"only_if": f"({policy['only_if']})"}
        )
    db.select("set_delete_policy", "p", "events", approval="B", **policy)
    assert own_row(db, "p").affected == 0


def test_a_cast_whose_settings_are_not_stored_removes_nothing(db):
    db.execute("CREATE TABLE events AS SELECT 1 AS id, '01/02/03' AS day")
    db.select("set_delete_policy", "p", "events", "day::date", "1 day", time_zone="UTC")
    db.execute("UPDATE retention._policy SET compiled = compiled #- '{clock,declared_under}'")
    with refused("must be declared again"):
        db.purge()
    assert ids(db, "events") == [1]


def test_a_subject_declared_again_in_other_words_goes_on_finding_its_rows(db):
    db.execute(f"CREATE TABLE events AS SELECT {ago(9)} AS at, '01/02/03' AS day")
    author(db, DateStyle="ISO, DMY").select("set_subject", "events", "day", "day::date")
    db.hold("day", "2003-02-01")
    db.select("set_subject", "events", "day", "CAST(day AS date)")
    db.select("set_delete_policy", "p", "events", clock="at", keep="1 day")
    assert own_row(db, "p").held == 1


@pytest.mark.parametrize(
    "clock",
    [
        "coalesce(at, seen)",
        "to_timestamp((body ->> 'ms')::bigint / 1000)",
        "day AT TIME ZONE 'UTC'",
        "to_date(body ->> 'day', 'DD/MM/YY')::timestamp AT TIME ZONE 'UTC'",
    ],
)
def test_an_expression_that_no_setting_changes_is_left_for_an_index_to_serve(db, clock):
    db.execute("CREATE TABLE events (at timestamptz, seen timestamptz, day timestamp, body jsonb)")
    author(db, TimeZone=TOKYO, DateStyle="ISO, DMY").select(
        "set_delete_policy", "p", "events", clock=clock, keep="1 day"
    )
    assert "set_config" not in db.value("SELECT retention.explain_policy('p')")
