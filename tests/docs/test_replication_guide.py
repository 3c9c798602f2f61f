"""Follows docs/guides/replication.md, with each section on the server that it is about."""

import shutil
import subprocess
from contextlib import closing

import psycopg
import pytest
from database import Database
from doc_examples import CHECKOUT, examples, run_examples, sections, set_up_of
from outcomes import ids, refused
from servers import Cluster

PAGE = CHECKOUT / "docs/guides/replication.md"
SETTINGS = {"fsync": "off", "wal_level": "logical", "wal_retrieve_retry_interval": "20ms"}
RESUMING = "Resuming after a restore or a failover"
ORDERS = "CREATE TABLE orders (id integer PRIMARY KEY, user_id integer, placed_at timestamptz)"
ROWS = "INSERT INTO orders SELECT n, n, '2001-01-01' FROM generate_series(42, 44) AS n"


class Restored(Cluster):
    def __init__(self, backup):
        super().__init__()
        self._backup = backup

    def _create_data(self):
        shutil.move(self._backup, self.data)
        for path in (self.data, *self.data.rglob("*")):
            self._give_to_owner(path)


@pytest.fixture
def primary():
    with Cluster(settings=SETTINGS) as cluster, closing(Database(cluster, "postgres")) as db:
        yield db


def test_every_kind_of_copy_waits_for_resume_and_then_keeps_the_holds(primary, tmp_path):
    left = {title: found for title, text in sections(PAGE).items() if (found := examples(text))}
    resuming = left.pop(RESUMING)

    def follow(title, db):
        run_examples(left.pop(title), db, tmp_path)

    def resume_and_purge(db):
        run_examples(resuming, db, tmp_path)
        db.purge()
        assert ids(db, "orders") == [42, 43]

    primary.execute(f"{ORDERS}; {ROWS}")
    with primary.cluster.standby() as standby, closing(Database(standby, "postgres")) as replica:
        run_examples(set_up_of(PAGE), primary, tmp_path)
        written = primary.value("SELECT pg_current_wal_lsn()")
        replica.wait_until("pg_last_wal_replay_lsn() >= %s", written)
        follow("Standbys", replica)
        standby.promote()
        resume_and_purge(replica)

        follow("Physical backups", primary)
        with Restored(tmp_path / "backup") as server, closing(Database(server, "postgres")) as db:
            db.wait_until("NOT pg_is_in_recovery()")
            resume_and_purge(db)

        follow("Dumps", primary)
        with closing(Database(primary.cluster, "shop_copy")) as db:
            resume_and_purge(db)

        cut_over(primary.cluster, standby, follow, tmp_path)
    assert not left


def test_a_base_backup_that_is_simply_started_waits_for_resume(primary, tmp_path):
    primary.execute(f"{ORDERS}; {ROWS}")
    run_examples(set_up_of(PAGE), primary, tmp_path)
    backup = [primary.cluster.bindir / "pg_basebackup", "-d", primary.dsn, "-c", "fast", "-N"]
    subprocess.run([*backup, "-D", tmp_path / "backup"], check=True)
    with Restored(tmp_path / "backup") as server, closing(Database(server, "postgres")) as db:
        with refused("restored, copied or failed over"):
            db.purge()
        db.select("resume")
        # Neither a label that is tidied away nor the original's backup is a sign of a copy.
        (server.data / "backup_label.old").unlink()
        for each in (db, primary):
            each.purge()
            assert ids(each, "orders") == [42]


def cut_over(old_server, new_server, follow, folder):
    with Database.created(old_server, "shop") as old, Database.created(new_server, "shop") as new:
        old.execute(f"{ORDERS}; {ROWS}; CREATE PUBLICATION everything FOR ALL TABLES")
        new.execute(ORDERS)
        source = psycopg.sql.quote(old.dsn)
        new.execute(f"CREATE SUBSCRIPTION feed CONNECTION {source} PUBLICATION everything")
        run_examples(set_up_of(PAGE), old, folder)
        follow("Prepare each subscriber", new)
        old.select("pause")
        new.wait_until("NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')")
        new.wait_until("EXISTS (SELECT FROM retention._pause)")
        follow("Cut over", new)
        new.purge()
        assert ids(new, "orders") == [42]
        new.execute("DROP SUBSCRIPTION feed")
