"""Foreign keys and links: what goes with a row, and what keeps it."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused


@pytest.fixture(autouse=True)
def parents(db):
    db.execute(f"""CREATE TABLE parents (id int PRIMARY KEY, at timestamptz DEFAULT {ago(365)});
        INSERT INTO parents VALUES (1), (2), (3)""")


def declare(db, table="parents", keep="90 days"):
    db.select("set_delete_policy", table, table, clock="at", keep=keep)


def child(db, name, parent, action, rows):
    db.execute(f"""
        CREATE TABLE {name} (id int PRIMARY KEY, parent int REFERENCES {parent} {action}, who int,
                             at timestamptz DEFAULT {ago(1)});
        INSERT INTO {name} VALUES {rows}""")


def hold(db, table, who=7, column="who"):
    db.select("set_subject", table, "user", column)
    return db.hold("user", who)


@pytest.mark.parametrize("action", ["ON DELETE RESTRICT", "DEFERRABLE INITIALLY DEFERRED"])
def test_a_referenced_row_is_protected_and_its_neighbours_go(db, action):
    child(db, "children", "parents", action, "(1, 2)")
    declare(db)
    assert own_row(db, "parents").protected == 1
    purge_as_planned(db)
    assert ids(db, "parents") == [2]


@pytest.mark.parametrize("depth", [1, 3])
def test_a_parent_stays_if_it_cascades_into_a_held_row(db, depth):
    names = ["parents", *(f"level{n}" for n in range(depth))]
    for parent, name in zip(names, names[1:], strict=False):  # noqa: RUF007
        child(db, name, parent, "ON DELETE CASCADE", "(1, 1, 0), (2, 2, 7), (3, 3, NULL)")
    declare(db)
    hold(db, names[-1])
    assert own_row(db, "parents").held == 1
    assert len(purge_as_planned(db)) == depth + 1
    assert all(ids(db, name) == [2] for name in names)


def test_a_parent_stays_if_set_null_would_edit_a_held_row(db):
    child(db, "children", "parents", "ON DELETE SET NULL", "(1, 1, 0), (2, 2, 7)")
    declare(db)
    hold(db, "children")
    assert purge_as_planned(db)["parents", "public.children", "set_null"] == 1
    assert ids(db, "parents") == [2]
    assert ids(db, "children", "parent") == [2, None]


def test_set_null_on_a_required_column_protects(db):
    child(db, "children", "parents", "ON DELETE SET NULL NOT NULL", "(1, 2)")
    declare(db)
    purge_as_planned(db)
    assert ids(db, "parents") == [2]


def test_a_set_null_key_that_is_switched_off_protects(db):
    child(db, "children", "parents", "ON DELETE SET NULL", "(1, 2)")
    db.superuser.execute("ALTER TABLE parents DISABLE TRIGGER ALL")
    declare(db)
    purge_as_planned(db)
    assert ids(db, "parents") == [2]


def test_a_held_parents_child_stays_under_a_policy_of_its_own(db):
    child(db, "children", "parents", "ON DELETE CASCADE", "(1, 1), (2, 2)")
    child(db, "grandchildren", "children", "ON DELETE CASCADE", "(1, 1), (2, 2)")
    declare(db, "grandchildren", "1 hour")
    hold(db, "parents", 2, "id")
    purge_as_planned(db)
    assert ids(db, "grandchildren") == [2]


def test_the_sibling_of_a_covered_child_can_still_expire(db):
    child(db, "children", "parents", "ON DELETE CASCADE", "(1, 1, 7), (2, 1, 0)")
    declare(db)
    declare(db, "children", "1 hour")
    hold(db, "children")
    purge_as_planned(db)
    assert ids(db, "parents") == ids(db, "children") == [1]


def test_a_row_covered_through_another_owner_keeps_its_parent(db):
    db.execute("""CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (7), (8);
        CREATE TABLE shares (parent int REFERENCES parents ON DELETE CASCADE,
                             who int REFERENCES users ON DELETE CASCADE);
        INSERT INTO shares VALUES (1, 8), (2, 7)""")
    declare(db)
    hold(db, "users", column="id")
    purge_as_planned(db)
    assert ids(db, "parents") == [2]


def test_a_parent_waits_for_a_child_that_is_kept_longer(db):
    child(db, "children", "parents", "ON DELETE CASCADE", f"(1, 1, 0, {ago(400)})")
    db.execute(f"INSERT INTO children VALUES (2, 2, 0, {ago(100)})")
    declare(db)
    declare(db, "children", "365 days")
    assert own_row(db, "parents").protected == 1
    assert purge_as_planned(db)["parents", "public.children", "cascade"] == 1
    assert ids(db, "parents") == [2]
    with refused("would remove 2 more rows"):
        db.select("drop_policy", "children")
    db.select("set_link", "parents", "children", "delete", approval="CHG-1")
    purge_as_planned(db)
    assert ids(db, "parents") == []


def test_a_paused_policy_loses_no_row_through_its_parent(db):
    child(db, "children", "parents", "ON DELETE CASCADE", "(1, 2)")
    declare(db)
    declare(db, "children", "1 hour")
    db.select("pause", reason="doubt", policies=["children"])
    db.purge()
    assert (ids(db, "parents"), ids(db, "children")) == ([2], [1])


@pytest.mark.parametrize("batch_size", [None, 1000])
def test_transactions_stay_as_small_as_one_parent_allows(db, batch_size):
    db.execute("""CREATE TABLE children (parent int REFERENCES parents ON DELETE CASCADE);
        INSERT INTO children SELECT i % 3 + 1 FROM generate_series(1, 75000) AS i""")
    declare(db)
    db.select("configure", batch_target="10 ms")
    purge_as_planned(db, batch_size=batch_size)
    sizes = db.column("SELECT sum(affected) FROM retention.audit GROUP BY purged_at")
    assert sizes == [25001] * 3


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_self_referencing_chain_is_counted_once_and_honours_holds(db, batch_size):
    rows = "(1, NULL, 0), (2, 1, 0), (3, 2, 7), (4, 3, 0), (5, 1, 0), (6, NULL, 0), (7, 6, 0)"
    child(db, "posts", "posts", "ON DELETE CASCADE", rows)
    declare(db, "posts", "1 hour")
    hold(db, "posts")
    purge_as_planned(db, batch_size=batch_size)
    assert ids(db, "posts") == [1, 2, 3, 4]


def test_a_diamond_is_counted_once(db):
    child(db, "left_side", "parents", "ON DELETE CASCADE", "(1, 1), (2, 2)")
    child(db, "right_side", "parents", "ON DELETE CASCADE", "(1, 1), (2, 2)")
    child(db, "bottom", "left_side", "ON DELETE CASCADE", "(1, 1, 0), (2, 2, 7)")
    db.execute("ALTER TABLE bottom ADD FOREIGN KEY (id) REFERENCES right_side ON DELETE CASCADE")
    declare(db)
    hold(db, "bottom")
    assert purge_as_planned(db)["parents", "public.bottom", "cascade"] == 1
    assert ids(db, "parents") == [2]


def test_a_cycle_ends(db):
    child(db, "children", "parents", "ON DELETE CASCADE", "(1, 1, 0), (2, 2, 7), (3, 3, 0)")
    db.execute("""ALTER TABLE parents ADD favourite int REFERENCES children ON DELETE CASCADE;
        UPDATE parents SET favourite = CASE id WHEN 2 THEN 2 ELSE 4 - id END""")
    declare(db)
    hold(db, "children")
    purge_as_planned(db, batch_size=1)
    assert ids(db, "parents") == ids(db, "children") == [2]


def test_a_composite_key_declared_on_one_partition_is_followed_there_only(db):
    db.execute("""ALTER TABLE parents ADD tenant int DEFAULT 5, ADD UNIQUE (tenant, id);
        CREATE TABLE children (id int, tenant int, parent int) PARTITION BY LIST (id);
        CREATE TABLE keyed PARTITION OF children FOR VALUES IN (1);
        CREATE TABLE unkeyed PARTITION OF children FOR VALUES IN (2);
        ALTER TABLE keyed ADD FOREIGN KEY (tenant, parent) REFERENCES parents (tenant, id)
            ON DELETE CASCADE;
        INSERT INTO children VALUES (1, 5, 1), (2, 5, 1)""")
    declare(db)
    purge_as_planned(db)
    assert ids(db, "children") == [2]


def test_a_key_of_a_case_blind_type_is_compared_in_that_type(db):
    db.execute(f"""CREATE SCHEMA types; CREATE EXTENSION citext SCHEMA types;
        CREATE TABLE accounts (name types.citext PRIMARY KEY, at timestamptz DEFAULT {ago(365)});
        CREATE TABLE logins (name types.citext REFERENCES accounts ON DELETE CASCADE);
        INSERT INTO accounts VALUES ('Ann'), ('Bob'); INSERT INTO logins VALUES ('ANN'), ('BOB')""")
    declare(db, "accounts")
    hold(db, "logins", "bob", "name")
    assert len(purge_as_planned(db)) == 2
    assert ids(db, "accounts", "name::text") == ["Bob"]


class TestLinks:
    @pytest.fixture(autouse=True)
    def bodies(self, db, parents):
        db.execute("CREATE TABLE bodies (id int); INSERT INTO bodies VALUES (1), (2), (9)")

    def link(self, db, action="delete", **more):
        db.select("set_link", "parents", "bodies", action, **{"match": "c.id = p.id", **more})

    def test_rows_with_no_foreign_key_go_too(self, db):
        self.link(db)
        declare(db)
        purge_as_planned(db)
        assert ids(db, "bodies") == [9]

    def test_a_protect_link_keeps_the_parent(self, db):
        self.link(db, "protect")
        declare(db)
        purge_as_planned(db)
        assert ids(db, "parents") == [1, 2]
        with refused("would remove 2 more rows"):
            db.select("drop_link", "parents", "bodies")

    def test_a_delete_link_under_a_policy_needs_an_approval(self, db):
        declare(db)
        with refused("would remove 2 more rows", hint="approval"):
            self.link(db)
        self.link(db, approval="CHG-1")
        self.link(db, match="c.id=p.id")
        assert len(db.rows("SELECT FROM retention.policy_history WHERE object = 'link'")) == 1

    def test_a_link_that_carries_a_hold_cannot_be_dropped_or_changed(self, db):
        self.link(db)
        hold_id = hold(db, "parents", 1, "id")
        with refused("active holds reach"):
            db.select("drop_link", "parents", "bodies")
        with refused("active holds reach"):
            self.link(db, match="c.id = p.id + 1")
        db.release(hold_id)
        db.select("drop_link", "parents", "bodies")
        assert db.rows("SELECT FROM retention.links") == []

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"match": "c.id = c.id"}, "names no column of the parent"),
            ({"match": "c.nope = p.id"}, "does not exist"),
            ({"match": None}, "has no foreign key"),
            ({"action": "cascade"}, "no link action"),
        ],
    )
    def test_a_bad_link_is_refused(self, db, arguments, message):
        with refused(message):
            self.link(db, **arguments)

    def test_a_link_can_name_one_key_of_several(self, db):
        db.execute("""CREATE TABLE mails (id int, sender int CONSTRAINT s REFERENCES parents,
                                          reader int REFERENCES parents);
            INSERT INTO mails VALUES (1, 1, NULL), (2, NULL, 2)""")
        db.select("set_link", "parents", "mails", "delete", foreign_key="s")
        declare(db)
        purge_as_planned(db)
        assert ids(db, "parents") == ids(db, "mails") == [2]

    def test_a_cascading_key_cannot_be_ignored(self, db):
        child(db, "children", "parents", "ON DELETE CASCADE", "(1, 1)")
        with refused("cannot be ignored"):
            db.select("set_link", "parents", "children", "ignore")

    def test_a_policy_stops_when_a_linked_table_is_gone(self, db):
        self.link(db, "protect")
        declare(db)
        db.execute("DROP TABLE bodies")
        with refused("public.bodies was dropped or renamed"):
            db.purge()
        db.select("drop_link", "parents", "bodies")
        purge_as_planned(db)
        assert ids(db, "parents") == []


def test_a_chain_of_keys_past_the_limit_is_refused(db):
    db.execute("CREATE TABLE t0 (id int PRIMARY KEY, at timestamptz)")
    for n in range(65):
        db.execute(f"CREATE TABLE t{n + 1} (id int PRIMARY KEY REFERENCES t{n} ON DELETE CASCADE)")
    with refused("more than 64 tables deep"):
        declare(db, "t0")


def test_the_only_key_is_followed_though_its_table_is_in_our_schema(db):
    db.superuser.execute("""
        CREATE TABLE retention.notes (a int REFERENCES public.parents ON DELETE CASCADE);
        GRANT ALL ON retention.notes TO PUBLIC; INSERT INTO retention.notes VALUES (1)""")
    db.select("set_delete_policy", "p", "parents", clock="at", keep="30 days")
    db.purge()
    assert db.audited()["p", "retention.notes", "cascade"] == 1


def test_a_key_gives_a_subject_to_a_table_that_is_in_our_schema(db):
    db.execute("CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (7)")
    db.superuser.execute("""
        CREATE TABLE retention.notes (
            parent int REFERENCES public.parents ON DELETE CASCADE,
            author int REFERENCES public.users);
        GRANT ALL ON retention.notes TO PUBLIC; INSERT INTO retention.notes VALUES (1, 7)""")
    db.select("set_subject", "users", "user", "id")
    db.hold("user", 7)
    db.select("set_delete_policy", "p", "parents", clock="at", keep="30 days")
    db.purge()
    assert ids(db, "parents") == [1]
