"""No borrowed rights, where it takes a commit. The rest is in pgtap/rights.sql."""

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege
from running import NEW, OLD, always_due, count, create_table, declare, expiring, operator, role

from pg_retention.builder import SOURCES

LEVELS = ("operator", "holder", "auditor", "trimmer")
PROCEDURES = (
    "CALL retention.purge(confirm => true)",
    "CALL retention.maintain()",
    "CALL retention.create_partitions()",
)


def allows(session, statement):
    try:
        session.execute(statement)
    except InsufficientPrivilege:
        return False
    return True


@pytest.mark.parametrize("level", [*LEVELS, None])
def test_only_an_operator_may_call_the_procedures(db, level):
    expiring(db)
    session = role(db, *[level] if level else [])
    db.execute(f"GRANT ALL ON events TO {session.role}")
    assert {allows(session, call) for call in PROCEDURES} == {level == "operator"}
    assert count(db) == (NEW if level == "operator" else OLD + NEW)
    if level in ("operator", "auditor"):
        db.purge()
        for report in ("audit", "runs", "run_policies", "audit_by_day", "verify_audit()"):
            assert allows(session, f"SELECT * FROM retention.{report}")


def test_an_operator_works_with_no_superuser_and_is_named_in_the_audit(db):
    db.execute(f"REVOKE TEMPORARY ON DATABASE {db.name} FROM PUBLIC")
    session = operator(db)
    expiring(session)
    always_due(session)
    session.call("maintain")
    assert count(session) == NEW
    assert set(session.column("SELECT db_user FROM retention.audit")) == {session.role}


def test_an_operator_cannot_purge_a_table_that_it_may_not_delete_from(db):
    create_table(db)
    session = operator(db)
    db.execute(f"GRANT SELECT ON events TO {session.role}")
    with pytest.raises(psycopg.Error):
        declare(session)
        session.purge()
    assert count(db) == OLD + NEW


def test_a_policy_keeps_its_authors_rights_when_a_superuser_runs_it(db):
    author = operator(db)
    create_table(author)
    author.execute(
        "CREATE FUNCTION is_author() RETURNS boolean STABLE LANGUAGE sql"
        f" RETURN current_user = '{author.role}'"
    )
    author.select("set_delete_policy", "e", "events", clock="at", keep="1d", only_if="is_author()")
    assert sum(db.planned().values()) == OLD
    db.purge()
    assert count(db) == NEW


def test_a_policy_stops_when_its_author_loses_the_right_to_delete(db):
    create_table(db)
    author = operator(db)
    db.execute(f"GRANT ALL ON events TO {author.role}")
    declare(author)
    db.execute(f"REVOKE DELETE ON events FROM {author.role}")
    with pytest.raises(psycopg.Error):
        db.purge()
    assert count(db) == OLD + NEW


def test_an_update_gives_each_level_its_new_routines(db):
    auditor, holder = role(db, "auditor"), role(db, "holder")
    db.execute("CREATE FUNCTION retention.plan(new_form point) RETURNS int LANGUAGE sql RETURN 1")
    db.execute((SOURCES / "sql" / "privileges.sql").read_text())
    assert allows(auditor, "SELECT retention.plan(point(0, 0))")
    assert not allows(holder, "SELECT retention.plan(point(0, 0))")


def test_the_policies_of_a_former_operator_stop_until_another_declares_them(db):
    former, successor = operator(db), operator(db)
    expiring(former)
    db.execute(f"GRANT ALL ON events TO {successor.role}")
    db.select("revoke_access", former.role, "operator")
    assert "still the author" in db.notices[-1]
    with pytest.raises(psycopg.Error, match="broken"):
        successor.purge()
    assert count(db) == OLD + NEW
    declare(successor)
    db.execute(f"ALTER TABLE events OWNER TO postgres; DROP OWNED BY {former.role}")
    db.execute(f"DROP ROLE {former.role}")
    successor.purge()
    assert count(db) == NEW
