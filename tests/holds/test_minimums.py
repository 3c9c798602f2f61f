"""A minimum keeps rows until their time is up, against everything that could take them."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused
from running import restored

ISSUED = f"""(VALUES (1, {ago(4000)}), (2, {ago(400)}), (3, NULL)) AS v (id, at)"""


@pytest.fixture
def books(db):
    """Invoice 1 is eleven years old, 2 is one year old, and 3 has no date. Each has a line."""
    db.execute(f"""
        CREATE TABLE customers (id int PRIMARY KEY, at timestamptz DEFAULT {ago(5000)});
        CREATE TABLE invoices (id int PRIMARY KEY, customer int REFERENCES customers,
            issued timestamptz, address text DEFAULT 'a', total int DEFAULT 1,
            at timestamptz DEFAULT {ago(100)});
        CREATE TABLE lines (id int NOT NULL REFERENCES invoices, note text DEFAULT 'n',
            at timestamptz DEFAULT {ago(100)});
        INSERT INTO customers SELECT generate_series(1, 3);
        INSERT INTO invoices SELECT id, id, at FROM {ISSUED};
        INSERT INTO lines SELECT id FROM invoices""")
    return db


def keep(db, **more):
    db.select("set_minimum", "tax", "invoices", **{"clock": "issued", "keep": "7 years", **more})


def expire(db, table, **more):
    db.select("set_delete_policy", table, table, clock="at", keep="30 days", **more)


def clear(db, table, *columns):
    db.select("set_clear_policy", "clear", table, clock="at", keep="30 days", columns=list(columns))


def test_young_rows_and_those_with_no_clock_stay_with_all_that_they_own(books):
    keep(books)
    expire(books, "invoices")
    expire(books, "lines")
    assert (own_row(books, "lines").protected, own_row(books, "lines").held) == (2, 0)
    purge_as_planned(books)
    assert ids(books, "invoices") == ids(books, "lines") == [2, 3]


def test_children_may_be_left_out(books):
    keep(books, children=False)
    expire(books, "invoices")
    expire(books, "lines")
    purge_as_planned(books)
    assert (ids(books, "invoices"), ids(books, "lines")) == ([2, 3], [])


def test_a_link_does_not_override_it(books):
    keep(books, children=False)
    books.select("set_link", "customers", "invoices", "delete", recursive=True)
    expire(books, "customers")
    purge_as_planned(books)
    assert ids(books, "customers") == ids(books, "lines") == [2, 3]


@pytest.mark.parametrize(("clearable", "left"), [(None, [2, 3]), (["customer"], [])])
def test_a_key_is_unset_only_if_it_is_clearable(books, clearable, left):
    keep(books, clearable=clearable)
    books.select("set_link", "customers", "invoices", "set_null")
    expire(books, "customers")
    purge_as_planned(books)
    assert ids(books, "customers") == left


@pytest.mark.parametrize(
    ("table", "columns", "left"),
    [
        ("invoices", ["address"], []),
        ("invoices", ["address", "total"], [2, 3]),
        ("lines", ["note"], [2, 3]),
    ],
)
def test_only_clearable_columns_are_cleared(books, table, columns, left):
    keep(books, clearable=["address"])
    clear(books, table, *columns)
    purge_as_planned(books)
    assert books.column(f"SELECT id FROM {table} WHERE {columns[0]} IS NOT NULL ORDER BY 1") == left


def test_a_filter_frees_only_the_rows_for_which_it_is_false(books):
    books.execute(
        "DELETE FROM lines; UPDATE invoices SET issued = now(), total = nullif(id - 1, 2)"
    )
    keep(books, only_if="total > 0")
    expire(books, "invoices")
    purge_as_planned(books)
    assert ids(books, "invoices") == [2, 3]


def test_a_held_row_counts_as_held_and_the_others_as_protected(books):
    keep(books)
    books.select("set_subject", "customers", "customer", "id")
    hold = books.hold("customer", 2)
    expire(books, "lines")
    assert own_row(books, "lines")[4:7] == (1, 1, 1)
    assert {row.covered for row in books.select("hold_coverage", hold)} == {1}


def test_a_trim_leaves_them(books):
    books.execute("DELETE FROM lines; INSERT INTO invoices VALUES (4, 1, now())")
    keep(books)
    books.select("set_delete_policy", "newest", "invoices", keep_newest=1, order_by="id")
    assert books.value("SELECT retention.trim_versions('newest')") == 1
    assert ids(books, "invoices") == [2, 3, 4]


def test_a_partition_is_not_dropped_with_them(db):
    db.execute(f"""CREATE TABLE invoices (id int, issued timestamptz, at date)
            PARTITION BY RANGE (at);
        CREATE TABLE old PARTITION OF invoices FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
        INSERT INTO invoices SELECT id, at, '2020-01-05' FROM {ISSUED}""")
    keep(db)
    db.select("set_partition_policy", "rotate", "invoices", keep="1 year", time_zone="UTC")
    purge_as_planned(db)
    assert ids(db, "invoices") == [2, 3]


@pytest.mark.parametrize("table", ["invoices", "lines"])
def test_why_names_the_minimum_and_its_end(books, table):
    keep(books)
    ends = books.value(
        "SELECT to_char(issued AT TIME ZONE 'UTC' + interval '7 years', 'YYYY-MM-DD HH24:MI')"
        " FROM invoices WHERE id = 2"
    )
    assert (
        f'minimum "tax" keeps it until {ends} UTC' in books.select("why", table, "id = 2")[0].reason
    )
    expire(books, table)
    young, undated = books.select("why", table, "id >= 2")
    assert (young.state, undated.state) == ("protected", "protected")
    assert young.reason.startswith(f'minimum "tax" keeps it until {ends} UTC')
    assert "for ever" in undated.reason


def test_a_guard_refuses_the_applications_deletes_with_no_hold_active(books):
    books.select("guard", "lines")
    keep(books)
    books.execute("DELETE FROM lines WHERE id = 1")
    for statement in ("DELETE FROM lines WHERE id = 2", "TRUNCATE lines"):
        with refused("would remove rows of public.lines"):
            books.execute(statement)


@pytest.mark.parametrize(
    "change",
    [
        {"keep": "1 year"},
        {"clock": "at"},
        {"only_if": "total > 1"},
        {"clearable": ["address"]},
        {"children": False},
    ],
    ids=lambda change: next(iter(change)),
)
def test_weakening_needs_an_approval(books, change):
    keep(books)
    with refused('weakening minimum "tax" needs an approval'):
        keep(books, **change)
    keep(books, approval="CHG-9", **change)
    if "clock" not in change:
        keep(books, keep="10 years")
    assert (
        books.value("SELECT count(*) FROM retention.policy_history WHERE approval = 'CHG-9'") == 1
    )


def test_dropping_needs_an_approval_and_says_what_would_go(books):
    keep(books)
    expire(books, "lines")
    with refused("it would remove 2 more rows now"):
        books.select("drop_minimum", "tax")
    books.select("drop_minimum", "tax", approval="CHG-9")
    assert books.rows("SELECT * FROM retention.minimums") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": "0 days"}, "is zero"),
        ({"keep": None}, "keep is missing"),
        ({"clock": "total"}, "needs a clock_unit"),
        ({"clearable": ["adress"]}, 'column "adress" of table public.invoices does not exist'),
        ({"clearable": ["issued"]}, "cannot be clearable"),
        ({"only_if": "address IS NOT NULL", "clearable": ["address"]}, "only_if reads it"),
    ],
)
def test_a_bad_declaration_is_refused(books, arguments, message):
    with refused(message):
        keep(books, **arguments)


@pytest.mark.parametrize("change", ["RENAME issued TO day", "RENAME TO bills"])
def test_a_rename_stops_the_policies_that_it_binds(books, change):
    keep(books)
    expire(books, "lines")
    books.execute(f"ALTER TABLE invoices {change}")
    with refused('policy "lines" is broken'):
        books.purge()
    assert ids(books, "lines") == [1, 2, 3]


def test_it_outlives_a_dump_and_restore(books):
    keep(books)
    expire(books, "lines")
    with restored(books, books.cluster) as copy:
        copy.select("resume")
        copy.purge()
        assert ids(copy, "lines") == [2, 3]


@pytest.mark.parametrize("change", ["drop", "protect", "other match"])
def test_cutting_a_link_that_it_reaches_through_needs_an_approval(books, change):
    books.execute(f"CREATE TABLE scans AS SELECT id, {ago(100)} AS at FROM invoices")
    books.select("set_link", "invoices", "scans", "delete", match="c.id = p.id")
    keep(books)
    expire(books, "scans")
    call, arguments = {
        "drop": (("drop_link", "invoices", "scans"), {}),
        "protect": (("set_link", "invoices", "scans", "protect"), {"match": "c.id = p.id"}),
        "other match": (("set_link", "invoices", "scans", "delete"), {"match": "c.id = -p.id"}),
    }[change]
    with refused("needs an approval: it would remove 2 more rows now"):
        books.select(*call, **arguments)
    books.select(*call, **arguments, approval="CHG-9")
    purge_as_planned(books)
    assert ids(books, "scans") == []


def test_a_stamp_cannot_switch_a_minimum_off(books):
    books.execute("ALTER TABLE invoices ADD cleared_at timestamptz")
    keep(books, only_if="cleared_at IS NULL", clearable=["address"])
    timing = {"clock": "at", "keep": "30 days", "stamp": "cleared_at"}
    books.select("set_clear_policy", "clear", "invoices", columns=["address"], **timing)
    purge_as_planned(books)
    assert books.column("SELECT id FROM invoices WHERE cleared_at IS NULL ORDER BY id") == [2, 3]
