"""doctor() and inventory. Every fix is run, and must make its finding go away."""

from contextlib import closing

import forms
import pytest
from database import Database


def found(db, words):
    return [row for row in db.select("doctor") if words in row.problem]


def mend(db, words):
    (finding,) = found(db, words)
    for statement in finding.fix.split("\n"):
        db.execute(statement)
    assert found(db, words) == []
    return finding


@pytest.fixture
def events(db):
    db.execute("""
        CREATE TABLE "Events" (id int PRIMARY KEY, user_id int, op int, at timestamptz,
                               seen timestamptz, body text, args jsonb)""")
    return db


def expire(db, name="event", target='"Events"', **named):
    db.select("set_delete_policy", name, target, **{"clock": "at", "keep": "30 days", **named})


def clear(db, **named):
    db.select("set_clear_policy", "body", '"Events"', clock="at", keep="7 days", **named)


def test_an_empty_database_has_nothing_to_mend(db):
    assert db.select("doctor") == []


@pytest.mark.parametrize("clock", ["at", "coalesce(seen, at)"])
def test_a_clock_without_an_index(events, clock):
    expire(events, clock=clock)
    assert mend(events, "serves the clock").fix.startswith("CREATE INDEX CONCURRENTLY")


def test_a_clock_that_cannot_be_indexed_gets_no_fix(events):
    expire(events, clock="at + interval '1 day'")
    assert [row.fix for row in found(events, "serves the clock")] == [None]


def test_an_index_that_fits_only_if_serves_and_another_partial_one_does_not(events):
    expire(events, only_if="op = 1")
    events.execute('CREATE INDEX ON "Events" (at) WHERE op = 2')
    assert found(events, "serves the clock")
    events.execute('CREATE INDEX ON "Events" (op, at)')
    assert not found(events, "serves the clock")


@pytest.mark.parametrize(
    "clearing",
    [
        {"columns": ["body", "args"]},
        {"set_to": {"body": "'gone'", "args": "'{}'::jsonb"}},
        {"set_to": {"body": "md5(body)"}, "stamp": "seen"},
    ],
)
def test_a_clear_policy_gets_a_partial_index_that_its_batches_use(events, clearing):
    events.execute("""
        CREATE INDEX plain ON "Events" (at);
        INSERT INTO "Events" (id, at, body)
            SELECT n, '2020-01-01', 'x' FROM generate_series(1, 3000) n
    """)
    clear(events, **clearing)
    events.purge()
    mend(events, "partial index")
    events.execute('ANALYZE "Events"')
    with events.connection.transaction():
        events.plan()
        partial = "'\"Events_at_idx\"'::regclass"
        assert events.value(f"SELECT pg_stat_get_xact_numscans({partial})") > 0


def test_group_by_and_per_without_an_index(events):
    expire(events, group_by="op")
    mend(events, "serves group_by")
    events.select("set_delete_policy", "v", '"Events"', keep_newest=2, per="user_id", order_by="id")
    mend(events, "serves per")


@pytest.mark.parametrize("subject", ["user_id", "args ->> 'user'", "(args -> 'a' ->> 'b')::bigint"])
def test_a_subject_without_an_index(events, subject):
    expire(events)
    events.select("set_subject", '"Events"', "user", subject)
    mend(events, "serves subject")


def test_a_foreign_key_without_an_index_on_a_partitioned_child(events):
    events.execute("""
        CREATE TABLE notes (event_id int REFERENCES "Events" ON DELETE CASCADE, n int)
            PARTITION BY LIST (n);
        CREATE TABLE notes_1 PARTITION OF notes FOR VALUES IN (1);
        CREATE TABLE notes_2 PARTITION OF notes FOR VALUES IN (2)""")
    expire(events)
    mend(events, "serves foreign key")
    assert events.value("SELECT count(*) FROM pg_indexes WHERE tablename LIKE 'notes%'") == 3


@pytest.mark.parametrize(
    ("body", "restarts"),
    [("NEW.at := now();", True), ("IF NEW.at = OLD.at THEN NEW.seen = now(); END IF;", False)],
)
def test_an_update_trigger_that_restarts_the_clock(events, body, restarts):
    events.execute(f"""
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body} RETURN NEW; END';
        CREATE TRIGGER touch BEFORE UPDATE ON "Events" FOR EACH ROW EXECUTE FUNCTION touch()""")
    expire(events)
    assert not found(events, "trigger")
    clear(events, columns=["body"])
    assert bool(found(events, 'clearing restarts the clock of policy "event"')) == restarts


def test_a_delete_trigger_on_a_child(events):
    events.execute("""
        CREATE TABLE notes (event_id int REFERENCES "Events" ON DELETE CASCADE);
        CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER veto BEFORE DELETE ON notes FOR EACH ROW EXECUTE FUNCTION veto('a', '')""")
    expire(events)
    assert [row.target for row in found(events, "can keep rows")] == ["public.notes"]


def test_row_security_that_stops_a_policy(events):
    role = f"dba_{events.name}"
    events.execute(f'CREATE ROLE {role} LOGIN; GRANT ALL ON "Events" TO {role}')
    events.execute(f"GRANT {role} TO postgres")
    events.select("grant_access", role, "operator")
    operator = events.session(role)
    expire(operator)
    events.execute('ALTER TABLE "Events" ENABLE ROW LEVEL SECURITY')
    assert [row.severity for row in found(operator, "is broken")] == ["error"]
    mend(events.superuser, "could hide held rows")
    assert not found(operator, "is broken")


def test_a_published_table_without_a_replica_identity(db):
    db.execute("CREATE TABLE logs (at timestamptz)")
    expire(db, target="logs")
    db.execute("CREATE PUBLICATION feed FOR TABLE logs")
    assert mend(db, "no replica identity").severity == "error"
    assert found(db, 'publication "feed" carries each DELETE')


def test_gaps_rows_in_the_default_partition_and_a_publication(db):
    db.execute("""
        CREATE TABLE lines (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at);
        CREATE TABLE old PARTITION OF lines FOR VALUES FROM ('2020-01-01Z') TO ('2020-02-01Z');
        CREATE TABLE rest PARTITION OF lines DEFAULT""")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    assert found(db, "gap from 2020-02-01")
    assert not found(db, "default partition has rows")
    db.execute("INSERT INTO lines VALUES (now())")
    current = db.value("SELECT tableoid::regclass::text FROM lines")
    db.execute(f"DROP TABLE {current}; INSERT INTO lines VALUES (now())")
    assert found(db, "are missing")
    mend(db, "default partition has rows")
    assert not found(db, "are missing")
    db.superuser.execute("CREATE PUBLICATION feed FOR ALL TABLES")
    assert found(db, "does not carry a dropped partition")


def test_a_policy_that_no_hold_can_reach(events):
    expire(events)
    mend(events, "no hold on a subject")


def test_a_child_that_keeps_its_parents_for_ever(events):
    events.execute('CREATE TABLE bills (event_id int REFERENCES "Events", at timestamptz)')
    expire(events)
    assert [row.target for row in found(events, "never go")] == ["public.bills"]
    expire(events, "bill", "bills")
    assert not found(events, "never go")


def test_a_broken_policy_and_a_lost_subject(events):
    expire(events)
    events.select("set_subject", '"Events"', "user", "user_id")
    events.execute('ALTER TABLE "Events" RENAME TO renamed')
    assert [row.fix for row in found(events, "is broken")] == [None]
    assert found(events, 'the table of subject "user"')
    events.execute("DROP TABLE renamed")
    mend(events, "is broken")


@pytest.mark.pg_cron
def test_a_missing_schedule(own_db):
    own_db.execute("CREATE TABLE logs (at timestamptz)")
    expire(own_db, target="logs")
    mend(own_db, "actor is not set")
    mend(own_db, "policy_ref is not set")
    mend(own_db, "no schedule")


def test_neither_waits_for_a_locked_table(events):
    expire(events, group_by="op")
    migration = events.session()
    events.execute("SELECT retention.configure(lock_timeout => '1 minute')")
    events.execute("SET statement_timeout = '20s'")
    with migration.connection.transaction():
        migration.execute('LOCK "Events"')
        assert found(events, "checked only in part")
        assert found(events, "serves group_by")
        assert events.column("SELECT target FROM retention.inventory") == ['public."Events"']


def test_the_inventory_lists_each_table_once_with_what_reaches_it(events):
    events.execute("""
        CREATE TABLE notes (event_id int REFERENCES "Events" ON DELETE CASCADE);
        CREATE TABLE lines (updated_at timestamptz, "createdAt" timestamp, n int)
            PARTITION BY LIST (n);
        CREATE TABLE lines_1 PARTITION OF lines FOR VALUES IN (1);
        INSERT INTO lines (n) SELECT 1 FROM generate_series(1, 5000);
        ANALYZE lines""")
    expire(events)
    events.select("set_subject", '"Events"', "user", "user_id")
    role = f"auditor_{events.name}"
    events.execute(f"CREATE ROLE {role} LOGIN")
    events.select("grant_access", role, "auditor")
    # The managed form gives an auditor no planner, which guesses the clocks.
    reader = events if forms.is_managed() else events.session(role)
    lines, own, notes = reader.rows("SELECT * FROM retention.inventory")
    size = events.value("SELECT pg_total_relation_size('lines_1')")
    assert lines[:8] == ("public.lines", 5000, size, 1, None, None, None, "createdAt")
    assert lines[8:] == (False, None, 0, None)
    assert (own.policies, own.subjects, own.likely_clock) == (["event"], ["user"], "at")
    assert (notes.policies, notes.cascades_from, notes.likely_clock) == (None, ["event"], None)


def test_a_locked_partition_is_not_waited_for(db):
    db.execute("""
        CREATE TABLE lines (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at);
        CREATE TABLE rest PARTITION OF lines DEFAULT;
        SELECT retention.set_partition_policy('line', 'lines', keep => '14 days');
        SELECT retention.guard('lines'), retention.configure(lock_timeout => '1 minute');
        CREATE PUBLICATION feed FOR TABLE lines;
        SET statement_timeout = '20s'""")
    migration = db.session()
    with migration.connection.transaction():
        migration.execute("LOCK lines")
        assert found(db, "does not carry a dropped partition")
        assert db.column("SELECT partitions FROM retention.inventory") == [7]


def test_all_inspection_works_on_a_standby(own_db):
    own_db.execute("""
        CREATE TABLE logs (user_id int, at timestamptz);
        INSERT INTO logs VALUES (1, '2020-01-01'), (2, '2020-01-01');
        SELECT retention.set_subject('logs', 'user', 'user_id'), retention.guard('logs')""")
    expire(own_db, target="logs")
    hold = own_db.hold("user", 1)
    with own_db.cluster.standby() as cluster, closing(Database(cluster, "postgres")) as standby:
        assert standby.select("doctor") == own_db.select("doctor")
        assert standby.column("SELECT policies FROM retention.inventory") == [["event"]]
        assert [row.state for row in standby.select("why", "logs", "true")] == ["held", "expired"]
        assert [row.subject_id for row in standby.select("plan_subjects", "event")] == ["2"]
        assert [row.covered for row in standby.select("hold_coverage", hold)] == [1]


def test_a_policy_on_an_heir_covers_neither_its_ancestor_nor_its_siblings(db):
    db.execute("""
        CREATE TABLE base (at timestamptz);
        CREATE TABLE one () INHERITS (base); CREATE TABLE other () INHERITS (base)""")
    db.select("set_delete_policy", "one", "one", clock="at", keep="1 day")
    assert db.column("SELECT target FROM retention.inventory WHERE covered") == ["public.one"]


def test_a_statement_trigger_under_a_partition_policy_is_said_not_to_fire(db):
    db.execute("""
        CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
        CREATE TRIGGER whole AFTER DELETE ON lines EXECUTE FUNCTION note();
        CREATE TRIGGER each AFTER DELETE ON lines FOR EACH ROW EXECUTE FUNCTION note()""")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    (whole,), (each,) = found(db, '"whole"'), found(db, '"each"')
    assert "does not fire" in whole.problem
    assert "fires on each DELETE" in each.problem


def test_a_generated_column_gets_an_index_only_if_it_is_stored(db):
    kind = "VIRTUAL" if db.is_18 else "STORED"
    db.execute(f"""
        CREATE TABLE logs (n int, made timestamptz,
            at timestamptz GENERATED ALWAYS AS (made) {kind},
            user_id int GENERATED ALWAYS AS (n) {kind})""")
    db.select("set_subject", "logs", "user", "user_id")
    expire(db, target="logs", group_by="user_id")
    fixes = {row.fix for row in found(db, "no index") if row.fix}
    assert len(fixes) == (0 if db.is_18 else 2)
    for fix in fixes:
        db.execute(fix)
