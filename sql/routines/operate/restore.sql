CREATE OR REPLACE FUNCTION retention._begin_restore(
    run_id bigint, kind text, id text, policy_name text, actor text, policy_ref text, max_duration text, call_id uuid
)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    own_run bigint;
BEGIN
    -- Before this run has a number that the question could mean.
    PERFORM retention._policies_to_restore(run_id, kind, id, policy_name);
    PERFORM retention._refuse_on_subscriber(), retention._bound_lock_waits();
    IF NOT retention._are_sharded_archives_ready(ARRAY(SELECT retention._policies_to_restore(run_id, kind, id, policy_name))) THEN
        RETURN NULL;
    END IF;
    own_run := retention._begin_run('restore', '{}', NULL, NULL, NULL, actor, policy_ref, NULL, max_duration, call_id);
    PERFORM retention._queue_restore(own_run, run_id, kind, id, policy_name);
    RETURN own_run;
END
$$;

CREATE OR REPLACE PROCEDURE retention.restore(
    confirm boolean DEFAULT false, dry_run boolean DEFAULT false, actor text DEFAULT null, policy_ref text DEFAULT null,
    run_id bigint DEFAULT null, kind text DEFAULT null, id text DEFAULT null, policy text DEFAULT null,
    max_duration text DEFAULT null, call_id uuid DEFAULT null
)
LANGUAGE plpgsql
AS $$
DECLARE
    line record;
    own_run bigint;
BEGIN
    IF (confirm IS TRUE) = (dry_run IS TRUE) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'restore needs exactly one of dry_run and confirm',
            HINT = 'Pass dry_run => true to see what would return, or confirm => true to put it back.';
    ELSIF dry_run THEN
        FOR line IN
            SELECT p.*, p.affected || CASE p.affected WHEN 1 THEN ' row' ELSE ' rows' END AS counted
            FROM retention.plan_restore(run_id, kind, id, policy) AS p
        LOOP
            IF line.stays_because IS NULL THEN
                RAISE NOTICE 'would restore % in %', line.counted, line.target;
            ELSE
                RAISE WARNING 'would leave % of % in the archive: %', line.counted, line.target, line.stays_because;
            END IF;
        END LOOP;
        IF NOT FOUND THEN
            RAISE NOTICE 'no archived row matches, so there is nothing to restore';
        END IF;
        RETURN;
    END IF;
    CALL retention._assert_can_commit();
    WHILE own_run IS NULL LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        own_run := retention._begin_restore(run_id, kind, id, policy, actor, policy_ref, max_duration, call_id);
    END LOOP;
    CALL retention._work(own_run);
END
$$;
COMMENT ON PROCEDURE retention.restore IS
'Puts back the archived rows of a run, a subject or a policy, and overwrites nothing. Needs dry_run or confirm.';
