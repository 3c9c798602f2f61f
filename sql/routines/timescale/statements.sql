-- Making the planner's statements fit for compressed chunks, whose rows have no ctid and cannot be locked.
-- The planner's timescale/rewrite.py says how.

-- An expression that stands in for the ctid of the compressed row `t`: 48 bits from its key, or from all of it.
CREATE OR REPLACE FUNCTION retention._stand_in_ctid(hypertable oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format(
        '(''('' || (pg_catalog.hashtextextended(%1$s, 0) & 4294967295)::pg_catalog.text || '','''
        ' || (pg_catalog.hashtextextended(%1$s, 1) & 65535)::pg_catalog.text || '')'')::pg_catalog.tid',
        format('ROW(%s)::pg_catalog.text', string_agg(format('t.%I', a.attname), ', ' ORDER BY a.attnum)))
    FROM pg_attribute AS a
    WHERE a.attrelid = hypertable AND a.attnum > 0 AND NOT a.attisdropped AND coalesce(a.attnum = ANY ((
        SELECT k.conkey FROM pg_constraint AS k WHERE k.conrelid = hypertable AND k.contype = 'p')::smallint[]), true)
$$;

-- True for a row `t` that lies in none of these spans. PostgreSQL then leaves their chunks out of the plan.
CREATE OR REPLACE FUNCTION retention._outside_spans(hypertable retention._hypertable, spans int8multirange)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(string_agg(format('(%s OR %s)',
        coalesce(format('t.%I < ', hypertable.time_column)
            || nullif(retention._chunk_bound(lower(s.span), hypertable.time_type, true), 'MINVALUE'), 'false'),
        coalesce(format('t.%I >= ', hypertable.time_column)
            || nullif(retention._chunk_bound(upper(s.span), hypertable.time_type, false), 'MAXVALUE'), 'false')
    ), ' AND '), 'true')
    FROM unnest(spans) AS s (span)
$$;

-- PostgreSQL merges the branches of a UNION ALL into one query, which for many takes quadratic memory.
CREATE OR REPLACE FUNCTION retention._most_listed_chunks()
RETURNS integer
LANGUAGE sql STABLE
AS $$ SELECT 32 $$;

-- The planner's HypertableFacts, with the chunks that `statement` can reach. NULL if it can run as it is.
CREATE OR REPLACE FUNCTION retention._hypertable_facts(hypertable retention._hypertable, statement text)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    name constant text := retention._partition_name(hypertable.rel);
    is_named constant boolean := strpos(statement, name) > 0;
BEGIN
    RETURN (
        WITH chunk AS MATERIALIZED (
            SELECT c.*, d.decompressed_by
            FROM retention._chunks(ARRAY[hypertable.rel]) AS c
            LEFT JOIN retention._decompressed_chunk AS d ON d.chunk = c.name
            WHERE is_named OR strpos(statement, c.name || ' AS ') > 0
        ), compressed AS (
            SELECT coalesce(range_agg(c.span), '{}') AS spans FROM chunk AS c WHERE c.compressed_in IS NOT NULL
        )
        SELECT jsonb_build_object(
            'name', name,
            'columns', ARRAY(
                SELECT a.attname FROM pg_attribute AS a
                WHERE a.attrelid = hypertable.rel AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
            'stand_in_ctid', retention._stand_in_ctid(hypertable.rel),
            'most_listed', retention._most_listed_chunks(),
            'is_writable', retention._outside_spans(hypertable, z.spans),
            'chunks', ARRAY(
                SELECT jsonb_build_object(
                    'name', c.name, 'is_compressed', c.compressed_in IS NOT NULL, 'is_writable', NOT c.span && z.spans,
                    'compressed_rows', c.compressed_rows, 'decompressed_by', c.decompressed_by)
                FROM chunk AS c ORDER BY c.span, c.rel))
        FROM compressed AS z
        WHERE z.spans <> '{}' OR EXISTS (SELECT FROM chunk AS c WHERE c.decompressed_by IS NOT NULL));
END
$$;

-- The hypertables that can have compressed chunks, each with the list of its tables that `statement` names.
CREATE OR REPLACE FUNCTION retention._compressible_in(statement text)
RETURNS TABLE (hypertable retention._hypertable, named text)
LANGUAGE sql STABLE
AS $$
    SELECT h, string_agg(t.name, ', ')
    FROM retention._hypertables() AS h,
        unnest(retention._partition_tree(h.rel)) AS r (rel), retention._partition_name(r.rel) AS t (name)
    WHERE h.can_compress AND strpos(statement, t.name || ' ') > 0
    GROUP BY h
$$;

-- TimescaleDB plans by a chunk's latest form, so an older snapshot would miss the rows that have moved since.
CREATE OR REPLACE FUNCTION retention._assert_snapshot_knows_chunks(hypertable retention._hypertable)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    chunk regclass;
BEGIN
    -- Bit 1 is COMPRESSED, and bit 8 is PARTIAL. A chunk that has only become partial has lost no row.
    EXECUTE format($query$
        SELECT min(c.rel) FROM retention._chunks($1) AS c
        JOIN %s AS seen ON retention._table_named(seen.schema_name, seen.table_name) = c.rel
        LEFT JOIN pg_class AS z ON z.oid = c.compressed_in,
        %s(c.rel) AS latest (status)
        WHERE seen.status & 1 <> latest.status & 1 OR seen.status & 8 > latest.status & 8
            OR pg_relation_filenode(z.oid) IS DISTINCT FROM z.relfilenode
    $query$, retention._timescale_catalog('chunk'), to_regproc('_timescaledb_functions.chunk_status'))
    INTO chunk USING ARRAY[hypertable.rel];
    IF chunk IS NOT NULL THEN
        RAISE serialization_failure USING
            MESSAGE = format('chunk %s was compressed or decompressed after the snapshot was taken', chunk),
            HINT = 'Try again in a new transaction.';
    END IF;
END
$$;

-- The caller has SET plan_cache_mode, so the change that is made here ends with the statement.
CREATE OR REPLACE FUNCTION retention._for_chunks(context jsonb, statement text)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    met record;
    facts jsonb[];
BEGIN
    IF statement !~ '^(WITH|SELECT|INSERT|UPDATE|DELETE|EXPLAIN|DECLARE)' OR strpos(statement, ' AS ') = 0 THEN
        RETURN statement;
    END IF;
    FOR met IN SELECT * FROM retention._compressible_in(statement) LOOP
        -- By default compressing ends with an exclusive lock, so no chunk changes its form before the statement.
        PERFORM retention._command(context, format('LOCK TABLE %s IN ACCESS SHARE MODE', met.named));
        IF retention._has_one_snapshot() THEN
            -- The application's statement must not fail, so a trim leaves its versions to the next purge.
            PERFORM retention._abort_batch('@table_busy@') WHERE retention._is_trimming();
            PERFORM retention._assert_snapshot_knows_chunks(met.hypertable);
        END IF;
        facts := array_remove(facts || retention._hypertable_facts(met.hypertable, statement), NULL);
    END LOOP;
    IF coalesce(cardinality(facts), 0) = 0 THEN
        RETURN statement;
    ELSIF retention._is_trimming() AND NOT retention._has_planner() THEN
        PERFORM retention._abort_batch('@table_busy@');
    END IF;
    -- Under a generic plan, a foreign key's action would decompress whole chunks to find nothing.
    PERFORM set_config('plan_cache_mode', 'force_custom_plan', true);
    RETURN retention._ask('timescale.for_chunks',
        jsonb_build_object('statement', statement, 'hypertables', facts)) #>> '{}';
END
$$;

-- The same for a sample of suggest(), which its caller runs with her own rights.
CREATE OR REPLACE FUNCTION retention._for_reading_chunks(statement text)
RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT retention._has_timescale() THEN
        RETURN statement;
    END IF;
    RETURN retention._ask('timescale.for_chunks', jsonb_build_object('statement', statement, 'hypertables', ARRAY(
        SELECT f.facts
        FROM retention._compressible_in(statement) AS c, retention._hypertable_facts(c.hypertable, statement) AS f (facts)
        WHERE f.facts IS NOT NULL))) #>> '{}';
END
$$;

-- Lets a statement say that it needs these chunks decompressed. Its author runs this, so it does nothing else.
CREATE OR REPLACE FUNCTION retention._abort_at_compressed_rows(chunks oid[])
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF chunks <> '{}' THEN
        RAISE SQLSTATE '@compressed@' USING
            MESSAGE = format('rows that would change are in the compressed chunks with the OIDs %s', chunks),
            HINT = format('Call decompress_chunk() for %s, and try again.', array_to_string(chunks::regclass[], ', '));
    END IF;
    RETURN true;
END
$$;

-- The chunks that such a message names. A trigger could raise the same code, so nothing else of it is used.
CREATE OR REPLACE FUNCTION retention._chunks_named_in(message text)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT c.rel FROM retention._chunks() AS c
        WHERE c.rel::text = ANY (string_to_array(substring(message FROM '\{([0-9,]+)\}$'), ',')))
$$;

-- Raises that signal again, with nothing of its message but the chunks.
CREATE OR REPLACE FUNCTION retention._pass_on_compressed(message text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._abort_at_compressed_rows(retention._chunks_named_in(message)) WHERE NOT retention._is_trimming();
    -- They have been dropped meanwhile, or a trim leaves them to the next purge.
    PERFORM retention._abort_batch('@table_busy@');
END
$$;

-- For each compressed chunk, how many rows this session has deleted or overwritten there; NULL if there is none.
CREATE OR REPLACE FUNCTION retention._compressed_writes()
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (
        SELECT jsonb_object_agg(c.rel, pg_stat_get_xact_tuples_deleted(c.compressed_in)
            + pg_stat_get_xact_tuples_deleted(c.rel) + pg_stat_get_xact_tuples_updated(c.rel))
        FROM retention._chunks() AS c WHERE c.compressed_in IS NOT NULL);
END
$$;

-- What a trigger or a foreign key does to compressed rows can be neither watched nor counted.
CREATE OR REPLACE FUNCTION retention._assert_compressed_unchanged(before jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._pass_on_compressed(array_agg(w.key::oid)::text)
    FROM jsonb_each(retention._compressed_writes()) AS w WHERE w.value <> coalesce(before -> w.key, '0')
    HAVING count(*) > 0;
END
$$;

-- For why(), which searches with the caller's rights: what to read in place of a table, so that each row has a ctid.
CREATE OR REPLACE FUNCTION retention._with_ctids(target text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    hypertable constant retention._hypertable := retention._hypertable_at(to_regclass(target));
    facts constant jsonb := CASE WHEN hypertable.can_compress THEN retention._hypertable_facts(hypertable, target) END;
BEGIN
    RETURN CASE WHEN facts IS NULL THEN target
        ELSE retention._ask('timescale.all_rows', jsonb_build_object('hypertable', facts)) #>> '{}' END;
END
$$;

-- For the export, which reads with the caller's rights: the query for some rows of a compressed chunk, else NULL.
-- Rows that are equal in every column share a stand-in, and each place that is asked for gets one of them.
CREATE OR REPLACE FUNCTION retention._compressed_export(relation oid)
RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT (retention._has_timescale() AND retention._is_compressed(relation)) THEN
        RETURN NULL;
    END IF;
    RETURN format(
        'SELECT $3, r.data::json FROM unnest($2) AS p (place)'
        ' JOIN (SELECT DISTINCT %1$s, row_to_json(t.*)::text FROM %2$s AS t WHERE %1$s = ANY ($2)) AS r (place, data)'
        ' USING (place)',
        retention._stand_in_ctid(retention._parent_of(relation)), relation::regclass);
END
$$;
