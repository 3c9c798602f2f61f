-- Giving back the disk of a partition whose rows were deleted in batches. CLUSTER keeps the table, with all that
-- depends on it, and every row that any snapshot can see. It also shuts everyone out, so it must be brief.

-- Whether a snapshot may still see the rows that the policy's last runs deleted. CLUSTER would copy them all.
CREATE OR REPLACE FUNCTION retention._may_see_deleted_rows(rule retention._policy, relation oid)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    name constant text := retention._partition_name(relation);
    last_batch constant integer := (
        SELECT min(age(a.xmin)) FROM retention._audit AS a
        WHERE a.partition = name AND a.run_id = ANY (ARRAY(
            SELECT s.run_id FROM retention._stage AS s WHERE s.policy = rule.name ORDER BY s.run_id DESC LIMIT 10)));
BEGIN
    RETURN retention._has_snapshot_before(last_batch);
END
$$;

-- The index to go by: the one that the table is clustered on, or else the smallest that will do.
CREATE OR REPLACE FUNCTION retention._index_to_cluster_on(leaf oid, OUT name name, OUT was_clustered boolean)
LANGUAGE sql STABLE
AS $$
    SELECT c.relname, i.indisclustered FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
    WHERE i.indrelid = leaf AND i.indisvalid AND i.indpred IS NULL
        AND (i.indisclustered OR c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree'))
    ORDER BY i.indisclustered DESC, c.relpages, c.oid LIMIT 1
$$;

-- Whether a vacuum has left few rows and few index entries, so that an index finds the rows without a scan.
CREATE OR REPLACE FUNCTION retention._is_vacuumed_to_few(leaf oid)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT c.relallvisible >= 0.9 * retention._total_blocks(leaf) AND c.reltuples >= 0
        AND c.reltuples + pg_stat_get_dead_tuples(leaf) + pg_stat_get_ins_since_vacuum(leaf) < 100000
    FROM pg_class AS c WHERE c.oid = leaf
$$;

CREATE OR REPLACE FUNCTION retention._rewrite_leaf(
    run retention._run, policy retention._policy, partition oid, leaf oid
)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
SET enable_sort = on
AS $$
DECLARE
    -- Writing so many bytes, or scanning so many blocks, takes a few tenths of a second.
    most_bytes constant bigint := 16 * 1024 * 1024;
    most_scanned constant bigint := 16384;
    name constant text := retention._partition_name(leaf);
    blocks constant bigint := retention._total_blocks(leaf);
    is_vacuumed constant boolean := retention._is_vacuumed_to_few(leaf);
    own record;
    interim constant text := retention._copy_name(run, leaf);
    fill jsonb;
BEGIN
    SELECT * INTO own FROM retention._index_to_cluster_on(leaf);
    -- Empty blocks are scanned much faster.
    IF blocks > (CASE WHEN NOT is_vacuumed THEN most_scanned WHEN own.name IS NULL THEN 8 * most_scanned END) THEN
        RETURN;
    END IF;
    fill := retention._ask('shrink.fill_query',
        jsonb_build_object('facts', retention._facts(policy, run.terms, leaf)));
    IF (fill -> 'is_held')::boolean OR NOT retention._are_few(run, fill, leaf, most_bytes) THEN
        RETURN;
    ELSIF retention._may_see_deleted_rows(policy, partition) THEN
        RAISE SQLSTATE '72000'; -- snapshot_too_old
    END IF;
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    -- Without a sort, CLUSTER reads through the index.
    PERFORM set_config('enable_sort', (NOT is_vacuumed)::text, true);
    PERFORM retention._execute(NULL::text, retention._partition_context(policy), concat(
        format('LOCK TABLE %s; ', name),
        CASE WHEN own.name IS NULL THEN format('CREATE INDEX %I ON %s ((true)); ', interim, name) END,
        format('CLUSTER %s USING %I', name, coalesce(own.name, interim)),
        CASE WHEN own.name IS NULL
            THEN format('; DROP INDEX %s.%I',
                (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = leaf), interim)
            WHEN NOT own.was_clustered THEN format('; ALTER TABLE %s SET WITHOUT CLUSTER', name) END
    ), returns_rows => false);
END
$$;

-- Rewrites those tables of a partition that are mostly free space. Each stays locked until the commit, so
-- after a while the rest are left to the next purge.
CREATE OR REPLACE FUNCTION retention._rewrite_partition(run retention._run, policy retention._policy, partition oid)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    leaf oid;
    file oid;
BEGIN
    FOR leaf, file IN
        SELECT c.oid, c.relfilenode FROM pg_class AS c
        WHERE c.oid = ANY (retention._partition_tree(partition)) AND c.relkind = 'r'
            AND NOT retention._has_long_snapshot()
    LOOP
        PERFORM retention._rewrite_leaf(run, policy, partition, leaf) WHERE retention._is_large(leaf);
        EXIT WHEN pg_relation_filenode(leaf) <> file AND retention._has_run_long(moment);
    END LOOP;
END
$$;
