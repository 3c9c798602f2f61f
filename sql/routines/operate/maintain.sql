CREATE OR REPLACE PROCEDURE retention.maintain(call_id uuid DEFAULT null, max_duration text DEFAULT null)
LANGUAGE plpgsql
AS $$
DECLARE
    problems text[];
    problem text;
    audit_reached timestamptz;
    run_id bigint;
    doubt text;
BEGIN
    IF pg_catalog.pg_is_in_recovery() THEN
        RAISE NOTICE 'this server is a standby, so there is nothing to maintain';
        RETURN;
    END IF;
    CALL retention._assert_can_commit();
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    doubt := retention._note_tick();
    -- The pause must outlive the error.
    COMMIT;
    IF doubt IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = pg_catalog.format('purging is paused: %s', doubt),
            DETAIL = 'Under a clock that is ahead, live rows look expired. This tick removed and created nothing.',
            HINT = 'Check SELECT now(). Once the clock is right, call retention.resume().';
    END IF;
    CALL retention._create_partitions_quietly(problems);
    problems := ARRAY(SELECT 'could not create partitions for ' || p FROM pg_catalog.unnest(problems) AS p);
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    problems := pg_catalog.array_cat(problems, retention._tend_stored_statements());
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT * INTO audit_reached, problem FROM retention._expire_audit(audit_reached);
        EXIT WHEN audit_reached IS NULL;
    END LOOP;
    problems := pg_catalog.array_remove(pg_catalog.array_append(problems, problem), NULL);
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        EXIT WHEN NOT retention._index_audit();
    END LOOP;
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    problems := pg_catalog.array_cat(problems, retention._reopen_erasures(NULL, is_tick => true));
    -- Said now as well, since a purge that fails ends the call.
    FOREACH problem IN ARRAY problems LOOP
        RAISE WARNING '%', problem;
    END LOOP;
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    run_id := retention._begin_due_run(call_id, max_duration);
    IF run_id IS NOT NULL THEN
        CALL retention._work(run_id);
    ELSE
        PERFORM retention._look_back(NULL);
        COMMIT;
    END IF;
    IF pg_catalog.cardinality(problems) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = pg_catalog.array_to_string(problems, '; '),
            DETAIL = 'The rest of the tick was done, and the purges that were due ran.';
    END IF;
END
$$;
COMMENT ON PROCEDURE retention.maintain IS
'The scheduler''s tick: creates missing partitions, then purges and erases what is due. Fails if any of that does.';

-- Records the tick. If the server's clock has jumped, pauses the database instead and returns the reason.
CREATE OR REPLACE FUNCTION retention._note_tick()
RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    doubt text;
BEGIN
    PERFORM retention._assert_own_job(may_connect => false);
    PERFORM retention._tend_guards();
    PERFORM retention._note_address() WHERE EXISTS (SELECT FROM retention._home);
    -- A job left running during a restore must not put a row in the way of the one being restored.
    IF retention._has_moved() OR NOT EXISTS (SELECT FROM retention._home) THEN
        RETURN NULL;
    END IF;
    doubt := retention._clock_doubt(is_tick => true);
    IF doubt IS NOT NULL THEN
        -- The reason has today's date in it, and should not be added again each day.
        PERFORM retention.pause(doubt)
        WHERE strpos(coalesce(retention._paused_because(NULL), ''), split_part(doubt, ':', 1)) = 0;
        RETURN doubt;
    END IF;
    PERFORM retention._drop_abandoned_copies();
    PERFORM retention._forget_future_times();
    PERFORM retention._note_renames();
    PERFORM retention._review_covering_keys();
    PERFORM retention._follow_archive_tables();
    PERFORM retention._renew_digests(only_missing => true);
    PERFORM retention._sample_sizes();
    INSERT INTO retention._scheduler (only_row)
    SELECT true WHERE NOT EXISTS (SELECT FROM retention._scheduler) ON CONFLICT DO NOTHING;
    UPDATE retention._scheduler SET previous_tick = last_tick, last_tick = clock_timestamp()
    WHERE only_row IN (SELECT only_row FROM retention._scheduler FOR UPDATE SKIP LOCKED);
    RETURN NULL;
END
$$;

-- Autovacuum learns of a purge's dead rows only when the call ends. So where the next tick is a minute
-- away, this one ends before then and leaves it the rest. A rare tick takes all the time that it may,
-- unless it can have the next one come sooner.
CREATE OR REPLACE FUNCTION retention._tick_duration()
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    allowed constant text := retention._setting('maintain_duration');
    short constant text := '55 seconds';
    idle constant interval := (
        SELECT s.last_tick - greatest(s.previous_tick, (
            SELECT r.finished_at FROM retention._run AS r
            WHERE r.started_by = 'maintain' AND r.finished_at <= s.last_tick ORDER BY r.run_id DESC LIMIT 1))
        FROM retention._scheduler AS s);
    -- The first tick after an outage has the most to do, and only its job tells that the next is near.
    is_every_minute constant boolean := current_setting('application_name') = 'pg_cron'
        AND ((retention._last_schedule()).after ->> 'cron' = '* * * * *' OR retention._rare_schedule() IS NOT NULL);
BEGIN
    RETURN CASE WHEN (idle < '90 seconds' OR is_every_minute) AND allowed::interval > short::interval THEN short ELSE allowed END;
END
$$;

-- NULL if no policy and no request is due.
CREATE OR REPLACE FUNCTION retention._begin_due_run(call_id uuid, max_duration text)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    paused constant text := retention._paused_because(NULL);
    due constant text[] := ARRAY(
        SELECT s.policy FROM retention._policy_state AS s
        WHERE retention._due_at(s, (SELECT retention._setting('purge_interval')::interval)) <= clock_timestamp()
            AND NOT EXISTS (SELECT FROM retention._pause AS p WHERE p.policy = s.policy)
            AND NOT (SELECT retention._is_of_dropped_tenant(p.target, p.target_oid)
                     FROM retention._policy AS p WHERE p.name = s.policy));
    requests constant bigint[] := retention._due_requests();
    has_work constant boolean := due <> '{}' OR requests <> '{}';
    run_id bigint;
BEGIN
    IF retention._has_moved() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('purging is paused: %s', paused),
            HINT = 'Place any holds that are missing, then call retention.resume(). '
                'In a copy, call retention.unschedule().';
    ELSIF paused IS NOT NULL THEN
        RAISE NOTICE 'purging is paused: %', paused;
    ELSIF has_work AND NOT retention._window_is_open(clock_timestamp()) THEN
        RAISE NOTICE 'purging waits for purge_window (%)', retention._setting('purge_window');
    ELSIF has_work AND retention._lacks_attribution() THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'a purge is due, but actor or policy_ref is not configured',
            HINT = 'Call retention.configure(actor => ..., policy_ref => ...).';
    ELSIF has_work THEN
        PERFORM retention._assert_own_job(may_connect => true);
        run_id := retention._begin_run('maintain', due, NULL, NULL, NULL, NULL, NULL, NULL,
            coalesce(max_duration, retention._tick_duration()), call_id);
        PERFORM retention._add_erasure_stages(run_id, requests);
    END IF;
    RETURN run_id;
END
$$;
