from soak.run import soak


def test_the_guarantees_hold_through_cancels_kills_and_crashes():
    counts, findings = soak(most_faults=18, most_seconds=120, seed=1)
    assert findings == []
    assert all(counts[name] for name in ("faults: crash", "rows changed", "held rows checked"))
    assert counts["rows erased"]
