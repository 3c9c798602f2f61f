"""Where a pass over a policy's table stands. SQL stores this, and never reads or changes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, NewType, TypedDict

FIRST_SIZE = 1000
# A cursor that was stored in another format is dropped, and its pass starts again. Raise this when
# a field is removed or renamed, or its default changes.
FORMAT = 3

StoredCursor = NewType("StoredCursor", Mapping[str, Any])


class Watched(TypedDict):
    """A table that the policy's triggers have been seen to change, or to empty."""

    relation: int
    is_emptied: bool


class RowVersion(TypedDict):
    rel: int
    tid: str
    row_xmin: str


class Progress(NamedTuple):
    """A walk over the rows of one table or partition, and its pace."""

    # Rows to look at in a batch, and rows that it may change in all tables together.
    size: int = FIRST_SIZE
    budget: int = 10 * FIRST_SIZE
    # What a batch costs however small it is, such as a scan for want of an index. It is measured
    # between two batches in a row that differ in size.
    fixed_seconds: float = 0
    earlier_rows: int = 0
    earlier_seconds: float = 0
    steady_batches: int = 0
    sum_subjects: bool = True
    # Each run looks at the indexes once, before its first batch.
    is_surveyed: bool = False
    # A tiny table is spared that look, unless its one batch fails.
    was_tried_whole: bool = False
    # How the table is walked: by `clock`, `key` or `blocks` from `start` on, along a `chain`,
    # or by `lookup` of an erasure's ids.
    walk: str | None = None
    start: str | None = None
    after_start: bool = False
    # For a walk by blocks: the files that it began on, and their length then.
    files: str | None = None
    last_block: int = 0
    # For a walk along chains: the rows that the last batch may have freed.
    chain_ends: Sequence[str] | None = None
    # For a walk by lookup: which of the requested ids it is at, and the rows of theirs it has seen.
    part: tuple[int, int] = (0, 0)
    is_part_done: bool = True
    rows_in_part: int = 0
    # True if the walk's own SET NULL may have moved rows to blocks that it will not visit.
    has_moved_rows: bool = False
    has_index: bool = False
    # True if so much has expired that reading the table in order beats the index.
    bulk: bool = False
    # True if the index also has old rows that the policy does not apply to.
    index_has_others: bool = False
    # Rows may be counted before they go, until one such count turns out wrong.
    reads_ahead: bool = True
    watched: Sequence[Watched] = ()
    # For this window only: surplus versions that stay, groups to leave, and the lock strategy.
    staying: int = 0
    skipped_groups: Sequence[str] = ()
    skip_locked: bool = False
    attempts: int = 0
    setbacks: int = 0
    # The search for a window has failed on a row, so it now goes without the policy's expressions.
    is_blind: bool = False
    # Partitions that each have a row at `start`, to be tried one at a time.
    leaves: Sequence[int] = ()
    # Windows given up since a row last went, and the rows in them that were counted but not listed.
    left_in_a_row: int = 0
    unlisted: int = 0
    # So many batches stay this small, since a row among their rows spoils them.
    ceiling: int = 0
    batches_under_ceiling: int = 0
    slow_rows: Sequence[RowVersion] = ()
    # Why work was left for another run, and whether the walk ended there or at the last row.
    deferred: str | None = None
    gave_up: bool = False
    done: bool = False
    wait_seconds: float = 0
    # For a Citus table: the walks over its shards, in place of all the above. See citus/walk.py.
    shards: Mapping[str, object] | None = None

    def rows(self, batch_size: int | None) -> int:
        ceiling = self.ceiling if self.batches_under_ceiling else None
        return min(self.size, batch_size or self.size, ceiling or self.size)

    def for_another_run(self) -> Progress:
        """Ranks have moved, and locks are gone, since the last run."""
        return self._replace(
            is_surveyed=False,
            staying=0,
            skipped_groups=(),
            skip_locked=False,
            attempts=0,
            setbacks=0,
        )


class Task(TypedDict):
    """What to do with one partition: `drop`, `shrink`, `swap`, `delete` or `drop_emptied`."""

    task: str
    oid: int
    # Tells this attachment from a later one, which may have other bounds.
    attachment: str
    # True if it stays even when empty: the default one, or under `exact` that of the cutoff.
    is_default: bool


class Stayed(NamedTuple):
    """The rows that a pass has left behind. A count that could not be made is None."""

    held: int | None = 0
    protected: int | None = 0
    no_clock: int | None = 0
    # Free to go and still there, in a table where a trigger can veto.
    vetoed: int = 0
    unlisted: int = 0
    # Tables in which another policy's work could free more rows.
    waits_on: Sequence[str] = ()
    # True if the policy's own work could, and if it could along a key of its table to itself.
    frees_itself: bool = False
    has_chains: bool = False
    # Free to go and still there, in a table with a key to itself.
    entangled: int = 0
    # True if other rows may have protected some, which a count by sample can miss.
    may_have_protected: bool = False

    def plus(self, other: Stayed) -> Stayed:
        """Add the rows of another partition or shard."""
        return Stayed(
            held=total(self.held, other.held),
            protected=total(self.protected, other.protected),
            no_clock=total(self.no_clock, other.no_clock),
            vetoed=self.vetoed + other.vetoed,
            unlisted=self.unlisted + other.unlisted,
            waits_on=sorted({*self.waits_on, *other.waits_on}),
            frees_itself=self.frees_itself or other.frees_itself,
            has_chains=self.has_chains or other.has_chains,
            entangled=self.entangled + other.entangled,
            may_have_protected=self.may_have_protected or other.may_have_protected,
        )


def total(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


class Cursor(NamedTuple):
    plan_id: str
    # The moment that the cutoffs were counted from, and the overrides, when the pass began.
    began_at: str
    keep: Mapping[str, object]
    # A pass goes over the table again while that can free rows. Each time is a lap.
    lap_began: str
    laps: int = 1
    changed_in_lap: int = 0
    vetoed_before: int | None = None
    was_entangled: bool = False
    is_partitioned: bool = False
    rows: Progress = Progress()
    stayed: Stayed = Stayed()
    # The partitions still to do; None until they have been listed.
    queue: Sequence[Task] | None = None
    # So many drops are tried singly, since they failed together.
    singly: int = 0
    drop_attempts: int = 0
    lock_attempts: int = 0
    has_deferred_drop: bool = False
    # True if the pass was begun under earlier cutoffs.
    is_resumed: bool = False
    # True if rows behind a resumed cursor may be free for another reason than being a bit older.
    has_missed_rows: bool = False
    # A lap that follows a whole pass and has found nothing yet. Cut short, it still counts as done.
    is_idle_lap: bool = False
    timed_out: bool = False
    deferred: str | None = None
    # True once the lap has nothing more to try. It is whole if it gave nothing up on the way.
    is_at_end: bool = False
    is_whole: bool = True
    outcome: str | None = None
    problem: str | None = None

    def stored(self) -> StoredCursor:
        """Fields that have their default are left out, since each step sends this many times."""
        parts = {"rows": _changed(self.rows), "stayed": _changed(self.stayed)}
        queue = {"queue": _packed(self.queue)} if self.queue else {}
        return StoredCursor({**_changed(self), **parts, **queue, "format": FORMAT})

    @classmethod
    def of(cls, stored: StoredCursor) -> Cursor:
        fields = {
            **stored,
            "rows": Progress(**stored["rows"]),
            "stayed": Stayed(**stored["stayed"]),
        }
        del fields["format"]
        if fields.get("queue"):
            fields["queue"] = tuple(map(_unpacked, fields["queue"].split(" ")))
        return cls(**fields)

    @classmethod
    def if_readable(cls, stored: StoredCursor | None) -> Cursor | None:
        return cls.of(stored) if stored and stored.get("format") == FORMAT else None


def _packed(queue: Sequence[Task]) -> str:
    """One string, which PostgreSQL passes on without taking it apart at every call."""
    return " ".join(
        [f"{t['task']},{t['oid']},{t['attachment']},{t['is_default']:d}" for t in queue]
    )


# Each step has the tasks of the last, but for one or two.
@lru_cache(maxsize=8192)
def _unpacked(packed: str) -> Task:
    task, oid, attachment, is_default = packed.split(",")
    return Task(task=task, oid=int(oid), attachment=attachment, is_default=is_default == "1")


_DEFAULTS = {
    record: [record._field_defaults.get(name, ...) for name in record._fields]
    for record in (Cursor, Progress, Stayed)
}


def _changed(record: Cursor | Progress | Stayed) -> dict[str, object]:
    fields = zip(record._fields, record, _DEFAULTS[type(record)])
    return {name: value for name, value, default in fields if value != default}


class Turn(TypedDict):
    """All that SQL learns of a cursor, as the type retention._turn."""

    cursor: StoredCursor
    # `batch`, `count`, `list_partitions`, `drop`, `shrink`, `swap`, `drop_emptied` or `close`.
    # None after the end.
    next_step: str | None
    needs_survey: bool
    # The partition that the step is for, and the tasks that may be tried together with it.
    partition: int | None
    attachment: str | None
    drops: Sequence[Task]
    # The cutoffs to count under, if the pass began under earlier ones than the run's.
    count_as_of: str | None
    is_deferred: bool
    lap_began: str
    waits_on: Sequence[str]
    # What the last step did.
    affected: int
    wait_seconds: float
    leaves_suspects: bool
    timed_out: bool
    # How the stage has ended, or else how it ends if the run stops now.
    outcome: str | None
    problem: str | None
    if_stopped: str


# The parent stays locked for about half a millisecond for each partition that is dropped.
MOST_DROPS = 20


def turn_of(cursor: Cursor, affected: int = 0, wait_seconds: float = 0) -> Turn:
    task = cursor.queue[0] if cursor.queue else None
    together = 1 if cursor.singly or (task and task["task"] != "drop") else MOST_DROPS
    deferred = cursor.deferred or cursor.rows.deferred
    return {
        "cursor": cursor.stored(),
        "next_step": _next_step(cursor),
        "needs_survey": not cursor.rows.is_surveyed,
        "partition": task["oid"] if task else None,
        "attachment": task["attachment"] if task else None,
        "drops": (cursor.queue or ())[:together],
        "count_as_of": cursor.began_at if cursor.is_resumed else None,
        "is_deferred": bool(deferred),
        "lap_began": cursor.lap_began,
        "waits_on": cursor.stayed.waits_on,
        "affected": affected,
        "wait_seconds": wait_seconds,
        "leaves_suspects": False,
        "timed_out": cursor.timed_out,
        "outcome": cursor.outcome,
        "problem": cursor.problem,
        "if_stopped": "done" if cursor.is_idle_lap and not deferred else "stopped",
    }


def _next_step(cursor: Cursor) -> str | None:
    if cursor.outcome:
        return None
    if cursor.is_at_end:
        return "close"
    if cursor.is_partitioned and not cursor.queue:
        return "list_partitions"
    if cursor.queue and cursor.queue[0]["task"] != "delete":
        return cursor.queue[0]["task"]
    return "count" if cursor.rows.done else "batch"
