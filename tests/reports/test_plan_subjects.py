"""The plan can list each candidate, with the time it counts from and when it became eligible."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest

JANUARY = datetime(2020, 1, 10, tzinfo=UTC)


@pytest.fixture
def journal(db):
    db.execute("""
        CREATE TABLE journal (op text, at timestamptz);
        INSERT INTO journal VALUES ('a', '2020-01-01Z'), ('a', '2020-01-10Z'), ('b', '2020-02-01Z'),
            ('live', '2020-01-01Z'), ('live', now() - interval '10 days');
        SELECT retention.set_delete_policy('journal', 'journal', clock => 'at', keep => '30 days',
                                           group_by => 'op')""")
    return db


def ids(db, **named):
    return [row.subject_id for row in db.select("plan_subjects", "journal", **named)]


def test_candidates_are_listed_with_their_times_and_nothing_is_written(journal):
    journal.select("set_subject", "journal", "operation", "op")
    journal.execute("SET default_transaction_read_only = on")
    first, second = journal.select("plan_subjects", "journal")
    eligible = JANUARY + timedelta(days=30)
    assert first == ("journal", "public.journal", "operation", "a", 2, JANUARY, eligible)
    assert first.affected + second.affected == sum(journal.planned().values())


def test_a_held_subject_is_no_candidate_until_it_is_released(journal):
    journal.select("set_subject", "journal", "operation", "op")
    hold = journal.hold("operation", "a")
    assert ids(journal) == ["b"]
    journal.release(hold)
    assert ids(journal) == ["a", "b"]


def test_overrides_and_a_later_time_apply(journal):
    rows = journal.select("plan_subjects", "journal", keep={"journal": "7 days"})
    assert [row.subject_id for row in rows] == ["a", "b", "live"]
    assert rows[0].eligible_at == JANUARY + timedelta(days=7)
    assert "live" in ids(journal, as_of=datetime.now(UTC) + timedelta(days=21))


def test_ids_that_are_kept_out_of_the_audit_are_not_listed(journal):
    journal.select("set_subject", "journal", "operation", "op", audit=False)
    assert ids(journal) == [None]


def test_an_unknown_policy_is_refused(journal):
    with pytest.raises(psycopg.errors.UndefinedObject):
        journal.select("plan_subjects", "jornal")
