"""A restore's walk finds exactly the rows that are rejected, and goes round again for children."""

import json

import pytest
from retention_planner.archive.walk import after_window, next_window
from retention_planner.purge.cursor import Cursor


def walk(listed, bad=(), parents=None):
    """Return the places that stay, and the steps that it took."""
    cursor, parents = Cursor("plan", "now", {}, "now").stored(), parents or {}
    archived, has_stayed = set(range(1, listed + 1)), False
    for step in range(1, 10 * listed + 10):
        window = next_window(json.loads(json.dumps(cursor)), listed)
        given = archived.intersection(range(window["first"], window["last"] + 1))
        elsewhere = archived - given
        going = {row for row in given if parents.get(row) not in elsewhere}
        is_rejected = not going.isdisjoint(bad)
        stays = is_rejected or going != given
        has_stayed = has_stayed and window["first"] > 1
        tried = {
            "seconds": 0.01,
            "restored": 0 if is_rejected else len(going),
            "rejected": len(going) if is_rejected else 0,
            "has_stayed": has_stayed or stays,
        }
        after = after_window(window, tried, 0.1)
        assert after["turn"]["affected"] == tried["restored"]
        archived -= set() if is_rejected else going
        has_stayed = has_stayed or (stays and after["is_settled"])
        if after["is_list_done"]:
            return archived, step
        cursor = after["turn"]["cursor"]
    pytest.fail("the walk does not end")


def test_a_batch_that_nothing_rejects_returns_in_one_step():
    assert walk(300_000) == (set(), 1)


@pytest.mark.parametrize("bad", [1, 31_234, 50_000])
def test_one_rejected_row_is_found_in_few_steps(bad):
    staying, steps = walk(50_000, {bad})
    assert staying == {bad} and steps < 80


def test_a_long_run_of_rejected_rows_takes_no_good_row_along():
    assert walk(600, range(1, 501))[0] == set(range(1, 501))


def test_a_child_that_is_listed_before_its_parent_returns_in_the_next_lap():
    assert walk(40, {20}, parents={1: 40, 2: 20})[0] == {2, 20}
