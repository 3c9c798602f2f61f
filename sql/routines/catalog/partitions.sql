-- Catalog facts about a partition policy's table. None of these waits for a lock on a partition.
--
-- The catalog's statistics lag behind thousands of new partitions, so look-ups that are repeated for
-- each partition are held to their indexes.

-- One that has just been dropped gets a name that no table has, so statements fail as undefined_table.
CREATE OR REPLACE FUNCTION retention._partition_name(relation oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce((pg_identify_object('pg_class'::regclass, relation, 0)).identity, 'retention.dropped_' || relation)
$$;

-- The column by whose ranges a table is partitioned; NULL if it is partitioned otherwise, or not at all.
CREATE OR REPLACE FUNCTION retention._range_key(relation oid)
RETURNS name
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN (
        SELECT a.attname FROM pg_partitioned_table AS p
        JOIN pg_attribute AS a ON a.attrelid = p.partrelid AND a.attnum = p.partattrs[0]
        WHERE p.partrelid = relation AND p.partstrat = 'r' AND p.partnatts = 1);
END
$$;

-- How the policy's table is partitioned: r, l or h. NULL if it is gone, or has a key that does not tell the time.
CREATE OR REPLACE FUNCTION retention._partition_strategy(policy retention._policy)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._is_hypertable(to_regclass(policy.target)) THEN
        RETURN CASE WHEN to_regclass(policy.target) = policy.target_oid OR NOT retention._oids_are_ours() THEN 'r' END;
    END IF;
    RETURN (
        SELECT p.partstrat::text FROM pg_partitioned_table AS p
        WHERE p.partrelid = to_regclass(policy.target) AND (p.partstrat <> 'r' OR p.partnatts = 1)
            AND (p.partrelid = policy.target_oid OR NOT retention._oids_are_ours()));
END
$$;

-- The real bounds of the partitions of one table that is partitioned by time. The planner's LayoutFacts.
CREATE OR REPLACE FUNCTION retention._range_layout(policy retention._policy, parent oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'policy', policy.name,
            'oid', parent::bigint,
            'name', coalesce(retention._partition_name(parent), policy.target),
            'kind', coalesce(policy.compiled ->> 'clock_unit', (
                SELECT typname FROM pg_type WHERE oid = (policy.compiled #>> '{clock,type}')::regtype)),
            'time_zone', coalesce(policy.compiled ->> 'time_zone', 'UTC'),
            'every', policy.compiled -> 'every',
            'premake', policy.compiled -> 'premake',
            'exact', (policy.compiled -> 'exact')::boolean IS TRUE,
            'oids', array_agg(i.inhrelid::bigint),
            -- Given the table as well, pg_get_expr would lock it.
            'bounds', array_agg((SELECT pg_get_expr(c.relpartbound, 0) FROM pg_class AS c WHERE c.oid = i.inhrelid)),
            'tenants', NULL,
            'undivided', NULL,
            'grows_by_itself', false) || retention._chunk_layout(parent)
        FROM pg_inherits AS i WHERE i.inhparent = parent);
END
$$;

-- The layout of the policy's table, or of each tenant where it is partitioned by list or hash. NULL if it is gone.
CREATE OR REPLACE FUNCTION retention._partition_layout(policy retention._policy)
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    strategy constant text := retention._partition_strategy(policy);
BEGIN
    IF strategy IS NULL THEN
        RETURN NULL;
    ELSIF strategy = 'r' THEN
        RETURN retention._range_layout(policy, to_regclass(policy.target));
    END IF;
    RETURN retention._range_layout(policy, NULL) || (
        SELECT jsonb_build_object(
            'tenants', coalesce(
                jsonb_agg(retention._range_layout(policy, t.rel) ORDER BY t.rel) FILTER (WHERE t.is_by_time), '[]'),
            'undivided', array_agg(t.rel::bigint ORDER BY t.rel) FILTER (WHERE t.is_by_time IS NOT TRUE))
        FROM (
            SELECT i.inhrelid, retention._range_key(i.inhrelid) = policy.compiled #>> '{clock,column}'
            FROM pg_inherits AS i WHERE i.inhparent = to_regclass(policy.target) AND NOT i.inhdetachpending
            OFFSET 0) AS t (rel, is_by_time));
END
$$;

CREATE OR REPLACE FUNCTION retention._assert_rotatable(policy retention._policy)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    parent constant oid := to_regclass(policy.target);
    foreign_table oid;
BEGIN
    IF retention._partition_strategy(policy) IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s of policy "%s" was dropped, renamed or replaced', policy.target, policy.name),
            HINT = 'Declare the policy again, or call retention.drop_policy().';
    END IF;
    SELECT f.ftrelid INTO foreign_table
    FROM pg_foreign_table AS f
    WHERE parent IN (SELECT pg_partition_ancestors(f.ftrelid)) OR parent = retention._parent_of(f.ftrelid);
    IF FOUND THEN
        RAISE feature_not_supported USING
            MESSAGE = format('partition %s is a foreign table', retention._partition_name(foreign_table)),
            DETAIL = 'Its changes would not commit together with the audit.',
            HINT = 'Detach it.';
    END IF;
END
$$;

-- As _partition_layout, for work that cannot go on without the table.
CREATE OR REPLACE FUNCTION retention._required_layout(policy retention._policy)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM retention._assert_rotatable(policy);
    RETURN retention._partition_layout(policy);
END
$$;

-- These tables and all partitions below them, a level at a time. pg_partition_tree would lock them.
CREATE OR REPLACE FUNCTION retention._partition_tree(VARIADIC tables oid[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    lowest oid[] := tables;
BEGIN
    WHILE lowest <> '{}' LOOP
        lowest := ARRAY(SELECT i.inhrelid FROM pg_inherits AS i WHERE i.inhparent = ANY (lowest));
        tables := tables || lowest;
    END LOOP;
    RETURN tables;
END
$$;

-- Whether deleting from these tables runs code of the user's. The triggers of guard() only refuse.
CREATE OR REPLACE FUNCTION retention._has_delete_trigger(relations oid[])
RETURNS boolean
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_trigger AS t
        WHERE t.tgrelid = ANY (relations) AND NOT t.tgisinternal AND t.tgenabled IN ('O', 'A') AND t.tgtype & 8 <> 0
            AND (SELECT f.pronamespace FROM pg_proc AS f WHERE f.oid = t.tgfoid) <> 'retention'::regnamespace);
END
$$;

CREATE OR REPLACE FUNCTION retention._parent_of(partition oid)
RETURNS oid
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN (SELECT i.inhparent FROM pg_inherits AS i WHERE i.inhrelid = partition LIMIT 1);
END
$$;

-- The length of each table of a partition that is not empty. This one and the next do wait for a lock.
CREATE OR REPLACE FUNCTION retention._partition_blocks(partition oid)
RETURNS bigint[]
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._is_sharded(partition) THEN
        RETURN retention._sharded_blocks(partition);
    END IF;
    RETURN ARRAY(
        SELECT bytes / current_setting('block_size')::integer
        FROM unnest(retention._partition_tree(partition)) AS t (relation), pg_relation_size(t.relation) AS bytes
        WHERE bytes > 0) || retention._compressed_blocks(ARRAY[partition]);
END
$$;

CREATE OR REPLACE FUNCTION retention._total_blocks(partition oid)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (SELECT coalesce(sum(b), 0) FROM unnest(retention._partition_blocks(partition)) AS b);
END
$$;
