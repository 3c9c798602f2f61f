"""No change to a link takes rows from a hold, or from a minimum without an approval."""

import pytest
from outcomes import refused

DROP = "SELECT retention.drop_link('invoices', 'lines'{})"
FLATTEN = "SELECT retention.set_link('invoices', 'lines', 'delete'{})"
APPROVED = ", approval => 'CHG-1'"


@pytest.fixture
def books(db):
    """Only the recursive link makes a note belong to its line."""
    db.execute("""
        CREATE TABLE invoices (id int PRIMARY KEY, at timestamptz DEFAULT now());
        CREATE TABLE lines (id int PRIMARY KEY, invoice int NOT NULL REFERENCES invoices);
        CREATE TABLE notes (line int REFERENCES lines);
        INSERT INTO invoices VALUES (1); INSERT INTO lines VALUES (1, 1);
        INSERT INTO notes VALUES (1);
        SELECT retention.set_subject('invoices', 'invoice', 'id');
        SELECT retention.set_link('invoices', 'lines', 'delete', recursive => true)""")
    return db


def test_a_link_stays_recursive_while_a_hold_reaches_grandchildren_through_it(books):
    hold = books.hold("invoice", 1)
    assert "public.notes" in {row.target for row in books.select("hold_coverage", hold)}
    for change in (DROP, FLATTEN):
        with refused("active holds reach"):
            books.execute(change.format(APPROVED))


@pytest.mark.parametrize("change", [DROP, FLATTEN], ids=["drop", "flatten"])
def test_taking_grandchildren_from_a_minimum_needs_an_approval(books, change):
    books.select("set_minimum", "tax", "invoices", clock="at", keep="7 years")
    with refused("approval"):
        books.execute(change.format(""))
    books.execute(change.format(APPROVED))


@pytest.mark.parametrize("table", ["invoices", "lines"])
def test_a_rename_does_not_let_a_link_go_under_a_hold(books, table):
    books.hold("invoice", 1)
    books.execute(f"ALTER TABLE {table} RENAME TO renamed")
    flatten = FLATTEN.replace(table, "renamed")
    for change in (DROP, flatten):
        with refused("was renamed"):
            books.execute(change.format(APPROVED))
    books.execute(flatten.format(", recursive => true"))
    # The subject may still have the old name.
    with refused("active holds reach"):
        books.execute(DROP.replace(table, "renamed").format(APPROVED))


def test_a_rename_does_not_spare_dropping_a_protect_link_its_approval(books):
    books.select("set_link", "invoices", "lines", "protect")
    books.execute("ALTER TABLE lines RENAME TO renamed")
    with refused("was renamed"):
        books.execute(DROP.format(""))
    books.execute(DROP.format(APPROVED))
