"""SET NULL and SET DEFAULT keys that could not be carried out, or would do harm."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned


@pytest.fixture
def users(db):
    db.execute(f"""CREATE TABLE users (id int PRIMARY KEY, at timestamptz DEFAULT {ago(40)});
        INSERT INTO users VALUES (-1), (1), (2)""")
    db.select("set_delete_policy", "users", "users", clock="at", keep="30 days")
    return db


@pytest.mark.parametrize(
    "posts",
    [
        "CREATE TABLE posts (author int NOT NULL REFERENCES users ON DELETE SET DEFAULT)",
        """CREATE DOMAIN required AS int NOT NULL;
        CREATE TABLE posts (author required REFERENCES users ON DELETE SET DEFAULT)""",
        """CREATE TABLE posts (author int REFERENCES users ON DELETE SET NULL, k int)
            PARTITION BY LIST (k);
        CREATE TABLE some_posts PARTITION OF posts (author NOT NULL) DEFAULT""",
        """CREATE TABLE posts (author int REFERENCES users ON DELETE SET NULL)
            PARTITION BY HASH (author);
        CREATE TABLE all_posts PARTITION OF posts (author NOT NULL)
            FOR VALUES WITH (MODULUS 1, REMAINDER 0)""",
    ],
)
def test_a_child_that_cannot_be_unset_protects_its_parent(users, posts):
    users.execute(f"{posts}; INSERT INTO posts VALUES (1)")
    assert own_row(users, "users").protected == 1
    purge_as_planned(users)
    assert ids(users, "users") == [1]


@pytest.mark.parametrize(
    "column", ["int NOT NULL DEFAULT -1", "bigint DEFAULT '-1'", "int DEFAULT -1::bigint", "ghost"]
)
def test_the_row_that_a_key_falls_back_on_stays(users, column):
    users.execute(f"""CREATE DOMAIN ghost AS int NOT NULL DEFAULT -1;
        CREATE TABLE posts (author {column} REFERENCES users ON DELETE SET DEFAULT);
        INSERT INTO posts VALUES (1)""")
    assert purge_as_planned(users)["users", "public.posts", "set_null"] == 1
    assert ids(users, "users") == ids(users, "posts", "author") == [-1]


def test_a_default_that_is_no_constant_is_not_run_to_find_that_row(users):
    users.execute("""CREATE SEQUENCE calls;
        CREATE TABLE posts (author int DEFAULT nextval('calls')
            REFERENCES users ON DELETE SET DEFAULT)""")
    assert own_row(users, "users").affected == 3
    assert not users.value("SELECT is_called FROM calls")


@pytest.mark.parametrize(
    "rule",
    [
        {"clock": "at", "group_by": "author"},
        {"clock": "at", "only_if": "author IS NOT NULL"},
        {"clock": "(SELECT u.at FROM users AS u WHERE u.id = t.author)"},
    ],
)
def test_a_child_is_not_unset_out_of_its_own_policy(users, rule):
    users.execute(f"""CREATE TABLE posts (author int REFERENCES users ON DELETE SET NULL,
            at timestamptz DEFAULT {ago(40)});
        INSERT INTO posts VALUES (1), (1)""")
    users.select("set_delete_policy", "posts", "posts", keep="30 days", **rule)
    assert own_row(users, "users").note == 'estimate: policy "posts" may free protected rows'
    users.purge()
    assert (ids(users, "users"), ids(users, "posts", "author")) == ([], [])
    assert {action for _, _, action in users.audited()} == {"delete"}


def test_the_plan_of_a_partition_policy_says_that_another_may_free_its_rows(db):
    db.execute(f"""
        CREATE TABLE runs (id int, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
        CREATE TABLE old_runs PARTITION OF runs FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
        CREATE TABLE steps (run int, run_at timestamptz, at timestamptz DEFAULT {ago(40)},
            FOREIGN KEY (run, run_at) REFERENCES runs ON DELETE SET NULL);
        INSERT INTO runs VALUES (1, '2020-01-15'); INSERT INTO steps VALUES (1, '2020-01-15')""")
    db.select("set_partition_policy", "runs", "runs", keep="30 days", every="1 month")
    db.select("set_delete_policy", "steps", "steps", clock="at", keep="30 days", group_by="run")
    (line,) = [row for row in db.plan() if row.protected]
    assert line.note == 'estimate: policy "steps" may free protected rows'
    db.purge()
    assert ids(db, "runs") == []


def test_a_key_whose_triggers_are_off_on_one_partition_protects_instead_of_unsetting(db):
    db.execute(f"""
        CREATE TABLE teams (id int PRIMARY KEY, at timestamptz) PARTITION BY LIST (id);
        CREATE TABLE all_teams PARTITION OF teams DEFAULT;
        CREATE TABLE players (id int REFERENCES teams ON DELETE SET NULL);
        INSERT INTO teams VALUES (1, {ago(40)}); INSERT INTO players VALUES (1)""")
    db.superuser.execute("ALTER TABLE all_teams DISABLE TRIGGER ALL")
    db.select("set_delete_policy", "team", "teams", clock="at", keep="30 days")
    assert purge_as_planned(db) == {}


def test_a_sweep_also_takes_the_rows_that_its_own_unsetting_has_moved(db):
    db.execute(f"""
        CREATE TABLE tries (id int PRIMARY KEY, retry_of int REFERENCES tries ON DELETE SET NULL,
            pad char(7000), at timestamptz DEFAULT {ago(40)});
        ALTER TABLE tries ALTER pad SET STORAGE PLAIN; CREATE INDEX ON tries (retry_of);
        INSERT INTO tries (id) SELECT generate_series(1, 2000);
        INSERT INTO tries SELECT 2000 + n, n, '' FROM generate_series(1, 300) AS n""")
    db.select("set_delete_policy", "try", "tries", clock="at", keep="30 days")
    db.purge(batch_size=1000)
    assert ids(db, "tries") == []
