import forms
import psycopg
import pytest


def settings(db):
    return dict(db.rows("SELECT name, value FROM retention.settings"))


def test_a_setting_that_is_not_named_is_left_alone(db):
    db.select("configure", actor="system:retention", purge_interval="12h")
    db.select("configure", policy_ref="v1")
    now = settings(db)
    assert (now["actor"], now["policy_ref"]) == ("system:retention", "v1")
    assert now["purge_interval"] == "12 hours"


def test_every_setting_can_be_set_and_reset(db):
    defaults = settings(db)
    given = {
        "policy_ref": "v1",
        "actor": "me",
        "purge_interval": "2 days",
        "maintain_duration": "5 minutes",
        "lock_timeout": "100 milliseconds",
        "batch_target": "1 second",
        "max_rows_per_second": 10,
        "purge_window": "22:00-04:00 Europe/Berlin",
        "max_replica_lag": "off",
        "ignored_replicas": ["delayed"],
        "max_archive_lag": "64 MB",
        "system_log": "monthly" if forms.is_managed() else "server",
        "audit_keep": "7 years",
        "runs_kept": 5,
    }
    db.select("configure", **given, approval="CHG-1")
    assert settings(db) == {
        **{name: str(value) for name, value in given.items()},
        "ignored_replicas": "{delayed}",
    }
    db.select("configure", reset=list(defaults))
    assert settings(db) == defaults


def test_only_real_changes_reach_the_history(db):
    for spelling in ("48 hours", "2d", "P2D"):
        db.select("configure", purge_interval=spelling, lock_timeout="500ms")
    assert db.rows("SELECT name, before, after FROM retention._history") == [
        ("purge_interval", "1 day", "2 days")
    ]


def test_a_zero_interval_is_refused_with_the_way_to_pause(db):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"retention\.pause"):
        db.select("configure", purge_interval="0 hours")


def test_a_bad_value_is_refused_and_changes_nothing(db):
    before = settings(db)
    for arguments, complaint in [
        ({"purge_interval": "24"}, "has no unit"),
        ({"lock_timeout": "0"}, "is zero"),
        ({"lock_timeout": "30 days"}, "longer than 1 hour"),
        ({"max_rows_per_second": 0}, "at least 1"),
        ({"max_replica_lag": "5 minutes"}, "not an amount of WAL"),
        ({"purge_window": "night"}, "not a range of times"),
        ({"purge_window": "3:00-03:00"}, "not a part of the day"),
        ({"purge_window": "01:00-05:00 UTC+3"}, "is not the name of a zone"),
        ({"system_log": "file:purges.log"}, "absolute path"),
        ({"policy_ref": " "}, "is empty"),
        ({"policy_ref": "x" * 1001}, "longer than 1000"),
        ({"reset": ["purge_windows"]}, 'Did you mean "purge_window"'),
        ({"reset": ["actor"]}, "both set and reset"),
    ]:
        with pytest.raises(psycopg.Error, match=complaint):
            db.select("configure", actor="me", **arguments)
    assert settings(db) == before
