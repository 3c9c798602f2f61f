"""One purge takes all that can go: rows that refer to each other, and children that are shared."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused

OLD = f"at timestamptz DEFAULT {ago(40)}"


def expire(db, table, **more):
    db.select("set_delete_policy", table, table, **{"clock": "at", "keep": "30 days", **more})


def readings(db, action="", **policy):
    """Two chains in which each row refers to the one before. Only row 10 is live."""
    db.execute(f"""CREATE TABLE readings (id int PRIMARY KEY, prev int REFERENCES readings {action},
            {OLD});
        INSERT INTO readings SELECT n, CASE WHEN n % 10 <> 1 THEN n - 1 END
        FROM generate_series(1, 20) AS n;
        UPDATE readings SET at = now() WHERE id = 10""")
    expire(db, "readings", **policy)


@pytest.mark.parametrize("action", ["", "ON DELETE RESTRICT"])
def test_an_expired_chain_goes_at_once_and_one_that_a_live_row_needs_stays(db, action):
    readings(db, action)
    assert own_row(db, "readings").protected == 9
    assert [row.state for row in db.select("why", "readings", "id IN (1, 11)")] == [
        "protected",
        "expired",
    ]
    purge_as_planned(db)
    assert ids(db, "readings") == list(range(1, 11))
    assert db.planned() == {}


@pytest.mark.parametrize("by", ["key", "link"])
def test_a_live_row_does_not_keep_the_one_that_it_can_let_go_of(db, by):
    readings(db, "ON DELETE SET NULL" if by == "key" else "")
    if by == "link":
        db.select("set_link", "readings", "readings", "set_null", approval="CHG-1")
    assert purge_as_planned(db)["readings", "public.readings", "set_null"] == 1
    assert db.rows("SELECT id, prev FROM readings") == [(10, None)]


def test_a_held_row_keeps_all_that_it_refers_to_in_turn(db):
    readings(db)
    db.execute("ALTER TABLE readings ADD owner int; UPDATE readings SET owner = id")
    db.select("set_subject", "readings", "user", "owner")
    db.hold("user", 13)
    purge_as_planned(db)
    assert ids(db, "readings") == list(range(1, 14))


@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE", "ON DELETE SET NULL"])
def test_a_group_is_not_protected_by_its_own_members(db, action):
    db.execute(f"""CREATE TABLE calls (id int PRIMARY KEY, root int,
            caller int REFERENCES calls {action}, {OLD});
        INSERT INTO calls VALUES (1, 1, NULL), (2, 1, 1), (3, 1, 2), (4, 4, NULL), (5, 4, 4);
        UPDATE calls SET at = NULL WHERE id = 4""")
    expire(db, "calls", group_by="root")
    purge_as_planned(db, batch_size=1)
    assert ids(db, "calls") == [4, 5]


def test_a_group_stays_whole_for_a_member_that_a_staying_group_refers_to(db):
    db.execute(f"""CREATE TABLE calls (id int PRIMARY KEY, root text,
            caller int REFERENCES calls, {OLD});
        INSERT INTO calls VALUES (1, 'a', NULL), (2, 'a', NULL), (3, 'b', 1), (4, 'b', NULL),
            (5, 'c', 4), (6, 'd', NULL);
        UPDATE calls SET at = now() WHERE id = 5""")
    expire(db, "calls", group_by="root")
    purge_as_planned(db)
    assert ids(db, "calls") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("obstacle", ["hold", "key"])
def test_a_link_takes_a_row_that_only_its_group_would_keep(db, obstacle):
    db.execute(f"""CREATE TABLE calls (id int PRIMARY KEY, root int, caller int REFERENCES calls,
            retries int REFERENCES calls, {OLD});
        INSERT INTO calls VALUES (1, 1, NULL), (2, 2, 1), (3, 2, NULL), (4, 2, NULL);
        CREATE TABLE notes (call int REFERENCES calls)""")
    db.select("set_link", "calls", "calls", "delete", foreign_key="calls_caller_fkey")
    expire(db, "calls", group_by="root")
    if obstacle == "hold":
        db.select("set_subject", "calls", "call", "id")
        db.select("place_hold", "call", "3", "case", "legal")
    else:
        db.execute("INSERT INTO notes VALUES (3)")
    db.purge()
    assert ids(db, "calls") == [3, 4]


@pytest.mark.parametrize("action", ["", "ON DELETE SET NULL"])
def test_a_row_is_not_protected_by_what_goes_with_it(db, action):
    db.execute(f"""CREATE TABLE posts (id int PRIMARY KEY, latest int, {OLD});
        CREATE TABLE drafts (id int PRIMARY KEY, post int REFERENCES posts ON DELETE CASCADE);
        INSERT INTO posts VALUES (1, 1), (2, 2), (3, 3);
        INSERT INTO drafts SELECT id, id FROM posts;
        ALTER TABLE posts ADD FOREIGN KEY (latest) REFERENCES drafts {action};
        UPDATE posts SET at = now() WHERE id = 3""")
    expire(db, "posts", group_by="id")
    purge_as_planned(db)
    assert ids(db, "posts") == ids(db, "drafts") == [3]


def test_a_child_that_stays_with_its_own_parent_protects_another(db):
    db.execute(f"""CREATE TABLE orders (id int PRIMARY KEY, {OLD});
        CREATE TABLE refunds (owner int REFERENCES orders ON DELETE CASCADE,
            replaces int REFERENCES orders);
        CREATE TABLE disputes (id int REFERENCES orders);
        INSERT INTO orders SELECT generate_series(1, 4);
        INSERT INTO refunds VALUES (1, 2), (3, 4); INSERT INTO disputes VALUES (1)""")
    expire(db, "orders")
    purge_as_planned(db)
    assert ids(db, "orders") == [1, 2]


def test_the_plan_and_one_purge_go_through_every_level_of_no_action_keys(db):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, {OLD});
        CREATE TABLE b (id int PRIMARY KEY REFERENCES a, {OLD});
        CREATE TABLE c (id int PRIMARY KEY REFERENCES b, {OLD});
        INSERT INTO a VALUES (1); INSERT INTO b TABLE a; INSERT INTO c TABLE a""")
    for table in "abc":
        expire(db, table)
    assert [(row.affected, row.note) for row in db.plan()] == [(1, None)] * 3
    purge_as_planned(db)
    assert ids(db, "a") == []


@pytest.fixture
def checkpoints(db):
    """Checkpoints 1 and 2 use blob 'old', and 2 and 3 use 'shared'. Only 3 is live."""
    db.execute(f"""CREATE TABLE checkpoints (id int, uses text[], {OLD});
        CREATE TABLE blobs (id text PRIMARY KEY);
        CREATE TABLE chunks (blob text REFERENCES blobs ON DELETE CASCADE);
        INSERT INTO checkpoints VALUES (1, '{{old}}'), (2, '{{old, shared}}'), (3, '{{shared}}');
        UPDATE checkpoints SET at = now() WHERE id = 3;
        INSERT INTO blobs VALUES ('old'), ('shared'); INSERT INTO chunks TABLE blobs""")
    db.select("set_link", "checkpoints", "blobs", "delete", match="c.id = ANY (p.uses)")
    expire(db, "checkpoints")
    return db


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_shared_child_goes_with_its_last_parent(checkpoints, batch_size):
    purge_as_planned(checkpoints, batch_size=batch_size)
    assert ids(checkpoints, "blobs") == ids(checkpoints, "chunks", "blob") == ["shared"]
    checkpoints.execute(f"UPDATE checkpoints SET at = {ago(40)}")
    purge_as_planned(checkpoints)
    assert ids(checkpoints, "blobs") == []


def test_a_parent_in_another_table_keeps_it_too(checkpoints):
    checkpoints.execute("CREATE TABLE pins (blob text); INSERT INTO pins VALUES ('old')")
    checkpoints.select("set_link", "pins", "blobs", "delete", match="c.id = p.blob", approval="A")
    purge_as_planned(checkpoints)
    assert ids(checkpoints, "blobs") == ["old", "shared"]


def test_a_parent_that_is_being_written_keeps_it(checkpoints):
    writer = checkpoints.session()
    writer.execute("BEGIN; INSERT INTO checkpoints VALUES (4, '{old}', now())")
    checkpoints.select("configure", lock_timeout="10 ms")
    checkpoints.purge()
    writer.execute("COMMIT")
    checkpoints.purge()
    assert ids(checkpoints, "blobs") == ["old", "shared"]


def test_a_shared_child_in_a_cycle_stays_with_all_below_it(db):
    db.execute(f"""CREATE TABLE nodes (id int, parents int[], {OLD});
        INSERT INTO nodes VALUES (1, NULL, DEFAULT), (2, NULL, now()), (3, '{{1}}', now()),
            (4, '{{1, 2}}', now()), (5, '{{3, 4}}', now())""")
    db.select("set_link", "nodes", "nodes", "delete", match="p.id = ANY (c.parents)")
    expire(db, "nodes")
    purge_as_planned(db)
    assert ids(db, "nodes") == [2, 4, 5]


@pytest.fixture
def invoices(db):
    db.execute(f"""CREATE TABLE accounts (id int PRIMARY KEY, last_line int);
        CREATE TABLE invoices (id int PRIMARY KEY, account int NOT NULL REFERENCES accounts, {OLD});
        CREATE TABLE lines (id int PRIMARY KEY, invoice int NOT NULL REFERENCES invoices);
        CREATE TABLE taxes (id int PRIMARY KEY, line int REFERENCES lines);
        CREATE TABLE notes (tax int REFERENCES taxes);
        CREATE TABLE links (line int REFERENCES lines ON DELETE SET NULL);
        ALTER TABLE accounts ADD FOREIGN KEY (last_line) REFERENCES lines;
        INSERT INTO accounts VALUES (1); INSERT INTO invoices VALUES (1, 1), (2, 1);
        INSERT INTO lines VALUES (1, 1), (2, 2); INSERT INTO taxes TABLE lines;
        INSERT INTO notes VALUES (1), (2); INSERT INTO links VALUES (1)""")
    expire(db, "invoices")
    return db


def test_a_recursive_link_deletes_all_below_and_nothing_above(invoices):
    with refused("needs an approval: it would remove 9 more rows"):
        invoices.select("set_link", "invoices", "lines", "delete", recursive=True)
    invoices.select("set_link", "invoices", "lines", "delete", recursive=True, approval="CHG-1")
    invoices.execute("UPDATE accounts SET last_line = 2")
    purge_as_planned(invoices)
    assert ids(invoices, "invoices") == ids(invoices, "notes", "tax") == [2]
    assert ids(invoices, "accounts") == [1]
    assert ids(invoices, "links", "line") == [None]


def test_a_link_of_its_own_ends_the_recursion(invoices):
    invoices.select("set_link", "taxes", "notes", "set_null")
    invoices.select("set_link", "invoices", "lines", "delete", recursive=True, approval="CHG-1")
    purge_as_planned(invoices)
    assert ids(invoices, "notes", "tax") == [None, None]


def test_a_set_null_link_keeps_required_columns_and_held_rows(db):
    db.execute(f"""CREATE TABLE carts (tenant int, id int, PRIMARY KEY (tenant, id), {OLD});
        CREATE TABLE visits (id int, tenant int NOT NULL, cart int, first_cart int,
            FOREIGN KEY (tenant, cart) REFERENCES carts,
            FOREIGN KEY (tenant, first_cart) REFERENCES carts);
        INSERT INTO carts VALUES (1, 1, DEFAULT), (1, 2, DEFAULT), (1, 3, now());
        INSERT INTO visits VALUES (1, 1, 1, 1), (2, 1, 2, NULL), (3, 1, 3, 1)""")
    db.select("set_link", "carts", "visits", "set_null")
    db.select("set_subject", "visits", "visit", "id")
    expire(db, "carts")
    db.hold("visit", 2)
    purge_as_planned(db)
    rows = db.rows("SELECT * FROM visits ORDER BY id")
    assert rows == [(1, 1, None, None), (2, 1, 2, None), (3, 1, 3, None)]


@pytest.mark.parametrize(
    ("action", "named", "message"),
    [
        ("set_null", {}, 'foreign key "lines_invoice_fkey" cannot be set to NULL'),
        ("set_null", {"match": "c.invoice = p.id"}, "match declares a relation that has no"),
        ("protect", {"recursive": True}, "a protect link cannot be recursive"),
    ],
)
def test_a_link_that_cannot_work_is_refused(invoices, action, named, message):
    with refused(message):
        invoices.select("set_link", "invoices", "lines", action, approval="CHG-1", **named)


def test_a_row_that_a_key_takes_is_the_last_parent_of_its_linked_child(db):
    db.execute(f"""CREATE TABLE threads (id int PRIMARY KEY, {OLD});
        CREATE TABLE posts (id int, thread int REFERENCES threads ON DELETE CASCADE, quotes int);
        INSERT INTO threads VALUES (1, DEFAULT), (2, now());
        INSERT INTO posts VALUES (1, 2, NULL), (2, 1, 1), (3, 2, 2)""")
    db.select("set_link", "posts", "posts", "delete", match="c.quotes = p.id", approval="CHG-1")
    expire(db, "threads")
    purge_as_planned(db)
    assert ids(db, "posts") == [1]


def test_a_group_goes_once_a_link_has_taken_its_young_row(db):
    db.execute("""
        CREATE TABLE posts (
            id int PRIMARY KEY, thread int, at timestamptz, quotes int REFERENCES posts);
        INSERT INTO posts VALUES
            (1, 1, '2020-01-01', NULL), (2, 2, '2020-01-01', NULL), (3, 2, now(), 1)""")
    db.select("set_link", "posts", "posts", "delete")
    expire(db, "posts", group_by="thread")
    db.purge()
    assert db.column("SELECT id FROM posts") == []


@pytest.mark.parametrize("group_by", [None, "id"])
def test_a_ring_that_fits_in_no_batch_is_no_success(db, group_by):
    readings(db, group_by=group_by)
    db.execute("UPDATE readings SET prev = 20 WHERE id = 11")
    db.purge(batch_size=3)
    (status,) = db.rows("SELECT last_success, problem FROM retention.status")
    assert (status.last_success, "ring" in str(status.problem)) == (None, True)
    db.purge()
    assert ids(db, "readings") == list(range(1, 11))
    assert db.value("SELECT state FROM retention.status") == "ok"
