"""An archived row that no longer shows whose it is may be anybody's."""

import psycopg
import pytest
from archived import age_archives, erase, ids

# Two runs archive the views of users 1 and 2, whose posts stay in their table.
VIEWS = """
CREATE TABLE users (id int PRIMARY KEY);
CREATE TABLE posts (
    id int PRIMARY KEY, user_id int NOT NULL REFERENCES users ON DELETE CASCADE, at timestamptz);
CREATE TABLE views (id int, post_id int REFERENCES posts ON DELETE CASCADE, at timestamptz);
INSERT INTO users VALUES (1), (2), (3);
INSERT INTO posts VALUES (1, 1, now()), (2, 2, now());
SELECT retention.set_subject('users', 'user', 'id');
SELECT retention.set_erasure_rule('users', 'user', 'delete');
SELECT retention.set_delete_policy('views', 'views', clock => 'at', keep => '1 year');
SELECT retention.set_archive('views', keep => '7 days');
"""
NOTES = """
CREATE TABLE notes (id int PRIMARY KEY, at timestamptz, who int, payload jsonb, body text);
INSERT INTO notes VALUES (1, '2001-01-01', NULL, '{}', 'a'), (2, now(), NULL, '{}', 'b');
SELECT retention.set_delete_policy('p', 'notes', clock => 'at', keep => '1 year');
SELECT retention.set_archive('p', keep => '7 days');
"""
BACKFILLS = {
    "a new column": ("ALTER TABLE notes ADD uid int; UPDATE notes SET uid = 1", "uid"),
    "a new column, in part": ("ALTER TABLE notes ADD uid int", "uid"),
    "an old column": ("UPDATE notes SET who = 1", "who"),
    "a required column": ("DELETE FROM notes; ALTER TABLE notes ALTER who SET NOT NULL", "who"),
    "an expression": ("UPDATE notes SET payload = '{\"u\": 1}'", "(payload ->> 'u')::int"),
}


@pytest.fixture
def orphans(db):
    db.execute(VIEWS)
    for number in (1, 2):
        db.execute("INSERT INTO views VALUES (%s, %s, '2001-01-01')", number, number)
        db.purge()
    db.execute("DELETE FROM posts")
    return db


def test_an_erasure_is_not_done_while_a_child_without_its_parent_may_be_the_subjects(orphans):
    assert any("is gone" in line.note for line in orphans.select("plan_erasure", "user", "1"))
    state, problem = erase(orphans, "1")
    assert state == "incomplete" and "archive.views has rows whose parent" in problem
    assert "could not be searched" in str(orphans.select("receipt", "user", "1"))
    assert erase(orphans, "3") == ("done", None), "the audit shows that none was hers"
    orphans.execute("DELETE FROM archive.views WHERE id = 1")
    assert erase(orphans, "1", again=True) == ("done", None)


def test_the_audit_rules_nobody_out_for_a_subject_that_was_declared_later(orphans):
    orphans.execute("ALTER TABLE posts ADD editor int")
    orphans.select("set_subject", "posts", "user", "editor")
    assert erase(orphans, "3").state == "incomplete"


@pytest.mark.parametrize(
    ("reason", "staying"),
    [
        ("place_hold('user', '01', reason => 'case', actor => 'legal')", [1]),
        ("place_table_hold('posts', reason => 'case', actor => 'legal')", [1, 2]),
        ("set_minimum('tax', 'posts', clock => 'at', keep => '1 year')", [1, 2]),
        ("set_minimum('tax', 'posts', clock => 'at', keep => '1 day')", []),
    ],
)
def test_a_child_without_its_parent_stays_while_it_may_be_covered(orphans, reason, staying):
    age_archives(orphans)
    orphans.execute(f"SELECT retention.{reason}")
    assert sum(orphans.planned().values()) == 2 - len(staying)
    orphans.purge()
    assert ids(orphans, "archive.views") == staying
    for row in orphans.select("why", "archive.views", "true"):
        assert "its owner is unknown" in row.reason


@pytest.mark.parametrize("name", BACKFILLS)
def test_ids_that_only_the_live_table_was_given(db, name):
    migration, subject = BACKFILLS[name]
    db.execute(NOTES)
    db.purge()
    db.execute(migration)
    db.select("set_subject", "notes", "user", subject)
    db.select("set_erasure_rule", "notes", "user", "delete")
    age_archives(db)
    db.hold("user", 7)
    db.purge()
    assert ids(db, "archive.notes") == [1]
    state, problem = erase(db)
    assert state == "incomplete" and "accept_missing_ids" in problem

    with pytest.raises(psycopg.errors.InvalidParameterValue, match="approval"):
        db.select("accept_missing_ids", "archive.notes", " ")
    db.select("accept_missing_ids", "archive.notes", "CHG-9")
    assert erase(db, again=True) == ("done", None)
    db.purge()
    assert ids(db, "archive.notes") == []


def test_an_id_that_was_looked_up_in_a_row_that_is_gone(db):
    db.execute(NOTES + "CREATE TABLE logins AS SELECT 5 AS id, 1 AS user_id")
    db.execute("UPDATE notes SET who = 5 WHERE id = 1")
    db.select("set_subject", "notes", "user", "(SELECT user_id FROM logins WHERE id = t.who)")
    db.select("set_erasure_rule", "notes", "user", "delete")
    db.purge()
    db.execute("DELETE FROM logins")
    assert erase(db, "2") == ("done", None), "the audit shows that none was hers"
    assert "public.logins gives no id" in erase(db, "1").problem
    age_archives(db)
    db.hold("user", 1)
    db.purge()
    assert ids(db, "archive.notes") == [1]


def test_a_row_that_never_had_a_subject_holds_nothing_up(db):
    db.execute(NOTES + "INSERT INTO notes VALUES (3, now(), 1, '{}', 'c')")
    db.select("set_subject", "notes", "user", "who")
    db.select("set_erasure_rule", "notes", "user", "delete")
    db.purge()
    assert erase(db) == ("done", None)


def test_the_copy_of_a_cleared_row_that_has_since_been_claimed(db):
    db.execute(NOTES)
    db.select("set_clear_policy", "c", "notes", clock="at", keep="1 day", columns=["body"])
    db.select("set_archive", "c")
    db.select("set_subject", "notes", "user", "who")
    db.select("set_erasure_rule", "notes", "user", "delete")
    db.purge(policies=["c"])
    db.execute("UPDATE notes SET who = 1 WHERE id = 1")
    assert erase(db).state == "incomplete"


def test_a_hold_keeps_children_whose_keys_are_left_in_an_earlier_type(db):
    db.execute(VIEWS + "INSERT INTO views VALUES (1, 1, '2001-01-01')")
    db.purge()
    db.execute("""
        ALTER TABLE views DROP CONSTRAINT views_post_id_fkey, ALTER post_id TYPE uuid USING NULL;
        ALTER TABLE posts ALTER id TYPE uuid USING md5(id::text)::uuid;
        ALTER TABLE views ADD FOREIGN KEY (post_id) REFERENCES posts ON DELETE CASCADE""")
    age_archives(db)
    db.hold("user", 1)
    db.purge()
    assert ids(db, "archive.views") == [1]


def test_a_subject_column_that_only_the_archive_still_has(db):
    db.execute(VIEWS + "UPDATE posts SET at = '2001-01-01'; DROP TABLE views")
    db.execute("DROP TABLE archive.views")
    db.select("drop_policy", "views")
    db.select("drop_archive", "views")
    db.select("set_delete_policy", "posts", "posts", clock="at", keep="1 year")
    db.select("set_archive", "posts", keep="7 days")
    db.purge()
    db.execute("ALTER TABLE posts DROP user_id")
    assert erase(db, "1").state == "incomplete"
    db.select("set_erasure_rule", "archive.posts", "user", "delete")
    assert erase(db, "1", again=True) == ("done", None)
    age_archives(db)
    db.hold("user", 2)
    db.purge()
    assert ids(db, "archive.posts") == [2]
