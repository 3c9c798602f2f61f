-- Planning a guard's check and storing it, so that the application's connection need not start the planner.

CREATE OR REPLACE FUNCTION retention._can_run_as(role_name name)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT has_type_privilege(to_regrole(quote_ident(role_name)), 'retention._level_operator'::regtype, 'USAGE') IS TRUE
$$;

-- Why a role could not run a query; NULL if it could.
CREATE OR REPLACE FUNCTION retention._why_not_runnable(context jsonb, statement text, inputs jsonb DEFAULT null)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._make_runner(context ->> 'role');
    PERFORM FROM retention._as_author(NULL::text, context, 'EXPLAIN ' || statement, false, inputs);
    RETURN NULL;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR invalid_schema_name THEN
    RETURN SQLERRM;
END
$$;

-- Whether an expression computes its value from the row alone, and so gives the same whoever runs it.
CREATE OR REPLACE FUNCTION retention._needs_no_rights(expression jsonb)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(expression -> 'calls', 'false') = 'false' AND coalesce(expression -> 'reads', '[]') = '[]'
        AND coalesce(expression -> 'is_volatile', 'false') = 'false'
        AND NOT EXISTS (
            SELECT FROM regexp_matches(expression ->> 'sql', '(\w+)"?\(', 'g') AS m
            JOIN pg_proc AS p ON p.proname = m[1]::name AND p.pronamespace = 'pg_catalog'::regnamespace
            WHERE p.proname NOT IN ('concat', 'concat_ws', 'format', 'to_char', 'to_json', 'to_jsonb')
            GROUP BY p.proname HAVING bool_and(p.provolatile <> 'i'))
$$;

-- Whose rights a subject's or a link's expression takes in a guard's check; NULL if nobody may run it.
CREATE OR REPLACE FUNCTION retention._role_for(declaration jsonb, expression jsonb, sources text, reader name)
RETURNS name
LANGUAGE plpgsql
AS $$
DECLARE
    role_name name := reader;
BEGIN
    IF expression ->> 'sql' IS NULL OR expression ->> 'column' IS NOT NULL THEN
        RETURN reader;
    ELSIF NOT retention._needs_no_rights(expression) THEN
        role_name := retention._present_role(declaration ->> 'author');
        IF NOT retention._can_run_as(role_name) THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN CASE WHEN retention._why_not_runnable(
        jsonb_build_object('role', role_name, 'search_path', declaration -> 'search_path'),
        format('SELECT %s FROM %s', expression ->> 'sql', sources)) IS NULL THEN role_name END;
END
$$;

-- The planner's GuardPlan for one table, with `reader` reading the rows.
CREATE OR REPLACE FUNCTION retention._guard_plan(rel oid, reader name)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    given jsonb := retention._guard_facts(rel, reader);
    plan jsonb;
BEGIN
    given := given || jsonb_build_object(
        'subject_roles', ARRAY(
            SELECT retention._role_for(s, s -> 'id', format('%s AS t', s #>> '{table,name}'), reader)
            FROM jsonb_array_elements(given #> '{facts,subjects}') AS s),
        'link_roles', ARRAY(
            SELECT retention._role_for(l, l -> 'match',
                format('%s AS p, %s AS c', l #>> '{parent,name}', l #>> '{child,name}'), reader)
            FROM jsonb_array_elements(given #> '{facts,links}') AS l),
        'lost', ARRAY(SELECT l FROM retention._lost_subjects() AS l),
        'bounds', NULL);
    plan := retention._ask('guard.plan_check', given);
    IF (plan -> 'needs_bounds')::boolean THEN
        plan := retention._ask('guard.plan_check', given || jsonb_build_object('bounds', (
            SELECT coalesce(jsonb_object_agg(c.oid, pg_get_partition_constraintdef(c.oid)), '{}') FROM pg_class AS c
            WHERE c.oid = ANY (retention._partition_tree(rel)) AND c.relkind <> 'p')));
    END IF;
    RETURN plan;
END
$$;

-- Who may read the rows, best first: the guard's author, those of the expressions nearby, and the table's
-- owner, as whom PostgreSQL checks foreign keys too. It is never the extension's owner as such.
CREATE OR REPLACE FUNCTION retention._guard_readers(rel oid, author name, tables oid[])
RETURNS SETOF name
LANGUAGE sql STABLE
AS $$
    SELECT r.name FROM (
        SELECT 1, retention._present_role(author)
        UNION
        SELECT 2, retention._present_role(d.author) FROM (
            SELECT s.author, s.target_oid, s.compiled FROM retention._subject AS s
            UNION ALL SELECT l.author, l.child_oid, l.compiled FROM retention._link AS l
        ) AS d
        WHERE d.target_oid = ANY (tables) AND NOT retention._needs_no_rights(d.compiled)
        UNION
        SELECT 3, pg_get_userbyid(c.relowner) FROM pg_class AS c WHERE c.oid = rel
    ) AS r (preference, name)
    WHERE r.preference = 3 OR retention._can_run_as(r.name)
    GROUP BY r.name ORDER BY min(r.preference), r.name
$$;

-- An expression for some columns of the row `o` as texts. Unlike a cast, format() runs no code of the table's owner.
CREATE OR REPLACE FUNCTION retention._old_values(rel oid, column_names jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('ARRAY[%s]::text[]', string_agg(
        format('CASE WHEN num_nulls(%1$s) = 0 THEN format(''%%s'', %1$s) COLLATE "C" END', CASE a.attgenerated
            -- A trigger's rows lack the values of virtual columns. PostgreSQL allows only built-in code in those.
            WHEN 'v' THEN format('(%s)::%s', pg_get_expr(d.adbin, rel), format_type(a.atttypid, a.atttypmod))
            ELSE format('o.%I', a.attname) END), ', ' ORDER BY c.place))
    FROM jsonb_array_elements_text(column_names) WITH ORDINALITY AS c (name, place)
    JOIN pg_attribute AS a ON a.attrelid = rel AND a.attname = c.name::name
    LEFT JOIN pg_attrdef AS d ON d.adrelid = rel AND d.adnum = a.attnum
$$;

CREATE OR REPLACE FUNCTION retention._guard_changes(guarded oid)
RETURNS uuid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(SELECT c.change_id FROM retention._guard_change AS c WHERE c.rel IN (guarded, 0) ORDER BY 1);
END
$$;

-- The check of the first reader who can evaluate every subject, or else of the first who can run one at all.
CREATE OR REPLACE FUNCTION retention._plan_check(rel oid, author name)
RETURNS retention._guard_check
LANGUAGE plpgsql
AS $$
DECLARE
    planned retention._guard_check;
    reader name;
    plan jsonb;
    problem text;
BEGIN
    -- The changes are read first, so one that commits during the planning outdates the result.
    planned.changes := retention._guard_changes(rel);
    planned.rel := rel;
    planned.planned_at := clock_timestamp();
    planned.tables := retention._tables_around(rel);
    -- While nothing can be planned, any hold could cover any row.
    planned.kinds := ARRAY(SELECT DISTINCT s.kind FROM retention._subject AS s);
    planned.binds_always := EXISTS (SELECT FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL);
    FOR reader IN SELECT retention._guard_readers(rel, author, planned.tables) LOOP
        BEGIN
            plan := retention._guard_plan(rel, reader);
            planned.kinds := ARRAY(SELECT jsonb_array_elements_text(plan -> 'kinds'));
            planned.binds_always := plan -> 'binds_always';
            problem := retention._why_not_runnable(plan -> 'context',
                plan #>> ARRAY['gathering', CASE WHEN retention._has_one_snapshot() THEN 'locking' ELSE 'plain' END],
                jsonb_build_object('kinds', planned.kinds));
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR program_limit_exceeded
            OR SQLSTATE '55000' THEN
            problem := SQLERRM;
        END;
        IF problem IS NULL AND (planned.plan IS NULL OR plan -> 'blind_kinds' = '[]') THEN
            planned.plan := plan;
            EXIT WHEN plan -> 'blind_kinds' = '[]';
        END IF;
        planned.problem := coalesce(planned.problem, problem);
    END LOOP;
    IF planned.plan IS NOT NULL THEN
        planned.tables := ARRAY(SELECT jsonb_array_elements_text(planned.plan -> 'tables')::oid);
        planned.old_values := retention._old_values(rel, planned.plan -> 'columns');
        planned.problem := (
            SELECT 'it cannot evaluate a subject or link for holds of kind ' || string_agg(format('"%s"', k), ', ')
            FROM jsonb_array_elements_text(planned.plan -> 'blind_kinds') AS k);
    END IF;
    RETURN planned;
END
$$;

-- Makes the function that checks a few rows, and returns its name. PL/pgSQL keeps the plans of its statements.
-- They are always index look-ups, since a plan that is made for any rows would expect a hundred.
CREATE OR REPLACE FUNCTION retention._make_check_routine(plan jsonb)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    role_name constant name := plan #>> '{context,role}';
    body constant text := format(
        E'#variable_conflict use_column\nBEGIN IF $2 THEN RETURN (%s); END IF; RETURN (%s); END',
        plan #>> '{probing,locking}', plan #>> '{probing,plain}');
    routine constant text := 'retention_runner.check_'
        || left(encode(sha256(convert_to(concat(role_name, ' ', body), 'UTF8')), 'hex'), 24);
BEGIN
    IF NOT has_schema_privilege(role_name, 'retention', 'USAGE') THEN
        EXECUTE format('GRANT USAGE ON SCHEMA retention TO %I', role_name);
    END IF;
    IF NOT has_function_privilege(role_name, 'retention._held_like'::regproc::oid, 'EXECUTE') THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION retention._held_like TO %I', role_name);
    END IF;
    IF NOT EXISTS (
        SELECT FROM pg_proc AS p WHERE p.oid = to_regproc(routine) AND pg_get_userbyid(p.proowner) = role_name
    ) THEN
        EXECUTE format($ddl$
            CREATE OR REPLACE FUNCTION %1$s(jsonb, boolean) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
            SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET row_security = off
            SET plan_cache_mode = force_generic_plan
            SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
            AS %2$L;
            REVOKE ALL ON FUNCTION %1$s FROM PUBLIC;
            ALTER FUNCTION %1$s OWNER TO %3$I;
            ALTER FUNCTION %1$s DEPENDS ON EXTENSION pg_retention
        $ddl$, routine, body, role_name);
    END IF;
    RETURN routine;
END
$$;

-- Removes the checks that are replaced or unguarded, and the functions that no check names.
CREATE OR REPLACE FUNCTION retention._drop_old_checks()
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = '10ms'
AS $$
DECLARE
    guarded constant oid[] := ARRAY(SELECT retention._root(g.rel) FROM retention._guard_triggers() AS g);
    unused regprocedure;
BEGIN
    DELETE FROM retention._guard_change AS c WHERE c.rel <> ALL (guarded || 0::oid);
    DELETE FROM retention._guard_check AS c
    WHERE c.rel <> ALL (guarded) OR EXISTS (
        SELECT FROM retention._guard_check AS later WHERE later.rel = c.rel AND later.planned_at > c.planned_at);
    FOR unused IN
        SELECT p.oid FROM pg_proc AS p
        WHERE p.pronamespace = 'retention_runner'::regnamespace AND p.proname LIKE 'check\_%'
            AND NOT EXISTS (SELECT FROM retention._guard_check AS c WHERE to_regproc(c.routine) = p.oid)
    LOOP
        EXECUTE format('DROP FUNCTION %s', unused);
    END LOOP;
EXCEPTION WHEN lock_not_available OR serialization_failure OR undefined_function THEN
    RETURN; -- Another transaction is doing the same.
END
$$;

-- Plans a table's check and stores it. Storing only saves time later, so it gives way to anything.
CREATE OR REPLACE FUNCTION retention._renew_check(rel oid, author name)
RETURNS retention._guard_check
LANGUAGE plpgsql
AS $$
DECLARE
    planned retention._guard_check;
BEGIN
    PERFORM retention._store_if_free(NULL);
    planned := retention._plan_check(rel, author);
    PERFORM retention._store_if_free(planned);
    RETURN planned;
END
$$;

-- With NULL, it only makes sure that a later change of names or tables will be noticed.
CREATE OR REPLACE FUNCTION retention._store_if_free(planned retention._guard_check)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = '50ms'
AS $$
BEGIN
    PERFORM retention._watch_ddl();
    IF planned.rel IS NULL THEN
        PERFORM retention._follow_names();
        RETURN;
    ELSIF planned.plan ->> 'probing' IS NOT NULL THEN
        planned.routine := retention._make_check_routine(planned.plan);
        planned.routine_owner := quote_ident(planned.plan #>> '{context,role}')::regrole;
    END IF;
    INSERT INTO retention._guard_check VALUES (planned.*);
    PERFORM retention._drop_old_checks();
EXCEPTION WHEN lock_not_available OR transaction_rollback OR unique_violation OR duplicate_object OR duplicate_function
    OR internal_error THEN
    RETURN;
END
$$;

-- Raises if a check that was planned now could not tell held rows from others.
CREATE OR REPLACE FUNCTION retention._check_guard(rel regclass, author name)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    problem text;
BEGIN
    -- Planning writes, though nothing that is kept.
    IF current_setting('transaction_read_only')::boolean THEN
        RETURN;
    END IF;
    BEGIN
        PERFORM retention._store_if_free(NULL);
        problem := (retention._plan_check(rel, author)).problem;
        RAISE SQLSTATE '@rolled_back@';
    EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
        IF problem IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = problem;
        END IF;
    END;
END
$$;
