-- trim_versions runs in the application's transaction, from the statements of stored_trims.sql.

-- `went` is NULL if the batch was taken back because a trigger took a covered row.
CREATE OR REPLACE FUNCTION retention._trim_batch(
    run retention._run, policy retention._policy, params jsonb, facts jsonb, fingerprint numeric,
    batch retention._batch, OUT went bigint, OUT has_surplus boolean
)
LANGUAGE plpgsql
AS $$
DECLARE
    applied retention._applied;
    moment timestamptz;
BEGIN
    PERFORM retention._command(batch.context, batch.lock_tables);
    applied := retention._apply_watching(run, batch, '[]');
    IF cardinality(applied.changes) > 0 THEN
        PERFORM retention._assert_facts_hold(policy, params, NULL, facts, fingerprint);
        moment := clock_timestamp();
        PERFORM retention._queue_for_log(retention._log_path(moment), e.entries)
        FROM retention._write_audit(
            run, policy.name, retention._cutoff(policy.name, params), applied.changes, NULL, moment) AS e (entries)
        WHERE e.entries IS NOT NULL;
    END IF;
    went := (SELECT coalesce(sum(c.affected), 0) FROM unnest(applied.changes) AS c WHERE c.action = 'delete');
    has_surplus := applied.surplus > 0;
EXCEPTION WHEN SQLSTATE '@took_covered_row@' OR restrict_violation THEN
    IF NOT retention._took_covered_row(SQLSTATE, SQLERRM) THEN
        RAISE;
    END IF;
    has_surplus := true;
END
$$;

-- The values of a key that has several columns.
CREATE OR REPLACE FUNCTION retention._key_parts(key text, columns integer)
RETURNS text[]
LANGUAGE plpgsql IMMUTABLE
AS $$
BEGIN
    IF json_array_length(key::json) = columns AND NOT EXISTS (
        SELECT FROM json_array_elements(key::json) AS p (part) WHERE json_typeof(p.part) NOT IN ('string', 'number')
    ) THEN
        RETURN ARRAY(SELECT json_array_elements_text(key::json));
    END IF;
    RAISE data_exception;
EXCEPTION WHEN data_exception THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('the key of this policy has %s columns', columns),
        HINT = 'Pass a JSON array with a string or a number for each, such as ["acme", 17].';
END
$$;

-- Puts the caller's key into the stored statements.
CREATE OR REPLACE FUNCTION retention._with_key(chosen jsonb, policy_name text, key text)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    columns constant integer := jsonb_array_length(chosen #> '{planned,key}');
    parts constant text[] := CASE WHEN columns > 1 THEN retention._key_parts(key, columns) ELSE ARRAY[key] END;
    part record;
BEGIN
    FOR part IN
        SELECT k.type, k.mark, parts[k.place] AS value
        FROM ROWS FROM (jsonb_to_recordset(chosen #> '{planned,key}') AS (type text, value text))
            WITH ORDINALITY AS k (type, mark, place)
    LOOP
        IF NOT retention._fits(part.value, part.type) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('"%s" cannot be a key of policy "%s"', part.value, policy_name),
                HINT = format('Give a value of type %s.', part.type);
        END IF;
        -- With its # escaped, one value cannot be taken for the mark of the next.
        chosen := retention._replace_in_plan(chosen, quote_literal(part.mark),
            'E''' || replace(replace(replace(part.value, '\', '\\'), '''', ''''''), '#', '\043') || '''');
    END LOOP;
    RETURN chosen;
END
$$;

CREATE OR REPLACE FUNCTION retention._run_trim(
    policy retention._policy, params jsonb, facts jsonb, fingerprint numeric, chosen jsonb
)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    batch retention._batch := jsonb_populate_record(NULL::retention._batch, chosen #> '{planned,batch}');
    run retention._run;
    tried record;
    staying integer := 0;
    total bigint := 0;
BEGIN
    -- These have no moment in them, so that what is asked about triggers is asked in the same words each time.
    run.terms := jsonb_build_object('horizon', retention._xmin_horizon());
    run.actor := coalesce(retention._setting('actor'), session_user);
    run.policy_ref := coalesce(retention._setting('policy_ref'), policy.name);
    tried := retention._trim_batch(run, policy, params, facts, fingerprint, batch);
    IF tried.went IS NOT NULL THEN
        RETURN tried.went;
    END IF;
    -- The oldest versions are tried one by one. The caller is waiting, so any further ones are left to a purge.
    FOR try IN 1..jsonb_array_length(chosen -> 'single_picks') LOOP
        batch.pick := chosen -> 'single_picks' ->> staying;
        tried := retention._trim_batch(run, policy, params, facts, fingerprint, batch);
        EXIT WHEN NOT tried.has_surplus;
        total := total + coalesce(tried.went, 0);
        staying := staying + (coalesce(tried.went, 0) = 0)::integer;
    END LOOP;
    RETURN total;
EXCEPTION WHEN foreign_key_violation OR restrict_violation THEN
    -- An old snapshot cannot see the row that now refers to a version.
    IF retention._has_one_snapshot() THEN
        RETURN 0;
    END IF;
    RAISE;
END
$$;

-- Does a missing tick's work for the log, where there is a planner. False if no further line may be queued.
CREATE OR REPLACE FUNCTION retention._catch_up_with_log()
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._has_planner() THEN
        RETURN retention._write_queued_log() IS NULL;
    END IF;
    RETURN NOT retention._log_queue_is_overdue();
EXCEPTION WHEN serialization_failure THEN
    RETURN true; -- Another transaction has written them.
END
$$;

CREATE OR REPLACE FUNCTION retention._trim_key(policy retention._policy, key text)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    stored retention._trim := retention._stored_trim(policy.name);
    -- A tick would have renewed it. Without one, the cutoffs would stand still and the log would never be written.
    is_neglected constant boolean := stored.planned_at < clock_timestamp() - interval '1 hour';
    facts jsonb;
    fingerprint numeric;
    chosen jsonb;
BEGIN
    IF is_neglected THEN
        IF NOT retention._catch_up_with_log() THEN
            RETURN 0;
        END IF;
    END IF;
    IF stored.planned_at <= clock_timestamp() AND NOT (is_neglected AND retention._has_planner()) THEN
        SELECT f.facts, retention._fingerprint(f.facts) INTO facts, fingerprint
        FROM retention._facts(policy, stored.params) AS f (facts);
        chosen := retention._fitting_trim(stored, facts);
    END IF;
    IF chosen IS NULL AND retention._has_planner() THEN
        stored := retention._plan_trim(policy);
        facts := stored.facts;
        fingerprint := stored.fingerprint;
        chosen := retention._fitting_trim(stored, facts);
    END IF;
    IF chosen IS NULL THEN
        RETURN 0;
    ELSIF chosen ->> 'refusal' IS NOT NULL THEN
        PERFORM retention._refuse(chosen #>> '{refusal,sqlstate}', chosen #>> '{refusal,message}',
            chosen #>> '{refusal,detail}', chosen #>> '{refusal,hint}');
    END IF;
    chosen := retention._with_key(chosen, policy.name, key);
    -- PostgreSQL tells an old snapshot of a change only to rows that are locked or have a foreign key.
    IF retention._has_one_snapshot() AND (chosen #> '{planned,reads_unlocked_rows}')::boolean THEN
        RETURN 0;
    END IF;
    RETURN retention._run_trim(policy, stored.params, facts, fingerprint, chosen);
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
    is_open constant boolean := retention._pass_gate_inline();
    stored constant retention._policy := retention._named_policy(policy);
    was_trimming constant text := coalesce(current_setting('pg_retention.is_trimming', true), '');
    went bigint;
    question text;
    hint text;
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
    IF NOT is_open OR retention._paused_because(policy) IS NOT NULL OR retention._log_queue_is_stuck()
        OR (key IS NULL AND stored.compiled ->> 'per' IS NOT NULL)
        OR (stored.compiled ->> 'clock' IS NOT NULL AND retention._clock_doubt(is_tick => false) IS NOT NULL) THEN
        RETURN 0;
    END IF;
    PERFORM retention._bound_lock_waits('50 milliseconds');
    BEGIN
        PERFORM set_config('pg_retention.is_trimming', 'on', true);
        went := CASE WHEN retention._prepare_archive(stored, is_inline => true)
            THEN retention._trim_key(stored, key) ELSE 0 END;
        PERFORM set_config('pg_retention.is_trimming', was_trimming, true);
        RETURN went;
    EXCEPTION WHEN lock_not_available OR SQLSTATE '@raced@' OR SQLSTATE '@table_busy@' THEN
        GET STACKED DIAGNOSTICS question = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
        IF hint = 'unanswered' THEN
            PERFORM retention._keep_question(SQLERRM, question::jsonb);
        END IF;
        RETURN 0;
    END;
END
$$;
COMMENT ON FUNCTION retention.trim_versions IS
'Deletes the surplus versions of one key in the caller''s transaction, with their audit. Returns how many went.';
