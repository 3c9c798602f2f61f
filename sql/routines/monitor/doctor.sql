CREATE OR REPLACE FUNCTION retention.doctor()
RETURNS SETOF retention.finding
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '50ms'
SET jit = off
AS $$
DECLARE
    params constant jsonb := retention._parameters_at() || '{"any_hold": true}';
    -- Planning a DELETE takes ROW EXCLUSIVE.
    locked constant oid[] := retention._locked_by_others(
        '{ShareLock, ShareRowExclusiveLock, ExclusiveLock, AccessExclusiveLock}');
    -- Probing the policies together is several times faster than one by one. Partition policies gain nothing by it.
    in_order constant retention._probe[] := ARRAY(
        SELECT e FROM retention._probe_all(params, with_partitioned => false) AS e
        WHERE locked = '{}' AND e.problem IS NULL AND e.is_exact IS NOT NULL);
BEGIN
    -- A risk that has become a stall is listed once, as the error.
    RETURN QUERY
    SELECT * FROM (
        SELECT DISTINCT ON (f.target, f.problem) * FROM (
            SELECT f.* FROM retention._policy AS p LEFT JOIN unnest(in_order) AS e ON e.policy = p.name,
                retention._examine_policy(p, params, locked, e) AS f
            WHERE NOT retention._is_of_dropped_tenant(p.target, p.target_oid)
                AND retention._undeclared_tenant(to_regclass(p.target)) IS NULL
                AND p.name NOT IN (SELECT s.policy FROM retention._stopped_by_lost_keys() AS s)
            UNION ALL SELECT (k.stall).* FROM retention._known_stalls() AS k
            UNION ALL SELECT * FROM retention._examine_coverage()
            UNION ALL SELECT * FROM retention._examine_forgotten()
            UNION ALL SELECT * FROM retention._examine_conversions()
            UNION ALL SELECT * FROM retention._examine_space()
            UNION ALL SELECT * FROM retention._examine_erasure(params)
            UNION ALL SELECT * FROM retention._examine_tenants()
            UNION ALL SELECT * FROM retention._examine_timescale(params)
            UNION ALL SELECT * FROM retention._examine_citus(locked)
            UNION ALL SELECT * FROM retention._examine_bindings()
            UNION ALL SELECT * FROM retention._examine_guards(locked)
            UNION ALL SELECT * FROM retention._examine_schedule()
            UNION ALL SELECT * FROM retention._examine_pauses()
        ) AS f
        ORDER BY f.target, f.problem, f.severity
    ) AS f
    ORDER BY array_position('{error, warning, info}', f.severity), f.target NULLS FIRST, f.problem;
END
$$;
COMMENT ON FUNCTION retention.doctor IS
'What would make purges fail, slow, incomplete or surprising, with SQL to paste where there is a plain mend.';
