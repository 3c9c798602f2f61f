"""One cluster for all these tests. Each finds its database as if the extension were new."""

import pytest
from citus_nodes import citus_database, emptied, started_nodes


@pytest.fixture(scope="session")
def citus_cluster():
    with started_nodes() as nodes, citus_database(nodes) as database:
        yield database


@pytest.fixture
def db(citus_cluster):
    with emptied(citus_cluster) as database:
        yield database
