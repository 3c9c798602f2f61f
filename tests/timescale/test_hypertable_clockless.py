"""Rows without a clock are found in chunks of every form."""

import pytest
from hypertables import readings

pytestmark = pytest.mark.timescaledb


@pytest.mark.parametrize("group_by", [None, "user_id"])
def test_a_clock_that_most_rows_lack(db, store, group_by):
    readings(db)
    db.execute("ALTER TABLE readings ADD sent_at timestamptz")
    store()
    db.select("set_delete_policy", "p", "readings", "sent_at", "1 day", group_by=group_by)
    assert "is not set" in db.notices[-1]
    db.purge()
    assert "is not set" in db.value("SELECT problem FROM retention.status WHERE state = 'behind'")
