"""Declaring policies: bad input, repetition, bounds and approvals."""

import pytest
from outcomes import ago, ids, purge_as_planned, refused


@pytest.fixture(autouse=True)
def events(db):
    db.execute(f"""CREATE TABLE events (id int, at timestamptz, seen timestamptz, x int);
        INSERT INTO events VALUES (1, {ago(20)}), (2, {ago(25)}), (3, {ago(400)});
        CREATE VIEW recent AS TABLE events""")


def declare(db, **changes):
    arguments = {"name": "p", "target": "events", "clock": "at", "keep": "1 year", **changes}
    db.select("set_delete_policy", **arguments)


def history(db):
    return db.column("SELECT change FROM retention.policy_history WHERE object = 'policy'")


@pytest.mark.parametrize(
    ("changes", "message", "hint"),
    [
        ({"keep": "7"}, "has no unit", '"7 days"'),
        ({"keep": "6m"}, "is ambiguous", '"6 months"'),
        ({"keep": "0 days"}, "is zero", "pause"),
        ({"keep": "-1 day"}, "is negative", '"90 days"'),
        ({"keep": None}, "clock needs keep", ""),
        ({"clock": None, "keep": None}, "does not say when", "expires_at"),
        ({"target": "evnts"}, '"evnts" does not exist', ""),
        ({"target": "recent"}, "is not a table", ""),
        ({"target": "retention._audit"}, "belongs to PostgreSQL or to pg_retention", ""),
        ({"clock": "created"}, 'column "created" does not exist', "public.events"),
        ({"clock": "now()"}, "does not depend on the row", ""),
        ({"only_if": "x = 2) OR (x = 1"}, "not a single expression", ""),
        ({"only_if": "true; DROP TABLE events"}, "not a single expression", ""),
        ({"only_if": "x"}, "not boolean", ""),
        ({"only_if": "count(*) > 1"}, "aggregate", ""),
        ({"group_by": "nope"}, 'column "nope"', "id, at"),
        ({"keep_newest": 0, "order_by": "id"}, "at least 1", "pause"),
        ({"keep_newest": 1, "order_by": "id DESC"}, "not a column", "no ASC or DESC"),
        ({"expires_at": "at"}, "cannot be used together", ""),
        ({"min_keep": "366 days"}, "shorter than the approved min_keep", ""),
        ({"max_keep": "365 days"}, "longer than the approved max_keep", ""),
        ({"keep_newest": 9, "order_by": "id", "max_newest": 5}, "approved max_newest", ""),
        ({"name": " "}, "name is missing", ""),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(db, changes, message, hint):
    with refused(message, hint):
        declare(db, **changes)
    assert db.rows("SELECT FROM retention.policies") == history(db) == []
    assert ids(db, "events") == [1, 2, 3]


def test_the_same_declaration_in_other_words_changes_nothing(db):
    declare(db, only_if="x IS NULL")
    before = db.rows("TABLE retention.policies")
    declare(db, target="public.EVENTS", clock="t.AT", keep="P12M", only_if="(t.x  is null)")
    assert db.rows("TABLE retention.policies") == before
    assert history(db) == ["set"]


@pytest.mark.parametrize(
    ("changes", "more"),
    [
        ({"keep": "10 days"}, 2),
        ({"keep": "362 days"}, 0),
        ({"keep": "365 days"}, 0),
        ({"clock": "coalesce(seen, at)"}, 0),
        ({"only_if": None}, 0),
        ({"min_keep": "5 days"}, 0),
    ],
)
def test_a_change_that_may_remove_more_needs_an_approval(db, changes, more):
    first = {"only_if": "x IS NULL", "min_keep": "7 days"}
    declare(db, **first)
    with refused(f"would remove {more} more rows", hint="approval"):
        declare(db, **{**first, **changes})
    assert history(db) == ["set"]
    declare(db, **{**first, **changes}, approval="CHG-1")
    latest = db.rows("SELECT * FROM retention.policy_history ORDER BY change_id DESC")[0]
    assert (latest.approval, latest.db_user, latest.before["keep"]) == (
        "CHG-1",
        "postgres",
        "1 year",
    )
    assert db.value("SELECT %s::pg_lsn <= pg_current_wal_insert_lsn()", latest.wal_position)


@pytest.mark.parametrize(
    "changes",
    [{"keep": "366 days"}, {"only_if": "x = 1"}, {"keep_newest": 1, "order_by": "id"}],
)
def test_a_change_that_can_only_keep_more_needs_none(db, changes):
    declare(db)
    declare(db, **changes)
    assert history(db) == ["set", "changed"]


def test_a_dropped_policy_comes_back_only_with_an_approval(db):
    declare(db)
    db.select("drop_policy", "p")
    with refused("needs an approval"):
        declare(db)
    declare(db, approval="CHG-2")
    assert history(db) == ["set", "dropped", "set"]


def test_an_override_is_bounded_and_a_shorter_one_needs_an_approval(db):
    declare(db, min_keep="21 days")
    with refused("approved min_keep"):
        db.plan(keep={"p": "20 days"})
    with refused('policy "q" does not exist'):
        db.plan(keep={"q": "20 days"})
    with refused("would remove 1 more row now"):
        db.purge(keep={"p": "22 days"})
    purge_as_planned(db, keep={"p": "22 days"}, approval="CHG-3")
    assert ids(db, "events") == [1]
    assert db.column("SELECT DISTINCT approval FROM retention.audit") == ["CHG-3"]


@pytest.mark.parametrize(
    "declaration",
    [
        "set_subject('busy', 'user', 'id')",
        "set_link('quiet', 'busy', 'protect', match => 'c.id = p.id')",
        "set_delete_policy('p', 'busy', clock => 'at', keep => '9 days', only_if => 'id > 0')",
    ],
)
def test_a_declaration_does_not_keep_holds_waiting_behind_a_locked_table(db, declaration):
    db.execute("CREATE TABLE busy (id int, at timestamptz); CREATE TABLE quiet (id int)")
    db.select("configure", lock_timeout="20 milliseconds")
    db.session().execute("BEGIN; LOCK busy")
    db.execute("SET statement_timeout = '10s'")
    with refused("lock timeout"):
        db.execute(f"SELECT retention.{declaration}")


def test_a_refusal_counts_the_rows_of_policies_kept_as_long_as_this_one(db):
    db.execute("CREATE TABLE copies AS TABLE events")
    declare(db)
    declare(db, name="follower", target="copies", keep=None, keep_as_long_as=["p"])
    with refused("it would remove 4 more rows"):
        declare(db, keep="10 days")
    declare(db, keep="10 days", approval="A")
    assert db.column("SELECT removes_more FROM retention.policy_history WHERE name = 'p'") == [
        None,
        ["its period can be shorter"],
    ]


def test_another_stamp_needs_an_approval(db):
    clearing = {"clock": "at", "keep": "1 year", "columns": ["x"]}
    db.select("set_clear_policy", "p", "events", **clearing)
    with refused("needs an approval"):
        db.select("set_clear_policy", "p", "events", stamp="seen", **clearing)
