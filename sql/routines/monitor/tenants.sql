-- Tenants that came or went since the policy file was last applied.
CREATE OR REPLACE FUNCTION retention._examine_tenants()
RETURNS SETOF retention.finding
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._pattern) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'error', quote_ident(t.name),
        format('this schema is a new tenant, and lacks %s; run "pg-retention apply FILE --confirm"',
            string_agg(p.object || ' ' || p.name, ', ' ORDER BY p.object, p.name)),
        NULL
    FROM retention._pattern AS p, unnest(retention.matching_schemas(p.schemas_like, p.tables)) AS t (name)
    WHERE t.name <> ALL (p.schemas) GROUP BY t.name
    UNION ALL
    SELECT 'warning', quote_ident(t.name),
        'this tenant was dropped, and purges pass over its declarations; '
            'run "pg-retention apply FILE --drop-missing --confirm"',
        NULL
    FROM unnest(retention._dropped_tenants()) AS t (name);
END
$$;

-- A new tenant's rows do not expire until it has its policies. That is charged to the first tenant's policy.
CREATE OR REPLACE FUNCTION retention._tenants_without_policy()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._pattern) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT first.name, ROW('error', quote_ident(t.name),
        format('schema %I is a new tenant, and has no such policy; run "pg-retention apply FILE --confirm"', t.name),
        NULL)::retention.finding
    FROM retention._pattern AS p, unnest(retention.matching_schemas(p.schemas_like, p.tables)) AS t (name), LATERAL (
        SELECT replace(p.name, '{schema}', min(s.name)) FROM unnest(p.schemas) AS s (name)
        WHERE to_regnamespace(quote_ident(s.name)) IS NOT NULL) AS first (name)
    WHERE p.object = 'policy' AND t.name <> ALL (p.schemas);
END
$$;
