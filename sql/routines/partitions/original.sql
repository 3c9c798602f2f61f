-- What the copy that replaces a partition must take over from it, and what it cannot.

CREATE OR REPLACE FUNCTION retention._indexes_to_copy(partition oid)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'name', c.relname, 'is_unique', i.indisunique, 'constraint', pg_get_constraintdef(k.oid),
            'definition', retention._index_definition(c.oid), 'options', c.reloptions,
            'tablespace', (SELECT spcname FROM pg_tablespace WHERE oid = c.reltablespace),
            'is_replica_identity', i.indisreplident, 'is_clustered', i.indisclustered)
        FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
        LEFT JOIN pg_constraint AS k
            ON k.conrelid = i.indrelid AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u', 'x')
        WHERE i.indrelid = partition ORDER BY c.oid))
$$;

-- The comments that LIKE does not copy, as statements.
CREATE OR REPLACE FUNCTION retention._comments_to_copy(partition oid)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT format('COMMENT ON %s %s IS %L', replace(o.type, 'table constraint', 'constraint'), o.identity,
            d.description)
        FROM (
            SELECT 'pg_class'::regclass, partition
            UNION ALL SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = partition
            UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE conrelid = partition
            UNION ALL SELECT tableoid, oid FROM pg_policy WHERE polrelid = partition
            UNION ALL SELECT tableoid, oid FROM pg_trigger WHERE tgrelid = partition AND tgparentid <> 0
        ) AS part (classid, objid)
        JOIN pg_description AS d ON (d.objoid, d.classoid, d.objsubid) = (part.objid, part.classid::oid, 0),
            pg_identify_object(d.classoid, d.objoid, 0) AS o
        ORDER BY 1)
$$;

-- The planner's Original.
CREATE OR REPLACE FUNCTION retention._original(partition oid, author name)
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'table', retention._parent_template(c.oid, author)
                || jsonb_build_object('taken', NULL, 'row_policies', retention._row_policies(c.oid)),
            'parent', retention._partition_name(retention._parent_of(c.oid)),
            'bounds', pg_get_expr(c.relpartbound, 0),
            'condition', coalesce(pg_get_partition_constraintdef(c.oid), 'true'),
            'is_unlogged', c.relpersistence = 'u',
            'options', retention._storage_options(c.oid),
            'indexes', retention._indexes_to_copy(c.oid),
            'foreign_keys', ARRAY(
                SELECT jsonb_build_object('name', k.conname, 'definition', pg_get_constraintdef(k.oid))
                FROM pg_constraint AS k
                -- A key to a partitioned table has a part for each partition.
                WHERE k.conrelid = c.oid AND k.contype = 'f' AND NOT EXISTS (
                    SELECT FROM pg_constraint AS whole WHERE whole.oid = k.conparentid AND whole.conrelid = c.oid)
                ORDER BY k.conname),
            'tuned_columns', ARRAY(
                SELECT jsonb_build_object(
                    'name', a.attname, 'statistics', nullif(a.attstattarget, -1), 'options', chosen.options)
                FROM pg_attribute AS a,
                    -- Recent minor versions keep a version of each column here, under a reserved key.
                    LATERAL (SELECT array_agg(o) FROM unnest(a.attoptions) AS o WHERE o !~ '^pg_') AS chosen (options)
                WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                    AND (a.attstattarget >= 0 OR chosen.options IS NOT NULL)
                ORDER BY a.attnum),
            'comments', retention._comments_to_copy(c.oid),
            'version', concat_ws(' ', c.relfilenode, ARRAY(
                SELECT xmin::text FROM pg_attribute WHERE attrelid = c.oid
                UNION ALL SELECT xmin::text FROM pg_attrdef WHERE adrelid = c.oid
                UNION ALL SELECT xmin::text FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1)))
        FROM pg_class AS c WHERE c.oid = partition);
END
$$;

-- Whether anything depends on the partition that a copy would not get, or ATTACH not give it.
CREATE OR REPLACE FUNCTION retention._has_parts_not_copied(partition oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
SET jit = off
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_depend AS d
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = partition AND NOT CASE d.classid::regclass::text
            WHEN 'pg_class' THEN d.objid = partition OR EXISTS (
                SELECT FROM pg_index AS i WHERE i.indexrelid = d.objid AND i.indisvalid
                UNION ALL SELECT FROM pg_class AS c WHERE c.oid = d.objid AND c.relkind = 't')
            WHEN 'pg_constraint' THEN (
                SELECT k.conrelid = partition AND k.confrelid <> partition AND (k.convalidated OR k.contype = 'f')
                FROM pg_constraint AS k WHERE k.oid = d.objid)
            -- Guards put their own triggers on a new partition.
            WHEN 'pg_trigger' THEN (
                SELECT g.tgisinternal OR f.pronamespace = 'retention'::regnamespace
                    OR (g.tgenabled = (SELECT p.tgenabled FROM pg_trigger AS p WHERE p.oid = g.tgparentid)) IS TRUE
                FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid WHERE g.oid = d.objid)
            ELSE d.classid = ANY ('{pg_type, pg_attrdef, pg_policy}'::regclass[])
        END
    ) OR EXISTS (
        SELECT FROM pg_class AS c JOIN pg_type AS t ON t.oid = c.reltype
        JOIN pg_depend AS d ON d.refclassid = t.tableoid AND d.refobjid IN (t.oid, t.typarray) AND d.deptype = 'n'
        WHERE c.oid = partition
    ) OR EXISTS (SELECT FROM pg_seclabel AS s WHERE s.objoid = partition AND s.classoid = 'pg_class'::regclass);
END
$$;

-- Whether a copy can take the partition's place with nothing lost, and nobody misled.
CREATE OR REPLACE FUNCTION retention._can_be_replaced(partition oid)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    -- ATTACH reads the whole default partition while the parent is locked.
    most_default_blocks constant integer := 2048;
    default_partition constant oid := (
        SELECT p.partdefid FROM pg_partitioned_table AS p WHERE p.partrelid = retention._parent_of(partition));
BEGIN
    RETURN (SELECT c.relkind = 'r' FROM pg_class AS c WHERE c.oid = partition)
        AND NOT retention._is_chunk(partition)
        AND NOT retention._has_delete_trigger(ARRAY[partition])
        AND NOT retention._has_parts_not_copied(partition)
        AND NOT retention._is_declared_on(ARRAY[partition])
        AND NOT EXISTS (SELECT FROM retention._policy AS p WHERE p.target_oid = partition)
        -- Subscribers would keep the rows that go, and might get the others twice.
        AND NOT EXISTS (SELECT FROM retention._publications(ARRAY[partition]))
        AND NOT EXISTS (
            SELECT FROM pg_replication_slots AS s WHERE s.database = current_database() AND s.plugin <> 'pgoutput')
        AND NOT EXISTS (SELECT FROM pg_subscription_rel AS s WHERE s.srrelid = partition)
        AND retention._total_blocks(default_partition) <= most_default_blocks;
END
$$;
