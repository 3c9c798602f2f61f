-- Every statement on a user's table goes through here, and so runs with its author's rights.
--
-- A `context` is {"role", "search_path", "may_write"}. A statement may use $1 (jsonb), $2 (the held ids) and
-- $3 and $4 (oid[] and tid[], a set of rows). It returns rows of the type of `shape`, or else its row count.

CREATE OR REPLACE FUNCTION retention._runner_name(author name)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT 'retention_runner.run_' || left(encode(sha256(convert_to(author, 'UTF8')), 'hex'), 24)
$$;

CREATE OR REPLACE FUNCTION retention._has_runner(author name)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    runner constant oid := to_regproc(retention._runner_name(author));
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_proc AS p
        WHERE p.oid = runner AND p.prosecdef AND pg_get_userbyid(p.proowner) = retention._acting_role(author));
END
$$;

CREATE OR REPLACE FUNCTION retention._make_runner(author name)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    runner constant text := retention._runner_name(author);
BEGIN
    IF retention._has_runner(author) THEN
        RETURN;
    END IF;
    EXECUTE format($ddl$
        CREATE OR REPLACE FUNCTION %1$s(
            shape anyelement, path text, statement text, returns_rows boolean,
            inputs jsonb, held retention._ids[], rels oid[], tids tid[])
        RETURNS SETOF anyelement LANGUAGE plpgsql SECURITY DEFINER
        SET search_path = pg_catalog, pg_temp
        AS $body$
        DECLARE
            changed bigint;
        BEGIN
            PERFORM set_config('search_path', path, true);
            IF returns_rows THEN
                RETURN QUERY EXECUTE statement USING inputs, held, rels, tids;
            ELSE
                EXECUTE statement USING inputs, held, rels, tids;
                GET DIAGNOSTICS changed = ROW_COUNT;
                shape := changed;
                RETURN QUERY SELECT shape;
            END IF;
        END
        $body$;
        REVOKE ALL ON FUNCTION %1$s FROM PUBLIC
    $ddl$, runner);
    PERFORM retention._give_function(runner, author);
EXCEPTION WHEN unique_violation THEN
    -- Another declaration of hers has just committed it.
    RETURN;
END
$$;

-- A cursor WITH HOLD runs at COMMIT, with the rights of whoever called us.
CREATE OR REPLACE FUNCTION retention._held_cursors()
RETURNS text[]
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN ARRAY(SELECT c::text FROM pg_cursors AS c WHERE c.is_holdable);
END
$$;

-- A replica session would skip SET NULL, and every check of a key, yet audit them. The extension switches
-- that off around those who call this, which takes a superuser.
CREATE OR REPLACE FUNCTION retention._refuse_replica_session()
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF current_setting('session_replication_role') = 'replica' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'pg_retention cannot work while session_replication_role is "replica"',
            DETAIL = 'Foreign keys are not enforced in such a session.',
            HINT = 'RESET session_replication_role.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._as_author(
    shape anyelement, context jsonb, statement text, returns_rows boolean DEFAULT true,
    inputs jsonb DEFAULT null, held retention._ids[] DEFAULT null,
    rels oid[] DEFAULT null, tids tid[] DEFAULT null
)
RETURNS SETOF anyelement
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
-- These four are FIXED in the planner's session_settings.py.
SET timezone = 'UTC'
SET datestyle = 'ISO, MDY'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
-- A hidden row could be a held one, so row security must fail rather than filter.
SET row_security = off
SET jit = off
SET plan_cache_mode = auto
AS $$
DECLARE
    author constant name := context ->> 'role';
    cursors constant text[] := retention._held_cursors();
BEGIN
    IF (context -> 'is_local' = 'true') IS NOT TRUE AND retention._has_citus() THEN
        RETURN QUERY SELECT * FROM retention._wherever_it_is(
            shape, context, statement, returns_rows, inputs, held, rels, tids);
        RETURN;
    END IF;
    PERFORM retention._refuse_replica_session();
    IF NOT retention._has_runner(author) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('statements can no longer run as role "%s", their author', author),
            HINT = 'Declare the policy again, or call retention.resume() after a restore.';
    END IF;
    IF retention._has_timescale() THEN
        statement := retention._for_chunks(context, statement);
    END IF;
    RETURN QUERY EXECUTE format('SELECT * FROM %s($1, $2, $3, $4, $5, $6, $7, $8)', retention._runner_name(author))
        USING shape, context ->> 'search_path', statement, returns_rows, inputs, held, rels, tids;
    -- A plain SET outlives the function that made it, and would steer our own code from here on.
    IF pg_catalog.current_setting('search_path') OPERATOR(pg_catalog.<>) 'pg_catalog, pg_temp'
        OR pg_catalog.current_setting('row_security') OPERATOR(pg_catalog.<>) 'off' THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'an expression or a trigger changed search_path or row_security for the session',
            HINT = 'Use SET LOCAL there.';
    END IF;
    IF NOT retention._held_cursors() <@ cursors THEN
        RAISE SQLSTATE '@cursor_left_open@' USING MESSAGE = 'an expression or a trigger left a cursor open WITH HOLD';
    END IF;
END
$$;

-- For statements that read no rows (LOCK, DDL, EXPLAIN): their errors cannot quote any.
CREATE OR REPLACE FUNCTION retention._command(context jsonb, statement text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM FROM retention._as_author(NULL::text, context, statement, returns_rows => false);
END
$$;

-- For statements that read rows. PostgreSQL's errors may quote them, so only the kind gets out.
CREATE OR REPLACE FUNCTION retention._execute(
    shape anyelement, context jsonb, statement text, inputs jsonb DEFAULT null,
    held retention._ids[] DEFAULT null, rels oid[] DEFAULT null, tids tid[] DEFAULT null,
    returns_rows boolean DEFAULT true
)
RETURNS SETOF anyelement
LANGUAGE plpgsql
AS $$
DECLARE
    constraint_named text;
    call_stack text;
    is_marked boolean;
BEGIN
    -- What a function in an expression deletes has not been judged, so a guard must see it.
    is_marked := CASE WHEN context -> 'may_write' = 'true' THEN false ELSE retention._begin_own_statement() END;
    RETURN QUERY SELECT *
    FROM retention._as_author(shape, context, statement, returns_rows, inputs, held, rels, tids);
    IF is_marked THEN
        PERFORM retention._end_own_statement();
    END IF;
EXCEPTION WHEN query_canceled THEN
    -- Its context would quote a trigger's dynamic SQL, and a trigger can raise it with any text.
    RAISE query_canceled USING MESSAGE = coalesce(
        substring(SQLERRM FROM '^canceling statement due to (?:user request|statement timeout)$'),
        'canceling statement');
WHEN SQLSTATE '@compressed@' THEN
    PERFORM retention._pass_on_compressed(SQLERRM);
WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS constraint_named = CONSTRAINT_NAME, call_stack = PG_EXCEPTION_CONTEXT;
    IF statement ~ '^(WITH|SELECT|INSERT|UPDATE|DELETE)'
        AND (left(SQLSTATE, 2) IN ('42', '0A', '3F') OR SQLSTATE = '55000') THEN
        -- If the statement fails without reading a row, that message is safe, and more useful.
        PERFORM retention._command(context, 'EXPLAIN ' || statement);
    END IF;
    PERFORM retention._refuse(
        SQLSTATE, retention._describe_failure(SQLSTATE, constraint_named, call_stack),
        'The original message is withheld, since it may quote row content.',
        'Run the statements from retention.explain_policy() in a transaction that you roll back.');
END
$$;

CREATE OR REPLACE FUNCTION retention._describe_failure(code text, constraint_named text, call_stack text)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    -- A trigger can put anything in these fields, so only names found in the catalog are repeated.
    RETURN format('%s (SQLSTATE %s)', retention._condition_name(code), code)
        || coalesce((SELECT format(' on constraint "%s"', conname) FROM pg_constraint WHERE conname = constraint_named
            LIMIT 1), '')
        || coalesce((SELECT format(' in function "%s"', proname) FROM pg_proc
                     WHERE proname = substring(call_stack FROM '^PL/pgSQL function (?:[^.( ]+\.)?([^( ]+)\(')::name
                         AND pronamespace NOT IN ('retention'::regnamespace, 'retention_runner'::regnamespace)
                     LIMIT 1), '');
END
$$;

-- As _execute, but nothing that the statement calls can write.
CREATE OR REPLACE FUNCTION retention._query(
    shape anyelement, context jsonb, statement text, inputs jsonb DEFAULT null,
    held retention._ids[] DEFAULT null, rels oid[] DEFAULT null, tids tid[] DEFAULT null
)
RETURNS SETOF anyelement
LANGUAGE plpgsql
AS $$
BEGIN
    SET LOCAL transaction_read_only = on;
    RETURN QUERY SELECT * FROM retention._execute(shape, context, statement, inputs, held, rels, tids);
    -- Rolling the block back is the only way to make the transaction writable again.
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
END
$$;

-- Deferred checks and triggers would otherwise run at COMMIT, as the caller and past any handler.
CREATE OR REPLACE FUNCTION retention._run_deferred(context jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._execute(NULL::text, context, 'SET CONSTRAINTS ALL IMMEDIATE', returns_rows => false);
END
$$;
