-- A limited run goes on where the last one stopped, so a pass over a table can span several runs.

-- Whether rows behind an earlier run's cursor may have become free to go, other than by growing a little older.
CREATE OR REPLACE FUNCTION retention._has_missed_rows(run retention._run, earlier jsonb)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    began_at constant timestamptz := earlier ->> 'began_at';
BEGIN
    RETURN earlier @> '{"has_missed_rows": true}' OR earlier ->> 'deferred' IS NOT NULL
        OR earlier -> 'keep' <> run.terms -> 'keep'
        OR began_at + retention._setting('purge_interval')::interval < run.started_at
        OR EXISTS (SELECT FROM retention._hold AS h WHERE h.released_at >= began_at);
END
$$;

CREATE OR REPLACE FUNCTION retention._starting_point(run retention._run, stage retention._stage)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    fresh constant jsonb := jsonb_build_object('began_at', run.terms -> 'as_of', 'keep', run.terms -> 'keep');
    shared retention._policy_state;
BEGIN
    SELECT * INTO shared FROM retention._policy_state AS s WHERE s.policy = stage.policy;
    IF shared.progress ->> 'plan_id' = run.plan_id AND shared.last_attempt > run.started_at THEN
        RETURN fresh || shared.progress;
    END IF;
    -- An unlimited run starts at the beginning.
    IF stage.progress = '{}' AND run.deadline IS NOT NULL AND shared.progress @> '{"done": false}'
        AND shared.progress ->> 'start' IS NOT NULL THEN
        RETURN jsonb_build_object('resumed', true, 'has_missed_rows', retention._has_missed_rows(run, shared.progress))
            || (SELECT jsonb_object_agg(p.key, p.value) FROM jsonb_each(shared.progress) AS p
                WHERE p.key = ANY ('{walk, start, after_start, files, last_block, has_moved_rows, began_at, keep}'));
    END IF;
    RETURN fresh || stage.progress;
END
$$;

-- What follows when a resumed pass reaches the end: usually another, for what has expired behind its cursor.
-- An "idle_lap" that is cut short before it finds any still counts as done.
CREATE OR REPLACE FUNCTION retention._after_resumed_pass(run retention._run, policy_name text, reached jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    has_missed_rows constant boolean := reached -> 'has_missed_rows';
BEGIN
    IF run.started_by = 'maintain' AND NOT has_missed_rows THEN
        RETURN reached;
    END IF;
    -- Otherwise a table that takes longer than one run would never be seen to succeed.
    UPDATE retention._policy_state AS s
    SET last_success = greatest(s.last_success, (reached ->> 'began_at')::timestamptz)
    WHERE s.policy = policy_name AND reached -> 'keep' = '{}';
    RETURN jsonb_build_object('affected', reached -> 'affected', 'idle_lap', NOT has_missed_rows);
END
$$;
