-- The functions and views that expressions rely on. Replacing one can widen a purge or narrow a hold, so an
-- expression is stored with digests of their definitions. Whatever is built in or part of an extension is left out.

-- The functions, views and tables that a piece of SQL names. A name with no schema is looked up on `path`.
CREATE OR REPLACE FUNCTION retention._objects_named_in(source text, path text)
RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE
AS $$
    WITH word AS (
        SELECT DISTINCT coalesce(replace(m[1], '""', '"'), lower(m[2]))::name AS schema_name,
            coalesce(replace(m[3], '""', '"'), lower(m[4]))::name AS name, m[5] IS NOT NULL AS is_call
        FROM regexp_matches(source, '(?:(?:"((?:[^"]|"")+)"|([\w$]+))\s*\.\s*)?(?:"((?:[^"]|"")+)"|([\w$]+))(\s*\()?', 'g') AS m
    ), named AS MATERIALIZED (
        SELECT n.oid AS namespace, w.name, w.is_call
        FROM word AS w, unnest(CASE WHEN w.schema_name IS NOT NULL THEN ARRAY[w.schema_name] ELSE ARRAY(
            SELECT coalesce(replace(p[1], '""', '"'), p[2])::name
            FROM regexp_matches(path, '"((?:[^"]|"")+)"|([^\s,"]+)', 'g') AS p) END) AS s (name)
        JOIN pg_namespace AS n ON n.nspname = s.name
    )
    SELECT f.tableoid, f.oid FROM named AS n JOIN pg_proc AS f ON f.proname = n.name AND f.pronamespace = n.namespace
    WHERE n.is_call
    UNION
    SELECT c.tableoid, c.oid FROM named AS n JOIN pg_class AS c ON c.relname = n.name AND c.relnamespace = n.namespace
    WHERE c.relkind IN ('v', 'm', 'r', 'p')
    UNION
    SELECT o.tableoid, o.oid FROM regexp_matches(source, '(?i)OPERATOR\("?([^."]+)"?\.([^)]+)\)', 'g') AS m
    JOIN pg_namespace AS n ON n.nspname = m[1]::name
    JOIN pg_operator AS o ON o.oprname = m[2]::name AND o.oprnamespace = n.oid
$$;

-- What one function, operator or view uses directly. The catalog knows nothing of a body that is a string.
CREATE OR REPLACE FUNCTION retention._objects_used_by(user_class oid, user_oid oid, path text)
RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE
AS $$
    SELECT d.refclassid, d.refobjid
    FROM (
        SELECT user_class, user_oid WHERE user_class <> 'pg_class'::regclass
        UNION ALL
        SELECT r.tableoid, r.oid FROM pg_rewrite AS r
        WHERE user_class = 'pg_class'::regclass AND r.ev_class = user_oid AND r.ev_type = '1'
    ) AS u (classid, objid)
    JOIN pg_depend AS d ON d.classid = u.classid AND d.objid = u.objid
    WHERE d.deptype = 'n' AND d.refclassid = ANY ('{pg_proc, pg_operator, pg_class}'::regclass[]::oid[])
    UNION
    SELECT n.* FROM pg_proc AS f, retention._objects_named_in(f.prosrc, coalesce(
        (SELECT substring(s FROM '^search_path=(.*)') FROM unnest(f.proconfig) AS s WHERE s ^@ 'search_path='), path)) AS n
    WHERE user_class = 'pg_proc'::regclass AND f.oid = user_oid
$$;

-- All that an expression relies on, at any depth: by the view in which it was `parsed`, or else by its text.
CREATE OR REPLACE FUNCTION retention._relied_on(parsed oid, source text, path text)
RETURNS SETOF retention._definition
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE used (classid, objid) AS (
        SELECT * FROM retention._objects_used_by('pg_class'::regclass, parsed, path)
        UNION
        SELECT * FROM retention._objects_named_in(source, path)
        UNION
        SELECT below.* FROM used AS u, retention._objects_used_by(u.classid, u.objid, path) AS below
        WHERE u.objid >= 16384 AND NOT EXISTS (
            SELECT FROM pg_depend AS e WHERE e.classid = u.classid AND e.objid = u.objid AND e.deptype = 'e')
    )
    SELECT CASE WHEN f.oid IS NULL THEN 'view' ELSE 'function' END, n.nspname::text, coalesce(f.proname, c.relname)::text,
        oidvectortypes(f.proargtypes), NULL::text, NULL::text, NULL::text, NULL::text
    FROM used AS u
    LEFT JOIN pg_proc AS f ON u.classid = f.tableoid AND f.oid = u.objid
    LEFT JOIN pg_class AS c ON u.classid = c.tableoid AND c.oid = u.objid AND c.relkind IN ('v', 'm')
    JOIN pg_namespace AS n ON n.oid = coalesce(f.pronamespace, c.relnamespace)
    WHERE u.objid >= 16384 AND u.objid IS DISTINCT FROM parsed AND n.nspname <> 'retention' AND NOT EXISTS (
        SELECT FROM pg_depend AS e WHERE e.classid = u.classid AND e.objid = u.objid AND e.deptype = 'e')
    ORDER BY 1, 2, 3, 4
$$;

-- What the name means now; no row if it is gone. `plain` reads the same everywhere, and `tree` only in this database.
CREATE OR REPLACE FUNCTION retention._catalog_row(named retention._definition)
RETURNS TABLE (objid oid, row_version text, plain text, tree text)
LANGUAGE sql STABLE
AS $$
    SELECT f.oid, concat('f', f.ctid, f.xmin),
        concat_ws('/', l.lanname, f.proisstrict, f.prosecdef, f.proargnames, replace(f.prosrc, E'\r', '')),
        concat_ws('/', f.prorettype, f.proconfig, f.proargdefaults, f.prosqlbody)
    FROM pg_namespace AS n JOIN pg_proc AS f ON f.pronamespace = n.oid JOIN pg_language AS l ON l.oid = f.prolang
    WHERE named.kind = 'function' AND n.nspname = named.schema_name::name AND f.proname = named.name::name
        AND oidvectortypes(f.proargtypes) = named.argument_types
    UNION ALL
    SELECT c.oid, concat('v', r.ctid, r.xmin), '', r.ev_action::text
    FROM pg_namespace AS n JOIN pg_class AS c ON c.relnamespace = n.oid JOIN pg_rewrite AS r ON r.ev_class = c.oid
    WHERE named.kind = 'view' AND n.nspname = named.schema_name::name AND c.relname = named.name::name AND r.ev_type = '1'
$$;

-- Adds to a subject the tables that its functions read, and the words in their bodies. A hold would lose its rows
-- if a policy emptied those tables.
CREATE OR REPLACE FUNCTION retention._with_function_reads(subject jsonb, path text)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    WITH used AS (
        SELECT r.objid, CASE d.kind WHEN 'view' THEN 'pg_class' ELSE 'pg_proc' END::regclass AS classid, f.prosrc,
            concat(f.prosrc, pg_get_function_sqlbody(f.oid)) AS body
        FROM jsonb_populate_recordset(NULL::retention._definition, subject -> 'relies_on') AS d
        CROSS JOIN retention._catalog_row(d) AS r LEFT JOIN pg_proc AS f ON d.kind = 'function' AND f.oid = r.objid
    ), read AS (
        SELECT c.oid::regclass::text AS name FROM used AS u, retention._objects_used_by(u.classid, u.objid, path) AS o
        JOIN pg_class AS c ON o.classid = c.tableoid AND c.oid = o.objid AND c.relkind IN ('r', 'p')
        WHERE coalesce(u.prosrc, '') = '' OR EXISTS (
            SELECT FROM regexp_matches(u.prosrc, '\m(?:from|join)\M[^;]*', 'gi') AS m
            WHERE strpos(lower(m[1]), lower(c.relname)) > 0)
        EXCEPT SELECT jsonb_array_elements_text(subject -> 'reads'))
    SELECT subject || coalesce((
        SELECT jsonb_build_object(
            'reads', coalesce(subject -> 'reads', '[]') || jsonb_agg(r.name ORDER BY r.name),
            'function_words', ARRAY(
                SELECT DISTINCT w.word FROM used AS u, regexp_matches(u.body, '[[:alpha:]_][\w$]*', 'g') AS m,
                    unnest(ARRAY[m[1], lower(m[1])]) AS w (word) ORDER BY 1))
        FROM read AS r HAVING count(*) > 0), '{}')
$$;

-- The parsed part of a definition as SQL, whatever the caller's settings.
CREATE OR REPLACE FUNCTION retention._printed_tree(kind text, objid oid)
RETURNS text
LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, MDY'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET bytea_output = 'hex'
SET lc_monetary = 'C'
AS $$
    SELECT CASE kind WHEN 'view' THEN pg_get_viewdef(objid) ELSE (
        SELECT concat_ws(' ', f.prorettype::regtype, array_to_string(f.proconfig, ' '),
            pg_get_expr(f.proargdefaults, 0), pg_get_function_sqlbody(f.oid))
        FROM pg_proc AS f WHERE f.oid = objid) END
$$;

-- Printed SQL without its casts, labels, qualifiers, parentheses and spaces. A dump moves the casts of a list, and
-- PostgreSQL 16 stopped qualifying a single table's columns.
CREATE OR REPLACE FUNCTION retention._portable_text(printed text)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT string_agg(CASE WHEN m.part[1] ^@ '''' THEN m.part[1] ELSE regexp_replace(
        regexp_replace(replace(m.part[1], '"', ''),
            '::[\w.]+( varying| precision)?(\([\d,]+\))?( with(out)? time zone)?(\[\])*| AS [\w?]+|[[:alpha:]_][\w$]*\.',
            '', 'g'),
        '[\s()]', '', 'g') END, '' ORDER BY m.place)
    FROM regexp_matches(printed, '''[^'']*''|[^'']+', 'g') WITH ORDINALITY AS m (part, place)
$$;

CREATE OR REPLACE FUNCTION retention._definition_digest(definition text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT left(encode(sha256(convert_to(definition,
        CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)), 'hex'), 32)
$$;

-- The same object with today's digests; NULL if it is gone.
CREATE OR REPLACE FUNCTION retention._defined_now(named retention._definition)
RETURNS retention._definition
LANGUAGE sql STABLE
AS $$
    SELECT named.kind, named.schema_name, named.name, named.argument_types, retention._definition_digest(r.plain || r.tree),
        retention._definition_digest(r.plain || p.printed), retention._definition_digest(r.plain || retention._portable_text(p.printed)),
        retention._definition_digest(retention._database_identity() || '/' || current_setting('server_version_num'))
    FROM retention._catalog_row(named) AS r, retention._printed_tree(named.kind, r.objid) AS p (printed)
$$;

-- The first of these objects that has another definition now, or none, in words. NULL if all are as they were.
CREATE OR REPLACE FUNCTION retention._first_replaced(relies_on jsonb)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    earlier retention._definition;
    present retention._definition;
BEGIN
    FOR earlier IN SELECT * FROM jsonb_populate_recordset(earlier, relies_on) LOOP
        -- This takes no lock, and follows the rename of a table or a column.
        CONTINUE WHEN earlier.stored = (SELECT retention._definition_digest(r.plain || r.tree) FROM retention._catalog_row(earlier) AS r);
        present := retention._defined_now(earlier);
        CONTINUE WHEN CASE earlier.place WHEN present.place THEN earlier.printed = present.printed
            ELSE earlier.portable = present.portable END;
        RETURN format('%s %I.%I%s', earlier.kind, earlier.schema_name, earlier.name, '(' || earlier.argument_types || ')');
    END LOOP;
    RETURN NULL;
END
$$;

-- For the fingerprint: the versions of the catalog rows behind the expressions in these facts.
CREATE OR REPLACE FUNCTION retention._definition_versions(facts jsonb)
RETURNS SETOF text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    -- Most expressions call nothing, and planning the query would cost more than the rest of the fingerprint.
    IF NOT facts - '{tables, keys}'::text[] @? 'strict $.** ? (@.calls == true)' THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT r.row_version
    FROM unnest('{policy, policies, subjects, links, minimums, erasure}'::text[]) AS part (name),
        jsonb_path_query(facts -> part.name, 'strict $.** ? (@.calls == true).relies_on[*]', silent => true) AS d (stored),
        jsonb_populate_record(NULL::retention._definition, d.stored) AS named, retention._catalog_row(named) AS r;
END
$$;
