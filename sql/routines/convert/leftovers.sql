-- The conversions that have begun and not ended, for doctor().
CREATE OR REPLACE FUNCTION retention._examine_conversions()
RETURNS SETOF retention.finding
LANGUAGE sql STABLE
AS $$
    SELECT 'warning', t.oid::regclass::text,
        'its conversion to a partitioned table is unfinished' || CASE
            WHEN t.relkind = 'p' THEN ', so it has no partition policy: run "pg-retention convert" again'
            ELSE ': run "pg-retention convert" again, or with --abandon' END,
        NULL::text
    FROM retention._conversion AS c
    FULL JOIN (SELECT * FROM pg_constraint WHERE conname = retention._conversion_mark()) AS k
        ON k.conrelid = to_regclass(c.target)::oid
    JOIN pg_class AS t ON t.oid = coalesce(k.conrelid, to_regclass(c.target))
$$;
