-- The rows of the status view.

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
    moment constant timestamptz := greatest(now(), statement_timestamp());
    purge_interval constant interval := retention._setting('purge_interval');
    late_before constant timestamptz := moment - retention._late_after();
    long_paused_before constant timestamptz := moment - retention._longest_pause();
    ticked constant timestamptz := (SELECT retention._unless_future(s.last_tick) FROM retention._scheduler AS s);
    all_paused constant text := retention._paused_because(NULL);
    all_paused_at constant timestamptz := (SELECT x.paused_at FROM retention._pause AS x WHERE x.policy IS NULL);
    lacks_attribution constant boolean := retention._lacks_attribution();
    job_problem constant text := retention._job_problem();
BEGIN
    PERFORM retention._bound_lock_waits();
    RETURN QUERY
    WITH known AS (
        SELECT k.policy, array_agg(k.stall) AS stalls
        FROM (SELECT * FROM retention._known_stalls() UNION ALL SELECT * FROM retention._tenants_without_policy()) AS k
        GROUP BY k.policy
    )
    SELECT p.name, verdict.state, f.succeeded, e.overdue_by, verdict.problem, p.type, p.target,
        retention._unless_future(s.last_attempt), CASE WHEN f.paused IS NULL THEN f.due_at END, e.covered_until, ticked,
        s.held, s.protected, s.no_clock
    FROM retention._probes() AS l
    CROSS JOIN LATERAL (SELECT (l.probe).*) AS e
    JOIN retention._policy AS p ON p.name = l.policy
    JOIN retention._policy_state AS s ON s.policy = p.name
    LEFT JOIN retention._pause AS x ON x.policy = p.name
    LEFT JOIN known ON known.policy = p.name,
        LATERAL (
            SELECT coalesce(all_paused, x.reason) AS paused, retention._due_at(s, purge_interval) AS due_at,
                retention._unless_future(s.last_success) AS succeeded,
                -- A sample that finds nothing proves nothing, and nor does a probe from some ticks ago.
                retention._unpurged_since(s) < late_before
                    AND (e.overdue_by > '0' OR e.is_exact IS NOT TRUE OR l.probed_at < moment - interval '5 minutes')
                    AS is_late,
                (SELECT string_agg(DISTINCT k.problem, '; ') FROM unnest(known.stalls || e.stalls) AS k) AS stall
            OFFSET 0
        ) AS f,
        LATERAL (
            SELECT * FROM (VALUES
                (1, e.is_broken, 'broken', concat_ws('; ', e.problem, f.stall)),
                (2, f.paused IS NULL AND s.last_outcome IN ('failed', 'broken'), 'failing', s.problem),
                (3, f.paused IS NULL AND e.problem IS NOT NULL, 'failing', e.problem),
                (4, f.paused IS NULL AND ticked >= f.due_at AND lacks_attribution,
                    'failing', 'actor or policy_ref is not configured'),
                -- A pause does not excuse this: inserts are about to fail.
                (5, e.running_out OR (l.probed_at < e.covered_until AND e.covered_until < moment),
                    'behind', 'partitions are about to run out'),
                (6, f.paused IS NOT NULL AND least(all_paused_at, x.paused_at,
                    CASE WHEN f.is_late THEN retention._unpurged_since(s) END) < long_paused_before,
                    'behind', 'purging is paused, and overdue: ' || f.paused),
                -- Nor does a pause hide a stall, or every deployment would.
                (7, f.stall IS NOT NULL, 'behind', f.stall),
                (8, f.paused IS NOT NULL, 'paused', f.paused),
                (9, job_problem IS NOT NULL, 'behind', job_problem || '; call retention.schedule()'),
                (10, f.is_late, 'behind', 'the purge is overdue' || CASE
                    WHEN f.due_at > now() THEN ', and waits for next_purge after a change or a pause'
                    WHEN (ticked >= f.due_at) IS NOT TRUE THEN ', and maintain() has not run since it was due'
                    ELSE coalesce(': ' || s.problem, '; see retention.runs') END),
                (11, l.has_left_rows, 'behind', 'the last purge finished, but left rows that it should have removed'),
                (12, l.probed_at < long_paused_before,
                    'behind', 'no tick has looked at its tables for too long; run "pg-retention maintain"'),
                (13, f.succeeded >= s.waits_from, 'ok', s.problem),
                (14, true, 'waiting', s.problem)
            ) AS rule (precedence, applies, state, problem)
            WHERE rule.applies ORDER BY rule.precedence LIMIT 1
        ) AS verdict
    ORDER BY p.name;
    RETURN QUERY
    SELECT 'erasures', 'behind', NULL::timestamptz, l.overdue_by, l.problem, 'erasure', NULL::text, NULL::timestamptz,
        NULL::timestamptz, NULL::timestamptz, ticked, NULL::bigint, NULL::bigint, NULL::bigint
    FROM retention._late_erasures() AS l WHERE l.problem IS NOT NULL;
END
$$;
