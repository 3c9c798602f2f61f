"""A parallel restore loads rows and creates triggers in any order. We create nothing meanwhile."""

import subprocess

import psycopg
import pytest
from database import Database
from servers import Cluster
from test_first_release import released_script

SHOP = """
    CREATE TABLE users (id int PRIMARY KEY);
    CREATE TABLE orders (id int, user_id int REFERENCES users ON DELETE CASCADE)
        PARTITION BY HASH (id);
    CREATE TABLE orders_0 PARTITION OF orders FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO users VALUES (1), (2);
    INSERT INTO orders VALUES (1, 1), (2, 2);
    SELECT retention.set_subject('users', 'user', 'id');
    SELECT retention.guard('orders');
    SELECT retention.place_hold('user', '1', 'case', 'legal')"""
# Each names the items that are put off to the end, in this order, and so follow the other triggers.
ORDERS = {
    "declarations last": ["DATA retention _subject", "DATA retention", "EVENT TRIGGER"],
    "a trigger last": ["DATA retention _subject", " TRIGGER public users", "EVENT TRIGGER"],
    "keys last": ["EVENT TRIGGER", "FK CONSTRAINT", " TRIGGER public users", "DATA retention"],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    script = released_script(tmp_path_factory.mktemp("released"))
    with Cluster(settings={"fsync": "off"}) as cluster:
        (cluster.extension_directory / script.name).write_bytes(script.read_bytes())
        yield cluster


@pytest.fixture(scope="module", params=["VERSION '0.1.0'", ""], ids=["0.1.0", "today"])
def dump(request, server, tmp_path_factory):
    file = tmp_path_factory.mktemp("dump") / "dump"
    with Database.created(server, "original") as db:
        db.execute(f"CREATE EXTENSION pg_retention {request.param} CASCADE")
        db.execute(SHOP)
        subprocess.run([server.bindir / "pg_dump", "-Fc", "-f", file, db.dsn], check=True)
    return file


@pytest.mark.parametrize("order", ORDERS)
def test_a_dump_restores_in_any_order(server, dump, order):
    def rank(item):
        return next((n for n, late in enumerate(ORDERS[order]) if late in item), -1)

    restore = server.bindir / "pg_restore"
    items = subprocess.check_output([restore, "--list", dump], text=True).splitlines()
    listing = dump.with_name("list")
    listing.write_text("\n".join(sorted(items, key=rank)))
    with Database.created(server, "restored") as db:
        subprocess.run([restore, "--exit-on-error", "-L", listing, "-d", db.dsn, dump], check=True)
        with pytest.raises(psycopg.errors.RestrictViolation, match="on hold"):
            db.execute("DELETE FROM orders")
        db.execute("DELETE FROM orders WHERE id = 2")
        db.select("resume")
        assert db.column("SELECT complete FROM retention.guards") == [True]
        assert db.rows("SELECT FROM pg_event_trigger WHERE evtname = 'pg_retention_guard'") == []
