"""Declarations beside purges, other sessions and other roles. The rest is in pgtap/."""

import pytest
from database import in_background
from outcomes import ago, ids, purge_as_planned, refused


@pytest.fixture(autouse=True)
def events(db):
    db.execute(f"""CREATE TABLE events (id int, at timestamptz, seen timestamptz, x int);
        INSERT INTO events VALUES (1, {ago(20)}), (2, {ago(25)}), (3, {ago(400)})""")


def declare(db, **changes):
    arguments = {"name": "p", "target": "events", "clock": "at", "keep": "1 year", **changes}
    db.select("set_delete_policy", **arguments)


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


@pytest.mark.parametrize(
    "declaration",
    [
        "set_delete_policy('p', 'events', 'at', '9 days', only_if => 'slow()')",
        "set_link('events', 'notes', 'delete', 'c.event = p.id AND slow()')",
        "drop_link('events', 'flags')",
        "drop_policy('child')",
    ],
)
def test_a_hold_does_not_wait_while_a_declaration_counts_rows(db, declaration):
    db.execute(f"""
        CREATE FUNCTION slow() RETURNS boolean LANGUAGE sql
        RETURN pg_advisory_xact_lock_shared(7) IS NOT NULL;
        ALTER TABLE events ADD PRIMARY KEY (id);
        CREATE TABLE notes (event int);
        CREATE TABLE flags AS SELECT 3 AS event;
        CREATE TABLE parts (event int REFERENCES events ON DELETE CASCADE, at timestamptz);
        INSERT INTO parts VALUES (2, {ago(1)})""")
    db.select("set_subject", "events", "user", "id")
    db.select("set_link", "events", "flags", "protect", "c.event = p.id")
    declare(db, keep="21 days", only_if="slow()")
    declare(db, name="child", target="parts")
    db.execute("SELECT pg_advisory_lock(7)")
    declarer = db.session()
    declarer.select("configure", lock_timeout="30 seconds")
    declaring = in_background(declarer.execute, f"SELECT retention.{declaration}")
    db.wait_until_blocked(declarer)
    db.execute("SET lock_timeout = '5s'")
    db.hold("user", 99)
    assert db.value("SELECT pg_blocking_pids(%s)", declarer.pid) == [db.pid]
    db.execute("SELECT pg_advisory_unlock(7)")
    with refused("needs an approval"):
        declaring.result()


def test_a_declaration_is_judged_again_if_another_commits_after_its_rehearsal(db):
    # With the author known already, the gate is all that the second has to wait for.
    db.select("set_subject", "events", "user", "id")
    first, second = db.session(), db.session()
    first.execute("BEGIN")
    declare(first, name="tax", keep="7 years", min_keep="7 years")
    declaring = in_background(declare, second, name="tidy")
    db.wait_until_blocked(second)
    first.execute("COMMIT")
    with refused("needs an approval"):
        declaring.result()


def test_an_override_that_undercuts_another_policy_needs_an_approval(db):
    declare(db, name="tax", keep="22 days", min_keep="22 days")
    declare(db, name="tidy")
    with refused("needs an approval"):
        db.purge(keep={"tidy": "1 day"})
    assert ids(db, "events") == [1, 2, 3]


def test_a_missing_privilege_is_named_in_the_hint(db):
    role = f"{db.name}_author"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON events TO {role}")
    db.select("grant_access", role, "operator")
    with refused("permission denied", f"GRANT DELETE ON public.events TO {role}"):
        declare(db.session(role))


def test_a_childs_policy_that_can_keep_parents_for_ever_is_warned_of_in_either_order(db):
    db.execute("""ALTER TABLE events ADD PRIMARY KEY (id);
        CREATE TABLE tokens (event int REFERENCES events ON DELETE CASCADE, at timestamptz, x int)
    """)
    hints = []
    db.connection.add_notice_handler(lambda notice: hints.append(notice.message_hint))
    declare(db, name="child", target="tokens", only_if="x = 1")
    declare(db)
    declare(db, name="child", target="tokens", only_if="x = 1", keep_newest=1, order_by="at")
    assert db.notices == ['policy "child" can keep rows of public.events for ever'] * 2
    db.execute("SELECT " + hints[0].partition("call ")[2].rstrip("."))
    declare(db, keep="13 months")
    assert len(db.notices) == 2
    db.execute("INSERT INTO tokens VALUES (3, now(), 0)")
    purge_as_planned(db)
    assert ids(db, "events") == [1, 2]


def test_large_objects_that_would_stay_readable_are_warned_of(db):
    db.execute("""ALTER TABLE events ADD PRIMARY KEY (id), ADD scan oid;
        CREATE TABLE files (event int REFERENCES events ON DELETE CASCADE, body oid)""")
    db.select("set_clear_policy", "other_column", "events", "at", "1 day", ["x"])
    declare(db)
    assert db.notices == [
        f'policy "p" leaves the large objects of public.{column} readable'
        for column in ("events.scan", "files.body")
    ]
