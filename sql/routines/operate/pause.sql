CREATE OR REPLACE FUNCTION retention.pause(reason text DEFAULT null, policies text[] DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM retention._refuse_on_subscriber();
    PERFORM retention._close_gate_to_pause();
    PERFORM retention._check_named_policies(policies);
    WITH paused AS (
        INSERT INTO retention._pause AS p (policy, reason)
        -- An emergency stop is not refused for want of a reason.
        SELECT DISTINCT named.policy, coalesce(nullif(btrim(pause.reason), ''), 'no reason given')
        FROM unnest(coalesce(policies, ARRAY[NULL::text])) AS named (policy)
        -- Whoever lifts the first reason must see that there is a second.
        ON CONFLICT (policy) DO UPDATE SET reason = p.reason || '; ' || excluded.reason
        WHERE strpos('; ' || p.reason || '; ', '; ' || excluded.reason || '; ') = 0
        RETURNING p.policy, p.reason
    )
    INSERT INTO retention._history (object, name, change, after)
    SELECT 'pause', paused.policy, 'paused', jsonb_build_object('reason', paused.reason) FROM paused;
END
$$;
COMMENT ON FUNCTION retention.pause IS
'Stops all destruction, or that of the named policies, after the current batch. Partitions are still created.';

-- A backup has the people who were erased after it was made, and not their requests.
CREATE OR REPLACE FUNCTION retention._remind_of_erasures()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF EXISTS (SELECT FROM retention._erasure_key) THEN
        RAISE WARNING USING
            MESSAGE = 'subjects who were erased after this copy was made are back, '
                'unless their requests have been replayed',
            DETAIL = coalesce('The latest request here was made at ' || (
                SELECT max(e.requested_at) FROM retention._erasure AS e) || '.', 'There is no request here.'),
            HINT = 'Run "pg-retention erasures --replay FILE". Or repeat each later one with '
                'retention.request_erasure(..., requested_at => ITS_TIME), and cancel those cancelled since.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention.resume(policies text[] DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    everything_because text;
    lifted retention._pause;
BEGIN
    PERFORM retention._close_gate();
    PERFORM retention._check_named_policies(policies);
    everything_because := retention._paused_because(NULL);
    IF everything_because IS NOT NULL THEN
        IF policies IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = 'single policies cannot be resumed while everything is paused',
                DETAIL = format('The reason is: %s.', everything_because),
                HINT = 'In one transaction, call retention.resume() and then pause the others by name.';
        END IF;
        PERFORM retention._put_off_due_purges(NULL);
    END IF;
    IF retention._has_moved() THEN
        -- Time to notice a hold that is still missing.
        PERFORM retention._restart_all_intervals();
        PERFORM retention._accept_address();
        PERFORM retention._accept_this_database();
        PERFORM retention._review_trims();
        PERFORM retention._remind_of_erasures();
    END IF;
    IF policies IS NULL THEN
        PERFORM retention._accept_clock();
    END IF;
    FOR lifted IN DELETE FROM retention._pause AS p WHERE policies IS NULL OR p.policy = ANY (policies) RETURNING * LOOP
        INSERT INTO retention._history (object, name, change, before)
        VALUES ('pause', lifted.policy, 'resumed', jsonb_build_object('reason', lifted.reason));
        CONTINUE WHEN lifted.policy IS NULL;
        PERFORM retention._put_off_due_purges(ARRAY[lifted.policy]);
        IF policies IS NULL THEN
            RAISE NOTICE 'also resumed policy "%", which % had paused: %',
                lifted.policy, lifted.paused_by, lifted.reason;
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION retention.resume IS
'Lifts every pause, or those of the named policies. After a restore, copy or failover it binds the declarations again.';
