"""Tables that the engine was not tuned on. They have no goal, only a comparison."""

from . import tables
from .model import CUTOFF, OURS, Fate, Ratio, Start, Workload, scaled
from .rows import CHILD_FATE, EXPIRED_GROUP, GROUP_FATE, cascading
from .tables import FREEZE, UUID, one_statement, plain_loop, purge_and_plan


def _against(name, title, start, *baselines):
    baselines = baselines or (one_statement(start), plain_loop(start))
    ratios = (*(Ratio(OURS, baseline.name) for baseline in baselines), Ratio("plan", OURS))
    return Workload(name, title, (*purge_and_plan(start), *baselines), ratios)


def _table(count, holds, subject=UUID, after=(FREEZE,), among=None, **shape):
    return Start(
        (*tables.events(count, subject=subject, **shape), *after),
        (*tables.holds(holds, among or count, subject), tables.delete_policy()),
        (Fate("events"),),
    )


def _huge_group(count, holds):
    subject = f"md5(greatest(n, {count // 2})::text)::uuid"
    start = Start(
        (*tables.events(count, subject=subject, indexes=("at", "subject")), FREEZE),
        (
            *tables.holds(holds, count, "md5((-n)::text)::uuid"),
            tables.delete_policy(more=", group_by => 'subject'"),
        ),
        (GROUP_FATE,),
    )
    baseline = one_statement(start, where=EXPIRED_GROUP)
    return _against("huge-group", "One group of 200,000 rows", start, baseline)


def _child_clock(parents, holds):
    newest = "(SELECT max(c.at) FROM children c WHERE c.parent_id = t.id)"
    start = Start(
        cascading(parents, holds).data,
        (*tables.holds(holds, parents), tables.delete_policy(clock=newest)),
        # The children of a parent lie on its side of the cutoff.
        (Fate("events"), CHILD_FATE),
    )
    where = f"{newest} < {CUTOFF}"
    baselines = (one_statement(start, where=where), plain_loop(start, where=where, batch=1000))
    return _against("child-clock", "100,000 parents, by their newest child", start, *baselines)


def _versions(count, holds):
    subject = "md5(((n - 1) / 40)::text)::uuid"
    ranked = (
        "(SELECT *, row_number() OVER (PARTITION BY subject ORDER BY id DESC) AS rank FROM events)"
    )
    start = Start(
        (*tables.events(count, subject=subject, indexes=("subject, id",)), FREEZE),
        (
            *tables.holds(holds // 20 + 1, count, subject),
            "SELECT retention.set_delete_policy('events', 'events', keep_newest => 20,"
            " per => 'subject', order_by => 'id')",
        ),
        (Fate(ranked, "rank > 20"),),
    )
    baseline = one_statement(start, where=f"id IN (SELECT id FROM {ranked} r WHERE rank > 20)")
    return _against("versions", "10,000 keys of 40 versions, keeping 20", start, baseline)


def workloads(scale):
    count, holds = scaled(400_000, scale), scaled(2000, scale)
    # Statistics from when the table had only its newest hundredth.
    stale = (
        "CREATE TABLE older AS TABLE events",
        f"DELETE FROM events WHERE id <= {count * 99 // 100}",
        "VACUUM (FULL, ANALYZE) events",
        f"INSERT INTO events SELECT * FROM older WHERE id <= {count * 99 // 100}",
        "DROP TABLE older",
    )
    toast = "(SELECT string_agg(md5(n || '.' || k), '') FROM generate_series(1, 125) k)"
    indexes = ("at", "subject", "payload", "subject, at", "at, id", "left(payload, 4)", "id, at")
    shapes = {
        "bigint-subject": ("400,000 rows, bigint subjects", _table(count, holds, "n::bigint")),
        "text-subject": ("400,000 rows, text subjects", _table(count, holds, "'user-' || n")),
        "scattered-clock": (
            "400,000 rows, the clock unrelated to their order",
            _table(count, holds, place=f"(n::bigint * 2654435761 % {count} + 1)"),
        ),
        "no-clock-index": ("400,000 rows, no clock index", _table(count, holds, indexes=())),
        "stale-statistics": ("400,000 rows, stale statistics", _table(count, holds, after=stale)),
        "wide": (
            "100,000 rows of 1 kB",
            _table(scaled(100_000, scale), holds, payload="repeat(md5(n::text), 32)"),
        ),
        "toasted": ("20,000 rows of 4 kB", _table(scaled(20_000, scale), holds, payload=toast)),
        "many-indexes": ("400,000 rows, 8 indexes", _table(count, holds, indexes=indexes)),
        "mostly-held": (
            "400,000 rows, 90% held",
            _table(count, 90, "md5((n % 100)::text)::uuid", among=90),
        ),
        "unindexed-key": (
            "4,000 parents, 5 children each, no index on the foreign key",
            cascading(scaled(4000, scale), scaled(20, scale), indexes=()),
        ),
    }
    return [
        *(_against(name, title, start) for name, (title, start) in shapes.items()),
        _huge_group(count, holds),
        _versions(count, holds),
        _child_clock(scaled(100_000, scale), holds),
    ]
