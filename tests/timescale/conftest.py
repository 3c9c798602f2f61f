"""Here `db` has TimescaleDB."""

import pytest
from database import Database
from hypertables import compress, server


@pytest.fixture(scope="session")
def timescale():
    with server() as cluster:
        yield cluster


@pytest.fixture
def db(timescale):
    with Database.created(timescale, "timescale") as database:
        yield database


@pytest.fixture(params=["plain", "compressed"])
def store(request, db):
    """Call it to put the chunks in the form under test. It returns whether they are compressed."""

    def in_form():
        if request.param == "compressed":
            compress(db)
        return request.param == "compressed"

    return in_form
