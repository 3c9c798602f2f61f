-- Shared by the declarations of policies, subjects and links.

CREATE OR REPLACE FUNCTION retention._column_expression(target regclass, column_name text)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT t.facts || jsonb_build_object(
        'sql', format('t."%s"', replace(a.attname, '"', '""')), 'column', a.attname,
        'columns', jsonb_build_object(a.attname, t.facts -> 'type'))
    FROM pg_attribute AS a, LATERAL (SELECT retention._type_facts(a.atttypid) - 'not_null') AS t (facts)
    WHERE a.attrelid = target AND a.attname::text = column_name AND a.attnum > 0 AND NOT a.attisdropped
$$;

-- These relations, and all that the views among them read.
CREATE OR REPLACE FUNCTION retention._through_views(names text[])
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE read (rel) AS (
        SELECT unnest(names::regclass[]::oid[])
        UNION
        SELECT d.refobjid FROM read JOIN pg_rewrite AS r ON r.ev_class = read.rel AND r.ev_type = '1'
        JOIN pg_depend AS d
            ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
    )
    SELECT ARRAY(SELECT rel::regclass::text FROM read ORDER BY 1)
$$;

-- Has PostgreSQL parse an expression as its author and print it back, with every name resolved.
-- `tables` maps each alias to a table name.
CREATE OR REPLACE FUNCTION retention._compile(context jsonb, argument text, source text, tables jsonb)
RETURNS jsonb
LANGUAGE plpgsql
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET lock_timeout = 0
AS $$
DECLARE
    target constant regclass := tables ->> 't';
    compiled jsonb := retention._column_expression(target, source);
    query text;
    parsed regclass;
    advice text;
BEGIN
    IF compiled IS NOT NULL THEN
        RETURN compiled;
    END IF;
    -- The gate is closed, so holds wait as long as we do.
    PERFORM retention._bound_lock_waits();
    query := retention._ask('declare.view_for', jsonb_build_object(
        'text', coalesce(source, 'NULL'), 'argument', argument, 'tables', tables)) #>> '{}';
    BEGIN
        PERFORM retention._command(context, 'CREATE TEMPORARY VIEW pg_retention_expression AS ' || query);
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported THEN
        GET STACKED DIAGNOSTICS advice = PG_EXCEPTION_HINT;
        PERFORM retention._refuse(SQLSTATE, format('invalid %s: %s', argument, SQLERRM), NULL, coalesce(
            nullif(advice, ''),
            (SELECT 'Write a column or an SQL expression over '
                || string_agg(format('%s (as %s)', value, key), ' and ') || '.'
             FROM jsonb_each_text(tables))));
    END;
    parsed := to_regclass('pg_temp.pg_retention_expression');
    WITH used AS (
        SELECT d.refobjid::regclass AS rel, a.attname, retention._type_facts(a.atttypid) -> 'type' AS type
        FROM pg_rewrite AS r
        JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
            AND d.refclassid = 'pg_class'::regclass
        LEFT JOIN pg_attribute AS a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid AND a.attnum > 0
        WHERE r.ev_class = parsed AND d.refobjid <> parsed
    )
    SELECT (SELECT retention._type_facts(a.atttypid) - 'not_null' FROM pg_attribute AS a
        WHERE a.attrelid = parsed AND a.attnum = 1)
        || retention._ask('declare.from_view', jsonb_build_object(
            'definition', pg_get_viewdef(parsed), 'tables', ARRAY(SELECT DISTINCT rel::text FROM used ORDER BY 1),
            'columns', (SELECT coalesce(jsonb_object_agg(attname, type), '{}') FROM used
                WHERE rel = target AND attname IS NOT NULL)))
        || jsonb_build_object('calls', EXISTS (
            SELECT FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
            WHERE r.ev_class = parsed AND d.refobjid <> parsed AND NOT (
                d.refclassid = 'pg_class'::regclass
                AND (SELECT c.relkind IN ('r', 'p') FROM pg_class AS c WHERE c.oid = d.refobjid))))
        -- pg_depend has no rows for what is built in.
        || jsonb_build_object('is_volatile', EXISTS (
            SELECT FROM pg_rewrite AS r, regexp_matches(r.ev_action::text, 'funcid ([0-9]+)', 'g') AS m (id)
            JOIN pg_proc AS f ON f.oid = m.id[1]::oid WHERE r.ev_class = parsed AND f.provolatile = 'v'))
    INTO compiled;
    compiled['reads'] := to_jsonb(
        retention._through_views(ARRAY(SELECT jsonb_array_elements_text(compiled -> 'reads'))));
    PERFORM retention._command(context, 'DROP VIEW pg_temp.pg_retention_expression');
    RETURN coalesce(retention._column_expression(target, compiled ->> 'column'), compiled);
END
$$;
