"""No borrowed rights, from each role's side."""

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege
from running import NEW, OLD, always_due, count, create_table, declare, expiring, operator, role

from pg_retention.builder import SOURCES

LEVELS = ("operator", "holder", "auditor", "trimmer")
FOR_SUPERUSERS = {"grant_access", "revoke_access"}

# One use of each kind, and the levels that allow it.
USES = {
    "SELECT retention.set_delete_policy('e', 'events', clock => 'at', keep => '9 years')": {
        "operator"
    },
    "SELECT retention.configure(purge_interval => '1 year')": {"operator"},
    "SELECT retention.pause('incident'), retention.resume()": {"operator"},
    "CALL retention.purge(confirm => true)": {"operator"},
    "CALL retention.maintain()": {"operator"},
    "CALL retention.create_partitions()": {"operator"},
    "SELECT retention.drop_policy('e')": {"operator"},
    "SELECT retention.release_hold(retention.place_hold('user', '1', 'a', 'me'), 'b', 'me')": {
        "operator",
        "holder",
    },
    "SELECT * FROM retention.holds": {"operator", "holder", "auditor"},
    "SELECT * FROM retention.plan()": {"operator", "auditor"},
    "SELECT * FROM retention.status": {"operator", "auditor"},
    "SELECT * FROM retention.audit": {"operator", "auditor"},
    "SELECT * FROM retention.audit_of('user', '1')": {"operator", "auditor"},
    "SELECT * FROM retention.verify_audit()": {"operator", "auditor"},
    "SELECT retention.trim_versions('newest', '1')": {"operator", "trimmer"},
    "SELECT retention.configure(system_log => 'server')": set(),
    "SELECT retention.grant_access(current_user, 'operator')": set(),
    "SELECT * FROM retention._audit": set(),
    "DELETE FROM retention.holds": set(),
    "DELETE FROM retention._hold": set(),
    "SELECT retention._python('logreading.find', '{\"paths\": []}')": set(),
}


def allows(session, statement):
    try:
        session.execute(statement)
    except InsufficientPrivilege:
        return False
    return True


def usable(db, role_name):
    return set(
        db.column(
            "SELECT proname FROM pg_proc WHERE pronamespace = 'retention'::regnamespace"
            " AND has_function_privilege(%s, oid, 'EXECUTE') UNION"
            " SELECT relname FROM pg_class WHERE relnamespace = 'retention'::regnamespace"
            " AND relkind <> 'c'"
            " AND has_table_privilege(%s, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')",
            role_name,
            role_name,
        )
    )


@pytest.mark.parametrize("level", [*LEVELS, None])
def test_a_level_allows_its_own_uses_and_no_others(db, level):
    expiring(db)
    db.select("set_delete_policy", "newest", "events", keep_newest=2, per="user_id", order_by="id")
    session = role(db, *[level] if level else [])
    db.execute(f"GRANT ALL ON events TO {session.role}")
    assert [use for use in USES if allows(session, use)] == [
        use for use, levels in USES.items() if level in levels
    ]


def test_every_public_object_belongs_to_a_level(db):
    public = {name for name in usable(db, "postgres") if not name.startswith("_")}
    assert public - usable(db, role(db, *LEVELS).role) == FOR_SUPERUSERS


@pytest.mark.parametrize("level", ["operator", "holder", "auditor"])
def test_a_level_can_read_each_view_that_it_is_given(db, level):
    expiring(db)
    db.purge()
    session = role(db, level)
    views = session.column(
        "SELECT table_name FROM information_schema.views WHERE table_schema = 'retention'"
    )
    assert "holds" in views
    assert [v for v in views if not allows(session, f"SELECT * FROM retention.{v}")] == []


def test_public_may_use_nothing(db):
    assert usable(db, "public") == set()


def test_default_privileges_do_not_open_the_extension(db):
    app = role(db).role
    db.execute("DROP EXTENSION pg_retention")
    for kind in ("TABLES", "FUNCTIONS", "TYPES", "SEQUENCES", "SCHEMAS"):
        db.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {app}")
    db.execute("CREATE EXTENSION pg_retention")
    assert usable(db, app) == set()
    assert db.rows("SELECT * FROM retention.access") == []
    assert not db.value("SELECT has_schema_privilege(%s, 'retention_runner', 'USAGE')", app)


def test_every_definer_pins_its_search_path(db):
    assert not db.column(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'retention'::regnamespace AND prosecdef"
        " AND 'search_path=pg_catalog, pg_temp' <> ALL (coalesce(proconfig, '{}'))"
    )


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


def test_an_operator_cannot_pass_for_another_role(db):
    with pytest.raises(psycopg.errors.CheckViolation):
        operator(db).select("_configure", {"system_log": "server"}, None, None, "postgres")


def test_revoking_a_level_leaves_the_others_whole(db):
    both, holder = role(db, "operator", "holder"), role(db, "holder")
    db.select("revoke_access", both.role, "operator")
    assert usable(db, both.role) == usable(db, holder.role)
    db.select("revoke_access", both.role, "holder")
    assert usable(db, both.role) == set()
    assert db.rows("SELECT * FROM retention.access") == [(holder.role, "holder")]


def test_an_update_gives_each_level_its_new_routines(db):
    auditor, holder = role(db, "auditor"), role(db, "holder")
    db.execute("CREATE FUNCTION retention.plan(new_form point) RETURNS int LANGUAGE sql RETURN 1")
    db.execute((SOURCES / "sql" / "privileges.sql").read_text())
    assert allows(auditor, "SELECT retention.plan(point(0, 0))")
    assert not allows(holder, "SELECT retention.plan(point(0, 0))")


def test_an_unknown_role_or_level_is_refused(db):
    with pytest.raises(psycopg.errors.UndefinedObject):
        db.select("grant_access", "public", "auditor")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="operator, holder"):
        db.select("grant_access", "postgres", "admin")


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
