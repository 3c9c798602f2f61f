"""The cursor, its windows and its retries, with no database."""

import json

import pytest
from retention_planner.purge import drop_queue, isolate, passes, retry
from retention_planner.purge.cursor import Cursor, Progress, Stayed
from retention_planner.purge.window import Window

EARLIER, NOW = "2026-01-01T00:00:00+00:00", "2026-01-01T01:00:00.000000+00:00"
RUN = {
    "plan_id": "new",
    "as_of": NOW,
    "keep": {},
    "now": NOW,
    "is_limited": True,
    "continues_plan": False,
    "is_shared": False,
    "stale_before": "2025-12-31T01:00:00+00:00",
}
HALFWAY = Cursor("old", EARLIER, {}, EARLIER, rows=Progress(walk="blocks", start="(9,0)", size=77))
NOTHING_LEFT = {"held": 0, "stuck": 0, "cause": None}


def stored(cursor):
    return json.loads(json.dumps(cursor.stored()))


def begun(shared, **run):
    return Cursor.of(passes.begin_turn({}, shared, RUN | run, False)["cursor"])


def test_a_cursor_of_the_first_release_is_started_again():
    assert begun({"walk": "blocks", "start": "(9,0)", "done": False}).rows == Progress()


def test_only_a_limited_run_resumes_and_it_keeps_the_pace():
    resumed = begun(stored(HALFWAY))
    assert (resumed.rows.start, resumed.rows.size, resumed.began_at) == ("(9,0)", 77, EARLIER)
    assert resumed.is_resumed and not resumed.has_missed_rows
    assert begun(stored(HALFWAY), stale_before=NOW).has_missed_rows
    assert begun(stored(HALFWAY), is_limited=False).rows.start is None


def test_a_finished_pass_stands_only_for_the_next_slice_of_its_plan():
    finished = stored(HALFWAY._replace(outcome="done"))
    assert begun(finished, plan_id="old", continues_plan=True).outcome == "done"
    assert begun(finished, plan_id="old").outcome is None
    assert begun(finished, continues_plan=True).outcome is None


@pytest.mark.parametrize(
    ("cursor", "left", "outcome"),
    [
        ({}, {}, "done"),
        ({}, {"held": 2}, "done"),
        ({}, {"stuck": 1, "cause": "x"}, "failed"),
        ({"stayed": Stayed(vetoed=3)}, {}, "deferred"),
        ({"deferred": "locked"}, {}, "deferred"),
        ({"stayed": Stayed(frees_itself=True)}, {}, "done"),
        ({"stayed": Stayed(frees_itself=True), "changed_in_lap": 1}, {}, None),
        ({"stayed": Stayed(vetoed=3), "changed_in_lap": 3, "vetoed_before": 3}, {}, "deferred"),
        ({"is_resumed": True}, {}, None),
    ],
)
def test_how_a_lap_ends(cursor, left, outcome):
    closing = passes.close_lap(
        stored(HALFWAY._replace(**cursor)), NOTHING_LEFT | left, RUN, False, 0
    )
    assert closing["turn"]["outcome"] == outcome


def test_rows_and_partitions_wait_alike_for_a_lock_and_then_defer():
    rows, waits = Progress(), []
    while not (rows := retry.set_back(rows, None, "table_busy", None)).gave_up:
        waits.append(rows.wait_seconds)
    task = {"task": "drop", "oid": 1, "attachment": "7", "is_default": False}
    turn, drop_waits = drop_queue.with_queue(stored(HALFWAY), [task]), []
    while (turn := drop_queue.after_drop(turn["cursor"], "locked", 1, 0, "p1", None))["partition"]:
        drop_waits.append(turn["wait_seconds"])
    assert waits == drop_waits == [0.05, 0.1, 0.2, 0.4]
    assert rows.deferred and turn["is_deferred"]


def test_a_pinned_partition_is_emptied_after_the_free_ones_are_dropped():
    tasks = [{"task": "drop", "oid": n, "attachment": "7", "is_default": False} for n in (1, 2)]
    turn = drop_queue.with_queue(stored(HALFWAY._replace(is_partitioned=True)), tasks)
    steps = []
    for result, tried in [("failed", 2), ("pinned", 1), ("gone", 1)]:
        turn = drop_queue.after_drop(turn["cursor"], result, tried, 0, "p", None)
        steps.append((turn["next_step"], turn["partition"], len(turn["drops"])))
    assert steps == [("drop", 1, 1), ("drop", 2, 1), ("batch", 1, 1)]


def test_rows_that_share_a_time_are_divided_by_place():
    state = Progress(walk="clock", start="x")
    assert retry.set_back(state, Window("", "x", tie=True), "too_many_rows", None).walk == "blocks"


def walk(rows, bad):
    """Return the rows that stay, and how many batches it took."""
    state, staying, batches = Progress(walk="blocks", start="0"), set(), 0
    while not state.done:
        batches += 1
        inside = range(int(state.start), min(int(state.start) + state.size, rows))
        window = Window("", str(inside.stop) if inside.stop < rows else None)
        if any(map(bad, inside)):
            suspects = {"count": len(inside), "rows": [{"rel": 1}], "is_blind": False}
            state, is_left = isolate.isolated(state, window, "bad", suspects)
            staying.update(inside if is_left else ())
        else:
            outcome = dict.fromkeys(["rows", "own_rows"], len(inside)) | {
                **dict.fromkeys(["skipped", "surplus", "rows_per_subject", "lists_rows"], 0),
                "seconds": 0.01,
                "watched": [],
            }
            state = retry.moved_on(state, window, outcome, None, 0.25)
    return staying, batches


@pytest.mark.parametrize("bad", [{0}, {99_999}, {5, 6, 70_000}, set(range(500, 650))])
def test_only_the_bad_rows_stay(bad):
    staying, batches = walk(100_000, bad.__contains__)
    assert staying == bad
    assert batches < 100 + 10 * len(bad)


def test_the_work_is_bounded_when_every_row_is_bad():
    staying, batches = walk(1_000_000, lambda _: True)
    assert len(staying) == 1_000_000
    assert batches < 250


def test_free_rows_count_as_a_ring_only_after_two_idle_laps():
    def closed(cursor):
        cursor = cursor._replace(stayed=Stayed(entangled=1), is_at_end=True)
        return passes.close_lap(stored(cursor), NOTHING_LEFT, RUN, False, 0)["turn"]

    first = closed(Cursor("new", NOW, {}, NOW))
    second = closed(Cursor.of(first["cursor"]))
    assert (first["outcome"], second["outcome"]) == (None, "deferred")
