"""Under which subjects the audit finds a row, and how it says that it cannot tell."""

from collections import Counter

import psycopg
import pytest
from running import always_due, problems

PEOPLE = """
CREATE TABLE users (id int PRIMARY KEY, org text, email text);
CREATE TABLE orders (
    id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE,
    at timestamptz DEFAULT '2020-01-01');
CREATE TABLE items (
    order_id int REFERENCES orders ON DELETE CASCADE, note text DEFAULT 'x',
    at timestamptz DEFAULT '2020-01-01');
INSERT INTO users VALUES (1, 'acme', 'a@example.com'), (2, 'acme', 'b@example.com'), (3, 'z', '');
INSERT INTO orders VALUES (10, 1), (20, 2), (21, 2), (30, 3);
INSERT INTO items VALUES (10), (20), (20), (21);
SELECT retention.set_subject('users', 'user', 'id');
"""
MAILS = """
CREATE TABLE mails (sender int, recipient int, room text, at timestamptz DEFAULT '2020-01-01') {};
INSERT INTO mails VALUES (1, 2, 'r1'), (2, 2, 'r1'), (3, NULL, 'r2');
SELECT retention.set_subject('mails', 'user', 'sender');
SELECT retention.set_subject('mails', 'user', 'recipient');
SELECT retention.set_subject('mails', 'room', 'room');
"""


def found(db, kind, id):
    totals = Counter()
    for row in db.select("audit_of", kind, str(id)):
        totals[row.target.removeprefix("public."), row.action] += row.affected
    return totals


def purge(db, table, policy="set_delete_policy", **named):
    db.select(policy, "p", table, **{"clock": "at", "keep": "1 year", **named})
    db.purge()


def tamper(db, statement):
    db.execute(
        f"SET session_replication_role = replica; {statement}; RESET session_replication_role"
    )


def expire_audit(db):
    db.select("configure", audit_keep="1 ms", approval="CHG-9", actor="dba", policy_ref="v1")
    always_due(db)
    db.execute("SELECT pg_sleep(0.002)")
    db.call("maintain")


@pytest.mark.parametrize("action", ["delete", "clear", "trim", "drop_partition"])
def test_a_row_is_found_once_under_each_subject_of_its_table(db, action):
    partitioned = """PARTITION BY RANGE (at);
        CREATE TABLE old PARTITION OF mails FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')"""
    db.execute(MAILS.format(partitioned if action == "drop_partition" else ""))
    if action == "trim":
        db.execute("INSERT INTO mails VALUES (9, 9, 'r9', now())")
        db.select("set_delete_policy", "p", "mails", keep_newest=1, order_by="at")
        db.select("trim_versions", "p")
    elif action == "clear":
        purge(db, "mails", "set_clear_policy", columns=["recipient", "room"], anonymize=True)
    elif action == "drop_partition":
        db.select("set_partition_policy", "p", "mails", keep="1 year", every="1 month")
        db.purge()
    else:
        purge(db, "mails")
    line = "mails", action.replace("trim", "delete")
    assert [found(db, "user", id) for id in (1, 2, 3, 9)] == [{line: 1}, {line: 2}, {line: 1}, {}]
    assert found(db, "room", "r1") == {line: 2}
    assert sum(db.audited().values()) == 3
    assert (problems(db), [n for n in db.notices if "cannot tell" in n]) == ({}, [])


def test_a_large_partition_is_tallied_under_all_its_subjects(db):
    db.execute(
        MAILS.format("""PARTITION BY RANGE (at);
        CREATE TABLE old PARTITION OF mails FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')
        WITH (fillfactor = 10)""")
    )
    db.execute("INSERT INTO mails SELECT 5, 6 + n % 2, 'r' FROM generate_series(1, 20000) AS n")
    db.select("set_partition_policy", "p", "mails", keep="1 year", every="1 month")
    db.purge()
    line = "mails", "drop_partition"
    assert (found(db, "user", 5), found(db, "user", 6)) == ({line: 20000}, {line: 10000})
    assert (found(db, "room", "r"), sum(db.audited().values())) == ({line: 20000}, 20003)


def test_rows_are_found_through_their_owners(db):
    db.execute(f"{PEOPLE} SELECT retention.set_subject('users', 'org', 'org')")
    db.select("set_subject", "users", "email", "email", audit=False)
    purge(db, "items")
    assert found(db, "user", 2) == {("items", "delete"): 3}
    assert found(db, "org", "acme") == {("items", "delete"): 4}
    assert found(db, "user", 3) == found(db, "email", "b@example.com") == {}
    assert "example.com" not in db.value(
        "SELECT string_agg(a::text, '') FROM retention._audit AS a"
    )


def test_children_that_their_key_deletes_are_counted_for_each_subject(db):
    db.execute(PEOPLE)
    purge(db, "orders")
    assert "DELETE FROM public.items" not in db.value("SELECT retention.explain_policy('p')")
    assert found(db, "user", 2) == {("orders", "delete"): 2, ("items", "cascade"): 3}
    assert found(db, "user", 3) == {("orders", "delete"): 1}


def test_a_child_of_a_link_without_a_key_is_found_under_its_parent(db):
    db.execute(f"{PEOPLE} CREATE TABLE files AS SELECT 'order:20' AS owner")
    db.select("set_link", "orders", "files", "delete", match="c.owner = 'order:' || p.id")
    purge(db, "orders")
    assert [found(db, "user", id)["files", "cascade"] for id in (1, 2)] == [0, 1]


def test_a_subject_of_one_partition_names_no_row_of_another(db):
    db.execute("""
        CREATE TABLE notes (about text, id int, at timestamptz DEFAULT '2020-01-01')
            PARTITION BY LIST (about);
        CREATE TABLE on_users PARTITION OF notes FOR VALUES IN ('user');
        CREATE TABLE on_goods PARTITION OF notes FOR VALUES IN ('good');
        INSERT INTO notes VALUES ('user', 1), ('good', 2);
        SELECT retention.set_subject('on_users', 'user', 'id')""")
    purge(db, "notes")
    assert (found(db, "user", 1), found(db, "user", 2)) == ({("notes", "delete"): 1}, {})


def test_a_long_chain_is_cut_short_and_says_so(db):
    db.execute("""
        CREATE TABLE posts (
            id int PRIMARY KEY, parent int REFERENCES posts ON DELETE CASCADE,
            who int, at timestamptz);
        INSERT INTO posts SELECT n, nullif(n - 1, 0), n, '2020-01-01'
            FROM generate_series(1, 250) AS n;
        SELECT retention.set_subject('posts', 'user', 'who')""")
    db.select("set_delete_policy", "p", "posts", clock="at", keep="1 year")
    db.purge(batch_size=1000)
    assert sum(found(db, "user", 240).values()) == 11
    assert "public.posts cannot tell" in db.notices[-1]


def test_a_further_subject_that_cannot_be_read_stops_no_purge(db):
    db.execute(MAILS.format(""))
    db.select("set_delete_policy", "p", "mails", clock="at", keep="1 year")
    db.execute("ALTER TABLE mails RENAME recipient TO reader")
    db.purge()
    assert found(db, "user", 2) == {("mails", "delete"): 1}
    assert "public.mails cannot tell" in db.notices[-1]


def test_an_older_record_is_said_to_be_silent_only_where_it_can_be(db):
    db.execute(PEOPLE)
    purge(db, "orders")
    tamper(db, "UPDATE retention._audit SET further = DEFAULT, names_all = DEFAULT")
    assert found(db, "user", 2) == {("orders", "delete"): 2}
    assert db.notices[-1] == "some records of public.items cannot tell whose rows they counted"
    assert set(problems(db).values()) == {"altered"}


def test_what_a_trigger_took_is_said_to_have_no_subject(db):
    db.execute(f"""{PEOPLE} CREATE TABLE jobs AS SELECT timestamptz '2020-01-01' AS at;
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN DELETE FROM public.items; RETURN NULL; END';
        CREATE TRIGGER tidy AFTER DELETE ON jobs FOR EACH ROW EXECUTE FUNCTION tidy()""")
    purge(db, "jobs")
    assert found(db, "user", 2) == {}
    assert "public.items cannot tell" in db.notices[-1]


def test_an_edit_of_a_further_subject_is_found(db):
    db.execute(MAILS.format(""))
    purge(db, "mails")
    tamper(db, "UPDATE retention._audit SET further[1].counts[1] = 77")
    assert list(problems(db).values()) == ["altered"]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_hold_on_any_subject_keeps_a_record_from_expiring(db, is_old):
    db.execute(MAILS.format(""))
    purge(db, "mails")
    if is_old:
        tamper(db, "UPDATE retention._audit SET further = DEFAULT, names_all = DEFAULT")
    hold = db.hold("room", "r2")
    expire_audit(db)
    assert ("p", "public.mails", "delete") in db.audited()
    db.release(hold)
    expire_audit(db)
    assert ("p", "public.mails", "delete") not in db.audited()


def test_further_subjects_survive_their_text_form_as_in_a_dump(db):
    db.execute(MAILS.format("") + """UPDATE mails SET room = ' "a\\b", {NULL} '""")
    purge(db, "mails")
    tamper(db, "UPDATE retention._audit SET further = further::text::retention._subject_ids[]")
    assert (problems(db), found(db, "user", 2)) == ({}, {("mails", "delete"): 2})


def indexed(db):
    """A real record among enough others, which name users from 1,000 on, to be worth an index."""
    db.execute(MAILS.format(""))
    purge(db, "mails")
    db.execute("""INSERT INTO retention._audit (
            policy, target, action, affected, subject_kind, bigint_ids, policy_ref, actor,
            names_all)
        SELECT 'q', 'public.t', 'delete', 1, 'user', ARRAY[n], 'v1', 'dba', true
        FROM generate_series(1000, 1600) AS n""")
    db.select("_index_audit")
    assert db.value("SELECT min(place) FROM retention._audit") > 0


def test_the_index_spares_the_search_of_other_records_and_misses_none(db):
    indexed(db)
    searched = "SELECT count(*) FROM retention._records_to_search((NULL, NULL, '{2}', NULL, NULL))"
    assert db.value(searched) == 1
    db.execute("INSERT INTO mails VALUES (7, 2, 'r1')")
    db.purge()
    for _ in ("indexed", "as a restore leaves it"):
        assert found(db, "user", 2) == found(db, "room", "r1") == {("mails", "delete"): 3}
        assert (found(db, "user", 1300), problems(db)) == ({("t", "delete"): 1}, {})
        db.execute("TRUNCATE retention._audit_index")
    db.call("maintain")
    assert db.value(searched) == 2


def test_an_index_that_would_hide_a_record_is_found(db):
    indexed(db)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute("UPDATE retention._audit SET names_all = false")
    db.execute("DELETE FROM retention._audit_index WHERE hashtext('r1') = ANY (id_hashes)")
    assert set(problems(db).values()) == {"misindexed"}


def test_an_expired_record_leaves_nothing_in_the_index(db):
    indexed(db)
    db.hold("user", 1300)
    expire_audit(db)
    assert (found(db, "user", 1300), found(db, "user", 1301)) == ({("t", "delete"): 1}, {})
    assert db.value("SELECT count(*) FROM retention._audit_index") == 0


def test_a_copy_of_the_database_does_not_index_the_audit(db):
    """On a logical subscriber, that would collide with the publisher's index."""
    indexed(db)
    db.execute("DELETE FROM retention._audit_index; UPDATE retention._audit SET place = DEFAULT")
    db.execute("UPDATE retention._home SET database_identity = 'another'")
    assert not db.value("SELECT retention._index_audit()")
