"""Periods and pauses that a policy file takes from the environment."""

import pytest
from command import with_events
from policy_files import applying, expired, policy


@pytest.fixture
def events(db):
    return with_events(db)


@pytest.fixture
def apply(events, tmp_path):
    return applying(events, tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "RETENTION_EVENTS_DAYS=60",
        "export RETENTION_EVENTS_HOURS='1440' # two months",
        "retention_events_days = 60",
        'RETENTION_EVENTS_KEEP="60 days"',
        "N=60\nnot ours, and not a variable\nRETENTION_EVENTS_DAYS=${N}",
        "OWN_PERIOD=P60D",
        "OPTS=-Dlog.retention_ms=5 # was RETENTION_EVENTS_DAYS=1\nRETENTION_EVENTS_DAYS=60",
        "THEIRS=${NO_SUCH_NAME}\nRETENTION_EVENTS_DAYS=${NO_SUCH_NAME:-60}",
    ],
)
def test_a_period_can_come_from_an_env_file(events, apply, line):
    assert apply(policy(more='env = "OWN_PERIOD"'), "--confirm", env=line).err == ""
    assert expired(events) == 40


def test_the_real_environment_comes_before_the_env_file(events, apply, monkeypatch):
    monkeypatch.setenv("RETENTION_EVENTS_HOURS", "1920")
    apply(policy(), "--confirm", env="RETENTION_EVENTS_DAYS=60")
    assert expired(events) == 20


def test_a_reference_in_the_env_file_prefers_the_real_environment(events, apply, monkeypatch):
    monkeypatch.setenv("PERIOD", "80")
    apply(policy(), "--confirm", env="PERIOD=40\nRETENTION_EVENTS_DAYS=${PERIOD}")
    assert expired(events) == 20


def test_a_variable_that_matches_nothing_is_reported(apply):
    warning = apply(policy(), env="RETENTION_EVENT_DAYS=60\nOTHER_DAYS=1").err
    assert "RETENTION_EVENT_DAYS matches no" in warning
    assert 'Did you mean "RETENTION_EVENTS_DAYS"' in warning
    assert "OTHER" not in warning
    assert "sets nothing" in apply(policy(), env="APP_RETENTION_EVENTS_DAYS=60").err


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("RETENTION_EVENTS_DAYS=0", "is zero"),
        ("RETENTION_INTERVAL_HOURS=0", "is zero"),
        ("RETENTION_EVENTS_DAYS=", "is empty"),
        ("RETENTION_EVENTS_DAYS=1.095", "no whole number"),
        ("RETENTION_EVENTS_DAYS=60\nRETENTION_EVENTS_HOURS=60", "both set"),
        ("A=1\n\nRETENTION_EVENTS_DAYS: 60", "line 3"),
        ("RETENTION_EVENTS_DAYS=60\nRETENTION_EVENTS_DAYS=6", "two values"),
        ("N=${NO_SUCH_TENS}5\nRETENTION_EVENTS_DAYS=${N}", "uses ${NO_SUCH_TENS}"),
        pytest.param(
            "N=1\n" + "N=${N}${N}\n" * 99 + "RETENTION_EVENTS_DAYS=${N}", "longer", id="doubling"
        ),
        ("A=1\n\ufeffRETENTION_EVENTS_DAYS=60", "line 2"),
        ("A=1RETENTION_EVENTS_DAYS=60", "line 1"),
        ('A="open\nRETENTION_EVENTS_DAYS=60\nB=closed"', "line 2"),
        ("$env:RETENTION_EVENTS_DAYS=60", "line 1"),
        ("RETENTION_ENABLED=maybe", "neither true nor false"),
        ("RETENTION_EVENTS_DAYS=1", "approval"),
    ],
)
def test_a_faulty_variable_gets_its_cause(events, apply, env, cause):
    text = policy(more='approval = "for thirty days"')
    assert cause in apply(text, "--confirm", env=env, status=1).err
    assert expired(events) == 70


def test_the_enabled_variable_pauses_and_lifts_no_pause_but_its_own(events, apply):
    def states(enabled):
        apply(policy() + policy(name="other"), "--confirm", env=f"RETENTION_ENABLED={enabled}")
        return events.column("SELECT state FROM retention.status ORDER BY policy")

    assert states("False") == ["paused", "paused"]
    events.select("pause", reason="under review", policies=["other"])
    assert states("true") == ["waiting", "paused"]
    states("false")
    events.select("pause", reason="incident")
    assert states("true") == states("false") == states("true") == ["paused", "paused"]
