"""A draft changes nothing, shows no row, borrows no rights and waits for nobody."""

import tomllib

from command import run
from drafts import Draft, taken_up

MESSAGES = """
    CREATE TABLE users (id text PRIMARY KEY, email text);
    INSERT INTO users SELECT 'secret' || n, 'secret' || n || '@example.org'
    FROM generate_series(1, 9) n;
    CREATE TABLE messages AS SELECT id, id AS user_id, 'secret_done' AS status,
        timestamptz '2011-11-11' AS at, timestamptz '2011-11-11' AS expires_at FROM users;
    ALTER TABLE messages ADD PRIMARY KEY (id);
    CREATE TABLE bodies AS SELECT id AS message_id, 'Secret' AS about_type, id AS about_id
    FROM users;
    CREATE TABLE tokens AS SELECT at AS expires_at FROM messages
"""


def test_a_draft_applied_unedited_removes_nothing_more(db, tmp_path):
    db.execute(MESSAGES)
    db.select("set_delete_policy", "message", "messages", clock="at", keep="1 day")
    before, file = db.planned(), tmp_path / "draft.toml"
    file.write_text(run(db, "suggest").out)
    assert "# [[link]]" in file.read_text() and "# [policy.tokens]" in file.read_text()
    assert set(tomllib.loads(file.read_text())) == {"subject"}
    run(db, "apply", file, "--confirm", "--approval", "CHG-1")
    assert db.planned() == before


def test_a_policy_whose_period_was_not_filled_in_is_refused(db, tmp_path):
    db.execute("CREATE TABLE events (at timestamptz)")
    file = tmp_path / "draft.toml"
    file.write_text(taken_up(run(db, "suggest").out, "[policy.", days="?"))
    assert "? days" in run(db, "apply", file, "--confirm", status=1).err


def test_no_row_content_is_printed(db):
    db.execute(MESSAGES)
    for form in ([], ["--json"]):
        ran = run(db, "suggest", *form)
        assert "9 of 9 sampled values" in ran.out
        assert "secret" not in (ran.out + ran.err).lower() and "2011" not in ran.out


def test_names_stay_text(db, tmp_path):
    db.execute("""
        CREATE SCHEMA "o'dd %s";
        CREATE TABLE "o'dd %s"."注文\n[policy.x]" ("made\n'at" timestamptz,
            "user" int, "a""b_status" text);
        INSERT INTO "o'dd %s"."注文\n[policy.x]" VALUES ('2001-01-01', 1, 'done')""")
    printed, file = run(db, "suggest").out, tmp_path / "draft.toml"
    assert tomllib.loads(printed) == {}
    file.write_text(taken_up(printed, "[policy."))
    run(db, "apply", file, "--confirm")
    assert list(db.planned().values()) == [1]


def test_rows_are_read_with_the_callers_rights(db):
    role = f"operator_{db.name}"
    db.execute(f"""
        {MESSAGES}; CREATE ROLE {role} LOGIN; GRANT SELECT ON messages, tokens TO {role};
        ALTER TABLE tokens ENABLE ROW LEVEL SECURITY""")
    db.select("grant_access", role, "operator")
    draft = Draft(db.session(role))
    assert draft.of("policy", "messages")[0].would_remove == [9, 9, 9]
    for table in ("users", "tokens"):
        assert "this role may not read" in draft.evidence("table", table)
    assert "values" not in draft.evidence("table", "users") + draft.evidence("link", "messages")
    assert draft.subjects() == set()


def test_it_writes_nothing_keeps_no_lock_and_waits_for_none(db):
    db.execute(MESSAGES + "; ALTER TABLE bodies ADD CHECK (message_id <> '')")
    migration = db.session()
    with migration.connection.transaction(), db.connection.transaction():
        migration.execute("LOCK TABLE bodies")
        db.execute("SET LOCAL statement_timeout = '20s'")
        draft = Draft(db)
        assert db.value("SELECT pg_current_xact_id_if_assigned()") is None
        migration.execute("LOCK TABLE messages, users NOWAIT")
        assert db.value("SHOW transaction_read_only") == "off"
    assert "another session has locked" in draft.evidence("table", "bodies")
    assert ("messages", "bodies") in draft.links()


def test_without_time_the_catalog_still_gives_a_draft(db):
    db.execute(MESSAGES)
    draft = Draft(db, "time_limit => '1 microsecond'")
    assert draft.policy("tokens") and "time limit" in draft.evidence("table", "tokens")
    assert db.notices[-1] == "the time limit was reached before every table was sampled"


def test_bad_input_is_explained(db):
    for words, error in {
        "--table nothing": 'relation "nothing" does not exist',
        "--table pg_tables": "nothing can be suggested for pg_tables",
        "--schema nowhere": 'schema "nowhere" does not exist',
        "--sample-rows 0": "sample_rows must be from 100 to 100,000",
        "--seconds 99999999999999999": "--seconds must be from 0",
    }.items():
        assert error in run(db, "suggest", *words.split(), status=1).err
