"""A key on some partitions gives the whole table a subject, which must outlast those partitions."""

import pytest
from outcomes import ids, refused


@pytest.fixture
def visits(db):
    """Only the two oldest partitions have the key, and the held row is in the third."""
    db.execute("""CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
        CREATE TABLE visits (id int, usr int, at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE jan PARTITION OF visits FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
        CREATE TABLE feb PARTITION OF visits FOR VALUES FROM ('2020-02-01') TO ('2020-03-01');
        CREATE TABLE mar PARTITION OF visits FOR VALUES FROM ('2020-03-01') TO ('2020-04-01');
        ALTER TABLE jan ADD FOREIGN KEY (usr) REFERENCES users;
        ALTER TABLE feb ADD FOREIGN KEY (usr) REFERENCES users;
        INSERT INTO visits VALUES (1, 1, '2020-03-15'), (2, 2, '2020-03-15')""")
    db.select("set_subject", "users", "user", "id")
    db.hold("user", 1)
    return db


@pytest.mark.parametrize("dropped_by", ["rotation", "migration"])
def test_held_rows_stay_when_the_last_partition_with_the_key_goes(visits, dropped_by):
    if dropped_by == "rotation":
        visits.select("set_partition_policy", "visits", "visits", keep="30 days")
    else:
        visits.select("set_delete_policy", "visits", "visits", clock="at", keep="30 days")
        visits.execute("DROP TABLE jan, feb")
    with refused("holds of kind"):
        visits.purge()
    assert 1 in ids(visits, "visits")
    visits.select("set_subject", "visits", "user", "usr")
    visits.purge()
    assert ids(visits, "visits") == [1]


def test_nothing_stops_while_another_partition_has_the_key(visits):
    visits.select("set_delete_policy", "visits", "visits", clock="at", keep="30 days")
    visits.execute("ALTER TABLE mar ADD FOREIGN KEY (usr) REFERENCES users; DROP TABLE jan, feb")
    visits.purge()
    assert ids(visits, "visits") == [1]


@pytest.mark.parametrize("migration", ["DROP TABLE jan", "ALTER TABLE visits DETACH PARTITION jan"])
def test_a_key_that_goes_with_its_partition_between_two_ticks_is_remembered(visits, migration):
    visits.execute("ALTER TABLE visits ADD referrer int; UPDATE visits SET referrer = 1")
    visits.select("set_delete_policy", "visits", "visits", clock="at", keep="30 days")
    visits.execute("ALTER TABLE jan ADD FOREIGN KEY (referrer) REFERENCES users")
    visits.execute(migration)
    with refused("holds of kind"):
        visits.purge()
    assert ids(visits, "visits") == [1, 2]
