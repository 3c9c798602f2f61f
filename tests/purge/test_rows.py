"""Purging one table, whatever its shape."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused
from psycopg.sql import Identifier


def declare(db, target="events", **more):
    db.select("set_delete_policy", "p", target, clock="at", keep="30 days", **more)


def batch_sizes(db):
    return db.column("SELECT sum(affected) FROM retention.audit GROUP BY purged_at")


def test_a_null_filter_keeps_the_row(db):
    db.execute(f"""CREATE TABLE events (id int, at timestamptz DEFAULT {ago(40)}, state text);
        INSERT INTO events (id, state) VALUES (1, 'done'), (2, 'open'), (3, NULL)""")
    declare(db, only_if="state = 'done' -- finished only")
    purge_as_planned(db)
    assert ids(db, "events") == [2, 3]


@pytest.mark.parametrize("index", ["", "CREATE INDEX ON events (at)"])
@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (id, part)"])
@pytest.mark.parametrize("clock", [ago(40), f"{ago(40)} - i * interval '1 second'"])
def test_any_table_is_purged_in_bounded_batches(db, index, key, clock):
    db.execute(f"""CREATE TABLE events (id int, part int, at timestamptz{key}); {index};
        INSERT INTO events SELECT i, 1, CASE WHEN i % 3 > 0 THEN {clock} ELSE now() END
        FROM generate_series(1, 3000) AS i""")
    declare(db)
    purge_as_planned(db, batch_size=500)
    assert db.value("SELECT count(*) FROM events") == 1000
    assert max(batch_sizes(db)) <= 500
    assert len(batch_sizes(db)) <= 12


@pytest.mark.parametrize("index", ["", "CREATE INDEX ON events (at)"])
def test_rows_that_stay_are_not_read_again_by_every_batch(db, index):
    db.execute(f"""CREATE TABLE events (id int, at timestamptz); {index};
        INSERT INTO events SELECT i, {ago(40)} FROM generate_series(1, 60000) AS i; ANALYZE""")
    declare(db, only_if="id % 2 = 0")
    db.execute("SELECT pg_stat_force_next_flush()")
    read = "SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables WHERE relname = 'events'"  # noqa: E501
    before = db.value(read)
    db.purge(batch_size=2000)
    db.execute("SELECT pg_stat_force_next_flush()")
    assert len(batch_sizes(db)) >= 15
    assert db.value(read) - before < 5 * 60000


@pytest.mark.parametrize(("index", "is_split"), [("", True), ("WHERE id % 250000 < 2", False)])
def test_a_long_stretch_of_rows_that_stay_is_crossed_in_several_transactions(db, index, is_split):
    db.execute(f"""CREATE TABLE events AS
            SELECT i AS id, {ago(50)} + i * interval '1 second' AS at
            FROM generate_series(1, 510000) AS i;
        CREATE INDEX ON events (at) {index}; ANALYZE""")
    declare(db, only_if="id % 250000 < 2")
    purge_as_planned(db)
    assert db.value("SELECT count(*) FROM events") == 510000 - 5
    assert (len(batch_sizes(db)) > 1) == is_split


@pytest.mark.parametrize(
    "layout",
    [
        """CREATE TABLE events (id int, at timestamptz) PARTITION BY LIST (id);
        CREATE TABLE one PARTITION OF events FOR VALUES IN (1);
        CREATE TABLE two PARTITION OF events FOR VALUES IN (2)""",
        """CREATE TABLE events (id int, at timestamptz);
        CREATE TABLE one () INHERITS (events); CREATE TABLE two (more text) INHERITS (events)""",
    ],
)
@pytest.mark.parametrize("shape", [{}, {"group_by": "id"}])
def test_rows_of_two_partitions_that_share_a_ctid_are_told_apart(db, layout, shape):
    db.execute(f"""{layout};
        INSERT INTO one VALUES (1, {ago(40)}); INSERT INTO two VALUES (2, now())""")
    assert db.value("SELECT count(DISTINCT ctid) FROM events") == 1
    declare(db, **shape)
    purge_as_planned(db, batch_size=1)
    assert ids(db, "events") == [2]


def test_odd_names_work_everywhere(db):
    schema, parent, child = "My.Schema", '100% "Ordre" d\'été; --', "子 $1 {t}"
    key, clock, who = "ID p.x", "Créé le %s", "t"
    s, p, c, k, a, w = (
        Identifier(name).as_string() for name in (schema, parent, child, key, clock, who)
    )
    db.execute(f"""CREATE SCHEMA {s};
        CREATE TABLE {s}.{p} ({k} int PRIMARY KEY, {a} timestamptz, "Body" text);
        CREATE TABLE {s}.{c} ({k} int REFERENCES {s}.{p} ON DELETE CASCADE, {w} text);
        INSERT INTO {s}.{p} VALUES (1, {ago(40)}, 'x'), (2, {ago(40)}, 'x'), (3, {ago(20)}, 'x');
        INSERT INTO {s}.{c} VALUES (1, 'a'), (2, 'O''Neil, "{{x}}" \\')""")
    db.select("set_subject", f"{s}.{c}", "it's %s", who)
    db.select("set_delete_policy", "a'b %", f"{s}.{p}", clock=clock, keep="30d", group_by=key)
    db.select("set_clear_policy", "c", f"{s}.{p}", clock=a, keep="10d", columns=["Body"])
    db.hold("it's %s", 'O\'Neil, "{x}" \\')
    planned = purge_as_planned(db)
    assert planned == {
        ("a'b %", f"{s}.{p}", "delete"): 1,
        ("a'b %", f"{s}.{c}", "cascade"): 1,
        ("c", f"{s}.{p}", "clear"): 2,
    }


@pytest.mark.parametrize("shape", [{}, {"keep_newest": 1, "order_by": "id"}])
def test_a_trigger_that_keeps_rows_neither_stalls_the_purge_nor_costs_their_children(db, shape):
    db.execute(f"""CREATE TABLE events (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE notes (id int REFERENCES events ON DELETE CASCADE);
        INSERT INTO events SELECT i, {ago(40)} FROM generate_series(1, 9) AS i;
        INSERT INTO notes SELECT id FROM events;
        CREATE FUNCTION is_odd(int) RETURNS boolean RETURN $1 % 2 = 1;
        CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RETURN CASE WHEN NOT is_odd(OLD.id) THEN OLD END; END';
        CREATE TRIGGER veto BEFORE DELETE ON events FOR EACH ROW EXECUTE FUNCTION veto()""")
    declare(db, **shape)
    db.purge(batch_size=2)
    assert ids(db, "events") == ids(db, "notes") == [1, 3, 5, 7, 9]
    assert set(db.audited().values()) == {4}


def test_a_table_with_a_delete_rule_is_refused(db):
    db.execute("""CREATE TABLE events (at timestamptz);
        CREATE RULE r AS ON DELETE TO events DO INSTEAD NOTHING""")
    with refused("has a rule on DELETE"):
        declare(db)


def test_a_row_counts_under_the_first_policy_that_reaches_it(db):
    db.execute(f"""CREATE TABLE events (id int, at timestamptz, body text DEFAULT 'x');
        INSERT INTO events (id, at) VALUES (1, {ago(40)}), (2, {ago(20)}), (3, {ago(12)})""")
    db.select("set_clear_policy", "a", "events", clock="at", keep="10 days", columns=["body"])
    declare(db)
    db.select("set_delete_policy", "q", "events", clock="at", keep="15 days")
    assert [(row.policy, row.affected, row.note) for row in db.plan()] == [
        ("p", 1, None),
        ("q", 1, None),
        ("a", 1, None),
    ]
    purge_as_planned(db)


def test_the_plan_says_estimate_where_one_policy_changes_what_another_reads(db):
    db.execute(f"""CREATE TABLE events (id int, at timestamptz); CREATE TABLE tags (LIKE events);
        INSERT INTO events VALUES (1, {ago(40)}); INSERT INTO tags TABLE events""")
    declare(db)
    unused = "NOT EXISTS (SELECT FROM events AS e WHERE e.id = t.id)"
    db.select("set_delete_policy", "q", "tags", clock="at", keep="1 day", only_if=unused)
    assert own_row(db, "q").note.startswith('estimate: policy "p" runs first')


class TestClearing:
    @pytest.fixture(autouse=True)
    def events(self, db):
        db.execute(f"""
            CREATE TABLE events (id int, at timestamptz DEFAULT {ago(40)}, who text, body json,
                                 email text NOT NULL DEFAULT 'a@b', cleared timestamptz);
            INSERT INTO events (id, who, body) VALUES (1, 'x', '[1]'), (2, 'y', NULL)""")

    def clear(self, db, **more):
        db.select("set_clear_policy", "p", "events", clock="at", keep="30 days", **more)

    def test_a_cleared_payload_can_be_told_from_an_empty_one(self, db):
        self.clear(db, columns=["body"], stamp="cleared")
        purge_as_planned(db)
        rows = db.rows("SELECT body, cleared IS NOT NULL AS stamped FROM events ORDER BY id")
        assert rows == [(None, True), (None, False)]

    @pytest.mark.parametrize(
        "arguments",
        [
            {"columns": ["body"]},
            {"set_to": {"body": "'{}'", "email": "'gone-' || t.id"}},
            {"set_to": {"email": "md5(email)"}, "stamp": "cleared"},
        ],
    )
    def test_a_second_run_writes_nothing(self, db, arguments):
        self.clear(db, **arguments)
        assert purge_as_planned(db)
        versions = ids(db, "events", "xmin::text")
        assert purge_as_planned(db) == {}
        assert ids(db, "events", "xmin::text") == versions

    def test_a_replacement_that_never_settles_needs_a_stamp(self, db):
        self.clear(db, set_to={"email": "md5(email)"})
        with refused("needs a stamp"):
            db.purge()
        assert ids(db, "events", "email") == ["a@b", "a@b"]

    def test_a_not_null_column_is_refused_when_declared(self, db):
        with refused("is NOT NULL", hint="set_to"):
            self.clear(db, columns=["email"])

    def test_a_subject_id_is_overwritten_only_on_request_and_never_under_a_hold(self, db):
        db.select("set_subject", "events", "user", "who")
        with refused("says whom the row belongs to", hint="anonymize"):
            self.clear(db, columns=["who"])
        self.clear(db, columns=["who"], anonymize=True)
        db.hold("user", "y")
        purge_as_planned(db)
        assert ids(db, "events", "who") == ["y", None]
        assert db.column("SELECT subject_id FROM retention.audit") == ["x"]


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_group_goes_whole_or_not_at_all(db, batch_size):
    db.execute(f"""CREATE TABLE events (id int, at timestamptz, who int, kind int DEFAULT 1);
        INSERT INTO events (id, at, who) VALUES
            (1, {ago(50)}, 0), (2, {ago(50)}, 0), (3, {ago(50)}, 0), (4, {ago(50)}, 0),
            (1, {ago(40)}, 0), (2, {ago(1)}, 0), (3, NULL, 0), (4, {ago(40)}, 7),
            (NULL, {ago(50)}, 0)""")
    db.select("set_subject", "events", "user", "who")
    declare(db, group_by="id, kind")
    db.hold("user", 7)
    planned = own_row(db, "p")
    assert (planned.affected, planned.held, planned.no_clock) == (2, 2, 1)
    purge_as_planned(db, batch_size=batch_size)
    assert ids(db, "events") == [2, 2, 3, 3, 4, 4, None]


class TestVersions:
    @pytest.fixture(autouse=True)
    def revisions(self, db):
        db.execute(f"""
            CREATE TABLE revisions (id int PRIMARY KEY, app int, number int,
                                    at timestamptz DEFAULT {ago(40)});
            INSERT INTO revisions (id, app, number) VALUES
                (1, 1, 1), (2, 1, 2), (4, 1, 3), (3, 1, 3), (5, 1, 4), (6, 1, NULL),
                (7, 2, 1), (8, 2, 2), (9, 2, 3), (10, NULL, 1), (11, NULL, 2), (12, NULL, 3)""")
        db.select("set_subject", "revisions", "revision", "id")

    def keep(self, db, **more):
        count = {"keep_newest": 2, "per": "app", "order_by": "number"}
        db.select("set_delete_policy", "p", "revisions", **{**count, **more})

    @pytest.mark.parametrize("batch_size", [None, 1])
    def test_the_newest_stay_and_ties_break_on_the_key(self, db, batch_size):
        self.keep(db)
        purge_as_planned(db, batch_size=batch_size)
        assert ids(db, "revisions") == [4, 5, 6, 8, 9, 10, 11, 12]
        assert purge_as_planned(db) == {}

    def test_the_newest_stay_however_old_and_the_young_however_many(self, db):
        db.execute("UPDATE revisions SET at = now() WHERE id = 2")
        self.keep(db, clock="at", keep="30 days")
        purge_as_planned(db)
        assert ids(db, "revisions") == [2, 4, 5, 6, 8, 9, 10, 11, 12]

    def test_ranking_comes_before_holds_and_after_the_filter(self, db):
        self.keep(db, only_if="id <> 9")
        db.hold("revision", 5)
        db.hold("revision", 1)
        assert own_row(db, "p").held == 1
        purge_as_planned(db, batch_size=1)
        assert ids(db, "revisions") == [1, 4, 5, 6, 7, 8, 9, 10, 11, 12]

    def test_a_trim_is_part_of_the_callers_transaction(self, db):
        self.keep(db)
        with db.connection.transaction(force_rollback=True):
            assert db.select("trim_versions", "p", "1") == [(3,)]
        assert (len(ids(db, "revisions")), db.audited()) == (12, {})
        db.hold("revision", 2)
        assert db.select("trim_versions", "p", "1") == [(2,)]
        assert ids(db, "revisions") == [2, *range(4, 13)]
        assert db.audited() == {("p", "public.revisions", "delete"): 2}

    def test_a_trim_refuses_a_key_of_another_type(self, db):
        self.keep(db)
        with refused("cannot be a key", hint="integer"):
            db.select("trim_versions", "p", "1 OR true")

    def test_a_trim_takes_a_composite_key_as_json(self, db):
        self.keep(db, keep_newest=1, per="app, number", order_by="id")
        assert db.select("trim_versions", "p", "[1, 3]") == [(1,)]
        assert 3 not in ids(db, "revisions")


@pytest.mark.parametrize("columns", ["tenant, who", "who, tenant"])
def test_each_column_of_a_group_or_key_is_compared_in_its_own_way(db, columns):
    db.execute(f"""
        CREATE EXTENSION citext;
        CREATE TABLE journal (id int, tenant int, who citext, at timestamptz);
        INSERT INTO journal VALUES
            (1, 1, 'A', {ago(40)}), (2, 1, 'a', now()), (3, 1, 'b', {ago(40)});
        CREATE TABLE versions AS TABLE journal""")
    db.select("set_delete_policy", "j", "journal", clock="at", keep="30 days", group_by=columns)
    db.select("set_delete_policy", "v", "versions", keep_newest=1, per=columns, order_by="id")
    purge_as_planned(db)
    assert (ids(db, "journal"), ids(db, "versions")) == ([1, 2], [2, 3])
