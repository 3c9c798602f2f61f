-- A conversion whose command was killed leaves its check constraint behind, and that would one day reject every row.

-- For the scheduler's tick. A conversion that is still running takes a step at least every few seconds, or else
-- has the table locked; it would in any case put the constraint back.
CREATE OR REPLACE FUNCTION retention._suspend_idle_conversions()
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    conversion retention._conversion;
    context jsonb;
BEGIN
    DELETE FROM retention._conversion AS c WHERE to_regclass(c.target) IS NULL;
    FOR conversion IN
        SELECT * FROM retention._conversion AS c
        WHERE c.stepped_at < clock_timestamp() - interval '10 minutes' AND EXISTS (
            SELECT FROM pg_constraint AS k
            WHERE k.conrelid = to_regclass(c.target) AND k.conname = retention._conversion_mark())
    LOOP
        context := jsonb_build_object('role', conversion.author, 'search_path', 'pg_catalog, pg_temp');
        BEGIN
            PERFORM retention._reserve_table(context, conversion.target::regclass);
            PERFORM retention._set_bound(conversion, retention._next_conversion_step(conversion,
                retention._conversion_facts(conversion.target::regclass, NULL, conversion.author), 'suspend'), context);
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'the check constraint of an unfinished conversion stays on %: %', conversion.target, SQLERRM;
        END;
    END LOOP;
END
$$;

-- For doctor().
CREATE OR REPLACE FUNCTION retention._examine_conversions()
RETURNS SETOF retention.finding
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN k.oid IS NULL THEN 'warning' ELSE 'error' END, t.oid::regclass::text,
        'its conversion to a partitioned table is unfinished' || CASE
            WHEN t.relkind = 'p' THEN ', so it has no partition policy: run "pg-retention convert" again'
            ELSE CASE WHEN k.oid IS NOT NULL THEN ', and a check constraint rejects rows dated from '
                || coalesce(to_char(c.first_until AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI "UTC"'),
                    'a fixed time') || ' on'
                ELSE '' END || ': run "pg-retention convert" again, or with --abandon' END,
        CASE WHEN k.oid IS NOT NULL THEN format('ALTER TABLE %s DROP CONSTRAINT %I;', t.oid::regclass, k.conname) END
    FROM retention._conversion AS c
    FULL JOIN (SELECT * FROM pg_constraint WHERE conname = retention._conversion_mark()) AS k
        ON k.conrelid = to_regclass(c.target)::oid
    JOIN pg_class AS t ON t.oid = coalesce(k.conrelid, to_regclass(c.target))
$$;
