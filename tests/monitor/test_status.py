from datetime import timedelta

import pytest
from running import create_table, declare, expiring, let_pass, role, states


def status(db):
    (row,) = db.rows("SELECT * FROM retention.status")
    return row


def days_overdue(db):
    return round(status(db).overdue_by / timedelta(days=1))


def test_a_policy_waits_falls_behind_and_is_ok_once_purged(db):
    expiring(db)
    assert (status(db).state, status(db).last_success, days_overdue(db)) == ("waiting", None, 69)
    let_pass(db, "37 hours")
    assert status(db).state == "behind"
    assert "maintain() has not run" in status(db).problem
    db.call("maintain")
    after = status(db)
    assert (after.state, after.overdue_by, after.problem) == ("ok", timedelta(0), None)
    assert after.last_tick <= after.last_success == after.next_purge - timedelta(days=1)


def test_a_live_scheduler_that_never_finishes_is_behind(db):
    expiring(db)
    db.select("configure", maintain_duration="1 ms", max_rows_per_second=1)
    let_pass(db, "37 hours")
    db.call("maintain")
    assert status(db).last_tick
    assert status(db).state == "behind"


def test_held_and_protected_rows_are_not_overdue(db):
    expiring(db)
    db.execute(
        "DELETE FROM events WHERE id > 3;"
        "UPDATE events SET at = now() - make_interval(days => 30 + 10 * id);"
        "CREATE TABLE replies AS SELECT 2 AS event_id;"
        "ALTER TABLE replies ADD FOREIGN KEY (event_id) REFERENCES events"
    )
    assert days_overdue(db) == 30
    db.hold("user", 3)
    assert days_overdue(db) == 10
    db.hold("user", 1)
    db.hold("user", 2)
    let_pass(db, "37 hours")
    assert (status(db).state, status(db).overdue_by) == ("waiting", timedelta(0))


@pytest.mark.parametrize(
    ("arguments", "days"),
    [
        ({"clock": "at", "keep": "30d", "group_by": "user_id"}, 10),
        ({"expires_at": "at"}, 99),
        ({"clock": "at", "keep": "90d", "min_keep": "60d", "row_keep": "interval '1 day'"}, 39),
        ({"clock": "extract(epoch FROM at)::bigint", "clock_unit": "s", "keep": "9d"}, 90),
    ],
)
def test_a_row_is_overdue_from_when_its_own_rule_expired_it(db, arguments, days):
    create_table(db)
    db.execute("UPDATE events SET at = now() - interval '40 days' WHERE id > 100")
    db.select("set_delete_policy", "p", "events", **arguments)
    assert days_overdue(db) == days


def test_surplus_versions_are_overdue_until_purged(db):
    create_table(db)
    db.select("set_delete_policy", "p", "events", keep_newest=2, per="user_id", order_by="id")
    let_pass(db, "37 hours")
    assert status(db).state == "behind"
    db.purge()
    assert (status(db).state, status(db).overdue_by) == ("ok", timedelta(0))


@pytest.mark.parametrize("index", ["", "CREATE INDEX ON events (at)"])
def test_a_large_table_is_judged_from_a_small_part_of_it(db, index):
    rows = 40_000
    db.execute(
        "CREATE TABLE events WITH (fillfactor = 10, autovacuum_enabled = off) AS"
        " SELECT i, i / 1000 AS user_id, now() - interval '70 days' + i * interval '2 min' AS at"
        f" FROM generate_series(0, {rows}) AS i; {index}; ANALYZE events"
    )
    declare(db)
    assert days_overdue(db) == 40
    db.hold("user", 0)
    let_pass(db, "37 hours")
    session = db.session()
    with session.connection.transaction():
        assert status(session).state == "behind"
        assert days_overdue(session) == 39
        read = session.value(
            "SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_xact_user_tables"
            " WHERE relname = 'events'"
        )
    assert 0 < read / 2 < rows / 4


@pytest.mark.parametrize(
    "change",
    [
        "DROP TABLE events",
        "ALTER TABLE events RENAME TO archive",
        "ALTER TABLE events RENAME TO archive; CREATE TABLE events (LIKE archive)",
        "ALTER TABLE events DROP COLUMN at",
        "ALTER TABLE events RENAME user_id TO owner_id",
    ],
)
def test_a_policy_is_broken_as_soon_as_the_schema_no_longer_fits(db, change):
    expiring(db, "events", "other")
    db.execute(change)
    assert states(db) == {"events": "broken", "other": "waiting"}


def test_a_replaced_table_is_purged_only_once_it_is_declared_again(db):
    expiring(db)
    db.execute("DROP TABLE events")
    create_table(db)
    db.select("pause")
    db.select("resume")
    assert "replaced" in status(db).problem
    db.select("set_subject", "events", "user", "user_id")
    db.select("set_delete_policy", "events", "events", clock="at", keep="30d", approval="CHG-1")
    assert status(db).state == "waiting"


def test_partitions_that_are_running_out_show_even_while_paused(db):
    db.execute("CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at)")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    db.select("pause")
    assert status(db).state == "paused"
    for name in db.column("SELECT relid::text FROM pg_partition_tree('lines') WHERE isleaf"):
        db.execute(f"DROP TABLE {name}")
    assert (status(db).state, status(db).problem) == ("behind", "partitions are about to run out")


def test_status_neither_waits_for_a_locked_table_nor_keeps_locks(db):
    expiring(db, "events", "locked")
    db.select("configure", lock_timeout="10 ms")
    migration, monitor = db.session(), role(db, "auditor")
    with migration.connection.transaction(), monitor.connection.transaction():
        migration.execute("LOCK TABLE locked")
        monitor.execute("SET TRANSACTION READ ONLY")
        assert states(monitor) == {"events": "waiting", "locked": "waiting"}
        migration.execute("LOCK TABLE events NOWAIT")


def test_a_partition_policy_is_behind_when_its_purge_is_late_and_a_sample_finds_nothing(db):
    db.execute("""
        CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE rest PARTITION OF lines DEFAULT;
        INSERT INTO lines SELECT '2090-01-01' FROM generate_series(1, 100000)""")
    db.select("set_partition_policy", "line", "lines", keep="1 day")
    let_pass(db, "2 days")
    assert states(db) == {"line": "behind"}
