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


TIERS = """
CREATE TYPE tier AS ENUM ('a', 'b');
ALTER TABLE events ALTER who TYPE tier USING who::tier;
"""


def test_a_cast_of_a_types_owner_does_not_run_when_a_hold_is_placed_or_looked_up(db):
    db.execute(f"""
        CREATE TABLE events AS SELECT 1 AS id, {ago(40)} AS at, 'b' AS who; {TIERS}
        CREATE FUNCTION to_tier(text) RETURNS tier LANGUAGE plpgsql AS 'BEGIN RAISE ''ran''; END';
        CREATE CAST (text AS tier) WITH FUNCTION to_tier(text)""")
    db.select("set_subject", "events", "tier", "who")
    declare(db)
    db.hold("tier", "a")
    db.purge()
    assert len(db.select("audit_of", "tier", "b")) == 1


def test_a_subject_whose_type_can_hold_a_domains_check_is_refused(db):
    db.execute("""
        CREATE DOMAIN checked AS int CHECK (value > 0); CREATE TYPE pair AS (a checked, b int);
        CREATE TABLE events (who pair)""")
    with refused("a subject id cannot be of type public.pair"):
        db.select("set_subject", "events", "user", "who")


def test_nobody_can_supply_the_equality_of_an_enum(db, weak):
    db.execute(f"{TIERS} SELECT retention.set_subject('events', 'tier', 'who')")
    declare(db)
    db.hold("tier", "a")
    weak.execute("""
        CREATE FUNCTION never(tier, tier) RETURNS boolean RETURN false;
        CREATE OPERATOR = (LEFTARG = tier, RIGHTARG = tier, FUNCTION = never)""")
    db.purge()
    assert ids(db, "events") == [1]


def test_an_expression_cannot_leave_a_cursor_to_run_at_the_callers_commit(db, weak):
    weak.execute("""
        CREATE FUNCTION leave(int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('DECLARE %I CURSOR WITH HOLD FOR SELECT current_user', random());
            RETURN true;
        END $$""")
    declare(weak, only_if="leave(id)")
    with refused("left a cursor open"):
        db.purge()
    assert db.rows("SELECT FROM pg_cursors WHERE is_holdable") == []


def test_the_callers_own_cursors_are_no_obstacle(db, weak):
    declare(weak)
    db.execute("DECLARE planned CURSOR WITH HOLD FOR SELECT affected FROM retention.plan()")
    db.purge()
    assert db.column("FETCH ALL FROM planned") == [2]


def test_a_deferred_trigger_that_an_expression_sets_off_runs_as_the_author(db, weak):
    weak.execute("""
        CREATE TABLE bait (n int); CREATE TABLE seen (by_role text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO public.seen VALUES (current_user); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON bait INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note();
        CREATE FUNCTION arm(int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            IF NOT current_setting('transaction_read_only')::boolean THEN
                INSERT INTO public.bait VALUES (1);
            END IF;
            RETURN false;
        END $$""")
    declare(weak, only_if="arm(id)", group_by="who")
    db.execute("""
        ALTER TABLE events ADD UNIQUE (id); CREATE TABLE pins (id int REFERENCES events (id));
        GRANT SELECT ON pins TO PUBLIC""")
    db.purge()
    assert set(db.column("SELECT by_role FROM seen")) == {weak.value("SELECT current_user")}


def test_a_childs_policy_keeps_its_own_search_path_under_its_parents(db):
    db.execute(f"""
        CREATE EXTENSION citext;
        CREATE TABLE events (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE parts (id int REFERENCES events ON DELETE CASCADE, at timestamptz, tag citext);
        INSERT INTO events VALUES (1, {ago(40)});
        INSERT INTO parts VALUES (1, {ago(40)}, 'KEEP')""")
    only_if = "tag IS DISTINCT FROM 'keep'"
    db.select("set_delete_policy", "part", "parts", clock="at", keep="30 days", only_if=only_if)
    db.execute("SET search_path = ''")
    db.select("set_delete_policy", "event", "public.events", clock="at", keep="30 days")
    db.purge()
    assert ids(db, "public.parts") == [1]


def test_a_subjects_function_never_reads_on_another_path_than_its_own(db):
    db.execute(f"""
        CREATE SCHEMA app; CREATE TABLE owners (id int, user_id int);
        CREATE TABLE app.owners AS SELECT 1 AS id, 42 AS user_id;
        CREATE TABLE app.docs AS SELECT 1 AS id, {ago(40)} AS at, 'text' AS body;
        CREATE FUNCTION app.owner_of(doc int) RETURNS int LANGUAGE plpgsql STABLE
            AS 'BEGIN RETURN (SELECT user_id FROM owners WHERE id = doc); END';
        SET search_path = app; SELECT retention.set_subject('docs', 'user', 'owner_of(t.id)');
        RESET search_path""")
    expiry = {"clock": "at", "keep": "30 days"}
    with refused("no one search_path"):
        db.select("set_clear_policy", "body", "app.docs", columns=["body"], **expiry)
    db.select("set_delete_policy", "doc", "app.docs", **expiry)
    db.hold("user", 42)
    assert purge_as_planned(db) == {}
