"""A parent takes a child's group along only if the group's own policy would remove it whole."""

import pytest
from outcomes import ago, ids, purge_as_planned


@pytest.fixture
def journal(db):
    db.execute(f"""CREATE TABLE jobs (id int PRIMARY KEY, at timestamptz DEFAULT {ago(40)});
        INSERT INTO jobs VALUES (1), (2);
        CREATE TABLE journal (job int, part int, at timestamptz) PARTITION BY LIST (part);
        CREATE TABLE journal_1 PARTITION OF journal FOR VALUES IN (1);
        CREATE TABLE journal_2 PARTITION OF journal FOR VALUES IN (2);
        ALTER TABLE journal_1 ADD FOREIGN KEY (job) REFERENCES jobs ON DELETE CASCADE;
        INSERT INTO journal VALUES (1, 1, {ago(40)})""")
    db.select("set_delete_policy", "jobs", "jobs", clock="at", keep="30 days")
    db.select("set_delete_policy", "journal", "journal", clock="at", keep="30 days", group_by="job")
    return db


def test_a_key_on_one_partition_does_not_tear_a_group_that_spans_two(journal):
    journal.execute("INSERT INTO journal VALUES (1, 2, now())")
    purge_as_planned(journal)
    assert (ids(journal, "jobs"), ids(journal, "journal", "part")) == ([1], [1, 2])


def test_a_key_on_every_partition_takes_the_group(journal):
    journal.execute(f"""ALTER TABLE journal_2
            ADD FOREIGN KEY (job) REFERENCES jobs ON DELETE CASCADE;
        INSERT INTO journal VALUES (1, 2, {ago(40)})""")
    assert purge_as_planned(journal)["jobs", "public.journal", "cascade"] == 2


def test_a_group_that_grew_after_the_plan_keeps_its_parent(journal):
    journal.execute("ALTER TABLE journal ADD FOREIGN KEY (job) REFERENCES jobs ON DELETE CASCADE")
    plan_id = journal.plan()[0].plan_id
    journal.execute(f"INSERT INTO journal VALUES (1, 2, {ago(50)})")
    journal.purge(plan_id=plan_id)
    assert (ids(journal, "jobs"), ids(journal, "journal", "part")) == ([1], [1, 2])
    purge_as_planned(journal)
    assert ids(journal, "jobs") == []
