"""The plan calls a count an estimate wherever the purge could differ, and seldom elsewhere."""

import pytest
from outcomes import ago, own_row, purge_as_planned

OLD = f"at timestamptz DEFAULT {ago(40)}"
CHAIN = f"""CREATE TABLE a (id int PRIMARY KEY, up int REFERENCES a {{}}, {OLD},
        body text DEFAULT '');
    INSERT INTO a VALUES (3, 2), (2, 1), (1, NULL), (4, NULL)"""
# Row 1 is free only once row 2 has gone, and taken its child along.
RESTRICTED = f"""CREATE TABLE a (id int PRIMARY KEY, {OLD}, body text DEFAULT '');
    CREATE TABLE b (owner int REFERENCES a ON DELETE CASCADE,
        a int REFERENCES a ON DELETE RESTRICT);
    INSERT INTO a VALUES (2), (1); INSERT INTO b VALUES (2, 1)"""


def declare(db, name, target, **more):
    db.select("set_delete_policy", name, target, **{"clock": "at", "keep": "30 days", **more})


def assert_was_an_estimate(db, policy):
    """It must say so, and here it really is one."""
    note, planned = own_row(db, policy).note, db.planned()
    db.purge(batch_size=1)
    assert {key[0] for key, _ in planned.items() ^ db.audited().items()} >= {policy}
    assert (note or "").startswith("estimate: ")


def test_what_follows_an_estimate_is_one_too(db):
    db.execute(RESTRICTED)
    declare(db, "delete", "a")
    db.select("set_clear_policy", "clear", "a", clock="at", keep="30 days", columns=["body"])
    assert_was_an_estimate(db, "clear")


def test_groups_that_refer_to_each_other(db):
    db.execute(RESTRICTED)
    declare(db, "p", "a", group_by="id")
    assert_was_an_estimate(db, "p")


def test_a_partition_whose_rows_cascade_into_its_own_table(db):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, up int REFERENCES a ON DELETE CASCADE, {OLD})
            PARTITION BY LIST (id);
        CREATE TABLE a_1 PARTITION OF a DEFAULT; INSERT INTO a VALUES (1, NULL), (2, 1)""")
    declare(db, "p", "a_1")
    assert_was_an_estimate(db, "p")


def test_a_policy_on_a_table_and_one_on_its_heir(db):
    db.execute(f"""CREATE TABLE a ({OLD},
        body text DEFAULT '');
        CREATE TABLE heir () INHERITS (a); INSERT INTO heir DEFAULT VALUES""")
    for name, target in (("first", "heir"), ("second", "a")):
        db.select("set_clear_policy", name, target, clock="at", keep="30 days", columns=["body"])
    assert_was_an_estimate(db, "second")


def test_unsetting_a_column_that_protects_another_parent(db):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, code int UNIQUE, {OLD});
        CREATE TABLE b (a int REFERENCES a ON DELETE SET NULL REFERENCES a (code));
        INSERT INTO a VALUES (1, 2), (2, 1); INSERT INTO b VALUES (1)""")
    declare(db, "p", "a")
    assert_was_an_estimate(db, "p")


@pytest.fixture
def family(db):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, {OLD});
        CREATE TABLE b (a int REFERENCES a ON DELETE CASCADE, friend int, {OLD});
        INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1, 2)""")
    return db


def test_a_filter_on_children_of_other_parents(family):
    declare(family, "p", "a", only_if="NOT EXISTS (SELECT FROM b WHERE b.friend = t.id)")
    assert own_row(family, "p").note.startswith("estimate: ")


def test_a_child_whose_policy_reads_what_an_earlier_one_removes(family):
    family.execute(f"CREATE TABLE pins (a int, {OLD}); INSERT INTO pins VALUES (1)")
    declare(family, "1", "pins")
    declare(family, "2", "a")
    declare(family, "3", "b", only_if="NOT EXISTS (SELECT FROM pins WHERE pins.a = t.a)")
    assert_was_an_estimate(family, "2")


def test_reading_along_the_key_that_cascades_is_exact(family):
    declare(family, "p", "a", clock="(SELECT max(b.at) FROM b WHERE b.a = t.id)")
    family.select("set_subject", "b", "user", "(SELECT a.id FROM a WHERE a.id = t.a)")
    family.hold("user", 2)
    assert {row.note for row in family.plan()} == {None}
    purge_as_planned(family, batch_size=1)


def test_a_policy_with_nothing_to_do_is_exact(db):
    db.execute(CHAIN.format(""))
    declare(db, "p", "a", keep="1 year")
    assert own_row(db, "p").note is None


@pytest.fixture
def months(db):
    """Two expired partitions with a row each."""
    db.execute("""CREATE TABLE a (id int, at date, up int, up_at date, PRIMARY KEY (id, at))
            PARTITION BY RANGE (at);
        CREATE TABLE a_1 PARTITION OF a FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
        CREATE TABLE a_2 PARTITION OF a FOR VALUES FROM ('2020-02-01') TO ('2020-03-01');
        INSERT INTO a VALUES (1, '2020-01-05', 1, '2020-02-05'), (1, '2020-02-05', NULL, NULL)""")
    db.select("set_partition_policy", "p", "a", keep="1 year", time_zone="UTC", premake=1)
    return db


def test_a_child_of_rows_in_two_partitions(months):
    months.execute("CREATE TABLE b (a int); INSERT INTO b VALUES (1)")
    months.select("set_link", "a", "b", "delete", match="c.a = p.id", approval="test")
    assert_was_an_estimate(months, "p")


def test_a_partition_that_the_drop_of_another_frees(months):
    months.execute("ALTER TABLE a ADD FOREIGN KEY (up, up_at) REFERENCES a")
    assert_was_an_estimate(months, "p")


def test_a_partition_whose_child_reads_what_an_earlier_policy_removes(months):
    months.execute(f"""CREATE TABLE pins ({OLD}); INSERT INTO pins DEFAULT VALUES;
        CREATE TABLE b (a int, a_at date, {OLD},
            FOREIGN KEY (a, a_at) REFERENCES a ON DELETE CASCADE);
        INSERT INTO b VALUES (1, '2020-01-05');
        ALTER TABLE pins ADD id int UNIQUE; ALTER TABLE a ADD pin int REFERENCES pins (id)
            ON DELETE SET NULL""")
    declare(months, "pins", "pins")
    declare(months, "b", "b", only_if="NOT EXISTS (SELECT FROM pins)")
    assert_was_an_estimate(months, "p")


def test_a_subquery_reads_a_table_that_a_later_policy_changes(db):
    db.execute(f"""CREATE TABLE a (id int, {OLD}); CREATE TABLE b (id int, {OLD});
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)""")
    declare(db, "first", "a", only_if="NOT EXISTS (SELECT FROM b WHERE b.id = t.id)")
    declare(db, "second", "b")
    assert_was_an_estimate(db, "first")


def test_a_later_policy_clears_a_column_that_selects_the_rows(db):
    db.execute(f"CREATE TABLE a (email text, {OLD}); INSERT INTO a VALUES ('x')")
    declare(db, "anonymous", "a", only_if="email IS NULL")
    db.select("set_clear_policy", "clear", "a", clock="at", keep="30 days", columns=["email"])
    assert_was_an_estimate(db, "anonymous")


def test_a_later_policy_clears_the_key_that_protects_a_row(db):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, {OLD}); INSERT INTO a VALUES (1);
        CREATE TABLE b (a int REFERENCES a, {OLD}); INSERT INTO b VALUES (1)""")
    declare(db, "parents", "a")
    db.select("set_clear_policy", "clear", "b", clock="at", keep="30 days", columns=["a"])
    assert_was_an_estimate(db, "parents")


def test_a_later_policy_takes_a_young_child_through_a_link(db):
    db.execute(f"""CREATE TABLE a (id int PRIMARY KEY, {OLD}); INSERT INTO a VALUES (1);
        CREATE TABLE b (id int, up int, a int REFERENCES a ON DELETE SET NULL, {OLD});
        INSERT INTO b VALUES (1, NULL, NULL, DEFAULT), (2, 1, 1, now())""")
    db.select("set_link", "b", "b", "delete", match="c.up = p.id")
    declare(db, "parents", "a")
    declare(db, "children", "b")
    assert_was_an_estimate(db, "parents")


def test_a_later_policy_takes_the_newest_row_of_a_group(db):
    db.execute(f"""CREATE TABLE a (thread int, {OLD});
        INSERT INTO a VALUES (1, DEFAULT), (1, {ago(20)})""")
    declare(db, "first", "a", group_by="thread")
    declare(db, "second", "a", keep="10 days", only_if=f"at > {ago(30)}")
    assert_was_an_estimate(db, "first")


def test_each_policy_of_a_plan_is_counted_with_the_holds_of_its_own_kind(db):
    for name, kind in {"a": "user", "b": "user", "c": "shop"}.items():
        db.execute(f"CREATE TABLE {name} (id int, {OLD}); INSERT INTO {name} VALUES (1), (2), (3)")
        db.select("set_subject", name, kind, "id")
        declare(db, name, name)
    for kind, subject in [("user", 1), ("shop", 2), ("shop", 3)]:
        db.hold(kind, subject)
    assert {row.policy: row.held for row in db.plan()} == {"a": 1, "b": 1, "c": 2}
