"""The models of purges and erasures, with hypertables in place of partitioned tables.

HYPERTABLE_MODEL_CASES sets the number of cases of each kind, and MODEL_SEED chooses other ones.
"""

import os
import random

import cases
import pytest
import scripts
import test_erasure_model
import test_model
from database import Database
from hypertables import BY_DELETING, list_at_most, server
from psycopg import sql
from reference import Place
from scripts import DAY, name_of

pytestmark = pytest.mark.timescaledb
CASES = int(os.environ.get("HYPERTABLE_MODEL_CASES", 40))
# Which chunks are compressed. With "late", each gets half of its rows afterwards.
STORES = ["none", "all", "oldest", "late"]


class Dice(cases.Dice):
    """Draws many partitioned tables, and declares nothing on their parts."""

    def loaded(self, *options):
        if "partitioned" in options:
            return self.pick(["plain", "partitioned"])
        return super().loaded(*options)

    def place(self, table):
        return Place(table.name)


def draw(chance):
    """A case in which each partitioned table is a hypertable."""
    while True:
        case = cases.draw_case(chance)
        names = {name for name, table in case.tables.items() if table.shape == "partitioned"}
        keys = [key for key in case.rules.relations if key.on_delete]
        # TimescaleDB has no key from one hypertable to another.
        if names and not any({key.parent.table, key.child.table} <= names for key in keys):
            for name in names:
                case.tables[name].shape = "hypertable"
            return case


def draw_for_erasure(chance):
    case = draw(chance)
    # On any table, rows that protect each other go only in a batch that has room for them all.
    if any(r.parent.table == r.child.table for r in case.rules.relations):
        case.batch_size = None
    return case


def compressing(case, table, store):
    name = name_of(case, Place(table.name))
    spelt = sql.Identifier(table.spelling.get("usr", "usr")).as_string()
    segments = sql.quote(spelt if table.has_default else "")
    yield f"ALTER TABLE {name} SET (timescaledb.compress, timescaledb.segmentby = {segments})"
    if any(key.on_delete and key.parent.table == table.name for key in case.rules.relations):
        yield BY_DELETING
    chunks = f"SELECT c FROM show_chunks({sql.quote(name)}) AS c ORDER BY c"
    if store == "late":
        yield f"CREATE TABLE late AS SELECT * FROM {name} WHERE n & 2 = 0"
        yield "SET LOCAL session_replication_role = replica"
        yield f"DELETE FROM {name} WHERE n & 2 = 0"
    yield f"SELECT compress_chunk(c) FROM ({chunks}{' LIMIT 1' * (store == 'oldest')}) AS s"
    if store == "late":
        yield f"INSERT INTO {name} TABLE late; DROP TABLE late"
        yield "SET LOCAL session_replication_role = origin"


def set_up(case, store):
    tables = [table for table in case.tables.values() if table.shape == "hypertable"]
    for statement in scripts.set_up(case):
        for table in tables:
            whole = name_of(case, Place(table.name))
            for part in (0, 1):
                statement = statement.replace(name_of(case, Place(table.name, part)), whole)
            statement = statement.replace(f"ALTER TABLE ONLY {whole}", f"ALTER TABLE {whole}")
            if statement.startswith(f"CREATE TABLE {whole} "):
                statement += (
                    f";\nSELECT create_hypertable({sql.quote(whole)}, by_range('part', {DAY}))"
                )
        yield statement
    for table in tables if store != "none" else ():
        yield from compressing(case, table, store)


@pytest.fixture(scope="module")
def witnessed():
    with server() as cluster, Database.created(cluster, "model") as db:
        db.execute(test_model.WITNESS)
        yield db


@pytest.fixture(params=STORES)
def store(request, monkeypatch):
    monkeypatch.setattr(cases, "Dice", Dice)
    monkeypatch.setattr(test_erasure_model, "draw_case", draw_for_erasure)
    for model in (test_model, test_erasure_model):
        monkeypatch.setattr(model, "set_up", lambda case: set_up(case, request.param))
    return request.param


@pytest.mark.parametrize("number", range(CASES))
def test_hypertables_are_purged_as_the_reference_says(witnessed, store, number):
    case = draw(random.Random(f"{test_model.SEED}/{store}/{number}"))
    print(*set_up(case, store), f"-- batch_size => {case.batch_size}", sep=";\n")
    witnessed.execute("DELETE FROM retention._erasure; DELETE FROM retention._erasure_rule")
    list_at_most(witnessed, number % 2 * 32)
    test_model.check_case(witnessed, case)
    assert not witnessed.rows("TABLE retention._decompressed_chunk")


@pytest.mark.parametrize("number", range(CASES // 4))
def test_an_erasure_from_hypertables_changes_only_what_it_should(witnessed, store, number):
    list_at_most(witnessed, number % 2 * 32)
    check = test_erasure_model.test_an_erasure_changes_only_what_its_rules_and_its_plan_say
    check(witnessed, f"{store}/{number}")
    assert not witnessed.rows("TABLE retention._decompressed_chunk")
