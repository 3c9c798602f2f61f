-- `went` is NULL if the batch was taken back because a trigger took a covered row.
CREATE OR REPLACE FUNCTION retention._trim_batch(
    run retention._run, policy retention._policy, facts jsonb, fingerprint numeric, planned jsonb,
    OUT went bigint, OUT has_surplus boolean
)
LANGUAGE plpgsql
AS $$
DECLARE
    batch constant retention._batch := jsonb_populate_record(NULL::retention._batch, planned -> 'batch');
    applied retention._applied;
BEGIN
    PERFORM retention._command(batch.context, batch.lock_tables);
    applied := retention._apply_watching(run, batch, '[]');
    PERFORM retention._record_batch(run, policy, NULL, facts, fingerprint, applied.changes);
    went := (SELECT coalesce(sum(c.affected), 0) FROM unnest(applied.changes) AS c WHERE c.action = 'delete');
    has_surplus := applied.surplus > 0;
EXCEPTION WHEN SQLSTATE '@took_covered_row@' OR restrict_violation THEN
    IF NOT retention._took_covered_row(SQLSTATE, SQLERRM) THEN
        RAISE;
    END IF;
    has_surplus := true;
END
$$;

-- Tries the oldest versions one by one. The caller is waiting, so any further ones are left to a purge.
CREATE OR REPLACE FUNCTION retention._trim_singly(
    run retention._run, policy retention._policy, facts jsonb, fingerprint numeric, key text
)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    most_tries constant integer := 20;
    staying integer := 0;
    total bigint := 0;
    tried record;
BEGIN
    FOR try IN 1..most_tries LOOP
        tried := retention._trim_batch(run, policy, facts, fingerprint,
            retention._ask('purge.for_key', jsonb_build_object('facts', facts, 'key', key, 'one_after', staying)));
        EXIT WHEN NOT tried.has_surplus;
        total := total + coalesce(tried.went, 0);
        staying := staying + (coalesce(tried.went, 0) = 0)::integer;
    END LOOP;
    RETURN total;
END
$$;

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
    fingerprint numeric;
    planned jsonb;
    went bigint;
    part record;
BEGIN
    IF retention._has_citus() THEN
        PERFORM retention._refuse_on_shards(ARRAY[to_regclass(stored.target)::oid], 'trim_versions',
            'Leave the surplus versions to the next purge.');
    END IF;
    IF stored.compiled ->> 'keep_newest' IS NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('policy "%s" does not keep a number of versions', policy),
            HINT = 'Name a policy that was declared with keep_newest.';
    END IF;
    -- The caller is a user's write. It waits for no hold, and what is left goes at the next purge.
    IF NOT is_open OR retention._paused_because(policy) IS NOT NULL
        OR (key IS NULL AND stored.compiled ->> 'per' IS NOT NULL)
        OR (stored.compiled ->> 'clock' IS NOT NULL AND retention._clock_doubt(is_tick => false) IS NOT NULL) THEN
        RETURN 0;
    END IF;
    PERFORM retention._bound_lock_waits('50 milliseconds');
    IF NOT retention._prepare_archive(stored, is_inline => true) THEN
        RETURN 0;
    END IF;
    run.terms := retention._run_parameters();
    run.actor := coalesce(retention._setting('actor'), session_user);
    run.policy_ref := coalesce(retention._setting('policy_ref'), policy);
    SELECT f.facts, retention._fingerprint(f.facts) INTO facts, fingerprint
    FROM retention._facts(stored, run.terms) AS f (facts);
    planned := retention._ask('purge.for_key', jsonb_build_object('facts', facts, 'key', key, 'one_after', NULL));
    FOR part IN SELECT * FROM jsonb_to_recordset(planned -> 'key') AS k (type text, value text)
        WHERE NOT retention._fits(k.value, k.type) LOOP
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" cannot be a key of policy "%s"', part.value, policy),
            HINT = format('Give a value of type %s.', part.type);
    END LOOP;
    -- PostgreSQL tells an old snapshot of a change only to rows that are locked or have a foreign key.
    IF retention._has_one_snapshot() AND (planned -> 'reads_unlocked_rows')::boolean THEN
        RETURN 0;
    END IF;
    BEGIN
        went := (retention._trim_batch(run, stored, facts, fingerprint, planned)).went;
        RETURN coalesce(went, retention._trim_singly(run, stored, facts, fingerprint, key));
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
