-- A partition policy on a hypertable. Its chunks go the way of any partition, with the differences below.

-- One end of a chunk's span, as PostgreSQL prints a partition's bound. Times that no calendar of ours
-- reaches are moved outwards, so the span can only grow.
CREATE OR REPLACE FUNCTION retention._chunk_bound(value bigint, time_type regtype, is_lower boolean)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    is_time constant boolean := time_type = ANY ('{timestamptz, timestamp, date}'::regtype[]);
    -- For times, 1 January of the years 100 and 9000.
    lowest constant bigint := CASE WHEN is_time THEN -59011459200000000 ELSE -9223372036854775807 END;
    highest constant bigint := CASE WHEN is_time THEN 221845392000000000 ELSE 9223372036854775806 END;
    bound constant bigint := least(greatest(value, lowest), highest);
BEGIN
    RETURN CASE
        WHEN is_lower AND value < lowest THEN 'MINVALUE'
        WHEN NOT is_lower AND value > highest THEN 'MAXVALUE'
        WHEN NOT is_time THEN bound::text
        ELSE quote_literal(to_char(
            timestamp 'epoch' + bound / 1000000 * interval '1 second' + bound % 1000000 * interval '1 microsecond',
            CASE time_type WHEN 'date'::regtype THEN 'YYYY-MM-DD' WHEN 'timestamp'::regtype THEN 'YYYY-MM-DD HH24:MI:SS.US'
                ELSE 'YYYY-MM-DD HH24:MI:SS.US"+00"' END))
    END;
END
$$;

-- What replaces a part of the planner's LayoutFacts where `parent` is a hypertable.
CREATE OR REPLACE FUNCTION retention._chunk_layout(parent oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    hypertable retention._hypertable;
BEGIN
    IF NOT retention._is_hypertable(parent) THEN
        RETURN '{}';
    END IF;
    hypertable := retention._hypertable_at(parent);
    RETURN (
        SELECT jsonb_build_object(
            'grows_by_itself', true,
            'oids', array_agg(c.rel::bigint ORDER BY c.rel),
            'bounds', array_agg(format('FOR VALUES FROM (%s) TO (%s)',
                retention._chunk_bound(lower(c.span), hypertable.time_type, is_lower => true),
                retention._chunk_bound(upper(c.span), hypertable.time_type, is_lower => false)) ORDER BY c.rel))
        FROM retention._chunks(ARRAY[parent]) AS c);
END
$$;

-- Detaching a partition checks the keys that refer to it, and detaching a chunk does not. So the chunk is
-- also locked against whoever would add a child, from before its rows are judged.
CREATE OR REPLACE FUNCTION retention._lock_against_new_children(policy retention._policy, chunk oid)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._command(retention._partition_context(policy),
        format('LOCK TABLE %s IN EXCLUSIVE MODE', retention._partition_name(chunk)));
END
$$;

-- Drops locked chunks, of which `audited` rows are on record.
CREATE OR REPLACE FUNCTION retention._drop_chunks(
    policy retention._policy, chunks oid[], audited bigint, is_referenced boolean
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    context constant jsonb := retention._partition_context(policy);
    chunk retention._chunk;
    names constant text := (SELECT string_agg(c.name, ', ') FROM retention._chunks(chunks) AS c);
BEGIN
    -- Compressed rows lie in no block of their chunk, so make sure that the count by blocks has met them all.
    IF EXISTS (SELECT FROM retention._chunks(chunks) AS c WHERE c.compressed_in IS NOT NULL) THEN
        PERFORM retention._abort_batch('@pinned@') WHERE audited IS DISTINCT FROM (
            SELECT sum(n.row_count) FROM retention._chunks(chunks) AS c,
                retention._query(NULL::bigint, context, 'SELECT pg_catalog.count(*) FROM ' || c.name) AS n (row_count));
    END IF;
    -- A key that refers to the hypertable has a part for each chunk, which only detaching removes.
    FOR chunk IN SELECT * FROM retention._chunks(chunks) WHERE is_referenced LOOP
        PERFORM retention._convert_chunk(policy, chunk.name, 'decompress_chunk') WHERE chunk.compressed_in IS NOT NULL;
        PERFORM retention._command(context,
            format('CALL %s.detach_chunk(%L::pg_catalog.regclass)', retention._timescale_schema(), chunk.name));
    END LOOP;
    PERFORM retention._command(context, 'DROP TABLE ' || names);
    -- A schema may have been renamed under us, so that a name meant another table.
    PERFORM retention._abort_batch('@raced@') FROM pg_class AS c WHERE c.oid = ANY (chunks);
END
$$;
