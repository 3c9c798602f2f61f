"""Batch sizes, against batches whose time is a formula."""

import pytest
from retention_planner.purge.batch_size import MAX_SIZE, first_size, resized
from retention_planner.purge.cursor import Progress

TARGET = 0.25


def simulate(fixed, per_row, fan_out=1, rows=2_000_000):
    pace, times = Progress(), []
    while rows > 0 and len(times) < 5000:
        changed = pace.size * fan_out
        times.append(fixed + per_row * changed)
        rows -= changed
        outcome = {"seconds": times[-1], "rows": changed, "rows_per_subject": None}
        pace = resized(pace, outcome | {"lists_rows": True}, None, TARGET)
        assert pace.size <= MAX_SIZE
    return times


@pytest.mark.parametrize(("per_row", "fan_out"), [(1e-7, 1), (1e-5, 1), (1e-5, 5), (1e-4, 1)])
def test_batches_settle_at_the_target(per_row, fan_out):
    times = simulate(0.005, per_row, fan_out)
    assert max(times) <= TARGET * 1.1
    assert len(times) <= 12 + 1.3 * sum(times) / TARGET


@pytest.mark.parametrize("fixed", [0.2, 0.24, 0.3, 3])
def test_a_cost_that_every_batch_pays_does_not_shrink_them_to_nothing(fixed):
    times = simulate(fixed, 1e-5)
    assert sum(times) <= 2.5 * 2_000_000 * 1e-5 + 15 * fixed


def test_the_first_batch_is_small_where_each_row_costs_a_scan():
    assert first_size(None, blocks_per_row=100_000) == 1
    assert first_size(None, blocks_per_row=0) == 1000
    assert first_size(5000, blocks_per_row=0) == 5000


def test_slow_batches_on_a_cold_cache_are_not_taken_for_a_cost_that_all_pay():
    pace, times = Progress(), []
    for number in range(12):
        times.append(pace.size * (1e-5 if number < 3 else 3e-6))
        outcome = {"seconds": times[-1], "rows": pace.size, "rows_per_subject": None}
        pace = resized(pace, outcome | {"lists_rows": True}, None, TARGET)
    assert max(times) <= TARGET * 1.1
