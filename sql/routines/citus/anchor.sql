-- Citus carries a statement to a worker within our transaction only if the statement is on a distributed table.
-- The anchor, retention_citus.anchor, is such a table. It has shards on every node, a row in each, and no data.
-- It has a schema of its own, since an update of the extension cannot touch a distributed table.

-- Its triggers would run with our rights, so a table of that name counts only in a superuser's schema.
CREATE OR REPLACE FUNCTION retention._anchor()
RETURNS regclass
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_namespace AS n JOIN pg_roles AS r ON r.oid = n.nspowner
        WHERE n.nspname = 'retention_citus' AND NOT r.rolsuper
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "retention_citus" belongs to a role that is no superuser', HINT = 'Rename that schema.';
    END IF;
    RETURN to_regclass('retention_citus.anchor');
END
$$;

-- For each node, the key of a row that is on it, and of a second one if it has one. Nothing if there is no anchor.
CREATE OR REPLACE FUNCTION retention._anchor_keys()
RETURNS TABLE (node integer, key integer, spare integer)
LANGUAGE plpgsql
AS $$
DECLARE
    anchor constant regclass := retention._anchor();
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN QUERY
    SELECT p.groupid, min(k.key), max(k.key)
    FROM unnest(obj_description(anchor, 'pg_class')::text[]::integer[]) AS k (key)
    JOIN pg_dist_placement AS p ON p.shardid = get_shard_id_for_distribution_column(anchor, k.key::oid)
    WHERE retention._is_sharded(anchor) GROUP BY p.groupid;
END
$$;

-- Makes the anchor anew, with two shards for each node that takes any.
CREATE OR REPLACE FUNCTION retention._make_anchor()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    shard_count integer;
    keys integer[];
BEGIN
    PERFORM 'PRAGMA:disable:check';
    SELECT 2 * count(*) INTO shard_count FROM pg_dist_node AS n
    WHERE n.isactive AND n.shouldhaveshards AND n.noderole = 'primary';
    -- Otherwise the new schema could become a tenant's.
    PERFORM set_config('citus.enable_schema_based_sharding', 'off', true);
    IF to_regnamespace('retention_citus') IS NULL THEN
        EXECUTE 'CREATE SCHEMA retention_citus';
    ELSIF retention._anchor() IS NOT NULL THEN
        EXECUTE 'DROP TABLE retention_citus.anchor';
    END IF;
    -- Citus co-locates tables whose keys have the same type. No application uses oid, so this table stays apart.
    EXECUTE 'CREATE TABLE retention_citus.anchor (key oid PRIMARY KEY)';
    -- Whoever may dump the database must be able to read it.
    EXECUTE 'GRANT USAGE ON SCHEMA retention_citus TO public';
    EXECUTE 'GRANT SELECT ON retention_citus.anchor TO public';
    PERFORM create_distributed_table('retention_citus.anchor'::text::regclass, 'key',
        colocate_with => 'none', shard_count => shard_count);
    keys := ARRAY(
        SELECT min(k) FROM generate_series(1, 100 * shard_count) AS k
        GROUP BY get_shard_id_for_distribution_column('retention_citus.anchor'::text::regclass, k::oid));
    EXECUTE format('INSERT INTO retention_citus.anchor VALUES (%s)', array_to_string(keys, '), ('));
    -- The comment lets the coordinator read the keys without asking a worker.
    EXECUTE format('COMMENT ON TABLE retention_citus.anchor IS %L', keys);
END
$$;

-- Sees to it that the anchor is on all nodes with a shard of `rel` that may have one. True if it was there already.
CREATE OR REPLACE FUNCTION retention._keep_anchor(rel oid)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    FOR look IN 1..2 LOOP
        IF NOT EXISTS (
            SELECT s.node FROM retention._shards(ARRAY[rel]) AS s JOIN pg_dist_node AS n ON n.groupid = s.node
            WHERE n.isactive AND n.shouldhaveshards AND n.noderole = 'primary'
            EXCEPT SELECT a.node FROM retention._anchor_keys() AS a
        ) THEN
            RETURN look = 1;
        END IF;
        -- Another caller may be making it.
        PERFORM pg_advisory_xact_lock(1919251558, hashtext('retention_citus.anchor'));
    END LOOP;
    PERFORM retention._make_anchor();
    RETURN false;
END
$$;

-- A row for each change that the steps have made, and one more for each step. Citus carries built-in types in
-- binary and ours as text, in which the ids would take longer to carry than their rows take to delete.
CREATE OR REPLACE FUNCTION retention._ask_anchor(request jsonb, keys integer[])
RETURNS SETOF retention._reported_change
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY EXECUTE format($query$
        SELECT (s.step).report, (unnest(array_append((s.step).changes, NULL))).*
        FROM (SELECT retention._step_on_shard($1, key) AS step FROM retention_citus.anchor WHERE key = ANY (%L::oid[])) AS s
    $query$, keys) USING request::text;
END
$$;

-- Takes one step on each node that has a task in the request, in parallel, as part of this transaction.
CREATE OR REPLACE FUNCTION retention._step_on_nodes(request jsonb)
RETURNS retention._shard_step[]
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    keys constant integer[] := ARRAY(SELECT jsonb_object_keys(request -> 'tasks')::integer);
    -- Citus commits in two phases once a statement could have changed two shards. Otherwise a crash
    -- could keep a worker's delete and lose our audit of it.
    changed constant integer[] := CASE WHEN cardinality(keys) > 1 THEN keys ELSE keys || (
        SELECT k.other FROM retention._anchor_keys() AS a, LATERAL (VALUES (a.spare), (a.key)) AS k (other)
        WHERE k.other <> keys[1] ORDER BY a.key <> keys[1] LIMIT 1) END;
    steps retention._shard_step[];
BEGIN
    -- This deletes no row, so batches of different policies do not wait for each other.
    EXECUTE format('DELETE FROM retention_citus.anchor WHERE key = ANY (%L::oid[]) AND key < 1::oid', changed);
    steps := ARRAY(
        SELECT ROW(a.report, array_agg(ROW(
            a.target, a.action, a.affected, a.subject_kind, a.uuid_ids, a.bigint_ids, a.text_ids, a.counts
        )::retention._change) FILTER (WHERE a.target IS NOT NULL))::retention._shard_step
        FROM retention._ask_anchor(request, keys) AS a GROUP BY a.report);
    IF cardinality(steps) <> cardinality(keys) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'rows are missing from retention_citus.anchor', HINT = 'Drop that table. The next purge makes it anew.';
    END IF;
    RETURN steps;
END
$$;
