"""Assertions shared by the tests of what a purge leaves."""

from collections import Counter
from contextlib import contextmanager

import psycopg
import pytest


def ago(days):
    return f"now() - interval '{days} days'"


def ids(db, table, column="id"):
    return db.column(f"SELECT {column} FROM {table} ORDER BY 1")


def own_row(db, policy, **named):
    """The plan's row for a policy's own table."""
    return next(row for row in db.plan(**named) if row.policy == policy)


def purge_as_planned(db, **named):
    """Purge, and check that the plan, the audit and the rows that really went all agree."""
    planned = db.planned(**{k: v for k, v in named.items() if k in ("policies", "keep")})
    removed = Counter()
    for (_, target, action), count in planned.items():
        removed[target] += count if action in ("delete", "cascade", "drop_partition") else 0

    def sizes():
        return Counter({table: db.value(f"SELECT count(*) FROM {table}") for table in removed})

    audited_before, before = Counter(db.audited()), sizes()
    db.purge(**named)
    assert Counter(db.audited()) - audited_before == Counter(planned)
    assert before - sizes() == +removed
    return planned


@contextmanager
def refused(message, hint=""):
    with pytest.raises(psycopg.Error) as caught:
        yield
    diagnostics = caught.value.diag
    assert message in diagnostics.message_primary
    assert hint in (diagnostics.message_hint or "")
    assert "Traceback" not in str(caught.value)
