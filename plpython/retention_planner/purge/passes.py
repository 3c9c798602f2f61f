"""A pass from beginning to end: where it starts, what each step makes of it, and how it closes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import TypedDict

from . import drop_queue
from .batch_size import Outcome
from .cursor import Cursor, Progress, Stayed, StoredCursor, Turn, total, turn_of
from .isolate import Suspects, after_failed_search, isolated
from .leftovers import Leftovers
from .retry import NO_LOCK, back_off, moved_on, set_back
from .window import StoredWindow, Window

# Ends a run in which rows keep becoming free, as under a writer who keeps adding old ones.
MAX_LAPS = 1000

VETOED = "a trigger keeps them from being removed"
ENTANGLED = (
    "rows that are free to go have stayed; if they refer to each other in a ring,"
    " raise batch_size or add a set_null link"
)


class Run(TypedDict):
    plan_id: str
    as_of: str
    keep: Mapping[str, object]
    now: str
    # True if it has a max_duration, or if statement_timeout ended the last one.
    is_limited: bool
    # True if the last run of this plan stopped at its max_duration.
    continues_plan: bool
    # True if the policy's shared cursor was written after this run began.
    is_shared: bool
    # A pass that began before this has outlasted an interval, or the release of a hold.
    stale_before: str


class LeftRows(TypedDict):
    """The rows that a lap has isolated."""

    held: int
    stuck: int
    cause: str | None


class Report(TypedDict):
    """The columns of retention._policy_state that a whole lap fills."""

    held: int | None
    held_by_triggers: int
    protected: int | None
    no_clock: int | None
    stuck: int
    stuck_because: str | None
    # When a pass began that has succeeded, though the run goes on with another.
    last_success: str | None


class Closing(TypedDict):
    turn: Turn
    report: Report | None


def _moment(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(timezone.utc)


def begin_turn(
    own: StoredCursor, shared: StoredCursor | None, run: Run, is_partitioned: bool
) -> Turn:
    """`own` is the stage's cursor, and `shared` the last that any run stored for the policy."""
    mine, theirs = Cursor.if_readable(own), Cursor.if_readable(shared)
    mine = mine and mine._replace(lock_attempts=0)
    fresh = Cursor(
        run["plan_id"], run["as_of"], run["keep"], run["now"], is_partitioned=is_partitioned
    )
    if not theirs or theirs.is_partitioned != is_partitioned:
        return turn_of(mine or fresh)
    is_same_plan = theirs.plan_id == run["plan_id"]
    if is_same_plan and run["is_shared"]:
        return turn_of(theirs._replace(timed_out=False))
    if mine:
        return turn_of(mine)
    if is_same_plan and run["is_limited"] and run["continues_plan"]:
        return turn_of(theirs._replace(timed_out=False))
    if theirs.outcome or not run["is_limited"]:
        return turn_of(fresh)
    if is_partitioned and theirs.keep != run["keep"]:
        # Its queue may have partitions that have not expired under this run's periods.
        return turn_of(fresh)
    return turn_of(_resumed(theirs, run))


def _resumed(earlier: Cursor, run: Run) -> Cursor:
    """Go on under this run's cutoffs. What was deferred is not tried until the next lap."""
    has_missed_rows = (
        earlier.has_missed_rows
        or bool(earlier.deferred or earlier.rows.deferred)
        or earlier.keep != run["keep"]
        or _moment(earlier.began_at) <= _moment(run["stale_before"])
    )
    # A later plan has later cutoffs. Under an older one the queue must be made again.
    is_later = _moment(run["as_of"]) >= _moment(earlier.began_at)
    if earlier.is_partitioned and not is_later:
        return Cursor(run["plan_id"], run["as_of"], run["keep"], run["now"], is_partitioned=True)
    return earlier._replace(
        plan_id=run["plan_id"],
        rows=earlier.rows.for_another_run()._replace(deferred=None),
        is_resumed=earlier.is_resumed or earlier.plan_id != run["plan_id"],
        has_missed_rows=has_missed_rows,
        is_idle_lap=False,
        timed_out=False,
        deferred=None,
        drop_attempts=0,
        has_deferred_drop=False,
    )


def read_turn(cursor: StoredCursor) -> Turn | None:
    state = Cursor.if_readable(cursor)
    return turn_of(state) if state else None


def may_have_protected(cursor: StoredCursor) -> bool:
    state = Cursor.if_readable(cursor)
    return bool(state and state.stayed.may_have_protected)


def _with_rows(cursor: Cursor, rows: Progress, affected: int = 0) -> Turn:
    cursor = cursor._replace(rows=rows._replace(wait_seconds=0))
    if rows.gave_up:
        cursor = after_walk(cursor._replace(is_whole=False))
    return turn_of(cursor, affected, rows.wait_seconds)


def after_walk(cursor: Cursor) -> Cursor:
    cursor = cursor._replace(deferred=cursor.deferred or cursor.rows.deferred)
    if not cursor.queue:
        return cursor._replace(is_at_end=True)
    return drop_queue.after_walk(cursor)


def after_batch(
    cursor: StoredCursor,
    window: StoredWindow,
    outcome: Outcome,
    batch_size: int | None,
    target_seconds: float,
) -> Turn:
    state = Cursor.of(cursor)
    rows = moved_on(state.rows, Window(*window), outcome, batch_size, target_seconds)
    state = state._replace(
        changed_in_lap=state.changed_in_lap + outcome["rows"],
        is_idle_lap=state.is_idle_lap and not outcome["rows"],
    )
    return _with_rows(state, rows, outcome["rows"] + outcome["trigger_rows"])


def after_setback(
    cursor: StoredCursor,
    window: StoredWindow | None,
    setback: str,
    batch_size: int | None,
    groups: Sequence[str] | None,
) -> Turn:
    state, tried = Cursor.of(cursor), Window(*window) if window else None
    return _with_rows(state, set_back(state.rows, tried, setback, batch_size, groups or ()))


def without_lock(own: StoredCursor, cursor: StoredCursor) -> Turn:
    """The step never began. Only the stage's `own` cursor has counted the earlier tries."""
    state, mine = Cursor.of(cursor), Cursor.if_readable(own)
    attempts = (mine.lock_attempts if mine else 0) + 1
    if state.outcome:
        return turn_of(state)
    if (wait := back_off(attempts)) is not None:
        return turn_of(state._replace(lock_attempts=attempts), wait_seconds=wait)
    return turn_of(state._replace(outcome="deferred", problem=NO_LOCK, stayed=Stayed()))


def after_failure(
    cursor: StoredCursor,
    window: StoredWindow | None,
    reason: str,
    suspects: Suspects | None,
    batch_size: int | None,
) -> Turn | None:
    """Some row spoilt the batch, or the search for it. None if no row can be to blame."""
    state = Cursor.of(cursor)._replace(timed_out=reason == "slow")
    rows = state.rows._replace(size=state.rows.rows(batch_size))
    if not (window and suspects):
        blind = after_failed_search(rows) if reason == "bad" else None
        return _with_rows(state, blind) if blind else None
    if not (found := isolated(rows, Window(*window), reason, suspects)):
        return None
    turn = _with_rows(state, found[0])
    turn["leaves_suspects"] = found[1]
    return turn


def after_count(cursor: StoredCursor, leftovers: Leftovers, affected: int) -> Turn:
    """The walk has reached the end of its table or partition, and what stayed has been counted."""
    state = Cursor.of(cursor)
    # Rows that only protect each other count as free, though no one window had them all.
    may_be_freed = (
        leftovers["protected"] != 0 or leftovers["free"] != 0 or not leftovers["is_exact"]
    )
    counted = Stayed(
        held=leftovers["held"],
        protected=leftovers["protected"],
        no_clock=leftovers["no_clock"],
        vetoed=leftovers["vetoed"] or 0,
        unlisted=state.rows.unlisted,
        waits_on=[*leftovers["reads"], *(leftovers["protectors"] if may_be_freed else ())],
        frees_itself=leftovers["reads_own_changes"]
        or (may_be_freed and leftovers["protects_itself"]),
        has_chains=may_be_freed and leftovers["has_chains"],
        entangled=(leftovers["free"] or 0) if leftovers["has_chains"] else 0,
        may_have_protected=may_be_freed and bool(leftovers["protectors"]),
    )
    stayed = state.stayed.plus(counted)
    return turn_of(after_walk(state._replace(stayed=stayed)), affected)


def _next_lap(cursor: Cursor, now: str) -> Cursor:
    has_chains = cursor.stayed.has_chains and not cursor.is_partitioned
    return Cursor(
        cursor.plan_id,
        cursor.began_at,
        cursor.keep,
        now,
        laps=cursor.laps + 1,
        vetoed_before=cursor.stayed.vetoed,
        was_entangled=bool(cursor.stayed.entangled) and not cursor.changed_in_lap,
        is_partitioned=cursor.is_partitioned,
        rows=Progress(walk="chain" if has_chains else None, watched=cursor.rows.watched),
        is_resumed=cursor.is_resumed,
        has_missed_rows=cursor.has_missed_rows,
    )


def another_lap(cursor: StoredCursor, now: str) -> Turn | None:
    """Open a finished pass again, since another policy may have freed some of its rows."""
    state = Cursor.of(cursor)
    return turn_of(_next_lap(state, now)) if state.laps < MAX_LAPS else None


def close_lap(
    cursor: StoredCursor, left: LeftRows, run: Run, is_scheduled: bool, affected: int
) -> Closing:
    state = Cursor.of(cursor)
    stayed = state.stayed
    # A row that looks vetoed may only have been freed by a later batch.
    is_shrinking = stayed.vetoed and stayed.vetoed != state.vetoed_before
    has_freed = state.changed_in_lap and (stayed.frees_itself or is_shrinking)
    # And one that looks entangled may have expired just now. Only an idle lap after it can tell.
    is_unsure = stayed.entangled and (state.changed_in_lap or not state.was_entangled)
    if state.is_whole and (has_freed or (is_unsure and not state.is_resumed)):
        if state.laps < MAX_LAPS:
            return {"turn": turn_of(_next_lap(state, run["now"]), affected), "report": None}
        state = state._replace(deferred="rows keep becoming free to go")
    stuck = left["stuck"] + max(stayed.unlisted, stayed.vetoed)
    has_failed = bool(left["stuck"] or stayed.unlisted)
    cause = (left["cause"] or "triggers reach held rows") if has_failed else VETOED
    report: Report = {
        "held": total(stayed.held, left["held"]),
        "held_by_triggers": left["held"],
        "protected": stayed.protected,
        "no_clock": stayed.no_clock,
        "stuck": stuck,
        "stuck_because": cause if stuck else None,
        "last_success": None,
    }
    if stuck:
        problem = f"{cause}; {stuck} expired row{'s stay' if stuck > 1 else ' stays'}"
        state = state._replace(outcome="failed" if has_failed else "deferred", problem=problem)
    elif state.deferred:
        state = state._replace(outcome="deferred", problem=state.deferred)
    elif state.is_resumed and (state.has_missed_rows or not is_scheduled):
        # More has expired behind the cursor. Without this success, a table that takes longer
        # than one run would never be seen to have any.
        report["last_success"] = None if state.keep else state.began_at
        state = Cursor(
            run["plan_id"],
            run["as_of"],
            run["keep"],
            run["now"],
            is_partitioned=state.is_partitioned,
            is_idle_lap=not state.has_missed_rows,
        )
    elif stayed.entangled and not state.is_resumed:
        state = state._replace(outcome="deferred", problem=ENTANGLED)
    else:
        state = state._replace(outcome="done")
    return {"turn": turn_of(state, affected), "report": report if state.is_whole else None}
