-- What doctor() finds apart from any one policy.

-- Subjects and table holds whose table is not what it was. No policy need be there to fail for them.
CREATE OR REPLACE FUNCTION retention._examine_bindings()
RETURNS SETOF retention.finding
LANGUAGE sql STABLE
AS $$
    SELECT 'warning', d.target, format('the table of %s was dropped, renamed or replaced; %s', d.named, d.advice), NULL
    FROM (
        SELECT s.target, s.target_oid, format('subject "%s"', s.kind), 'declare the subject again, or drop it'
        FROM retention._subject AS s WHERE NOT retention._is_of_dropped_tenant(s.target, s.target_oid)
        UNION ALL
        SELECT h.target, h.target_oid, 'hold ' || h.hold_id, 'hold it by its new name, which is all that a dump keeps'
        FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL
    ) AS d (target, target_oid, named, advice)
    WHERE to_regclass(d.target) IS NULL
        OR (to_regclass(d.target) <> d.target_oid AND (SELECT retention._oids_are_ours()))
$$;

-- Data that the policies seem to cover, and do not.
CREATE OR REPLACE FUNCTION retention._examine_coverage()
RETURNS SETOF retention.finding
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._has_policy_on_a_partition() THEN
        RETURN QUERY
        SELECT 'warning', u.rel::regclass::text,
            format('no policy covers this partition of %s, though others have one', u.root::regclass),
            retention._like_its_sibling(u.rel)
        FROM retention._uncovered_partitions() AS u
        WHERE u.rel::regclass::text NOT IN (SELECT (t.stall).target FROM retention._unrotated_tenants() AS t);
    END IF;
    RETURN QUERY
    SELECT 'warning', (c.stall).target, (c.stall).problem, (c.stall).fix FROM retention._large_object_columns() AS c;
END
$$;

CREATE OR REPLACE FUNCTION retention._examine_schedule()
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    has_cron constant boolean := NOT retention._is_managed() AND retention._cron_setting('database_name') IS NOT NULL;
    scheduled constant retention._history := retention._last_schedule();
    job_problem constant text := retention._job_problem();
    mend text;
    has_job boolean;
    is_scheduled boolean;
BEGIN
    IF NOT EXISTS (SELECT FROM retention._policy) THEN
        RETURN;
    END IF;
    mend := CASE WHEN has_cron THEN concat_ws(E'\n',
        CASE WHEN retention._cron_is_absent() THEN 'CREATE EXTENSION pg_cron;' END,
        CASE WHEN scheduled.after IS NULL THEN 'SELECT retention.schedule();'
            ELSE format('SELECT retention.schedule(%L, run_as => %L);',
                scheduled.after ->> 'cron', scheduled.after ->> 'run_as') END) END;
    has_job := CASE WHEN retention._cron_is_here()
        THEN retention._ask_cron('SELECT count(*) FILTER (WHERE active) FROM ' || retention._our_jobs()) > 0
        -- Asking another database would take a connection and a write.
        ELSE scheduled.change = 'scheduled'
            AND scheduled.changed_at BETWEEN now() - interval '1 day' AND clock_timestamp()
    END;
    is_scheduled := has_job IS TRUE OR EXISTS (
        SELECT FROM retention._scheduler AS s
        WHERE now() - retention._unless_future(s.last_tick)
            < greatest(retention._setting('purge_interval')::interval, '1 day') + '1 hour');
    RETURN QUERY
    SELECT CASE WHEN job_problem IS NULL THEN 'warning' ELSE 'error' END, NULL,
        'there is no schedule: ' || coalesce(job_problem, 'nothing calls retention.maintain()')
            || CASE WHEN has_cron THEN '' WHEN retention._is_managed() THEN '; run "pg-retention maintain" every minute'
                ELSE '; load pg_cron, or run "pg-retention maintain --loop"' END,
        mend
    WHERE job_problem IS NOT NULL OR NOT is_scheduled
    UNION ALL
    SELECT CASE WHEN is_scheduled THEN 'error' ELSE 'info' END, NULL,
        format('%s is not set, and scheduled purges need it', s.name),
        format('SELECT retention.configure(%s => %L);', s.name, s.example)
    FROM (VALUES ('actor', 'system:retention'), ('policy_ref', 'retention-v1')) AS s (name, example)
    WHERE retention._setting(s.name) IS NULL
    UNION ALL
    SELECT 'error', NULL, 'purges stop, because ' || blind, NULL FROM retention._unmeasurable_lag() AS blind
    WHERE blind IS NOT NULL
    UNION ALL
    SELECT 'warning', NULL,
        'pg_cron uses background workers, under which version 1.4 starts no other job while a purge runs; '
            'turn cron.use_background_workers off, and let the role of the job log in', NULL
    WHERE (has_job OR scheduled.change = 'scheduled') AND retention._cron_setting('use_background_workers') = 'on'
        AND (SELECT v.default_version FROM pg_available_extensions AS v WHERE v.name = 'pg_cron') ~ '^1\.[0-4]($|\D)';
END
$$;

CREATE OR REPLACE FUNCTION retention._examine_pauses()
RETURNS SETOF retention.finding
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN p.paused_at < now() - retention._longest_pause() THEN 'error' ELSE 'warning' END, p.target,
        p.problem,
        -- Only whoever knows the reason can tell that it has passed, so a recent pause gets no fix.
        CASE WHEN p.paused_at < now() - retention._longest_pause() AND NOT retention._has_moved() THEN p.fix END
    FROM (
        SELECT NULL, 'all purging is paused: ' || r.reason, 'SELECT retention.resume();',
            (SELECT x.paused_at FROM retention._pause AS x WHERE x.policy IS NULL)
        FROM retention._paused_because(NULL) AS r (reason)
        WHERE r.reason IS NOT NULL AND EXISTS (SELECT FROM retention._policy)
        UNION ALL
        SELECT y.target, format('policy "%s" is paused: %s', x.policy, x.reason),
            format('SELECT retention.resume(ARRAY[%L]);', x.policy), x.paused_at
        FROM retention._pause AS x JOIN retention._policy AS y ON y.name = x.policy
    ) AS p (target, problem, fix, paused_at)
$$;

CREATE OR REPLACE FUNCTION retention._examine_guards(locked oid[])
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    guarded record;
BEGIN
    RETURN QUERY
    SELECT 'error', s.asked::text,
        format('its guard is missing or disabled on %s', string_agg(DISTINCT s.rel::text, ', ')),
        format('SELECT retention.guard(%L);', s.asked)
    FROM retention._guard_state() AS s WHERE s.is_enabled IS NOT TRUE GROUP BY s.asked;
    FOR guarded IN
        SELECT DISTINCT g.rel, g.author FROM retention._guard_triggers() AS g
        WHERE g.rel = retention._root(g.rel)
    LOOP
        CONTINUE WHEN locked && retention._tables_around(guarded.rel);
        BEGIN
            PERFORM retention._check_guard(guarded.rel, guarded.author);
        EXCEPTION WHEN OTHERS THEN
            RETURN QUERY
            SELECT 'error', guarded.rel::regclass::text,
                'its guard cannot check rows, so it refuses all that a hold could cover: ' || SQLERRM,
                format('SELECT retention.guard(%L);', guarded.rel::regclass)
            WHERE NOT retention._hides_the_answer(SQLSTATE);
        END;
    END LOOP;
END
$$;
