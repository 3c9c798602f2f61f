"""What a converted table is, and all that it takes over from the plain one."""

import psycopg
import pytest
from command import finished, on_terminal, run
from converting import (
    BY_AT,
    WIDER,
    begin,
    convert,
    count,
    is_partitioned,
    make_events,
    schema_of,
    step,
    step_until,
)
from running import operator, role


def test_the_table_becomes_the_first_partition_and_no_row_is_copied(db):
    make_events(db)
    file = db.value("SELECT pg_relation_filenode('events')")

    ran = convert(db, "--every", "1 week", "--actor", "dba", "--policy-ref", "CHG-1", "--json")

    assert ran.json["outcome"] == "converted"
    assert db.value("SELECT pg_relation_filenode('events_p_first')") == file
    assert count(db) == count(db, "events_p_first") == 100
    db.execute("INSERT INTO events (at) VALUES (now() + '3 weeks'), (now() + '10 years')")
    assert (count(db, "events_p_first"), count(db, "events_p_default")) == (100, 1)
    assert db.rows("SELECT name, type FROM retention.policies") == [("events", "partition")]
    assert db.rows(
        "SELECT action, affected, partition, actor, policy_ref FROM retention.audit"
    ) == [("convert", 0, "public.events_p_first", "dba", "CHG-1")]
    assert db.select("verify_audit") == []
    assert convert(db, "--every", "1 week", "--json").json["outcome"] == "unchanged"
    assert "partitioned already" in convert(db, status=1).err

    assert db.planned() == {("events", "public.events", "delete"): 70}
    db.purge()
    assert count(db, "events_p_first") == 30


def test_without_confirm_it_shows_steps_locks_and_changes_and_does_nothing(db):
    make_events(db, key="PRIMARY KEY (id)")
    before = schema_of(db)

    shown = run(db, "convert", "events", *BY_AT, *WIDER, "--show-sql").out
    run(db, "--dry", "convert", "events", *BY_AT, *WIDER, "--confirm")

    for words in ("Lock: ACCESS EXCLUSIVE", "INDEX CONCURRENTLY", '"events_pkey" gains "at"'):
        assert words in shown
    assert schema_of(db) == before
    assert count(db, "retention._conversion") == count(db, "retention.policies") == 0


def test_on_a_terminal_it_asks_for_the_name_of_the_database(db):
    make_events(db)
    for answer, is_converted in (("no", False), (db.name, True)):
        with on_terminal(db, "convert", "events", *BY_AT, "--confirm") as terminal:
            terminal.wait_for("to convert the table")
            terminal.type(answer + "\n")
            terminal.wait_for("is partitioned" if is_converted else "nothing was changed")
            finished(terminal.process)
        assert is_partitioned(db) == is_converted


DESCRIPTION = """
    SELECT pg_get_constraintdef(oid) || conname FROM pg_constraint WHERE conrelid = %(t)s::regclass
    UNION ALL SELECT replace(pg_get_indexdef(indexrelid), ' ONLY', '') || (indisvalid,
        indisreplident)::text
        FROM pg_index WHERE indrelid = %(t)s::regclass
    UNION ALL SELECT pg_get_triggerdef(oid) || tgenabled::text FROM pg_trigger
        WHERE tgrelid = %(t)s::regclass AND NOT tgisinternal
    UNION ALL SELECT (relowner, relrowsecurity, relforcerowsecurity, relreplident)::text
        FROM pg_class WHERE oid = %(t)s::regclass
    UNION ALL SELECT relname || aclexplode(relacl)::text FROM pg_class
        WHERE oid IN (%(t)s::regclass, pg_get_serial_sequence(%(t)s::regclass::text,
            'id')::regclass)
    UNION ALL SELECT (attname, attnotnull, attidentity, attgenerated, attacl, attstattarget,
        attstorage,
        pg_get_serial_sequence(%(t)s::regclass::text, attname), (
            SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                WHERE (adrelid, adnum) = (attrelid, attnum)))::text
        FROM pg_attribute WHERE attrelid = %(t)s::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT (polname, polroles, polpermissive, pg_get_expr(polqual, polrelid))::text
        FROM pg_policy WHERE polrelid = %(t)s::regclass
    UNION ALL SELECT pg_get_statisticsobjdef(oid) FROM pg_statistic_ext
        WHERE stxrelid = %(t)s::regclass
    UNION ALL SELECT identity || description
        FROM pg_description, pg_identify_object(classoid, objoid, objsubid)
        WHERE description LIKE 'about%%' AND identity NOT LIKE '%%first%%'
    ORDER BY 1
"""


def test_an_owner_converts_a_table_with_every_kind_of_part_and_an_awkward_name(db):
    owner, reader = operator(db), role(db)
    db.superuser.execute(f'CREATE SCHEMA "My $1 app" AUTHORIZATION {owner.role}')
    name = '"My $1 app"."Log; ""%s"" (é)"'
    owner.execute(f"""
        CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
        CREATE TABLE {name} (
            id int GENERATED ALWAYS AS IDENTITY (START 100 INCREMENT 10), n serial,
            user_id int NOT NULL REFERENCES users DEFERRABLE,
                "At (utc)" timestamptz NOT NULL DEFAULT now(),
            body text CONSTRAINT short CHECK (length(body) < 9), twice int GENERATED ALWAYS
                AS (user_id * 2) STORED,
            CONSTRAINT "the key" PRIMARY KEY (id, "At (utc)"), UNIQUE (n, "At (utc)") DEFERRABLE
        ) WITH (fillfactor = 70);
        INSERT INTO {name} (user_id, body) VALUES (1, 'old'), (2, 'old');
        ALTER TABLE {name} ADD CONSTRAINT later CHECK (body <> 'old') NOT VALID,
            ALTER body SET STATISTICS 7,
            ALTER body SET STORAGE MAIN, ENABLE ROW LEVEL SECURITY,
                REPLICA IDENTITY USING INDEX "the key";
        CREATE INDEX "by USING body" ON {name} (lower(body) DESC) INCLUDE (n) WHERE body <> ')';
        CREATE STATISTICS pairs ON user_id, body FROM {name};
        CREATE TABLE fired (by text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
            AS 'BEGIN INSERT INTO fired VALUES (TG_NAME); RETURN NEW; END';
        CREATE TRIGGER each_row BEFORE INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION note();
        CREATE TRIGGER once AFTER INSERT ON {name} REFERENCING NEW TABLE AS added
            EXECUTE FUNCTION note();
        CREATE TRIGGER off AFTER INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION note();
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON {name} DEFERRABLE FOR EACH ROW
            EXECUTE FUNCTION note();
        ALTER TABLE {name} DISABLE TRIGGER off;
        CREATE POLICY own ON {name} TO {reader.role} USING (user_id = 1);
        GRANT USAGE ON SCHEMA "My $1 app" TO {reader.role};
        GRANT SELECT, UPDATE (body) ON {name} TO {reader.role};
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA "My $1 app" TO {reader.role};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO PUBLIC;
        COMMENT ON TABLE {name} IS 'about it''s'; COMMENT ON COLUMN {name}.body IS 'about';
        COMMENT ON CONSTRAINT short ON {name} IS 'about';
        COMMENT ON CONSTRAINT "the key" ON {name} IS 'about';
        COMMENT ON INDEX "My $1 app"."by USING body" IS 'about';
        COMMENT ON TRIGGER once ON {name} IS 'about';
        COMMENT ON POLICY own ON {name} IS 'about'; COMMENT ON STATISTICS pairs IS 'about'
    """)
    db.execute(f"GRANT {owner.role} TO CURRENT_USER")
    before = db.connection.execute(DESCRIPTION, {"t": name}).fetchall()

    run(owner, "convert", name, "--by", "At (utc)", "--keep", "1 year", "--confirm")

    assert is_partitioned(db, name)
    assert db.connection.execute(DESCRIPTION, {"t": name}).fetchall() == before
    added = db.rows(f"INSERT INTO {name} (user_id) VALUES (1) RETURNING id, n, twice")
    assert added == [(120, 3, 2)]
    assert db.column("SELECT by FROM fired ORDER BY 1") == ["each_row", "late", "once"]
    assert count(reader, name) == 2
    assert db.rows(
        "SELECT DISTINCT reloptions, relowner::regrole::text, relreplident FROM pg_class"
        " WHERE relispartition AND relkind = 'r'"
    ) == [(["fillfactor=70"], owner.role, "i")]


def test_views_routines_and_row_policies_read_the_whole_table(db):
    make_events(db)
    reader = role(db)
    db.execute(f"""
        CREATE VIEW ones WITH (security_barrier) AS SELECT * FROM events WHERE user_id = 1
            WITH CHECK OPTION;
        CREATE VIEW outer_view AS SELECT count(*) AS n FROM ones;
        CREATE FUNCTION of_user(int) RETURNS bigint RETURN (SELECT count(*) FROM events
            WHERE user_id = $1);
        CREATE TABLE users AS SELECT 77 AS id; ALTER TABLE users ENABLE ROW LEVEL SECURITY;
        CREATE POLICY active ON users USING (EXISTS (SELECT FROM events WHERE user_id = users.id));
        GRANT SELECT ON users, events TO {reader.role}
    """)

    convert(db)

    db.execute(
        "INSERT INTO events (user_id, at) SELECT unnest('{1, 77}'::int[]), now() + '3 months'"
    )
    assert db.rows("SELECT n, of_user(1) FROM outer_view") == [(11, 11)]
    assert count(reader, "users") == 1
    with pytest.raises(psycopg.errors.WithCheckOptionViolation):
        db.execute("INSERT INTO ones (user_id) VALUES (2)")


def test_a_key_that_the_operator_names_gains_the_column(db):
    make_events(db, key="PRIMARY KEY (id)")
    db.execute("""
        ALTER TABLE events ALTER at DROP NOT NULL;
        CREATE UNIQUE INDEX one_body ON events (lower(body)) INCLUDE (id) WHERE body <> ')'
    """)

    convert(db, *WIDER, "--widen-key", "one_body")

    assert db.column("SELECT indexdef FROM pg_indexes WHERE tablename = 'events' ORDER BY 1") == [
        "CREATE UNIQUE INDEX events_pkey ON ONLY public.events USING btree (id, at)",
        "CREATE UNIQUE INDEX one_body ON ONLY public.events USING btree (lower(body), at)"
        " INCLUDE (id) WHERE (body <> ')'::text)",
    ]
    copies = (
        "INSERT INTO events SELECT * FROM events ON CONFLICT ON CONSTRAINT events_pkey DO NOTHING"
    )
    assert db.execute(copies).rowcount == 0


@pytest.mark.parametrize(
    ("kind", "value", "options"),
    [
        ("timestamp", "%s", ["--time-zone", "Asia/Tokyo"]),
        ("date", "%s", ["--time-zone", "UTC", "--every", "1 day"]),
        ("moment", "%s", ["--time-zone", "America/New_York"]),
        ("bigint", "extract(epoch FROM %s) * 1000", ["--clock-unit", "ms"]),
        (
            "varchar(30)",
            """to_char(%s, 'YYYY-MM-DD"T"HH24:MI:SS"Z"')""",
            ["--clock-unit", "iso8601"],
        ),
        (
            "uuid",
            "(lpad(to_hex((extract(epoch FROM %s) * 1000)::int8), 12, '0')"
            " || '70008000000000000000')::uuid",
            ["--clock-unit", "uuidv7"],
        ),
    ],
)
def test_any_clock_will_do_and_no_row_is_read_under_the_lock(db, kind, value, options):
    """The newest row is 70 days ahead, as expiry times are."""
    db.execute(f"""
        CREATE DOMAIN moment AS timestamptz;
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE events (at {kind}, user_id int REFERENCES users);
        CREATE INDEX ON events (user_id);
        INSERT INTO events SELECT {value % "(now() + n * interval '1 day')"}
            FROM generate_series(-70, 70) AS n
    """)
    pairs = zip(options[::2], options[1::2], strict=True)
    begin(db, **{name[2:].replace("-", "_"): given for name, given in pairs})
    step_until(db, "Read the table")
    scans = f"SELECT pg_stat_get_xact_numscans({db.value('SELECT $$events$$::regclass::oid')})"

    with db.connection.transaction():
        before = db.value(scans)
        assert step(db).description.startswith("Swap")
        assert db.value(scans) == before

    convert(db, *options)
    assert count(db, "events_p_first") == 141


def test_a_subscriber_goes_on_receiving_the_rows(own_db):
    db = own_db
    db.superuser.execute("ALTER SYSTEM SET wal_level = logical")
    db.cluster.restart()
    db = db.session()
    db.execute("CREATE DATABASE follower TEMPLATE template0")
    follower = type(db)(db.cluster, "follower")
    make_events(db, key="PRIMARY KEY (id)")
    follower.execute("CREATE TABLE events (id bigint PRIMARY KEY, at timestamptz, user_id int)")
    db.execute("CREATE PUBLICATION feed FOR TABLE events (id, at, user_id) WHERE (id > 100)")
    db.superuser.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
    source = psycopg.sql.quote(db.superuser.dsn)
    follower.superuser.execute(
        f"CREATE SUBSCRIPTION feed CONNECTION {source} PUBLICATION feed"
        " WITH (create_slot = false, copy_data = false)"
    )
    db.execute("INSERT INTO events DEFAULT VALUES")

    convert(db, *WIDER)

    db.execute("""
        INSERT INTO events (id, at) VALUES (0, now()), (102, now()), (103, now() + '3 months'),
            (104, 'infinity');
        UPDATE events SET user_id = 7
    """)
    follower.wait_until("count(*) = 4 FROM events WHERE user_id = 7")
    assert count(follower) == 4
    follower.close()


def test_as_the_first_partition_empties_its_disk_comes_back(db):
    make_events(db)
    db.execute("""
        INSERT INTO events (user_id, at, body)
        SELECT 2, now() - interval '1 year', repeat('x', 200) FROM generate_series(1, 10000)
    """)
    db.select("set_subject", "events", "user", "user_id")
    db.hold("user", 1)
    convert(db)
    size = "SELECT pg_total_relation_size('events_p_first')"
    before = db.value(size)

    db.purge()

    assert count(db) == 30 + 7
    assert db.value(size) < before / 10
