"""The row workloads that have goals, and several connections on one plan."""

from database import in_background

from . import tables
from .model import CUTOFF, HELD, OURS, Contender, Fate, Ratio, Start, Workload, scaled
from .tables import FREEZE, audited_loop, one_statement, plain_loop, purge_and_plan

PLAN_GOAL = Ratio("plan", OURS, at_most=0.5)
CLEAR_POLICY = (
    "SELECT retention.set_clear_policy('payload', 'events', clock => 'at', keep => '90 days',"
    " columns => ARRAY['payload'])"
)
EXPIRED_GROUP = f"subject IN (SELECT subject FROM events GROUP BY 1 HAVING max(at) < {CUTOFF})"
# For checking only: PostgreSQL runs a negated IN over this many groups in quadratic time.
GROUP_FATE = Fate(
    "(SELECT *, max(at) OVER (PARTITION BY subject) AS newest FROM events)", f"newest < {CUTOFF}"
)
CHILD_FATE = Fate(
    "(SELECT c.id, p.at, p.subject FROM children c JOIN events p ON p.id = c.parent_id)"
)


def deleting(scale, rows=2_000_000, holds=2000):
    count = scaled(rows, scale)
    declarations = (*tables.holds(scaled(holds, scale), count), tables.delete_policy())
    return Start((*tables.events(count), FREEZE), declarations, (Fate("events"),))


def cascading(parents, holds, indexes=("parent_id",)):
    return Start(
        (*tables.events(parents), *tables.children(parents, indexes=indexes), FREEZE),
        (*tables.holds(holds, parents), tables.delete_policy()),
        (Fate("events"), CHILD_FATE),
    )


def _delete(scale):
    start = deleting(scale)
    return Workload(
        "delete",
        "Delete 1M of 2M rows, a UUID subject each, 2,000 holds",
        (*purge_and_plan(start), one_statement(start), plain_loop(start), audited_loop(start)),
        (Ratio("audited loop", OURS, 8), Ratio(OURS, "one statement", at_most=1.7), PLAN_GOAL),
    )


def _no_subject(scale):
    start = Start(deleting(scale).data, (tables.delete_policy(),), (Fate("events", held="false"),))
    return Workload(
        "no-subject",
        "Delete 1M of 2M rows, no subject",
        (*purge_and_plan(start), one_statement(start), plain_loop(start)),
        (Ratio("plain loop", OURS, 2), Ratio(OURS, "one statement", at_most=1.3), PLAN_GOAL),
    )


def _clear(scale):
    like = deleting(scale)
    start = Start(
        like.data,
        (*like.declarations[:-1], CLEAR_POLICY),
        (Fate("events", held=HELD, present="payload IS NOT NULL"),),
        f"SELECT count(*) = {scaled(2_000_000, scale)} FROM events",
    )
    update = ("UPDATE events SET payload = NULL", f"at < {CUTOFF} AND payload IS NOT NULL")
    return Workload(
        "clear",
        "Clear a column in 1M of 2M rows",
        (*purge_and_plan(start), one_statement(start, *update), plain_loop(start, *update)),
        (Ratio("plain loop", OURS, 8), Ratio(OURS, "one statement", at_most=1.2), PLAN_GOAL),
    )


def _cascade(scale):
    start = cascading(scaled(400_000, scale), scaled(2000, scale))
    return Workload(
        "cascade",
        "Delete 200,000 of 400,000 parents with 5 children each",
        (*purge_and_plan(start), one_statement(start), plain_loop(start, batch=1000)),
        (Ratio(OURS, "plain loop", at_most=1.3), PLAN_GOAL),
    )


def _group(scale):
    groups = scaled(200_000, scale)
    subject = "md5(((n - 1) / 5 + 1)::text)::uuid"
    # One live group in ten began long ago, and must stay whole.
    place = (
        f"(CASE WHEN n > {groups * 5 // 2} AND n % 50 = 1 THEN n - {groups * 5 // 2} ELSE n END)"
    )
    data = tables.events(groups * 5, subject=subject, place=place, indexes=("at", "subject"))
    start = Start(
        (*data, FREEZE),
        (
            *tables.holds(scaled(2000, scale), groups),
            tables.delete_policy(more=", group_by => 'subject'"),
        ),
        (GROUP_FATE,),
    )
    return Workload(
        "group",
        "Delete 100,000 of 200,000 groups of 5 by their newest row",
        (
            *purge_and_plan(start),
            one_statement(start, where=EXPIRED_GROUP),
            audited_loop(start, by_group=True),
        ),
        (Ratio("audited loop", OURS, 4), PLAN_GOAL),
    )


def workloads(scale):
    return [build(scale) for build in (_delete, _no_subject, _clear, _cascade, _group)]


def jobs(scale):
    count, names = scaled(1_000_000, scale), ("events", "events_2", "events_3", "events_4")
    start = Start(
        (*(sql for name in names for sql in tables.events(count, name)), FREEZE),
        (
            *tables.holds(scaled(2000, scale), count),
            *(f"SELECT retention.set_subject('{name}', 'user', 'subject')" for name in names),
            *map(tables.delete_policy, names),
        ),
        tuple(map(Fate, names)),
    )

    def purge(jobs):
        arguments = ("purge", "--confirm", "--jobs", jobs)
        return Contender(f"--jobs {jobs}", start, lambda db: tables.run_command(db, *arguments))

    def bare(jobs):
        """Shows what the machine gains from a second connection at best."""

        def run(db):
            deletes = [f"DELETE FROM {name} WHERE at < {CUTOFF}" for name in names]
            shares = ["; ".join(deletes[job::jobs]) for job in range(jobs)]
            for done in [in_background(db.session().execute, share) for share in shares]:
                done.result()

        return Contender(f"DELETE on {jobs}", start, run, "blind")

    return [
        Workload(
            "jobs",
            "Delete half of four tables of 1M rows, through the command",
            (purge(1), purge(2), bare(1), bare(2)),
            (Ratio("--jobs 1", "--jobs 2", 1.6), Ratio("DELETE on 1", "DELETE on 2")),
        )
    ]
