-- What the planner needs to know of tables, columns and keys.

-- The type under any domain, and the schema of its operators.
CREATE OR REPLACE FUNCTION retention._type_facts(type_oid oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    base oid;
    is_required boolean;
BEGIN
    -- No built-in type is a domain worth looking under, and most columns have one.
    IF type_oid < 10000 THEN
        RETURN jsonb_build_object('type', format_type(type_oid, -1), 'operators', 'pg_catalog');
    END IF;
    SELECT t.typbasetype, t.typnotnull INTO base, is_required FROM pg_type AS t WHERE t.oid = type_oid;
    IF base <> 0 THEN
        RETURN retention._type_facts(base) || CASE WHEN is_required THEN jsonb '{"not_null": true}' ELSE '{}' END;
    END IF;
    RETURN jsonb_build_object('type', format_type(type_oid, -1), 'operators', coalesce((
        -- Anyone can create an operator, but only a superuser an operator class.
        SELECT o.oprnamespace::regnamespace::text
        FROM pg_opclass AS c JOIN pg_amop AS m ON m.amopfamily = c.opcfamily JOIN pg_operator AS o ON o.oid = m.amopopr
        WHERE c.opcintype = type_oid AND c.opcdefault
            AND o.oprname = '=' AND o.oprleft = type_oid AND o.oprright = type_oid
        ORDER BY c.opcmethod LIMIT 1
    ), 'pg_catalog'));
END
$$;

CREATE OR REPLACE FUNCTION retention._table_facts(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET jit = off
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
AS $$
DECLARE
    unsupported constant jsonb := retention._unsupported_storage(tables);
    placements constant jsonb := CASE WHEN retention._has_citus() THEN retention._placements(tables) END;
    facts jsonb;
BEGIN
    facts := (
        SELECT coalesce(jsonb_agg(jsonb_build_object(
            'oid', c.oid::bigint, 'name', c.oid::regclass::text, 'kind', c.relkind,
            'unsupported', CASE WHEN placements -> c.oid::text IS NULL THEN unsupported -> c.oid::text END,
            'placement', placements -> c.oid::text, 'is_hypertable', false,
            'root', retention._root(c.oid)::bigint,
            'parents', ARRAY(
                SELECT i.inhparent::bigint FROM pg_inherits AS i WHERE i.inhrelid = c.oid ORDER BY i.inhseqno),
            'rules', ARRAY(
                SELECT CASE r.ev_type WHEN '2' THEN 'UPDATE' ELSE 'DELETE' END FROM pg_rewrite AS r
                WHERE c.relhasrules AND r.ev_class = c.oid AND r.ev_type IN ('2', '4') ORDER BY 1),
            -- ROW, BEFORE and DELETE are bits 1, 2 and 8.
            'can_veto', c.relhastriggers AND (
                SELECT count(*) > 0 FROM pg_trigger AS g WHERE g.tgrelid = c.oid AND g.tgtype & 11 = 11),
            'has_triggers', c.relhastriggers AND (
                SELECT count(*) > 0 FROM pg_trigger AS g WHERE g.tgrelid = c.oid AND NOT g.tgisinternal
                    -- A guard only ever refuses.
                    AND g.tgfoid <> to_regproc('retention._guard')),
            'primary_key', CASE WHEN NOT c.relispartition THEN coalesce((
                SELECT retention._column_names(c.oid, k.conkey) FROM pg_constraint AS k
                WHERE k.conrelid = c.oid AND k.contype = 'p'), '{}') END,
            'columns', CASE WHEN NOT c.relispartition THEN ARRAY(
                SELECT jsonb_build_object(
                    'name', a.attname, 'declared_type', format_type(a.atttypid, a.atttypmod), 'not_null', a.attnotnull,
                    'generated', a.attgenerated <> '' OR a.attidentity = 'a',
                    'sources', CASE WHEN a.attgenerated <> '' THEN retention._sources_of(c.oid, a.attnum) END,
                    'collation', CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation::text END,
                    'nondeterministic', a.attcollation NOT IN (0, 100) AND NOT (
                        SELECT l.collisdeterministic FROM pg_collation AS l WHERE l.oid = a.attcollation)
                ) || retention._type_facts(a.atttypid)
                FROM pg_attribute AS a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                ORDER BY a.attnum) END
        ) ORDER BY c.oid), '[]')
        FROM pg_class AS c WHERE c.oid = ANY (tables) AND c.relkind IN ('r', 'p', 'f'));
    RETURN CASE WHEN retention._has_timescale() THEN retention._with_hypertables(facts) ELSE facts END;
END
$$;

CREATE OR REPLACE FUNCTION retention._column_names(rel oid, numbers smallint[])
RETURNS text[]
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT a.attname::text FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attnum = n.number)
        FROM unnest(numbers) WITH ORDINALITY AS n (number, place) ORDER BY n.place);
END
$$;

-- The columns that a generated column is computed from.
CREATE OR REPLACE FUNCTION retention._sources_of(rel oid, generated smallint)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN retention._column_names(rel, ARRAY(
        SELECT d.refobjsubid::smallint FROM pg_attrdef AS e
        JOIN pg_depend AS d ON d.classid = 'pg_attrdef'::regclass AND d.objid = e.oid
        WHERE e.adrelid = rel AND e.adnum = generated AND d.refobjid = rel AND d.refobjsubid NOT IN (0, generated)
        ORDER BY 1));
END
$$;

-- The columns that decide whether a row belongs in a partition. Each depends internally on its table.
CREATE OR REPLACE FUNCTION retention._routing_columns(partition oid)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(retention._column_names(above.relid, ARRAY(
            SELECT d.objsubid::smallint FROM pg_depend AS d
            WHERE d.classid = 'pg_class'::regclass AND d.objid = above.relid AND d.objsubid > 0 AND d.deptype = 'i')))
        FROM pg_partition_ancestors(partition) AS above WHERE above.relid <> partition ORDER BY 1);
END
$$;

-- The columns that a SET NULL or SET DEFAULT key writes. One partition can require what its parent does not.
CREATE OR REPLACE FUNCTION retention._unset_facts(child oid, numbers smallint[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    -- A key does not extend to tables that merely inherit.
    members constant oid[] := CASE WHEN pg_partition_root(child) IS NULL THEN ARRAY[child]
                                   ELSE retention._partition_tree(child) END;
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object(
            'name', a.attname,
            'required', (
                SELECT bool_or((
                    SELECT x.attnotnull FROM pg_attribute AS x WHERE x.attrelid = m.oid AND x.attname = a.attname))
                FROM unnest(members) AS m (oid)),
            'default', coalesce(
                (SELECT pg_get_expr(d.adbin, 0) FROM pg_attrdef AS d WHERE d.adrelid = child AND d.adnum = a.attnum),
                (SELECT pg_get_expr(y.typdefaultbin, 0) FROM pg_type AS y WHERE y.oid = a.atttypid))
        ) ORDER BY a.attnum)
        FROM pg_attribute AS a WHERE a.attrelid = child AND a.attnum = ANY (numbers));
END
$$;

-- No, if the key is NOT ENFORCED, or its trigger is disabled on its parent or on a partition of that.
CREATE OR REPLACE FUNCTION retention._key_acts(key oid, parent oid, child oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    -- Bit 8 is DELETE.
    IF NOT EXISTS (
        SELECT FROM pg_trigger AS g WHERE g.tgconstraint = key AND g.tgtype & 8 = 8 AND g.tgenabled IN ('O', 'A')
    ) THEN
        RETURN false;
    ELSIF pg_partition_root(parent) IS NULL THEN
        RETURN true;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM pg_trigger AS g
        WHERE g.tgconstrrelid = child AND g.tgtype & 8 = 8 AND g.tgenabled NOT IN ('O', 'A')
            AND parent IN (SELECT pg_partition_ancestors(g.tgrelid)));
END
$$;

CREATE OR REPLACE FUNCTION retention._key_facts(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    btree constant oid := 403;
BEGIN
    -- The query below is slow to plan, and many tables that expire have no children.
    IF NOT EXISTS (SELECT FROM pg_constraint AS k WHERE k.contype = 'f' AND k.confrelid = ANY (tables)) THEN
        RETURN '[]';
    END IF;
    RETURN (
        SELECT coalesce(jsonb_agg(jsonb_build_object(
            'name', k.conname, 'parent', k.confrelid::bigint, 'child', k.conrelid::bigint, 'on_delete', k.confdeltype,
            'parent_columns', retention._column_names(k.confrelid, k.confkey),
            'child_columns', retention._column_names(k.conrelid, k.conkey),
            'routing_columns', CASE WHEN pg_partition_root(k.confrelid) <> k.confrelid
                THEN retention._routing_columns(k.confrelid) ELSE '{}' END,
            'link_action', meant.link_action, 'link_author', meant.link_author, 'owns', meant.owns,
            'unset', CASE WHEN k.confdeltype IN ('n', 'd') OR meant.link_action = 'set_null'
                THEN retention._unset_facts(k.conrelid, coalesce(k.confdelsetcols, k.conkey)) END,
            'acts', retention._key_acts(k.oid, k.confrelid, k.conrelid),
            -- A partitioned table is taken to be indexed, since its partitions may be one by one.
            'indexed', pg_partition_root(k.conrelid) IS NOT NULL OR EXISTS (
                SELECT FROM pg_index AS i WHERE i.indrelid = k.conrelid AND i.indkey[0] = ANY (k.conkey)),
            'sorted', EXISTS (
                SELECT FROM pg_index AS i
                WHERE i.indrelid = k.conrelid AND ARRAY[i.indkey[0]] = k.conkey AND i.indisvalid AND i.indpred IS NULL
                    AND (SELECT c.relam FROM pg_class AS c WHERE c.oid = i.indexrelid) = btree),
            'operand_types', ARRAY(
                SELECT (SELECT format_type(o.oprleft, -1) FROM pg_operator AS o
                        WHERE o.oid = e.operator AND o.oprleft = o.oprright)
                FROM unnest(k.conpfeqop) WITH ORDINALITY AS e (operator, place) ORDER BY e.place),
            'operators', ARRAY(
                SELECT (SELECT CASE WHEN o.oprnamespace = 'pg_catalog'::regnamespace THEN o.oprname::text
                               ELSE format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname) END
                        FROM pg_operator AS o WHERE o.oid = e.operator)
                FROM unnest(k.conpfeqop) WITH ORDINALITY AS e (operator, place) ORDER BY e.place)
        ) ORDER BY k.conname, k.oid), '[]')
        FROM retention._keys(tables) AS meant, LATERAL (
            SELECT * FROM pg_constraint WHERE oid = meant.key OFFSET 0) AS k);
END
$$;

-- How large a table and its partitions are. `files` changes when rows get new places, as in VACUUM FULL.
CREATE OR REPLACE FUNCTION retention._extent(rel oid)
RETURNS jsonb
LANGUAGE plpgsql
SET jit = off
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
AS $$
DECLARE
    members constant oid[] := retention._with_descendants(ARRAY[rel]);
    extent jsonb;
BEGIN
    IF retention._is_sharded(rel) THEN
        RETURN retention._sharded_extent(rel);
    END IF;
    extent := (
        WITH leaf AS MATERIALIZED (
            SELECT c.oid, c.relfilenode,
                coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::integer AS blocks,
                -- Without statistics, guess narrow rows.
                CASE WHEN c.relpages > 0 AND c.reltuples > 0 THEN c.reltuples / c.relpages ELSE 100 END AS density
            FROM pg_class AS c WHERE c.oid = ANY (members) AND c.relkind = 'r'
        )
        SELECT jsonb_build_object(
            'tables', coalesce(array_agg(oid::bigint), '{}'),
            'files', md5(coalesce(string_agg(relfilenode::text, ',' ORDER BY oid) FILTER (WHERE blocks > 0), '')),
            'blocks', coalesce(array_agg(blocks), '{}'),
            'rows', coalesce(sum(blocks * density), 0),
            'rows_per_block', greatest(sum(blocks * density) / nullif(sum(blocks), 0), 10))
        FROM leaf);
    RETURN CASE WHEN retention._has_timescale() THEN retention._with_compressed_rows(extent) ELSE extent END;
END
$$;

-- The relations on which another session has, or waits for, one of these locks.
CREATE OR REPLACE FUNCTION retention._locked_by_others(modes text[])
RETURNS oid[]
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT l.relation FROM pg_locks AS l
        WHERE l.locktype = 'relation' AND l.mode = ANY (modes) AND l.pid IS DISTINCT FROM pg_backend_pid()
            AND l.database = (SELECT d.oid FROM pg_database AS d WHERE d.datname = current_database()));
END
$$;
