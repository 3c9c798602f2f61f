"""One policy for a table that is partitioned by tenant, and each tenant by time."""

import pytest
from outcomes import purge_as_planned, refused
from partitioned import (
    DELETED,
    DROPPED,
    add_lines,
    add_month,
    bounds,
    exists,
    month,
    rotate_lines,
    users_left,
)


def add_tenant(db, number, months=()):
    db.execute(
        f"CREATE TABLE t{number} PARTITION OF lines FOR VALUES IN ({number})"
        " PARTITION BY RANGE (at)"
    )
    for offset in months:
        add_month(db, offset, f"t{number}")
        db.execute(
            f"INSERT INTO lines (tenant, user_id, at) VALUES ({number}, {number}, {month(offset)})"
        )


@pytest.fixture
def tenants(db):
    db.execute(
        "CREATE TABLE lines (id bigserial, tenant int, user_id int, at timestamptz,"
        " UNIQUE (id, tenant, at)) PARTITION BY LIST (tenant)"
    )
    add_tenant(db, 1, [-4, -3, 0])
    add_tenant(db, 2, [-3])
    return db


def test_every_tenant_rotates_and_a_new_one_is_picked_up(tenants):
    db = tenants
    rotate_lines(db)
    db.hold("user", 2)
    add_tenant(db, 3, [-5])
    assert db.value("SELECT problem FROM retention.status") == "partitions are about to run out"
    db.call("create_partitions")
    assert purge_as_planned(db) == {DROPPED: 3}
    assert users_left(db) == [1, 2]
    assert [len(bounds(db, f"t{n}")) for n in (1, 2, 3)] == [6, 7, 6]
    assert db.value("SELECT state FROM retention.status") == "ok"
    assert db.value("SELECT count(*) FROM retention.partitions") == 19
    assert [f.problem for f in db.select("doctor") if "missing" in f.problem] == []
    assert db.select("why", "lines", "user_id = 1")[0].state == "not_expired"


def test_a_tenant_with_no_partitions_of_its_own_loses_its_rows_in_batches(tenants):
    db = tenants
    db.execute("CREATE TABLE others PARTITION OF lines DEFAULT")
    add_lines(db, -3)
    add_lines(db, 0, [9])
    rotate_lines(db)
    assert purge_as_planned(db) == {DROPPED: 3, DELETED: 3}
    assert users_left(db, "others") == [9]


def test_a_key_into_the_table_survives_the_drops(tenants):
    db = tenants
    db.execute("""
        CREATE TABLE notes (id bigint, tenant int, at timestamptz,
            FOREIGN KEY (id, tenant, at) REFERENCES lines (id, tenant, at));
        INSERT INTO notes SELECT id, tenant, at FROM t2
    """)
    rotate_lines(db)
    assert purge_as_planned(db) == {DROPPED: 2}
    assert (exists(db, "t1_ago3"), users_left(db, "t2")) == (False, [2])


def test_a_locked_tenant_does_not_hold_up_the_others(tenants):
    db = tenants
    rotate_lines(db)
    add_tenant(db, 3)
    add_tenant(db, 4)
    db.select("configure", lock_timeout="10 ms")
    locker = db.session()
    with locker.connection.transaction(), refused("running out"):
        locker.execute("LOCK TABLE t3")
        db.call("create_partitions")
    assert [len(bounds(db, f"t{n}")) for n in (3, 4)] == [0, 6]


def test_a_tenant_cannot_have_a_second_partition_policy(tenants):
    rotate_lines(tenants)
    with refused('already has the partition policy "line"'):
        tenants.select("set_partition_policy", "own", "t1", keep="1 year")
