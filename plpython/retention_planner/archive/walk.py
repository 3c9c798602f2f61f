"""A restore's walk over the listed rows of one batch, paced and narrowed as a purge's walk is.

The first window is the whole list, so the rows return together unless one of them is rejected.
"""

from __future__ import annotations

from typing import TypedDict

from ..purge.batch_size import Outcome
from ..purge.cursor import Cursor, StoredCursor, Turn, turn_of
from ..purge.isolate import Suspects
from ..purge.passes import after_batch, after_failure, another_lap
from ..purge.window import Window


class ListWindow(TypedDict):
    cursor: StoredCursor
    # Places in the list, counted from 1.
    first: int
    last: int
    listed: int


class Tried(TypedDict):
    """What became of a window's rows."""

    seconds: float
    restored: int
    # The rows of a statement that was rejected, of which at least one is to blame.
    rejected: int
    # True if a row has stayed in this lap, or does unless the window is made smaller.
    has_stayed: bool


class AfterWindow(TypedDict):
    turn: Turn
    # False if the window's rows are tried again in smaller ones.
    is_settled: bool
    # True if the turn is for the next list.
    is_list_done: bool


def next_window(cursor: StoredCursor, listed: int) -> ListWindow:
    state = Cursor.of(cursor)
    rows = state.rows if state.rows.walk else state.rows._replace(walk="list", size=listed)
    before = int(rows.start or 0)
    return {
        "cursor": state._replace(rows=rows).stored(),
        "first": before + 1,
        "last": min(before + rows.rows(None), listed),
        "listed": listed,
    }


def after_window(window: ListWindow, tried: Tried, target_seconds: float) -> AfterWindow:
    turn = _moved_on(window, tried, target_seconds)
    is_settled = turn["leaves_suspects"] or not tried["rejected"]
    state = Cursor.of(turn["cursor"])
    if not state.rows.done:
        return {"turn": turn, "is_settled": is_settled, "is_list_done": False}
    # What one lap puts back can be the parent that another row was waiting for.
    may_be_freed = tried["has_stayed"] and state.changed_in_lap
    lap = another_lap(turn["cursor"], state.lap_began) if may_be_freed else None
    turn = lap or turn_of(Cursor(state.plan_id, state.began_at, state.keep, state.lap_began))
    turn["affected"] = tried["restored"]
    return {"turn": turn, "is_settled": True, "is_list_done": not lap}


def _moved_on(window: ListWindow, tried: Tried, target_seconds: float) -> Turn:
    cursor, last = window["cursor"], window["last"]
    span = Window("", end=str(last) if last < window["listed"] else None)
    if tried["rejected"]:
        # After the first lap a window is mostly places whose rows have returned. It is narrowed
        # by its places, or it would shrink to one of them at once.
        count = 1 if tried["rejected"] == 1 else last - window["first"] + 1
        suspects: Suspects = {"count": count, "rows": [], "is_blind": False}
        turn = after_failure(cursor, span, "rejected", suspects, None)
        assert turn, "a window with rows has one to blame"
        return turn
    outcome: Outcome = {
        "seconds": tried["seconds"],
        "rows": tried["restored"],
        "own_rows": tried["restored"],
        "trigger_rows": 0,
        "rows_per_subject": None,
        "skipped": 0,
        "surplus": 0,
        "lists_rows": True,
        "watched": (),
    }
    return after_batch(cursor, span, outcome, None, target_seconds)
