"""A policy is behind if most of its rows lack their clock, unless it says that they may."""

import pytest
from command import run
from running import count, let_pass, states

MEANT = "only_if =>"
# One row in five is young, one is old, and the others have no clock. None has a `never`.
JOBS = """
    CREATE TABLE jobs (id int PRIMARY KEY, state text, due timestamptz, never timestamptz,
        zeroed timestamptz NOT NULL, ms bigint NOT NULL, iso text, args jsonb, body text);
    CREATE TABLE steps (job_id int, at timestamptz);
    INSERT INTO jobs SELECT i, 'done', at, NULL, coalesce(at, 'epoch'),
        coalesce(extract(epoch FROM at) * 1000, 0), coalesce(to_json(at) #>> '{}', ''),
        jsonb_build_object('s', extract(epoch FROM at)::bigint), 'secret'
    FROM generate_series(1, 20) AS i,
        LATERAL (SELECT CASE i % 5 WHEN 0 THEN now() WHEN 1 THEN '2020-01-01' END) AS s (at);
    INSERT INTO steps SELECT id, due FROM jobs WHERE due IS NOT NULL"""
KEEP = {"keep": "30 days"}
POLICIES = {
    "column": {"clock": "due", **KEEP},
    "filter": {"clock": "due", "only_if": "state = 'done' OR id < 0 -- finished", **KEEP},
    "expiry": {"expires_at": "due + interval '1 day'"},
    "placeholder": {"clock": "zeroed", **KEEP},
    "zero": {"clock": "ms", "clock_unit": "ms", **KEEP},
    "empty text": {"clock": "iso", "clock_unit": "iso8601", **KEEP},
    "json": {"clock": "(args ->> 's')::bigint", "clock_unit": "s", **KEEP},
    "subquery": {"clock": "(SELECT max(s.at) FROM steps AS s WHERE s.job_id = t.id)", **KEEP},
    "group": {"clock": "due", "group_by": "id", **KEEP},
    "newest": {"clock": "due", "keep_newest": 1, "order_by": "id", **KEEP},
    "clear": {"clock": "due", "columns": ["body"], "set_to": {"state": "'gone'"}, **KEEP},
}


def declare(db, table="jobs", **arguments):
    kind = "clear" if "columns" in arguments else "delete"
    db.select(f"set_{kind}_policy", table, table, **arguments)


def stall(db, policy="jobs"):
    """Assert that status and doctor give the same cause, and return doctor's finding."""
    (status,) = db.rows("SELECT * FROM retention.status WHERE policy = %s", policy)
    assert (status.state, "in most rows" in status.problem) == ("behind", True), status
    (found,) = [row for row in db.select("doctor") if "in most rows" in row.problem]
    assert (found.severity, found.problem) == ("error", status.problem)
    return found


@pytest.mark.parametrize("arguments", POLICIES.values(), ids=POLICIES)
def test_a_clock_that_is_not_set_fails_from_the_declaration_until_it_is_meant(db, arguments):
    db.execute(JOBS)
    declare(db, **arguments)
    found = stall(db)
    assert db.notices == [found.problem]
    db.notices.clear()
    db.execute(found.fix)
    db.purge()
    assert states(db) == {"jobs": "ok"}
    assert "in most rows" not in "".join(db.notices)
    assert db.value("SELECT count(body) FROM jobs") == 16


@pytest.mark.parametrize("kind", ["column", "placeholder", "subquery", "clear"])
def test_rows_without_a_clock_that_come_later_show_after_a_purge(db, kind):
    db.execute(JOBS + "; CREATE TABLE later AS TABLE jobs; DELETE FROM jobs WHERE due IS NULL")
    declare(db, **POLICIES[kind])
    db.execute("INSERT INTO jobs SELECT * FROM later WHERE id = 2")
    db.purge()
    assert db.rows("SELECT state, no_clock FROM retention.status") == [("ok", 1)]
    db.execute("INSERT INTO jobs SELECT * FROM later WHERE due IS NULL AND id > 2")
    db.purge()
    assert MEANT in stall(db).fix


def test_another_clock_mends_it_too_and_the_shell_agrees(db):
    db.execute(JOBS)
    declare(db, clock="never", only_if="state = 'done'", **KEEP)
    db.purge()
    metrics = run(db, "status", "--prometheus", status=1).out
    assert f'pg_retention_healthy{{database="{db.name}"}} 0' in metrics
    assert 't."never" IS NOT NULL' in run(db, "doctor", status=1).out
    declare(db, clock="coalesce(due, now())", only_if="state = 'done'", approval="A", **KEEP)
    assert states(db) == {"jobs": "waiting"}


def test_they_show_when_no_purge_comes(db):
    db.execute("CREATE TABLE jobs (at timestamptz)")
    declare(db, clock="at", **KEEP)
    db.purge()
    db.execute("INSERT INTO jobs VALUES (NULL)")
    let_pass(db, "2 days")
    assert stall(db)


@pytest.mark.parametrize(("only_if", "state"), [("id > 0", "ok"), ("is_deleted", "behind")])
def test_a_mark_of_deletion_may_be_null_unless_the_filter_says_that_the_row_is_due(
    db, only_if, state
):
    db.execute("""
        CREATE TABLE jobs AS SELECT 1 AS id, NULL::timestamptz AS "deletedAt", true is_deleted""")
    declare(db, clock='"deletedAt"', only_if=only_if, **KEEP)
    db.purge()
    assert states(db) == {"jobs": state}


def test_held_rows_do_not_count_and_those_under_a_minimum_do(db):
    db.execute(JOBS)
    db.select("set_subject", "jobs", "state", "state")
    db.select("set_minimum", "tax", "jobs", clock="due", keep="1 day")
    hold = db.hold("state", "done")
    declare(db, clock="due", **KEEP)
    db.purge()
    assert states(db) == {"jobs": "ok"}
    db.release(hold)
    db.purge()
    assert stall(db)


@pytest.mark.parametrize("filler", ["", "WITH (fillfactor = 10)"], ids=["small", "large"])
def test_one_row_without_a_clock_in_each_group(db, filler):
    # A group's rows lie far apart, so that a sample of blocks has only one of each.
    db.execute(f"""
        CREATE TABLE jobs (run int NOT NULL, at timestamptz, pad char(300) DEFAULT '') {filler};
        INSERT INTO jobs SELECT i % 200, CASE WHEN i > 200 THEN timestamptz '2020-01-01' END
        FROM generate_series(1, 3000) AS i""")
    declare(db, clock="at", group_by="run", **KEEP)
    db.purge()
    assert "group" in stall(db).problem
    db.execute("UPDATE jobs SET at = now() WHERE at IS NULL AND run > 20")
    db.purge()
    assert states(db) == {"jobs": "ok"}


def test_a_few_rows_that_pass_the_filter_of_a_large_table(db):
    # Each row has a block of its own, and no sample has the three that are done.
    db.execute("""
        CREATE TABLE jobs (id int, is_done bool, at timestamptz, pad char(800))
            WITH (fillfactor = 10);
        INSERT INTO jobs SELECT i, false, now(), '' FROM generate_series(1, 2000) AS i;
        CREATE TABLE unseen AS SELECT id FROM jobs
            EXCEPT SELECT id FROM jobs TABLESAMPLE SYSTEM (25) REPEATABLE (0) LIMIT 3""")
    declare(db, clock="at", only_if="is_done", **KEEP)
    db.execute("UPDATE jobs SET is_done = true, at = NULL WHERE id IN (TABLE unseen)")
    db.purge()
    assert stall(db)


@pytest.mark.parametrize("group_by", [None, "id"])
def test_the_rows_that_went_lately_count_as_having_a_clock(db, group_by):
    db.execute("""
        CREATE TABLE jobs (id int NOT NULL, at timestamptz, pad char(800) DEFAULT '')
            WITH (fillfactor = 10);
        INSERT INTO jobs SELECT i, CASE WHEN i % 3 > 0 THEN timestamptz '2020-01-01' END
        FROM generate_series(1, 900) AS i""")
    declare(db, clock="at", group_by=group_by, **KEEP)
    db.purge()
    assert (count(db, "jobs"), states(db)) == (300, {"jobs": "ok"})
    late_at = db.value("SELECT late_at FROM retention._found_stall")
    db.purge()
    assert db.value("SELECT late_at FROM retention._found_stall") == late_at
    db.execute("INSERT INTO jobs SELECT generate_series(901, 1500)")
    db.purge()
    assert stall(db)


@pytest.mark.parametrize(
    "arguments",
    [
        {"clock": "zeroed", "group_by": "id, never", "only_if": "ms > 0", **KEEP},
        {"keep_newest": 1, "per": "never", "order_by": "id"},
        {"keep_newest": 1, "order_by": "due"},
    ],
    ids=["group_by", "per", "order_by"],
)
def test_a_key_that_is_null_in_most_rows(db, arguments):
    db.execute(JOBS)
    declare(db, **arguments)
    db.purge()
    db.execute(stall(db).fix)
    assert "behind" not in states(db).values()


def test_a_subquery_that_no_index_serves_is_left_to_the_first_purge(db):
    db.execute(JOBS + "; SET seq_page_cost = 100000")
    declare(db, **POLICIES["subquery"])
    assert (db.notices, states(db)) == ([], {"jobs": "waiting"})
    db.purge()
    assert stall(db)


def test_rows_without_a_key_in_the_default_partition(db):
    db.execute("""
        CREATE TABLE jobs (id int, at timestamp) PARTITION BY RANGE (at);
        CREATE TABLE rest PARTITION OF jobs DEFAULT""")
    db.select("set_partition_policy", "jobs", "jobs", keep="30 days", time_zone="UTC")
    db.execute("INSERT INTO jobs VALUES (1, now()), (2, now()), (3, NULL)")
    db.purge()
    assert states(db) == {"jobs": "ok"}
    db.execute("INSERT INTO jobs VALUES (4, NULL), (5, NULL)")
    db.purge()
    assert stall(db)
    db.select("set_partition_policy", "jobs", "jobs", keep="31 days", time_zone="UTC")
    assert "in most rows" in db.notices[-1]
    db.execute(stall(db).fix)
    db.purge()
    assert (count(db, "jobs"), set(states(db).values())) == (5, {"ok"})
