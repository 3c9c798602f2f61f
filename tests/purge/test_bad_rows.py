"""One row that cannot go stops no other, and is never passed over in silence."""

import psycopg
import pytest
from outcomes import ago, ids, refused

RAISING = """CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
    CREATE TRIGGER fail BEFORE DELETE ON events FOR EACH ROW WHEN ({}) EXECUTE FUNCTION fail();"""
INDEX = "CREATE INDEX ON events (at);"


def events(db, more="", rows=40, partitioned=False):
    partitions = """PARTITION BY HASH (id);
        CREATE TABLE e0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE e1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1)"""
    db.execute(f"""CREATE TABLE events (id int PRIMARY KEY, at timestamptz, n text, k int)
            {partitions if partitioned else ""};
        INSERT INTO events SELECT i, {ago(40)} + i / 3 * interval '1s',
            CASE i WHEN 17 THEN '' ELSE '1' END, i / 2 FROM generate_series(1, {rows}) AS i;
        {more}""")


def expire(db, **more):
    db.select("set_delete_policy", "p", "events", **{"clock": "at", "keep": "30 days", **more})


def stuck(db):
    return db.value("SELECT stuck FROM retention._policy_state WHERE policy = 'p'")


CHECKED = """CREATE TABLE notes (id int REFERENCES events ON DELETE SET NULL, n int,
        CHECK (id IS NOT NULL OR n <> 17)); INSERT INTO notes SELECT id, id FROM events;"""
FAULTS = {
    "cast": ({}, {"only_if": "n::int > 0"}, "22P02", [17]),
    "cast_under_index": ({"more": INDEX}, {"only_if": "n::int > 0"}, "22P02", [17]),
    "cast_in_partitions": ({"partitioned": True}, {"only_if": "n::int > 0"}, "22P02", [17]),
    "cast_in_clock": ({}, {"clock": "at + n::int * interval '1s'"}, "22P02", [17]),
    "cast_in_group": ({}, {"only_if": "n::int > 0", "group_by": "k"}, "22P02", [16, 17]),
    "trigger": ({"more": RAISING.format("old.id = 17") + INDEX}, {}, "P0001", [17]),
    "check": ({"more": CHECKED}, {}, "23514", [17]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_row_stays_alone_and_fails_the_run(db, fault):
    table, rule, sqlstate, staying = FAULTS[fault]
    events(db, **table)
    expire(db, **rule)
    with refused(sqlstate):
        db.purge(batch_size=25)
    assert (ids(db, "events"), stuck(db)) == (staying, len(staying))
    assert db.rows("SELECT state, last_success FROM retention.status") == [("failing", None)]
    db.execute("INSERT INTO events VALUES (99, now(), '1', 99)")
    found = {row.row_key: row for row in db.select("why", "events", "id IN (17, 99)")}
    assert [found[f"id = {n}"].state for n in (17, 99)] == ["stuck", "not_expired"]
    assert sqlstate in found["id = 17"].reason
    db.execute("UPDATE events SET at = now(), n = '1'")
    db.purge()
    assert (stuck(db), db.value("SELECT state FROM retention.status")) == (0, "ok")


@pytest.mark.parametrize(
    ("more", "rule", "staying"),
    [
        (RAISING.format("old.id = 3"), {}, [3, 9, 19, 20]),
        ("", {"only_if": "n::int > 0"}, [9, *range(10, 21)]),
    ],
)
def test_a_bad_version_stops_no_other_key(db, more, rule, staying):
    events(db, more + "UPDATE events SET k = id / 10", rows=20)
    db.select("set_delete_policy", "p", "events", keep_newest=1, per="k", order_by="id", **rule)
    with refused('policy "p" failed'):
        db.purge()
    assert ids(db, "events") == staying


def test_a_trigger_that_keeps_rows_is_no_success(db):
    events(
        db,
        """CREATE FUNCTION soft() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN UPDATE events SET n = NULL WHERE id = OLD.id; RETURN NULL; END';
        CREATE TRIGGER soft BEFORE DELETE ON events FOR EACH ROW EXECUTE FUNCTION soft()""",
    )
    expire(db)
    db.purge()
    run = db.value("SELECT retention.last_run()")
    assert (run["outcome"], run["policies"][0]["outcome"], stuck(db)) == ("stopped", "deferred", 40)
    (status,) = db.rows("SELECT state, last_success, problem FROM retention.status")
    assert status[:2] == ("behind", None) and "trigger" in status.problem
    assert db.audited() == {("p", "public.events", "trigger"): 40}


def test_a_row_that_outlasts_the_timeout_starves_neither_its_neighbours_nor_later_policies(db):
    events(
        db,
        """CREATE TABLE later AS TABLE events;
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(60); RETURN OLD; END';
        CREATE TRIGGER stall BEFORE DELETE ON events FOR EACH ROW WHEN (old.id = 2)
            EXECUTE FUNCTION stall()""",
        rows=5,
    )
    expire(db)
    db.select("set_delete_policy", "q", "later", clock="at", keep="30 days")
    db.select("configure", batch_target="50 ms")
    db.execute("SET statement_timeout = '1500ms'")
    # It takes three runs, unless the machine is so busy that the timeout strikes elsewhere.
    for _ in range(8):
        with pytest.raises(psycopg.Error) as failure:
            db.purge()
        if failure.value.sqlstate != "57014":
            break
    db.execute("RESET statement_timeout")
    assert "outlasts statement_timeout at ctid (0,2)" in str(failure.value)
    assert (ids(db, "events"), ids(db, "later"), stuck(db)) == ([2], [], 1)
    assert db.select("why", "events", "ctid = '(0,2)'")[0].state == "stuck"
    db.execute("DROP TRIGGER stall ON events")
    db.purge()
    assert (ids(db, "events"), stuck(db)) == ([], 0)
