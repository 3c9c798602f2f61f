-- A pass of one policy, a step at a time. Its cursor is the planner's, and is only stored here.

CREATE OR REPLACE FUNCTION retention._as_turn(answer jsonb)
RETURNS retention._turn
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_populate_record(NULL::retention._turn, answer)
$$;

-- The rule that a stage carries out. Nothing after this needs it to be a stored policy.
CREATE OR REPLACE FUNCTION retention._rule_of(stage retention._stage)
RETURNS retention._policy
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF stage.rule IS NOT NULL THEN
        RETURN jsonb_populate_record(NULL::retention._policy, stage.rule);
    END IF;
    RETURN (SELECT p FROM retention._policy AS p WHERE p.name = stage.policy);
END
$$;

-- The planner's class Run. `is_first_step` adds what only decides whether an earlier run's pass is resumed.
CREATE OR REPLACE FUNCTION retention._run_facts(
    run retention._run, shared retention._policy_state, is_first_step boolean
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    is_limited constant boolean := run.deadline IS NOT NULL OR shared.timed_out_at IS NOT NULL;
    continues_plan boolean;
    stale_before timestamptz := run.started_at;
BEGIN
    IF is_limited AND is_first_step AND shared.progress IS NOT NULL THEN
        SELECT starts_with(r.stop_reason, 'max_duration') INTO continues_plan FROM retention._run AS r
        WHERE r.plan_id = run.plan_id AND r.finished_at IS NOT NULL ORDER BY r.finished_at DESC LIMIT 1;
        SELECT greatest(run.started_at - retention._setting('purge_interval')::interval, max(h.released_at))
        INTO stale_before FROM retention._hold AS h
        WHERE h.released_at <= clock_timestamp()
            AND (SELECT retention._ask('purge.read_turn', jsonb_build_object('cursor', shared.progress)) ->> 'outcome')
                IS NULL;
    END IF;
    RETURN jsonb_build_object(
        'plan_id', run.plan_id, 'as_of', run.terms -> 'as_of', 'keep', run.terms -> 'keep',
        'now', retention._utc_text(clock_timestamp()), 'stale_before', retention._utc_text(stale_before),
        'is_limited', is_limited, 'continues_plan', continues_plan IS TRUE,
        'is_shared', (shared.last_attempt > run.started_at) IS TRUE);
END
$$;

CREATE OR REPLACE FUNCTION retention._begin_turn(run retention._run, stage retention._stage, rule retention._policy)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    shared retention._policy_state;
BEGIN
    SELECT * INTO shared FROM retention._policy_state AS s WHERE s.policy = stage.policy;
    RETURN retention._as_turn(retention._ask('purge.begin_turn', jsonb_build_object(
        'own', stage.progress, 'shared', shared.progress,
        'is_partitioned', rule.type = 'partition' OR (retention._has_timescale() AND retention._goes_by_chunk(rule)),
        'run', retention._run_facts(run, shared, is_first_step => stage.stepped_at IS NULL))));
END
$$;

-- Ends the pass or starts its next lap, and stores what has stayed.
CREATE OR REPLACE FUNCTION retention._close_lap(run retention._run, policy_name text, turn retention._turn)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    closing constant jsonb := retention._ask('purge.close_lap', jsonb_build_object(
        'cursor', turn.cursor, 'left', retention._left_rows(policy_name, turn.lap_began),
        'run', retention._run_facts(run, NULL, is_first_step => false),
        'is_scheduled', run.started_by = 'maintain', 'affected', turn.affected));
    report retention._policy_state;
BEGIN
    IF closing ->> 'report' IS NOT NULL THEN
        report := jsonb_populate_record(report, closing -> 'report');
        UPDATE retention._policy_state AS s
        SET held = report.held, protected = report.protected, no_clock = report.no_clock, stuck = report.stuck,
            stuck_because = report.stuck_because, last_success = greatest(s.last_success, report.last_success),
            held_by_triggers = report.held_by_triggers, timed_out_at = NULL
        WHERE s.policy = policy_name;
        DELETE FROM retention._left_row AS l WHERE l.policy = policy_name AND l.seen_at < turn.lap_began;
    END IF;
    RETURN retention._as_turn(closing -> 'turn');
END
$$;

-- Does one transaction's worth of a pass. The caller has passed the hold gate.
CREATE OR REPLACE FUNCTION retention._take_turn(run retention._run, stage retention._stage)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    rule constant retention._policy := retention._rule_of(stage);
    turn retention._turn := retention._begin_turn(run, stage, rule);
BEGIN
    IF rule.compiled ->> 'erasure' IS NOT NULL THEN
        run.terms := run.terms || jsonb_build_object('erasing', rule.compiled #> '{erasure,kind}');
    END IF;
    IF turn.next_step IS NULL THEN
        NULL; -- Another caller has done the work.
    ELSIF rule.type = 'offload' THEN
        turn := retention._offload_step(run, rule.arguments, turn);
    ELSIF retention._has_timescale() THEN
        turn := retention._timescale_step(run, rule, turn);
    ELSIF rule.type = 'restore' THEN
        turn := retention._restore_step(run, turn);
    ELSIF turn.next_step = 'close' THEN
        NULL;
    ELSIF rule.type = 'partition' THEN
        turn := retention._partition_step(run, rule, turn);
    ELSE
        turn := retention._row_step(run, rule, turn);
    END IF;
    IF turn.next_step = 'close' THEN
        turn := retention._close_lap(run, stage.policy, turn);
    END IF;
    UPDATE retention._policy_state AS s SET progress = turn.cursor, last_attempt = clock_timestamp()
    WHERE s.policy = stage.policy;
    RETURN turn;
END
$$;

-- A step could not get past the hold gate, another caller or a lock on the catalog. That is this run's
-- own setback, so it is not stored for other callers.
CREATE OR REPLACE FUNCTION retention._turn_without_lock(run retention._run, stage retention._stage)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN retention._as_turn(retention._ask('purge.without_lock', jsonb_build_object(
        'own', stage.progress, 'cursor', (retention._begin_turn(run, stage, retention._rule_of(stage))).cursor)));
END
$$;
