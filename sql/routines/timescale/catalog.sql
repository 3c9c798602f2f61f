-- TimescaleDB's catalog. It may not exist, so it is read with EXECUTE, and only after _has_timescale().

-- Without TimescaleDB this is one look into a cache, and all that a statement pays for this folder.
CREATE OR REPLACE FUNCTION retention._has_timescale()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF to_regnamespace('_timescaledb_catalog') IS NULL THEN
        RETURN false;
    END IF;
    -- The catalog changes between releases, and a chunk that is misread could be dropped uncounted.
    RETURN EXISTS (SELECT FROM pg_extension AS e WHERE e.extname = 'timescaledb' AND e.extversion LIKE '2.28.%');
END
$$;

CREATE OR REPLACE FUNCTION retention._timescale_catalog(table_name text)
RETURNS regclass
LANGUAGE sql STABLE
AS $$ SELECT to_regclass('_timescaledb_catalog.' || table_name) $$;

-- The schema of TimescaleDB's public functions.
CREATE OR REPLACE FUNCTION retention._timescale_schema()
RETURNS regnamespace
LANGUAGE sql STABLE
AS $$ SELECT e.extnamespace::regnamespace FROM pg_extension AS e WHERE e.extname = 'timescaledb' $$;

-- Unlike to_regclass, this needs no right on the schema.
CREATE OR REPLACE FUNCTION retention._table_named(schema_name name, table_name name)
RETURNS oid
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT c.oid FROM pg_class AS c
        WHERE c.relname = table_name AND c.relnamespace = to_regnamespace(quote_ident(schema_name)));
END
$$;

-- The hypertables whose chunks are ranges of a time or an integer column.
CREATE OR REPLACE FUNCTION retention._hypertables()
RETURNS SETOF retention._hypertable
LANGUAGE plpgsql STABLE
ROWS 10
AS $$
BEGIN
    IF NOT retention._has_timescale() THEN
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($query$
        SELECT retention._table_named(h.schema_name, h.table_name), h.id, d.column_name, d.column_type,
            h.compression_state = 1
        FROM %s AS h, LATERAL (SELECT * FROM %s AS d WHERE d.hypertable_id = h.id ORDER BY d.id LIMIT 1) AS d
        WHERE d.partitioning_func IS NULL
            AND d.column_type = ANY ('{timestamptz, timestamp, date, smallint, integer, bigint}'::regtype[])
    $query$, retention._timescale_catalog('hypertable'), retention._timescale_catalog('dimension'));
END
$$;

CREATE OR REPLACE FUNCTION retention._hypertable_at(relation oid)
RETURNS retention._hypertable
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT h FROM retention._hypertables() AS h WHERE h.rel = relation);
END
$$;

CREATE OR REPLACE FUNCTION retention._is_hypertable(relation oid)
RETURNS boolean
LANGUAGE sql STABLE
AS $$ SELECT retention._has_timescale() AND (retention._hypertable_at(relation)).rel IS NOT NULL $$;

CREATE OR REPLACE FUNCTION retention._is_chunk(relation oid)
RETURNS boolean
LANGUAGE sql STABLE
AS $$ SELECT retention._has_timescale() AND retention._is_hypertable(retention._parent_of(relation)) $$;

-- Keys are looked up for every batch, so this does without the rest of what is known of chunks.
CREATE OR REPLACE FUNCTION retention._chunk_oids()
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(SELECT i.inhrelid FROM retention._hypertables() AS h JOIN pg_inherits AS i ON i.inhparent = h.rel);
END
$$;

-- The chunks among `tables` and those of the hypertables among them, or else all chunks.
CREATE OR REPLACE FUNCTION retention._chunks(tables oid[] DEFAULT null)
RETURNS SETOF retention._chunk
LANGUAGE plpgsql STABLE
ROWS 100
SET jit = off
AS $$
BEGIN
    IF NOT retention._has_timescale() THEN
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($query$
        SELECT own.oid, format('%%I.%%I', c.schema_name, c.table_name), h.rel,
            (SELECT int8range(s.range_start, s.range_end) FROM %s AS s
             WHERE s.chunk_id = c.id ORDER BY s.dimension_id LIMIT 1),
            (SELECT p.compress_relid::oid FROM %s AS p WHERE p.relid = own.oid::regclass AND c.status & 1 = 1),
            coalesce(z.numrows_pre_compression, 0), coalesce(z.uncompressed_heap_size + z.uncompressed_toast_size, 0)
        FROM retention._hypertables() AS h
        JOIN pg_inherits AS i ON i.inhparent = h.rel
        JOIN pg_class AS own ON own.oid = i.inhrelid
        JOIN pg_namespace AS n ON n.oid = own.relnamespace
        JOIN %s AS c ON (c.schema_name, c.table_name) = (n.nspname, own.relname)
        LEFT JOIN %s AS z ON z.chunk_id = c.id
        WHERE $1 IS NULL OR i.inhparent = ANY ($1) OR i.inhrelid = ANY ($1)
    $query$, retention._timescale_catalog('dimension_slice'), retention._timescale_catalog('compression_settings'),
        retention._timescale_catalog('chunk'), retention._timescale_catalog('compression_chunk_size'))
    USING tables;
END
$$;

CREATE OR REPLACE FUNCTION retention._is_compressed(relation oid)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (
        SELECT FROM retention._chunks(ARRAY[relation]) AS c WHERE c.rel = relation AND c.compressed_in IS NOT NULL)
$$;

-- For each of TimescaleDB's tables among `tables` that cannot be purged, words that can follow its name.
CREATE OR REPLACE FUNCTION retention._timescale_tables(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    is_known constant boolean := retention._has_timescale();
    reasons jsonb;
    frozen jsonb;
BEGIN
    EXECUTE format($query$
        WITH other AS (
            SELECT retention._table_named(h.schema_name, h.table_name) AS oid FROM %s AS h
            EXCEPT SELECT h.rel FROM retention._hypertables() AS h
        )
        SELECT coalesce(jsonb_object_agg(t.oid, t.reason), '{}')
        FROM (
            SELECT h.oid, 'is ' || $2 FROM other AS h
            UNION ALL
            SELECT i.inhrelid, 'is a chunk of ' || $2 FROM pg_inherits AS i JOIN other AS h ON h.oid = i.inhparent
        ) AS t (oid, reason)
        WHERE t.oid = ANY ($1)
    $query$, retention._timescale_catalog('hypertable')) INTO reasons
    USING tables, CASE WHEN is_known THEN 'a hypertable that is not divided by a plain time or integer column'
        ELSE 'a hypertable of another TimescaleDB than 2.28' END;
    IF is_known THEN
        -- Bit 4 is FROZEN.
        EXECUTE format($query$
            SELECT jsonb_object_agg(t.oid, 'is a frozen chunk')
            FROM %s AS c, retention._table_named(c.schema_name, c.table_name) AS t (oid)
            WHERE c.status & 4 = 4 AND t.oid = ANY ($1)
        $query$, retention._timescale_catalog('chunk')) INTO frozen USING tables;
    END IF;
    RETURN reasons || coalesce(frozen, '{}');
END
$$;

-- To the planner a hypertable is a partitioned table, and its chunks are its partitions.
CREATE OR REPLACE FUNCTION retention._with_hypertables(table_facts jsonb)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    hypertables constant oid[] := ARRAY(SELECT h.rel FROM retention._hypertables() AS h);
BEGIN
    RETURN (
        SELECT coalesce(jsonb_agg(t.fact || CASE
            WHEN (t.fact ->> 'oid')::oid = ANY (hypertables) THEN '{"kind": "p", "is_hypertable": true}'
            WHEN (t.fact #>> '{parents,0}')::oid = ANY (hypertables)
                THEN jsonb_build_object('root', t.fact #> '{parents,0}', 'columns', NULL, 'primary_key', NULL)
            ELSE '{}' END ORDER BY t.place), '[]')
        FROM jsonb_array_elements(table_facts) WITH ORDINALITY AS t (fact, place));
END
$$;

-- TimescaleDB makes, merges and drops chunks by itself, so nothing that was declared on one would last.
CREATE OR REPLACE FUNCTION retention._refuse_chunk_or_aggregate(relation regclass)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    hypertable regclass;
BEGIN
    IF NOT retention._has_timescale() THEN
        RETURN;
    END IF;
    SELECT c.hypertable INTO hypertable FROM retention._chunks() AS c WHERE relation IN (c.rel, c.compressed_in);
    IF FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is a chunk of a hypertable', relation), HINT = format('Name %s.', hypertable);
    END IF;
    SELECT a.rel INTO hypertable FROM retention._continuous_aggregates() AS a WHERE a.name = relation::text;
    IF FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is the view of a continuous aggregate', relation),
            HINT = format('Name %s, which stores its rows.', hypertable);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._refuse_guard_on_hypertable(relation regclass)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._is_hypertable(relation) OR retention._is_chunk(relation) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('the hypertable %s cannot be guarded', coalesce(retention._parent_of(relation), relation)::regclass),
            DETAIL = 'A guard needs triggers with transition tables, which TimescaleDB does not allow on chunks.',
            HINT = 'Revoke DELETE and TRUNCATE on it from the application. Purges honour holds without a guard.';
    END IF;
END
$$;
