-- Storing a guard's check, so that the application's connection need not start the planner.

-- Makes the function that checks a few rows, and returns its name. PL/pgSQL keeps the plans of its statements.
-- Its arguments are the planner's $1, whether to lock owners, and whether the rows were updated.
-- The statements are always index look-ups, since a plan that is made for any rows would expect a hundred.
CREATE OR REPLACE FUNCTION retention._make_check_routine(plan jsonb, volatility text)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    role_name constant name := retention._acting_role(plan #>> '{context,role}');
    body constant text := format(
        E'#variable_conflict use_column\nBEGIN CASE WHEN $2 AND $3 THEN RETURN (%s); WHEN $3 THEN RETURN (%s);'
        ' WHEN $2 THEN RETURN (%s); ELSE RETURN (%s); END CASE; END',
        plan #>> '{probing,locking_update}', plan #>> '{probing,plain_update}',
        plan #>> '{probing,locking}', plan #>> '{probing,plain}');
    routine constant text := 'retention_runner.check_'
        || left(encode(sha256(convert_to(concat_ws(' ', role_name, volatility, body), 'UTF8')), 'hex'), 24);
BEGIN
    IF NOT has_schema_privilege(role_name, 'retention', 'USAGE') THEN
        EXECUTE format('GRANT USAGE ON SCHEMA retention TO %I', role_name);
    END IF;
    IF NOT has_function_privilege(role_name, 'retention._held_like'::regproc::oid, 'EXECUTE') THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION retention._held_like TO %I', role_name);
    END IF;
    IF NOT EXISTS (
        SELECT FROM pg_proc AS p
        WHERE p.oid = to_regproc(routine) AND pg_get_userbyid(p.proowner) = role_name
    ) THEN
        EXECUTE format($ddl$
            CREATE OR REPLACE FUNCTION %1$s(jsonb, boolean, boolean) RETURNS boolean
            LANGUAGE plpgsql %3$s SECURITY DEFINER
            SET search_path = pg_catalog, pg_temp SET row_security = off
            SET timezone = 'UTC' SET datestyle = 'ISO, MDY' SET intervalstyle = 'postgres' SET extra_float_digits = 1
            SET plan_cache_mode = force_generic_plan
            SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
            AS %2$L;
            REVOKE ALL ON FUNCTION %1$s FROM PUBLIC
        $ddl$, routine, body, volatility);
        PERFORM retention._give_function(routine, role_name);
    END IF;
    RETURN routine;
EXCEPTION WHEN insufficient_privilege THEN
    -- In the managed form the application cannot make it. The slower statements serve until the next tick.
    RETURN NULL;
END
$$;

-- Removes the checks that are replaced or unguarded, and the functions that no check names.
CREATE OR REPLACE FUNCTION retention._drop_old_checks()
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = '10ms'
AS $$
DECLARE
    guarded constant oid[] := ARRAY(SELECT g.rel FROM retention._guarded_tables() AS g);
    unused regprocedure;
BEGIN
    DELETE FROM retention._guard_change AS c WHERE c.rel <> ALL (guarded || 0::oid);
    DELETE FROM retention._guard_check AS c
    WHERE c.check_id NOT IN (
        SELECT DISTINCT ON (s.rel) s.check_id FROM retention._stored_checks() AS s
        WHERE s.rel = ANY (guarded) ORDER BY s.rel, s.is_from_here DESC, s.planned_at DESC);
    FOR unused IN
        SELECT p.oid FROM pg_proc AS p
        WHERE p.pronamespace = 'retention_runner'::regnamespace AND p.proname LIKE 'check\_%'
            AND 'retention_runner.' || p.proname NOT IN (
                SELECT r.name FROM retention._guard_check AS c, unnest(ARRAY[c.routine, c.stable_routine]) AS r (name)
                WHERE r.name IS NOT NULL)
    LOOP
        EXECUTE format('DROP FUNCTION %s', unused);
    END LOOP;
EXCEPTION WHEN lock_not_available OR serialization_failure OR undefined_function THEN
    RETURN; -- Another transaction is doing the same.
END
$$;

-- Makes sure that a later change of names or tables will be noticed, unless another transaction is doing so.
CREATE OR REPLACE FUNCTION retention._start_watching()
RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = '50ms'
AS $$
BEGIN
    -- Whatever we stored now could be in the way of a row or a function that the dump has yet to bring.
    IF retention._is_restoring() THEN
        RETURN false;
    END IF;
    PERFORM retention._follow_names();
    RETURN true;
EXCEPTION WHEN lock_not_available OR transaction_rollback OR unique_violation THEN
    RETURN false;
END
$$;

-- Storing only saves time later, so it gives way to any transaction that is doing the same.
CREATE OR REPLACE FUNCTION retention._store_check(planned retention._guard_check)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = '50ms'
AS $$
BEGIN
    -- The function looks at no definition, so it would not notice that a replaced one is back.
    IF planned.plan ->> 'probing' IS NOT NULL AND planned.new_reasons IS NULL AND planned.problem IS NULL THEN
        planned.routine := retention._make_check_routine(planned.plan, 'VOLATILE');
        planned.routine_owner := quote_ident(retention._acting_role(planned.plan #>> '{context,role}'))::regrole;
        IF (planned.plan -> 'has_subqueries')::boolean THEN
            planned.stable_routine := retention._make_check_routine(planned.plan, 'STABLE');
        END IF;
    END IF;
    -- A crash or a restore leaves no changes, and must not leave a check that seems current.
    IF planned.changes = '{}' THEN
        planned.changes := ARRAY[gen_random_uuid()];
        INSERT INTO retention._guard_change VALUES (planned.rel, planned.changes[1], false);
    END IF;
    INSERT INTO retention._guard_check VALUES (planned.*);
    PERFORM retention._drop_old_checks();
-- Two grants on one object at the same time give an internal error.
EXCEPTION WHEN lock_not_available OR transaction_rollback OR unique_violation OR duplicate_function
    OR internal_error THEN
    RETURN;
END
$$;

-- Without a planner, or where `may_refit` and that loses nothing, the last plan is made to fit instead.
CREATE OR REPLACE FUNCTION retention._renew_check(rel oid, author name, may_refit boolean DEFAULT false)
RETURNS retention._guard_check
LANGUAGE plpgsql
AS $$
DECLARE
    is_watched constant boolean := retention._start_watching();
    planned retention._guard_check;
BEGIN
    IF may_refit OR NOT retention._has_planner() THEN
        planned := retention._refit_check(rel, author, only_if_exact => retention._has_planner());
    END IF;
    IF planned.rel IS NULL THEN
        planned := retention._plan_check(rel, author);
    END IF;
    IF is_watched THEN
        -- With no event trigger, this may be all that sees a new key before it is dropped again.
        PERFORM retention._remember_all_keys() WHERE NOT retention._has_event_triggers();
        PERFORM retention._store_check(planned);
    END IF;
    RETURN planned;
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
        PERFORM retention._start_watching();
        problem := (retention._plan_check(rel, author)).problem;
        RAISE SQLSTATE '@rolled_back@';
    EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
        IF problem IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = problem;
        END IF;
    END;
END
$$;
