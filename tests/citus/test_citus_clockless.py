"""Rows without a clock are found on the shards."""

import pytest

pytestmark = pytest.mark.citus


@pytest.mark.parametrize("group_by", [None, "tenant_id, run"])
def test_a_clock_that_most_rows_lack(db, group_by):
    db.execute("""
        CREATE TABLE jobs (tenant_id int, run int, at timestamptz);
        SELECT create_distributed_table('jobs', 'tenant_id');
        INSERT INTO jobs SELECT i % 8, i % 5 FROM generate_series(1, 80) AS i""")
    db.select("set_delete_policy", "p", "jobs", clock="at", keep="1 day", group_by=group_by)
    db.purge()
    assert "is not set" in db.value("SELECT problem FROM retention.status WHERE state = 'behind'")
    # The shards are judged together, so one that has only such rows is no fault.
    db.execute("UPDATE jobs SET at = now() WHERE tenant_id > 2")
    db.purge()
    assert db.value("SELECT state FROM retention.status") == "ok"
