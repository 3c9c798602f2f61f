"""Applying a policy file, and printing one."""

import forms
import pytest
from command import load_example, run, wait_until_blocking, with_events
from database import Database, in_background
from policy_files import LINK, SUBJECT, applying, counts, expired, policy, printed

from pg_retention.examples import EXAMPLES
from pg_retention.policy_file.reading import MAX_FILE_BYTES


@pytest.fixture
def events(db):
    return with_events(db)


@pytest.fixture
def apply(events, tmp_path):
    return applying(events, tmp_path)


def test_the_preview_counts_each_change_and_leaves_no_trace(events, apply):
    before = printed(events), events.rows("SELECT * FROM retention.policy_history")
    assert counts(apply(policy("60 days"), "--json")) == [("changed", "events", 70, 40, False)]
    assert counts(apply(policy("10 days"), "--json")) == [("changed", "events", 70, 90, True)]
    assert "keep: 30 days -> 10 days; needs approval" in apply(policy("10 days")).out
    apply(policy("60 days"), "--confirm", "--dry")
    assert (printed(events), events.rows("SELECT * FROM retention.policy_history")) == before


def test_a_shortening_shows_its_effect_and_needs_an_approval(events, apply):
    refused = apply(policy("10 days"), "--confirm", status=1)
    assert "90" in refused.out
    assert "--approval" in refused.err
    assert expired(events) == 70
    apply(policy("10 days"), "--confirm", "--approval", "CAB-1")
    assert expired(events) == 90
    assert events.value("SELECT approval FROM retention.policies") == "CAB-1"
    assert events.value("SELECT count(*) FROM events") == 100


def test_a_new_link_shows_the_rows_that_it_adds_to_an_unchanged_policy(events, apply):
    events.execute("CREATE TABLE bodies AS SELECT id AS event FROM events")
    link, affected = counts(apply(policy() + LINK, "--json"))
    assert (link[0], link[4]) == ("set", True)
    assert affected == ("affected", "events", 70, 140, False)


def test_one_bad_declaration_applies_nothing(events, apply):
    before = printed(events)
    text = '[settings]\nactor = "new"\n' + policy("60 days") + policy("7", name="second")
    assert "policy second: retention period" in apply(text, "--confirm", status=1).err
    assert printed(events) == before


def test_a_fault_that_only_the_real_attempt_meets_applies_nothing(events, apply):
    events.execute(
        "CREATE SEQUENCE attempts;"
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS"
        " $$BEGIN ASSERT nextval('public.attempts') = 1, 'second attempt'; RETURN NEW; END$$;"
        "CREATE TRIGGER fail BEFORE INSERT ON retention._history FOR EACH ROW"
        " WHEN (NEW.name = 'second') EXECUTE FUNCTION fail()"
    )
    before = printed(events)
    text = policy("60 days") + policy("90 days", name="second")
    assert "second attempt" in apply(text, "--confirm", status=1).err
    assert printed(events) == before


def test_what_the_file_lacks_is_reported_and_dropped_only_on_request(events, apply):
    events.execute("CREATE TABLE bodies AS SELECT id AS event FROM events")
    follower = policy(None, "follower", 'keep_as_long_as = ["leader"]\n')
    apply(follower + policy(name="leader") + LINK, "--confirm", "--approval", "A")
    missing = apply(policy(), "--confirm", "--json").json["missing"]
    assert sorted(row["object"] for row in missing) == ["link", "policy", "policy", "subject"]
    assert "policy leader" in apply(policy(), "--confirm").out
    apply(policy(), "--drop-missing")
    assert "is empty" in apply("", "--drop-missing", "--confirm", status=1).err
    assert events.value("SELECT count(*) FROM retention.policies") == 3
    apply(policy() + SUBJECT, "--drop-missing", "--confirm")
    assert events.column("SELECT name FROM retention.policies") == ["events"]
    assert events.rows("SELECT FROM retention.links") == []
    assert events.column("SELECT kind FROM retention.subjects") == ["user"]


def test_dropping_what_is_missing_spares_a_subject_that_is_only_spelled_otherwise(events, apply):
    apply(policy() + SUBJECT.replace('"user_id"', '"t.user_id"'), "--drop-missing", "--confirm")
    assert events.column("SELECT kind FROM retention.subjects") == ["user"]


def test_the_same_file_binds_a_policy_to_a_table_that_was_replaced(events, apply):
    events.execute(
        "CREATE TABLE copy AS TABLE events; DROP TABLE events; ALTER TABLE copy RENAME TO events"
    )
    assert "bound to its table again" in apply(policy() + SUBJECT, "--confirm").out
    assert expired(events) == 70


def test_counting_gives_up_in_time_since_holds_wait_for_it(events, apply):
    slow = policy("1 day", "slow", "only_if = \"pg_sleep(60)::text = ''\"\n")
    ran = apply(policy() + slow, "--count-seconds", 1, "--json")
    assert "not counted within 1 s" in ran.err
    assert counts(ran) == [("set", "slow", None, None, False)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (policy(more='onlyif = "true"'), 'Did you mean "only_if"'),
        (policy().replace("type", "Type"), 'Did you mean "type"'),
        (policy().replace("policy", "policies"), 'Did you mean "policy"'),
        (policy().replace("delete", "delet"), 'Did you mean "delete"'),
        ("[settings]\npurge_intervall = '1 day'", 'Did you mean "purge_interval"'),
        (policy(more='columns = ["at"]'), "is for clear policies"),
        (policy().replace('target = "events"', ""), 'lacks the key "target"'),
        (policy().replace('"events"', '"nothing"'), '"nothing" does not exist'),
        (policy(None, more="keep = 30"), "has no unit"),
        (policy(None, more="keep = true"), "must be a string"),
        (policy(None, more="keep = 30 days"), "line 5"),
        (policy().replace("clock = ", "clock =\xa0"), "NO-BREAK SPACE"),
        (policy() + policy(), "twice"),
        (policy(None, more="keep_as_long_as = ['events']"), "circle"),
        (policy().replace("policy.events", "policy"), "[policy.NAME]"),
        (SUBJECT.replace("[[subject]]", "[subject]"), "[[subject]]"),
        (SUBJECT.replace("events", "nothing"), '"nothing" does not exist'),
        (policy().encode("utf-16"), "Save it as UTF-8"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "limit of 1,024 kB", id="too large"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="too deep"),
        pytest.param("a." * 400_000 + "a = 1", "more than 16 dotted parts", id="long key"),
        pytest.param("\n[" + "'a' . " * 99_000 + "a]", "key at line 2", id="long header"),
        pytest.param("a = {" + '"\\"".' * 99_000 + "a = 1}", "dotted parts", id="long inline key"),
    ],
)
def test_a_faulty_file_gets_its_cause(apply, text, cause):
    assert cause in apply(text, "--confirm", status=1).err


def test_files_saved_on_windows_mean_the_same(events, apply):
    def as_windows(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    text = policy(more='only_if = """\nt.id > 0\nAND t.id < 1000"""\n') + SUBJECT
    apply(text, "--confirm", "--approval", "A", env="RETENTION_EVENTS_DAYS=60\n")
    again = apply(as_windows(text), env=as_windows("RETENTION_EVENTS_DAYS=60\n"))
    assert "Nothing to change" in again.out


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_printed_policies_declare_the_same_again(db, example, tmp_path):
    text = printed(load_example(db, example))
    file = tmp_path / "printed.toml"
    file.write_text(text)
    for unchanged in (file, EXAMPLES[example].policy_file):
        ran = run(db, "apply", unchanged, "--json").json
        assert ran["changes"] == ran["missing"] == []
    planned = db.planned()
    forms.uninstall_from(db)
    forms.install_in(db)
    run(db, "apply", file, "--confirm", "--count-seconds", 0)
    assert (printed(db), db.planned()) == (text, planned)


def test_odd_names_and_every_type_of_value_survive_printing(events, apply):
    table = '"Größe %s. ""x"""'
    events.execute(f'CREATE TABLE {table} (event int, at timestamptz, "a b" text NOT NULL)')
    events.select("configure", max_rows_per_second=5000, ignored_replicas=["a,b", "c"])
    events.select("set_subject", table, "user", "event", audit=False)
    events.select("set_link", "events", table, "protect", match="c.event = p.id")
    replacement = {"a b": "'\\ \" \x7f 😀\n'"}
    events.select("set_clear_policy", "é.1 x", table, clock="at", keep="1 year", set_to=replacement)
    text = printed(events)
    forms.uninstall_from(events)
    forms.install_in(events)
    apply(text, "--confirm")
    assert printed(events) == text
    assert "audit = false" in text
    assert events.column(
        "SELECT arguments -> 'set_to' FROM retention.policies WHERE type = 'clear'"
    ) == [replacement]


def test_an_approval_is_asked_for_without_counting(apply):
    apply(policy(), "--confirm")
    slow = policy(more='only_if = "pg_sleep(60 + id) IS NULL"\n')
    apply(slow, "--confirm", "--count-seconds", 0)
    assert "needs approval" in apply(slow.replace("30", "9"), "--count-seconds", 0).out


def test_a_subject_in_another_spelling_is_not_taken_for_a_missing_one(apply):
    apply(SUBJECT, "--confirm")
    respelled = SUBJECT.replace('"user_id"', '"t.user_id"')
    assert "Not in the file" not in apply(respelled + policy()).out


def test_check_fails_while_the_database_differs_from_the_file(events, apply):
    assert "Nothing to change" in apply(policy() + SUBJECT, "--check").out
    assert "keep: 30 days -> 60 days" in apply(policy("60 days") + SUBJECT, "--check", status=1).out
    assert "subject user" in apply(policy(), "--check", status=1).out
    apply(policy() + SUBJECT, "--check", env="RETENTION_ENABLED=false", status=1)
    apply(policy("60 days"), "--check", "--confirm", status=1)
    assert expired(events) == 70


def test_guards_are_declared_printed_and_dropped_only_by_a_file_that_mentions_them(events, apply):
    def guarded():
        return events.column("SELECT target FROM retention.guards")

    whole = policy() + SUBJECT
    guard = '[[guard]]\ntarget = "events"\n'
    assert "Set guard on public.events" in apply(whole + guard).out
    assert guarded() == []
    apply(whole + guard, "--confirm")
    assert '[[guard]]\ntarget = "public.events"' in printed(events)
    for same in (whole + guard, printed(events), whole):
        apply(same, "--check")
        apply(same, "--drop-missing", "--confirm")
        assert guarded() == ["public.events"]
    events.execute("ALTER TABLE events DISABLE TRIGGER USER")
    apply(whole + guard, "--check", status=1)
    apply("guard = []\n" + whole, "--drop-missing", "--confirm")
    assert guarded() == []


def test_the_preview_of_a_guard_does_not_block_writers_while_it_counts(events, apply):
    slow = policy("1 day", "slow", "only_if = \"pg_advisory_xact_lock(7)::text = ''\"\n")
    events.execute("SELECT pg_advisory_lock(7)")
    preview = in_background(apply, slow + '[[guard]]\ntarget = "events"\n')
    wait_until_blocking(events, events)
    events.execute(
        "SET lock_timeout = 10; UPDATE events SET user_id = 1; SELECT pg_advisory_unlock(7)"
    )
    assert "Set guard" in preview.result().out


@pytest.mark.pg_cron
def test_the_schedule_is_previewed_without_a_job_and_printed_again(own_db, tmp_path):
    def jobs():
        return own_db.column("SELECT schedule FROM cron.job")

    # Away from pg_cron's own database, a job is committed at once.
    own_db.execute("CREATE EXTENSION pg_cron")
    file = tmp_path / "retention.toml"
    with Database.created(own_db.cluster, "app") as app:
        app.execute("CREATE EXTENSION pg_retention CASCADE")
        with_events(app)
        file.write_text(policy("60 days") + SUBJECT + '[schedule]\ncron = "not cron"\n')
        assert "schedule" in run(app, "apply", file, "--confirm", status=1).err
        file.write_text(policy("60 days") + SUBJECT + '[schedule]\ncron = "5 3 1 1 *"\n')
        assert "Set schedule: 5 3 1 1 *" in run(app, "apply", file).out
        assert (jobs(), expired(app)) == ([], 70)
        run(app, "apply", file, "--confirm")
        assert jobs() == ["5 3 1 1 *"]
        file.write_text(printed(app))
        assert '[schedule]\ncron = "5 3 1 1 *"\nrun_as = "postgres"\n' in file.read_text()
        run(app, "apply", file, "--check")
        own_db.execute("DELETE FROM cron.job")
        run(app, "apply", file, "--check", status=1)
        run(app, "apply", file, "--confirm")
        file.write_text(policy("60 days") + SUBJECT)
        run(app, "apply", file, "--confirm", "--drop-missing")
        assert jobs() == ["5 3 1 1 *"]


def test_links_with_options_are_printed_and_subjects_that_follow_a_key_are_not(events, apply):
    events.execute(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users SELECT generate_series(0, 9);"
        "CREATE TABLE notes (id int PRIMARY KEY, event int NOT NULL REFERENCES events,"
        " author int REFERENCES users);"
        "CREATE TABLE marks (event int REFERENCES events, approver int REFERENCES users)"
    )
    text = policy() + SUBJECT + '[[subject]]\ntarget = "users"\nkind = "user"\nid = "id"\n'
    for parent, child, more in (
        ("events", "notes", 'action = "delete"\nrecursive = true'),
        ("events", "marks", 'action = "set_null"'),
        ("users", "marks", 'action = "protect"\nholds = false'),
    ):
        text += f'[[link]]\nparent = "{parent}"\nchild = "{child}"\n{more}\n'
    assert "needs approval" in apply(text, "--confirm", status=1).out
    apply(text, "--confirm", "--approval", "A")
    assert events.column("SELECT id FROM retention.subjects WHERE NOT declared") == ["author"]
    for same in (text, printed(events)):
        apply(same, "--check")
        assert "Nothing to change" in apply(same, "--confirm", "--drop-missing").out
    words = ("author", "recursive =", "recursive = true", "holds =", "holds = false", "set_null")
    assert [printed(events).count(word) for word in words] == [0, 1, 1, 1, 1, 1]


def test_an_approval_in_the_file_does_not_cover_a_later_edit(events, apply):
    events.execute("CREATE TABLE bodies AS SELECT id AS event FROM events")
    approval = 'approval = "CAB-1"\n'
    text = policy("20 days", more=approval) + LINK + approval
    apply(text, "--confirm")
    assert "Nothing to change" in apply(text, "--confirm").out
    for edited in (text.replace("20 days", "2 days"), text.replace("= p.id", "<= p.id")):
        assert "only one change" in apply(edited, "--confirm", status=1).err
    assert expired(events) == 160
    apply(text.replace("20 days", "10 days").replace("CAB-1", "CAB-2"), "--confirm")
    assert expired(events) == 180


def test_a_minimum_is_declared_printed_and_weakened_only_with_an_approval(events, apply):
    whole = policy() + SUBJECT
    minimum = '[minimum.tax]\ntarget = "events"\nclock = "at"\nkeep = "60 days"\nchildren = false\n'
    assert counts(apply(whole + minimum, "--confirm", "--json"))[1][2:4] == (70, 40)
    assert minimum.replace('"events"', '"public.events"') in printed(events)
    apply(printed(events), "--check")
    apply(whole, "--confirm", "--drop-missing", "--approval", "A")
    for weaker in (whole + minimum.replace("60", "50"), "[minimum]\n" + whole):
        assert "needs approval" in apply(weaker, "--confirm", "--drop-missing", status=1).out
    assert expired(events) == 40
    apply("[minimum]\n" + whole, "--confirm", "--drop-missing", "--approval", "A")
    assert expired(events) == 70


ARCHIVED = """
[policy."{schema}_log"]
type = "delete"
target = "site_*.log"
clock = "at"
keep = "30 days"
archive = { schema = "old_{schema}", keep = "1 year" }

[policy.lines]
type = "partition"
target = "lines"
keep = "30 days"
exact = true
"""


def test_archives_and_exact_are_declared_printed_and_dropped(db, tmp_path):
    db.execute("CREATE TABLE lines (at timestamptz) PARTITION BY RANGE (at)")
    for site in ("site_a", "site_b"):
        db.execute(f"CREATE SCHEMA {site}; CREATE TABLE {site}.log (at timestamptz)")
    active = "SELECT schema FROM retention.archives WHERE is_active ORDER BY 1"
    (file := tmp_path / "retention.toml").write_text(ARCHIVED)
    run(db, "apply", file, "--confirm", "--count-seconds", 0)
    assert db.column(active) == ["old_site_a", "old_site_b"]
    run(db, "apply", file, "--check")
    file.write_text(printed := run(db, "policies", "--toml").out)
    assert printed.count("archive = ") == printed.count("exact = true") == 1
    run(db, "apply", file, "--check")

    drop = ("apply", file, "--confirm", "--drop-missing", "--count-seconds", 0)
    file.write_text(ARCHIVED.replace("archive =", "#"))
    run(db, *drop)
    file.write_text(ARCHIVED.replace("archive =", "archive = false #"))
    assert "approval is needed" in run(db, *drop, status=1).err
    assert len(db.column(active)) == 2
    run(db, *drop, "--approval", "CHG-9")
    assert db.column(active) == []
