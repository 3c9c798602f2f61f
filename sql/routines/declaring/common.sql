-- Shared by the declarations of policies, subjects and links.

CREATE OR REPLACE FUNCTION retention._checked_table(target regclass)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    problem constant text := (
        SELECT CASE
            WHEN c.relkind = 'f' THEN 'is a foreign table, whose changes would not commit with the audit'
            WHEN c.relkind NOT IN ('r', 'p') THEN 'is not a table'
            WHEN c.relpersistence = 't' THEN 'is temporary'
            WHEN c.relnamespace::regnamespace::text IN ('pg_catalog', 'information_schema', 'retention')
                THEN 'belongs to PostgreSQL or to pg_retention'
            ELSE '' END
        FROM pg_class AS c WHERE c.oid = target);
BEGIN
    IF problem IS DISTINCT FROM '' THEN
        RAISE wrong_object_type USING
            MESSAGE = coalesce(target::text || ' ' || problem, 'no table was named'),
            HINT = 'Name a table of the application.';
    END IF;
    RETURN target::text;
END
$$;

-- Closes the gate and returns the context that this author's statements run in. Her search path is
-- kept because the triggers and functions that those statements set off may rely on it.
CREATE OR REPLACE FUNCTION retention._begin_declaring(author retention._caller, path name[])
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._required(author, 'author', 'Call the public function instead.');
    PERFORM retention._close_gate();
    PERFORM retention._assert_fresh_snapshot();
    PERFORM retention._note_renames();
    PERFORM retention._make_runner(author);
    RETURN jsonb_build_object('role', author, 'search_path', concat_ws(', ', 'pg_catalog', (
        SELECT string_agg(quote_ident(s.name), ', ' ORDER BY s.place)
        FROM unnest(path) WITH ORDINALITY AS s (name, place)
        WHERE s.name NOT LIKE 'pg\_%'), 'pg_temp'));
END
$$;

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
    query := retention._ask('expressions.view_for', jsonb_build_object(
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
        || retention._ask('expressions.from_view', jsonb_build_object(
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

-- A table as a declaration names it. It may be gone, so the caller's search path is tried by hand.
CREATE OR REPLACE FUNCTION retention._possible_names(table_name text, path name[])
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT format('%I.%I', s.name, part[cardinality(part)])
        FROM parse_ident(table_name) AS part,
            unnest(CASE cardinality(part) WHEN 1 THEN path ELSE part[1:1]::name[] END)
                WITH ORDINALITY AS s (name, place)
        ORDER BY s.place)
$$;

-- The delete and partition policies whose removals could reach this table.
CREATE OR REPLACE FUNCTION retention._policies_reaching(rel oid)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    WITH above (tables) AS MATERIALIZED (
        SELECT retention._closure(
            array_agg(r.parent) FILTER (WHERE r.child = retention._root(rel)) || retention._root(rel),
            array_agg(r.child) FILTER (WHERE r.owns), array_agg(r.parent) FILTER (WHERE r.owns))
        FROM retention._relations() AS r
    )
    SELECT array_agg(p.name) FROM retention._policy AS p, above
    WHERE p.type <> 'clear' AND retention._root(to_regclass(p.target)) = ANY (above.tables)
$$;

-- For other roles' policies around a table: why each cannot run, or NULL.
CREATE OR REPLACE FUNCTION retention._neighbours(target oid, author name)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT coalesce(jsonb_object_agg(p.name, retention._problem_of(p)), '{}') FROM retention._policy AS p
    WHERE CASE WHEN p.author <> _neighbours.author THEN
        _neighbours.target = ANY (retention._tables_around(to_regclass(p.target))) END
$$;

-- A statement runs with the least rights of all who wrote part of it, which may now be too few.
CREATE OR REPLACE FUNCTION retention._assert_neighbours_work(target oid, author name, before jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    broken record;
BEGIN
    FOR broken IN
        SELECT * FROM jsonb_each_text(retention._neighbours(target, author)) AS n
        WHERE n.value IS NOT NULL AND before ->> n.key IS NULL
    LOOP
        RAISE insufficient_privilege USING
            MESSAGE = format('this declaration would stop policy "%s", which another role declared', broken.key),
            DETAIL = format('It would fail with: %s.', broken.value),
            HINT = 'Declare the policies, subjects and links of related tables as one role.';
    END LOOP;
END
$$;
