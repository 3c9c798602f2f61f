-- On the coordinator a Citus table is an empty shell, so its size is asked of the workers.

-- On a worker. A table whose rows have all gone has no blocks worth reading.
CREATE OR REPLACE FUNCTION retention._measure_shards(names text[], lock_wait text)
RETURNS jsonb
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET row_security = off
AS $$
DECLARE
    shard record;
    has_rows boolean;
    sizes jsonb[] := '{}';
BEGIN
    PERFORM set_config('lock_timeout', lock_wait, true);
    FOR shard IN
        SELECT n.name, c.oid, c.reltuples FROM unnest(names) AS n (name) JOIN pg_class AS c ON c.oid = n.name::regclass
        WHERE c.relkind = 'r'
    LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s)', shard.oid::regclass) INTO has_rows;
        sizes := sizes || (
            SELECT jsonb_build_object('name', shard.name, 'bytes', bytes,
                'table_bytes', pg_table_size(shard.oid), 'free_bytes', retention._free_bytes(shard.oid, bytes, '{}'),
                'live_rows', retention._estimated_rows(shard.oid, shard.reltuples),
                'blocks', (e -> 'blocks' -> 0)::bigint * has_rows::integer,
                'row_count', (e -> 'rows')::numeric * has_rows::integer)
            FROM retention._extent(shard.oid) AS e, pg_total_relation_size(shard.oid) AS bytes);
    END LOOP;
    RETURN jsonb_build_object('sizes', sizes);
EXCEPTION WHEN lock_not_available THEN
    RETURN jsonb_build_object('sizes', NULL);
END
$$;

-- Each shard of these tables and of their partitions. Of a reference table, one copy counts. `row_count` is
-- judged from its size, and `live_rows` from its statistics.
CREATE OR REPLACE FUNCTION retention._shard_sizes(of_tables oid[])
RETURNS TABLE (
    rel oid, blocks bigint, row_count numeric, live_rows bigint, bytes bigint, table_bytes bigint, free_bytes bigint
)
LANGUAGE plpgsql
AS $$
DECLARE
    tables constant oid[] := retention._with_descendants(of_tables);
    answers constant jsonb[] := ARRAY(
        SELECT retention._ask_nodes(array_agg(n.node), array_agg(
            format('SELECT retention._measure_shards(%L, %L)', n.names, current_setting('lock_timeout'))))
        FROM (
            SELECT coalesce(s.node, retention._node_with(s.shard_id)) AS node, array_agg(s.name) AS names
            FROM retention._shards(tables) AS s GROUP BY 1) AS n);
BEGIN
    IF EXISTS (SELECT FROM unnest(answers) AS a WHERE a ->> 'sizes' IS NULL) THEN
        RAISE lock_not_available USING MESSAGE = format('a shard of %s is locked', of_tables[1]::regclass);
    END IF;
    RETURN QUERY
    SELECT s.rel, m.blocks, m.row_count, m.live_rows, m.bytes, m.table_bytes, m.free_bytes
    FROM unnest(answers) AS a, jsonb_to_recordset(a -> 'sizes')
        AS m (name text, blocks bigint, row_count numeric, live_rows bigint, bytes bigint, table_bytes bigint, free_bytes bigint)
    JOIN retention._shards(tables) AS s USING (name);
END
$$;

-- As _extent.
CREATE OR REPLACE FUNCTION retention._sharded_extent(rel oid)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT jsonb_build_object(
        'tables', coalesce(array_agg(DISTINCT s.rel::bigint), '{}'), 'files', '', 'table_bytes', sum(s.table_bytes),
        'blocks', coalesce(array_agg(s.blocks), '{}'), 'rows', coalesce(sum(s.row_count), 0),
        'rows_per_block', greatest(sum(s.row_count) / nullif(sum(s.blocks), 0), 10))
    FROM retention._shard_sizes(ARRAY[rel]) AS s
$$;

-- As _partition_blocks. A range of blocks is read in every shard that is long enough.
CREATE OR REPLACE FUNCTION retention._sharded_blocks(rel oid)
RETURNS bigint[]
LANGUAGE sql
AS $$
    SELECT ARRAY(SELECT max(s.blocks) FROM retention._shard_sizes(ARRAY[rel]) AS s WHERE s.blocks > 0 GROUP BY s.rel)
$$;

-- The size of a table with its indexes.
CREATE OR REPLACE FUNCTION retention._sharded_bytes(rel oid)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT coalesce(sum(s.bytes), 0)::bigint FROM retention._shard_sizes(ARRAY[rel]) AS s
$$;

-- For lists of tables, which must neither wait nor fail: the size of each Citus table among `tables`, or among
-- all for NULL. The sizes are NULL while a node is down or a shard is locked.
CREATE OR REPLACE FUNCTION retention._sharded_sizes(tables oid[] DEFAULT null)
RETURNS TABLE (rel oid, row_count bigint, blocks bigint, bytes bigint, free_bytes bigint)
LANGUAGE plpgsql
SET lock_timeout = '50ms'
AS $$
BEGIN
    IF NOT retention._has_citus() THEN
        RETURN;
    END IF;
    tables := ARRAY(SELECT jsonb_object_keys(retention._placements(
        coalesce(tables, ARRAY(SELECT c.oid FROM pg_class AS c WHERE c.relkind = 'r'))))::oid);
    BEGIN
        RETURN QUERY
        SELECT s.rel, sum(s.live_rows)::bigint, sum(s.blocks)::bigint, sum(s.bytes)::bigint, sum(s.free_bytes)::bigint
        FROM retention._shard_sizes(tables) AS s GROUP BY 1;
    EXCEPTION WHEN lock_not_available OR connection_failure THEN
        RETURN QUERY SELECT unnest(tables), NULL::bigint, NULL::bigint, NULL::bigint, NULL::bigint;
    END;
END
$$;

-- NULL unless these are Citus tables whose sizes can be had at once.
CREATE OR REPLACE FUNCTION retention._blocks_on_shards(tables oid[])
RETURNS bigint
LANGUAGE sql STRICT
AS $$ SELECT sum(s.blocks)::bigint FROM retention._sharded_sizes(tables) AS s $$;
