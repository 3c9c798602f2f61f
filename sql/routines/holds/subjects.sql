-- Whom rows belong to. A column whose foreign key refers to a subject's id column is a subject of that
-- kind too. Those are not stored, so a table that a migration adds is covered at once.

CREATE OR REPLACE FUNCTION retention._key_columns(key oid)
RETURNS TABLE (child_column text, parent oid, parent_column text)
LANGUAGE sql STABLE
AS $$
    SELECT (pg_identify_object_as_address('pg_class'::regclass, c.conrelid, unnest(c.conkey))).object_names[3], c.confrelid,
        (pg_identify_object_as_address('pg_class'::regclass, c.confrelid, unnest(c.confkey))).object_names[3]
    FROM pg_constraint AS c WHERE c.oid = key
$$;

-- Each key column of these tables with each column that it refers to, directly or through further keys.
CREATE OR REPLACE FUNCTION retention._referred_columns(tables oid[])
RETURNS TABLE (target oid, id_column text, parent oid, parent_column text)
LANGUAGE plpgsql STABLE
ROWS 10
AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE key AS MATERIALIZED (
        -- A key on one partition tells what the column means in all of them.
        SELECT retention._root(k.child) AS child, k.key FROM retention._keys() AS k WHERE k.holds
    ), referred AS (
        SELECT k.child, p.* FROM key AS k, retention._key_columns(k.key) AS p WHERE tables IS NULL OR k.child = ANY (tables)
        UNION
        -- The columns are read only for the keys that are reached.
        SELECT r.child, r.child_column, p.parent, p.parent_column
        FROM (SELECT r.*, k.key FROM referred AS r JOIN key AS k ON k.child = retention._root(r.parent) OFFSET 0) AS r,
            retention._key_columns(r.key) AS p
        WHERE p.child_column = r.parent_column
    )
    SELECT * FROM referred;
END
$$;

-- The subjects that follow keys into these tables, or into any. `position` is that of the declared subject.
-- Where the declared one's column is gone, nobody can tell which keys it had, and `problem` says so.
CREATE OR REPLACE FUNCTION retention._derived_subjects(tables oid[] DEFAULT null)
RETURNS TABLE (subject retention._subject, problem text)
LANGUAGE plpgsql STABLE
ROWS 10
SET jit = off
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._subject) OR NOT (
        CASE WHEN tables IS NULL THEN retention._has_application_keys() ELSE EXISTS (
            SELECT FROM pg_constraint AS k
            WHERE k.contype = 'f' AND k.conparentid = 0 AND retention._root(k.conrelid) = ANY (tables)) END
    ) THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH declared AS MATERIALIZED (
        SELECT DISTINCT s.position, s.kind, s.audit, s.author, s.search_path, s.compiled ->> 'column' AS id_column,
            t.oid, retention._root(t.oid) AS root
        FROM retention._subject AS s, unnest(ARRAY[
            to_regclass(s.target)::oid, CASE WHEN (SELECT retention._oids_are_ours()) THEN s.target_oid END]) AS t (oid)
        WHERE s.compiled ->> 'column' IS NOT NULL AND t.oid IS NOT NULL
    ), derived AS (
        SELECT r.target, r.id_column, d.kind, min(d.position) AS position, bool_and(d.audit) AS audit,
            min(d.author::text)::name AS author, min(d.search_path) AS search_path,
            CASE WHEN bool_and(d.id_column <> r.parent_column) THEN min(format(
                'column "%s" of table %s, its subject "%s", is gone', d.id_column, d.oid::regclass, d.kind))
            END AS problem
        FROM retention._referred_columns(tables) AS r, unnest(retention._lineage_roots(r.parent)) AS above (root)
        JOIN declared AS d ON d.root = above.root
        WHERE (d.id_column = r.parent_column OR retention._column_expression(d.oid, d.id_column) IS NULL)
            AND (d.oid = d.root OR retention._family(d.oid) && retention._family(r.parent))
        GROUP BY 1, 2, 3
    )
    SELECT jsonb_populate_record(NULL::retention._subject, to_jsonb(d) || jsonb_build_object(
        'target', d.target::regclass::text, 'target_oid', d.target, 'id', d.id_column,
        'compiled', retention._column_expression(d.target, d.id_column))), d.problem
    FROM derived AS d
    WHERE NOT EXISTS (SELECT FROM declared AS s WHERE (s.oid, s.kind, s.id_column) = (d.target, d.kind, d.id_column))
    -- The audit names a table's first subject, and a required key is more likely to say whose a row is.
    ORDER BY d.position, d.problem NULLS FIRST, (
        SELECT (NOT a.attnotnull, a.attname) FROM pg_attribute AS a
        WHERE a.attrelid = d.target AND a.attname = d.id_column::name);
END
$$;

-- The rows of the subjects view.
CREATE OR REPLACE FUNCTION retention._subjects()
RETURNS TABLE (
    target text, target_oid oid, kind text, id text, type text, audit boolean, "position" bigint, -- noqa: RF06
    author text, declared boolean
)
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT s.target, s.target_oid, s.kind, s.id, s.compiled ->> 'type', s.audit, s.position, s.author::text, s.declared
    FROM (
        SELECT *, true AS declared FROM retention._subject
        UNION ALL
        SELECT (d.subject).*, false FROM retention._derived_subjects() AS d WHERE d.problem IS NULL) AS s
$$;

-- The tables in which a hold of this kind can cover rows. Each stands for its partitions.
CREATE OR REPLACE FUNCTION retention._tables_of_kind(subject_kind text)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    ours constant boolean := retention._oids_are_ours();
    tables oid[] := ARRAY(
        SELECT c.oid FROM retention._subjects() AS s, LATERAL (
            SELECT oid FROM pg_class
            WHERE oid = ANY (ARRAY[to_regclass(s.target), CASE WHEN ours THEN s.target_oid END]) OFFSET 0) AS c
        WHERE s.kind = subject_kind);
BEGIN
    IF EXISTS (SELECT FROM retention._archive_table) THEN
        tables := tables || retention._archives_with_former(subject_kind);
    END IF;
    RETURN retention._with_owned(tables);
END
$$;

CREATE OR REPLACE FUNCTION retention._policies_outside(tables oid[])
RETURNS SETOF retention._policy
LANGUAGE sql STABLE
AS $$
    SELECT * FROM retention._policy AS p WHERE CASE
        WHEN retention._root(to_regclass(p.target)) IN (SELECT unnest(tables)) THEN false
        ELSE NOT retention._is_of_dropped_tenant(p.target, p.target_oid) END
$$;

-- A column's ids are compared in the type that it has now.
CREATE OR REPLACE FUNCTION retention._subject_type(subject retention._subject)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN coalesce((
        SELECT retention._type_facts(a.atttypid) FROM pg_attribute AS a
        WHERE a.attrelid = to_regclass(subject.target) AND a.attname = (subject.compiled ->> 'column')::name
    ), subject.compiled) ->> 'type';
END
$$;
