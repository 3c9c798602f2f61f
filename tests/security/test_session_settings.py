"""Settings that change how SQL is read or printed, in the session that calls."""

import pytest
from outcomes import ago, ids, purge_as_planned, refused

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
SETTINGS = [
    "standard_conforming_strings = off",
    "quote_all_identifiers = on",
    "array_nulls = off",
    "transform_null_equals = on",
    "IntervalStyle = sql_standard; SET DateStyle = 'ISO, DMY'; SET bytea_output = escape",
]


@pytest.fixture(params=SETTINGS, ids=lambda setting: setting.split()[0])
def odd(db, request):
    """A new session, since a function's text is read on its first call."""
    db.execute(f"""
        CREATE EXTENSION citext;
        CREATE TABLE sessions (id int, who citext, device text, at timestamptz DEFAULT {ago(40)});
        INSERT INTO sessions VALUES (1, 'james', 'a'), (2, 'jame', '{UUID}'), (3, 'jame', 'c')""")
    session = db.session()
    session.execute(f"SET {request.param}")
    return session


def declare(session):
    session.select("set_subject", "sessions", "user", "who")
    session.select("set_subject", "sessions", "device", "device")
    session.select("set_delete_policy", "sessions", "sessions", clock="at", keep="30 days")


def test_holds_bind_and_names_keep_their_spelling(db, odd):
    declare(odd)
    odd.hold("user", " james ")
    odd.hold("device", UUID.upper())
    assert purge_as_planned(odd) == {("sessions", "public.sessions", "delete"): 1}
    assert ids(db, "sessions") == [1, 2]
    assert db.select("verify_audit") == odd.select("verify_audit") == []
    assert [row.state for row in odd.rows("SELECT state FROM retention.status")] == ["ok"]


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: setting.split()[0])
def test_the_extension_is_the_same_whatever_the_settings_of_its_installer(db, setting):
    settings = "SELECT proname, proconfig FROM pg_proc WHERE proconfig IS NOT NULL ORDER BY 1, 2"
    before = db.rows(settings)
    db.session().execute(
        f"SET {setting}; DROP EXTENSION pg_retention; CREATE EXTENSION pg_retention"
    )
    assert db.rows(settings) == before


def test_a_pause_stops_everything(odd):
    declare(odd)
    odd.select("pause", reason="stop")
    with refused("purging is paused"):
        odd.purge()


def test_our_own_tables_take_no_policy(odd):
    with refused("belongs to PostgreSQL or to pg_retention"):
        odd.select("set_delete_policy", "h", "retention._hold", clock="placed_at", keep="1 day")
