-- What each level may do, and that nobody else may do anything.
BEGIN;
SELECT plan(17);

CREATE TABLE events (id int PRIMARY KEY, user_id bigint, at timestamptz);

-- Each of these roles has the level of its name, except "stranger".
CREATE TEMPORARY TABLE person AS
SELECT
    l.level,
    'tap_' || l.level AS role
FROM unnest('{operator, holder, eraser, auditor, trimmer, stranger}'::text[]) AS l (level);

DO $$
DECLARE
    p person;
BEGIN
    FOR p IN TABLE person LOOP
        EXECUTE format('CREATE ROLE %1$I; GRANT ALL ON events TO %1$I', p.role);
        PERFORM retention.grant_access(p.role, p.level) WHERE p.level <> 'stranger';
    END LOOP;
    CREATE ROLE tap_everything;
    PERFORM retention.grant_access('tap_everything', level) FROM person WHERE level <> 'stranger';
    PERFORM retention.set_subject('events', 'user', 'user_id');
    PERFORM retention.set_delete_policy('old', 'events', clock => 'at', keep => '30 days');
    PERFORM retention.set_delete_policy('newest', 'events', keep_newest => 2, per => 'user_id', order_by => 'id');
    PERFORM retention.place_hold('user', '7', 'case', 'legal');
    PERFORM retention.set_erasure_rule('events', 'user', 'delete');
    PERFORM retention.request_erasure('user', '8', 'DSR-1', 'privacy');
END
$$;

-- Runs a statement as a role, and takes back what it did. Any error but a lack of rights fails the script.
CREATE FUNCTION pg_temp.allows(role text, statement text)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM set_config('role', role, true);
    EXECUTE statement;
    RAISE SQLSTATE 'UNDO0';
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN RETURN true;
    WHEN insufficient_privilege THEN RETURN false;
END
$$;

CREATE FUNCTION pg_temp.usable(role text)
RETURNS SETOF name
LANGUAGE sql
AS $$
    SELECT proname FROM pg_proc
    WHERE pronamespace = 'retention'::regnamespace AND has_function_privilege(role, oid, 'EXECUTE')
    UNION
    SELECT relname FROM pg_class
    WHERE relnamespace = 'retention'::regnamespace AND relkind <> 'c'
        AND has_table_privilege(role, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')
$$;

-- One use of each kind, and the levels that allow it.
CREATE TEMPORARY TABLE usage (levels text[], statement text);
INSERT INTO usage VALUES
('{operator}', $$SELECT retention.set_delete_policy('e', 'events', clock => 'at', keep => '9 years')$$),
('{operator}', $$SELECT retention.configure(purge_interval => '1 year')$$),
('{operator}', $$SELECT retention.pause('incident'), retention.resume()$$),
('{operator}', $$SELECT retention.drop_policy('old')$$),
('{operator, holder}', $$SELECT retention.release_hold(retention.place_hold('user', '1', 'a', 'me'), 'b', 'me')$$),
('{operator}', $$SELECT retention.set_erasure_rule('events', 'user', 'keep', reason => 'tax')$$),
('{operator}', $$SELECT retention.drop_erasure_rule('events', 'user')$$),
('{operator}', $$CALL retention.erase(dry_run => true)$$),
('{operator, eraser}', $$SELECT retention.request_erasure('user', '1', 'DSR-2', 'me', grace => '1 day')$$),
('{operator, eraser}', $$SELECT retention.cancel_erasure(1, 'withdrawn', 'me')$$),
('{operator, eraser, auditor}', $$SELECT * FROM retention.plan_erasure('user', '1')$$),
('{operator, eraser, auditor}', $$SELECT * FROM retention.erasures$$),
('{operator, eraser, auditor}', $$SELECT retention.receipt('user', '8')$$),
('{}', $$SELECT * FROM retention._erasure_key$$),
('{operator, holder, auditor}', $$SELECT * FROM retention.holds$$),
('{operator, holder, eraser, auditor}', $$SELECT * FROM retention.subjects$$),
('{operator, auditor}', $$SELECT * FROM retention.plan()$$),
('{operator, auditor}', $$SELECT * FROM retention.status$$),
('{operator, auditor}', $$SELECT * FROM retention.audit$$),
('{operator, auditor}', $$SELECT * FROM retention.audit_of('user', '1')$$),
('{operator, auditor}', $$SELECT * FROM retention.verify_audit()$$),
('{operator, trimmer}', $$SELECT retention.trim_versions('newest', '1')$$),
('{}', $$SELECT retention.configure(system_log => 'server')$$),
('{}', $$SELECT retention.grant_access(current_user, 'operator')$$),
('{}', $$SELECT * FROM retention._audit$$),
('{}', $$DELETE FROM retention.holds$$),
('{}', $$DELETE FROM retention._hold$$),
('{}', $$SELECT retention._python('verify.find_logs', '{"paths": []}')$$);

SELECT
    is_empty(
        format($$SELECT statement FROM usage WHERE pg_temp.allows(%L, statement) <> (%L = ANY (levels))$$, role, level),
        level || ': may make its own uses and no others'
    )
FROM person;

SELECT set_eq(
    $$SELECT name FROM pg_temp.usable(current_user) AS name WHERE name !~ '^_'
      EXCEPT SELECT pg_temp.usable('tap_everything')$$,
    ARRAY['grant_access', 'revoke_access'],
    'every public routine and view belongs to a level, but those for superusers'
);
SELECT is_empty(
    $$SELECT p.level, v.viewname FROM person AS p, pg_views AS v
      WHERE v.schemaname = 'retention' AND v.viewname IN (SELECT pg_temp.usable(p.role))
          AND NOT pg_temp.allows(p.role, 'SELECT * FROM retention.' || v.viewname)$$,
    'a level can read each view that it is given'
);
SELECT is_empty($$SELECT pg_temp.usable('public')$$, 'PUBLIC may use nothing');
SELECT throws_ok(
    $$SELECT pg_temp.allows(
        'tap_operator', 'SELECT retention._configure(''{"system_log": "server"}'', NULL, NULL, ''postgres'')')$$,
    '23514', null, 'an operator cannot pass for another role'
);
SELECT throws_ok($$SELECT retention.grant_access('public', 'auditor')$$, '42704', null, 'an unknown role is refused');
SELECT throws_like(
    $$SELECT retention.grant_access('postgres', 'admin')$$, 'there is no level "admin"', 'so is an unknown level'
);

DO $$
BEGIN
    PERFORM retention.revoke_access('tap_everything', unnest('{operator, eraser, auditor, trimmer}'::text[]));
END
$$;
SELECT set_eq(
    $$SELECT pg_temp.usable('tap_everything')$$, $$SELECT pg_temp.usable('tap_holder')$$,
    'revoking a level leaves the others whole'
);
DO $$ BEGIN PERFORM retention.revoke_access('tap_everything', 'holder'); END $$;
SELECT is_empty(
    $$SELECT pg_temp.usable('tap_everything')
      UNION ALL SELECT level FROM retention.access WHERE role = 'tap_everything'$$,
    'revoking the last level leaves nothing'
);

DO $$
BEGIN
    SET LOCAL pg_retention.allow_drop = on;
    DROP EXTENSION pg_retention;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO tap_stranger;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO tap_stranger;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TYPES TO tap_stranger;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO tap_stranger;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO tap_stranger;
    CREATE EXTENSION pg_retention;
END
$$;
SELECT is_empty($$SELECT pg_temp.usable('tap_stranger')$$, 'default privileges open no routine or table');
SELECT is_empty($$SELECT * FROM retention.access$$, 'default privileges give no level');
SELECT ok(NOT has_schema_privilege('tap_stranger', 'retention_runner', 'USAGE'), 'nor do they open the runners');

SELECT finish();
ROLLBACK;
