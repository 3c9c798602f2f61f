"""What must hold of a policy that reaches a table whose rows are stored elsewhere."""

import psycopg
import pytest


def refused(reason):
    return pytest.raises(psycopg.errors.FeatureNotSupported, match=reason)


def assert_stopped(db, policy, reason, *tables):
    """The policy was declared before the table changed its nature."""

    def counts():
        return [db.value(f"SELECT count(*) FROM {table}") for table in tables]

    before = counts()
    with pytest.raises(psycopg.Error, match=policy):
        db.purge(policies=[policy])
    assert counts() == before and all(before)
    assert not [key for key in db.audited() if key[0] == policy]
    (status,) = db.rows("SELECT state, problem FROM retention.status WHERE policy = %s", policy)
    assert status.state == "broken" and reason in status.problem
    planned = db.plan(policies=[policy])
    assert not any(row.affected for row in planned) and reason in planned[0].note
