-- A policy stops when a name in a declaration no longer fits, and waits for its author. The application cannot
-- wait, so guards follow renames of tables, columns and roles, and honour both meanings of a reused name.

-- The second argument of the DELETE trigger tells a table that was asked for from one that it needs.
CREATE OR REPLACE FUNCTION retention._guard_triggers()
RETURNS TABLE (rel oid, name name, is_enabled boolean, author name, is_asked boolean)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    SELECT g.tgrelid, g.tgname, g.tgenabled IN ('O', 'A'), a[1]::name, a[2] IS NOT NULL
    FROM pg_trigger AS g, retention._trigger_arguments(g.tgargs) AS a
    WHERE g.tgfoid IN (to_regproc('retention._guard'), to_regproc('retention._guard_as_it_began')) AND g.tgparentid = 0;
END
$$;

CREATE OR REPLACE FUNCTION retention._has_statement_triggers(rel oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT count(*) = 2 FROM pg_trigger AS g
        WHERE g.tgrelid = rel AND g.tgname IN ('pg_retention_guard_delete', 'pg_retention_guard_update'));
END
$$;

CREATE OR REPLACE FUNCTION retention._columns_of_minimum(compiled jsonb)
RETURNS text[]
LANGUAGE sql IMMUTABLE
AS $$
    SELECT ARRAY(
        SELECT jsonb_object_keys(compiled #> '{clock,columns}')
        UNION SELECT jsonb_object_keys(compiled #> '{only_if,columns}'))
$$;

-- The tables that declarations and holds name, each with the columns that they read of it.
CREATE OR REPLACE FUNCTION retention._declared_names()
RETURNS TABLE (table_name text, table_oid oid, column_names text[])
LANGUAGE sql STABLE
AS $$
    SELECT s.target, s.target_oid, ARRAY(SELECT jsonb_object_keys(s.compiled -> 'columns')) FROM retention._subject AS s
    UNION ALL
    -- A link keeps no list of its columns, so every name in its text is taken for one.
    SELECT e.name, e.oid, ARRAY(
        SELECT coalesce(replace(m[1], '""', '"'), m[2])
        FROM regexp_matches(l.compiled ->> 'sql', '[pc]\.(?:"((?:[^"]|"")+)"|(\w+))', 'g') AS m)
    FROM retention._link AS l, LATERAL (VALUES (l.parent, l.parent_oid), (l.child, l.child_oid)) AS e (name, oid)
    UNION ALL
    SELECT m.target, m.target_oid, retention._columns_of_minimum(m.compiled)
        || ARRAY(SELECT jsonb_array_elements_text(m.compiled -> 'clearable'))
    FROM retention._minimum AS m
    UNION ALL
    SELECT h.target, h.target_oid, '{}' FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL
$$;

-- A role's name today. Whoever has the declared name comes first, as for a policy.
CREATE OR REPLACE FUNCTION retention._present_role(declared name)
RETURNS name
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN coalesce(pg_get_userbyid(to_regrole(quote_ident(declared))), (
        SELECT r.rolname FROM retention._guard_role AS n JOIN pg_roles AS r ON CASE n.home
            WHEN (SELECT retention._database_identity()) THEN r.oid = n.role_oid ELSE r.rolname = n.present END
        WHERE n.declared = $1), declared);
END
$$;

-- In a restored database the names are right and the numbers are not. This must run before the next rename.
CREATE OR REPLACE FUNCTION retention._renumber_names()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    here constant text := retention._database_identity();
BEGIN
    WITH restored AS (DELETE FROM retention._guard_name AS n WHERE n.home <> here RETURNING *)
    INSERT INTO retention._guard_name
    SELECT r.declared_table, r.declared_column, t.oid, coalesce(a.attnum, 0), r.present_table, r.present_column, here
    FROM restored AS r CROSS JOIN to_regclass(r.present_table) AS t (oid)
    LEFT JOIN pg_attribute AS a ON a.attrelid = t.oid AND a.attname = r.present_column::name
    WHERE t.oid IS NOT NULL
    ON CONFLICT DO NOTHING;
    UPDATE retention._guard_role AS n SET role_oid = coalesce(to_regrole(quote_ident(n.present)), 0), home = here
    WHERE n.home <> here;
END
$$;

-- Records what each declared name means, and what all that it has meant is called now.
CREATE OR REPLACE FUNCTION retention._follow_names()
RETURNS void
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    here constant text := retention._database_identity();
    ours constant boolean := retention._oids_are_ours();
BEGIN
    PERFORM retention._renumber_names();
    WITH declared AS MATERIALIZED (
        SELECT DISTINCT d.table_name, d.table_oid, unnest(d.column_names || ''::text) AS column_name
        FROM retention._declared_names() AS d
    ), forgotten AS (
        DELETE FROM retention._guard_name AS n
        WHERE (n.declared_table, n.declared_column) NOT IN (SELECT d.table_name, d.column_name FROM declared AS d)
            OR NOT EXISTS (SELECT FROM pg_class AS c WHERE c.oid = n.table_oid)
    )
    INSERT INTO retention._guard_name
    SELECT d.table_name, d.column_name, c.oid, coalesce(a.attnum, 0), c.oid::regclass::text, d.column_name, here
    FROM declared AS d
    JOIN pg_class AS c ON c.oid = ANY (ARRAY[to_regclass(d.table_name)::oid,
        CASE WHEN ours THEN d.table_oid ELSE retention._restored_oid(d.table_name, d.table_oid) END])
    LEFT JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attname = d.column_name::name
    WHERE d.column_name = '' OR a.attnum > 0
    -- ON CONFLICT alone would wait for a migration that is renaming something else.
    EXCEPT SELECT n.declared_table, n.declared_column, n.table_oid, n.column_number, n.table_oid::regclass::text,
        n.declared_column, n.home FROM retention._guard_name AS n
    ON CONFLICT DO NOTHING;
    UPDATE retention._guard_name AS n
    SET present_table = n.table_oid::regclass::text, present_column = retention._present_column(n)
    WHERE (n.present_table, n.present_column)
        IS DISTINCT FROM (n.table_oid::regclass::text, retention._present_column(n));
    PERFORM retention._follow_roles();
    PERFORM retention._note_renames();
END
$$;

CREATE OR REPLACE FUNCTION retention._present_column(known retention._guard_name)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE known.declared_column WHEN '' THEN '' ELSE (
        SELECT a.attname::text FROM pg_attribute AS a
        WHERE a.attrelid = known.table_oid AND a.attnum = known.column_number AND NOT a.attisdropped) END
$$;

CREATE OR REPLACE FUNCTION retention._follow_roles()
RETURNS void
LANGUAGE sql
AS $$
    INSERT INTO retention._guard_role
    SELECT d.author, r.oid, r.rolname, (SELECT retention._database_identity())
    FROM (
        SELECT author FROM retention._subject UNION SELECT author FROM retention._link
        UNION SELECT author FROM retention._minimum UNION SELECT author FROM retention._guard_triggers()
    ) AS d
    JOIN pg_roles AS r ON r.rolname = retention._present_role(d.author)
    EXCEPT SELECT * FROM retention._guard_role
    ON CONFLICT (declared) DO UPDATE SET role_oid = excluded.role_oid, present = excluded.present
$$;
