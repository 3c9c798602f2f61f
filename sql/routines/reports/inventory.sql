-- The size of a table that is locked is taken from its statistics, since measuring it would wait.
CREATE OR REPLACE FUNCTION retention._bytes_without_waiting(rel oid, locked oid[])
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    parts oid[];
BEGIN
    IF retention._is_sharded(rel) THEN
        RETURN (SELECT sum(s.bytes) FROM retention._sharded_sizes(ARRAY[rel]) AS s WHERE s.rel = _bytes_without_waiting.rel);
    END IF;
    IF locked <> '{}' THEN
        parts := ARRAY(SELECT c.reltoastrelid FROM pg_class AS c WHERE c.oid = rel) || rel;
        parts := parts || ARRAY(SELECT i.indexrelid FROM pg_index AS i WHERE i.indrelid = ANY (parts));
    END IF;
    IF parts && locked THEN
        RETURN (SELECT sum(c.relpages) FROM pg_class AS c WHERE c.oid = ANY (parts))
            * current_setting('block_size')::bigint;
    END IF;
    RETURN pg_total_relation_size(rel);
END
$$;

-- Only then can there be uncovered partitions.
CREATE OR REPLACE FUNCTION retention._has_policy_on_a_partition()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN EXISTS (SELECT FROM retention._policy AS p WHERE pg_partition_root(to_regclass(p.target)) <> to_regclass(p.target));
END
$$;

-- Where policies name only some of a table's partitions: the largest parts that none of them reaches.
CREATE OR REPLACE FUNCTION retention._uncovered_partitions()
RETURNS TABLE (root oid, rel oid)
LANGUAGE sql STABLE
AS $$
    WITH named AS MATERIALIZED (
        SELECT to_regclass(p.target)::oid AS rel FROM retention._policy AS p
    ), on_the_way AS MATERIALIZED (
        SELECT DISTINCT a.relid::oid AS rel FROM named, pg_partition_ancestors(named.rel) AS a
    )
    SELECT retention._root(i.inhrelid), i.inhrelid
    FROM on_the_way AS above JOIN pg_inherits AS i ON i.inhparent = above.rel
    WHERE i.inhrelid NOT IN (SELECT w.rel FROM on_the_way AS w) AND NOT EXISTS (
        SELECT FROM pg_partition_ancestors(above.rel) AS a WHERE a.relid IN (SELECT n.rel FROM named AS n))
$$;

-- What these tables take, each with its partitions or chunks. NULL stands for all.
CREATE OR REPLACE FUNCTION retention._stored_tables(tables oid[])
RETURNS TABLE (rel oid, leaves integer, rows numeric, bytes numeric, free_bytes numeric, reclaim_with text)
LANGUAGE sql
SET jit = off
AS $$
    WITH others (locked) AS MATERIALIZED (
        SELECT retention._locked_by_others('{AccessExclusiveLock}')
    ), measured AS MATERIALIZED (
        SELECT c.oid, c.relispartition OR part.is_chunk AS relispartition, c.relkind, size.bytes,
            coalesce(part.hypertable, retention._root(c.oid)) AS root,
            CASE WHEN shards.rel IS NOT NULL THEN shards.row_count
                ELSE coalesce(part.rows, retention._estimated_rows(c.oid, c.reltuples)) END AS rows,
            CASE WHEN shards.rel IS NOT NULL THEN shards.free_bytes
                ELSE retention._free_bytes(c.oid, size.bytes, others.locked) END AS free_bytes
        FROM others, pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
            LEFT JOIN retention._timescale_parts() AS part ON part.rel = c.oid
            LEFT JOIN retention._sharded_sizes() AS shards ON shards.rel = c.oid,
            LATERAL (
                SELECT CASE WHEN shards.rel IS NOT NULL THEN shards.bytes
                    ELSE retention._bytes_without_waiting(c.oid, others.locked) END OFFSET 0) AS size (bytes)
        WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_|^retention_citus$' AND n.nspname NOT IN ('information_schema', 'retention')
            AND (part.rel IS NULL OR part.hypertable IS NOT NULL)
            AND (tables IS NULL OR coalesce(part.hypertable, retention._root(c.oid)) IN (SELECT unnest(tables)))
    )
    SELECT c.root AS rel,
        (count(*) FILTER (WHERE c.relispartition AND c.relkind <> 'p'))::integer AS leaves,
        sum(CASE WHEN c.relkind = 'p' THEN 0 ELSE c.rows END) AS rows,
        sum(c.bytes) AS bytes, sum(c.free_bytes) AS free_bytes,
        'VACUUM (FULL, ANALYZE) ' || string_agg(c.oid::regclass::text, ', ' ORDER BY c.oid)
            FILTER (WHERE retention._is_worth_rewriting(c.free_bytes, c.bytes)) || ';' AS reclaim_with
    FROM measured AS c GROUP BY 1
$$;

CREATE OR REPLACE FUNCTION retention._inventory()
RETURNS TABLE (
    target text, rows bigint, bytes bigint, partitions integer, policies text[], cascades_from text[],
    subjects text[], likely_clock text, uncovered text[], free_bytes bigint, reclaim_with text
)
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
    WITH stored AS MATERIALIZED (
        SELECT * FROM retention._stored_tables(NULL)
    ), policy AS MATERIALIZED (
        SELECT p.name, p.type, retention._root(to_regclass(p.target)) AS rel FROM retention._policy AS p
    ), own AS (
        SELECT p.rel, array_agg(p.name ORDER BY p.name) AS names FROM policy AS p GROUP BY 1
    ), owners AS (
        SELECT o.rel, array_agg(p.name ORDER BY p.name) AS names
        FROM retention._owned_by(ARRAY(SELECT rel FROM policy), upwards => false) AS o
        JOIN policy AS p ON p.rel = o.start
        WHERE p.type <> 'clear' AND o.rel <> o.start GROUP BY 1
    ), subject AS (
        SELECT retention._root(to_regclass(s.target)) AS rel, array_agg(DISTINCT s.kind) AS kinds
        FROM retention._subject AS s GROUP BY 1
    ), uncovered AS (
        SELECT u.root AS rel, array_agg(u.rel::regclass::text ORDER BY u.rel::regclass::text) AS names
        FROM retention._uncovered_partitions() AS u GROUP BY 1
    )
    SELECT s.rel::regclass::text, s.rows::bigint, s.bytes::bigint, nullif(s.leaves, 0), own.names, owners.names,
        subject.kinds, likely.clock, uncovered.names, s.free_bytes::bigint, s.reclaim_with
    FROM stored AS s LEFT JOIN own USING (rel) LEFT JOIN owners USING (rel) LEFT JOIN subject USING (rel)
    LEFT JOIN uncovered USING (rel)
    LEFT JOIN retention._likely_clocks(ARRAY(SELECT rel FROM stored)) AS likely USING (rel)
    ORDER BY s.bytes DESC, 1
$$;
