"""A partition policy on a hypertable."""

import psycopg
import pytest
from archived import restore
from hypertables import USERS, audit_by_user, by_user, chunks, compress, everyone, readings
from outcomes import purge_as_planned
from running import states

pytestmark = pytest.mark.timescaledb
DROPPED = ("reading", "public.readings", "drop_partition")
DELETED = ("reading", "public.readings", "delete")
OLD = "at < '2021-01-01'"


def rotate(db, **named):
    db.select("set_partition_policy", "reading", "readings", **{"keep": "1 year", **named})


def test_expired_chunks_are_dropped_and_audited_by_subject(db, store):
    readings(db)
    is_compressed = store()
    rotate(db)
    (planned,) = db.plan()
    assert planned.bytes == db.value(
        "SELECT sum(total_bytes) FROM chunks_detailed_size('readings') JOIN"
        " timescaledb_information.chunks USING (chunk_name) WHERE range_end < '2021-01-01'"
    )
    assert db.column("SELECT rows FROM retention.partitions") == [100] * 4
    assert db.value("SELECT overdue_by > '1 year' FROM retention.status")
    purge_as_planned(db)
    assert db.audited() == {DROPPED: 300}
    assert audit_by_user(db) == everyone(30)
    assert chunks(db) == [is_compressed]
    stores = db.value("SELECT count(*) FROM pg_class WHERE relname ~ '^compress.*chunk$'")
    assert stores == is_compressed
    db.call("create_partitions")
    assert states(db) == {"reading": "ok"}
    assert not db.rows(
        "SELECT * FROM retention.doctor() WHERE target IS NOT NULL AND severity <> 'info'"
    )


def test_a_pinned_chunk_keeps_only_its_held_rows(db, store):
    readings(db)
    db.execute("DELETE FROM readings WHERE user_id = 1 AND id <= 100")
    is_compressed = store()
    rotate(db)
    hold = db.hold("user", 1)
    assert db.column("SELECT pinned_by FROM retention.partitions")[1:3] == ["10 rows held"] * 2
    purge_as_planned(db)
    assert db.audited() == {DROPPED: 90, DELETED: 180}
    assert by_user(db, where=OLD) == {1: 20}
    assert audit_by_user(db) == everyone(30, but=[1])
    assert chunks(db) == [is_compressed] * 3
    files = "SELECT array_agg(relfilenode ORDER BY oid) FROM pg_class WHERE relname ~ 'chunk$'"
    before = db.value(files)
    db.purge()
    assert db.value(files) == before, "a chunk was decompressed for nothing"
    assert db.rows("SELECT state, held FROM retention.status") == [("ok", 20)]
    db.release(hold)
    db.purge()
    assert audit_by_user(db) == everyone(30) | {1: 20}
    assert chunks(db) == [is_compressed]


def test_a_large_pinned_chunk_gives_its_disk_back(db, store):
    readings(db)
    db.execute(
        "INSERT INTO readings SELECT n, '2020-01-01 12:00Z', 2 + n % 8, md5(n::text)"
        " FROM generate_series(1000, 21000) AS n"
    )
    store()
    rotate(db)
    db.hold("user", 1)
    before = db.value("SELECT hypertable_size('readings')")
    purge_as_planned(db)
    assert by_user(db, where=OLD) == {1: 30}
    assert db.value("SELECT hypertable_size('readings')") < before / 2


def test_a_late_row_in_a_compressed_chunk_is_judged_with_the_others(db):
    readings(db)
    compress(db)
    db.execute(
        "INSERT INTO readings VALUES (998, '2020-01-01 13:00Z', 77), (999, '2020-01-02 13:00Z', 78)"
    )
    rotate(db)
    db.hold("user", 77)
    purge_as_planned(db)
    assert db.audited() == {DROPPED: 201, DELETED: 100}
    assert by_user(db, where=OLD) == {77: 1}


def test_a_minimum_and_a_held_owner_keep_their_rows(db, store):
    readings(db, subject=False)
    db.execute(
        USERS + "ALTER TABLE readings ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE"
    )
    db.execute("ALTER TABLE users ADD org int; UPDATE users SET org = id")
    db.select("set_subject", "users", "org", "org")
    store()
    rotate(db)
    db.select("set_minimum", "law", "readings", clock="at", keep="50 years", only_if="user_id = 5")
    db.hold("org", 4)
    purge_as_planned(db)
    assert by_user(db, where=OLD) == {4: 30, 5: 30}


def test_a_table_hold_keeps_every_chunk(db, store):
    readings(db)
    store()
    rotate(db)
    db.select("place_table_hold", "readings", reason="case", actor="legal")
    db.purge()
    assert by_user(db) == everyone(40)


def test_a_key_to_the_hypertable_survives_the_drop_of_chunks(db):
    readings(db)
    db.execute("""
        ALTER TABLE readings ADD PRIMARY KEY (id, at);
        CREATE TABLE notes (id int, at timestamptz, customer int,
                            FOREIGN KEY (id, at) REFERENCES readings ON DELETE CASCADE);
        INSERT INTO notes SELECT id, at, id % 10 FROM readings WHERE id <= 100;
        SELECT retention.set_subject('notes', 'customer', 'customer')
    """)
    rotate(db)
    db.hold("customer", 1)
    purge_as_planned(db)
    assert db.audited() == {DROPPED: 200, DELETED: 90, ("reading", "public.notes", "cascade"): 90}
    assert db.column("SELECT customer FROM notes") == [1] * 10
    assert len(chunks(db)) == 2
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        db.execute("INSERT INTO notes VALUES (101, '2020-01-02 12:00Z')")


def test_exact_reaches_every_chunk_of_a_space_dimension(db, store):
    db.execute("""
        CREATE TABLE readings (id int, at timestamptz NOT NULL, user_id int);
        SELECT create_hypertable('readings', by_range('at', interval '100 years'));
        SELECT add_dimension('readings', by_hash('user_id', 3));
        INSERT INTO readings SELECT n, CASE WHEN n > 50 THEN now() ELSE '2020-01-01' END, n % 10
        FROM generate_series(1, 100) AS n;
        SELECT retention.set_subject('readings', 'user', 'user_id')
    """)
    is_compressed = store()
    rotate(db, exact=True)
    purge_as_planned(db)
    assert by_user(db) == everyone(5)
    assert chunks(db) == [is_compressed] * 3


@pytest.mark.parametrize(
    ("type_", "value", "width", "named"),
    [
        ("date", "{}", "interval '1 day'", {"time_zone": "Asia/Tokyo"}),
        ("timestamp", "{}", "interval '1 hour'", {"time_zone": "America/Lima"}),
        ("bigint", "extract(epoch FROM {}) * 1000", "86400000", {"clock_unit": "ms"}),
    ],
)
def test_each_type_of_time_column(db, type_, value, width, named):
    moment = value.format("now() - n * interval '100 days'")
    db.execute(f"""
        CREATE TABLE readings (user_id int, at {type_} NOT NULL);
        SELECT create_hypertable('readings', by_range('at', {width}));
        INSERT INTO readings SELECT n, {moment} FROM generate_series(0, 6) AS n;
        SELECT retention.set_subject('readings', 'user', 'user_id')
    """)
    compress(db)
    rotate(db, **named)
    db.hold("user", 5)
    purge_as_planned(db)
    assert sorted(by_user(db)) == [0, 1, 2, 3, 5]


def test_an_archive_gets_the_rows_of_dropped_chunks_and_gives_them_back(db, store):
    readings(db)
    db.execute("ALTER TABLE readings ADD PRIMARY KEY (id, at); CREATE SCHEMA cold")
    store()
    everything = "SELECT * FROM readings ORDER BY id"
    rotate(db)
    db.select("set_archive", "reading", schema="cold", keep="10 years")
    db.execute("DELETE FROM readings WHERE user_id = 1 AND id <= 100")
    before = db.rows(everything)
    db.hold("user", 1)
    purge_as_planned(db)
    assert by_user(db, "cold.readings") == everyone(30, but=[1])
    assert len(chunks(db)) == 3
    restore(db, run_id=db.value("SELECT max(run_id) FROM retention.audit"))
    assert db.rows(everything) == before


def test_a_foreign_chunk_stops_the_policy(db):
    readings(db)
    rotate(db)
    db.superuser.execute("""
        CREATE FOREIGN DATA WRAPPER nowhere;
        CREATE SERVER tier FOREIGN DATA WRAPPER nowhere;
        CREATE FOREIGN TABLE tiered (id int, at timestamptz NOT NULL, user_id int, body text)
            SERVER tier;
        ALTER TABLE tiered OWNER TO postgres;
        SELECT _timescaledb_functions.attach_osm_table_chunk('readings', 'tiered')
    """)
    with pytest.raises(psycopg.Error, match="foreign table"):
        db.purge()
    assert states(db) == {"reading": "broken"}
    assert not db.audited()
