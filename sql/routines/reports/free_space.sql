-- Estimating the disk that a table keeps and its rows do not need. DELETE only makes room for new rows.

-- A crash resets the live count, and only VACUUM and ANALYZE renew reltuples. The higher one claims less room as free.
CREATE OR REPLACE FUNCTION retention._rows_in_use(c pg_class)
RETURNS double precision
LANGUAGE sql STABLE
AS $$
    SELECT greatest(pg_stat_get_live_tuples(c.oid), c.reltuples - pg_stat_get_dead_tuples(c.oid))
$$;

-- The share of a table's own file that a rewrite would save. NULL if there are no statistics to go by.
CREATE OR REPLACE FUNCTION retention._free_share(c pg_class)
RETURNS double precision
LANGUAGE plpgsql
AS $$
DECLARE
    in_use constant double precision := retention._rows_in_use(c);
    dead constant double precision := pg_stat_get_dead_tuples(c.oid);
    fillfactor constant integer := coalesce(
        (SELECT o.option_value::numeric FROM pg_options_to_table(c.reloptions) AS o
            WHERE o.option_name = 'fillfactor'), 100);
    -- With its header, its pointer and the padding after it.
    row_bytes constant double precision := (
        SELECT 32 + sum((1 - s.null_frac) * s.avg_width) FROM pg_stats AS s
        WHERE s.schemaname = (SELECT n.nspname FROM pg_namespace AS n WHERE n.oid = c.relnamespace)
            AND s.tablename = c.relname AND NOT s.inherited);
    block constant integer := current_setting('block_size');
    rows_per_block constant double precision := greatest(floor((block - 24) * fillfactor / 100 / row_bytes), 1);
BEGIN
    IF row_bytes IS NULL THEN
        RETURN nullif(dead, 0) / (in_use + dead);
    END IF;
    RETURN greatest(1 - in_use / rows_per_block * block / nullif(pg_relation_size(c.oid), 0), 0);
END
$$;

-- For one table or partition of `bytes` in all. Its indexes are taken to be as empty as it is.
CREATE OR REPLACE FUNCTION retention._free_bytes(rel oid, bytes bigint, locked oid[])
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    own pg_class;
    toast pg_class;
    toast_bytes bigint;
    toast_free double precision;
BEGIN
    IF bytes < 1024 * 1024 THEN
        RETURN 0;
    END IF;
    SELECT * INTO own FROM pg_class AS c WHERE c.oid = rel;
    -- Measuring a locked table would wait.
    IF locked && ARRAY(SELECT i.indexrelid FROM pg_index AS i WHERE i.indrelid = own.reltoastrelid)
        OR locked && ARRAY[rel, own.reltoastrelid] THEN
        RETURN NULL;
    END IF;
    SELECT * INTO toast FROM pg_class AS c WHERE c.oid = own.reltoastrelid;
    toast_bytes := coalesce(pg_total_relation_size(toast.oid), 0);
    -- Long values are kept there in chunks of up to a quarter of a block.
    toast_free := CASE WHEN toast.reltuples >= 0 OR pg_stat_get_dead_tuples(toast.oid) > 0 THEN greatest(
        pg_relation_size(toast.oid) - retention._rows_in_use(toast) * current_setting('block_size')::integer / 4,
            0) END;
    RETURN (bytes - toast_bytes) * retention._free_share(own) + coalesce(toast_free, 0);
END
$$;

CREATE OR REPLACE FUNCTION retention._least_worth_rewriting()
RETURNS bigint
LANGUAGE sql IMMUTABLE
AS $$ SELECT 4::bigint * 1024 * 1024 $$;

-- A table in steady use has some room, and needs it.
CREATE OR REPLACE FUNCTION retention._is_worth_rewriting(free_bytes bigint, bytes bigint)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$
    SELECT free_bytes >= retention._least_worth_rewriting() AND free_bytes >= bytes / 3
$$;
