"""Children with and without keys, subjects, and erasure rules."""

from command import run
from drafts import Draft, taken_up

OLD = "now() - interval '200 days'"
SHOP = f"""
    CREATE TABLE shop_users (id int PRIMARY KEY, login text UNIQUE, contact text, first_name text,
        created_at timestamptz);
    INSERT INTO shop_users SELECT n, 'u' || n, n || '@example.org', 'A', {OLD}
    FROM generate_series(1, 20) n;
    CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL REFERENCES shop_users,
        approved_by int REFERENCES shop_users, created_at timestamptz);
    INSERT INTO orders SELECT n, n % 20 + 1, NULL, CASE WHEN n <= 50 THEN {OLD} ELSE now() END
    FROM generate_series(1, 100) n;
    CREATE TABLE lines (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders);
    CREATE TABLE discounts (line_id int NOT NULL REFERENCES lines);
    CREATE TABLE tickets (order_id int REFERENCES orders);
    INSERT INTO lines SELECT id, id FROM orders;
    INSERT INTO discounts SELECT id FROM orders;
    INSERT INTO tickets SELECT id FROM orders;
    CREATE TABLE line_notes AS SELECT id AS "lineId" FROM lines;
    CREATE TABLE order_bodies AS SELECT id, 'text' AS body FROM orders;
    CREATE TABLE receipts AS SELECT id::text AS order_id FROM orders;
    CREATE TABLE imports AS SELECT id + 5000 AS order_id FROM orders;
    CREATE TABLE cursors AS SELECT id AS last_order_id FROM orders;
    CREATE TABLE comments AS SELECT kind AS about_type, id AS about_id
    FROM orders, unnest(ARRAY['Shop::Order', 'Planet']) AS kind;
    CREATE TABLE types (id int PRIMARY KEY, app text, model text);
    INSERT INTO types VALUES (1, 'shop', 'order'), (2, 'shop', 'planet');
    CREATE TABLE tags (content_type_id int REFERENCES types, object_id text);
    INSERT INTO tags SELECT types.id, orders.id FROM orders, types;
    CREATE TABLE visits AS SELECT id AS user_id, '10.0.0.' || id AS origin FROM shop_users;
    CREATE TABLE posts AS SELECT id AS author_id, id + 900 AS owner_id FROM shop_users;
    CREATE TABLE remote AS SELECT id + 900 AS user_id FROM shop_users;
    CREATE TABLE attempts AS SELECT login FROM shop_users;
    CREATE TABLE photos AS SELECT 'ShopUser' AS holder_type, id AS holder_id FROM shop_users;
    CREATE TABLE invoices (user_id int REFERENCES shop_users);
    CREATE TABLE newsletter (email text)
"""


def test_the_drafted_links_let_a_delete_through_and_leave_no_orphans(db, tmp_path):
    db.execute(SHOP)
    draft = Draft(db, "ARRAY['orders']::regclass[]")
    lookup = "SELECT k.id FROM public.types AS k WHERE k.app = 'shop' AND k.model = 'order'"
    matches = {
        ("lines", "line_notes"): 'c."lineId" = p.id',
        ("orders", "order_bodies"): "c.id = p.id",
        ("orders", "receipts"): "c.order_id = p.id::text",
        ("orders", "comments"): "c.about_type = 'Shop::Order' AND c.about_id = p.id",
        ("orders", "tags"): f"c.content_type_id IN ({lookup}) AND c.object_id = p.id::text",
    }
    assert draft.links() == {
        ("orders", "lines"): {"action": "delete", "recursive": True},
        ("orders", "tickets"): {"action": "set_null"},
        **{ends: {"action": "delete", "match": match} for ends, match in matches.items()},
    }
    assert 'public.cursors ("last_order_id")' in draft.evidence("table", "orders")
    assert "under public.lines" in draft.evidence("policy", "orders")

    file = tmp_path / "draft.toml"
    printed = run(db, "suggest", "--table", "orders").out
    file.write_text(taken_up(printed, "[policy.", "[[link]]", "[settings]"))
    run(db, "apply", file, "--confirm", "--count-seconds", 0)
    db.hold("user", 2)
    db.purge()
    # Three of the fifty old orders are the held user's.
    left = dict.fromkeys(("orders", "discounts", "line_notes", "order_bodies", "receipts"), 53)
    left |= {"comments": 153, "tags": 153, "tickets": 100, "imports": 100, "cursors": 100}
    assert {table: db.value(f"SELECT count(*) FROM {table}") for table in left} == left
    assert Draft(db).links() == {}


def test_one_tables_draft_has_the_subjects_of_its_children_and_owners(db):
    db.execute("""
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE projects (id int PRIMARY KEY, user_id int);
        CREATE TABLE runs (id int PRIMARY KEY, project int NOT NULL REFERENCES projects, at date);
        CREATE TABLE notes (run_id int, user_id int);
        CREATE TABLE stars (run_id int, fan int REFERENCES users);
        CREATE TABLE unrelated (user_id int)""")
    assert Draft(db, "'{runs}'").subjects() == {
        ("projects", "user", "user_id"),
        ("notes", "user", "user_id"),
        ("users", "user", "id"),
    }


def test_ids_of_any_type_are_looked_up_as_their_parent_compares_them(db):
    db.execute("CREATE DOMAIN code AS varchar(9)")
    ids = {
        "uuid": "gen_random_uuid()",
        "char(8)": "'ab' || n",
        "code": "'ab' || n",
        'text COLLATE "C"': "'ab' || n",
        "numeric": "n",
    }
    for number, (kind, value) in enumerate(ids.items()):
        db.execute(f"""
            CREATE TABLE part{number} (id {kind}, at date, UNIQUE (id, at)) PARTITION BY RANGE (at);
            CREATE TABLE rest{number} PARTITION OF part{number} DEFAULT;
            INSERT INTO part{number} SELECT {value} FROM generate_series(1, 9) AS n;
            CREATE TABLE same{number} AS SELECT id AS part{number}_id FROM part{number};
            CREATE TABLE text{number} AS SELECT id::text AS part{number}_id FROM part{number}
                UNION ALL SELECT 'no id'""")
    draft = Draft(db)
    for number in range(len(ids)):
        evidence = draft.evidence("link", f"part{number}")
        assert "9 of 9 sampled" in evidence and "9 of 10 sampled" in evidence


def test_ids_that_only_happen_to_match_make_no_child(db):
    db.execute("""
        CREATE TABLE jobs (id int PRIMARY KEY, at date DEFAULT now());
        INSERT INTO jobs SELECT generate_series(1, 9);
        CREATE TABLE job_steps AS SELECT id, 1 AS job_id FROM jobs;
        CREATE TABLE job_kinds (id serial PRIMARY KEY);
        INSERT INTO job_kinds SELECT id FROM jobs;
        CREATE TABLE workers (id int PRIMARY KEY, job_id int);
        INSERT INTO workers VALUES (1, 1);
        CREATE TABLE beats (worker int REFERENCES workers)""")
    draft = Draft(db)
    assert draft.links() == {
        ("jobs", "job_steps"): {"action": "delete", "match": "c.job_id = p.id"}
    }
    assert 'public.workers ("job_id")' in draft.evidence("table", "jobs")


def test_no_recursive_link_is_drafted_above_an_optional_key(db):
    db.execute("""
        CREATE TABLE a (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a);
        CREATE TABLE c (b int REFERENCES b);
        CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE, a int NOT NULL REFERENCES a)""")
    draft = Draft(db)
    assert draft.links() == {("a", "b"): {"action": "delete"}, ("b", "c"): {"action": "set_null"}}
    assert "A row stays while public.users requires it" in draft.evidence("policy", "a")


def test_children_are_found_by_composite_ids_and_in_their_own_schema(db):
    for tenant in ("one", "two"):
        db.execute(f"""
            CREATE SCHEMA {tenant};
            CREATE TABLE {tenant}.job_run (job_id text, run_id text, at date DEFAULT now(),
                UNIQUE (job_id, run_id));
            INSERT INTO {tenant}.job_run SELECT 'j', 'r' || n FROM generate_series(1, 9) n;
            CREATE TABLE {tenant}.log AS SELECT job_id, run_id, 1 AS user_id FROM {tenant}.job_run;
            CREATE TABLE {tenant}.users AS SELECT 1 AS id""")
    draft = Draft(db, "schemas => '{two}'")
    match = "c.job_id = p.job_id AND c.run_id = p.run_id"
    assert draft.links() == {("two.job_run", "two.log"): {"action": "delete", "match": match}}
    assert draft.subjects() == {("two.users", "two_user", "id"), ("two.log", "two_user", "user_id")}


def test_subjects_are_found_with_and_without_keys_and_each_gets_an_erasure_rule(db, tmp_path):
    db.execute(SHOP)
    draft = Draft(db)
    assert draft.subjects() == {
        ("shop_users", "user", "id"),
        ("visits", "user", "user_id"),
        ("posts", "user", "author_id"),
        ("photos", "user", "CASE WHEN t.holder_type = 'ShopUser' THEN t.holder_id END"),
    }
    assert draft.subjects(active=False) == {
        ("remote", "user", "user_id"),
        ("attempts", "user", "(SELECT p.id FROM public.shop_users AS p WHERE p.login = t.login)"),
    }
    assert draft.policy("shop_users") is None
    rules = {
        (row.target.removeprefix("public."), row.arguments.get("id")): row.arguments["action"]
        for row in draft.of("erasure")
    }
    assert rules == {
        **{(table, None): "delete" for table in ("shop_users", "visits", "posts", "photos")},
        ("orders", "user_id"): "delete",
        ("orders", "approved_by"): "clear",
        ("invoices", None): "keep",
    }
    assert '"contact" (email address, in 20 of 20 values)' in draft.evidence("table", "shop_users")
    assert 'columns for "contact" and "first_name"' in draft.evidence("erasure", "shop_users")
    assert '"origin" (IP address' in draft.evidence("table", "visits")
    assert "No subject reaches it" in draft.evidence("table", "newsletter")

    file = tmp_path / "draft.toml"
    file.write_text(taken_up(run(db, "suggest").out, "[[subject]]"))
    run(db, "apply", file, "--confirm", "--count-seconds", 0)
    covered = {row.target: row.covered for row in db.select("hold_coverage", db.hold("user", 3))}
    assert [covered[f"public.{t}"] for t in ("orders", "visits", "photos", "attempts")] == [
        5,
        1,
        1,
        1,
    ]
    assert Draft(db).of("subject") == []


def test_ids_that_are_personal_data_stay_out_of_the_audit(db):
    db.execute("""
        CREATE TABLE customers (email text PRIMARY KEY);
        CREATE TABLE carts (customer_id text)""")
    assert [row.arguments["audit"] for row in Draft(db).of("subject")] == [False, False]


def forgotten(db):
    return {
        row.target.removeprefix("public."): row
        for row in db.rows("SELECT * FROM retention._examine_forgotten()")
    }


def test_doctor_names_forgotten_children_until_they_are_declared(db):
    db.execute(SHOP)
    assert forgotten(db) == {}
    db.select("set_delete_policy", "order", "orders", clock="created_at", keep="90 days")
    # Most of the side table's parents are long gone.
    db.execute("INSERT INTO order_bodies SELECT -n FROM generate_series(1, 400) AS n")
    found = forgotten(db)
    assert {name: row.severity for name, row in found.items()} == dict.fromkeys(
        ("order_bodies", "receipts", "comments", "tags"), "warning"
    )
    for row in found.values():
        call = row.problem.rpartition("declare ")[2].removesuffix(")")
        db.execute(f"SELECT retention.{call}, approval => 'CHG-1')")
    assert forgotten(db) == {}


def test_doctor_names_forgotten_subjects_and_its_fix_mends_them(db):
    db.execute(SHOP)
    db.select("set_subject", "shop_users", "user", "id")
    found = forgotten(db)
    assert set(found) == {"visits", "posts", "attempts", "photos"}
    for row in found.values():
        db.execute(row.fix)
    assert forgotten(db) == {}


def test_doctor_samples_only_what_the_author_may_read(db):
    role = f"author_{db.name}"
    db.execute(f"""
        CREATE ROLE {role} LOGIN;
        CREATE TABLE messages AS SELECT 1 AS id, now() AS at;
        CREATE TABLE bodies AS SELECT 1 AS message_id;
        GRANT ALL ON messages TO {role}""")
    db.select("grant_access", role, "operator")
    db.session(role).select("set_delete_policy", "message", "messages", clock="at", keep="1 day")
    (row,) = forgotten(db).values()
    assert row.severity == "info" and "this role may not read" in row.problem
