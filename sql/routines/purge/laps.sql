-- One policy's work can free the rows of another, as when the last children of a parent go. So a run
-- ends only when no finished pass has seen a change in a table that it waits on.

-- True if a policy that works on the same tables has yet to finish.
CREATE OR REPLACE FUNCTION retention._has_open_neighbour(stage retention._stage)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (
        SELECT FROM retention._stage AS s
        WHERE s.run_id = stage.run_id AND s.outcome IS NULL
            AND (stage.policy = ANY (s.follows) OR s.policy = ANY (stage.follows)))
$$;

CREATE OR REPLACE FUNCTION retention._may_be_freed(policy_name text, turn retention._turn)
RETURNS boolean
LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan
AS $$
BEGIN
    -- What triggers change is left out, since two policies could wake each other with it for ever.
    RETURN EXISTS (
        SELECT FROM (
            SELECT DISTINCT a.target FROM retention._audit AS a
            WHERE a.purged_at > turn.lap_began AND a.purged_at <= clock_timestamp() AND a.run_id IS NOT NULL
                AND a.policy <> policy_name AND a.action <> 'trigger') AS changed
        WHERE retention._topmost(to_regclass(changed.target)) IN (
            SELECT retention._topmost(to_regclass(t.name)) FROM unnest(turn.waits_on) AS t (name)));
END
$$;

-- For a run whose stages have all ended. Opens those again that may find more, and says whether there are any.
CREATE OR REPLACE FUNCTION retention._go_round_again(run retention._run)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    stage retention._stage;
    turn retention._turn;
    lap retention._turn;
    has_opened boolean := false;
BEGIN
    FOR stage IN
        SELECT * FROM retention._stage AS s
        WHERE s.run_id = run.run_id AND s.outcome IN ('done', 'deferred', 'failed')
            -- A run with a deadline may be going on from an earlier one, whose changes count too.
            AND (run.deadline IS NOT NULL
                OR EXISTS (SELECT FROM retention._stage AS x WHERE x.run_id = run.run_id AND x.affected > 0))
    LOOP
        turn := retention._as_turn(retention._ask('purge.read_turn', jsonb_build_object('cursor', stage.progress)));
        CONTINUE WHEN turn.outcome IS NULL OR turn.waits_on = '{}';
        lap := NULL;
        IF run.stop_reason IS NULL AND retention._may_be_freed(stage.policy, turn) THEN
            lap := retention._as_turn(retention._ask('purge.another_lap', jsonb_build_object(
                'cursor', turn.cursor, 'now', retention._utc_text(clock_timestamp()))));
        END IF;
        IF lap.cursor IS NOT NULL THEN
            has_opened := true;
            UPDATE retention._stage AS s SET outcome = NULL, problem = NULL, progress = lap.cursor
            WHERE s.run_id = run.run_id AND s.policy = stage.policy;
            -- Whoever has the row locked is changing the policy, or is in a pass of her own.
            UPDATE retention._policy_state AS s SET progress = lap.cursor
            WHERE s.policy IN (
                SELECT x.policy FROM retention._policy_state AS x
                WHERE x.policy = stage.policy AND x.progress IS NOT NULL FOR UPDATE SKIP LOCKED);
        END IF;
    END LOOP;
    IF NOT has_opened AND run.stop_reason IS NULL THEN
        PERFORM retention._note_success(run, s.policy) FROM retention._stage AS s
        WHERE s.run_id = run.run_id AND s.outcome = 'done' AND s.stepped_at IS NOT NULL AND s.awaits_others;
    END IF;
    RETURN has_opened;
END
$$;
