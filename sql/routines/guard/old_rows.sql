-- The queries by which a guard's trigger reads the rows of the application's statement.

-- An expression for the row `o` as the planner's statements take it.
CREATE OR REPLACE FUNCTION retention._as_passed(old_values text, command text DEFAULT 'DELETE')
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE command WHEN 'UPDATE' THEN 'o."#passed"' ELSE coalesce('to_jsonb(' || old_values || ')', '''[]''::jsonb') END
$$;

-- Of an UPDATE, only the rows in which a value of the check has changed. PostgreSQL lists old and new in one order.
CREATE OR REPLACE FUNCTION retention._rows_to_check(command text, old_rows text, new_rows text, old_values text)
RETURNS text
LANGUAGE plpgsql IMMUTABLE
AS $$
BEGIN
    RETURN CASE WHEN command <> 'UPDATE' THEN old_rows ELSE format(
        '(SELECT o.*, to_jsonb(o."#values") || jsonb_build_array(n."#values") AS "#passed"'
        ' FROM (SELECT o.*, row_number() OVER () AS "#place", %3$s AS "#values" FROM %1$s AS o) AS o'
        ' LEFT JOIN (SELECT row_number() OVER () AS "#place", %3$s AS "#values" FROM %2$s AS o) AS n USING ("#place")'
        ' WHERE o."#values" IS DISTINCT FROM n."#values")',
        old_rows, new_rows, coalesce(old_values, '''{}''::text[]')) END;
END
$$;

-- A query that counts those rows, up to `most`.
CREATE OR REPLACE FUNCTION retention._count_of_changed(
    root oid, author name, old_rows text, new_rows text, row_count integer, most integer
)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    old_values text;
BEGIN
    SELECT c.old_values INTO old_values FROM retention._guard_check AS c
    WHERE c.rel = root AND retention._is_current(c.rel, c.changes, c.owners, c.catalog_mark)
    ORDER BY c.planned_at DESC LIMIT 1;
    IF NOT FOUND THEN
        old_values := (retention._usable_check(root, author, must_renew => false)).old_values;
    END IF;
    RETURN CASE
        WHEN old_values IS NULL THEN 'SELECT 0'
        WHEN row_count = 1 THEN format(
            'SELECT ((SELECT %3$s FROM %1$s AS o) IS DISTINCT FROM (SELECT %3$s FROM %2$s AS o))::integer',
            old_rows, new_rows, old_values)
        ELSE format('SELECT count(*) FROM (SELECT FROM %s AS o LIMIT %s) AS o',
            retention._rows_to_check('UPDATE', old_rows, new_rows, old_values), most) END;
END
$$;

-- The old rows of an UPDATE whose SET NULL or SET DEFAULT keys no new row has any more.
CREATE OR REPLACE FUNCTION retention._rows_with_unset_key(rel oid)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT format(
            '(SELECT * FROM gone AS o WHERE %1$s IN (SELECT %1$s FROM gone AS o EXCEPT SELECT %1$s FROM kept AS o))',
            format('ARRAY[%s]::text[]', string_agg(format('format(''%%L'', o.%I)', c.name), ', ')))
        FROM pg_constraint AS k, unnest(retention._column_names(rel, k.conkey)) AS c (name)
        WHERE k.conrelid = rel AND k.contype = 'f' AND k.confdeltype IN ('n', 'd'));
END
$$;

-- A query for the input "written": those columns of such keys that an UPDATE has changed, or NULL if it cannot tell.
CREATE OR REPLACE FUNCTION retention._changed_key_columns(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('SELECT jsonb_build_object(''written'', jsonb_agg(c.name)) FROM (%s) AS c (name)',
        string_agg(DISTINCT format(
            'SELECT %1$L::text WHERE EXISTS '
            '(SELECT format(''%%L'', o.%1$I) FROM gone AS o EXCEPT ALL SELECT format(''%%L'', o.%1$I) FROM kept AS o)',
            c.name), ' UNION ALL '))
    FROM pg_constraint AS k, unnest(retention._column_names(rel, k.conkey)) AS c (name)
    WHERE k.conrelid = rel AND k.contype = 'f' AND k.confdeltype IN ('n', 'd')
$$;

-- A query for the rows' values, as JSON arrays of a size that fits in memory.
CREATE OR REPLACE FUNCTION retention._in_chunks(source text, as_passed text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format(
        'SELECT jsonb_agg(passed) FROM (SELECT passed, row_number() OVER () / 50000 AS chunk '
        'FROM (SELECT DISTINCT %s AS passed FROM %s AS o) AS d) AS c GROUP BY chunk ORDER BY chunk', as_passed, source)
$$;
