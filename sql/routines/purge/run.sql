-- A run from beginning to end. The procedures commit, so they cannot be definers: all that a run
-- knows is kept in tables that its caller cannot write.

-- A pooler keeps a backend long after its client has gone, so the backend must still be in the run's statement.
-- Without track_activities, all that shows is whether it waits for a client.
CREATE OR REPLACE FUNCTION retention._is_alive(run retention._run)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT run.finished_at IS NULL AND (retention._is_alive_but_hidden(run) OR EXISTS (
        SELECT FROM pg_stat_get_activity(run.pid) AS a
        WHERE a.backend_start <= run.started_at
            AND CASE a.state
                WHEN 'active' THEN a.query_start = run.statement_start
                WHEN 'disabled' THEN a.wait_event IS DISTINCT FROM 'ClientRead' AND NOT EXISTS (
                    SELECT FROM retention._run AS later WHERE later.pid = run.pid AND later.run_id > run.run_id)
            END))
$$;

-- A CALL is one statement, so a pooler leaves it on one backend through all of its commits.
CREATE OR REPLACE FUNCTION retention._own_run(wanted bigint)
RETURNS retention._run
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    run retention._run;
BEGIN
    SELECT * INTO run FROM retention._run AS r
    WHERE r.run_id = wanted AND r.pid = pg_backend_pid() AND r.db_user = session_user AND r.finished_at IS NULL;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('run %s is not running in this session', wanted);
    END IF;
    -- With many policies the terms are stored compressed, and every look at them would unpack them again.
    run.terms := run.terms || '{}';
    RETURN run;
END
$$;

-- Closes the run's record, reports it, and returns what failed.
CREATE OR REPLACE FUNCTION retention._finish_run(run_id bigint)
RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    run retention._run := retention._own_run(run_id);
    failures text[];
    unfinished text;
    line text;
BEGIN
    SELECT array_agg(format('policy "%s" %s: %s', s.policy, replace(s.outcome, 'broken', 'is broken'), s.problem)
            ORDER BY s.position) FILTER (WHERE s.outcome IN ('failed', 'broken')),
        min(coalesce(s.outcome, 'stopped')) FILTER (
            WHERE s.outcome IS NULL OR s.outcome IN ('stopped', 'deferred')
                OR (s.outcome = 'paused' AND s.stepped_at IS NOT NULL))
    INTO failures, unfinished FROM retention._stage AS s WHERE s.run_id = run.run_id;
    UPDATE retention._run AS r
    SET finished_at = clock_timestamp(), waiting_for = NULL,
        outcome = CASE WHEN failures IS NOT NULL THEN 'failed'
                       WHEN unfinished IS NOT NULL THEN 'stopped' ELSE 'done' END,
        stop_reason = CASE WHEN unfinished IS NOT NULL OR r.stop_reason = 'statement_timeout'
                               THEN coalesce(r.stop_reason, unfinished)
                           WHEN failures IS NOT NULL THEN 'a policy failed' ELSE 'nothing left to do' END
    WHERE r.run_id = run.run_id
    RETURNING * INTO run;
    PERFORM retention._forget_held_ids();
    PERFORM retention._drop_abandoned_copies();
    FOR line IN
        SELECT format('%s: %s %s in %s', c.policy, c.action, retention._rows(c.affected), c.target)
        FROM retention._changes_of(run.run_id) AS c
        UNION ALL
        SELECT format('%s: %s, %s', s.policy, s.outcome, s.problem) FROM retention._stage AS s
        WHERE s.run_id = run.run_id AND s.problem IS NOT NULL
    LOOP
        RAISE NOTICE '%', line USING ERRCODE = '@summary@';
    END LOOP;
    RAISE NOTICE 'run % %: % changed in % s (%)', run.run_id, run.outcome,
        retention._rows((SELECT sum(s.affected) FROM retention._stage AS s WHERE s.run_id = run.run_id)::bigint),
        round(extract(epoch FROM run.finished_at - run.started_at), 2), run.stop_reason USING ERRCODE = '@summary@';
    RETURN failures;
END
$$;

CREATE OR REPLACE FUNCTION retention._changes_of(wanted bigint)
RETURNS TABLE (policy text, target text, action text, affected bigint)
LANGUAGE sql STABLE
AS $$
    SELECT a.policy, a.target, a.action, sum(a.affected)::bigint FROM retention._audit AS a WHERE a.run_id = wanted
    GROUP BY a.policy, a.target, a.action ORDER BY min(a.purged_at), a.action = 'trigger',
        a.action IN ('cascade', 'set_null'), a.target
$$;

CREATE OR REPLACE FUNCTION retention.last_run(call_id uuid DEFAULT null)
RETURNS jsonb
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT jsonb_build_object(
        'run_id', r.run_id, 'plan_id', r.plan_id,
        'outcome', coalesce(r.outcome, u.unfinished), 'stop_reason', r.stop_reason,
        'policies', ARRAY(
            SELECT jsonb_build_object('policy', s.policy, 'outcome', coalesce(s.outcome, u.unfinished),
                'problem', s.problem, 'affected', s.affected)
            FROM retention._stage AS s WHERE s.run_id = r.run_id ORDER BY s.position),
        'changes', ARRAY(SELECT to_jsonb(c) FROM retention._changes_of(r.run_id) AS c))
    FROM retention._run AS r,
        LATERAL (SELECT CASE WHEN retention._is_alive(r) THEN 'running' ELSE 'interrupted' END) AS u (unfinished)
    WHERE r.call_id = last_run.call_id OR (last_run.call_id IS NULL AND r.pid = pg_backend_pid()
        AND r.started_at >= (SELECT a.backend_start FROM pg_stat_get_activity(pg_backend_pid()) AS a))
    ORDER BY r.run_id DESC LIMIT 1
$$;
COMMENT ON FUNCTION retention.last_run IS
'The outcome and the committed changes of the run that was given call_id, or else of this connection''s latest run.';
