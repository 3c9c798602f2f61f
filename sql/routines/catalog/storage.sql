-- Tables whose rows are not where a purge assumes: in the table's own heap, on this server.

-- For each such table among `tables`, words that can follow its name.
CREATE OR REPLACE FUNCTION retention._unsupported_storage(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    -- Anyone could make a table named like their catalogs, so it is the extensions that are looked for.
    extensions constant name[] := ARRAY(
        SELECT e.extname FROM pg_extension AS e WHERE e.extname IN ('citus', 'timescaledb'));
    heap constant oid := 2;
    reasons jsonb;
BEGIN
    SELECT coalesce(jsonb_object_agg(c.oid, CASE c.relkind
        WHEN 'f' THEN 'is a foreign table'
        ELSE (SELECT format('uses the table access method "%s"', m.amname) FROM pg_am AS m WHERE m.oid = c.relam)
    END), '{}')
    INTO reasons
    FROM pg_class AS c WHERE c.oid = ANY (tables) AND (c.relkind = 'f' OR (c.relkind = 'r' AND c.relam <> heap));
    IF 'citus' = ANY (extensions) THEN
        reasons := reasons || retention._citus_tables(tables);
    END IF;
    IF 'timescaledb' = ANY (extensions) THEN
        reasons := reasons || retention._timescale_tables(tables);
    END IF;
    RETURN reasons;
END
$$;
