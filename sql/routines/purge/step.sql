-- One transaction of a run: choose a policy, and do one batch of it.

CREATE OR REPLACE FUNCTION retention._note_success(run retention._run, policy_name text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE retention._policy_state AS s
    SET last_success = greatest(
        s.last_success, (run.terms ->> 'as_of')::timestamptz + (clock_timestamp() - run.started_at))
    -- An older plan, or a longer period, leaves rows that the policy itself would take now.
    WHERE NOT run.terms -> 'lengthened' ? policy_name AND s.policy IN (
        SELECT x.policy FROM retention._policy_state AS x WHERE x.policy = policy_name FOR UPDATE SKIP LOCKED);
END
$$;

CREATE OR REPLACE FUNCTION retention._close_stage(
    run retention._run, policy_name text, ending text, trouble text, is_final boolean DEFAULT true
)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE retention._stage AS s SET outcome = ending, problem = trouble, awaits_others = NOT is_final
    WHERE s.run_id = run.run_id AND s.policy = policy_name;
    UPDATE retention._policy_state AS s SET last_attempt = clock_timestamp(), last_outcome = ending, problem = trouble
    -- Whoever has the row locked is changing the policy, or is about to record a newer outcome.
    WHERE ending <> 'paused' AND s.policy IN (
        SELECT x.policy FROM retention._policy_state AS x WHERE x.policy = policy_name FOR UPDATE SKIP LOCKED);
    IF ending = 'done' AND is_final THEN
        PERFORM retention._note_success(run, policy_name);
    END IF;
END
$$;

-- Ends the run's work; what is unfinished stays for the next.
CREATE OR REPLACE FUNCTION retention._stop(run retention._run, reason text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._close_stage(run, s.policy, coalesce(
        retention._ask('purge.read_turn', jsonb_build_object('cursor', s.progress)) ->> 'if_stopped', 'stopped'), NULL)
    FROM retention._stage AS s WHERE s.run_id = run.run_id AND s.outcome IS NULL;
    UPDATE retention._run AS r SET stop_reason = reason WHERE r.run_id = run.run_id;
END
$$;

-- The timeout has been caught only so that this is on record when the call fails.
CREATE OR REPLACE FUNCTION retention._time_out(run retention._run, policy_name text, was_slow boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE retention._policy_state AS s SET timed_out_at = clock_timestamp()
    WHERE s.policy IN (
        SELECT x.policy FROM retention._policy_state AS x WHERE x.policy = policy_name FOR UPDATE SKIP LOCKED);
    IF was_slow THEN
        PERFORM retention._close_stage(run, policy_name, 'failed', 'a batch outlasts statement_timeout');
    END IF;
    PERFORM retention._stop(run, 'statement_timeout');
END
$$;

-- The most deserving of the stages that may take a turn. Callers share the work by passing over a policy that
-- another is in the middle of a batch of.
CREATE OR REPLACE FUNCTION retention._next_stage(run retention._run)
RETURNS retention._stage
LANGUAGE plpgsql
-- The statistics are from before this run's stages were added, and unlike a bitmap an index scan forgets dead rows.
SET enable_seqscan = off
SET enable_bitmapscan = off
AS $$
DECLARE
    allowed constant interval := run.deadline - run.started_at;
    -- In a limited run the policies take turns, and in its second half none waits for another.
    turn float8;
    in_order constant boolean := coalesce(clock_timestamp() < run.started_at + allowed / 2, true);
    is_late constant boolean := coalesce(clock_timestamp() >= run.deadline, false);
    passed_over text[] := '{}';
    stage retention._stage;
    first_choice retention._stage;
BEGIN
    IF allowed IS NOT NULL THEN
        SELECT extract(epoch FROM allowed) / (2 * nullif(count(*), 0)) INTO turn
        FROM retention._stage AS s WHERE s.run_id = run.run_id;
    END IF;
    LOOP
        WITH ready AS NOT MATERIALIZED (
            SELECT * FROM retention._stage AS s
            WHERE s.run_id = run.run_id AND s.outcome IS NULL AND s.policy <> ALL (passed_over)
                AND (NOT in_order OR cardinality(s.follows) = 0 OR NOT EXISTS (
                    SELECT FROM retention._stage AS e
                    WHERE e.run_id = s.run_id AND e.policy = ANY (s.follows) AND e.outcome IS NULL)))
        SELECT s.* INTO stage FROM (
            -- However short the run, each policy gets one batch.
            SELECT * FROM ready AS r WHERE r.stepped_at IS NOT NULL AND NOT is_late
            UNION ALL
            -- Of the stages that have not begun, only the first is read. There can be thousands.
            (SELECT * FROM ready AS r WHERE r.stepped_at IS NULL ORDER BY r.stepped_at, r.position LIMIT 1)) AS s
        ORDER BY floor(date_part('epoch', s.time_spent) / turn), s.stepped_at DESC NULLS LAST, s.position LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF pg_try_advisory_xact_lock(1919251558, hashtext(stage.policy)) THEN
            RETURN stage;
        END IF;
        first_choice := coalesce(first_choice, stage);
        passed_over := passed_over || stage.policy;
    END LOOP;
    RETURN first_choice;
END
$$;

-- The turn is NULL if the stage may not go on.
CREATE OR REPLACE FUNCTION retention._advance(run retention._run, stage retention._stage)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    pause text;
BEGIN
    PERFORM pg_advisory_xact_lock(1919251558, hashtext(stage.policy));
    PERFORM retention._build_copies(stage);
    PERFORM retention._pass_gate();
    -- The pause of the whole database, or else of this policy.
    pause := retention._pause_of(run, stage.policy);
    IF pause IS NOT NULL AND retention._pause_of(run, NULL) IS NOT NULL THEN
        PERFORM retention._stop(run, 'paused: ' || pause);
    ELSIF retention._declarations_version() <> (run.terms -> 'version')::bigint THEN
        PERFORM retention._stop(run, 'a declaration was changed');
    ELSIF pause IS NOT NULL THEN
        PERFORM retention._close_stage(run, stage.policy, 'paused', pause);
    ELSE
        RETURN retention._take_turn(run, stage);
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION retention._note_progress(
    run retention._run, stage retention._stage, turn retention._turn, began timestamptz
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    took constant interval := clock_timestamp() - began;
BEGIN
    UPDATE retention._stage AS s
    SET progress = turn.cursor, affected = s.affected + turn.affected,
        batches = s.batches + (turn.affected > 0)::integer, longest_batch = greatest(s.longest_batch, took),
        time_spent = s.time_spent + took, stepped_at = clock_timestamp()
    WHERE s.run_id = run.run_id AND s.policy = stage.policy;
    IF turn.affected > 0 AND (stage.affected = 0
        OR date_trunc('second', stage.stepped_at) < date_trunc('second', clock_timestamp())) THEN
        RAISE NOTICE USING ERRCODE = '@progress@',
            MESSAGE = format('%s: %s so far', stage.policy, retention._rows(stage.affected + turn.affected));
    END IF;
    IF turn.timed_out THEN
        PERFORM retention._time_out(run, stage.policy, was_slow => true);
    ELSIF turn.outcome IS NOT NULL THEN
        PERFORM retention._close_stage(run, stage.policy, turn.outcome, turn.problem,
            is_final => turn.waits_on = '{}' OR NOT retention._has_open_neighbour(stage));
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
    turn retention._turn;
BEGIN
    PERFORM retention._bound_lock_waits();
    stage := retention._next_stage(run);
    IF stage.policy IS NULL
        AND NOT EXISTS (SELECT FROM retention._stage AS s WHERE s.run_id = run.run_id AND s.outcome IS NULL) THEN
        RETURN CASE WHEN retention._go_round_again(run) THEN interval '0' END;
    END IF;
    SELECT * INTO throttle FROM retention._throttle(run);
    UPDATE retention._run AS r SET waiting_for = throttle.reason
    WHERE r.run_id = run.run_id AND r.waiting_for IS DISTINCT FROM throttle.reason;
    IF stage.policy IS NULL OR throttle.stop OR (throttle.wait IS NOT NULL AND began >= run.deadline) THEN
        PERFORM retention._stop(run, CASE WHEN throttle.stop THEN throttle.reason
            ELSE concat_ws(', waiting for: ', 'max_duration', throttle.reason) END);
        RETURN NULL;
    ELSIF throttle.wait IS NOT NULL AND retention._pause_of(run, stage.policy) IS NULL THEN
        IF run.waiting_for IS DISTINCT FROM throttle.reason AND throttle.reason <> 'max_rows_per_second' THEN
            RAISE NOTICE 'waiting: %', throttle.reason;
        END IF;
        RETURN least(throttle.wait, run.deadline - began, '1 second');
    END IF;
    BEGIN
        turn := retention._advance(run, stage);
    EXCEPTION
        WHEN lock_not_available OR deadlock_detected THEN
            turn := retention._turn_without_lock(run, stage);
        WHEN query_canceled THEN
            IF NOT retention._has_timed_out() THEN
                RAISE;
            END IF;
            PERFORM retention._time_out(run, stage.policy, retention._was_slow(began));
        WHEN OTHERS OR assert_failure THEN
            PERFORM retention._close_stage(run, stage.policy,
                CASE WHEN retention._means_broken(SQLSTATE) THEN 'broken' ELSE 'failed' END, SQLERRM);
    END;
    IF turn.cursor IS NOT NULL THEN
        PERFORM retention._note_progress(run, stage, turn, began);
    END IF;
    RETURN make_interval(secs => coalesce(turn.wait_seconds, 0));
END
$$;
