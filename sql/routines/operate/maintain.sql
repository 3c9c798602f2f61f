CREATE OR REPLACE PROCEDURE retention.maintain()
LANGUAGE plpgsql
AS $$
DECLARE
    problems text[];
    problem text;
    audit_reached timestamptz;
    run_id bigint;
BEGIN
    IF pg_catalog.pg_is_in_recovery() THEN
        RAISE NOTICE 'this server is a standby, so there is nothing to maintain';
        RETURN;
    END IF;
    CALL retention._assert_can_commit();
    CALL retention._create_partitions_quietly(problems);
    problems := ARRAY(SELECT 'could not create partitions for ' || p FROM pg_catalog.unnest(problems) AS p);
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT * INTO audit_reached, problem FROM retention._expire_audit(audit_reached);
        EXIT WHEN audit_reached IS NULL;
    END LOOP;
    problems := pg_catalog.array_remove(pg_catalog.array_append(problems, problem), NULL);
    -- Said now as well, since a purge that fails ends the call.
    FOREACH problem IN ARRAY problems LOOP
        RAISE WARNING '%', problem;
    END LOOP;
    PERFORM retention._note_tick();
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    run_id := retention._begin_due_run();
    IF run_id IS NOT NULL THEN
        CALL retention._work(run_id);
    END IF;
    IF pg_catalog.cardinality(problems) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = pg_catalog.array_to_string(problems, '; '),
            DETAIL = 'The rest of the tick was done, and the purges that were due ran.';
    END IF;
END
$$;
COMMENT ON PROCEDURE retention.maintain IS
'The scheduler''s tick: creates missing partitions, then purges by each policy that is due. Fails if any of that does.';

CREATE OR REPLACE FUNCTION retention._note_tick()
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    -- A job left running during a restore must not put a row in the way of the one being restored.
    IF retention._has_moved() OR NOT EXISTS (SELECT FROM retention._home) THEN
        RETURN;
    END IF;
    PERFORM retention._note_renames();
    PERFORM retention._sample_sizes();
    INSERT INTO retention._scheduler (last_tick)
    SELECT clock_timestamp() WHERE NOT EXISTS (SELECT FROM retention._scheduler) ON CONFLICT DO NOTHING;
    UPDATE retention._scheduler SET last_tick = clock_timestamp()
    WHERE only_row IN (SELECT only_row FROM retention._scheduler FOR UPDATE SKIP LOCKED);
END
$$;

-- NULL if no policy is due.
CREATE OR REPLACE FUNCTION retention._begin_due_run()
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    paused constant text := retention._paused_because(NULL);
    due constant text[] := ARRAY(
        SELECT s.policy FROM retention._policy_state AS s
        WHERE retention._due_at(s) <= clock_timestamp()
            AND NOT EXISTS (SELECT FROM retention._pause AS p WHERE p.policy = s.policy));
BEGIN
    IF retention._has_moved() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('purging is paused: %s', paused),
            HINT = 'Place any holds that are missing, then call retention.resume(). '
                'In a copy, call retention.unschedule().';
    ELSIF paused IS NOT NULL THEN
        RAISE NOTICE 'purging is paused: %', paused;
    ELSIF due <> '{}' AND NOT retention._window_is_open(clock_timestamp()) THEN
        RAISE NOTICE 'purging waits for purge_window (%)', retention._setting('purge_window');
    ELSIF due <> '{}' AND retention._lacks_attribution() THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'a purge is due, but actor or policy_ref is not configured',
            HINT = 'Call retention.configure(actor => ..., policy_ref => ...).';
    ELSIF due <> '{}' THEN
        RETURN retention._begin_run('maintain', due, NULL, NULL, NULL, NULL, NULL, NULL,
            retention._setting('maintain_duration'));
    END IF;
    RETURN NULL;
END
$$;
