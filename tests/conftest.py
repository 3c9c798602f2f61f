import itertools
import os

import psycopg
import pytest
from database import Database

from pg_retention.cluster import Cluster

_numbers = itertools.count()


@pytest.fixture(scope="session")
def cluster():
    with Cluster(os.environ.get("PG_CONFIG", "pg_config"), {"fsync": "off"}) as cluster:
        with psycopg.connect(cluster.dsn("template1"), autocommit=True) as template:
            template.execute("CREATE EXTENSION pg_retention CASCADE")
        yield cluster


@pytest.fixture
def db(cluster):
    """A new database that has the extension and nothing else."""
    with Database.created(cluster, f"test_{next(_numbers)}") as database:
        yield database
