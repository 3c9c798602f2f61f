-- Shared by the declarations of policies, subjects and links.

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

-- The caller's settings that can change what an expression means.
CREATE OR REPLACE FUNCTION retention._session_settings()
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_object_agg(s.name, current_setting(s.name))
    FROM unnest(ARRAY[
        'TimeZone', 'DateStyle', 'IntervalStyle', 'extra_float_digits', 'bytea_output', 'lc_monetary', 'lc_numeric',
        'lc_time', 'default_text_search_config', 'timezone_abbreviations']) AS s (name)
    -- Each switch of abbreviations reads a file, so only an unusual set is worth it.
    WHERE (s.name, current_setting(s.name)) <> ('timezone_abbreviations', 'Default')
$$;

-- The name of the type under any domains, arrays and ranges; "record" for any type of row.
CREATE OR REPLACE FUNCTION retention._innermost_type(type_oid oid)
RETURNS text
LANGUAGE plpgsql STABLE STRICT
AS $$
BEGIN
    RETURN (
        SELECT coalesce(
            retention._innermost_type(coalesce(
                nullif(t.typbasetype, 0), CASE t.typcategory WHEN 'A' THEN nullif(t.typelem, 0) END,
                (SELECT r.rngsubtype FROM pg_range AS r WHERE t.oid IN (r.rngtypid, r.rngmultitypid)))),
            CASE t.typtype WHEN 'c' THEN 'record' ELSE t.typname::text END)
        FROM pg_type AS t WHERE t.oid = type_oid);
END
$$;

-- A function's source, with that of its overloads and of the functions that they name. NULL for one that is built in.
CREATE OR REPLACE FUNCTION retention._function_source(called oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE named (oid, source) AS (
        SELECT f.oid, concat(f.prosrc, pg_get_function_sqlbody(f.oid))
        FROM pg_proc AS given JOIN pg_proc AS f USING (proname, pronamespace)
        WHERE given.oid = called AND given.oid >= 16384
        UNION
        SELECT f.oid, concat(f.prosrc, pg_get_function_sqlbody(f.oid))
        FROM named, regexp_matches(named.source, '(\w+)"?\s*\(', 'g') AS m (word)
        JOIN pg_proc AS f ON f.proname IN (m.word[1]::name, lower(m.word[1])::name) AND f.oid >= 16384
    )
    SELECT string_agg(source, ' ') FROM named
$$;

-- What the planner needs to know of the view in which an expression over `target` was parsed.
CREATE OR REPLACE FUNCTION retention._parsed_view(parsed regclass, target regclass)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    WITH rule AS (
        SELECT r.oid, r.ev_class = parsed AS is_own, r.ev_action::text AS tree FROM pg_rewrite AS r
        WHERE r.ev_class = ANY (retention._through_views(ARRAY[parsed::text])::regclass[]) AND r.ev_type = '1'
    ), used AS (
        SELECT d.refobjid, c.oid::regclass AS rel, c.relkind, a.attname, a.atttypid
        FROM rule
        JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = rule.oid AND d.refobjid <> parsed
        LEFT JOIN pg_class AS c ON d.refclassid = 'pg_class'::regclass AND c.oid = d.refobjid
        LEFT JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid AND a.attnum > 0
        WHERE rule.is_own
    ), called AS (
        -- pg_depend has no rows for what is built in.
        SELECT f.oid, f.proname, f.provolatile, bool_or(rule.is_own) AS is_own
        FROM rule, regexp_matches(rule.tree, '(?:funcid|aggfnoid) ([0-9]+)', 'g') AS m (id)
        JOIN pg_proc AS f ON f.oid = m.id[1]::oid
        GROUP BY f.oid, f.proname, f.provolatile
    )
    SELECT retention._type_facts(a.atttypid) - 'not_null' || jsonb_build_object(
        'definition', pg_get_viewdef(parsed),
        'tree', (SELECT tree FROM rule WHERE is_own),
        'other_trees', ARRAY(SELECT tree FROM rule WHERE NOT is_own),
        'functions', (
            SELECT coalesce(jsonb_object_agg(f.oid, jsonb_build_object(
                'name', f.proname, 'is_immutable', f.provolatile = 'i', 'source', retention._function_source(f.oid))),
                '{}')
            FROM called AS f),
        'types', (
            SELECT coalesce(jsonb_object_agg(t.oid, retention._innermost_type(t.oid)), '{}') FROM pg_type AS t
            WHERE t.oid IN (
                SELECT m.id[1]::oid FROM rule, regexp_matches(rule.tree, 'type(?:[iI]d)? ([0-9]+)', 'g') AS m (id))),
        'tables', ARRAY(SELECT DISTINCT rel::text FROM used WHERE rel IS NOT NULL ORDER BY 1),
        'columns', (
            SELECT coalesce(jsonb_object_agg(attname, retention._type_facts(atttypid) -> 'type'), '{}') FROM used
            WHERE rel = target AND attname IS NOT NULL),
        'calls', EXISTS (SELECT FROM used WHERE relkind IS NULL OR relkind NOT IN ('r', 'p')),
        'is_volatile', EXISTS (SELECT FROM called WHERE is_own AND provolatile = 'v'))
    FROM pg_attribute AS a WHERE a.attrelid = parsed AND a.attnum = 1
$$;

-- Has PostgreSQL parse an expression as its author, under her settings, and print it back with every name
-- resolved and every literal in a form that needs no settings. `tables` maps each alias to a table name.
CREATE OR REPLACE FUNCTION retention._compile(context jsonb, argument text, source text, tables jsonb)
RETURNS jsonb
LANGUAGE plpgsql
SET timezone = 'UTC'
SET datestyle = 'ISO, MDY'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET bytea_output = 'hex'
SET lock_timeout = 0
AS $$
DECLARE
    target constant regclass := tables ->> 't';
    compiled jsonb := retention._column_expression(target, source);
    query text;
    advice text;
BEGIN
    IF compiled IS NOT NULL THEN
        RETURN compiled;
    END IF;
    -- The caller may have closed the gate, and holds would then wait as long as we do.
    PERFORM retention._bound_lock_waits();
    query := retention._ask('declare.view_for', jsonb_build_object(
        'text', coalesce(source, 'NULL'), 'argument', argument, 'tables', tables)) #>> '{}';
    BEGIN
        PERFORM retention._command(context, format(
            'SET LOCAL timezone = %L; SET LOCAL datestyle = %L; SET LOCAL intervalstyle = %L; '
            'CREATE TEMPORARY VIEW pg_retention_expression AS %s',
            context #>> '{settings,TimeZone}', context #>> '{settings,DateStyle}',
            context #>> '{settings,IntervalStyle}', query));
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported THEN
        GET STACKED DIAGNOSTICS advice = PG_EXCEPTION_HINT;
        PERFORM retention._refuse(SQLSTATE, format('invalid %s: %s', argument, SQLERRM), NULL, coalesce(
            nullif(advice, ''),
            (SELECT 'Write a column or an SQL expression over '
                || string_agg(format('%s (as %s)', value, key), ' and ') || '.'
             FROM jsonb_each_text(tables))));
    END;
    compiled := retention._ask('declare.stored_expression', jsonb_build_object(
        'view', retention._parsed_view(to_regclass('pg_temp.pg_retention_expression'), target),
        'settings', context -> 'settings'));
    compiled['reads'] := to_jsonb(
        retention._through_views(ARRAY(SELECT jsonb_array_elements_text(compiled -> 'reads'))));
    IF compiled -> 'calls' = 'true' THEN
        compiled['relies_on'] := to_jsonb(ARRAY(SELECT retention._defined_now(d) FROM retention._relied_on(
            to_regclass('pg_temp.pg_retention_expression'), NULL, context ->> 'search_path') AS d));
    END IF;
    PERFORM retention._command(context, 'DROP VIEW pg_temp.pg_retention_expression');
    RETURN coalesce(retention._column_expression(target, compiled ->> 'column'), compiled);
END
$$;

-- As _compile, for a declaration that replaces one in which the same text was stored as `earlier`.
-- The earlier meaning stays, whatever the settings of this session.
CREATE OR REPLACE FUNCTION retention._compile_again(
    context jsonb, argument text, source text, tables jsonb, earlier jsonb, zone text DEFAULT null
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    -- What a function or a literal made of times under no stored settings is not a meaning to keep.
    is_unsettled constant boolean := earlier -> 'declared_under' IS NULL
        AND (earlier -> 'calls' = 'true' OR source ~ retention._ambiguous_date());
    settings constant jsonb := (context -> 'settings') || CASE WHEN earlier IS NULL OR is_unsettled THEN '{}'
        ELSE retention._ask('declare.earlier_settings', jsonb_build_object('stored', earlier, 'zone', zone)) END;
    compiled constant jsonb := retention._compile(
        context || jsonb_build_object('settings', settings), argument, source, tables);
    kept constant text := (
        SELECT string_agg(format('%s "%s"', s.key, s.value), ' and ')
        FROM jsonb_each_text(compiled -> 'declared_under') AS s
        WHERE s.value <> replace(context -> 'settings' ->> s.key, 'Etc/UTC', 'UTC'));
BEGIN
    IF kept IS NOT NULL AND earlier -> 'declared_under' IS NOT NULL THEN
        RAISE NOTICE USING
            MESSAGE = format('%s keeps the meaning that it was declared with, under %s', argument, kept),
            HINT = 'To read it under the settings of this session, pass a new approval for a policy, '
                'or drop a subject or a link first.';
    END IF;
    -- Digests from before a restore are as good as new ones, and the declaration then counts as unchanged.
    IF jsonb_path_query_array(earlier, '$.relies_on[*].portable') = jsonb_path_query_array(compiled, '$.relies_on[*].portable')
        AND earlier -> 'relies_on' IS NOT NULL AND retention._replacements(earlier) IS NULL THEN
        RETURN compiled || jsonb_build_object('relies_on', earlier -> 'relies_on');
    END IF;
    RETURN compiled;
END
$$;
