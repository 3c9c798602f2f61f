CREATE OR REPLACE FUNCTION retention.doctor()
RETURNS SETOF retention.finding
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '50ms'
SET jit = off
AS $$
DECLARE
    params constant jsonb := retention._run_parameters() || '{"any_hold": true}';
    -- Planning a DELETE takes ROW EXCLUSIVE.
    locked constant oid[] := retention._locked_by_others(
        '{ShareLock, ShareRowExclusiveLock, ExclusiveLock, AccessExclusiveLock}');
    expiring constant oid[] := ARRAY(SELECT DISTINCT o.rel FROM retention._owned_by(ARRAY(
        SELECT to_regclass(p.target) FROM retention._policy AS p WHERE p.type <> 'clear')) AS o);
BEGIN
    RETURN QUERY
    SELECT * FROM (
        SELECT f.* FROM retention._policy AS p, retention._examine_policy(p, params, locked, expiring) AS f
        WHERE NOT retention._is_of_dropped_tenant(p.target, p.target_oid)
        UNION SELECT * FROM retention._examine_tenants()
        UNION SELECT * FROM retention._examine_bindings()
        UNION SELECT * FROM retention._examine_guards(locked)
        UNION SELECT * FROM retention._examine_schedule()
    ) AS f
    ORDER BY array_position('{error, warning, info}', f.severity), f.target NULLS FIRST, f.problem;
END
$$;
COMMENT ON FUNCTION retention.doctor IS
'What would make purges fail, slow, incomplete or surprising, with SQL to paste where there is a plain mend.';

CREATE OR REPLACE FUNCTION retention._examine_policy(
    policy retention._policy, params jsonb, locked oid[], expiring oid[]
)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    facts constant jsonb := retention._facts(policy, params);
    tables constant oid[] := ARRAY(SELECT (jsonb_array_elements(facts -> 'tables') ->> 'oid')::oid);
    may_read boolean := NOT tables && locked;
    problem text;
    survey jsonb;
BEGIN
    RETURN QUERY SELECT * FROM retention._examine_row_security(policy, tables);
    problem := retention._problem_of(policy, params) WHERE may_read;
    BEGIN
        survey := retention._ask('purge.survey', jsonb_build_object('facts', facts));
        RETURN QUERY SELECT 'info', policy.target, format(
            'policy "%s" was checked only in part, since another session has locked its tables', policy.name), NULL
        WHERE NOT may_read;
        may_read := may_read AND problem IS NULL;
        RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::retention.finding, retention._ask(
            'monitor.examine_policy', jsonb_build_object(
                'facts', facts, 'details', retention._table_details(tables, expiring),
                'plan', CASE WHEN may_read AND policy.type <> 'partition'
                    THEN retention._plan_without_sort(survey -> 'context', survey ->> 'ordered_scan') END,
                'kinds', ARRAY(SELECT DISTINCT s.kind FROM retention._subject AS s ORDER BY 1))));
        IF policy.type = 'partition' THEN
            RETURN QUERY SELECT * FROM retention._examine_partitions(policy, survey -> 'context', may_read);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        IF retention._hides_the_answer(SQLSTATE) THEN
            RETURN QUERY
            SELECT 'info', policy.target, format('policy "%s" was not checked: %s', policy.name, SQLERRM), NULL;
        ELSE
            problem := coalesce(problem, SQLERRM);
        END IF;
    END;
    RETURN QUERY SELECT 'error', policy.target, format('policy "%s" is broken: %s', policy.name, problem), CASE
        WHEN to_regclass(policy.target) IS NULL AND retention._oids_are_ours()
            AND NOT EXISTS (SELECT FROM pg_class AS c WHERE c.oid = policy.target_oid)
        THEN format('SELECT retention.drop_policy(%L);', policy.name) END
    WHERE problem IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION retention._examine_row_security(policy retention._policy, tables oid[])
RETURNS SETOF retention.finding
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    SELECT CASE WHEN bypasses THEN 'info' ELSE 'warning' END, c.oid::regclass::text,
        format(CASE
            WHEN bypasses THEN 'its row security does not apply to purges as %I, which reach every tenant''s rows'
            ELSE 'row security could hide held rows from %I, so a policy that reads this table as that role fails'
        END, r.rolname),
        CASE WHEN NOT bypasses THEN format('ALTER ROLE %I BYPASSRLS;', r.rolname) END
    FROM pg_class AS c, pg_roles AS r, LATERAL (
        SELECT r.rolsuper OR r.rolbypassrls
            OR (pg_has_role(r.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity)) AS b (bypasses)
    WHERE c.oid = ANY (tables) AND c.relrowsecurity AND r.rolname = policy.author
        AND (NOT c.relispartition OR c.oid = to_regclass(policy.target));
END
$$;

CREATE OR REPLACE FUNCTION retention._examine_partitions(policy retention._policy, context jsonb, may_read boolean)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    found constant jsonb := retention._ask('monitor.partition_gaps', jsonb_build_object(
        'table', retention._required_layout(policy), 'now', retention._microseconds(now())));
    default_partition constant regclass := (found ->> 'default')::oid;
BEGIN
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::retention.finding, found -> 'findings');
    IF default_partition IS NULL THEN
        RETURN;
    END IF;
    -- Past its first blocks, the statistics have to tell.
    IF (SELECT retention._query(NULL::boolean, context, format(
            'SELECT EXISTS (SELECT FROM %s AS t WHERE t.ctid < ''(1000,0)'')', default_partition)) WHERE may_read)
        OR EXISTS (SELECT FROM pg_class AS c
            WHERE c.oid = default_partition AND c.reltuples > 0 AND (c.relpages > 1000 OR NOT may_read)) THEN
        RETURN NEXT ROW('warning'::text, default_partition::text,
            'the default partition has rows: they expire one by one, and each new partition has to read them'::text,
            CASE WHEN found @? '$.findings[*] ? (@.fix != null)' THEN 'CALL retention.create_partitions();' END);
    END IF;
END
$$;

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

CREATE OR REPLACE FUNCTION retention._examine_schedule()
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    cron_home constant text := (SELECT setting FROM pg_settings WHERE name = 'cron.database_name');
    has_cron constant boolean := EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron');
    is_scheduled boolean;
BEGIN
    IF NOT EXISTS (SELECT FROM retention._policy) THEN
        RETURN;
    END IF;
    is_scheduled := CASE
        WHEN has_cron AND cron_home = current_database()
            THEN retention._ask_cron('SELECT count(*) FILTER (WHERE active) FROM ' || retention._our_jobs()) > 0
        -- Asking another database would take a connection and a write.
        ELSE (SELECT h.change = 'scheduled' AND h.changed_at > now() - interval '1 day' FROM retention._history AS h
              WHERE h.object = 'schedule' ORDER BY h.change_id DESC LIMIT 1)
        END OR EXISTS (
            SELECT FROM retention._scheduler AS s
            WHERE now() - s.last_tick < greatest(retention._setting('purge_interval')::interval, '1 day') + '1 hour');
    RETURN QUERY
    SELECT 'warning', NULL, 'there is no schedule: nothing calls retention.maintain()'
            || CASE WHEN cron_home IS NULL THEN '; load pg_cron, or run "pg-retention maintain --loop"' ELSE '' END,
        CASE WHEN cron_home IS NOT NULL THEN concat_ws(E'\n',
            CASE WHEN cron_home = current_database() AND NOT has_cron THEN 'CREATE EXTENSION pg_cron;' END,
            'SELECT retention.schedule();') END
    WHERE is_scheduled IS NOT TRUE
    UNION ALL
    SELECT CASE WHEN is_scheduled THEN 'error' ELSE 'info' END, NULL,
        format('%s is not set, and scheduled purges need it', s.name),
        format('SELECT retention.configure(%s => %L);', s.name, s.example)
    FROM (VALUES ('actor', 'system:retention'), ('policy_ref', 'retention-v1')) AS s (name, example)
    WHERE retention._setting(s.name) IS NULL
    UNION ALL
    SELECT 'warning', NULL, 'all purging is paused: ' || p.reason, NULL
    FROM retention._paused_because(NULL) AS p (reason)
    WHERE p.reason IS NOT NULL;
END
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
                'its guard cannot check rows, so under a hold it refuses every DELETE: ' || SQLERRM, NULL
            WHERE NOT retention._hides_the_answer(SQLSTATE);
        END;
    END LOOP;
END
$$;
