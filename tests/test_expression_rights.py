"""Whose rights a stored expression runs with, when several roles have declared things."""

import pytest
from outcomes import ago, ids, purge_as_planned, refused


@pytest.fixture
def weak(db):
    """An operator who may work on `events`, and may not touch `secrets`."""
    role = f"weak_{db.name}"
    db.execute(f"""CREATE ROLE {role} LOGIN;
        CREATE TABLE events (id int, at timestamptz DEFAULT {ago(40)}, who varchar);
        INSERT INTO events (id, who) VALUES (1, 'a'), (2, 'b');
        CREATE TABLE secrets (seen_by text);
        GRANT ALL ON events TO {role}; GRANT CREATE ON SCHEMA public TO {role}""")
    db.select("grant_access", role, "operator")
    return db.session(role)


def declare(db, **more):
    db.select("set_delete_policy", "p", "events", clock="at", keep="30 days", **more)


def test_a_weaker_roles_subject_lowers_the_rights_of_a_superusers_policy(db, weak):
    declare(db)
    weak.select("set_subject", "events", "runner", "current_user::text || t.who")
    purge_as_planned(db)
    role = weak.value("SELECT current_user")
    assert ids(db, "retention.audit", "subject_id") == [f"{role}a", f"{role}b"]


def test_a_weaker_role_cannot_link_a_table_that_it_may_not_delete_from(db, weak):
    declare(db)
    db.execute("GRANT SELECT ON secrets TO PUBLIC")
    with refused("permission denied for table secrets"):
        weak.select("set_link", "events", "secrets", "delete", match="c.seen_by = p.who")


def test_a_weaker_role_cannot_put_a_column_that_it_may_not_read_in_the_audit(weak):
    with refused("permission denied for table secrets"):
        weak.select("set_subject", "secrets", "user", "seen_by")


def test_a_declaration_that_would_stop_another_roles_policy_is_refused(db, weak):
    declare(db, only_if="NOT EXISTS (SELECT FROM secrets)")
    with refused('would stop policy "p"'):
        weak.select("set_subject", "events", "user", "lower(who)")


def test_an_expression_cannot_steer_the_code_that_called_it(db, weak):
    declare(weak, only_if="set_config('search_path', 'public, pg_catalog', false) <> ''")
    with refused('policy "p"'):
        db.purge()
    assert ids(db, "events") == [1, 2]
    assert db.value("SHOW search_path") == '"$user", public'


def test_an_overload_on_the_authors_search_path_is_not_called(db, weak):
    db.select("set_subject", "events", "user", "who")
    declare(db)
    db.hold("user", "a")
    weak.execute("""CREATE FUNCTION never(varchar, varchar) RETURNS boolean RETURN false;
        CREATE OPERATOR = (LEFTARG = varchar, RIGHTARG = varchar, FUNCTION = never)""")
    db.purge()
    assert ids(db, "events") == [1]


def test_a_function_in_an_expression_still_finds_its_tables(db, weak):
    db.execute("""CREATE FUNCTION is_unseen(text) RETURNS boolean LANGUAGE sql STABLE
        AS 'SELECT NOT EXISTS (SELECT FROM secrets WHERE seen_by = $1)';
        INSERT INTO secrets VALUES ('b')""")
    declare(db, only_if="is_unseen(who)")
    purge_as_planned(db)
    assert ids(db, "events") == [2]
