CREATE OR REPLACE FUNCTION retention.trim_versions(policy text, key text DEFAULT null)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    is_open constant boolean := retention._pass_gate_inline(wait => false);
    stored constant retention._policy := retention._named_policy(policy);
    run retention._run;
    facts jsonb;
    batch jsonb;
    part record;
BEGIN
    IF NOT stored.compiled ? 'keep_newest' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('policy "%s" does not keep a number of versions', policy),
            HINT = 'Name a policy that was declared with keep_newest.';
    END IF;
    -- The caller is a user's write. It waits for no hold, and what is left goes at the next purge.
    IF NOT is_open OR retention._paused_because(policy) IS NOT NULL OR (key IS NULL AND stored.compiled ? 'per') THEN
        RETURN 0;
    END IF;
    PERFORM retention._bound_lock_waits('50 milliseconds');
    run.terms := retention._run_parameters();
    run.actor := coalesce(retention._setting('actor'), session_user);
    run.policy_ref := coalesce(retention._setting('policy_ref'), policy);
    facts := retention._facts(stored, run.terms);
    batch := retention._ask('purge.for_key', jsonb_build_object('facts', facts, 'key', key));
    FOR part IN SELECT * FROM jsonb_to_recordset(batch -> 'key') AS k (type text, value text)
        WHERE NOT retention._fits(k.value, k.type) LOOP
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" cannot be a key of policy "%s"', part.value, policy),
            HINT = format('Give a value of type %s.', part.type);
    END LOOP;
    -- PostgreSQL tells an old snapshot of a change only to rows that are locked or have a foreign key.
    IF retention._has_one_snapshot() AND (batch -> 'reads_unlocked_rows')::boolean THEN
        RETURN 0;
    END IF;
    BEGIN
        PERFORM retention._command(batch -> 'context', batch ->> 'lock_tables');
        RETURN (retention._run_batch(run, stored, NULL, facts, batch) -> 'own_rows')::bigint;
    EXCEPTION
        WHEN lock_not_available OR SQLSTATE '@raced@' OR SQLSTATE '@table_busy@' THEN
            RETURN 0;
        WHEN foreign_key_violation OR restrict_violation THEN
            -- An old snapshot cannot see the row that now refers to a version.
            IF retention._has_one_snapshot() THEN
                RETURN 0;
            END IF;
            RAISE;
    END;
END
$$;
COMMENT ON FUNCTION retention.trim_versions IS
'Deletes the surplus versions of one key in the caller''s transaction, with their audit. Returns how many went.';
