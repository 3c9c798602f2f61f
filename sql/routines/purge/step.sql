-- One transaction of a run: choose a policy, and do one batch of it.

CREATE OR REPLACE FUNCTION retention._close_stage(run retention._run, policy_name text, ending text, trouble text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE retention._stage AS s SET outcome = ending, problem = trouble
    WHERE s.run_id = run.run_id AND s.policy = policy_name;
    UPDATE retention._policy_state AS s
    SET last_attempt = clock_timestamp(), last_outcome = ending, problem = trouble,
        -- An older plan, or a longer period, leaves rows that the policy itself would take now.
        last_success = greatest(s.last_success, CASE
            WHEN ending = 'done' AND NOT run.terms -> 'lengthened' ? policy_name
            THEN (run.terms ->> 'as_of')::timestamptz + (clock_timestamp() - run.started_at) END)
    -- Whoever has the row locked is changing the policy, or is about to record a newer outcome.
    WHERE ending <> 'paused' AND s.policy IN (
        SELECT x.policy FROM retention._policy_state AS x WHERE x.policy = policy_name FOR UPDATE SKIP LOCKED);
END
$$;

-- Ends the run's work; what is unfinished stays for the next.
CREATE OR REPLACE FUNCTION retention._stop(run retention._run, reason text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._close_stage(run, s.policy, CASE
        WHEN s.progress @> '{"idle_lap": true}' AND s.progress ->> 'deferred' IS NULL THEN 'done'
        ELSE 'stopped' END, NULL)
    FROM retention._stage AS s WHERE s.run_id = run.run_id AND s.outcome IS NULL;
    UPDATE retention._run AS r SET stop_reason = reason WHERE r.run_id = run.run_id;
END
$$;

-- The stages that may take a turn, the most deserving first.
CREATE OR REPLACE FUNCTION retention._ready_stages(run retention._run)
RETURNS SETOF retention._stage
LANGUAGE plpgsql
AS $$
DECLARE
    allowed constant interval := run.deadline - run.started_at;
    -- In a limited run the policies take turns, and in its second half none waits for another.
    turn constant float8 := extract(epoch FROM allowed)
        / (SELECT 2 * count(*) FROM retention._stage AS s WHERE s.run_id = run.run_id);
    in_order constant boolean := coalesce(clock_timestamp() < run.started_at + allowed / 2, true);
    is_late constant boolean := coalesce(clock_timestamp() >= run.deadline, false);
BEGIN
    RETURN QUERY
    SELECT s.* FROM retention._stage AS s
    WHERE s.run_id = run.run_id AND s.outcome IS NULL
        -- However short the run, each policy gets one batch.
        AND (NOT is_late OR s.stepped_at IS NULL)
        AND (NOT in_order OR s.follows = '{}' OR NOT EXISTS (
            SELECT FROM retention._stage AS e
            WHERE e.run_id = s.run_id AND e.policy = ANY (s.follows) AND e.outcome IS NULL))
    ORDER BY floor(extract(epoch FROM s.time_spent) / turn), s.stepped_at DESC NULLS LAST, s.position;
END
$$;

-- Callers share the work by passing over a policy that another is in the middle of a batch of.
CREATE OR REPLACE FUNCTION retention._next_stage(run retention._run)
RETURNS retention._stage
LANGUAGE plpgsql
AS $$
DECLARE
    stage retention._stage;
    first_choice retention._stage;
BEGIN
    FOR stage IN SELECT * FROM retention._ready_stages(run) LOOP
        IF pg_try_advisory_xact_lock(1919251558, hashtext(stage.policy)) THEN
            RETURN stage;
        END IF;
        first_choice := coalesce(first_choice, stage);
    END LOOP;
    RETURN first_choice;
END
$$;

-- Returns the stage's new progress, or NULL if it may not go on.
CREATE OR REPLACE FUNCTION retention._advance(run retention._run, stage retention._stage)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    stored retention._policy;
    reached jsonb;
BEGIN
    PERFORM pg_advisory_xact_lock(1919251558, hashtext(stage.policy));
    PERFORM retention._pass_gate();
    IF retention._paused_because(NULL) IS NOT NULL THEN
        PERFORM retention._stop(run, 'paused: ' || retention._paused_because(NULL));
    ELSIF retention._declarations_version() <> (run.terms -> 'version')::bigint THEN
        PERFORM retention._stop(run, 'a policy, subject or link was changed');
    ELSIF retention._paused_because(stage.policy) IS NOT NULL THEN
        PERFORM retention._close_stage(run, stage.policy, 'paused', retention._paused_because(stage.policy));
    ELSE
        SELECT * INTO stored FROM retention._policy AS p WHERE p.name = stage.policy;
        reached := retention._starting_point(run, stage) || '{"affected": 0, "wait_seconds": 0}';
        IF reached @> '{"done": true}' OR reached @> '{"gave_up": true}' THEN
            NULL; -- Another caller with the same plan has finished it.
        ELSIF stored.type = 'partition' THEN
            reached := retention._partition_step(run, stored, reached);
        ELSE
            reached := retention._row_step(run, stored, reached);
        END IF;
        IF reached @> '{"done": true, "resumed": true, "deferred": null}' THEN
            reached := retention._after_resumed_pass(run, stage.policy, reached);
        ELSIF (reached -> 'affected')::bigint > 0 THEN
            reached := reached - 'idle_lap';
        END IF;
        reached['plan_id'] := to_jsonb(run.plan_id);
        UPDATE retention._policy_state AS s SET progress = reached, last_attempt = clock_timestamp()
        WHERE s.policy = stage.policy;
    END IF;
    RETURN reached;
END
$$;

CREATE OR REPLACE FUNCTION retention._note_progress(
    run retention._run, stage retention._stage, reached jsonb, began timestamptz
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    changed constant bigint := coalesce((reached -> 'affected')::bigint, 0);
    took constant interval := clock_timestamp() - began;
BEGIN
    UPDATE retention._stage AS s
    SET progress = reached, affected = s.affected + changed, batches = s.batches + (changed > 0)::integer,
        longest_batch = greatest(s.longest_batch, took), time_spent = s.time_spent + took,
        stepped_at = clock_timestamp()
    WHERE s.run_id = run.run_id AND s.policy = stage.policy;
    IF changed > 0 AND (stage.affected = 0
        OR date_trunc('second', stage.stepped_at) < date_trunc('second', clock_timestamp())) THEN
        RAISE NOTICE USING ERRCODE = '@progress@',
            MESSAGE = format('%s: %s rows so far', stage.policy, stage.affected + changed);
    END IF;
    IF reached @> '{"done": true}' OR reached @> '{"gave_up": true}' THEN
        PERFORM retention._close_stage(run, stage.policy,
            CASE WHEN reached ->> 'deferred' IS NULL THEN 'done' ELSE 'deferred' END, reached ->> 'deferred');
    END IF;
END
$$;

-- Returns how long to sleep before the next step, or NULL when there is none.
CREATE OR REPLACE FUNCTION retention._step(run_id bigint)
RETURNS interval
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
-- Otherwise each of our own queries is planned anew in each of the first five batches.
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    run constant retention._run := retention._own_run(run_id);
    began constant timestamptz := clock_timestamp();
    stage retention._stage;
    throttle record;
    progress jsonb;
BEGIN
    PERFORM retention._bound_lock_waits();
    IF NOT EXISTS (SELECT FROM retention._stage AS s WHERE s.run_id = run.run_id AND s.outcome IS NULL) THEN
        RETURN NULL;
    END IF;
    stage := retention._next_stage(run);
    SELECT * INTO throttle FROM retention._throttle(run);
    UPDATE retention._run AS r SET waiting_for = throttle.reason
    WHERE r.run_id = run.run_id AND r.waiting_for IS DISTINCT FROM throttle.reason;
    IF stage.policy IS NULL OR throttle.stop OR (throttle.wait IS NOT NULL AND began >= run.deadline) THEN
        PERFORM retention._stop(run, CASE WHEN throttle.stop THEN throttle.reason
            ELSE concat_ws(', waiting for: ', 'max_duration', throttle.reason) END);
        RETURN NULL;
    ELSIF throttle.wait IS NOT NULL AND retention._paused_because(stage.policy) IS NULL THEN
        IF run.waiting_for IS DISTINCT FROM throttle.reason AND throttle.reason <> 'max_rows_per_second' THEN
            RAISE NOTICE 'waiting: %', throttle.reason;
        END IF;
        RETURN least(throttle.wait, run.deadline - began, '1 second');
    END IF;
    BEGIN
        progress := retention._advance(run, stage);
    EXCEPTION
        WHEN lock_not_available OR deadlock_detected THEN
            progress := retention._after_setback(stage.progress, 'table_busy');
        WHEN OTHERS OR assert_failure THEN
            PERFORM retention._close_stage(run, stage.policy,
                CASE WHEN retention._means_broken(SQLSTATE) THEN 'broken' ELSE 'failed' END, SQLERRM);
    END;
    IF progress IS NOT NULL THEN
        PERFORM retention._note_progress(run, stage, progress, began);
    END IF;
    RETURN make_interval(secs => coalesce((progress -> 'wait_seconds')::float8, 0));
END
$$;
