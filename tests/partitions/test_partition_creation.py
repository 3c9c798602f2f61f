import psycopg
import pytest
from database import in_background
from partitioned import (
    add_lines,
    add_month,
    bounds,
    exists,
    make_lines,
    month,
    partition_of_month,
    rotate_lines,
    users_left,
)
from psycopg import errors


def lose_month(db, offset):
    name = partition_of_month(db, offset)
    db.execute(f"ALTER TABLE lines DETACH PARTITION {name}; DROP TABLE {name}")
    return name


def test_the_current_month_and_five_more_exist_from_the_first_moment(db):
    make_lines(db)
    rotate_lines(db)
    for offset in range(6):
        add_lines(db, offset)
        assert users_left(db, partition_of_month(db, offset)) == [1, 2, 2]
    assert len(bounds(db)) == 6


def test_a_far_future_row_and_months_of_neglect_do_not_move_the_horizon(db):
    make_lines(db, months=[-8, 3000])
    rotate_lines(db, keep="1 year")
    assert len(bounds(db)) == 8
    assert all(exists(db, partition_of_month(db, offset)) for offset in range(6))


def test_creating_destroys_nothing_and_goes_on_while_paused(db):
    make_lines(db, months=[-3])
    rotate_lines(db)
    db.select("pause", reason="incident")
    name = lose_month(db, 2)
    db.call("create_partitions")
    assert exists(db, name)
    assert users_left(db) == [1, 2, 2]


UUID_AT = (
    "rpad(lpad(to_hex((extract(epoch FROM {}) * 1000)::bigint), 12, '0') || '7', 32, '9')::uuid"
)
KEYS = [
    ("timestamptz", "{}", {"every": "6 hours", "time_zone": "Asia/Kolkata"}),
    ("timestamp", "{} AT TIME ZONE 'Asia/Tokyo'", {"every": "1 hour", "time_zone": "Asia/Tokyo"}),
    ("date", "({} AT TIME ZONE 'UTC')::date", {"every": "1 week", "time_zone": "UTC"}),
    ("integer", "extract(epoch FROM {})", {"every": "1 day", "clock_unit": "s"}),
    ("bigint", "extract(epoch FROM {}) * 1e3", {"every": "1 quarter", "clock_unit": "ms"}),
    ("bigint", "extract(epoch FROM {}) * 1e9", {"every": "1 year", "clock_unit": "ns"}),
    ("uuid", UUID_AT, {"clock_unit": "uuidv7"}),
    ("moment", "{}", {}),
]


@pytest.mark.parametrize(("key_type", "value", "arguments"), KEYS)
def test_every_kind_of_key_is_rotated(db, key_type, value, arguments):
    at = value.format
    db.execute(f"""
        CREATE DOMAIN moment AS timestamptz;
        CREATE TABLE t (k {key_type}) PARTITION BY RANGE (k);
        CREATE TABLE t_old PARTITION OF t
            FOR VALUES FROM ({at(month(-40))}) TO ({at(month(-38))});
        INSERT INTO t VALUES ({at(month(-39))})
    """)
    db.select("set_partition_policy", "p", "t", keep="30 days", premake=2, **arguments)
    db.execute(f"INSERT INTO t VALUES ({at('now()')})")
    db.purge()
    assert db.audited() == {("p", "public.t", "drop_partition"): 1}
    assert (len(bounds(db, "t")), db.value("SELECT count(*) FROM t")) == (3, 1)


def test_partitions_of_any_name_width_and_zone_are_adopted_and_filled_in(db):
    make_lines(db)
    db.execute(f"""
        CREATE TABLE "The Past" PARTITION OF lines FOR VALUES FROM (MINVALUE) TO ({month(0)} - interval '1 hour');
        CREATE TABLE wide PARTITION OF lines
            FOR VALUES FROM ({month(1)} - interval '5:30') TO ({month(3)} - interval '5:30');
        CREATE TABLE rest PARTITION OF lines FOR VALUES FROM ({month(5)} + '9 days') TO (MAXVALUE)
    """)  # noqa: E501
    rotate_lines(db)
    db.execute(f"INSERT INTO lines (at) SELECT generate_series({month(0)}, {month(7)}, '30 min')")
    assert len(bounds(db)) == 3 + 5


def test_the_callers_zone_and_date_style_do_not_matter(db):
    make_lines(db)
    rotate_lines(db, every="1 day", premake=60, time_zone="Europe/Berlin")
    expected = bounds(db)
    for name in db.column(
        "SELECT inhrelid::regclass FROM pg_inherits WHERE inhparent = 'lines'::regclass"
    )[::9]:
        db.execute(f"DROP TABLE {name}")
    other = db.session()
    other.execute("SET timezone = 'Asia/Kolkata'; SET datestyle = 'SQL, DMY'")
    other.call("create_partitions")
    assert bounds(db) == expected
    assert len(expected) == 61


def test_odd_long_and_taken_names_give_distinct_partitions(db):
    parents = ['"My ""S"".%s"."' + "Ж" * 30 + ending + '"' for ending in ("a%", "b%")]
    db.execute('CREATE SCHEMA "My ""S"".%s"')
    for parent in parents:
        db.execute(f'CREATE TABLE {parent} ("At %" timestamptz) PARTITION BY RANGE ("At %")')
        db.select("set_partition_policy", parent[-3], parent, keep="1 day")
        assert len(bounds(db, parent)) == 6
    make_lines(db)
    db.execute(f"CREATE TABLE {partition_of_month(db, 1)} ()")
    rotate_lines(db)
    assert exists(db, partition_of_month(db, 1) + "_v2")


def likeness(db, table):
    return db.rows(
        """SELECT relowner::regrole AS owner, relrowsecurity, relforcerowsecurity, relreplident,
            ARRAY(SELECT unnest(relacl)::text ORDER BY 1) AS grants,
            ARRAY(SELECT (attname, attacl)::text FROM pg_attribute
                  WHERE attrelid = c.oid ORDER BY 1) AS column_grants,
            ARRAY(SELECT (polname, polcmd, polpermissive, polroles)::text FROM pg_policy
                  WHERE polrelid = c.oid ORDER BY 1) AS policies
        FROM pg_class AS c WHERE oid = %s::regclass""",
        table,
    )[0]


def test_a_partition_looks_as_if_the_owner_had_made_it(db, request):
    # Forced row security binds every author but a superuser.
    db.superuser.execute("ALTER ROLE postgres BYPASSRLS")
    request.addfinalizer(lambda: db.superuser.execute("ALTER ROLE postgres NOBYPASSRLS"))
    owner, reader, stranger = (f"{db.name}_{role}" for role in ("owner", "reader", "stranger"))
    make_lines(db)
    add_month(db, -1, suffix="WITH (fillfactor = 70, toast.autovacuum_enabled = off)")
    db.execute(f"""
        CREATE ROLE {owner} ROLE CURRENT_USER; CREATE ROLE {reader} LOGIN; CREATE ROLE {stranger};
        GRANT CREATE ON SCHEMA public TO {owner};
        ALTER TABLE lines OWNER TO {owner}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY,
            REPLICA IDENTITY FULL;
        GRANT SELECT ON lines TO {reader} WITH GRANT OPTION;
        GRANT UPDATE (body), INSERT ON lines TO PUBLIC;
        CREATE TABLE visible AS SELECT 2 AS user_id; GRANT SELECT ON visible TO PUBLIC;
        CREATE POLICY mine ON lines TO {reader}
            USING (EXISTS (SELECT FROM visible AS v WHERE v.user_id = lines.user_id));
        CREATE POLICY "no blanks" ON lines AS RESTRICTIVE FOR INSERT WITH CHECK (body <> 'lines.id');
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {stranger}
    """)  # noqa: E501
    rotate_lines(db)
    new = partition_of_month(db, 3)
    add_lines(db, 3)

    assert likeness(db, new) == likeness(db, "lines")
    assert users_left(db.session(reader), new) == [2, 2]
    assert db.rows(
        "SELECT c.reloptions, t.reloptions AS toast FROM pg_class AS c"
        " JOIN pg_class AS t ON t.oid = c.reltoastrelid WHERE c.relname = %s",
        new,
    ) == [(["fillfactor=70"], ["autovacuum_enabled=off"])]


def test_a_replica_identity_index_and_a_siblings_own_key_are_repeated(db):
    make_lines(db, months=[-1])
    db.execute("""
        ALTER TABLE lines ALTER at SET NOT NULL, REPLICA IDENTITY USING INDEX lines_id_at_key;
        ALTER TABLE lines_ago1 ADD PRIMARY KEY (id);
        CREATE UNIQUE INDEX "a USING b" ON lines_ago1 (lower(body)) WHERE user_id = 1
    """)
    rotate_lines(db)
    assert db.rows(
        "SELECT indisprimary, indisreplident, indpred IS NOT NULL AS is_partial FROM pg_index"
        " WHERE indrelid = %s::regclass ORDER BY 1, 2",
        partition_of_month(db, 1),
    ) == [(False, False, True), (False, True, False), (True, False, False)]


def test_an_owner_who_is_no_superuser_rotates_and_another_operator_maintains(db):
    owner, operator = f"{db.name}_owner", f"{db.name}_operator"
    for role in (owner, operator):
        db.execute(f"CREATE ROLE {role} LOGIN")
        db.select("grant_access", role, "operator")
    db.execute(f"GRANT CREATE ON SCHEMA public TO {owner}")
    owners, operators = db.session(owner), db.session(operator)
    make_lines(owners, months=[-3])
    with pytest.raises(errors.InsufficientPrivilege):
        operators.select("set_partition_policy", "line", "lines", keep="1 day")
    rotate_lines(owners)
    name = lose_month(db, 4)

    operators.call("create_partitions")
    assert operators.value("SELECT count(*) FROM retention.partitions") == 7
    operators.purge()

    assert likeness(db, name).owner == owner
    assert not exists(db, "lines_ago3")


def test_creation_does_not_wait_for_readers_or_writers(db):
    make_lines(db)
    rotate_lines(db)
    name = lose_month(db, 5)
    application = db.session()
    application.execute("BEGIN; SELECT FROM lines")
    add_lines(application, 0)
    db.call("create_partitions")
    assert exists(db, name)


def test_creation_without_its_lock_is_deferred_and_fails_only_when_time_is_short(db):
    make_lines(db, default=True)
    rotate_lines(db)
    far, reader = lose_month(db, 5), db.session()
    with reader.connection.transaction():
        reader.execute("SELECT FROM lines")
        db.call("create_partitions")
    assert db.notices[-1] == "line: creating partitions was deferred"
    near = lose_month(db, 1)
    with reader.connection.transaction(), pytest.raises(psycopg.Error, match="running out"):
        reader.execute("SELECT FROM lines")
        db.call("create_partitions")
    db.call("create_partitions")
    assert exists(db, far) and exists(db, near)


def test_two_callers_create_each_partition_once(db):
    make_lines(db)
    rotate_lines(db)
    db.select("configure", lock_timeout="900 ms")
    lose_month(db, 4), lose_month(db, 5)
    blocker, callers = db.session(), [db.session(), db.session()]
    with blocker.connection.transaction():
        blocker.execute("LOCK ONLY lines IN SHARE UPDATE EXCLUSIVE MODE")
        calls = [in_background(caller.call, "create_partitions") for caller in callers]
        for caller in callers:
            db.wait_until_blocked(caller)
    for call in calls:
        call.result()
    assert len(bounds(db)) == 6


def test_a_broken_policy_fails_the_call_after_the_others_are_done(db):
    make_lines(db)
    rotate_lines(db)
    name = lose_month(db, 2)
    create = "CREATE TABLE a (at timestamptz) PARTITION BY RANGE (at)"
    db.execute(create)
    db.select("set_partition_policy", "a", "a", keep="1 day")
    db.execute(f"DROP TABLE a; {create}")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="a: "):
        db.call("create_partitions")
    assert exists(db, name)
    assert bounds(db, "a") == []


def test_creating_inside_a_transaction_block_is_refused(db):
    with pytest.raises(psycopg.Error, match="transaction"), db.connection.transaction():
        db.call("create_partitions")


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ("(at timestamptz)", {}, "not partitioned"),
        ("(at timestamptz) PARTITION BY HASH (at)", {}, "not partitioned by range"),
        ("(at date, n int) PARTITION BY RANGE (at, n)", {}, "not a single column"),
        ("(at date) PARTITION BY RANGE (at)", {}, "time_zone"),
        ("(at date) PARTITION BY RANGE (at)", {"time_zone": "UTC", "every": "6h"}, "a date by"),
        ("(at bigint) PARTITION BY RANGE (at)", {}, "clock_unit"),
        ("(at timestamptz) PARTITION BY RANGE (at)", {"every": "5 minutes"}, "cannot partition"),
        ("(at timestamptz) PARTITION BY RANGE (at)", {"premake": 0}, "at least 1"),
        ("(at timestamptz) PARTITION BY RANGE (at)", {"premake": 10**9}, "at most 1000"),
        (
            "(id bigint) PARTITION BY RANGE (id);"
            " CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (1700000000)",
            {"clock_unit": "ms"},
            "does not fit the partitions",
        ),
        (
            "(at timestamptz) PARTITION BY RANGE (at); CREATE TABLE t1 PARTITION OF t"
            " FOR VALUES FROM ('2020-01-01') TO ('2021-01-01') PARTITION BY RANGE (at)",
            {},
            "itself partitioned by range",
        ),
        (
            "(at timestamptz) PARTITION BY RANGE (at);"
            " CREATE FOREIGN TABLE t1 PARTITION OF t DEFAULT SERVER nowhere",
            {},
            "foreign table",
        ),
    ],
)
def test_a_table_or_period_that_cannot_rotate_is_refused(db, table, arguments, message):
    db.add_foreign_server()
    db.execute(f"CREATE TABLE t {table}")
    before = bounds(db, "t")
    with pytest.raises(psycopg.Error, match=message):
        db.select("set_partition_policy", "p", "t", keep="30 days", **arguments)
    assert bounds(db, "t") == before
    assert db.value("SELECT count(*) FROM retention.policies") == 0
