"""Keys and links that belong to one table of an inheritance tree, and not to the others."""

import pytest
from outcomes import ago, ids, purge_as_planned, refused


@pytest.fixture
def docs(db):
    db.execute(f"""
        CREATE TABLE docs (id int PRIMARY KEY, ref int, at timestamptz DEFAULT {ago(40)});
        CREATE TABLE drafts (PRIMARY KEY (id)) INHERITS (docs)""")
    return db


def expire(db, table):
    db.select("set_delete_policy", table, table, clock="at", keep="30 days")


def test_a_row_protects_nothing_through_a_key_that_only_an_heir_has(docs):
    docs.execute("""ALTER TABLE drafts ADD FOREIGN KEY (ref) REFERENCES drafts;
        CREATE TABLE pins (doc int REFERENCES docs);
        INSERT INTO docs VALUES (1, 2); INSERT INTO pins VALUES (1);
        INSERT INTO drafts VALUES (2, NULL)""")
    expire(docs, "docs")
    purge_as_planned(docs)
    assert ids(docs, "docs") == [1]


def test_a_key_on_a_column_that_only_an_heir_has_is_followed(docs):
    docs.execute("""ALTER TABLE drafts ADD earlier int REFERENCES drafts;
        INSERT INTO drafts (id, earlier) VALUES (1, NULL), (2, 1)""")
    expire(docs, "docs")
    purge_as_planned(docs)
    assert ids(docs, "docs") == []


def test_one_purge_takes_a_row_that_an_heirs_expired_row_protected(docs):
    docs.execute(f"""ALTER TABLE drafts ADD FOREIGN KEY (ref) REFERENCES docs;
        CREATE INDEX ON docs (at); CREATE INDEX ON drafts (at);
        INSERT INTO docs VALUES (1, NULL, {ago(50)}); INSERT INTO drafts VALUES (2, 1)""")
    expire(docs, "docs")
    docs.purge(batch_size=1)
    assert ids(docs, "docs") == []


def test_a_cascade_into_an_heir_is_audited_under_the_subject_above(docs):
    docs.execute(f"""CREATE TABLE users (id int PRIMARY KEY, at timestamptz DEFAULT {ago(40)});
        CREATE TABLE notes (author int REFERENCES users, id int PRIMARY KEY, note int);
        CREATE TABLE replies (FOREIGN KEY (note) REFERENCES notes) INHERITS (notes);
        INSERT INTO users VALUES (7); INSERT INTO notes VALUES (7, 1);
        INSERT INTO replies VALUES (NULL, 2, 1)""")
    docs.select("set_link", "users", "notes", "delete", holds=False, approval="CHG-1")
    docs.select("set_link", "notes", "replies", "delete", holds=False, approval="CHG-1")
    docs.select("set_subject", "users", "user", "id")
    expire(docs, "users")
    docs.purge()
    assert ids(docs, "notes") == []
    assert docs.value("SELECT sum(affected) FROM retention.audit_of('user', '7')") == 3


def test_an_owner_that_only_an_heir_names_is_never_passed_over(docs):
    docs.execute("""CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
        ALTER TABLE drafts ADD author int REFERENCES users;
        INSERT INTO drafts (id, author) VALUES (1, 1), (2, 2)""")
    docs.select("set_subject", "users", "user", "id")
    docs.select("place_hold", "user", "1", "case", "legal")
    with refused('column "author"', hint="declare the policy on that table"):
        expire(docs, "docs")
    expire(docs, "drafts")
    docs.purge()
    assert ids(docs, "docs") == [1]
