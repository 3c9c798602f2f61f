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

-- This and the next two read catalogs that may not exist, and so use EXECUTE.
CREATE OR REPLACE FUNCTION retention._citus_tables(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    reasons jsonb;
BEGIN
    -- pg_dist_partition lists distributed, reference, local and tenant tables, and their partitions.
    EXECUTE format($query$
        SELECT coalesce(jsonb_object_agg(t.oid, CASE
            WHEN d.logicalrelid IS NULL THEN 'is a shard of a Citus table' ELSE 'is managed by Citus' END), '{}')
        FROM unnest($1) AS t (oid) LEFT JOIN %s AS d ON d.logicalrelid = t.oid
        WHERE d.logicalrelid IS NOT NULL OR pg_catalog.relation_is_a_known_shard(t.oid)
    $query$, to_regclass('pg_catalog.pg_dist_partition')) INTO reasons USING tables;
    RETURN reasons;
END
$$;

CREATE OR REPLACE FUNCTION retention._timescale_tables(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    reasons jsonb;
BEGIN
    -- A chunk inherits from its hypertable.
    EXECUTE format($query$
        WITH hypertable AS (
            SELECT to_regclass(quote_ident(h.schema_name) || '.' || quote_ident(h.table_name))::oid AS oid FROM %s AS h
        )
        SELECT coalesce(jsonb_object_agg(t.oid, t.reason), '{}')
        FROM (
            SELECT h.oid, 'is a TimescaleDB hypertable' FROM hypertable AS h
            UNION ALL
            SELECT i.inhrelid, 'is a chunk of a TimescaleDB hypertable'
            FROM pg_inherits AS i JOIN hypertable AS h ON h.oid = i.inhparent
        ) AS t (oid, reason)
        WHERE t.oid = ANY ($1)
    $query$, to_regclass('_timescaledb_catalog.hypertable')) INTO reasons USING tables;
    RETURN reasons;
END
$$;

-- Every node of a Citus cluster has a hold table of its own, and purges read only their node's.
CREATE OR REPLACE FUNCTION retention._refuse_hold_on_citus_worker()
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    is_worker boolean;
BEGIN
    IF EXISTS (SELECT FROM pg_extension AS e WHERE e.extname = 'citus') THEN
        EXECUTE format('SELECT groupid <> 0 FROM %s', to_regclass('pg_catalog.pg_dist_local_group')) INTO is_worker;
    END IF;
    IF is_worker THEN
        RAISE feature_not_supported USING
            MESSAGE = 'a hold cannot be placed on a Citus worker',
            DETAIL = 'No other node would see it.',
            HINT = 'Place it on the coordinator.';
    END IF;
END
$$;
