-- Which tables are archives, of what, and how their columns match those of their sources today.

-- What a stored name means now. A table that was renamed is followed, if its OID is from this database.
CREATE OR REPLACE FUNCTION retention._followed_table(table_name text, stored oid, origin text)
RETURNS oid
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN coalesce(to_regclass(table_name)::oid, (
        SELECT c.oid FROM pg_class AS c WHERE c.oid = stored AND origin = retention._database_identity()));
END
$$;

CREATE OR REPLACE FUNCTION retention._archive_now(stored retention._archive_table)
RETURNS oid
LANGUAGE sql STABLE
AS $$
    SELECT retention._followed_table(coalesce(stored.renamed_to, stored.name), stored.table_oid, stored.origin)
$$;

-- Every archive table that still exists. `source` is NULL if that table is gone.
CREATE OR REPLACE FUNCTION retention._archive_tables()
RETURNS TABLE (archive oid, source oid, policy text, action text, stored retention._archive_table)
LANGUAGE plpgsql STABLE
ROWS 10
AS $$
BEGIN
    RETURN QUERY
    SELECT own.oid, retention._root(retention._followed_table(t.source, t.source_oid, t.origin)), t.policy, t.action, t
    FROM retention._archive_table AS t, retention._archive_now(t) AS own (oid)
    WHERE own.oid IS NOT NULL ORDER BY t.name;
END
$$;

-- The stored columns, each with the name that its source column has now.
CREATE OR REPLACE FUNCTION retention._archive_columns(stored retention._archive_table, source_now oid)
RETURNS SETOF retention._archive_column
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    by_number constant boolean := stored.source_oid = source_now AND stored.origin = retention._database_identity();
BEGIN
    RETURN QUERY
    SELECT c.name, a.attname::text COLLATE "default", a.attnum, c.slot, c.is_retired, c.added_at
    FROM jsonb_populate_recordset(NULL::retention._archive_column, stored.columns) AS c
    LEFT JOIN pg_attribute AS a ON a.attrelid = source_now AND a.attnum > 0 AND NOT a.attisdropped
        AND CASE WHEN by_number THEN a.attnum = c.number ELSE a.attname::text = c.source END
    ORDER BY c.slot, c.is_retired, c.name;
END
$$;

-- The type in which an archive stores a column. A domain is left out, so that its constraints can change freely.
CREATE OR REPLACE FUNCTION retention._stored_type(type_oid oid, modifier integer)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT CASE
            WHEN t.typtype = 'd' THEN retention._stored_type(t.typbasetype, t.typtypmod)
            WHEN e.typtype = 'd' AND (SELECT b.typcategory <> 'A' FROM pg_type AS b WHERE b.oid = e.typbasetype)
                THEN retention._stored_type(e.oid, -1) || '[]'
            ELSE format_type(t.oid, modifier) END
        FROM pg_type AS t LEFT JOIN pg_type AS e ON e.oid = t.typelem WHERE t.oid = type_oid);
END
$$;

-- Each column of a source with the archive's column for it. `kept_as` is NULL if there is none yet.
CREATE OR REPLACE FUNCTION retention._archive_pairs(stored retention._archive_table, archive oid, source_now oid)
RETURNS TABLE (name text, number smallint, type text, collate_as text, slot integer, kept_as text, kept_type text)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    SELECT a.attname::text COLLATE "default", a.attnum, retention._stored_type(a.atttypid, a.atttypmod),
        CASE WHEN a.attcollation NOT IN (0, 100) THEN ' COLLATE ' || a.attcollation::regcollation ELSE '' END,
        c.slot, k.attname::text COLLATE "default", format_type(k.atttypid, k.atttypmod)
    FROM pg_attribute AS a
    LEFT JOIN retention._archive_columns(stored, source_now) AS c ON c.number = a.attnum AND NOT c.is_retired
    LEFT JOIN pg_attribute AS k ON k.attrelid = archive AND k.attname = c.name::name
    WHERE a.attrelid = source_now AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum;
END
$$;

-- The archive's columns that were a subject's id until the source dropped them.
CREATE OR REPLACE FUNCTION retention._former_subjects(stored retention._archive_table, source_now oid)
RETURNS TABLE (name text, kind text, audit boolean)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY
    SELECT c.name, s.kind, bool_and(s.audit)
    FROM jsonb_to_recordset(stored.subjects) AS s (slot integer, kind text, audit boolean)
    JOIN retention._archive_columns(stored, source_now) AS c ON c.slot = s.slot AND c.source IS NULL
    WHERE source_now IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2;
END
$$;

CREATE OR REPLACE FUNCTION retention._archives_with_former(subject_kind text)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT t.archive FROM retention._archive_tables() AS t, retention._former_subjects(t.stored, t.source) AS s
        WHERE s.kind = subject_kind)
$$;
