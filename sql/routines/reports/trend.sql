-- Notes today's size of each table under a policy. It reads only the catalog's estimates, since
-- measuring a table would wait for its lock.
CREATE OR REPLACE FUNCTION retention._sample_sizes()
RETURNS void
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    today constant date := (clock_timestamp() AT TIME ZONE 'UTC')::date;
    days_kept constant integer := 731;
    due constant text[] := ARRAY(
        SELECT p.target FROM retention._policy AS p
        EXCEPT SELECT s.target FROM retention._size_sample AS s WHERE s.day = today);
BEGIN
    -- Whoever has the lock is taking the same sample.
    IF cardinality(due) = 0 OR NOT pg_try_advisory_xact_lock('retention._size_sample'::regclass::oid::integer, 0) THEN
        RETURN;
    END IF;
    DELETE FROM retention._size_sample AS s WHERE s.day <= today - days_kept;
    INSERT INTO retention._size_sample (day, target, row_count, bytes, partitions)
    SELECT today, d.target, e.row_count, e.bytes, e.partitions
    FROM unnest(due) AS d (target), retention._estimated_size(to_regclass(d.target)) AS e
    WHERE e.bytes IS NOT NULL
    ON CONFLICT DO NOTHING;
END
$$;

-- `bytes` is as of each table's last VACUUM or ANALYZE. `partitions` is NULL for a table that is not partitioned.
CREATE OR REPLACE FUNCTION retention._estimated_size(
    rel oid, OUT row_count bigint, OUT bytes bigint, OUT partitions integer
)
LANGUAGE plpgsql STABLE STRICT
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    members constant oid[] := retention._with_descendants(ARRAY[rel]);
    heaps oid[];
BEGIN
    SELECT coalesce(sum(retention._estimated_rows(c.oid, c.reltuples)), 0),
        CASE WHEN (SELECT t.relkind FROM pg_class AS t WHERE t.oid = rel) = 'p' THEN count(*)
            WHEN retention._is_hypertable(rel) THEN count(*) - 1 END,
        array_agg(c.oid) || array_agg(c.reltoastrelid)
    INTO row_count, partitions, heaps
    FROM pg_class AS c WHERE c.oid = ANY (members) AND c.relkind <> 'p';
    IF retention._has_timescale() THEN
        -- A compressed chunk has its rows in another table.
        SELECT row_count + coalesce(sum(c.compressed_rows - retention._estimated_rows(own.oid, own.reltuples)), 0),
            heaps || array_agg(z.oid) || array_agg(z.reltoastrelid)
        INTO row_count, heaps FROM retention._chunks(ARRAY[rel]) AS c
        JOIN pg_class AS own ON own.oid = c.rel JOIN pg_class AS z ON z.oid = c.compressed_in;
    END IF;
    SELECT coalesce(sum(c.relpages), 0) * current_setting('block_size')::bigint INTO bytes
    FROM pg_class AS c
    WHERE c.oid = ANY (heaps || ARRAY(SELECT i.indexrelid FROM pg_index AS i WHERE i.indrelid = ANY (heaps)));
    IF retention._is_sharded(rel) THEN
        SELECT sum(s.row_count), sum(s.bytes) INTO row_count, bytes FROM retention._sharded_sizes(members) AS s;
    END IF;
END
$$;
