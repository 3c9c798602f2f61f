"""Here `db` has TimescaleDB."""

import pytest
from database import Database
from hypertables import compress, list_at_most, server


@pytest.fixture(scope="session")
def timescale():
    with server() as cluster:
        yield cluster


@pytest.fixture
def db(timescale):
    with Database.created(timescale, "timescale") as database:
        yield database


@pytest.fixture(params=["plain", "compressed", "many_compressed"])
def store(request, db):
    """Call it to put the chunks in the form under test. It returns whether they are compressed."""

    def in_form():
        if request.param != "plain":
            compress(db)
        if request.param == "many_compressed":
            list_at_most(db, 0)
        return request.param != "plain"

    return in_form
