"""Saving erasure requests, and replaying them on a database restored from a real dump."""

import stat
import subprocess

from command import SIGNED, run, with_erasure_rule
from database import Database


def erase(db, kind, *words, status=0):
    run(db, "erase", kind, *words, "--confirm", *SIGNED, status=status)


def test_a_restored_database_forgets_whom_the_original_forgot(db, cluster, tmp_path):
    file = tmp_path / "erasures.json"
    with_erasure_rule(db).execute(
        "CREATE TABLE mailing (address text PRIMARY KEY);"
        "INSERT INTO mailing VALUES ('leaves@example.com'), ('stays@example.com')"
    )
    db.select("set_subject", "mailing", "email", "address", audit=False)
    db.select("set_erasure_rule", "mailing", "email", "delete")
    erase(db, "user", 1, "--grace", "1 day")
    backup = subprocess.check_output([cluster.bindir / "pg_dump", "--format=custom", db.dsn])

    run(db, "erasures", "--cancel", 1, *SIGNED)
    erase(db, "user", 2)
    erase(db, "email", "leaves@example.com")
    db.hold("user", 3)
    erase(db, "user", 3, status=3)
    erase(db, "user", 4, "--grace", "7 days")
    db.execute("INSERT INTO events VALUES (101, 10, now())")
    erase(db, "user", 10)
    db.select("set_minimum", "recent", "events", clock="at", keep="1 hour")
    run(db, "erasures", "--save", file)
    assert "leaves@" not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    with Database.created(cluster, "replayed", "template0") as restored:
        subprocess.run(
            [cluster.bindir / "pg_restore", "-d", restored.dsn], input=backup, check=True
        )
        assert "left as it is" in run(restored, "erasures", "--save", file, status=1).err
        replay = ("erasures", "--replay", file)
        assert "minimum recent" in run(restored, *replay, "--confirm", status=1).err
        restored.session().select("set_minimum", "recent", "events", clock="at", keep="1 hour")
        run(restored, *replay)
        assert restored.value("SELECT count(*) FROM retention.erasures") == 1

        run(restored, *replay, "--confirm")
        run(restored, "resume")
        # The restored sequence would give this id to somebody new.
        restored.execute("INSERT INTO events VALUES (101, 10, now() - interval '1 day')")
        run(restored, "erase", "--pending", "--confirm", status=3)

        assert set(restored.column("SELECT user_id FROM events")) == set(range(11)) - {2}
        assert restored.column("SELECT address FROM mailing") == ["stays@example.com"]
        terms = (
            "SELECT kind, subject_id, state, requested_at, starts_at, due_at, reason, actor"
            " FROM retention.erasures WHERE subject_id IS DISTINCT FROM '10' ORDER BY requested_at"
        )
        assert restored.rows(terms) == db.rows(terms)
        restored.execute("DELETE FROM events WHERE user_id = 10")
        assert "nothing to replay" in run(restored, *replay, "--confirm").out


def test_a_file_of_another_database_or_half_a_file_is_not_replayed(db, cluster, tmp_path):
    file = tmp_path / "erasures.json"
    erase(with_erasure_rule(db), "user", 2)
    run(db, "erasures", "--save", file)
    with Database.created(cluster, "unrelated") as other:
        refused = run(with_erasure_rule(other), "erasures", "--replay", file, "--confirm", status=1)
        assert "is no copy" in refused.err
    file.write_text(file.read_text()[:-20])
    assert "not a whole file" in run(db, "erasures", "--replay", file, status=1).err


def test_a_backup_older_than_the_key_of_the_digests_says_what_it_cannot_replay(db, tmp_path):
    file = tmp_path / "erasures.json"
    with_erasure_rule(db).select("set_subject", "events", "email", "user_id::text", audit=False)
    db.select("set_erasure_rule", "events", "email", "delete")
    db.execute("CREATE TABLE backup AS TABLE events")
    erase(db, "email", 1)
    erase(db, "user", 2)
    run(db, "erasures", "--save", file)
    db.execute(
        "TRUNCATE events, retention._erasure; INSERT INTO events TABLE backup;"
        "UPDATE retention._erasure_key SET key = 'made by a later apply'"
    )
    replayed = run(db, "erasures", "--replay", file, "--confirm", status=1)
    assert "1 request cannot be replayed" in replayed.err
    assert db.column("SELECT subject_id FROM retention.erasures") == ["2"]


def test_a_save_keeps_the_only_record_of_a_hold(db, tmp_path):
    file = tmp_path / "erasures.json"
    with_erasure_rule(db).execute("CREATE TABLE first (n int); CREATE TABLE second (n int)")
    db.select("place_table_hold", "first", reason="case 7", actor="legal")
    db.select("place_table_hold", "second", reason="case 7", actor="legal")
    db.hold("user", 3)
    run(db, "erasures", "--save", file)
    before = file.read_text()
    db.execute("DELETE FROM retention._hold WHERE hold_id > 1")

    assert "2 holds that the database" in run(db, "erasures", "--save", file, status=1).err
    assert file.read_text() == before

    # Neither a replayed hold nor a released one is lost.
    run(db, "erasures", "--replay", file, "--confirm")
    db.select("release_hold", 1, reason="settled", actor="legal")
    run(db, "erasures", "--save", file)
    assert "public.first" in before and "public.first" not in file.read_text()
