-- A compressed chunk's own table is empty, so its rows and bytes must be added to what PostgreSQL reports.

-- What the compressed rows of the chunks among `tables` take on disk.
CREATE OR REPLACE FUNCTION retention._compressed_bytes(tables oid[])
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT retention._has_timescale() THEN
        RETURN 0;
    END IF;
    RETURN (SELECT coalesce(sum(pg_total_relation_size(c.compressed_in)), 0) FROM retention._chunks(tables) AS c);
END
$$;

-- The blocks that each compressed chunk would have as an ordinary table, which says what it costs to read.
-- That is never zero, so every sweep by blocks comes to it.
CREATE OR REPLACE FUNCTION retention._compressed_blocks(tables oid[])
RETURNS bigint[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT retention._has_timescale() THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT greatest(c.original_bytes / current_setting('block_size')::integer, 1)
        FROM retention._chunks(tables) AS c WHERE c.compressed_in IS NOT NULL);
END
$$;

CREATE OR REPLACE FUNCTION retention._with_compressed_rows(extent jsonb)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN extent || (
        SELECT jsonb_build_object(
            'rows', (extent -> 'rows')::numeric + coalesce(sum(c.compressed_rows), 0),
            'blocks', coalesce(array_agg(t.blocks::bigint + CASE WHEN c.compressed_in IS NULL THEN 0
                ELSE greatest(c.original_bytes / current_setting('block_size')::integer, 1) END ORDER BY t.place), '{}'))
        FROM ROWS FROM (jsonb_array_elements_text(extent -> 'tables'), jsonb_array_elements_text(extent -> 'blocks'))
            WITH ORDINALITY AS t (rel, blocks, place)
        LEFT JOIN retention._chunks(ARRAY(SELECT jsonb_array_elements_text(extent -> 'tables')::oid)) AS c
            ON c.rel = t.rel::oid);
END
$$;

-- For each table that TimescaleDB keeps for itself, the hypertable whose rows it stores, if any.
-- `rows` replaces the table's own estimate: a compressed table has one row for up to a thousand.
CREATE OR REPLACE FUNCTION retention._timescale_parts()
RETURNS TABLE (rel oid, hypertable oid, is_chunk boolean, rows bigint)
LANGUAGE plpgsql STABLE
ROWS 100
AS $$
BEGIN
    IF NOT retention._has_timescale() THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT DISTINCT ON (p.rel) p.* FROM (
        SELECT t.rel, c.hypertable, t.rel = c.rel, t.rows FROM retention._chunks() AS c,
            LATERAL (VALUES
                (c.rel, CASE WHEN c.compressed_in IS NOT NULL THEN 0 END), (c.compressed_in, c.compressed_rows)) AS t (rel, rows)
        WHERE t.rel IS NOT NULL
        UNION ALL
        SELECT c.oid, NULL, false, NULL FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.relkind = 'r' AND n.nspname LIKE '\_timescaledb\_%'
            AND c.oid NOT IN (SELECT h.rel FROM retention._hypertables() AS h)
    ) AS p (rel, hypertable, is_chunk, rows)
    ORDER BY p.rel, p.hypertable;
END
$$;
