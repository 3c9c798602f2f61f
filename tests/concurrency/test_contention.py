"""Purges, trims and holders that meet: who waits, what is left for later, and what is counted."""

import threading
from concurrent.futures import wait

import forms
import psycopg
import pytest
from arena import HELD, LEVELS, OLD, PATHS, Arena, every_level, every_path, every_purge, hold
from database import in_background

from pg_retention.managed.planner import LOG_VARIABLE

DELETE, CASCADE, SET_NULL, LINK, _, GROUP, _, TRIM = PATHS
# Stops a batch in the middle of its change, for as long as a session has advisory lock 1.
TURNSTILE = """
CREATE FUNCTION turnstile() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1);
    RETURN NULL;
END $$;
CREATE TRIGGER turnstile AFTER DELETE OR UPDATE ON items FOR EACH ROW EXECUTE FUNCTION turnstile();
"""


def last_run(session):
    return session.value("SELECT retention.last_run()")


def during_a_batch(arena, statement):
    """Run the statement while the first batch is open, and return whether it had to wait."""
    arena.db.execute("SELECT pg_advisory_lock(1)")
    try:
        removal = arena.start_removing(batch_size=1)
        change = in_background(arena.rival.execute, statement)
        had_to_wait = arena.comes_to_wait(arena.rival, change)
    finally:
        arena.db.execute("SELECT pg_advisory_unlock(1)")
    change.result()
    assert removal.result() is None
    return had_to_wait


@every_level
@every_path
def test_a_hold_waits_for_the_open_batch_and_binds_the_next(arena, path, level):
    # In a later window, whether the walk is by place, by key or by group.
    later = f"INSERT INTO items VALUES (5, 'c', 5, 1, {OLD}), (6, 'c', 6, 1, {OLD});"
    arena.prepare(path, level, later + TURNSTILE)
    assert during_a_batch(arena, hold(5))
    assert arena.intact() & {1, 3, 5} == {5}
    arena.assert_audit_is_exact()


@every_level
def test_a_pause_stops_a_run_after_its_open_batch(arena, level):
    arena.prepare(DELETE, level, TURNSTILE)
    assert during_a_batch(arena, "SELECT retention.pause('incident')")
    assert arena.intact() == {2, 3, 4}
    assert last_run(arena.remover)["outcome"] == "stopped"


@every_level
def test_a_changed_policy_stops_a_run_after_its_open_batch(arena, level):
    arena.prepare(DELETE, level, TURNSTILE)
    change = f"BEGIN ISOLATION LEVEL READ COMMITTED; {DELETE.policy('2 years')} COMMIT"
    assert during_a_batch(arena, change)
    assert arena.intact() == {2, 3, 4}
    assert last_run(arena.remover)["outcome"] == "stopped"


def test_a_policy_change_on_a_snapshot_older_than_a_batch_says_what_to_do(arena):
    arena.prepare(DELETE, "repeatable read")
    arena.rival.execute("BEGIN; SELECT")
    assert arena.remove() is None
    with pytest.raises(psycopg.errors.SerializationFailure, match="under READ COMMITTED"):
        arena.rival.execute(DELETE.policy("2 years"))


@every_purge
def test_a_locked_row_is_deferred_and_its_neighbours_go(arena, path):
    arena.prepare(path, LEVELS[0], lock_timeout="20 milliseconds")
    arena.rival.execute("BEGIN; SELECT FROM items WHERE id = 1 FOR SHARE")
    assert arena.remove() is None
    assert arena.intact() & {1, 3} == {1}
    assert 2 in arena.intact() or path.name != "group"
    assert last_run(arena.remover)["policies"][0]["outcome"] == "deferred"
    arena.rival.execute("COMMIT")
    assert arena.remove() is None
    assert 1 not in arena.intact()
    arena.assert_audit_is_exact()


@pytest.mark.parametrize("path", [CASCADE, SET_NULL, LINK], ids=lambda path: path.name)
def test_a_locked_child_defers_only_its_own_parent(arena, path):
    arena.prepare(path, LEVELS[0], lock_timeout="20 milliseconds")
    arena.rival.execute("BEGIN; SELECT FROM children WHERE id = 1 FOR UPDATE")
    assert arena.remove() is None
    assert arena.intact() == {1}
    assert last_run(arena.remover)["outcome"] == "stopped"
    arena.assert_audit_is_exact()


@pytest.mark.parametrize("path", [DELETE, TRIM], ids=lambda path: path.name)
def test_a_locked_table_is_left_for_later(arena, path):
    arena.prepare(path, LEVELS[0], lock_timeout="20 milliseconds")
    arena.rival.execute("BEGIN; LOCK items")
    assert arena.remove() is None
    arena.rival.execute("COMMIT")
    assert arena.intact() == {1, 2, 3, 4}
    assert path is TRIM or last_run(arena.remover)["policies"][0]["outcome"] == "deferred"


@every_purge
@pytest.mark.parametrize("release", ["after the plan", "open during the plan"])
def test_a_plan_id_keeps_what_was_held_when_it_was_made(arena, path, release):
    arena.prepare(path, LEVELS[0])
    hold_id = arena.db.hold("user", 1)
    arena.rival.execute("BEGIN")
    if release == "open during the plan":
        arena.rival.release(hold_id)
    plan_id = arena.db.plan()[0].plan_id
    if release == "after the plan":
        arena.rival.release(hold_id)
    arena.rival.execute("COMMIT")
    assert arena.remove(plan_id=plan_id) is None
    assert arena.intact() & {1, 3} == {1}
    assert arena.remove() is None
    assert 1 not in arena.intact()


def test_a_plan_id_skips_a_group_that_was_written_to_since(arena):
    arena.prepare(GROUP, LEVELS[0])
    plan_id = arena.db.plan()[0].plan_id
    arena.rival.execute("INSERT INTO items VALUES (9, 'a', 9, 9)")
    assert arena.remove(plan_id=plan_id) is None
    assert arena.intact() == {1, 2, 9}


def all_at_once(sessions, action):
    start = threading.Barrier(len(sessions))

    def act(number, session):
        start.wait()
        return action(number, session)

    return [f.result() for f in [in_background(act, *pair) for pair in enumerate(sessions)]]


@every_level
@pytest.mark.parametrize("held", ["subject", "table"])
def test_holds_that_queue_behind_each_other_all_succeed(db, held, level):
    db.execute("CREATE TABLE items (user_id int)")
    if held == "subject":
        db.select("set_subject", "items", "user", "user_id")

    def place(session):
        if held == "subject":
            return session.hold("user", session.pid)
        return session.select("place_table_hold", "items", reason="case", actor="legal")

    holders = [db.session() for _ in range(3)]
    db.execute("BEGIN")
    place(db)
    placed = []
    for holder in holders:
        holder.execute(f"SET default_transaction_isolation = '{level}'")
        placed.append(in_background(place, holder))
        db.wait_until_blocked(holder)
    db.execute("COMMIT")
    assert all(future.result() for future in placed)
    assert db.value("SELECT count(*) FROM retention.holds") == 4


@every_level
def test_trims_of_different_keys_do_not_conflict(arena, level):
    # Enough keys that each has index pages of its own, which SERIALIZABLE locks whole.
    arena.prepare(
        TRIM,
        level,
        "INSERT INTO items SELECT n, 'a' || n, 0, 0 FROM generate_series(10, 3000) AS n;"
        "CREATE INDEX ON items (batch); ANALYZE items;",
    )
    for session, key in [(arena.remover, "a"), (arena.rival, "b")]:
        session.execute("BEGIN")
        assert session.select("trim_versions", "p", key)[0][0] == 1
    arena.remover.execute("COMMIT")
    arena.rival.execute("COMMIT")
    assert not arena.intact() & {1, 3}


@every_purge
@pytest.mark.parametrize("plans", ["one plan", "a plan each"])
def test_several_purgers_audit_no_row_twice(arena, path, plans):
    many = "INSERT INTO items SELECT n, n / 3, n, n FROM generate_series(100, 159) AS n;"
    if path.tables:
        many += "INSERT INTO children SELECT id, id, id + 100 FROM items WHERE id >= 100;"
    arena.prepare(path, LEVELS[0], many + f"UPDATE items SET user_id = {HELD} WHERE id = 1;")
    planned, plan_id = arena.db.planned(), arena.db.plan()[0].plan_id
    named = {"plan_id": plan_id} if plans == "one plan" else {}
    arena.rival.rename("remover")
    all_at_once([arena.remover, arena.rival], lambda _, s: s.purge(batch_size=20, **named))
    assert arena.db.audited() == planned
    assert arena.db.value("SELECT max(affected) FROM retention.audit") == 1
    arena.assert_audit_is_exact()


def test_row_security_fails_a_purge_rather_than_hide_a_held_child(db):
    db.execute(f"""
        CREATE ROLE {db.name}_author LOGIN;
        CREATE TABLE items (id int PRIMARY KEY, at timestamptz DEFAULT {OLD});
        CREATE TABLE children (item_id int REFERENCES items ON DELETE CASCADE, user_id int);
        INSERT INTO items VALUES (1);
        INSERT INTO children VALUES (1, {HELD});
        GRANT ALL ON items, children TO {db.name}_author;
        SELECT retention.grant_access('{db.name}_author', 'operator')""")
    author = db.session(f"{db.name}_author")
    author.select("set_subject", "children", "user", "user_id")
    db.execute(hold(HELD))
    author.select("set_delete_policy", "p", "items", clock="at", keep="30 days")
    db.execute("ALTER TABLE children ENABLE ROW LEVEL SECURITY")
    with pytest.raises(psycopg.DatabaseError, match="row-level security"):
        author.purge()
    assert db.value("SELECT count(*) FROM children") == 1


@every_path
@pytest.mark.parametrize("record", ["audit", "log"])
def test_nothing_goes_unless_it_is_recorded(arena, path, record, monkeypatch):
    arena.prepare(path, LEVELS[0])
    if record == "audit":
        damage = "ALTER TABLE retention._audit ADD CONSTRAINT refuse CHECK (false)"
        repair = "ALTER TABLE retention._audit DROP CONSTRAINT refuse"
    else:
        damage = "INSERT INTO retention._setting VALUES ('system_log', 'file:no/such/folder/')"
        repair = "DELETE FROM retention._setting WHERE name = 'system_log'"
    arena.db.execute(damage)
    with monkeypatch.context() as patch:
        if record == "log":
            patch.setenv(LOG_VARIABLE, "no/such/folder")
        error = arena.remove()
    arena.db.execute(repair)
    assert record in str(error)
    assert arena.intact() == {1, 2, 3, 4}
    assert arena.remove() is None
    assert 1 not in arena.intact()
    arena.assert_audit_is_exact()


def test_a_hold_outlives_a_crash_even_where_commits_are_asynchronous(own_db):
    own_db.execute("CREATE TABLE items (); SET synchronous_commit = off")
    # The WAL writer would otherwise flush the commit within moments.
    own_db.superuser.execute("ALTER SYSTEM SET wal_writer_delay = '10s'")
    own_db.superuser.execute("SELECT pg_reload_conf()")
    for _ in range(3):
        own_db.select("place_table_hold", "items", reason="case", actor="legal")
    own_db.cluster.crash_and_recover()
    assert own_db.session().value("SELECT count(*) FROM retention.holds") == 3


def test_a_group_waits_for_a_member_whose_transaction_is_prepared_meanwhile(own_db):
    own_db.cluster.configure({"max_prepared_transactions": "1"})
    own_db.cluster.restart()
    arena = Arena(own_db.session())
    arena.prepare(GROUP, LEVELS[0])
    arena.rival.execute("BEGIN; INSERT INTO items VALUES (9, 'a', 9, 9, now())")
    removal = arena.start_removing()
    arena.rival.execute("PREPARE TRANSACTION 'append'")
    # Long enough for the batch to look for writers many times.
    assert not wait([removal], timeout=0.2).done
    arena.rival.execute("COMMIT PREPARED 'append'")
    assert removal.result() is None
    assert arena.intact() == {1, 2, 9}


@every_path
def test_keys_and_triggers_act_even_in_a_replica_session(arena, path):
    arena.prepare(path, "repeatable read")
    arena.remover.execute("SET session_replication_role = replica")
    error = arena.remove()
    arena.remover.execute("RESET session_replication_role")
    if forms.is_managed():
        # Only a superuser's routine can switch that off.
        assert "session_replication_role" in str(error)
        assert arena.intact() == {1, 2, 3, 4}
        error = arena.remove()
    assert error is None
    assert 1 not in arena.intact()
    arena.assert_audit_is_exact()
