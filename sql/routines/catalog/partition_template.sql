-- What a new partition copies from its parent and from a sibling. Callers pin search_path, so that
-- expressions are printed with their schemas.

CREATE OR REPLACE FUNCTION retention._parent_template(parent oid, author name)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'name', retention._partition_name(c.oid),
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace),
            'table', c.relname,
            'quoted_table', quote_ident(c.relname),
            'key', (SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = c.oid AND attnum = p.partattrs[0]),
            'quoted_columns', columns.quoted,
            'stored_columns', columns.stored,
            'owner', pg_get_userbyid(c.relowner),
            'author', author,
            'tablespace', (SELECT spcname FROM pg_tablespace WHERE oid = c.reltablespace),
            'replica_identity', c.relreplident,
            'row_security', c.relrowsecurity,
            'force_row_security', c.relforcerowsecurity,
            'row_policies', CASE WHEN c.relrowsecurity THEN retention._row_policies(c.oid) END,
            'grants', retention._table_grants(c.oid),
            'default_grantees', (
                SELECT jsonb_agg(DISTINCT (SELECT rolname FROM pg_roles WHERE oid = granted.grantee))
                FROM pg_default_acl AS d, aclexplode(d.defaclacl) AS granted
                WHERE d.defaclobjtype = 'r' AND pg_get_userbyid(d.defaclrole) = author
                    AND d.defaclnamespace IN (0, c.relnamespace) AND granted.grantee <> d.defaclrole),
            'default', retention._partition_name(nullif(p.partdefid, 0)),
            'taken', retention._names_like(c.relname, c.relnamespace))
        FROM pg_class AS c
        LEFT JOIN pg_partitioned_table AS p ON p.partrelid = c.oid
        CROSS JOIN LATERAL (
            SELECT jsonb_agg(quote_ident(attname)) AS quoted,
                jsonb_agg(quote_ident(attname)) FILTER (WHERE attgenerated = '') AS stored
            FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns
        WHERE c.oid = parent);
END
$$;

-- Every name that a new partition could collide with. A long stem is cut, but never to under 4 letters.
CREATE OR REPLACE FUNCTION retention._names_like(stem name, namespace oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_custom_plan
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    prefix constant text := CASE WHEN octet_length(stem) > 32 THEN left(stem, 4) ELSE stem || '_p' END;
    pattern constant text := replace(replace(replace(prefix, '!', '!!'), '%', '!%'), '_', '!_') || '%';
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT relname FROM pg_class WHERE relname LIKE pattern ESCAPE '!' AND relnamespace = namespace
        UNION
        SELECT typname FROM pg_type WHERE typname LIKE pattern ESCAPE '!' AND typnamespace = namespace));
END
$$;

-- On the table and on its columns. A role of NULL is PUBLIC.
CREATE OR REPLACE FUNCTION retention._table_grants(relation oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(grants) FROM (
            SELECT (SELECT rolname FROM pg_roles WHERE oid = granted.grantee) AS role,
                granted.is_grantable AS grantable,
                string_agg(granted.privilege_type || acls.on_column, ', ') AS privileges
            FROM (
                SELECT relacl, '' FROM pg_class WHERE oid = relation
                UNION ALL
                SELECT attacl, format(' (%I)', attname) FROM pg_attribute WHERE attrelid = relation AND NOT attisdropped
            ) AS acls (acl, on_column), aclexplode(acls.acl) AS granted
            GROUP BY granted.grantee, granted.is_grantable) AS grants);
END
$$;

CREATE OR REPLACE FUNCTION retention._row_policies(relation oid)
RETURNS jsonb
LANGUAGE sql STABLE
SET datestyle = 'ISO, YMD'
SET intervalstyle = 'postgres'
AS $$
    SELECT jsonb_agg(jsonb_build_object(
        'name', p.policyname, 'permissive', p.permissive, 'command', p.cmd,
        'roles', array_replace(p.roles, 'public', NULL), 'using', p.qual, 'check', p.with_check))
    FROM pg_policies AS p
    WHERE (p.schemaname, p.tablename) = (
        SELECT n.nspname, c.relname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.oid = relation)
$$;

-- Foreign keys that a partition has of its own. Without them, holds on their parents would miss the new rows.
CREATE OR REPLACE FUNCTION retention._own_keys(partition oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT pg_get_constraintdef(k.oid) FROM pg_constraint AS k
        WHERE k.conrelid = partition AND k.contype = 'f' AND k.conparentid = 0
            -- A key to another partition belongs to that one period.
            AND retention._root(k.confrelid) = k.confrelid
        ORDER BY k.conname));
END
$$;

CREATE OR REPLACE FUNCTION retention._storage_options(relation oid)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT c.reloptions || ARRAY(SELECT 'toast.' || unnest(reloptions) FROM pg_class WHERE oid = c.reltoastrelid)
    FROM pg_class AS c WHERE c.oid = relation
$$;

-- From USING on, without the names of the index and its table.
CREATE OR REPLACE FUNCTION retention._index_definition(index oid)
RETURNS text
LANGUAGE sql STABLE
AS $$ SELECT substring(pg_get_indexdef(index) FROM '^(?:[^"]|"[^"]*")*? (USING .*)$') $$;

CREATE OR REPLACE FUNCTION retention._sibling_template(sibling oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT
SET datestyle = 'ISO, YMD'
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'name', retention._partition_name(c.oid),
            'bounds', pg_get_expr(c.relpartbound, 0),
            'partition_by', CASE WHEN c.relkind = 'p' THEN pg_get_partkeydef(c.oid) END,
            'access_method', (SELECT amname FROM pg_am WHERE oid = c.relam),
            'options', retention._storage_options(c.oid),
            'replica_identity', c.relreplident,
            'constraints', coalesce(own.constraints, '[]') || retention._own_keys(c.oid),
            'unique_indexes', own.indexes,
            'children', (
                SELECT jsonb_agg(retention._sibling_template(inhrelid) ORDER BY inhrelid)
                FROM pg_inherits WHERE inhparent = c.oid))
        FROM pg_class AS c
        -- A unique key without the partition key cannot be declared on the parent, so it lives on each partition.
        CROSS JOIN LATERAL (
            SELECT jsonb_agg(pg_get_constraintdef(k.oid)) FILTER (WHERE k.oid IS NOT NULL) AS constraints,
                jsonb_agg(retention._index_definition(i.indexrelid)) FILTER (WHERE k.oid IS NULL) AS indexes
            FROM pg_index AS i
            LEFT JOIN pg_constraint AS k
                ON k.conrelid = i.indrelid AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u', 'x')
            WHERE i.indrelid = c.oid AND (i.indisunique OR i.indisexclusion) AND i.indisvalid
                AND NOT (SELECT relispartition FROM pg_class WHERE oid = i.indexrelid)) AS own
        WHERE c.oid = sibling);
END
$$;

-- The index exists, under a name of PostgreSQL's choosing, only once the partition is attached.
CREATE OR REPLACE FUNCTION retention._replica_index_ddl(parent oid, partition oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT string_agg(format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I',
                             retention._partition_name(own.indrelid), c.relname), '; ')
    FROM pg_index AS own JOIN pg_class AS c ON c.oid = own.indexrelid
    WHERE own.indrelid IN (SELECT unnest(retention._partition_tree(partition)))
        AND (SELECT indexrelid FROM pg_index WHERE indrelid = parent AND indisreplident)
            IN (SELECT pg_partition_ancestors(own.indexrelid))
$$;
