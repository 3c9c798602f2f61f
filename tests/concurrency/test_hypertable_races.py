"""The races of test_races.py, with one of their tables made a hypertable."""

import pytest
from arena import Arena
from database import Database
from hypertables import BY_DELETING, DIVIDE, server
from test_races import HARMLESS, PATHS, RIVALS, assert_rival_won, begin_change

pytestmark = pytest.mark.timescaledb
TABLES = ["items", "children", "owners"]


@pytest.fixture(scope="module")
def arena():
    with server() as cluster, Database.created(cluster, "arena") as db:
        db.execute(DIVIDE)
        yield Arena(db)


@pytest.fixture(params=["plain", "compressed"])
def prepare(request, arena):
    def with_hypertable(path, setup, table):
        arena.prepare(path, "read committed", setup)
        # By id, so that the keys stay as they are. Rows 1 and 3 lie in different chunks.
        arena.db.execute("SELECT divide(%s, 2)", table)
        if request.param == "compressed":
            arena.db.execute(
                f"ALTER TABLE {table} SET (timescaledb.compress); {BY_DELETING};"
                f"SELECT compress_chunk(c) FROM show_chunks('{table}') AS c"
            )

    return with_hypertable


RACES = [
    pytest.param(path, rival, table, id=f"{path.name}-{rival.name}-{table}")
    for rival in RIVALS
    for path in PATHS[:-1]
    for table in TABLES
    if path.name in rival.paths.split()
    and (table == "items" or f"CREATE TABLE {table} " in path.tables + rival.setup_for(path))
    and (table == "items" or table[:5] in rival.name)
]


@pytest.mark.parametrize(("path", "rival", "table"), RACES)
def test_a_purge_yields_to_a_change_that_commits_under_it(arena, prepare, path, rival, table):
    prepare(path, rival.setup_for(path), table)
    begin_change(arena, rival)
    removal = arena.start_removing()
    arena.rival.execute("COMMIT")
    assert_rival_won(arena, rival, removal.result())


@pytest.mark.parametrize("table", TABLES[:2])
@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.parametrize("path", PATHS[1:4], ids=lambda path: path.name)
def test_a_change_that_saves_nothing_is_counted_as_it_ends_up(arena, prepare, path, change, table):
    prepare(path, "", table)
    arena.rival.execute(f"BEGIN; {HARMLESS[change]}")
    removal = arena.start_removing()
    arena.rival.execute("COMMIT")
    assert removal.result() is None
    assert arena.intact() == set()
    assert arena.db.value("SELECT count(item_id) FROM children") == 0
    arena.assert_audit_is_exact()
