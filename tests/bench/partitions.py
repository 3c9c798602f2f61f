"""Setting up, ticking over, dropping and shrinking monthly partitions."""

from dataclasses import replace

from .model import HELD, OURS, Contender, Fate, Ratio, Start, Workload, scaled
from .tables import FREEZE, PURGE, UUID, for_each, holds

_MONTH = "date_trunc('month', now()) + m * interval '1 month'"
_ROWS_EACH = 100


def _parents(count, with_partman):
    partman = ("CREATE SCHEMA partman", "CREATE EXTENSION pg_partman SCHEMA partman")
    return (
        *(partman if with_partman else ()),
        for_each(
            count,
            "EXECUTE format('CREATE TABLE t%s (id bigint, at timestamptz NOT NULL, subject bigint,"
            " payload text) PARTITION BY RANGE (at); CREATE INDEX ON t%1$s (at)', i)",
        ),
    )


def _each_month(first, last, statement):
    """`statement` is a format() of the table's number, the month's suffix and its two bounds."""
    return (
        f"FOR m IN {first}..{last} LOOP EXECUTE format('{statement}', i,"
        f" to_char({_MONTH}, 'YYYY_MM'), {_MONTH}, {_MONTH} + interval '1 month'); END LOOP"
    )


def _create(first):
    ddl = "CREATE TABLE t%s_p%s PARTITION OF t%1$s FOR VALUES FROM (%3$L) TO (%4$L)"
    return _each_month(first, first + 17, ddl)


def _create_parent(first):
    return (
        "PERFORM partman.create_parent('public.t' || i, 'at', 'native', 'monthly',"
        f" p_premake => {first + 17}, p_jobmon => false,"
        f" p_start_partition => (date_trunc('month', now()) + interval '{first} months')::text)"
    )


def _policy(keep, premake):
    return (
        "PERFORM retention.set_partition_policy('t' || i, ('t' || i)::regclass,"
        f" keep => '{keep}', premake => {premake})"
    )


def _has_partitions(count):
    return (
        f"SELECT count(*) = {count} FROM pg_class"
        " WHERE relkind = 'r' AND pg_get_expr(relpartbound, oid) <> 'DEFAULT'"
    )


def _filled(count, with_partman):
    """Twelve past months and the current one with rows, and five to come."""
    fill = (
        "INSERT INTO t%s_p%s SELECT n, %L::timestamptz + n * interval ''1 ms'', n, md5(n::text)"
        f" FROM generate_series(1, {_ROWS_EACH}) n"
    )
    # pg_partman adds a default partition, which neither contender is asked to look after.
    adopt = f"{_create_parent(-12)}; EXECUTE format('DROP TABLE IF EXISTS t%s_default', i)"
    return (
        *_parents(count, with_partman),
        for_each(count, f"{_create(-12)}; {_each_month(-12, 0, fill)}"),
        *([for_each(count, adopt)] if with_partman else []),
        FREEZE,
    )


def _rotating(count, with_partman, keep):
    subject = "PERFORM retention.set_subject(('t' || i)::regclass, 'user', 'subject')"
    partman = f"UPDATE partman.part_config SET retention = '{keep}', retention_keep_table = false"
    return (
        for_each(count, f"{_policy(keep, 5)}; {subject}"),
        # On no row, so that every partition is searched and none is pinned.
        "SELECT count(retention.place_hold('user', (-n)::text, 'case', 'legal'))"
        f" FROM generate_series(1, {count * 20}) n",
        *([partman] if with_partman else []),
    )


def _one_large(rows):
    """An expired month in which 20,000 subjects take turns, at 100 rows each at full scale."""
    subjects = max(rows // 100, 4)
    subject = UUID.replace("n::text", f"(n % {subjects})::text")
    first = "date_trunc('month', now()) - interval '6 months'"
    return subjects, (
        "CREATE TABLE events (id bigint, at timestamptz NOT NULL, subject uuid, payload text,"
        " PRIMARY KEY (id, at)) PARTITION BY RANGE (at)",
        "CREATE INDEX ON events (at)",
        f"CREATE TABLE old PARTITION OF events FOR VALUES FROM ({first})"
        f" TO ({first} + interval '1 month')",
        f"INSERT INTO events SELECT n, {first} + n * interval '1 s', {subject},"
        f" repeat(md5(n::text), 4) FROM generate_series(1, {rows}) n",
        FREEZE,
    )


def _sketch(db):
    """A swap with no audit, whose held rows older snapshots do not see."""
    bounds = db.value("SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE relname = 'old'")
    db.execute(f"""
        LOCK TABLE old IN SHARE MODE;
        CREATE TABLE kept AS SELECT * FROM old WHERE {HELD};
        ALTER TABLE kept ALTER id SET NOT NULL, ALTER at SET NOT NULL;
        DROP TABLE old;
        ALTER TABLE events ATTACH PARTITION kept {bounds}
    """)


def _large_workloads(scale):
    rows = scaled(2_000_000, scale)
    subjects, data = _one_large(rows)
    policy = "SELECT retention.set_partition_policy('events', 'events', keep => '90 days')"
    # A partition under 512 kB is not shrunk, and the empty ones have a few blocks of index each.
    is_small = (
        "SELECT sum(pg_total_relation_size(relid)) < 1500000 FROM pg_partition_tree('events')"
    )
    pinned = Start(data, (*holds(2, subjects // 2), policy), (Fate("events"),), is_small)
    on_no_row = holds(2, subjects, "md5('nobody' || n)::uuid")
    free = Start(data, (*on_no_row, policy), (Fate("events"),), is_small)
    delete = f"DELETE FROM events WHERE NOT {HELD}"
    return [
        Workload(
            "partition-pinned",
            "A partition of 2M rows that 200 held rows pin",
            (
                Contender(OURS, pinned, PURGE),
                Contender("sketch", pinned, _sketch, "careful"),
                Contender("delete around", replace(pinned, check="SELECT true"), delete, "careful"),
            ),
            (
                Ratio(OURS, "sketch", at_most=3),
                Ratio(f"{OURS}/wal", "delete around/wal", at_most=0.01),
            ),
        ),
        Workload(
            "partition-free",
            "The same partition with no held row",
            (Contender(OURS, free, PURGE), Contender("sketch", free, _sketch, "careful")),
            (Ratio(OURS, "sketch", at_most=2),),
        ),
    ]


def workloads(scale, with_partman):
    count = scaled(100, scale)
    empty = Start(_parents(count, with_partman), check=_has_partitions(count * 18))
    data = _filled(count, with_partman)
    idle = Start(data, _rotating(count, with_partman, "2 years"), check=_has_partitions(count * 18))
    expired = "at < date_trunc('month', now() - interval '6 months')"
    due = Start(
        data,
        _rotating(count, with_partman, "6 months"),
        tuple(Fate(f"t{i}", expired, "false") for i in range(1, count + 1)),
        _has_partitions(count * 12),
    )

    def partman(start, work, kind):
        return Contender("pg_partman", start, work, kind, needs="pg_partman")

    bounds = "SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE relispartition"
    partman_drop = "PERFORM partman.drop_partition_time('public.t' || i)"
    bare_drop = _each_month(-12, -7, "DROP TABLE t%s_p%s")
    return [
        Workload(
            "partition-setup",
            "Set up 100 tables with 18 partitions each",
            (
                Contender(OURS, empty, for_each(count, _policy("2 years", 17))),
                partman(empty, for_each(count, _create_parent(0)), "blind"),
                Contender("bare DDL", empty, for_each(count, _create(0)), "blind"),
            ),
            (Ratio("pg_partman", OURS, 2),),
        ),
        Workload(
            "partition-tick",
            "A tick over them with nothing to do",
            (
                Contender(OURS, idle, "CALL retention.maintain()", "call"),
                partman(idle, "SELECT partman.run_maintenance(p_jobmon => false)", "call"),
                Contender("reading the bounds", idle, bounds, "call"),
            ),
            (Ratio("pg_partman", OURS, 2),),
        ),
        Workload(
            "partition-drop",
            f"Drop 6 partitions of {_ROWS_EACH} rows from each",
            (
                Contender(OURS, due, PURGE),
                partman(due, for_each(count, partman_drop), "blind"),
                Contender("bare DDL", due, for_each(count, bare_drop), "blind"),
            ),
            (Ratio("pg_partman", OURS, 1),),
        ),
        *_large_workloads(scale),
    ]
