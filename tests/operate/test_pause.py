import re
import subprocess

import forms
import psycopg
import pytest
from database import Database, in_background
from running import (
    NEW,
    OLD,
    always_due,
    count,
    create_table,
    declare,
    expiring,
    let_pass,
    operator,
    problems,
    restored,
    role,
    states,
    try_to_purge,
)


def test_one_policy_can_be_paused_while_the_others_go_on(db):
    expiring(db, "events", "tokens")
    always_due(db)
    db.select("pause", reason="incident", policies=["events"])
    db.call("maintain")
    try_to_purge(db)
    assert (count(db), count(db, "tokens")) == (OLD + NEW, NEW)
    assert states(db) == {"events": "paused", "tokens": "ok"}
    db.select("resume", policies=["events"])
    db.purge()
    assert count(db) == NEW


def test_a_pause_stops_a_running_purge_after_its_batch(db):
    expiring(db)
    db.select("configure", lock_timeout="1 minute")
    purger, pauser, writer = db.session(), db.session(), db.session()
    with writer.connection.transaction():
        writer.execute("SELECT FROM events WHERE id = 1 FOR UPDATE")
        purge = in_background(try_to_purge, purger, batch_size=10)
        db.wait_until_blocked(purger)
        pause = in_background(pauser.select, "pause", reason="mistake")
        db.wait_until_blocked(pauser)
    pause.result()
    at_the_pause = count(db)
    purge.result()
    assert count(db) == at_the_pause > NEW


def test_resuming_starts_a_full_interval_only_for_what_was_paused(db):
    expiring(db, "events", "tokens")
    db.select("pause", reason="incident", policies=["events"])
    let_pass(db, "25 hours")
    db.select("resume")
    db.call("maintain")
    assert (count(db), count(db, "tokens")) == (OLD + NEW, NEW)


def test_pauses_are_recorded_once(db):
    for verb in ("pause", "pause", "resume", "resume"):
        db.select(verb)
    assert db.column("SELECT change FROM retention.policy_history ORDER BY changed_at") == [
        "paused",
        "resumed",
    ]


def test_a_pause_or_resume_that_would_do_nothing_is_refused(db):
    expiring(db)
    with pytest.raises(psycopg.errors.UndefinedObject):
        db.select("pause", reason="typo", policies=["event"])
    with pytest.raises(psycopg.Error, match="empty"):
        db.select("pause", reason="none", policies=[])
    db.select("pause", reason="incident")
    with pytest.raises(psycopg.Error, match="everything is paused"):
        db.select("resume", policies=["events"])


def assert_paused_until_resumed(copy):
    before = count(copy)
    assert set(states(copy).values()) == {"paused"}
    with pytest.raises(psycopg.Error, match="restored, copied or failed over"):
        copy.call("maintain")
    try_to_purge(copy)
    assert count(copy) == before
    copy.select("resume")
    copy.call("maintain")
    copy.purge()
    assert count(copy) < before


def test_a_restore_is_whole_and_paused_until_its_operator_resumes_it(db):
    author, auditor = operator(db), role(db, "auditor")
    expiring(author, "events", "purged", "frozen")
    author.execute("CREATE TABLE bodies AS SELECT id FROM events")
    author.select("set_link", "events", "bodies", "delete", match="c.id = p.id", approval="CHG-1")
    author.select("place_table_hold", "frozen", reason="case", actor="legal")
    author.purge(policies=["purged"])
    author.release(author.hold("user", 2))
    hold = author.hold("user", 1)
    views = ("policies", "subjects", "links", "holds", "audit", "runs", "settings", "access")

    def contents(database):
        return [sorted(database.column(f"SELECT v::text FROM retention.{v} AS v")) for v in views]

    with restored(db, db.cluster, user=db.superuser.user) as copy:
        assert contents(copy)[1:] == contents(db)[1:]
        # In the managed form, reading the log takes an operator.
        assert problems(copy.session((author if forms.is_managed() else auditor).role)) == {}
        assert copy.hold("user", 99) > hold
        assert_paused_until_resumed(copy.session(author.role))
        held = OLD // 10
        assert [count(copy, t) for t in ("events", "bodies", "frozen")] == [
            NEW + held,
            NEW + held,
            OLD + NEW,
        ]
        assert contents(copy)[0] == contents(db)[0]
        assert copy.column("SELECT db_user FROM retention.policy_history WHERE change = 'rebound'")
        assert problems(copy) == problems(db) == {}


def test_a_restore_into_a_young_cluster_purges_what_was_released(db, own_db):
    expiring(db)
    db.execute(
        "DO 'BEGIN FOR i IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END'"
    )
    db.release(db.hold("user", 1))
    with restored(db, own_db.cluster) as copy:
        copy.select("resume")
        copy.purge(plan_id=copy.plan()[0].plan_id)
        assert count(copy) == NEW


def test_policies_restored_without_owners_run_as_their_authors_again(db):
    create_table(db)
    author = operator(db)
    db.execute(f"GRANT ALL ON events TO {author.role}")
    declare(author)
    with restored(db, db.cluster, "--no-owner") as copy:
        copy.select("resume")
        copy.purge()
        assert count(copy) == NEW


def test_a_table_missing_from_a_restore_breaks_only_its_policy(db):
    expiring(db, "events", "gone")
    with restored(db, db.cluster) as copy:
        copy.execute("DROP TABLE gone")
        copy.select("resume")
        assert 'table "public.gone", of policy "gone", does not exist here' in copy.notices
        assert states(copy) == {"events": "waiting", "gone": "broken"}


def test_a_copy_pauses_itself_and_declaring_does_not_lift_that(db):
    expiring(db)
    db.close()
    with Database.created(db.cluster, "a_copy", template=db.name) as copy:
        copy.hold("user", 1)
        always_due(copy)
        assert_paused_until_resumed(copy)


def test_a_tick_during_a_restore_removes_nothing_and_spoils_nothing(db, tmp_path):
    expiring(db)
    db.call("maintain")
    always_due(db)
    dump = tmp_path / "dump"
    subprocess.run([db.cluster.bindir / "pg_dump", "-Fc", "-f", dump, db.dsn], check=True)
    restore = [db.cluster.bindir / "pg_restore", "--exit-on-error", dump]
    listed = subprocess.check_output([*restore, "--list"], text=True).splitlines()
    late = [entry for entry in listed if re.search(r" DATA retention _(home|scheduler) ", entry)]
    with Database.created(db.cluster, "half_restored", template="template0") as copy:
        for entries in ([entry for entry in listed if entry not in late], late):
            (tmp_path / "list").write_text("\n".join(entries))
            subprocess.run([*restore, "-j2", "-L", tmp_path / "list", "-d", copy.dsn], check=True)
            with pytest.raises(psycopg.Error, match="restored"):
                copy.session().call("maintain")
        assert_paused_until_resumed(copy.session())


def test_a_deployment_lifts_no_pause_whose_reason_is_part_of_its_own(db):
    expiring(db)
    db.select("set_enabled", False)
    db.select("pause", reason="deployment")
    db.select("set_enabled", True)
    assert states(db) == {"events": "paused"}
