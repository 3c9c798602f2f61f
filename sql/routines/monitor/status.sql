-- What the policy's tables say now, whatever its last run did.
CREATE OR REPLACE FUNCTION retention._probe_policy(
    policy retention._policy, params jsonb, unpurged interval,
    OUT overdue_by interval, OUT is_exact boolean, OUT covered_until timestamptz, OUT running_out boolean,
    OUT is_broken boolean, OUT problem text
)
LANGUAGE plpgsql
AS $$
BEGIN
    IF policy.type = 'partition' THEN
        PERFORM retention._assert_rotatable(policy);
        SELECT * INTO covered_until, running_out, overdue_by, is_exact
        FROM retention._partition_status(policy, params, unpurged) AS h;
        PERFORM retention._check_policy(policy, params => params);
    ELSE
        PERFORM retention._check_policy(policy, params => params);
        SELECT * INTO overdue_by, is_exact FROM retention._overdue(policy, params, unpurged);
    END IF;
    -- Rolling back frees the locks on this policy's tables before the next are taken.
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN OTHERS THEN
    IF SQLSTATE <> '@rolled_back@' AND NOT retention._hides_the_answer(SQLSTATE) THEN
        is_broken := retention._means_broken(SQLSTATE);
        problem := SQLERRM;
    END IF;
END
$$;

-- How long after it is due a purge may end before the policy counts as behind.
CREATE OR REPLACE FUNCTION retention._grace()
RETURNS interval
LANGUAGE sql STABLE
AS $$
    SELECT retention._setting('purge_interval')::interval / 2
        + CASE WHEN retention._setting('purge_window') IS NULL THEN interval '0' ELSE interval '1 day' END
$$;

CREATE OR REPLACE FUNCTION retention._status()
RETURNS TABLE (
    policy text, state text, last_success timestamptz, overdue_by interval, problem text, type text, target text,
    last_attempt timestamptz, next_purge timestamptz, covered_until timestamptz, last_tick timestamptz,
    held bigint, protected bigint, no_clock bigint
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    params constant jsonb := retention._run_parameters();
    moment constant timestamptz := params ->> 'as_of';
    purge_interval constant interval := retention._setting('purge_interval');
    late_before constant timestamptz := moment - retention._grace();
    ticked constant timestamptz := (SELECT s.last_tick FROM retention._scheduler AS s);
BEGIN
    PERFORM retention._bound_lock_waits();
    RETURN QUERY
    SELECT p.name, verdict.state, s.last_success, e.overdue_by, verdict.problem, p.type, p.target,
        s.last_attempt, CASE WHEN paused.reason IS NULL THEN retention._due_at(s, purge_interval) END, e.covered_until, ticked,
        s.held, s.protected, s.no_clock
    FROM retention._policy AS p
    JOIN retention._policy_state AS s ON s.policy = p.name,
        retention._paused_because(p.name) AS paused (reason),
        retention._probe_policy(p, params, greatest(moment - coalesce(s.last_success, p.changed_at), '0')) AS e,
        LATERAL (
            SELECT * FROM (VALUES
                (1, e.is_broken, 'broken', e.problem),
                (2, paused.reason IS NULL AND s.last_outcome IN ('failed', 'broken'), 'failing', s.problem),
                (3, paused.reason IS NULL AND e.problem IS NOT NULL, 'failing', e.problem),
                (4, paused.reason IS NULL AND ticked >= retention._due_at(s, purge_interval) AND retention._lacks_attribution(),
                    'failing', 'actor or policy_ref is not configured'),
                -- A pause does not excuse this: inserts are about to fail.
                (5, e.running_out, 'behind', 'partitions are about to run out'),
                (6, paused.reason IS NOT NULL, 'paused', paused.reason),
                -- A sample that finds nothing proves nothing.
                (7, retention._due_at(s, purge_interval) < late_before AND (e.overdue_by > '0' OR e.is_exact IS NOT TRUE), 'behind',
                    'the purge is overdue' || CASE
                        WHEN ticked IS NULL OR ticked < retention._due_at(s, purge_interval)
                            THEN ', and maintain() has not run since it was due'
                        ELSE coalesce(': ' || s.problem, '; see retention.runs') END),
                (8, s.last_success >= s.waits_from, 'ok', s.problem),
                (9, true, 'waiting', s.problem)
            ) AS rule (precedence, applies, state, problem)
            WHERE rule.applies ORDER BY rule.precedence LIMIT 1
        ) AS verdict
    WHERE NOT retention._is_of_dropped_tenant(p.target, p.target_oid)
    ORDER BY p.name;
END
$$;

-- The outcome of a run that has recorded none. A definer, since only privileged roles see other roles' sessions.
CREATE OR REPLACE FUNCTION retention._unfinished(run_id bigint)
RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT CASE
        WHEN r.finished_at IS NULL AND pg_is_in_recovery() THEN 'unknown'
        WHEN retention._is_alive(r) THEN 'running'
        ELSE 'interrupted' END
    FROM retention._run AS r WHERE r.run_id = _unfinished.run_id
$$;
