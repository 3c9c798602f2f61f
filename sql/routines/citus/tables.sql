-- What Citus's catalogs say of tables and shards. Those catalogs may not exist, so plpgsql_check is told to pass
-- over the routines of this folder that read them.
--
-- A slice is one range of the distribution key's hash. Co-located tables each have a shard for it, on the same node.

CREATE OR REPLACE FUNCTION retention._has_citus()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL
$$;

-- This node's group in pg_dist_node. It is 0 for the coordinator, and without Citus.
CREATE OR REPLACE FUNCTION retention._own_node()
RETURNS integer
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF NOT retention._has_citus() THEN
        RETURN 0;
    END IF;
    RETURN (SELECT g.groupid FROM pg_dist_local_group AS g);
END
$$;

-- Every node has a hold table of its own, and purges read only the coordinator's.
CREATE OR REPLACE FUNCTION retention._refuse_hold_on_citus_worker()
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._own_node() <> 0 THEN
        RAISE feature_not_supported USING
            MESSAGE = 'a hold cannot be placed on a Citus worker',
            DETAIL = 'No other node would see it.',
            HINT = 'Place it on the coordinator.';
    END IF;
END
$$;

-- The tables among `tables` that Citus manages. One that can be purged has a placement, which is the planner's
-- class Placement. Any other has an obstacle, in words that can follow its name.
CREATE OR REPLACE FUNCTION retention._managed_by_citus(tables oid[])
RETURNS TABLE (rel oid, placement jsonb, obstacle text)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN QUERY
    SELECT d.logicalrelid::oid, CASE WHEN o.obstacle IS NULL THEN jsonb_build_object(
        'group', d.colocationid, 'is_reference', d.repmodel = 't', 'is_shard', false,
        'column', CASE d.partmethod WHEN 'h' THEN column_to_column_name(d.logicalrelid, d.partkey) END) END, o.obstacle
    FROM pg_dist_partition AS d JOIN pg_class AS c ON c.oid = d.logicalrelid, LATERAL (
        SELECT CASE
            WHEN retention._own_node() <> 0 THEN 'is a Citus table, and this is not the coordinator'
            -- The workers plan their own batches.
            WHEN NOT EXISTS (SELECT FROM pg_extension AS e WHERE e.extname = 'pg_retention')
                THEN 'is a Citus table, which needs pg_retention installed as an extension'
            WHEN c.relkind = 'f' THEN 'is a foreign table'
            WHEN c.relkind = 'r' AND c.relam <> 2 THEN (
                SELECT format('uses the table access method "%s"', m.amname) FROM pg_am AS m WHERE m.oid = c.relam)
            WHEN d.partmethod IN ('a', 'r') THEN 'is distributed by append or by range'
            WHEN d.repmodel = 'c' THEN 'has shards that Citus replicates'
            WHEN d.partmethod = 'n' AND d.repmodel <> 't' AND d.colocationid = 0
                THEN 'is a local table that Citus manages'
        END) AS o (obstacle)
    WHERE d.logicalrelid = ANY (tables::regclass[]);
END
$$;

-- For _unsupported_storage().
CREATE OR REPLACE FUNCTION retention._citus_tables(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN (
        SELECT coalesce(jsonb_object_agg(t.oid,
            coalesce(m.obstacle, CASE WHEN m.rel IS NULL THEN 'is a shard of a Citus table' ELSE 'is managed by Citus' END)
        ), '{}')
        FROM unnest(tables) AS t (oid) LEFT JOIN retention._managed_by_citus(tables) AS m ON m.rel = t.oid
        WHERE m.rel IS NOT NULL OR relation_is_a_known_shard(t.oid));
END
$$;

-- By OID, the placement of each table whose rows we can reach on its shards. NULL if there is none.
CREATE OR REPLACE FUNCTION retention._placements(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT retention._has_citus() THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT jsonb_object_agg(m.rel, m.placement) FROM retention._managed_by_citus(tables) AS m
        WHERE m.placement IS NOT NULL);
END
$$;

CREATE OR REPLACE FUNCTION retention._is_sharded(rel oid)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN retention._has_citus() THEN retention._placements(ARRAY[rel]) IS NOT NULL ELSE false END
$$;

-- `feature` starts a sentence, as "a guard" does.
CREATE OR REPLACE FUNCTION retention._refuse_on_shards(tables oid[], feature text, hint text)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    sharded constant regclass := (SELECT min(p.key::oid) FROM jsonb_each(retention._placements(tables)) AS p);
BEGIN
    IF sharded IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s is not supported on %s, which is a Citus table', feature, sharded), HINT = hint;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._node_name(node integer)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN (SELECT n.nodename || ':' || n.nodeport FROM pg_dist_node AS n WHERE n.groupid = node AND n.noderole = 'primary');
END
$$;

CREATE OR REPLACE FUNCTION retention._node_with(shard_id bigint)
RETURNS integer
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN (SELECT min(p.groupid) FROM pg_dist_placement AS p WHERE p.shardid = shard_id);
END
$$;

-- `slices` leaves out all other shards of the distributed tables.
CREATE OR REPLACE FUNCTION retention._shards(tables oid[], slices text[] DEFAULT null)
RETURNS SETOF retention._shard
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN QUERY
    SELECT c.oid, s.shardid,
        format('%s.%I', c.relnamespace::regnamespace, (SELECT n[cardinality(n)]
            FROM parse_ident(shard_name(s.logicalrelid, s.shardid)) AS n)),
        d.colocationid, coalesce(s.shardminvalue, '') COLLATE "default",
        CASE WHEN d.repmodel <> 't' THEN retention._node_with(s.shardid) END
    FROM pg_dist_partition AS d
    JOIN pg_dist_shard AS s USING (logicalrelid)
    JOIN pg_class AS c ON c.oid = d.logicalrelid
    WHERE d.logicalrelid = ANY (tables::regclass[]) AND (s.shardminvalue = ANY (slices)) IS NOT false;
END
$$;

-- A row's place is its table's OID and its ctid. Two nodes can use the same OID, so on the coordinator a shard
-- goes by its id, moved to where no table's OID is.
CREATE OR REPLACE FUNCTION retention._shard_rel(shard_id bigint)
RETURNS oid
LANGUAGE sql IMMUTABLE
AS $$
    SELECT (3000000000 + shard_id)::oid
$$;

-- SQL for the _shard_rel() of the row `t`, in a query that goes through Citus. A shard's name ends in its id.
CREATE OR REPLACE FUNCTION retention._rel_of_row(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN retention._is_sharded(rel) THEN format(
        '(pg_catalog.substring(t.tableoid::pg_catalog.regclass::pg_catalog.text, %L)::bigint + %s)::pg_catalog.oid',
        '_([0-9]+)"?$', retention._shard_rel(0)) ELSE 't.tableoid' END
$$;
