"""why() says when a row goes or what keeps it, and a purge then agrees."""

import psycopg
import pytest

OLD, YOUNG = "now() - interval '100 days'", "now() - interval '1 day'"


@pytest.fixture
def jobs(db):
    db.execute(f"""
        CREATE TABLE jobs (id int PRIMARY KEY, user_id int, at timestamptz, done bool DEFAULT true);
        CREATE TABLE steps (id int PRIMARY KEY, job_id int REFERENCES jobs ON DELETE CASCADE,
                            user_id int, at timestamptz);
        CREATE TABLE invoices (job_id int CONSTRAINT billed REFERENCES jobs);
        INSERT INTO jobs VALUES (1, 1, {OLD}), (2, 2, {OLD}), (3, 3, {YOUNG}), (4, 4, NULL);
        INSERT INTO jobs VALUES (5, 5, {OLD}, false);
        INSERT INTO steps VALUES (10, 1, 9, {YOUNG}), (30, 3, 3, {YOUNG});
        SELECT retention.set_subject('jobs', 'user', 'user_id');
        SELECT retention.set_subject('steps', 'user', 'user_id');
        SELECT retention.set_delete_policy('job', 'jobs', clock => 'at', keep => '90 days',
                                           only_if => 'done')""")
    return db


def one(db, table, condition):
    (row,) = db.select("why", table, condition)
    return row


def states(db, table):
    return {row.row_key: row.state for row in db.select("why", table, "true")}


def test_each_row_gets_its_state_and_a_purge_takes_just_the_expired(jobs):
    jobs.execute("INSERT INTO invoices VALUES (2)")
    assert states(jobs, "jobs") == {
        "id = 1": "expired",
        "id = 2": "protected",
        "id = 3": "not_expired",
        "id = 4": "no_clock",
        "id = 5": "excluded",
    }
    assert 'foreign key "billed"' in one(jobs, "jobs", "t.id = 2").reason
    jobs.purge()
    assert jobs.column("SELECT id FROM jobs ORDER BY 1") == [2, 3, 4, 5]


def test_a_child_goes_when_its_owner_does(jobs):
    row = one(jobs, "steps", "id = 30")
    assert (row.policy, row.action, row.state) == ("job", "cascade", "not_expired")
    assert row.expires_at == jobs.value("SELECT at + '2160 hours' FROM jobs WHERE id = 3")


def test_only_the_holds_that_keep_the_row_are_named(jobs):
    on_child, on_row = jobs.hold("user", "009"), jobs.hold("user", 1)
    jobs.hold("user", 2)
    row = one(jobs, "jobs", "id = 1")
    assert row.state == "held"
    assert row.reason == (
        f"kept by hold {on_child} on user 009 (case), hold {on_row} on user 1 (case)"
    )


def test_a_table_hold_on_an_owner_is_named(jobs):
    jobs.select("set_delete_policy", "step", "steps", clock="at", keep="1 hour")
    jobs.select("place_table_hold", "jobs", reason="LIT-8", actor="legal")
    rows = jobs.select("why", "steps", "id = 10")
    assert {(row.policy, row.state) for row in rows} == {("job", "held"), ("step", "held")}
    assert all("hold 1 on table public.jobs (LIT-8)" in row.reason for row in rows)


def test_the_policy_of_a_child_that_keeps_its_parent_is_named(jobs):
    jobs.select("set_delete_policy", "step", "steps", clock="at", keep="1 year")
    row = one(jobs, "jobs", "id = 1")
    assert row.state == "protected"
    assert 'policy "step" still keeps' in row.reason


def test_a_row_that_no_policy_reaches_still_shows_its_holds(jobs):
    jobs.select("drop_policy", "job")
    jobs.hold("user", 1)
    row = one(jobs, "steps", "id = 10")
    assert (row.policy, row.state) == (None, "no_policy")
    assert "hold 1 on user 1" in row.reason


def test_a_paused_and_a_broken_policy_say_so(jobs):
    jobs.select("pause", reason="incident")
    assert "paused: incident" in one(jobs, "jobs", "id = 1").reason
    jobs.execute("ALTER TABLE jobs DROP done")
    assert one(jobs, "jobs", "id = 1").state == "broken"


def test_a_group_expires_with_its_newest_row(db):
    db.execute(f"""
        CREATE TABLE journal (id int PRIMARY KEY, op text, at timestamptz);
        INSERT INTO journal VALUES (1, 'a', {OLD}), (2, 'a', {YOUNG}), (3, 'b', {OLD}),
            (4, 'c', {OLD}), (5, 'c', NULL), (6, NULL, {OLD})""")
    db.select("set_delete_policy", "j", "journal", clock="at", keep="30 days", group_by="op")
    assert list(states(db, "journal").values()) == [
        *("not_expired", "not_expired", "expired", "no_clock", "no_clock", "excluded")
    ]
    newest = db.value("SELECT at + '720 hours' FROM journal WHERE id = 2")
    assert one(db, "journal", "id = 1").expires_at == newest


def test_the_newest_versions_are_given_their_rank(db):
    db.execute("""
        CREATE TABLE revisions (id int PRIMARY KEY, app int);
        INSERT INTO revisions VALUES (1, 1), (2, 1), (3, 1), (4, 2), (5, NULL)""")
    db.select("set_delete_policy", "r", "revisions", keep_newest=2, per="app", order_by="id")
    assert list(states(db, "revisions").values()) == ["expired", *["newest"] * 3, "excluded"]
    assert one(db, "revisions", "id = 2").reason == "it is number 2 of the newest 2"


def test_a_cleared_row_is_told_from_one_that_is_due(db):
    db.execute(f"""
        CREATE TABLE "Odd %s" (body text, at timestamptz, days interval);
        INSERT INTO "Odd %s" VALUES ('x', {OLD}, '1 day'), (NULL, {OLD}, NULL)""")
    policy = {"clock": "at", "keep": "1 year", "row_keep": "days", "min_keep": "7 days"}
    db.select("set_clear_policy", "c", '"Odd %s"', columns=["body"], **policy)
    due, cleared = db.select("why", '"Odd %s"', "true")
    assert (due.action, due.state, cleared.state) == ("clear", "expired", "cleared")
    assert due.expires_at == db.value("""SELECT min(at) + '168 hours' FROM "Odd %s" """)


def test_a_reply_goes_with_its_old_ancestor(db):
    db.execute(f"""
        CREATE TABLE posts (id int PRIMARY KEY, up int REFERENCES posts ON DELETE CASCADE,
                            at timestamptz);
        INSERT INTO posts VALUES (1, NULL, {OLD}), (2, 1, {YOUNG}), (3, 2, {YOUNG})""")
    db.select("set_link", "posts", "posts", "delete")
    db.select("set_delete_policy", "p", "posts", clock="at", keep="30 days")
    answers = {row.action: row.state for row in db.select("why", "posts", "id = 3")}
    assert answers == {"cascade": "expired", "delete": "not_expired"}


def test_a_row_waits_for_the_end_of_its_partition(db):
    db.execute(f"""
        CREATE TABLE lines (id int, at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE ancient PARTITION OF lines FOR VALUES FROM (MINVALUE) TO ('2001-01-01Z');
        CREATE TABLE wide PARTITION OF lines FOR VALUES FROM ('2001-01-01Z') TO ('2100-01-01Z');
        INSERT INTO lines VALUES (1, '2000-06-01'), (2, {OLD})""")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    assert one(db, "lines", "id = 1").state == "expired"
    row = one(db, "wide", "id = 2")
    assert (row.state, row.expires_at) == (
        "not_expired",
        db.value("SELECT timestamptz '2100-01-15Z'"),
    )
    assert [row.affected for row in db.select("plan_subjects", "line")] == [1]


def test_a_row_that_never_expires_has_no_time(db):
    db.execute("""
        CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE open PARTITION OF lines FOR VALUES FROM ('2001-01-01Z') TO (MAXVALUE);
        INSERT INTO lines VALUES ('2002-01-01'), ('infinity')""")
    db.select("set_partition_policy", "line", "lines", keep="14 days")
    rows = db.select("why", "lines", "true")
    assert [(row.state, row.expires_at) for row in rows] == [("not_expired", None)] * 2


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("id = 1) OR (true", "not a single expression"),
        ("true; DELETE FROM jobs", "not a single expression"),
        (None, "not a single expression"),
        ("nextval('counter') > 0", "read-only"),
        ("nope = 1", '"nope" does not exist'),
    ],
)
def test_a_condition_must_be_one_expression_that_only_reads(jobs, condition, message):
    jobs.execute("CREATE SEQUENCE counter")
    with pytest.raises(psycopg.Error, match=message):
        jobs.select("why", "jobs", condition)


def test_the_transaction_stays_writable(jobs):
    with jobs.connection.transaction():
        assert jobs.select("why", "jobs", "false") == []
        assert jobs.execute("DELETE FROM steps").rowcount == 2


def test_more_than_a_hundred_rows_are_refused(jobs):
    jobs.execute("INSERT INTO jobs SELECT generate_series(100, 200)")
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="100 rows"):
        jobs.select("why", "jobs", "id >= 100")


def test_the_condition_runs_with_the_callers_rights(jobs):
    role = f"asker_{jobs.name}"
    jobs.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON jobs TO {role}")
    jobs.select("grant_access", role, "operator")
    asker = jobs.session(role)
    assert one(asker, "jobs", f"id = 1 AND current_user = '{role}'").state == "expired"
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        asker.select("why", "jobs", "EXISTS (SELECT FROM steps)")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        asker.execute(
            "SELECT retention._why('steps', ARRAY['steps'::regclass], '{\"(0,1)\"}', '{}', user)"
        )
