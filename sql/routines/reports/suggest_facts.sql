-- What the catalog and the declarations tell the planner's suggest folder. No row of a table is read here.

-- The columns and the unique indexes of these tables.
CREATE OR REPLACE FUNCTION retention._described_tables(tables oid[])
RETURNS jsonb
LANGUAGE sql STABLE
SET jit = off
AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'oid', c.oid::bigint, 'name', c.oid::regclass::text, 'schema', n.nspname, 'bare_name', c.relname,
        'partition_key', coalesce(array_remove(retention._column_names(c.oid, p.partattrs::smallint[]), NULL), '{}'),
        'is_range_partitioned', p.partstrat IS NOT DISTINCT FROM 'r' AND p.partnatts = 1,
        'unique', ARRAY(
            SELECT to_jsonb(retention._column_names(c.oid, (i.indkey::smallint[])[:i.indnkeyatts - 1]))
            FROM pg_index AS i
            WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indexprs IS NULL AND i.indpred IS NULL
            ORDER BY i.indisprimary DESC, i.indexrelid),
        'columns', ARRAY(
            SELECT jsonb_build_object(
                'name', a.attname, 'type', t.facts -> 'type', 'operators', t.facts -> 'operators',
                'collation', CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation::text END,
                'not_null', a.attnotnull, 'has_default', a.atthasdef OR a.attidentity <> '',
                'is_generated', a.attgenerated <> '', 'is_indexed', a.attnum = ANY (indexed.numbers),
                'labels', CASE WHEN a.atttypid >= 10000 THEN (
                    SELECT jsonb_agg(e.enumlabel) FROM pg_enum AS e WHERE e.enumtypid = a.atttypid) END,
                -- Printing a constraint would wait for a lock on its table.
                'checks', CASE WHEN c.relchecks > 0 AND c.oid <> ALL (locked.oids) THEN (
                    SELECT string_agg(pg_get_constraintdef(k.oid), ' ') FROM pg_constraint AS k
                    WHERE k.conrelid = c.oid AND k.contype = 'c' AND k.conkey = ARRAY[a.attnum]) END)
            FROM pg_attribute AS a, retention._type_facts(a.atttypid) AS t (facts)
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
            ORDER BY a.attnum)
    ) ORDER BY c.oid), '[]')
    FROM retention._locked_by_others('{AccessExclusiveLock}') AS locked (oids)
    CROSS JOIN pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
    LEFT JOIN pg_partitioned_table AS p ON p.partrelid = c.oid
    CROSS JOIN LATERAL (
        SELECT ARRAY(SELECT i.indkey[0] FROM pg_index AS i WHERE i.indrelid = c.oid AND i.indisvalid) OFFSET 0
    ) AS indexed (numbers)
    WHERE c.oid IN (SELECT unnest(tables))
$$;

-- The column of each table that most likely says how old a row is.
CREATE OR REPLACE FUNCTION retention._likely_clocks(tables oid[])
RETURNS TABLE (rel oid, clock text)
LANGUAGE sql
AS $$
    SELECT * FROM jsonb_to_recordset(retention._ask(
        'inventory.likely_clocks', jsonb_build_object('tables', retention._described_tables(tables))
    )) AS found (rel oid, clock text)
$$;

-- Each table's size, with its partitions and the tables that inherit from it. It waits for no lock.
-- Without `with_indexes`, `bytes` are those of the rows' own files, which are much quicker to measure.
CREATE OR REPLACE FUNCTION retention._table_sizes(tables oid[], with_indexes boolean)
RETURNS jsonb
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    locked constant oid[] := retention._locked_by_others('{AccessExclusiveLock}');
    block_size constant integer := current_setting('block_size');
BEGIN
    RETURN (
        WITH member AS MATERIALIZED (
            SELECT t.oid AS top, m.oid FROM unnest(tables) AS t (oid), unnest(retention._family(t.oid)) AS m (oid)
        ), unsupported AS MATERIALIZED (
            SELECT u.key::oid AS oid, u.value AS reason
            FROM jsonb_each_text(retention._unsupported_storage(ARRAY(SELECT m.oid FROM member AS m))) AS u
        )
        SELECT coalesce(jsonb_agg(s), '[]') FROM (
            SELECT m.top::bigint AS oid,
                coalesce((SELECT sum(s.row_count) FROM retention._sharded_sizes(ARRAY[m.top]) AS s),
                    sum(retention._estimated_rows(c.oid, c.reltuples)) FILTER (WHERE c.relkind = 'r'), 0) AS rows,
                coalesce(sum(own.blocks), 0) AS blocks,
                coalesce(sum(CASE WHEN with_indexes THEN retention._bytes_without_waiting(c.oid, locked)
                    ELSE own.blocks * block_size END), 0) AS bytes,
                max(CASE WHEN m.oid = m.top THEN u.reason ELSE 'has a part that ' || u.reason END) AS unsupported
            FROM member AS m JOIN pg_class AS c ON c.oid = m.oid LEFT JOIN unsupported AS u ON u.oid = m.oid,
                LATERAL (SELECT CASE WHEN c.oid = ANY (locked) THEN greatest(c.relpages, 1)
                    -- Most partitions are old, and are as large as when they were analyzed.
                    WHEN c.relispartition AND NOT with_indexes AND pg_stat_get_mod_since_analyze(c.oid) < c.reltuples
                        THEN c.relpages
                    ELSE pg_relation_size(c.oid) / block_size END OFFSET 0) AS own (blocks)
            GROUP BY m.top) AS s);
END
$$;

CREATE OR REPLACE FUNCTION retention._schema_facts(with_indexes boolean DEFAULT true)
RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    -- An extension looks after its own tables.
    tables constant oid[] := ARRAY(
        SELECT c.oid FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_|^_timescaledb_|^retention_citus$' AND n.nspname NOT IN ('information_schema', 'retention')
            AND NOT EXISTS (SELECT FROM pg_inherits AS i WHERE i.inhrelid = c.oid)
            AND c.oid NOT IN (SELECT t.archive FROM retention._archive_tables() AS t)
            AND NOT EXISTS (
                SELECT FROM pg_depend AS d WHERE d.classid = c.tableoid AND d.objid = c.oid AND d.deptype = 'e'));
BEGIN
    RETURN jsonb_build_object(
        'now', retention._microseconds(now()),
        'tables', retention._described_tables(tables),
        'sizes', retention._table_sizes(tables, with_indexes),
        'keys', ARRAY(
            SELECT jsonb_build_object(
                'name', c.conname, 'parent', retention._root(k.parent)::bigint,
                'child', retention._root(k.child)::bigint, 'on_delete', k.on_delete, 'link_action', k.link_action,
                'owns', k.owns, 'parent_columns', retention._column_names(k.parent, c.confkey),
                'child_columns', retention._column_names(k.child, c.conkey))
            FROM retention._keys() AS k JOIN pg_constraint AS c ON c.oid = k.key ORDER BY c.conname, c.oid),
        'policies', ARRAY(
            SELECT jsonb_build_object(
                'name', p.name, 'type', p.type, 'author', p.author,
                'table', retention._root(to_regclass(p.target))::bigint)
            FROM retention._policy AS p ORDER BY p.name),
        'subjects', ARRAY(
            SELECT jsonb_build_object(
                'table', retention._root(to_regclass(s.target))::bigint, 'kind', s.kind, 'id', s.id,
                'column', CASE WHEN s.declared THEN d.compiled ->> 'column' ELSE s.id END,
                'audit', s.audit, 'author', s.author, 'is_declared', s.declared)
            FROM retention._subjects() AS s LEFT JOIN retention._subject AS d ON d.position = s.position
            ORDER BY s.position, s.target, s.id),
        'matches', ARRAY(
            SELECT jsonb_build_object(
                'parent', retention._root(to_regclass(l.parent))::bigint,
                'child', retention._root(to_regclass(l.child))::bigint, 'action', l.action)
            FROM retention._link AS l WHERE l.match IS NOT NULL));
END
$$;
