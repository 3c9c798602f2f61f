"""Row policies, keys and erasure on hypertables, and the reports about them."""

import re
from pathlib import Path

import erasing
import forms
import psycopg
import pytest
from archived import restore
from hypertables import USERS, audit_by_user, by_user, chunks, compress, everyone, readings
from outcomes import purge_as_planned
from refusals import assert_stopped, refused
from running import operator, states

pytestmark = pytest.mark.timescaledb
OLD = "id <= 300"


def expire(db, table="readings", **named):
    db.select("set_delete_policy", "p", table, **{"clock": "at", "keep": "1 year", **named})


def with_users(db, action):
    readings(db, subject=False)
    db.execute(f"{USERS} ALTER TABLE readings ADD FOREIGN KEY (user_id) REFERENCES users {action}")


def test_a_delete_policy_is_audited_under_the_hypertable(db, store):
    readings(db)
    is_compressed = store()
    expire(db, only_if="user_id < 5")
    db.hold("user", 1)
    purge_as_planned(db, batch_size=17)
    assert db.audited() == {("p", "public.readings", "delete"): 120}
    assert audit_by_user(db) == dict.fromkeys([0, 2, 3, 4], 30)
    assert by_user(db, where=OLD) == everyone(30, but=[0, 2, 3, 4])
    assert chunks(db) == [is_compressed] * 4
    assert db.rows("SELECT state, held FROM retention.status") == [("ok", 30)]


def test_a_clear_policy_and_its_undoing(db, store):
    readings(db)
    db.execute("ALTER TABLE readings ADD PRIMARY KEY (id, at); CREATE SCHEMA cold")
    is_compressed = store()
    db.select("set_clear_policy", "p", "readings", clock="at", keep="1 year", columns=["body"])
    db.select("set_archive", "p", schema="cold", keep="10 years")
    db.hold("user", 1)
    purge_as_planned(db)
    assert by_user(db, where="body IS NULL") == everyone(30, but=[1])
    restore(db, run_id=db.value("SELECT max(run_id) FROM retention.audit"))
    assert not by_user(db, where="body IS NULL")
    assert chunks(db) == [is_compressed] * 4


def test_a_group_waits_for_its_row_in_another_chunk(db, store):
    readings(db)
    db.execute("DELETE FROM readings WHERE id > 300 AND user_id < 3")
    is_compressed = store()
    expire(db, group_by="user_id")
    db.hold("user", 1)
    purge_as_planned(db)
    assert audit_by_user(db) == {0: 30, 2: 30}
    assert chunks(db) == [is_compressed] * 4


def test_keep_newest_ranks_across_chunks(db, store):
    readings(db)
    is_compressed = store()
    db.select("set_delete_policy", "p", "readings", keep_newest=15, per="user_id", order_by="id")
    purge_as_planned(db)
    assert by_user(db, where="id > 250") == by_user(db) == everyone(15)
    assert chunks(db) == [is_compressed] * 4


@pytest.mark.parametrize("action", ["cascade", "set_null", "no_action"])
def test_a_key_from_a_hypertable(db, store, action):
    with_users(db, f"ON DELETE {action.replace('_', ' ')}")
    db.execute("DELETE FROM readings WHERE user_id = 0")
    db.select("set_subject", "readings", "reading", "id")
    is_compressed = store()
    expire(db, "users", clock="left_at")
    db.hold("reading", 101)
    purge_as_planned(db)
    goes = action != "no_action"
    assert db.column("SELECT id FROM users WHERE id < 3 ORDER BY 1") == ([1] if goes else [1, 2])
    assert (by_user(db)[1], 2 in by_user(db)) == (40, not goes)
    assert db.audited().get(("p", "public.readings", action)) == (40 if goes else None)
    assert chunks(db) == [is_compressed] * 4


def test_held_children_stay_when_their_parent_becomes_a_hypertable(db):
    db.execute("""
        CREATE TABLE readings (id int, at timestamptz NOT NULL, PRIMARY KEY (id, at));
        INSERT INTO readings SELECT n, '2020-01-15' FROM generate_series(1, 100) AS n
    """)
    expire(db)
    db.execute("""
        SELECT create_hypertable('readings', 'at', migrate_data => true);
        CREATE TABLE notes (id int, at timestamptz, customer int,
                            FOREIGN KEY (id, at) REFERENCES readings ON DELETE CASCADE);
        INSERT INTO notes SELECT id, at, id % 10 FROM readings;
        SELECT retention.set_subject('notes', 'customer', 'customer')
    """)
    db.hold("customer", 1)
    purge_as_planned(db)
    assert db.audited() == {
        ("p", "public.readings", "delete"): 90,
        ("p", "public.notes", "cascade"): 90,
    }
    assert db.column("SELECT customer FROM notes JOIN readings USING (id, at)") == [1] * 10


@pytest.mark.parametrize("has_own_rule", [True, False])
def test_an_erasure_reaches_every_chunk(db, store, has_own_rule):
    with_users(db, "ON DELETE CASCADE")
    db.execute("DELETE FROM readings WHERE user_id = 2 AND id <= 100")
    is_compressed = store()
    for table in ["users", "readings"][: 1 + has_own_rule]:
        erasing.rule(db, table, "delete")
    db.hold("user", 1)
    erasing.erase_as_planned(db, 1, 2)
    assert by_user(db) == everyone(40, but=[2])
    assert audit_by_user(db) == {2: 30}
    assert db.column("SELECT state FROM retention.erasures ORDER BY request_id") == [
        "blocked",
        "done",
    ]
    assert chunks(db) == [is_compressed] * 4


def test_why_coverage_export_and_inventory_see_compressed_rows(db):
    readings(db)
    compress(db)
    expire(db)
    hold = db.hold("user", 1)
    verdicts = [db.select("why", "readings", f"id = {n}")[0].state for n in (1, 2, 302)]
    assert verdicts == ["held", "expired", "not_expired"]
    assert [(row.target, row.covered) for row in db.select("hold_coverage", hold)] == [
        ("public.readings", 40)
    ]
    assert db.value("SELECT overdue_by > '1 year' FROM retention.status")
    db.execute("SET default_transaction_isolation = 'repeatable read'")
    exported = [row.data for row in db.select("export")]
    assert sorted(row["id"] for row in exported) == [n for n in range(1, 301) if n % 10 != 1]
    assert list(exported[0]) == ["id", "at", "user_id", "body"]
    assert len(db.select("export_subject", "user", "2")) == 40
    (table,) = db.rows("SELECT * FROM retention.inventory")
    assert (table.target, table.rows, table.partitions) == ("public.readings", 400, 4)
    assert table.bytes == db.value("SELECT hypertable_size('readings')")


def test_a_run_that_stops_leaves_its_chunk_for_the_next_to_compress(db):
    readings(db)
    compress(db)
    expire(db)
    db.hold("user", 1)
    for _ in range(2):
        db.purge(max_duration="1 millisecond")
    assert not all(chunks(db))
    db.purge()
    assert by_user(db, where=OLD) == {1: 30}
    assert all(chunks(db))


def test_only_the_owner_may_decompress(db):
    readings(db, subject=False)
    compress(db)
    author = operator(db)
    db.execute(f"GRANT ALL ON readings TO {author.role}")
    expire(author)
    with pytest.raises(psycopg.Error, match=r"must own public\.readings"):
        db.purge()
    assert states(db) != {"p": "ok"}
    db.superuser.execute(f"ALTER TABLE readings OWNER TO {author.role}")
    db.purge()
    assert by_user(db) == everyone(10)


def test_nothing_is_declared_on_a_chunk(db):
    readings(db)
    with pytest.raises(psycopg.errors.WrongObjectType, match="is a chunk of a hypertable"):
        expire(db, db.column("SELECT show_chunks('readings')::text")[0])


def test_a_frozen_chunk_stops_the_policy(db):
    readings(db)
    expire(db)
    db.execute(
        "SELECT _timescaledb_functions.freeze_chunk(c) FROM show_chunks('readings') AS c LIMIT 1"
    )
    assert_stopped(db, "p", "is a frozen chunk", "readings")


def test_a_hypertable_that_is_divided_by_a_function_is_refused(db):
    db.execute("""
        CREATE TABLE readings (at timestamptz, stamp text NOT NULL);
        CREATE FUNCTION to_time(text) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT $1::bigint';
        SELECT create_hypertable('readings', by_range('stamp', 10, 'to_time'))
    """)
    with refused("not divided by a plain time or integer column"):
        expire(db)


@pytest.mark.parametrize("table", ["readings", "users"])
def test_a_guard_that_would_need_a_hypertable_is_refused(db, table):
    with_users(db, "ON DELETE CASCADE")
    db.select("set_subject", "readings", "reading", "id")
    with refused("hypertable public.readings cannot be guarded"):
        db.select("guard", table)


def test_a_guard_says_that_it_does_not_extend_to_a_new_hypertable_child(db):
    readings(db)
    db.execute(USERS)
    db.select("guard", "users")
    db.execute("ALTER TABLE readings ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE")
    # The managed form has no event trigger to say so at once.
    assert forms.is_managed() or "does not extend to public.readings" in "".join(db.notices)
    assert db.column("SELECT complete FROM retention.guards") == [False]
    db.execute("INSERT INTO readings VALUES (999, '2021-01-01', 5)")
    db.hold("user", 1)
    with pytest.raises(psycopg.errors.RestrictViolation):
        db.execute("DELETE FROM users WHERE id = 1")


def test_a_guard_outlives_the_making_of_a_hypertable_and_says_that_chunks_are_open(db):
    db.execute("CREATE TABLE readings (at timestamptz NOT NULL, user_id int)")
    db.select("set_subject", "readings", "user", "user_id")
    db.select("guard", "readings")
    db.execute("SELECT create_hypertable('readings', 'at')")
    db.execute("INSERT INTO readings VALUES (now(), 1), (now(), 2)")
    db.hold("user", 1)
    with pytest.raises(psycopg.errors.RestrictViolation):
        db.execute("DELETE FROM readings")
    db.execute("DELETE FROM readings WHERE user_id = 2")
    assert db.column("SELECT complete FROM retention.guards") == [False]


def test_a_trim_takes_uncompressed_versions_and_leaves_the_others_to_a_purge(db):
    readings(db)
    db.select("set_delete_policy", "p", "readings", keep_newest=15, per="user_id", order_by="id")
    trim = "SELECT retention.trim_versions('p', %s)"
    application = db.plain_session()
    assert application.value(trim, "1") == 25
    compress(db)
    assert application.value(trim, "2") == 0
    db.purge()
    assert by_user(db) == everyone(15)
    assert audit_by_user(db) == everyone(25)


def test_equal_rows_in_a_compressed_chunk_are_explained_exported_and_audited(db):
    readings(db)
    db.execute("INSERT INTO readings TABLE readings")
    compress(db)
    expire(db)
    db.hold("user", 1)
    assert [row.state for row in db.select("why", "readings", "id = 1")] == ["held"] * 2
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL timezone = 'Asia/Tokyo'")
    assert len(db.select("export")) == 540
    assert len({row.data["id"] for row in db.select("export_subject", "user", "2")}) == 40
    db.execute("COMMIT")
    purge_as_planned(db)
    assert audit_by_user(db) == everyone(60, but=[1])


def test_the_index_that_doctor_advises_is_one_for_the_whole_hypertable(db):
    readings(db)
    db.select("set_partition_policy", "p", "readings", keep="1 year")
    advice = "SELECT fix FROM retention.doctor() WHERE fix LIKE '%INDEX%'"
    db.execute(db.value(advice))
    assert not db.rows(advice)
    indexes = "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%(user_id)'"
    assert db.value(indexes) == 1 + len(chunks(db))


def test_suggest_samples_compressed_rows(db):
    readings(db)
    before = db.rows("SELECT finding, arguments FROM retention.suggest()")
    compress(db)
    assert "Not sampled" not in str(db.select("suggest"))
    assert db.rows("SELECT finding, arguments FROM retention.suggest()") == before


def test_a_minimum_binds_an_erasure_in_compressed_chunks(db):
    readings(db)
    compress(db)
    db.select("set_minimum", "law", "readings", clock="at", keep="1 year")
    erasing.rule(db, "readings", "delete")
    erasing.erase_as_planned(db, 2)
    assert by_user(db) == everyone(40) | {2: 10}
    assert db.column("SELECT state FROM retention.erasures") == ["blocked"]


def test_another_release_of_timescaledb_is_refused_and_its_jobs_are_still_reported(db):
    readings(db)
    expire(db)
    db.execute("SELECT add_retention_policy('readings', interval '1 year')")
    known = db.value("SELECT pg_get_functiondef('retention._has_timescale'::regproc)")
    db.execute(known.replace("2.28.", "1.0."))
    assert_stopped(db, "p", "a hypertable of another TimescaleDB", "readings")
    assert db.column("SELECT severity FROM retention.doctor() WHERE problem ~ 'retention job'") == [
        "error"
    ]


def test_rows_of_several_chunks_that_protect_each_other_go_together(db, store):
    readings(db)
    store()
    db.select("set_link", "readings", "readings", "protect", match="c.user_id = p.user_id")
    erasing.rule(db, "readings", "delete")
    erasing.erase_as_planned(db, 2)
    assert by_user(db) == everyone(40, but=[2])


def test_hundreds_of_compressed_chunks_take_little_memory(db):
    readings(db)
    db.execute(
        "INSERT INTO readings SELECT 1000 + n, date '2019-01-01' + n, n % 10"
        " FROM generate_series(0, 299) AS n"
    )
    compress(db)
    expire(db)
    db.hold("user", 1)
    asker = db.session()
    assert [row.state for row in asker.select("why", "readings", "id = 1001")] == ["held"]
    status = Path(f"/proc/{asker.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 800_000
