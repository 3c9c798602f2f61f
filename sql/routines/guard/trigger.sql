-- The trigger of guard(). It judges a whole statement afterwards, from its old rows: a trigger for each
-- row would lock every row first, and so slow every DELETE, ours included.
-- Its first argument is the author. The settings are those that a session could use to
-- change how names and values are written.
CREATE OR REPLACE FUNCTION retention._guard()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET datestyle = 'ISO, YMD'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET jit = off
AS $$
DECLARE
    old_rows text := 'gone';
    has_rows boolean;
    query jsonb;
    chunk jsonb;
BEGIN
    IF TG_OP = 'UPDATE' THEN
        old_rows := retention._rows_with_unset_key(TG_RELID);
    END IF;
    IF TG_OP <> 'TRUNCATE' THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s AS o)', old_rows) INTO has_rows;
        IF NOT has_rows THEN
            RETURN NULL;
        END IF;
    END IF;
    PERFORM retention._pass_gate_inline(wait => true);
    IF NOT EXISTS (SELECT FROM retention._hold AS h WHERE h.released_at IS NULL) OR retention._is_own_statement() THEN
        RETURN NULL;
    END IF;
    query := retention._guard_query(TG_RELID, TG_OP, TG_ARGV[0], '{}');
    IF query IS NULL THEN
        RETURN NULL;
    ELSIF TG_OP = 'TRUNCATE' THEN
        PERFORM retention._refuse_if_covered(TG_RELID, TG_OP, query, NULL);
        RETURN NULL;
    END IF;
    old_rows := retention._with_virtual_columns(old_rows, TG_RELID);
    FOR chunk IN EXECUTE retention._in_chunks(old_rows, query -> 'columns') LOOP
        PERFORM retention._refuse_if_covered(TG_RELID, TG_OP, query, chunk);
    END LOOP;
    RETURN NULL;
END
$$;

-- The old rows of an UPDATE whose SET NULL or SET DEFAULT keys no new row has any more.
CREATE OR REPLACE FUNCTION retention._rows_with_unset_key(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format(
        '(SELECT * FROM gone AS o WHERE %1$s IN (SELECT %1$s FROM gone AS o EXCEPT SELECT %1$s FROM kept AS o))',
        format('ARRAY[%s]::text[]', string_agg(format('format(''%%L'', o.%I)', c.name), ', ')))
    FROM pg_constraint AS k, unnest(retention._column_names(rel, k.conkey)) AS c (name)
    WHERE k.conrelid = rel AND k.contype = 'f' AND k.confdeltype IN ('n', 'd')
$$;

-- A trigger's rows lack the values of virtual columns. PostgreSQL allows only built-in code in those.
CREATE OR REPLACE FUNCTION retention._with_virtual_columns(source text, rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('(SELECT %s FROM %s AS o)', string_agg(CASE a.attgenerated
        WHEN 'v' THEN format(
            '(%s)::%s AS %I', pg_get_expr(d.adbin, rel), format_type(a.atttypid, a.atttypmod), a.attname)
        ELSE format('o.%I', a.attname) END, ', '), source)
    FROM pg_attribute AS a LEFT JOIN pg_attrdef AS d ON d.adrelid = rel AND d.adnum = a.attnum
    WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped
$$;

-- A query for the rows as JSON arrays of texts. Unlike a cast, format() runs no code of the table's owner.
CREATE OR REPLACE FUNCTION retention._in_chunks(source text, column_names jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format(
        'SELECT jsonb_agg(texts) FROM (SELECT texts, row_number() OVER () / 50000 AS chunk '
        'FROM (SELECT DISTINCT ARRAY[%s]::text[] AS texts FROM %s AS o) AS d) AS c GROUP BY chunk ORDER BY chunk',
        string_agg(format('CASE WHEN num_nulls(o.%1$I) = 0 THEN format(''%%s'', o.%1$I) COLLATE "C" END', c.name),
            ', ' ORDER BY c.place),
        source)
    FROM jsonb_array_elements_text(column_names) WITH ORDINALITY AS c (name, place)
$$;

-- NULL if no hold can cover a row of the table.
CREATE OR REPLACE FUNCTION retention._guard_query(rel oid, command text, reader name, params jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    given jsonb := retention._read_by(reader, rel, params);
    answer jsonb;
BEGIN
    IF given #> '{facts,held_kinds}' = '[]' AND given #> '{facts,held_tables}' = '[]' THEN
        RETURN NULL;
    ELSIF command = 'TRUNCATE' THEN
        RETURN retention._ask('guard.before_truncate', given);
    END IF;
    -- A lock fails on an owner that has changed since the snapshot, and may now be held.
    given := given || jsonb_build_object('lock', retention._has_one_snapshot(), 'bounds', NULL);
    answer := retention._ask('guard.after_change', given);
    IF answer ? 'wants_bounds' THEN
        answer := retention._ask('guard.after_change', given || jsonb_build_object('bounds', (
            SELECT jsonb_object_agg(c.oid, pg_get_partition_constraintdef(c.oid)) FROM pg_class AS c
            WHERE c.oid = ANY (retention._partition_tree(rel)) AND c.relkind <> 'p')));
    END IF;
    RETURN answer;
END
$$;

CREATE OR REPLACE FUNCTION retention._refuse_if_covered(rel regclass, command text, query jsonb, old_rows jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    held constant retention._ids[] := retention._held_ids(query -> 'held', '{}');
    is_covered boolean;
BEGIN
    IF NOT retention._has_one_snapshot() THEN
        is_covered := retention._query(NULL::boolean, query -> 'context', query ->> 'statement', old_rows, held);
    ELSIF command <> 'TRUNCATE' THEN
        is_covered := retention._execute(NULL::boolean, query -> 'context', query ->> 'statement', old_rows, held);
    ELSE
        RAISE restrict_violation USING
            MESSAGE = format('TRUNCATE could remove rows of %s that are on hold', rel),
            DETAIL = 'It also removes rows that this transaction cannot see.',
            HINT = 'Run it under READ COMMITTED.';
    END IF;
    IF is_covered IS NOT false THEN
        RAISE restrict_violation USING
            MESSAGE = CASE command
                WHEN 'UPDATE'
                    THEN format('the statement would change a foreign key in rows of %s that are on hold', rel)
                ELSE format('%s would remove rows of %s that are on hold', command, rel) END,
            HINT = 'Leave those rows out. An operator can name the holds with retention.why().';
    END IF;
END
$$;
