-- The one loop that purge, erase, restore, offload and maintain all run.

CREATE OR REPLACE PROCEDURE retention._work(run_id bigint)
LANGUAGE plpgsql
AS $$
DECLARE
    pause interval;
    failures text[];
BEGIN
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        pause := retention._step(run_id);
        EXIT WHEN pause IS NULL;
        IF pause > '0' THEN
            -- No lock may be held while we sleep.
            COMMIT;
            PERFORM pg_catalog.pg_sleep_for(pause);
        END IF;
    END LOOP;
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM retention._settle_erasures(run_id);
    failures := retention._finish_run(run_id);
    -- The record must outlive the error, which is all that pg_cron and scripts take for a failure.
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    IF pg_catalog.current_setting('statement_timeout') <> '0'
        AND retention.last_run() ->> 'stop_reason' = 'statement_timeout' THEN
        RAISE query_canceled USING
            MESSAGE = 'canceling statement due to statement timeout',
            DETAIL = pg_catalog.array_to_string(
                pg_catalog.array_prepend('What was committed stands, and the next run goes on.', failures), E'\n'),
            HINT = 'statement_timeout spans the whole call. Prefer max_duration.';
    END IF;
    PERFORM retention._look_back(run_id);
    COMMIT;
    IF failures IS NOT NULL THEN
        RAISE SQLSTATE '@run_failed@' USING
            MESSAGE = pg_catalog.array_to_string(failures, '; '),
            DETAIL = 'The other policies ran, and what they committed stands.',
            HINT = 'See retention.status, mend the cause, and purge again.';
    END IF;
END
$$;

-- What status needs to know after a run, or after a tick that had none. It stores only what it finds for itself.
CREATE OR REPLACE FUNCTION retention._look_back(run_id bigint)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
BEGIN
    PERFORM retention._pace_job(run_id);
    PERFORM retention._bound_lock_waits();
    IF run_id IS NOT NULL THEN
        PERFORM retention._record_stalls(run_id);
        PERFORM retention._renew_digests(only_missing => false);
    END IF;
    IF retention._is_managed() AND NOT retention._has_moved() THEN
        PERFORM retention._store_probes();
    END IF;
END
$$;
