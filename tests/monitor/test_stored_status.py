"""In the managed form, a connection with no planner reads status as of the last tick."""

import pytest
from running import expiring, let_pass, states


@pytest.fixture
def db(managed_db):
    expiring(managed_db)
    return managed_db


def test_it_follows_the_ticks_and_fails_by_itself_when_they_stop(db):
    monitor = db.plain_session()
    assert states(monitor) == {"events": "waiting"}
    let_pass(db, "25 hours")
    db.call("maintain")
    everything = "SELECT * FROM retention.status"
    assert monitor.rows(everything) == db.rows(everything)
    assert states(monitor) == {"events": "ok"}
    db.select("pause")
    assert states(monitor) == {"events": "paused"}
    db.select("resume")
    db.execute("UPDATE retention._policy SET changed_at = changed_at - interval '3 days'")
    db.execute("UPDATE retention._last_probe SET probed_at = probed_at - interval '37 hours'")
    assert "no tick" in monitor.value("SELECT problem FROM retention.status WHERE state = 'behind'")
    let_pass(db, "37 hours")
    assert "the purge is overdue" in monitor.value("SELECT problem FROM retention.status")
    db.call("maintain")
    assert states(monitor) == {"events": "ok"}


def test_a_tick_with_nothing_due_shows_a_broken_policy_until_it_is_declared_again(db):
    monitor = db.plain_session()
    db.execute("ALTER TABLE events RENAME at TO seen_at")
    db.call("maintain")
    assert states(monitor) == {"events": "broken"}
    db.select("set_delete_policy", "events", "events", clock="seen_at", keep="30d", approval="A")
    assert states(monitor) == {"events": "waiting"}
