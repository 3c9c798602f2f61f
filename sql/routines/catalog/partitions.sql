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

-- The real bounds of every partition; NULL if the policy's table is gone.
CREATE OR REPLACE FUNCTION retention._partition_layout(policy retention._policy)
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
            'name', policy.target,
            'kind', coalesce(policy.compiled ->> 'clock_unit', (
                SELECT typname FROM pg_type WHERE oid = (policy.compiled #>> '{clock,type}')::regtype)),
            'time_zone', coalesce(policy.compiled ->> 'time_zone', 'UTC'),
            'every', policy.compiled -> 'every',
            'premake', policy.compiled -> 'premake',
            'exact', (policy.compiled -> 'exact')::boolean IS TRUE,
            'oids', children.oids,
            'bounds', children.bounds)
        FROM pg_partitioned_table AS p
        CROSS JOIN LATERAL (
            SELECT array_agg(i.inhrelid::bigint) AS oids,
                -- Given the table as well, pg_get_expr would lock it.
                array_agg((SELECT pg_get_expr(c.relpartbound, 0) FROM pg_class AS c WHERE c.oid = i.inhrelid)) AS bounds
            FROM pg_inherits AS i
            WHERE i.inhparent = p.partrelid) AS children
        WHERE p.partrelid = to_regclass(policy.target) AND p.partstrat = 'r' AND p.partnatts = 1
            AND (p.partrelid = policy.target_oid OR NOT retention._oids_are_ours()));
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
    IF NOT EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = parent AND partstrat = 'r' AND partnatts = 1)
        OR (parent <> policy.target_oid AND retention._oids_are_ours()) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s of policy "%s" was dropped, renamed or replaced', policy.target, policy.name),
            HINT = 'Declare the policy again, or call retention.drop_policy().';
    END IF;
    SELECT f.ftrelid INTO foreign_table
    FROM pg_foreign_table AS f
    WHERE parent IN (SELECT pg_partition_ancestors(f.ftrelid));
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

-- A table and all partitions below it. pg_partition_tree would lock them.
CREATE OR REPLACE FUNCTION retention._partition_tree(top oid)
RETURNS oid[]
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE tree (relation) AS (
            SELECT top
            UNION ALL
            SELECT i.inhrelid FROM tree, LATERAL (
                SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.relation OFFSET 0) AS i)
        SELECT relation FROM tree);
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
LANGUAGE sql STABLE
SET enable_seqscan = off
SET jit = off
AS $$ SELECT i.inhparent FROM pg_inherits AS i WHERE i.inhrelid = partition $$;

-- The length of each table of a partition that is not empty. This one and the next do wait for a lock.
CREATE OR REPLACE FUNCTION retention._partition_blocks(partition oid)
RETURNS bigint[]
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN ARRAY(
        SELECT bytes / current_setting('block_size')::integer
        FROM unnest(retention._partition_tree(partition)) AS t (relation), pg_relation_size(t.relation) AS bytes
        WHERE bytes > 0);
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
