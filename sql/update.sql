-- The middle of every generated update script: it brings routines and views up to date.
--
-- Whatever CREATE OR REPLACE can change is changed in place, so that the views, triggers and grants
-- that users have built on it survive. The rest is dropped first. A rehearsal tells which is which.

CREATE SCHEMA retention_update;

-- What sql/routines and sql/views have made. An object can be replaced in place if its shape is a
-- prefix of its successor's, as a view may gain columns at the end.
CREATE FUNCTION retention_update.objects(OUT classid oid, OUT objid oid, OUT name text, OUT shape text)
RETURNS SETOF record
LANGUAGE sql
AS $$
    SELECT o.classid, o.objid, o.name, o.shape
    FROM (
        SELECT p.tableoid, p.oid, p.pronamespace, p.proname, 'ROUTINE ' || p.oid::regprocedure,
            format('%s %s(%s) %s %s;', p.prokind, p.proname, pg_get_function_identity_arguments(p.oid),
                   p.pronargdefaults, pg_get_function_result(p.oid))
        FROM pg_proc AS p
        UNION ALL
        SELECT c.tableoid, c.oid, c.relnamespace, c.relname, 'VIEW ' || c.oid::regclass,
            (SELECT format('view %s: %s', c.relname, string_agg(
                 format('%I %s %s,', a.attname, format_type(a.atttypid, a.atttypmod), a.attcollation),
                 '' ORDER BY a.attnum))
             FROM pg_attribute AS a WHERE a.attrelid = c.oid)
        FROM pg_class AS c WHERE c.relkind = 'v'
    ) AS o (classid, objid, namespace, bare_name, name, shape)
    LEFT JOIN pg_extension AS e ON e.extname = 'pg_retention'
    LEFT JOIN pg_depend AS member
        ON (member.classid, member.objid, member.refobjid, member.deptype) = (o.classid, o.objid, e.oid, 'e')
    -- In the managed form, the whole schema is ours.
    WHERE (e.oid IS NULL OR member.objid IS NOT NULL)
        AND o.namespace = 'retention'::regnamespace
        -- Made by sql/schema, which does not run again.
        AND o.bare_name <> ALL ('{#include names}')
$$;

-- The shapes that `definitions` would make in an empty schema.
CREATE FUNCTION retention_update.rehearse(definitions text)
RETURNS text[]
LANGUAGE plpgsql
AS $$
DECLARE
    old text;
    shapes text[];
BEGIN
    CREATE SCHEMA retention_update_aside;
    FOREACH old IN ARRAY ARRAY(SELECT name FROM retention_update.objects() ORDER BY name) LOOP
        -- Routines first: their names may mention the row type of a view.
        EXECUTE format('ALTER %s SET SCHEMA retention_update_aside', old);
    END LOOP;
    EXECUTE definitions;
    shapes := ARRAY(SELECT shape FROM retention_update.objects());
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN shapes;
END
$$;

-- A view that keeps its shape must outlast the routines under it. So until it is defined again, it reads nothing.
CREATE FUNCTION retention_update.empty_views(shapes text[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    kept record;
BEGIN
    FOR kept IN
        SELECT o.name, string_agg(concat(
            'NULL::', format_type(a.atttypid, a.atttypmod), ' COLLATE ' || nullif(a.attcollation, 0)::regcollation,
            ' AS ', quote_ident(a.attname)), ', ' ORDER BY a.attnum) AS columns
        FROM retention_update.objects() AS o
        JOIN pg_attribute AS a ON (o.classid, o.objid) = ('pg_class'::regclass, a.attrelid)
        WHERE EXISTS (SELECT FROM unnest(shapes) AS new WHERE starts_with(new, o.shape))
        GROUP BY o.name
    LOOP
        EXECUTE format('CREATE OR REPLACE %s AS SELECT %s', kept.name, kept.columns);
    END LOOP;
END
$$;

-- What has no successor of its shape, and whatever of ours depends on that.
CREATE FUNCTION retention_update.outdated(shapes text[])
RETURNS SETOF text
LANGUAGE sql
AS $$
    WITH RECURSIVE doomed (classid, objid) AS (
        SELECT o.classid, o.objid FROM retention_update.objects() AS o
        WHERE NOT EXISTS (SELECT FROM unnest(shapes) AS new WHERE starts_with(new, o.shape))
        UNION
        -- A view depends on things through its rewrite rule.
        SELECT CASE WHEN r.oid IS NULL THEN d.classid ELSE 'pg_class'::regclass END, coalesce(r.ev_class, d.objid)
        FROM doomed
        JOIN pg_depend AS d ON (d.refclassid, d.refobjid) = (doomed.classid, doomed.objid)
        LEFT JOIN pg_rewrite AS r ON (r.tableoid, r.oid) = (d.classid, d.objid)
    )
    SELECT name FROM retention_update.objects() JOIN doomed USING (classid, objid)
$$;

-- Never CASCADE: if a user's object is in the way, the update fails and names it.
CREATE FUNCTION retention_update.drop_all(names text[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    name text;
    stuck boolean := false;
    before integer;
BEGIN
    WHILE cardinality(names) > 0 LOOP
        before := cardinality(names);
        FOREACH name IN ARRAY names LOOP
            BEGIN
                EXECUTE 'DROP ' || name;
                names := array_remove(names, name);
            EXCEPTION WHEN dependent_objects_still_exist THEN
                IF stuck THEN
                    RAISE;
                END IF;
            END;
        END LOOP;
        stuck := cardinality(names) = before;
    END LOOP;
END
$$;

DO $update$
DECLARE
    definitions constant text := $definitions$
#include definitions
$definitions$;
    shapes constant text[] := retention_update.rehearse(definitions);
BEGIN
    PERFORM retention_update.empty_views(shapes);
    PERFORM retention_update.drop_all(ARRAY(SELECT retention_update.outdated(shapes)));
    EXECUTE definitions;
END
$update$;

DROP SCHEMA retention_update CASCADE;
