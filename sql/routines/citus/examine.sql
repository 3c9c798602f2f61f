-- What doctor() finds in a Citus cluster.

-- The Citus tables that a policy can change or in which a subject has rows, with their partitions.
CREATE OR REPLACE FUNCTION retention._declared_sharded_tables()
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(SELECT jsonb_object_keys(retention._placements(retention._with_descendants(ARRAY(
        SELECT c.source FROM retention._policy AS p, retention._changed_by(p) AS c
        UNION
        SELECT unnest(retention._tables_of_kind(k.kind)) FROM (SELECT DISTINCT s.kind FROM retention._subject AS s) AS k
    ))))::oid)
$$;

CREATE OR REPLACE FUNCTION retention._examine_node(node integer)
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    version constant text := (SELECT e.extversion FROM pg_extension AS e WHERE e.extname = 'pg_retention');
BEGIN
    RETURN QUERY
    SELECT 'error', NULL, format('Citus node %s has %s, and the coordinator has version %s', retention._node_name(node),
        coalesce('version ' || (a ->> 0) || ' of pg_retention', 'no pg_retention'), version), NULL
    FROM retention._ask_nodes(ARRAY[node], ARRAY[$query$
        SELECT pg_catalog.to_jsonb(ARRAY(SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_retention'))
    $query$]) AS a WHERE a ->> 0 IS DISTINCT FROM version;
    IF node IN (SELECT u.node FROM retention._unsettled_batches() AS u) AND retention._has_prepared_batch(ARRAY[node]) THEN
        RETURN QUERY SELECT 'warning', NULL, format('a batch is in the audit but still prepared on Citus node %s, '
            'so its rows are locked and have yet to go', retention._node_name(node)), 'SELECT recover_prepared_transactions();';
    END IF;
EXCEPTION WHEN connection_failure THEN
    RETURN QUERY SELECT 'error', NULL, format('Citus node %s does not answer, so no table with a shard on it is purged',
        retention._node_name(node)), NULL;
END
$$;

CREATE OR REPLACE FUNCTION retention._examine_citus(locked oid[])
RETURNS SETOF retention.finding
LANGUAGE plpgsql
AS $$
DECLARE
    tables oid[];
BEGIN
    IF NOT retention._has_citus() THEN
        RETURN;
    END IF;
    tables := retention._declared_sharded_tables();
    RETURN QUERY
    SELECT f.* FROM (SELECT DISTINCT s.node FROM retention._shards(tables) AS s WHERE s.node IS NOT NULL) AS n,
        retention._examine_node(n.node) AS f;
    RETURN QUERY
    SELECT 'warning', s.root::text, format('the coordinator still has %s of its rows from before it was distributed: '
        'no query sees them and no purge or erasure reaches them, but they are on its disk and in its backups',
        pg_size_pretty(sum(s.bytes))), format('SELECT truncate_local_data_after_distributing_table(%L);', s.root)
    FROM (
        SELECT retention._root(t.rel)::regclass, CASE WHEN t.rel <> ALL (locked) THEN pg_relation_size(t.rel) END
        FROM unnest(tables) AS t (rel)) AS s (root, bytes)
    GROUP BY s.root HAVING sum(s.bytes) > 0;
END
$$;
