"""Partition policies on distributed partitioned tables."""

from contextlib import suppress

import psycopg
import pytest
from citus_nodes import on_audit
from partitioned import (
    DELETED,
    DROPPED,
    add_lines,
    add_month,
    exists,
    make_lines,
    month,
    partition_of_month,
    rotate_lines,
    users_left,
)
from running import count, operator, states

pytestmark = pytest.mark.citus


def distribute(db):
    db.execute("SELECT create_distributed_table('lines', 'id')")


def test_expired_partitions_are_dropped_and_new_ones_are_distributed(db):
    author = operator(db)
    make_lines(author, [-20, -19, 0])
    distribute(author)
    rotate_lines(author)
    (plan,) = [row for row in db.plan() if row.action == "drop_partition"][:1]
    assert plan.bytes and plan.bytes >= 8192, plan.note
    db.purge()
    assert db.audited() == {DROPPED: 6}
    assert db.value("SELECT sum(affected) FROM retention.audit_of('user', '2')") == 4
    assert not exists(db, "lines_ago20") and count(db, "lines") == 3
    db.call("create_partitions")
    add_lines(db, 1)
    assert count(db, partition_of_month(db, 1)) == 3
    assert states(db) == {"line": "ok"}


@pytest.mark.parametrize("leaves_local_rows", [True, False])
def test_a_hold_pins_a_partition_that_was_distributed_after_its_policy(db, leaves_local_rows):
    make_lines(db, [-20, -19])
    add_lines(db, -20, users=[3] + [4] * 9000)
    rotate_lines(db)
    hold = db.hold("user", 3)
    distribute(db)
    if not leaves_local_rows:
        db.execute("SELECT truncate_local_data_after_distributing_table('lines')")
    planned = db.planned()
    db.purge()
    assert db.audited() == {DROPPED: 3, DELETED: 9003}
    assert sum(planned.values()) == 9006
    assert users_left(db) == [3]
    assert [row.state for row in db.select("why", "lines", "true")] == ["held"]
    db.release(hold)
    db.purge()
    assert not exists(db, "lines_ago20")


def test_a_hold_on_one_partition_or_on_an_owner_keeps_its_rows(db):
    make_lines(db, [-20, -19, -18])
    distribute(db)
    db.execute("CREATE TABLE users (id, org) AS VALUES (1, 'org 1'), (2, 'org 2')")
    db.execute("ALTER TABLE users ADD PRIMARY KEY (id)")
    db.execute("SELECT create_reference_table('users')")
    db.execute("DELETE FROM lines_ago18 WHERE user_id = 1")
    db.select("set_link", "users", "lines", "delete", match="c.user_id = p.id")
    db.select("set_subject", "users", "org", "org")
    rotate_lines(db)
    hold = db.select("place_table_hold", "lines_ago20", reason="case", actor="legal")[0][0]
    assert sum(row.covered or 0 for row in db.select("hold_coverage", hold)) == 3
    db.hold("org", "org 1")
    assert sum(db.planned().values()) == 4
    db.purge()
    assert (users_left(db, "lines_ago20"), users_left(db, "lines_ago19")) == ([1, 2, 2], [1])
    assert not exists(db, "lines_ago18") and sum(db.audited().values()) == 4


def test_a_delete_policy_walks_the_partitions_of_each_shard(db):
    make_lines(db, [-20, -19, 0])
    distribute(db)
    db.select("set_delete_policy", "line", "lines", clock="at", keep="60 days")
    db.select("place_table_hold", "lines_ago19", reason="case", actor="legal")
    assert db.planned() == {DELETED: 3}
    db.purge()
    assert db.audited() == {DELETED: 3} and count(db, "lines_ago20") == 0


def test_rows_in_the_default_partition_stay_where_they_are(db):
    make_lines(db, [-1], default=True)
    add_lines(db, 2)
    distribute(db)
    rotate_lines(db)
    with pytest.raises(psycopg.Error, match=r"cannot leave \S+lines_default: they are not in"):
        db.call("create_partitions")
    assert count(db, "lines_default") == 3 and count(db, "lines") == 6
    assert exists(db, partition_of_month(db, 1)) and not exists(db, partition_of_month(db, 2))


def test_a_drop_gives_up_on_a_lock_that_only_a_worker_has(db):
    make_lines(db, [-20])
    distribute(db)
    rotate_lines(db)
    db.select("configure", lock_timeout="20 ms")
    worker = db.workers[0]
    with worker.connection.transaction():
        worker.execute("SELECT count(*) FROM lines")
        db.purge()
        assert exists(db, "lines_ago20")
    db.purge()
    assert not exists(db, "lines_ago20") and sum(db.audited().values()) == 3


def test_no_partition_is_counted_while_a_prepared_writer_could_add_to_it(db):
    make_lines(db, [-20])
    distribute(db)
    rotate_lines(db)
    db.hold("user", 7)
    worker = db.workers[0]
    shard = db.value(
        "SELECT min(shard_name) FROM citus_shards"
        " WHERE nodename = %s AND table_name = 'lines_ago20'::regclass",
        str(worker.cluster.root),
    )
    # What a crash of the coordinator leaves of an INSERT. Recovery commits it after the count.
    worker.execute("BEGIN")
    worker.execute(f"INSERT INTO {shard} (id, user_id, at) VALUES (0, 7, {month(-20)})")
    worker.execute("PREPARE TRANSACTION 'cut short'")
    on_audit(db, "run_command_on_workers($c$COMMIT PREPARED 'cut short'$c$)")
    try:
        db.purge()
    finally:
        with suppress(psycopg.errors.UndefinedObject):
            worker.execute("COMMIT PREPARED 'cut short'")
    assert 7 in users_left(db) and DROPPED not in db.audited()


@pytest.mark.parametrize("is_tenant", [False, True])
def test_partitions_with_a_key_to_a_reference_table_rotate(db, is_tenant):
    author = operator(db)
    author.execute("CREATE TABLE users (id) AS VALUES (1), (2)")
    author.execute("ALTER TABLE users ADD PRIMARY KEY (id)")
    author.execute("SELECT create_reference_table('users')")
    if is_tenant:
        db.execute(f"CREATE SCHEMA acme AUTHORIZATION {author.role}")
        db.execute("SELECT citus_schema_distribute('acme')")
        author.execute("SET search_path = acme, public")
    author.execute(
        "CREATE TABLE lines (id bigserial, user_id int REFERENCES users, at timestamptz)"
        " PARTITION BY RANGE (at)"
    )
    if not is_tenant:
        distribute(author)
    for offset in (-20, -19, 0):
        add_month(author, offset)
        add_lines(author, offset)
    rotate_lines(author)
    author.call("create_partitions")
    add_lines(author, 2)
    hold = db.hold("user", 1)
    author.purge()
    assert users_left(author, "lines_ago20") == [1]
    db.release(hold)
    author.purge()
    assert not exists(author, "lines_ago20") and count(author, "lines") == 6
    assert sum(db.audited().values()) == 6 and states(db) == {"line": "ok"}
